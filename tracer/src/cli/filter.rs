//! `ptrace-live filter`.

use std::path::PathBuf;

use anyhow::Result;

use super::input::InputArgs;
use crate::note;
use crate::sink::perfdata::{Output, Writer};
use crate::source::perfdata::Damage;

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
    let output = Output::binary(&args.output)?;
    output.spare(args.input.paths())?;
    let mut stream = args.input.open()?;
    let (level, selection) = (args.compression.level, args.input.selection());
    let mut writer = Writer::new(output.clone(), level, &selection, super::to_stderr());
    let outcome = stream.run(&mut writer);
    // What could be read of a damaged recording makes a whole file.
    if outcome.as_ref().err().is_none_or(anyhow::Error::is::<Damage>) {
        writer.into_file()?.commit()?;
        note!("wrote {} samples to {output}", stream.totals().samples());
        if let Some(losses) = stream.totals().losses_in_words() {
            note!("ptrace-live: in this recording, {losses}");
        }
    }
    outcome.map(|()| 0)
}
