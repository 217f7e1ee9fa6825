//! Names for a sample's addresses and values.

mod decode;
pub(crate) mod memo;
pub mod symbols;

pub(crate) use decode::Resolver;
pub use decode::syscall_arch;
