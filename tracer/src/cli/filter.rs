//! `ptrace-live filter`.

use std::path::PathBuf;

use anyhow::Result;

use super::input::InputArgs;
use crate::note;
use crate::session::{ErrorKind, Format, Output};
use crate::sink::print::PrintOptions;

#[derive(clap::Args)]
pub struct FilterArgs {
    /// The file to write; with -, a stream on stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    compression: Compression,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::Args)]
pub struct Compression {
    /// Compress with zstd, at a level from 1 (the default) to 22
    #[arg(
        short = 'z',
        long = "compression-level",
        value_name = "LEVEL",
        num_args = 0..=1,
        default_missing_value = "1",
        value_parser = clap::value_parser!(i32).range(1..=22)
    )]
    pub level: Option<i32>,
}

pub fn run(args: FilterArgs) -> Result<u8> {
    let mut output = Output::file(Format::PerfData, args.output);
    output.zstd_level = args.compression.level;
    let name = output.place(args.input.paths())?.map(|it| it.to_string()).unwrap_or_default();
    let shown = PrintOptions { warnings: super::to_stderr(), ..PrintOptions::default() };
    let mut session =
        args.input.recording(args.input.path()?, shown).open().map_err(|error| error.0)?;
    let outcome = session.write(output);
    if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Damaged) {
        note!("wrote {} samples to {name}", session.totals().samples());
        if let Some(losses) = session.totals().losses_in_words() {
            note!("ptrace-live: in this recording, {losses}");
        }
    }
    outcome.map(|()| 0).map_err(|error| error.0)
}
