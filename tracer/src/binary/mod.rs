//! What a file says: ELF headers, symbols, DWARF, notes, unwind rules and returns.

pub(crate) mod debug_file;
pub(crate) mod debuginfod;
mod demangle;
pub(crate) mod dwarf;
pub(crate) mod elf;
mod flow;
pub(crate) mod functions;
pub(crate) mod go;
pub(crate) mod image;
pub(crate) mod kernel_types;
pub(crate) mod probed;
mod prologue;
pub mod returns;
mod signing;
pub(crate) mod source;
pub(crate) mod symtab;
pub(crate) mod table;
pub(crate) mod types;
pub(crate) mod unwind_rules;
pub(crate) mod usdt;

pub use source::SourceLine;
pub use table::Symbol;
