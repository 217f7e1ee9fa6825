//! What is kept of a stream in order to resolve its samples.

use std::sync::Arc;

use anyhow::Result;

use super::cgroups::Cgroups;
use super::memo::Memo;
use super::symbols::{SymbolOptions, Symbolizer};
use crate::model::record::{Header, kind, misc};
use crate::model::tracepoint::Arch;
use crate::stream::Item;
use crate::warning::Warnings;

#[derive(Clone, Debug, Default)]
pub struct ResolveOptions {
    pub symbols: SymbolOptions,
    /// Whether samples get symbols and call chains. Decoded values have the kernel's either way.
    pub symbolizes: bool,
    /// Whether decoded values have the data of `write` and the like.
    pub buffers: bool,
    /// For those of the resolver, and of the sink that has it.
    pub warnings: Warnings,
}

pub struct Resolver {
    /// That of the traced kernel.
    pub(super) arch: Option<Arch>,
    pub(super) symbolizer: Option<Symbolizer>,
    pub options: ResolveOptions,
    /// It changes whenever a task's name or maps may have.
    pub(super) epoch: u64,
    /// It changes whenever the kernel's symbols may have.
    pub(super) kernel_epoch: u64,
    /// By process.
    pub(super) is_32_bit: Memo<bool>,
    pub(super) cgroups: Cgroups,
    /// The last text that was decoded.
    pub(super) text: Vec<u8>,
}

impl Resolver {
    /// Until it has begun a stream, it takes samples to be of this machine, and knows no symbols.
    pub fn new(options: ResolveOptions) -> Self {
        let (symbolizer, is_32_bit, cgroups, text) = Default::default();
        Self {
            arch: Arch::host(),
            symbolizer,
            options,
            epoch: 0,
            kernel_epoch: 0,
            is_32_bit,
            cgroups,
            text,
        }
    }

    /// Forgets any earlier stream. Fails if a file that the options name is not there.
    pub fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        let symbolizer = Symbolizer::new(&self.options.symbols, header)?;
        self.symbolizer = Some(symbolizer.watching_binaries(self.options.symbolizes));
        self.arch = header.arch();
        self.cgroups = Cgroups::new(header.live);
        self.epoch += 1;
        self.kernel_epoch += 1;
        Ok(())
    }

    /// Takes note of a record that is not a sample, selected or not.
    pub fn observe(&mut self, item: &Item<'_>) {
        self.symbolizer.iter_mut().for_each(|symbolizer| symbolizer.observe(item));
        if !matches!(item.record.kind(), kind::SWITCH | kind::SWITCH_CPU_WIDE) {
            self.epoch += 1;
        }
        let in_kernel = item.record.misc() & misc::MODE_MASK == misc::KERNEL;
        match item.record.kind() {
            kind::CGROUP => self.cgroups.observe(&item.record),
            kind::KSYMBOL => self.kernel_epoch += 1,
            kind::MMAP | kind::MMAP2 if in_kernel => self.kernel_epoch += 1,
            _ => {}
        }
    }

    pub fn symbolizer(&mut self) -> Option<&mut Symbolizer> {
        self.symbolizer.as_mut()
    }

    /// Lets go of every file and thread. What a later view needs is looked for again.
    pub fn close_files(&mut self) {
        self.symbolizer.iter_mut().for_each(Symbolizer::close_files);
    }

    /// Says why addresses got no names.
    pub fn finish(&mut self) {
        for warning in self.symbolizer.iter_mut().flat_map(Symbolizer::warnings) {
            self.options.warnings.warn(warning);
        }
    }
}
