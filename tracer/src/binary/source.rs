//! Where code comes from: files, lines, and the functions that were inlined.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::OFlags;

use super::image::open_regular;

const MAX_SOURCE_SIZE: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: PathBuf,
    pub line: u32,
}

impl SourceLine {
    /// The line's text, if its file can be read.
    pub fn text(&self) -> Option<String> {
        let (file, metadata) = open_regular(&self.file, OFlags::empty())?;
        let mut lines = BufReader::new(file.take(metadata.len().min(MAX_SOURCE_SIZE))).split(b'\n');
        let line = lines.nth(self.line.checked_sub(1)? as usize)?.ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(&line)).into_owned())
    }
}

/// The most functions that one instruction is taken to be inlined in.
pub const MAX_INLINED: usize = 256;

/// An address has a list of these: the innermost inlined function first, and its own function last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    /// 0 if it is not known.
    pub line: u32,
}
