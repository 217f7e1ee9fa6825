//! The keywords of `perf.live`, `perf.session`, `perf.summarize` and `perf.profile`, which are named
//! after the command's flags and take the same text.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::Result;

use super::{Format, Groups, Recording, Selection, Session, Summary, Trace, warn_of_itrace};
use crate::error::usage;
use crate::query::{self, parse};
use crate::sink::print::PrintOptions;
use crate::source::itrace::ItraceOptions;
use crate::source::live;
use crate::source::perfdata::Input;
use crate::stream::Stream;
use crate::text::units;
use crate::warning::Warnings;

/// The flags that do not select, with the variables in which perf hands them to scripts. A script's
/// keyword replaces the variable, and that replaces the flag.
pub const SETTINGS: [(&str, &str); 4] = [
    ("vmlinux", "PERF_SYMBOL_VMLINUX"),
    ("kallsyms", "PERF_SYMBOL_KALLSYMS"),
    ("symfs", "PERF_SYMBOL_SYMFS"),
    ("itrace", "PERF_ITRACE"),
];

const ALIASES: [(&str, &str); 4] =
    [("event", "events"), ("cpus", "cpu"), ("comm", "comms"), ("filter", "where")];

pub enum Argument {
    /// `None` leaves it out.
    Switch(Option<bool>),
    Words(Vec<OsString>),
}

/// The error for a keyword that the function does not take.
#[derive(Debug)]
pub struct Unexpected(String);

impl fmt::Display for Unexpected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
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

/// Those that have not been taken yet.
pub struct Keywords(pub Vec<(String, Argument)>);

fn refuse_if(is_wrong: bool, why: &str) -> Result<()> {
    if is_wrong { Err(usage(why)) } else { Ok(()) }
}

fn is_called(given: &str, name: &str) -> bool {
    given == name || ALIASES.contains(&(given, name))
}

fn invalid(name: &str, word: &OsStr, why: impl fmt::Display) -> anyhow::Error {
    usage(format!("invalid value '{}' for '--{}': {why}", word.display(), name.replace('_', "-")))
}

impl Keywords {
    fn switch(&mut self, name: &str) -> Result<Option<bool>> {
        match self.0.extract_if(.., |it| it.0 == name).last() {
            Some((_, Argument::Words(_))) => Err(usage(format!("{name} takes True or False"))),
            Some((_, Argument::Switch(switch))) => Ok(switch),
            None => Ok(None),
        }
    }

    fn is_on(&mut self, name: &str) -> Result<bool> {
        Ok(self.switch(name)? == Some(true))
    }

    fn words(&mut self, name: &str) -> Result<Vec<OsString>> {
        let given = self.0.extract_if(.., |it| is_called(&it.0, name)).map(|it| match it.1 {
            Argument::Switch(Some(true)) => Err(usage(format!("{name} takes a value"))),
            Argument::Switch(_) => Ok(Vec::new()),
            Argument::Words(words) => Ok(words),
        });
        Ok(given.collect::<Result<Vec<_>>>()?.concat())
    }

    fn all<T, E: fmt::Display>(
        &mut self,
        name: &str,
        parse: fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        let parse = |word: &OsString| {
            let text = word.to_str().ok_or_else(|| invalid(name, word, "it is not UTF-8"))?;
            parse(text).map_err(|why| invalid(name, word, why))
        };
        self.words(name)?.iter().map(parse).collect()
    }

    /// Refuses a keyword if the command line has its flag. Their values would add up, where a
    /// keyword must only narrow the command line.
    fn refuse_both(&self, flags: &[(&str, bool)]) -> Result<()> {
        for (name, _) in self.0.iter().filter(|it| matches!(it.1, Argument::Words(_))) {
            let why = "and so does the command line; drop one of the two";
            let has_flag = flags.iter().any(|&(flag, given)| given && is_called(name, flag));
            refuse_if(has_flag, &format!("the script selects by {name}, {why}"))?;
        }
        Ok(())
    }

    /// Narrows the command line's selection.
    fn select(&mut self, mut it: Selection) -> Result<Selection> {
        self.refuse_both(&[
            ("pid", it.0.has_ids()),
            ("tid", it.0.has_ids()),
            ("tree", it.0.has_ids()),
            ("cpu", !it.0.cpus.is_empty()),
            ("comms", !it.0.comms.is_empty()),
            ("cgroup", !it.0.cgroups.is_empty()),
            ("uid", !it.0.uids.is_empty()),
            ("events", !it.0.events.is_empty()),
            ("until", !it.0.events.is_empty()),
            ("min_duration", it.0.min_duration.is_some()),
        ])?;
        // A filter that comes before every event applies to all of them.
        let events = std::mem::take(&mut it.0.events);
        it = self.all("where", str::parse::<String>)?.iter().fold(it, |it, text| it.filter(text));
        let (lists, has_arguments) =
            (self.all("fetch", str::parse::<String>)?, self.is_on("args")?);
        it.0.events = events;
        it = self.all("events", str::parse::<String>)?.iter().fold(it, |it, list| it.events(list));
        // With `until` they are for the start, and else for every event.
        let is_pair = self.0.iter().any(|it| it.0 == "until" && matches!(it.1, Argument::Words(_)));
        let fetches = if is_pair { it.0.last_fetches() } else { &mut it.0.fetches };
        fetches.lists.extend(lists);
        fetches.arguments |= has_arguments;
        it = self.all("until", str::parse::<String>)?.iter().fold(it, |it, event| it.until(event));
        it = self
            .all("until_fetch", str::parse::<String>)?
            .iter()
            .fold(it, |it, list| it.fetch(list));
        it = self.all("on", str::parse::<String>)?.iter().fold(it, |it, keys| it.on(keys));
        it =
            self.all("max_open_spans", str::parse)?.into_iter().fold(it, Selection::max_open_spans);
        it = self.all("tree", parse::ids)?.concat().into_iter().fold(it, Selection::tree);
        it = self.all("pid", parse::ids)?.concat().into_iter().fold(it, Selection::pid);
        it = self.all("tid", parse::ids)?.concat().into_iter().fold(it, Selection::tid);
        it = self.all("cpu", parse::cpus)?.concat().into_iter().fold(it, Selection::cpu);
        it = self.all("uid", parse::uids)?.concat().into_iter().fold(it, Selection::uid);
        it = self.words("cgroup")?.into_iter().fold(it, Selection::cgroup);
        for word in self.words("comms")? {
            let names =
                parse::comms(word.as_bytes()).map_err(|why| invalid("comms", &word, why))?;
            it = names.into_iter().fold(it, Selection::comm);
        }
        it = if self.is_on("calls")? { it.calls() } else { it };
        it.0.paths |= self.is_on("paths")?;
        it.0.involving |= self.is_on("involving")?;
        it.0.spans |= self.is_on("spans")?;
        let least = self.all("min_duration", units::duration)?.pop();
        it = match self.0.extract_if(.., |it| it.0 == "unfinished").last().map(|it| it.1) {
            None | Some(Argument::Switch(None | Some(false))) => it,
            Some(Argument::Switch(Some(true))) => it.unfinished(),
            Some(Argument::Words(words)) if words == ["only"] => it.only_unfinished(),
            Some(_) => return Err(usage("unfinished takes True, False or 'only'")),
        };
        Ok(least.into_iter().fold(it, Selection::min_duration))
    }

    /// Whether to follow children, if that is said, and whether the whole machine is asked for.
    fn reach(&mut self, it: &Selection) -> Result<(Option<bool>, bool)> {
        let (follow, is_whole) = (self.switch("follow")?, self.is_on("all_cpus")?);
        refuse_if(is_whole && it.0.has_ids(), "all_cpus cannot be used with pid or tid")?;
        let follow = if self.is_on("no_follow")? { Some(false) } else { follow };
        refuse_if(follow == Some(false) && !it.0.trees.is_empty(), "tree always follows")?;
        Ok((follow, is_whole))
    }

    fn show(&mut self, it: &mut PrintOptions) -> Result<()> {
        it.task_events |= self.is_on("task_events")?;
        it.switch_events |= self.is_on("switch_events")?;
        it.buffers |= self.is_on("buffers")?;
        it.symbols |= self.is_on("symbols")?;
        it.symbol.inline |= self.is_on("inline")?;
        it.symbol.lines |= self.is_on("lines")?;
        it.call_graph = self.all("call_graph", parse::call_graph)?.pop().or(it.call_graph);
        let paths = [&mut it.symbol.vmlinux, &mut it.symbol.kallsyms, &mut it.symbol.symfs];
        for ((name, _), path) in SETTINGS.into_iter().zip(paths) {
            *path = self.words(name)?.pop().map(Into::into).or(path.take());
        }
        Ok(())
    }

    fn finish(self, function: &str) -> Result<()> {
        let Some((name, _)) = self.0.first() else { return Ok(()) };
        let why = format!("{function}() got an unexpected keyword argument '{name}'");
        Err(anyhow::Error::msg(Unexpected(why)))
    }

    /// Starts a trace within the command line's selection.
    pub fn trace(
        mut self,
        within: query::Selection,
        warnings: Warnings,
    ) -> Result<(live::Session, PrintOptions)> {
        let it = self.set_up_trace(within, warnings)?;
        self.finish("live")?;
        let mut session = it.source()?;
        session.enable()?;
        session.run_command()?;
        Ok((session, it.shown))
    }

    /// Starts a summary: of the recordings that `input` names, as the command line would read those,
    /// or else of a trace within its selection.
    pub fn summarize(
        mut self,
        within: impl FnOnce() -> Result<query::Selection>,
        like: impl FnOnce() -> Result<Recording>,
        warnings: Warnings,
    ) -> Result<Groups> {
        let mut it = self
            .all("by", str::parse::<String>)?
            .iter()
            .fold(Summary::new(), |it, keys| it.by(keys));
        it = self.all("value", str::parse::<String>)?.iter().fold(it, |it, field| it.value(field));
        it = self.all("interval", units::duration)?.into_iter().fold(it, Summary::interval);
        it = self.all("limit", str::parse)?.into_iter().fold(it, Summary::limit);
        it = self.all("max_groups", str::parse)?.into_iter().fold(it, Summary::max_groups);
        let paths = self.words("input")?;
        if paths.is_empty() {
            let trace = self.set_up_trace(within()?, warnings)?;
            self.finish("summarize")?;
            return it.trace(trace).map_err(|error| error.0);
        }
        let like = self.set_up_reading(like()?)?;
        self.finish("summarize")?;
        it.open_files(
            paths.into_iter().map(|path| Recording { path: path.into(), ..like.clone() }).collect(),
        )
    }

    /// Starts a profile likewise. Gives the path and the format that are asked for, too.
    pub fn profile(
        mut self,
        within: impl FnOnce() -> Result<query::Selection>,
        like: impl FnOnce() -> Result<Recording>,
        warnings: Warnings,
    ) -> Result<(Session, Option<PathBuf>, Format)> {
        let (is_off_cpu, path) =
            (self.is_on("off_cpu")?, self.words("output")?.pop().map(PathBuf::from));
        let named = |text: &str| match &*text.to_lowercase() {
            "text" => Ok(Format::Functions),
            "json" => Ok(Format::Stacks),
            "folded" => Ok(Format::Folded),
            "flamegraph" => Ok(Format::FlameGraph),
            "pprof" => Ok(Format::Pprof),
            _ => Err("it takes text, json, folded, flamegraph or pprof"),
        };
        let format = self.all("format", named)?.pop();
        refuse_if(format.is_some() && path.is_none(), "format needs an output")?;
        let format = format
            .or(path.as_deref().map(|it| Format::of_profile_in(it).unwrap_or(Format::Functions)));
        let session = if let Some(input) = self.words("input")?.pop() {
            let it = Recording { path: input.into(), ..self.set_up_reading(like()?)? };
            self.finish("profile")?;
            if is_off_cpu { it.profile_off_cpu() } else { it.profile() }.open()
        } else {
            let it = self.set_up_trace(within()?, warnings)?;
            self.finish("profile")?;
            refuse_if(
                it.request.command.is_none() && it.request.duration.is_none(),
                "a live profile needs a command or a duration",
            )?;
            if is_off_cpu { it.profile_off_cpu() } else { it.profile() }.start()
        };
        Ok((session.map_err(|error| error.0)?, path, format.unwrap_or(Format::Stacks)))
    }

    fn set_up_trace(&mut self, within: query::Selection, warnings: Warnings) -> Result<Trace> {
        let selection = self.select(Selection(within))?;
        let (follow, is_whole) = self.reach(&selection)?;
        let (freq, count) = (self.all("freq", str::parse)?, self.all("count", str::parse::<i64>)?);
        refuse_if(!freq.is_empty() && !count.is_empty(), "give freq or count, not both")?;
        let mut it = freq.into_iter().fold(Trace::new(selection), Trace::frequency);
        it = count.into_iter().fold(it, |it, count| it.period(count.try_into().unwrap_or(0)));
        it = self.all("engine", parse::engine)?.pop().flatten().into_iter().fold(it, Trace::engine);
        it = self.all("duration", units::duration)?.into_iter().fold(it, Trace::duration);
        it = self.all("max_events", str::parse)?.into_iter().fold(it, Trace::max_samples);
        it = self.all("mmap_pages", parse::ring_size)?.into_iter().fold(it, Trace::ring_size);
        let command = self.words("command")?;
        if !command.is_empty() {
            it = it.command(command);
        }
        let request = &mut it.request;
        request.command.iter_mut().for_each(|command| command.is_target &= !is_whole);
        request.selection.follow = follow.unwrap_or(request.selection.follow && !is_whole);
        request.force_uretprobe = self.is_on("force_uretprobe")?;
        request.verbose = self.is_on("verbose")?;
        it.shown.warnings = warnings;
        self.show(&mut it.shown)?;
        Ok(it)
    }

    /// Opens `input` as the command line would, and with these keywords.
    pub fn read(
        mut self,
        input: Input,
        it: Recording,
        wanted: Wanted,
    ) -> Result<(Stream, PrintOptions)> {
        let mut it = self.set_up_reading(it)?;
        let itrace = &mut it.options.itrace;
        if wanted.errors && itrace.is_none() {
            *itrace = Some(ItraceOptions::for_handlers()?);
        }
        if wanted.calls {
            itrace.get_or_insert_with(ItraceOptions::default).call_return = true;
        }
        self.finish("session")?;
        let stream = it.stream(input)?;
        warn_of_itrace(it.options.itrace.as_ref(), stream.header(), &it.shown.warnings);
        Ok((stream, it.shown))
    }

    fn set_up_reading(&mut self, mut it: Recording) -> Result<Recording> {
        for (name, variable) in SETTINGS {
            let value = env::var_os(variable).filter(|value| !value.is_empty());
            self.0.insert(0, (name.into(), Argument::Words(Vec::from_iter(value))));
        }
        let (options, selection) = (&mut it.options, self.select(Selection(it.selection))?);
        let follow = self.reach(&selection)?.0.unwrap_or(false);
        it.selection = if follow { selection.follow().0 } else { selection.0 };
        let (has_time, filter) = (options.time.is_some(), &mut options.dlfilter);
        let has_filter = filter.dlfilter.is_some();
        self.refuse_both(&[
            ("time", has_time),
            ("dlfilter", has_filter),
            ("dlarg", !filter.dlarg.is_empty()),
        ])?;
        filter.dlfilter = self.words("dlfilter")?.pop().map(Into::into).or(filter.dlfilter.take());
        filter.dlarg.extend(self.words("dlarg")?);
        refuse_if(filter.dlfilter.is_none() && !filter.dlarg.is_empty(), "dlarg needs a dlfilter")?;
        options.time = self.all("time", str::parse)?.pop().or(options.time.take());
        if let Some(letters) = self.all("itrace", str::parse::<String>)?.pop() {
            options.itrace = Some(letters.parse()?);
        }
        self.show(&mut it.shown)?;
        Ok(it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_where_keyword_applies_to_every_event() {
        let given = [("events", "a:b"), ("where", "x == 1"), ("pid", "7")];
        let given = given.map(|(name, value)| (name.into(), Argument::Words(vec![value.into()])));
        let selection = Keywords(given.into()).select(Selection::new().cpu(0)).unwrap().0;
        assert_eq!(selection.filter.as_deref(), Some("x == 1"));
        assert_eq!((selection.pids, selection.cpus), (vec![7], vec![0]));
        assert_eq!(selection.events[0].filter, None);
    }
}
