//! `ptrace-live record`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::filter::Compression;
use super::live::StreamArgs;
use crate::session::{Format, Output};
use crate::sink::perfdata::{FlightRecorder, Limits, Output as Place, Trigger};
use crate::text::units;

#[derive(clap::Args)]
pub struct RecordArgs {
    /// The file to write; with -, a stream on stdout
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    #[command(flatten)]
    compression: Compression,
    /// Store no names and no unwound stacks; reading the file then needs the traced binaries
    #[arg(long)]
    no_names: bool,
    #[command(flatten)]
    flight: FlightArgs,
    #[command(flatten)]
    trace: StreamArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Flight recorder")]
struct FlightArgs {
    /// Keep only this much of the recent past, and write it on SIGUSR2, on a trigger and at exit
    #[arg(long, value_name = "TIME", value_parser = window)]
    last: Option<Duration>,
    /// Write a file when this event happens, and its fields match
    #[arg(long, value_name = "EVENT[:EXPR]", requires = "last")]
    trigger: Vec<Trigger>,
    /// The most memory for the recent past
    #[arg(long, value_name = "SIZE", default_value = "256M", requires = "last", value_parser = memory)]
    max_size: u64,
    /// The most files that triggers write
    #[arg(long, value_name = "N", default_value_t = 100, requires = "trigger", value_parser = clap::value_parser!(u64).range(1..))]
    max_files: u64,
}

fn window(text: &str) -> Result<Duration, String> {
    Some(units::duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("it must be above zero".into())
}

fn memory(text: &str) -> Result<u64, String> {
    Some(units::size(text, 1)?).filter(|&size| size >= 1 << 20).ok_or("the least is 1M".into())
}

pub fn run(args: RecordArgs) -> Result<u8> {
    let RecordArgs { output, compression, no_names, flight, mut trace } = args;
    if flight.trigger.is_empty() {
        trace.add_usual_event();
    }
    let Some(window) = flight.last else {
        let mut output = Output::file(Format::PerfData, output);
        output.zstd_level = compression.level;
        return trace.write(if no_names { output.without_names() } else { output }, true);
    };
    let output = Place::binary(&output)?;
    for trigger in &flight.trigger {
        trace.add_event(&trigger.event);
    }
    let limits = Limits { window, size: flight.max_size as usize, files: flight.max_files };
    let mut recorder =
        FlightRecorder::new(output, compression.level, limits, flight.trigger, super::to_stderr())?;
    recorder.store_names(!no_names);
    trace.drive(false, true, |session| session.run(&mut recorder))
}
