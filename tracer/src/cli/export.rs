//! `ptrace-live export`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::input::InputArgs;
use crate::error::usage;
use crate::note;
use crate::resolve::ResolveOptions;
use crate::resolve::symbols::SymbolOptions;
use crate::sink::export::{Folded, Parquet, Perfetto, Weight};
use crate::sink::perfdata::{Output, OutputFile};
use crate::source::perfdata::Damage;
use crate::stream::Sink;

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
    let output = match args.format {
        Format::Folded => Some(Output::new(&args.output)?),
        Format::Perfetto => Some(Output::binary(&args.output)?),
        Format::Parquet => None,
    };
    output.iter().try_for_each(|output| output.spare(args.input.paths()))?;
    let file = output.as_ref().map(Output::create).transpose()?;
    let options = ResolveOptions {
        symbols: args.symbol,
        symbolizes: args.symbols,
        buffers: false,
        warnings: super::to_stderr(),
    };
    let mut export: Box<dyn Sink> = match file.as_ref().zip(output.map(|it| it.to_string())) {
        None => Box::new(Parquet::new(&args.output, options)?),
        Some((file, name)) if args.format == Format::Folded => {
            let weight = args.weight.unwrap_or_default();
            Box::new(Folded::new(file.as_file(), name, options, weight))
        }
        Some((file, name)) => {
            Box::new(Perfetto::new(file.as_file(), name, options, args.input.paths().len() > 1))
        }
    };
    let (mut samples, mut damage) = (0, Vec::new());
    for path in args.input.paths() {
        let mut stream = args.input.open_path(path)?;
        match stream.run(&mut *export) {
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
    drop(export);
    file.map_or(Ok(()), OutputFile::commit)?;
    if samples == 0 {
        note!("ptrace-live: no samples were selected, so the export is empty");
    }
    for error in &damage {
        note!("ptrace-live: {error:#}");
    }
    Ok(u8::from(!damage.is_empty()))
}
