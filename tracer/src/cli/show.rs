//! The flags that say what is shown, which live tracing and `script` share.

use crate::model::record::CallGraph;
use crate::resolve::symbols::SymbolOptions;
use crate::sink::print::{PrintOptions, Style};
use crate::text::units;

/// As in perf.
pub(super) const DEFAULT_STACK_BYTES: u32 = 8192;
/// The most that the kernel takes.
const MAX_STACK_BYTES: u64 = 65528;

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
    /// Call chains, by frame pointers
    #[arg(short = 'g')]
    call_chains: bool,
    /// Call chains, by frame pointers or by unwinding SIZE bytes of stack (8192 unless given)
    #[arg(long, value_name = "fp|dwarf[,SIZE]", value_parser = call_graph)]
    call_graph: Option<CallGraph>,
    #[command(flatten)]
    symbol: SymbolOptions,
}

impl ShowArgs {
    pub fn options(&self) -> PrintOptions {
        PrintOptions {
            format: self.format,
            meta: self.meta,
            task_events: self.task_events,
            switch_events: self.switch_events,
            buffers: self.buffers,
            symbols: self.symbols,
            call_graph: self.call_graph.or(self.call_chains.then_some(CallGraph::Fp)),
            symbol: self.symbol.clone(),
            warnings: super::to_stderr(),
        }
    }
}

fn call_graph(text: &str) -> Result<CallGraph, String> {
    match text.split_once(',') {
        None if text == "fp" => Ok(CallGraph::Fp),
        None if text == "dwarf" => Ok(CallGraph::Dwarf { stack: DEFAULT_STACK_BYTES }),
        Some(("dwarf", size)) => match units::size(size.trim(), 1)?.next_multiple_of(8) {
            stack @ ..=MAX_STACK_BYTES => Ok(CallGraph::Dwarf { stack: stack as u32 }),
            _ => Err(format!("the kernel copies at most {MAX_STACK_BYTES} bytes of stack")),
        },
        _ => Err("expected fp, dwarf or dwarf,SIZE".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_graphs() {
        assert_eq!(call_graph("dwarf,16k"), Ok(CallGraph::Dwarf { stack: 16384 }));
        assert_eq!(call_graph("dwarf,1001"), Ok(CallGraph::Dwarf { stack: 1008 }));
        for bad in ["lbr", "fp,8", "dwarf,", "dwarf,0", "dwarf,64k"] {
            assert!(call_graph(bad).is_err(), "{bad}");
        }
    }
}
