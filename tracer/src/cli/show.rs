//! The flags that say what is shown, which live tracing and `script` share.

use std::path::PathBuf;

use crate::model::record::CallGraph;
use crate::query::parse;
use crate::resolve::symbols::SymbolOptions;
use crate::session::Format;
use crate::sink::print::{PrintOptions, Style};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct ShowArgs {
    /// JSON lines, or text that is aligned like that of `perf script`
    #[arg(long, value_enum, default_value_t)]
    format: Style,
    /// Also a first `meta` line and a last `summary` line
    #[arg(long)]
    meta: bool,
    /// Also `fork`, `exit` and `comm` lines
    #[arg(long)]
    task_events: bool,
    /// Also `switch` lines
    #[arg(long)]
    switch_events: bool,
    /// Keep the data that recent kernels attach to `write` and the like; it may hold secrets
    #[arg(long)]
    buffers: bool,
    /// Name the function and the binary of each sample's `ip`
    #[arg(long)]
    symbols: bool,
    #[command(flatten)]
    chains: ChainArgs,
}

#[derive(clap::Args)]
pub struct ChainArgs {
    /// Call chains, by frame pointers
    #[arg(short = 'g')]
    call_chains: bool,
    /// Call chains, by frame pointers or by unwinding SIZE bytes of stack (8192 unless given)
    #[arg(long, value_name = "fp|dwarf[,SIZE]", value_parser = parse::call_graph)]
    call_graph: Option<CallGraph>,
    #[command(flatten)]
    symbol: SymbolArgs,
}

impl ShowArgs {
    pub fn format(&self) -> Format {
        if self.format == Style::Json { Format::Json } else { Format::Text }
    }

    pub fn options(&self) -> PrintOptions {
        PrintOptions {
            format: self.format,
            meta: self.meta,
            task_events: self.task_events,
            switch_events: self.switch_events,
            buffers: self.buffers,
            symbols: self.symbols,
            ..self.chains.options()
        }
    }
}

impl ChainArgs {
    pub fn options(&self) -> PrintOptions {
        PrintOptions {
            call_graph: self.call_graph.or(self.call_chains.then_some(CallGraph::Fp)),
            symbol: self.symbol.options(),
            warnings: super::to_stderr(),
            ..PrintOptions::default()
        }
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// Take kernel symbols from this kernel image
    #[arg(long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// Take kernel symbols from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// Look for binaries under this directory instead of /
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// Show inlined functions as frames of call chains
    #[arg(long)]
    inline: bool,
    /// Give frames their source file and line
    #[arg(long)]
    lines: bool,
}

impl SymbolArgs {
    pub fn options(&self) -> SymbolOptions {
        let Self { vmlinux, kallsyms, symfs, inline, lines } = self.clone();
        SymbolOptions { vmlinux, kallsyms, symfs, inline, lines, plain_names: false }
    }
}
