//! One view of a sample, which every output shows: its task, fields, decoded values, symbols, call
//! chain and extras. A [`Resolver`] follows a stream, and gives a [`SampleView`] of each sample.

mod cgroups;
pub mod extras;
pub(crate) mod memo;
mod resolver;
pub mod symbols;
mod values;
mod view;

pub use resolver::{ResolveOptions, Resolver};
pub use view::{SampleView, TaskSnapshot};
