//! Tracepoint formats: the layout of a record's fields, and what they mean.

mod c_type;
mod decoded;
mod field;
mod format;
mod own_errnos;
mod print;
pub mod signature;
mod strings;
pub mod syscall;
mod value;

pub use c_type::Int;
pub use decoded::{DecodeContext, Decoded, Depends, KernelSymbols, Table};
pub use field::{Field, Kind, Role, Shape};
pub use format::{Format, Target};
pub use strings::KernelStrings;
pub use syscall::Arch;
pub use value::{List, Value};

#[cfg(test)]
mod tests;
