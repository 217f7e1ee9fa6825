//! `ptrace-live export`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::input::InputArgs;
use super::show::SymbolArgs;
use crate::error::usage;
use crate::note;
use crate::session::{self, Output};
use crate::sink::export::Weight;
use crate::sink::print::PrintOptions;
use crate::source::perfdata::Damage;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A trace for ui.perfetto.dev
    Perfetto,
    /// Stacks for flame graph tools
    Folded,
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
    /// What each sample adds to its folded stack [default: count]
    #[arg(long, value_name = "count|period|FIELD")]
    weight: Option<Weight>,
    /// Add each sample's function, binary and call chain; folded stacks always have them
    #[arg(short = 'g', long)]
    symbols: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    symbol: SymbolArgs,
}

pub fn run(args: ExportArgs) -> Result<u8> {
    if args.weight.is_some() && args.format != Format::Folded {
        return Err(usage("--weight is for --format folded"));
    }
    let format = match args.format {
        Format::Perfetto => session::Format::Perfetto,
        Format::Folded => session::Format::Folded,
        Format::Parquet => session::Format::Parquet,
    };
    let mut output = Output::file(format, args.output);
    output.weight = args.weight.unwrap_or_default();
    let (symbols, symbol, warnings) = (args.symbols, args.symbol.options(), super::to_stderr());
    let shown = PrintOptions { symbols, symbol, warnings, ..PrintOptions::default() };
    let mut export = output.export(shown.resolve_options(), args.input.paths())?;
    let (mut samples, mut damage) = (0, Vec::new());
    for path in args.input.paths() {
        let mut recording = args.input.recording(path, shown.clone());
        recording.options.annotate_spans = args.format == Format::Perfetto;
        let mut session = recording.open().map_err(|error| error.0)?;
        match session.run(&mut *export.sink) {
            Err(error) if error.is::<Damage>() => damage.push(error),
            outcome => outcome.with_context(|| format!("cannot export {}", path.display()))?,
        }
        let totals = session.totals();
        samples += totals.samples();
        if totals.lost() > 0 && totals.uncounted_gaps == 0 {
            note!("ptrace-live: {} has gaps: {} samples were lost", path.display(), totals.lost());
        } else if let Some(losses) = totals.losses_in_words() {
            note!("ptrace-live: {} has gaps; {losses}", path.display());
        }
    }
    export.close()?;
    if samples == 0 {
        note!("ptrace-live: no samples were selected, so the export is empty");
    }
    for error in &damage {
        note!("ptrace-live: {error:#}");
    }
    Ok(u8::from(!damage.is_empty()))
}
