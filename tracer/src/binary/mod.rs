//! What a file says: ELF headers, symbols, source lines, unwind rules and returns.

pub(crate) mod debug_file;
mod demangle;
pub(crate) mod elf;
pub(crate) mod functions;
pub(crate) mod image;
pub(crate) mod lines;
pub mod returns;
mod signing;
pub(crate) mod symtab;
pub(crate) mod table;
pub(crate) mod unwind_rules;

pub use lines::SourceLine;
pub use table::Symbol;
