//! Writes perf.data that perf and other tools read as their own.

mod binaries;
mod compress;
mod container;
mod features;
mod flight;
mod ids;
mod keep;
mod output;
mod signals;
mod told;
mod tracing;

use std::sync::Arc;

use anyhow::{Context, Result};
use container::Container;
pub use flight::{FlightRecorder, Limits, Trigger};
use keep::Keeper;
pub use output::Output;

use crate::note;
use crate::record::Header;
use crate::select::Selection;
use crate::stream::{Item, Sink, Totals};

/// Writes the selected records, and what they need in order to resolve.
pub struct Writer {
    output: Output,
    zstd_level: Option<i32>,
    keeper: Keeper,
    /// Made by [`Sink::begin`], so that a run which never starts leaves the last recording alone.
    container: Option<Container>,
}

impl Writer {
    /// `selection` is the one that a recording is read with. A live stream needs none.
    pub fn new(output: Output, zstd_level: Option<i32>, selection: &Selection) -> Self {
        Self { output, zstd_level, keeper: Keeper::new(selection), container: None }
    }

    #[inline]
    fn write(
        &mut self,
        step: impl FnOnce(&mut Keeper, &mut Container) -> std::io::Result<()>,
    ) -> Result<()> {
        let Some(container) = &mut self.container else { return Ok(()) };
        step(&mut self.keeper, container).with_context(|| format!("cannot write {}", self.output))
    }
}

impl Sink for Writer {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        signals::survive_file_size_limit();
        let file = self.output.create()?;
        self.container = Some(Container::new(file, self.output.is_stream(), self.zstd_level)?);
        self.write(|keeper, container| {
            container.begin(&keeper.header(header))?;
            keeper.begin(header, container.records());
            container.flush()
        })
    }

    #[inline]
    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        self.write(|keeper, container| {
            container.declare(item.header)?;
            if keeper.prepare(item, container.records()) {
                container.push(&item.record)?;
            }
            container.flush_if_full()
        })
    }

    fn pause(&mut self) -> Result<()> {
        self.write(|_, container| container.pause())
    }

    fn finish(&mut self, header: &Arc<Header>, _: &Totals) -> Result<()> {
        if self.keeper.dropped_aux_data() {
            note!("the hardware trace was left out, as it cannot be split by task");
        }
        self.write(|keeper, container| container.finish(&keeper.header(header)))
    }
}

/// Appends little-endian values.
trait Put {
    fn u32(&mut self, value: u32);
    fn u64(&mut self, value: u64);
    /// One of the perf tool's own records, padded to whole words.
    fn tool_record(&mut self, kind: u32, misc: u16, parts: &[&[u8]]);
}

/// The most that a record which is padded to whole words can hold after its header.
const MAX_PAYLOAD: usize = (u16::MAX as usize & !7) - crate::record::HEADER_SIZE;

impl Put for Vec<u8> {
    fn u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn tool_record(&mut self, kind: u32, misc: u16, parts: &[&[u8]]) {
        let len = parts.iter().map(|part| part.len()).sum::<usize>().next_multiple_of(8);
        debug_assert!(len <= MAX_PAYLOAD);
        self.extend_from_slice(&record_header(kind, misc, len));
        let end = self.len() + len;
        parts.iter().for_each(|part| self.extend_from_slice(part));
        self.resize(end, 0);
    }
}

fn record_header(kind: u32, misc: u16, payload: usize) -> [u8; 8] {
    let size = (crate::record::HEADER_SIZE + payload) as u64;
    (u64::from(kind) | u64::from(misc) << 32 | size << 48).to_le_bytes()
}

/// Cuts a name or a path to `PATH_MAX`. Only a damaged file has longer ones, and a record that we
/// make up for them could overflow.
fn clipped(text: &[u8]) -> &[u8] {
    &text[..text.len().min(4095)]
}

#[cfg(test)]
mod tests;
