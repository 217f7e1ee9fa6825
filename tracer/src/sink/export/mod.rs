//! Recordings in the formats of other tools: Perfetto, folded stacks and Parquet.

mod folded;
mod parquet;
mod perfetto;

use std::sync::Arc;

use anyhow::Result;
pub use folded::{Folded, Weight};
pub use perfetto::Perfetto;

pub use self::parquet::Parquet;
use crate::model::record::{Header, Sample};
use crate::model::tracepoint::{Arch, DecodeContext, Decoded, Format};
use crate::note;
use crate::resolve::symbols::{Frame, Scope, SymbolOptions, Symbolizer};
use crate::resolve::syscall_arch;
use crate::stream::{Item, Sink, Totals};

/// One output, made from any number of recordings.
pub trait Export {
    /// The records that follow are those of another recording.
    fn begin(&mut self, header: &Header) -> Result<()>;

    fn sample(&mut self, sample: &Sample<'_>, item: &Item<'_>, names: &mut Names) -> Result<()>;

    /// Any other record that is selected.
    fn side_band(&mut self, _: &Item<'_>) -> Result<()> {
        Ok(())
    }

    /// The recording is over.
    fn end(&mut self) -> Result<()> {
        Ok(())
    }

    /// There are no more recordings.
    fn close(&mut self) -> Result<()>;
}

/// The sink that adds one recording to an export.
pub struct Recording<'a> {
    export: &'a mut dyn Export,
    names: Names,
}

impl<'a> Recording<'a> {
    pub fn new(
        export: &'a mut dyn Export,
        options: &SymbolOptions,
        header: &Arc<Header>,
    ) -> Result<Self> {
        let symbolizer = Symbolizer::new(options, header)?;
        Ok(Self { export, names: Names { symbolizer, arch: header.arch(), text: Vec::new() } })
    }
}

impl Sink for Recording<'_> {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.export.begin(header)
    }

    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        if let Some(sample) = item.record.sample() {
            return self.export.sample(&sample, item, &mut self.names);
        }
        self.names.symbolizer.observe(item);
        if item.selected { self.export.side_band(item) } else { Ok(()) }
    }

    fn pause(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: &Arc<Header>, _: &Totals) -> Result<()> {
        for warning in self.names.symbolizer.warnings() {
            note!("ptrace-live: {warning}");
        }
        self.export.end()
    }
}

/// Finds the names behind one recording's numbers.
pub struct Names {
    symbolizer: Symbolizer,
    arch: Option<Arch>,
    text: Vec<u8>,
}

impl Names {
    /// One of the strings that JSON has under `decoded`.
    fn decode(
        &mut self,
        format: &Format,
        decoded: &Decoded,
        sample: &Sample<'_>,
        item: &Item<'_>,
    ) -> Option<&[u8]> {
        let mut arch = self.arch;
        if decoded.needs_task_arch() {
            arch = syscall_arch(arch, sample, Scope::of(item.machine, sample.pid()).user);
        }
        let mut context =
            DecodeContext { arch, buffers: false, symbols: Some(&mut self.symbolizer) };
        self.text.clear();
        format.decode(decoded, sample.raw()?, &mut context, &mut self.text).then_some(&self.text)
    }

    fn leaf<'a>(&'a mut self, sample: &Sample<'_>, item: &Item<'a>) -> Option<Frame<'a>> {
        let scope = Scope::of(item.machine, sample.pid());
        Some(self.symbolizer.resolve(scope, sample.mode(), sample.ip()?))
    }

    /// Shows the label of each frame to `visit`, leaf first. False if there is no call chain.
    fn callchain(
        &mut self,
        sample: &Sample<'_>,
        item: &Item<'_>,
        mut visit: impl FnMut(&[u8]),
    ) -> bool {
        let Self { symbolizer, text, .. } = self;
        let scope = Scope::of(item.machine, sample.pid());
        symbolizer.callchain(scope, sample, |frame| visit(label(frame, text)))
    }
}

/// A frame's function, or else its binary in brackets, as flame graphs have it.
fn label<'a>(frame: &Frame<'a>, room: &'a mut Vec<u8>) -> &'a [u8] {
    match (frame.symbol, frame.dso) {
        (Some(symbol), _) => symbol.name.as_bytes(),
        (None, Some(dso @ [b'[', ..])) => dso,
        (None, Some(dso)) => {
            let name = dso.rsplit(|&byte| byte == b'/').next().unwrap_or(dso);
            room.clear();
            room.extend(b"[".iter().chain(name).chain(b"]"));
            room
        }
        (None, None) => b"[unknown]",
    }
}

fn comm<'a>(tid: Option<u32>, item: &Item<'a>) -> Option<&'a [u8]> {
    Some(item.machine.tasks.comm(tid?)?.bytes())
}
