//! Command lines that people type out of another tool's habit, and what they meant.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::Path;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};

use super::Cli;
use crate::model::perfdata::MAGIC;
use crate::text::nearest::did_you_mean;

pub fn is_recording(path: &Path) -> bool {
    let (mut magic, data) = ([0; 8], path.join("data"));
    let path = if path.is_dir() { &data } else { path };
    path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && (magic == MAGIC || magic.iter().rev().eq(&MAGIC))
}

fn is_program(word: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    word.contains('/') || std::env::split_paths(&folders).any(|it| it.join(word).is_file())
}

/// As a shell would take it.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let is_plain = |it: char| it.is_alphanumeric() || "-_./:,=%@+".contains(it);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// The line that these arguments make, if it parses.
fn advise(rule: &str, line: &[OsString]) -> Option<String> {
    Cli::try_parse_from(line).ok()?;
    let words = Vec::from_iter(line[1..].iter().map(|word| quoted(word)));
    Some(format!("{rule}:\n\n  ptrace-live {}", words.join(" ")))
}

/// perf's own flags, such as `--stdio`, are left out.
fn for_report(arguments: &[OsString]) -> Option<String> {
    let mut after_input = arguments.iter().skip_while(|it| *it != "-i" && *it != "--input").skip(1);
    let path = after_input.next().cloned().unwrap_or("perf.data".into());
    let line = [arguments[0].clone(), "profile".into(), "-i".into(), path];
    advise("a recording's report is its profile", &line)
}

fn for_command(word: &str) -> Option<String> {
    let all = Cli::command();
    let hint = did_you_mean(word, all.get_subcommands().map(clap::Command::get_name));
    (!hint.is_empty() && !word.starts_with('-'))
        .then(|| format!("there is no command {word:?}{hint}"))
}

/// The same line with what a stray word lacks, if that parses.
pub fn advice(error: &clap::Error, arguments: &[OsString]) -> Option<String> {
    let stray = error.get(ContextKind::InvalidArg).or(error.get(ContextKind::InvalidSubcommand));
    let Some(ContextValue::String(stray)) = stray else { return None };
    let (rule, flag, command) = match stray.as_str() {
        word if is_recording(word.as_ref()) => ("a recording goes after -i", "-i", "script"),
        word if word.parse::<u32>().is_ok() => ("a pid goes after -p", "-p", "trace"),
        word if is_program(word) && !word.starts_with('-') => {
            ("a command goes after --", "--", "trace")
        }
        word if arguments.get(1).is_some_and(|it| it == word) => {
            return if word == "report" { for_report(arguments) } else { for_command(word) };
        }
        _ => return None,
    };
    let mut places = (1..arguments.len()).filter(|&at| arguments[at] == **stray);
    places.find_map(|at| {
        let added = [command, flag].map(OsString::from);
        let line = [&arguments[..at], &added[usize::from(at > 1)..], &arguments[at..]].concat();
        advise(rule, &line)
    })
}
