//! Source lines, from DWARF.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use rustix::fs::OFlags;

use super::Dwarf;
use crate::binary::image::open_regular;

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

impl Dwarf {
    pub fn line(&self, address: u64) -> Option<SourceLine> {
        let place = self.context.find_location(address).ok()??;
        Some(SourceLine { file: place.file?.into(), line: place.line.filter(|&line| line > 0)? })
    }
}
