//! `ptrace-live export`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::input::InputArgs;
use crate::error::usage;
use crate::note;
use crate::resolve::symbols::SymbolOptions;
use crate::sink::export::{Export, Folded, Parquet, Perfetto, Recording, Weight};
use crate::sink::perfdata::Output;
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
    symbol: SymbolOptions,
}

pub fn run(mut args: ExportArgs) -> Result<u8> {
    if args.weight.is_some() && args.format != Format::Folded {
        return Err(usage("--weight is for --format folded"));
    }
    args.input.annotate_spans = args.format == Format::Perfetto;
    args.input.symbols = args.symbol.clone();
    let file = |open: fn(&std::path::Path) -> Result<Output>| {
        let output = open(&args.output)?;
        output.spare(args.input.paths()).map(|()| output)
    };
    let mut export: Box<dyn Export> = match args.format {
        Format::Folded => {
            Box::new(Folded::new(file(Output::new)?, args.weight.unwrap_or_default()))
        }
        Format::Parquet => Box::new(Parquet::new(&args.output, args.symbols)?),
        Format::Perfetto => {
            let several = args.input.paths().len() > 1;
            Box::new(Perfetto::new(file(Output::binary)?, args.symbols, several))
        }
    };
    let (mut samples, mut damage) = (0, Vec::new());
    for path in args.input.paths() {
        let mut stream = args.input.open_path(path)?;
        let mut recording = Recording::new(&mut *export, &args.symbol, stream.header())?;
        match stream.run(&mut recording) {
            Err(error) if error.is::<Damage>() => damage.push(error),
            outcome => outcome.with_context(|| format!("cannot export {}", path.display()))?,
        }
        let totals = stream.totals();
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
