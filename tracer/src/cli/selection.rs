//! The selection's flags, which every command shares.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};

use crate::query::{Selection, Unfinished, parse};
use crate::session;
use crate::source::live::Command;
use crate::text::units;

/// The items of one use of a flag. Under this name, clap takes them for one value.
pub type List<T> = Vec<T>;

pub fn comms() -> impl TypedValueParser<Value = List<Vec<u8>>> {
    OsStringValueParser::new().try_map(|text| parse::comms(text.as_encoded_bytes()))
}

/// Which tasks, on which CPUs.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct TaskArgs {
    /// Every thread of these processes, including threads that start later
    #[arg(short, long, value_name = "N,...", value_parser = parse::ids)]
    pid: Vec<List<u32>>,
    /// These threads
    #[arg(short, long, value_name = "N,...", value_parser = parse::ids)]
    tid: Vec<List<u32>>,
    /// These processes and all their descendants, present and future
    #[arg(long, value_name = "PID,...", value_parser = parse::ids, conflicts_with = "no_follow")]
    tree: Vec<List<u32>>,
    /// Also the processes that the selected ones start (the default for a COMMAND)
    #[arg(long, overrides_with = "no_follow")]
    follow: bool,
    /// Only the COMMAND itself, not the processes that it starts
    #[arg(long)]
    no_follow: bool,
    /// These CPUs, as in 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", value_parser = parse::cpus)]
    cpu: Vec<List<u32>>,
    /// Tasks that have one of these names at the time of the event
    #[arg(long, visible_alias = "comm", value_name = "NAME,...", value_parser = comms())]
    comms: Vec<List<Vec<u8>>>,
    /// Tasks in this cgroup v2 subtree
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
    /// Tasks of these users, by name or number
    #[arg(long, value_name = "USER,...", value_parser = parse::uids)]
    uid: Vec<List<u32>>,
    /// The whole machine, less the tracer itself (the default without a COMMAND)
    #[arg(short = 'a', long, conflicts_with_all = ["pid", "tid", "tree"])]
    pub all_cpus: bool,
}

impl TaskArgs {
    pub fn selection(&self) -> Selection {
        let sorted = |mut values: Vec<u32>| {
            values.sort_unstable();
            values.dedup();
            values
        };
        Selection {
            pids: sorted([self.pid.concat(), self.tree.concat()].concat()),
            trees: self.tree.concat(),
            tids: sorted(self.tid.concat()),
            follow: self.follow || !self.tree.is_empty(),
            cpus: sorted(self.cpu.concat()),
            comms: self.comms.concat(),
            cgroups: self.cgroup.clone(),
            uids: self.uid.concat(),
            ..Selection::default()
        }
    }

    /// A COMMAND, if there is one. `selection` follows its children if it should.
    pub fn command(&self, words: &[OsString], selection: &mut Selection) -> Option<Command> {
        let mut command = (!words.is_empty()).then(|| Command::beside(selection, words))?;
        command.is_target &= !self.all_cpus;
        selection.follow =
            self.follow || !self.tree.is_empty() || command.is_target && !self.no_follow;
        Some(command)
    }
}

/// The whole selection, but for `--time`.
#[derive(Args)]
pub struct SelectionArgs {
    #[command(flatten)]
    events: EventArgs,
    #[command(flatten)]
    pub tasks: TaskArgs,
    /// With --pid or --tid, also the wake-ups, switches, migrations and signals that other tasks
    /// cause to the target
    #[arg(long)]
    involving: bool,
    /// Say what each descriptor of a system call is: a file, a pipe or a socket
    #[arg(short = 'y', long)]
    paths: bool,
    /// Join each enter with its exit into one span
    #[arg(long)]
    spans: bool,
    /// Only spans that last at least this long, as in 1ms; implies --spans
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    min_duration: Option<Duration>,
    /// Also, or only, the spans that are still open at the end; implies --spans
    #[arg(long, value_enum, value_name = "only", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "also", ignore_case = true, hide_possible_values = true)]
    unfinished: Option<Unfinished>,
    /// How many spans of each pair can be open at once; further starts are counted as lost
    #[arg(long, value_name = "N")]
    max_open_spans: Option<u32>,
}

impl SelectionArgs {
    /// Each `-e` is one pattern here, as the user typed it.
    pub fn selection(&self) -> Selection {
        Selection {
            events: self.events.0.events.clone(),
            filter: self.events.0.filter.clone(),
            fetches: self.events.0.fetches.clone(),
            involving: self.involving,
            paths: self.paths,
            spans: self.spans || self.min_duration.is_some() || self.unfinished.is_some(),
            unfinished: self.unfinished,
            max_open_spans: self.max_open_spans,
            min_duration: self.min_duration,
            ..self.tasks.selection()
        }
    }
}

/// `-e`, `--where`, `--fetch`, `--args`, `--until` and `--on`, whose order matters.
struct EventArgs(Selection);

impl FromArgMatches for EventArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        type Add = fn(session::Selection, &str) -> session::Selection;
        let flags: [(&str, Add); 6] = [
            ("event", session::Selection::events),
            ("where", session::Selection::filter),
            ("fetch", session::Selection::fetch),
            ("args", |it, _| it.args()),
            ("until", session::Selection::until),
            ("on", session::Selection::on),
        ];
        let mut given: Vec<(usize, &String, Add)> = Vec::new();
        for (id, add) in flags {
            let places = matches.indices_of(id).into_iter().flatten();
            given.extend(
                places
                    .zip(matches.get_many(id).into_iter().flatten())
                    .map(|(at, text)| (at, text, add)),
            );
        }
        given.sort_by_key(|&(place, ..)| place);
        Ok(Self(
            given.into_iter().fold(session::Selection::new(), |it, (_, text, add)| add(it, text)).0,
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for EventArgs {
    fn augment_args(command: clap::Command) -> clap::Command {
        let repeated =
            |id| Arg::new(id).long(id).action(ArgAction::Append).help_heading("Selection");
        let event = repeated("event").short('e').value_name("EVENT");
        let filter = repeated("where").visible_alias("filter").value_name("EXPR");
        command
            .arg(
                event.help("Events, in perf's syntax: lists, globs, groups, modifiers, pmu/terms/; or spans, as in syscalls:read or span:off-cpu"),
            )
            .arg(
                filter.help("Samples whose fields match; applies to the -e or --until before it, else to all"),
            )
            .arg(repeated("fetch").value_name("[NAME=]EXPR[:TYPE],...").allow_hyphen_values(true).help("More fields for the -e or --until before it, as in order->id or query=arg0:string"))
            .arg(repeated("args").num_args(0).default_missing_value("").help("Every declared argument of the probed function, by name and type"))
            .arg(repeated("until").value_name("EVENT").help("Spans from the -e before it to this event, in the same thread"))
            .arg(repeated("on").value_name("KEY[=KEY],...").help("Match -e with its --until by these fields instead, in any task"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}
