//! The command line's side of the Python module: it starts scripts, and hands them its flags.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::{ArgMatches, Args, FromArgMatches};

use super::script::ScriptArgs;
pub use super::script::warn;
use crate::error::usage;
use crate::query::Selection;
use crate::session::Recording;
use crate::session::keywords::SETTINGS;

/// The interpreter for scripts.
const PYTHON: &str = "PTRACE_LIVE_PYTHON";
/// The recording that takes the place of `perf.data`.
const INPUT: &str = "PTRACE_LIVE_INPUT";
/// The same as it was typed, for a script that takes `-i` itself.
const INPUT_ARGUMENT: &str = "PTRACE_LIVE_INPUT_ARGUMENT";
/// The flags of `ptrace-live script`, as made by [`pack`].
const FLAGS: &str = "PTRACE_LIVE_FLAGS";

/// Python puts the current directory first in the path; a `perf.py` there must not be run as root.
const BOOTSTRAP: &str = r#"
import sys
sys.path[:] = filter(None, sys.path)
try:
    from perf._script import main
except ModuleNotFoundError as error:
    if error.name not in ("perf", "perf._script"):
        raise
    sys.exit("ptrace-live: scripts need the `perf` module of ptrace-live, which %s does not have: "
             "run `%s -m pip install .` in a checkout of ptrace-live (or give pip its wheel or git "
             "URL), or name another interpreter in PTRACE_LIVE_PYTHON"
             % (sys.executable, sys.executable))
main()
"#;

/// Becomes the script's interpreter. `arguments` is the whole command line.
pub(super) fn run(args: &ScriptArgs, arguments: &[OsString]) -> Result<u8> {
    let flags = &arguments[2..arguments.len() - args.script.len()];
    let flags = flags.strip_suffix(&["--".into()]).unwrap_or(flags);
    let python = env::var_os(PYTHON).unwrap_or_else(|| "python3".into());
    let mut command = Command::new(&python);
    command.args(["-c", BOOTSTRAP]).args(args.script_file.as_deref().map(without_language));
    command.args(&args.script).env(FLAGS, pack(flags));
    match args.input.input.as_slice() {
        [] => command.env_remove(INPUT).env_remove(INPUT_ARGUMENT),
        [path] if path == Path::new("-") => command.env(INPUT, path),
        [path] => command.env(INPUT, path::absolute(path)?),
        _ => return Err(usage("a script reads one recording; give -i once")),
    };
    command.envs(args.input.input.first().map(|path| (INPUT_ARGUMENT, path)));
    let matches = parse(flags)?;
    for (flag, variable) in SETTINGS {
        if let Some(value) = matches.try_get_raw(flag).ok().flatten().and_then(Iterator::last) {
            let is_path = flag != "itrace";
            command.env(
                variable,
                if is_path { path::absolute(value)?.into() } else { value.to_owned() },
            );
        }
    }
    let python = python.display();
    Err(command.exec())
        .with_context(|| format!("cannot run {python}; install Python 3, or name it in {PYTHON}"))
}

/// perf's `-s` also takes `python:FILE`.
fn without_language(script: &OsStr) -> &OsStr {
    let languages: [&[u8]; 3] = [b"python:", b"Python:", b"py:"];
    let path = languages.iter().find_map(|language| script.as_bytes().strip_prefix(*language));
    path.map_or(script, OsStr::from_bytes)
}

/// Ends each word with a newline. Within a word, a newline is `\n` and a backslash is `\\`.
fn pack(words: &[OsString]) -> OsString {
    let mut packed = Vec::new();
    for word in words {
        for &byte in word.as_bytes() {
            match byte {
                b'\n' => packed.extend(br"\n"),
                b'\\' => packed.extend(br"\\"),
                _ => packed.push(byte),
            }
        }
        packed.push(b'\n');
    }
    OsString::from_vec(packed)
}

fn unpack(packed: &OsStr) -> Vec<OsString> {
    let (mut words, mut word) = (Vec::new(), Vec::new());
    let mut bytes = packed.as_bytes().iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\n' => words.push(OsString::from_vec(std::mem::take(&mut word))),
            b'\\' => word.push(if bytes.next() == Some(b'n') { b'\n' } else { b'\\' }),
            _ => word.push(byte),
        }
    }
    words
}

/// The file that `perf.data(path)` means: under `ptrace-live script -i FILE`, the default is FILE.
pub fn input_path(path: Option<PathBuf>) -> PathBuf {
    let default = Path::new("perf.data");
    let path = path.unwrap_or_else(|| default.into());
    let is_default = path.strip_prefix(".").unwrap_or(&path) == default;
    let is_handed_on = env::var_os(INPUT_ARGUMENT).is_some_and(|typed| typed == path);
    env::var_os(INPUT).filter(|_| is_default || is_handed_on).map_or(path, PathBuf::from)
}

fn parse(flags: &[OsString]) -> Result<ArgMatches> {
    let command = ScriptArgs::augment_args(clap::Command::new("script").no_binary_name(true));
    command.try_get_matches_from(flags).map_err(|error| usage(format!("in {FLAGS}: {error}")))
}

fn inherited() -> Result<ArgMatches> {
    parse(&unpack(&env::var_os(FLAGS).unwrap_or_default()))
}

/// How the flags of `ptrace-live script` read a file. Outside a script, whole.
pub fn recording() -> Result<Recording> {
    let mut recording = ScriptArgs::from_arg_matches(&inherited()?)?.recording()?;
    recording.options.progress = false;
    Ok(recording)
}

/// What they select of the running machine.
pub fn live_selection() -> Result<Selection> {
    let matches = inherited()?;
    match ["time", "dlfilter"].into_iter().find(|flag| matches.contains_id(flag)) {
        Some(flag) => Err(usage(format!("--{flag} is for recordings, and the script traces live"))),
        None => Ok(ScriptArgs::from_arg_matches(&matches)?.input.selection()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_words_survive_the_environment() {
        let words = [&b"--comms"[..], b"a\nb\\n\\", b"", b"\xff"]
            .map(|word| OsString::from_vec(word.into()));
        assert_eq!(unpack(&pack(&words)), words);
        assert!(unpack(&pack(&[])).is_empty());
    }
}
