//! How much is read of what a system call points to. The eBPF library compiles this file too.

/// The bytes of a descriptor's path, of a link's text, and of all of `argv`.
pub const LONG: usize = 1280;
/// Those of any other array.
pub const ARRAY: usize = 384;
pub const ADDRESS: usize = 128;
/// Those of the data that is read or written, for each buffer.
pub const DATA: usize = 63;
/// How many `iovec`s, and how many of those have their data.
pub const VECTORS: usize = 8;
pub const FILLED_VECTORS: usize = 3;
pub const MESSAGE_HEAD: usize = 56;
/// How many strings of `argv`.
pub const STRINGS: usize = 128;
