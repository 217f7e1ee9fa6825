//! The command line: thin code that turns arguments into a source, a selection and a sink.

mod doctor;
mod export;
mod filter;
mod input;
mod list;
mod live;
mod profile;
pub mod python;
mod record;
mod reports;
mod script;
mod selection;
mod show;
mod slips;
mod stat;
mod summarize;
mod top;
mod trace;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::error::Usage;
use crate::sys::draft::{Draft, Whole};
use crate::warning::{Level, Warnings};

/// Prints a line on stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
#[macro_export]
#[doc(hidden)]
macro_rules! note {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let line = format!("{}\n", format_args!($($argument)*));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }};
}

/// Where a newcomer starts, in `--help` and in a run with no arguments.
const FIRST_STEPS: &str = "\
  ptrace-live trace -- ls                                 a command's system calls
  ptrace-live summarize -p 1234 -e syscalls:read --by fd  counts and histograms
  ptrace-live profile -p 1234 -d 10s -o cpu.svg           a flame graph
  ptrace-live top -p 1234                                 what it is doing, on a screen
  ptrace-live -p 1234 -e irq:softirq_entry                each event, as a line of JSON

`ptrace-live list` shows the events, `ptrace-live doctor --format text` what works here, and
`ptrace-live COMMAND --help` the options. The manual's docs/recipes.md has a command for each
usual question.";

/// Traces Linux live, filtered in the kernel. With no command, it prints a line of JSON for each event
#[derive(Parser)]
#[command(
    name = "ptrace-live",
    version,
    args_conflicts_with_subcommands = true,
    max_term_width = 100,
    before_help = format!("For example:\n\n  {FIRST_STEPS}")
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Write the lines to this file as they come, instead of to stdout
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    #[command(flatten)]
    stream: live::StreamArgs,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    /// Show system calls as strace does, without stopping the target
    Trace(trace::TraceArgs),
    /// Group events, and give each group's count, sum, percentiles and histogram
    Summarize(summarize::SummarizeArgs),
    /// Show a summary on the screen as it changes: by default, hot functions, system calls and threads
    Top(summarize::SummarizeArgs),
    /// Show where the time goes, on CPU or off: as a table, a flame graph or pprof
    Profile(profile::ProfileArgs),
    /// Trace into a perf.data file
    Record(record::RecordArgs),
    /// Print a recording, or run a Python script over it
    Script(script::ScriptArgs),
    /// Write a recording again with only the selected samples
    Filter(filter::FilterArgs),
    /// Convert recordings to Perfetto, Parquet, a flame graph or pprof
    Export(export::ExportArgs),
    /// Count events and compute metrics
    Stat(stat::StatArgs),
    /// List events with their fields, PMUs and metrics
    List(list::ListArgs),
    /// Say what works on this machine, and how to mend the rest
    Doctor(doctor::DoctorArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man {
        /// Instead, write it and a page for each subcommand into this folder
        #[arg(short, long, value_name = "FOLDER")]
        output: Option<PathBuf>,
    },
}

/// Runs `ptrace-live` with these arguments, the first being the program's name, and returns its
/// exit status.
///
/// Unlike the rest of the crate, it acts as the command does: it prints, takes over signals, exits
/// if the user insists, and becomes the interpreter of a Python script.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => {
            match slips::advice(&error, &arguments) {
                Some(advice) => note!("ptrace-live: {advice}"),
                None => drop(error.print()),
            }
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    crate::sys::signals::survive_file_size_limit();
    match dispatch(cli, &arguments) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            note!("ptrace-live: {error:#}");
            if error.is::<Usage>() { 2 } else { 1 }
        }
    }
}

/// Prints each warning as it comes.
pub fn to_stderr() -> Warnings {
    Warnings::to(|warning| match warning.level {
        Level::Warn => note!("ptrace-live: {warning}"),
        Level::Info => note!("{warning}"),
        Level::Progress if !io::IsTerminal::is_terminal(&io::stderr()) => {}
        // The cursor goes back to the start, so that any other message replaces the line.
        Level::Progress => drop(io::stderr().write_all(format!("{warning}\x1b[K\r").as_bytes())),
    })
}

fn dispatch(cli: Cli, arguments: &[OsString]) -> Result<u8> {
    let print = |write: &dyn Fn(&mut Vec<u8>) -> io::Result<()>| {
        let mut text = Vec::new();
        write(&mut text)?;
        io::stdout().write_all(&text)?;
        Ok(0)
    };
    match cli.command {
        None => live::run(cli.stream, cli.output),
        Some(Command::Trace(args)) => trace::run(&args),
        Some(Command::Summarize(args)) => summarize::run(&args),
        Some(Command::Top(args)) => summarize::top(&args),
        Some(Command::Profile(args)) => profile::run(&args),
        Some(Command::Record(args)) => record::run(args),
        Some(Command::Script(args)) => script::run(args, arguments),
        Some(Command::Filter(args)) => filter::run(args),
        Some(Command::Export(args)) => export::run(args),
        Some(Command::Stat(args)) => stat::run(args),
        Some(Command::List(args)) => list::run(args),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Completions { shell }) => print(&|text| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ptrace-live", &mut script);
            // For bash, clap_complete 4.6 spells a name with a hyphen in two ways, which then differ.
            let script = String::from_utf8_lossy(&script);
            text.extend(script.replace("ptrace__subcmd__live", "ptrace__live").bytes());
            Ok(())
        }),
        Some(Command::Man { output: None }) => {
            print(&|text| clap_mangen::Man::new(Cli::command()).render(text))
        }
        Some(Command::Man { output: Some(folder) }) => fs::create_dir_all(&folder)
            .and_then(|()| write_man_pages(&folder))
            .with_context(|| format!("cannot write the man pages to {}", folder.display()))
            .map(|()| 0),
    }
}

fn write_man_pages(folder: &Path) -> io::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let write = |command: &clap::Command| {
        let page = clap_mangen::Man::new(command.clone());
        let mut file = Draft::new(&folder.join(page.get_filename()), 0o666)?;
        page.render(&mut file).and_then(|()| file.close())
    };
    let pages = command.get_subcommands().chain([&command]).map(write);
    pages.collect::<io::Result<Vec<_>>>()?.into_iter().try_for_each(Whole::rename)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    crate::error::errno(error) == Some(libc::EPIPE)
}
