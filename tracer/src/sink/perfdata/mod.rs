//! Writes perf.data that perf and other tools read as their own.

mod binaries;
mod compress;
mod container;
mod features;
mod flight;
mod ids;
mod keep;
mod names;
mod output;
mod rotation;
mod signals;
mod task_state;
mod tracing;

use std::sync::Arc;

use anyhow::{Context, Result};
use container::Container;
pub use flight::{FlightRecorder, Limits, Trigger};
use keep::Keeper;
use names::Names;
pub use output::{Output, OutputFile};
use rotation::Rotation;

use crate::model::record::{Header, Record};
use crate::query::Selection;
use crate::stream::{Item, Sink, Totals};
use crate::warning::Warnings;

/// Writes the selected records, and what they need in order to resolve.
pub struct Writer {
    output: Output,
    zstd_level: Option<i32>,
    keeper: Keeper,
    /// Unless they are not to be stored.
    names: Option<Names>,
    /// Made by [`Sink::begin`].
    container: Option<Container>,
    /// Until it is given its name.
    file: Option<OutputFile>,
    /// Whether a file has its name from the start, so that it can be read however it ends.
    in_place: bool,
    /// From then until it is finished.
    rotation: Option<Rotation>,
    /// Whether the stream ever got past its header.
    started: bool,
    warnings: Warnings,
}

impl Writer {
    /// `selection` is the one that a recording is read with. A live stream needs none. A file has no
    /// name until that of [`into_file`](Self::into_file) is committed.
    pub fn new(
        output: Output,
        zstd_level: Option<i32>,
        selection: &Selection,
        warnings: Warnings,
    ) -> Self {
        let (keeper, container, file, rotation) = (Keeper::new(selection), None, None, None);
        Self {
            output,
            zstd_level,
            keeper,
            names: Some(Names::default()),
            container,
            file,
            in_place: false,
            rotation,
            started: false,
            warnings,
        }
    }

    /// For a trace, which cannot be made again: what reached the file stays there.
    pub fn in_place(output: Output, zstd_level: Option<i32>) -> Self {
        let mut writer = Self::new(output, zstd_level, &Selection::default(), Warnings::default());
        writer.in_place = true;
        writer
    }

    /// Unless `stores`, it holds no names and no unwinding but what its input's samples have.
    pub fn storing_names(mut self, stores: bool) -> Self {
        self.names.take_if(|_| !stores);
        self
    }

    pub fn into_file(mut self) -> Result<OutputFile> {
        self.file.take().with_context(|| format!("nothing was written to {}", self.output))
    }

    #[inline]
    fn write(
        &mut self,
        step: impl FnOnce(&mut Keeper, &mut Option<Names>, &mut Container) -> std::io::Result<()>,
    ) -> Result<()> {
        let Some(container) = &mut self.container else { return Ok(()) };
        step(&mut self.keeper, &mut self.names, container)
            .with_context(|| format!("cannot write {}", self.output))
    }
}

impl Sink for Writer {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.names.iter_mut().try_for_each(|names| names.begin(header))?;
        let file = self.output.create()?;
        let (own, is_pipe) = (file.as_file().try_clone()?, self.output.is_stream());
        self.container = Some(Container::new(own, is_pipe, self.zstd_level)?);
        self.write(|keeper, _, container| {
            container.begin(&keeper.header(header))?;
            keeper.begin(header, container.records());
            container.flush()
        })?;
        match self.in_place {
            true => self.rotation = file.expose()?,
            false => self.file = Some(file),
        }
        Ok(())
    }

    #[inline]
    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        self.started = true;
        self.write(|keeper, names, container| {
            container.declare(item.header)?;
            let unwound = names.as_mut().and_then(|names| names.record(item));
            if keeper.prepare(item, container.records()) {
                let record = &item.record;
                container.push(&Record::new(
                    unwound.unwrap_or(record.bytes()),
                    record.event(),
                    record.time(),
                ))?;
            }
            if !container.is_full() {
                return Ok(());
            }
            names.iter_mut().for_each(|names| names.pause(container));
            container.flush()
        })
    }

    fn pause(&mut self) -> Result<()> {
        self.started = true;
        self.write(|_, names, container| {
            names.iter_mut().for_each(|names| names.pause(container));
            container.pause()
        })
    }

    fn finish(&mut self, header: &Arc<Header>, _: &Totals) -> Result<()> {
        if self.keeper.dropped_aux_data() {
            self.warnings.warn("the hardware trace was left out, as it cannot be split by task");
        }
        self.write(|keeper, names, container| {
            let mut header = keeper.header(header);
            names.iter_mut().for_each(|names| names.finish(container, &mut header));
            container.finish(&header)
        })?;
        if let Some(rotation) = self.rotation.take() {
            rotation.settle();
        }
        Ok(())
    }
}

impl Drop for Writer {
    /// A trace that never started, as when its command cannot be run, leaves all as it was.
    fn drop(&mut self) {
        if let Some(rotation) = self.rotation.take().filter(|_| !self.started) {
            rotation.undo();
        }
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
const MAX_PAYLOAD: usize = (u16::MAX as usize & !7) - crate::model::record::HEADER_SIZE;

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
    let size = (crate::model::record::HEADER_SIZE + payload) as u64;
    (u64::from(kind) | u64::from(misc) << 32 | size << 48).to_le_bytes()
}

/// Cuts a name or a path to `PATH_MAX`. Only a damaged file has longer ones, and a record that we
/// make up for them could overflow.
fn clipped(text: &[u8]) -> &[u8] {
    &text[..text.len().min(4095)]
}

#[cfg(test)]
mod tests;
