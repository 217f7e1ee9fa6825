//! Names for addresses.

pub mod running;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::machine::{Machine, Mapping, Space};
use crate::record::{Header, Sample, context, misc};
use crate::stream::Item;

/// Where to look besides the usual places.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "symbol_options")]
#[command(next_help_heading = "Symbols")]
pub struct Options {
    /// Take kernel symbols from this kernel image
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// Take kernel symbols from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
    /// Look for binaries under this directory instead of /
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
}

/// The address spaces of a task at one moment.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub pid: Option<u32>,
    pub user: Option<&'a Space>,
    pub kernel: &'a Space,
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn of(machine: &'a Machine, pid: Option<u32>) -> Self {
        let user = pid.and_then(|pid| machine.maps.process(pid)).map(|space| &**space);
        Self { pid, user, kernel: machine.maps.kernel() }
    }
}

/// A function or a variable, at the addresses that it had in the traced task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Demangled. It is the traced program's text: escape it.
    pub name: &'a str,
    pub start: u64,
    pub end: u64,
    /// How far into it the address lies.
    pub offset: u64,
    /// 0 for local, 1 for global, 2 for weak.
    pub binding: u8,
}

/// An address, with what is known about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    pub ip: u64,
    /// One of the modes of [`misc`].
    pub mode: u16,
    pub symbol: Option<Symbol<'a>>,
    /// A path, or a name such as `[kernel.kallsyms]`.
    pub dso: Option<&'a [u8]>,
    pub map: Option<&'a Mapping>,
    pub build_id: Option<&'a [u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: PathBuf,
    pub line: u32,
}

impl SourceLine {
    /// The line's text, if its file can be read.
    pub fn text(&self) -> Option<String> {
        let text = std::fs::read_to_string(&self.file).ok()?;
        text.lines().nth(self.line.checked_sub(1)? as usize).map(str::to_owned)
    }
}

pub struct Symbolizer {}

impl Symbolizer {
    /// Reads nothing until it is asked for a name. Fails if an option names what is not there.
    pub fn new(_: &Options, _: &Arc<Header>) -> Result<Self> {
        Ok(Self {})
    }

    /// Takes note of a record that is not a sample, selected or not.
    pub fn observe(&mut self, _: &Item<'_>) {}

    /// `mode` is the sample's; with 0, the address decides between kernel and user.
    pub fn resolve<'a>(&'a mut self, scope: Scope<'a>, mode: u16, ip: u64) -> Frame<'a> {
        let user = || scope.user?.find(ip);
        let map = match mode {
            misc::KERNEL => scope.kernel.find(ip),
            misc::USER => user(),
            0 => user().or_else(|| scope.kernel.find(ip)),
            _ => None,
        };
        let (dso, build_id) = (map.map(|map| &*map.path), map.and_then(|map| map.file.build_id()));
        Frame { ip, mode, symbol: None, dso, map, build_id }
    }

    /// Shows each frame of a sample to `visit`, leaf first. False if the sample has no call chain.
    pub fn callchain(
        &mut self,
        scope: Scope<'_>,
        sample: &Sample<'_>,
        mut visit: impl FnMut(&Frame<'_>),
    ) -> bool {
        let Some(chain) = sample.callchain() else { return false };
        let mut mode = sample.mode();
        for word in chain.iter() {
            match word {
                context::KERNEL => mode = misc::KERNEL,
                context::USER => mode = misc::USER,
                context::FIRST.. => mode = misc::GUEST_KERNEL,
                ip => visit(&self.resolve(scope, mode, ip)),
            }
        }
        true
    }

    /// The kernel's function or variable at an address, as for `%pS`.
    pub fn kernel_symbol(&mut self, _address: u64) -> Option<Symbol<'_>> {
        None
    }

    pub fn source_line(&mut self, _: Scope<'_>, _mode: u16, _ip: u64) -> Option<SourceLine> {
        None
    }

    /// The bytes of the one instruction at an address.
    pub fn instruction(&mut self, _: Scope<'_>, _mode: u16, _ip: u64) -> Option<Vec<u8>> {
        None
    }

    /// What to tell the user at the end, a line each.
    pub fn warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}
