//! `ptrace-live export`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::input::InputArgs;
use super::show::SymbolArgs;
use crate::error::usage;
use crate::note;
use crate::session::{self, Output, Recording};
use crate::sink::print::PrintOptions;
use crate::sink::profile::Weight;
use crate::source::perfdata::Damage;
use crate::stream::Totals;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A trace for ui.perfetto.dev
    Perfetto,
    /// Stacks for flame graph tools
    Folded,
    /// One SVG, with zoom and search
    #[value(alias = "svg")]
    Flamegraph,
    /// For `go tool pprof` and profile stores
    Pprof,
    /// A folder with a table for each event
    Parquet,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    /// The file to write, or - for stdout; for parquet, a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// What to convert to
    #[arg(long, value_enum)]
    format: Format,
    /// What each sample adds to its stack [default: count]
    #[arg(long, value_name = "count|period|FIELD")]
    weight: Option<Weight>,
    /// Add each sample's function, binary and call chain; stacks always have them
    #[arg(short = 'g', long)]
    symbols: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    symbol: SymbolArgs,
}

pub fn run(args: ExportArgs) -> Result<u8> {
    if args.weight.is_some() && matches!(args.format, Format::Perfetto | Format::Parquet) {
        return Err(usage("--weight is for --format folded, flamegraph and pprof"));
    }
    let format = match args.format {
        Format::Perfetto => session::Format::Perfetto,
        Format::Folded => session::Format::Folded,
        Format::Flamegraph => session::Format::FlameGraph,
        Format::Pprof => session::Format::Pprof,
        Format::Parquet => session::Format::Parquet,
    };
    let mut output = Output::file(format, args.output);
    output.weight = args.weight;
    let (symbols, symbol, warnings) = (args.symbols, args.symbol.options(), super::to_stderr());
    let shown = PrintOptions { symbols, symbol, warnings, ..PrintOptions::default() };
    let recording = |path: &PathBuf| {
        let mut recording = args.input.recording(path, shown.clone());
        recording.options.annotate_spans = args.format == Format::Perfetto;
        recording
    };
    Ok(merge(args.input.paths().iter().map(recording).collect(), output)?.0)
}

/// Writes recordings that are shown alike to one output. Gives the exit status, and their totals.
pub fn merge(recordings: Vec<Recording>, output: Output<'_>) -> Result<(u8, Totals)> {
    let paths: Vec<PathBuf> = recordings.iter().map(|it| it.path.clone()).collect();
    let options = recordings.first().map(|first| first.shown.resolve_options()).unwrap_or_default();
    let (mut export, mut all, mut damage) =
        (output.export(options, &paths)?, Totals::default(), Vec::new());
    for (recording, path) in recordings.into_iter().zip(&paths) {
        let mut session = recording.open().map_err(|error| error.0)?;
        match session.run(&mut *export.sink) {
            Err(error) if error.is::<Damage>() => damage.push(error),
            outcome => outcome.with_context(|| format!("cannot export {}", path.display()))?,
        }
        let totals = session.totals();
        all.append(&totals);
        if totals.lost() > 0 && totals.uncounted_gaps == 0 {
            note!("ptrace-live: {} has gaps: {} samples were lost", path.display(), totals.lost());
        } else if let Some(losses) = totals.losses_in_words() {
            note!("ptrace-live: {} has gaps; {losses}", path.display());
        }
    }
    export.close()?;
    if all.samples() == 0 {
        note!("ptrace-live: no samples were selected, so the export is empty");
    }
    for error in &damage {
        note!("ptrace-live: {error:#}");
    }
    Ok((u8::from(!damage.is_empty()), all))
}
