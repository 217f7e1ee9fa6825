//! The command line's side of the Python module: it starts scripts, and it parses the module's
//! keywords, which are its own flags under other spellings.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};

pub use super::script::warn;
use super::script::{ScriptArgs, warn_of_itrace};
use super::trace::TraceArgs;
use crate::error::usage;
use crate::query::Selection;
use crate::sink::print::PrintOptions;
use crate::source::itrace::ItraceOptions;
use crate::source::live;
use crate::source::perfdata::Input;
use crate::stream::Stream;

/// The interpreter for scripts.
const PYTHON: &str = "PTRACE_LIVE_PYTHON";
/// The recording that takes the place of `perf.data`.
const INPUT: &str = "PTRACE_LIVE_INPUT";
/// The same as it was typed, for a script that takes `-i` itself.
const INPUT_ARGUMENT: &str = "PTRACE_LIVE_INPUT_ARGUMENT";
/// The flags of `ptrace-live script`, as made by [`pack`].
const FLAGS: &str = "PTRACE_LIVE_FLAGS";

/// The flags that do not select, with the variables in which perf hands them to scripts. A script's
/// keyword replaces the variable, and that replaces the flag.
const SETTINGS: [(&str, &str); 4] = [
    ("vmlinux", "PERF_SYMBOL_VMLINUX"),
    ("kallsyms", "PERF_SYMBOL_KALLSYMS"),
    ("symfs", "PERF_SYMBOL_SYMFS"),
    ("itrace", "PERF_ITRACE"),
];

/// The flags that mean nothing to the module.
const NOT_KEYWORDS: [&str; 6] = ["input", "script_file", "format", "meta", "fail_on_loss", "help"];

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
    let matches = parse::<ScriptArgs>(flags)?;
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

/// A keyword of `perf.session` or `perf.live`: a flag's long name, with `_` for `-`.
pub struct Keyword {
    pub name: String,
    /// None for a flag that takes none.
    pub values: Vec<OsString>,
}

impl Keyword {
    fn flag(&self) -> String {
        match self.name.as_str() {
            "events" => "event".into(),
            "cpus" => "cpu".into(),
            name => name.replace('_', "-"),
        }
    }

    /// The id of its flag among those of `A`.
    fn id<A: Args>(&self) -> Option<String> {
        let (flag, command) = (self.flag(), command::<A>());
        let found = command.get_arguments().find(|argument| {
            let aliases = argument.get_all_aliases().unwrap_or_default();
            argument.get_long() == Some(&flag) || aliases.contains(&flag.as_str())
        });
        found
            .map(|found| found.get_id().to_string())
            .filter(|id| !NOT_KEYWORDS.contains(&id.as_str()))
    }

    pub fn suits_a_recording(&self) -> bool {
        self.id::<ScriptArgs>().is_some()
    }

    pub fn suits_a_trace(&self) -> bool {
        self.id::<TraceArgs>().is_some()
    }

    fn words(&self) -> Vec<OsString> {
        let flag = format!("--{}", self.flag());
        let with = |value: &OsString| [flag.as_ref(), value.as_os_str()].join("=".as_ref());
        if self.values.is_empty() {
            vec![flag.into()]
        } else {
            self.values.iter().map(with).collect()
        }
    }
}

fn command<A: Args>() -> clap::Command {
    A::augment_args(clap::Command::new("perf").no_binary_name(true).args_override_self(true))
}

fn parse<A: Args>(words: &[OsString]) -> Result<ArgMatches> {
    command::<A>().try_get_matches_from(words).map_err(|error| {
        let text = error.render().to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        usage(cause.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

/// `flags`, with the keywords around them.
fn combine<A: Args + FromArgMatches>(flags: Vec<OsString>, keywords: &[Keyword]) -> Result<A> {
    // A `--where` that comes before every `-e` applies to all of them.
    let (first, last): (Vec<_>, Vec<_>) =
        keywords.iter().partition(|keyword| keyword.id::<A>().as_deref() == Some("where"));
    let words = |keywords: Vec<&Keyword>| keywords.into_iter().flat_map(Keyword::words).collect();
    Ok(A::from_arg_matches(&parse::<A>(&[words(first), flags, words(last)].concat())?)?)
}

/// Flags within one of these would add up, where a keyword must only narrow the command line.
fn alternatives(id: &str) -> &str {
    match id {
        "tid" => "pid",
        "short_comms" => "comms",
        id => id,
    }
}

/// What a session's callbacks want of an instruction trace, beyond its samples.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// Calls, paired with their returns.
    pub calls: bool,
    /// Errors. With no options given, the trace is then decoded as for perf's handlers.
    pub errors: bool,
}

/// Opens a recording with the keywords and, in a script, with the flags of `ptrace-live script`.
pub fn open(input: Input, keywords: &[Keyword], wanted: Wanted) -> Result<(Stream, PrintOptions)> {
    let mut flags = unpack(&env::var_os(FLAGS).unwrap_or_default());
    let given = parse::<ScriptArgs>(&flags)?;
    let given = given
        .ids()
        .map(clap::Id::as_str)
        .filter(|id| given.value_source(id) == Some(ValueSource::CommandLine));
    let given: Vec<_> = given.map(alternatives).collect();
    for keyword in keywords.iter().filter(|keyword| !keyword.values.is_empty()) {
        let id = keyword.id::<ScriptArgs>().unwrap_or_default();
        let combines = id == "where" || SETTINGS.iter().any(|(flag, _)| *flag == id);
        if !combines && given.contains(&alternatives(&id)) {
            let name = &keyword.name;
            return Err(usage(format!(
                "the script selects by {name}, and so does the command line; drop one of the two"
            )));
        }
    }
    for (name, variable) in SETTINGS {
        if let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) {
            flags.extend(Keyword { name: name.into(), values: vec![value] }.words());
        }
    }
    let mut args: ScriptArgs = combine(flags, keywords)?;
    let options = args.show.options();
    args.input.symbols = options.symbol.clone();
    args.input.itrace = args.itrace.as_deref().map(str::parse).transpose()?;
    if wanted.errors && args.input.itrace.is_none() {
        args.input.itrace = Some(ItraceOptions::for_handlers()?);
    }
    if wanted.calls {
        args.input.itrace.get_or_insert_with(ItraceOptions::default).call_return = true;
    }
    let stream = args.input.open_input(input, false)?;
    warn_of_itrace(args.input.itrace.as_ref(), stream.header());
    Ok((stream, options))
}

/// What the flags of `ptrace-live script` select of the running machine. Outside a script, all.
pub fn live_selection() -> Result<Selection> {
    let Some(flags) = env::var_os(FLAGS) else { return Ok(Selection::default()) };
    let matches = parse::<ScriptArgs>(&unpack(&flags))?;
    match ["time", "dlfilter"].into_iter().find(|flag| matches.contains_id(flag)) {
        Some(flag) => Err(usage(format!("--{flag} is for recordings, and the script traces live"))),
        None => Ok(ScriptArgs::from_arg_matches(&matches)?.input.selection()),
    }
}

/// Starts a trace that leaves signals and standard output to its caller.
pub fn trace(keywords: &[Keyword]) -> Result<(live::Session, PrintOptions)> {
    let args: TraceArgs = combine(Vec::new(), keywords)?;
    let mut session = live::start(live::Request { maps: true, ..args.request()? })?;
    session.stream.limit(args.max_events().unwrap_or(u64::MAX));
    Ok((session, args.options()))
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

    #[test]
    fn a_where_keyword_applies_to_every_event() {
        let keyword =
            |name: &str, value: &str| Keyword { name: name.into(), values: vec![value.into()] };
        let keywords = [keyword("events", "a:b"), keyword("where", "x == 1"), keyword("pid", "7")];
        let selection =
            combine::<ScriptArgs>(vec!["-C0".into()], &keywords).unwrap().input.selection();
        assert_eq!(selection.filter.as_deref(), Some("x == 1"));
        assert_eq!((selection.pids, selection.cpus), (vec![7], vec![0]));
        assert_eq!(selection.events[0].filter, None);
    }
}
