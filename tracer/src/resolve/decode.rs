//! Joins a format's decoding to what the stream knows: the architecture and the kernel's symbols.

use std::sync::Arc;

use anyhow::Result;

use super::memo::Memo;
use super::symbols::{SymbolOptions, Symbolizer};
use crate::model::record::attr::sample::REGS_USER;
use crate::model::record::{Header, Sample, kind, misc};
use crate::model::tracepoint::{Arch, DecodeContext, KernelSymbols};
use crate::stream::Item;
use crate::stream::machine::{Machine, Space};

/// `PERF_SAMPLE_REGS_ABI_32` and `_64`.
const ABI_32: u64 = 1;
const ABI_64: u64 = 2;

impl KernelSymbols for Symbolizer {
    fn find(&mut self, address: u64) -> Option<(&str, u64)> {
        self.kernel_symbol(address).map(|symbol| (symbol.name, symbol.offset))
    }
}

/// The numbering of a `raw_syscalls` sample's call, given the kernel's architecture and the maps of
/// the sample's process.
pub fn syscall_arch(
    kernel: Option<Arch>,
    sample: &Sample<'_>,
    maps: Option<&Space>,
) -> Option<Arch> {
    arch_by(kernel, sample, || maps.is_some_and(is_32_bit))
}

#[inline]
fn arch_by(
    kernel: Option<Arch>,
    sample: &Sample<'_>,
    maps_are_32_bit: impl FnOnce() -> bool,
) -> Option<Arch> {
    let registers = sample.event().attr.samples(REGS_USER).then(|| sample.rest().user_regs);
    let compat = match registers.flatten().map(|registers| registers.abi) {
        Some(ABI_32) => true,
        Some(ABI_64) => false,
        _ => maps_are_32_bit(),
    };
    if compat { kernel?.compat() } else { kernel }
}

fn is_32_bit(maps: &Space) -> bool {
    maps.iter().last().is_some_and(|highest| highest.end <= 1 << 32)
}

/// What both styles of output need in order to name things.
pub struct Resolver {
    pub symbolizer: Symbolizer,
    pub symbolizes: bool,
    /// It changes whenever a task's name or maps may have.
    pub epoch: u64,
    /// It changes whenever the kernel's symbols may have.
    pub kernel_epoch: u64,
    pub arch: Option<Arch>,
    buffers: bool,
    is_32_bit: Memo<bool>,
}

impl Resolver {
    pub fn new(
        symbols: &SymbolOptions,
        symbolizes: bool,
        buffers: bool,
        header: &Arc<Header>,
    ) -> Result<Self> {
        Ok(Self {
            symbolizer: Symbolizer::new(symbols, header)?.watching_binaries(symbolizes),
            symbolizes,
            epoch: 0,
            kernel_epoch: 0,
            arch: header.arch(),
            buffers,
            is_32_bit: Memo::default(),
        })
    }

    /// Takes note of a record that is not a sample.
    pub fn observe(&mut self, item: &Item<'_>) {
        self.symbolizer.observe(item);
        if !matches!(item.record.kind(), kind::SWITCH | kind::SWITCH_CPU_WIDE) {
            self.epoch += 1;
        }
        let in_kernel = item.record.misc() & misc::MODE_MASK == misc::KERNEL;
        match item.record.kind() {
            kind::KSYMBOL => self.kernel_epoch += 1,
            kind::MMAP | kind::MMAP2 if in_kernel => self.kernel_epoch += 1,
            _ => {}
        }
    }

    #[inline]
    pub fn task_arch(&mut self, sample: &Sample<'_>, machine: &Machine) -> Option<Arch> {
        arch_by(self.arch, sample, || {
            sample.pid().is_some_and(|pid| {
                *self.is_32_bit.get(pid.into(), self.epoch, |answer| {
                    *answer = machine.maps.process(pid).is_some_and(|maps| is_32_bit(maps));
                })
            })
        })
    }

    #[inline]
    pub fn context(&mut self, arch: Option<Arch>) -> DecodeContext<'_> {
        DecodeContext { arch, buffers: self.buffers, symbols: Some(&mut self.symbolizer) }
    }
}
