//! The public face of the query.

use std::path::PathBuf;
use std::time::Duration;

use crate::query::calls::Calls;
use crate::query::{self, EventChoice, Unfinished};

/// Which events, of which tasks. It means the same live, in a recording and to counters.
///
/// Different methods must all match, and the values given to one are alternatives. `pid` and `tid`
/// count as one. With no task named, it selects the whole machine, less this process.
///
/// ```
/// use std::time::Duration;
///
/// let slow_opens = ptrace_live::Selection::new()
///     .events("syscalls:sys_enter_openat")
///     .pid(std::process::id())
///     .min_duration(Duration::from_millis(1));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection(pub(crate) query::Selection);

fn insert(sorted: &mut Vec<u32>, value: u32) {
    if let Err(at) = sorted.binary_search(&value) {
        sorted.insert(at, value);
    }
}

impl Selection {
    /// Every sample of a recording. A trace needs [`events`](Self::events) too.
    pub fn new() -> Self {
        Self::default()
    }

    /// Events in perf's syntax, as after `-e`: lists, globs, groups, modifiers and probes.
    pub fn events(mut self, list: &str) -> Self {
        self.0.events.push(EventChoice::of(list));
        self
    }

    /// What `ptrace-live trace` shows: system calls with their [`paths`](Self::paths), the calls that
    /// hang, signals and exits. [`events`](Self::events) then takes the names and classes of calls,
    /// and all are selected without it. JSON and text are that command's, and a
    /// [`Summary`](crate::Summary) without keys is that of `trace -s`.
    pub fn calls(mut self) -> Self {
        self.0.calls = Some(Calls::Listed);
        self
    }

    /// Has a trace read what each descriptor of a system call is.
    pub fn paths(mut self) -> Self {
        self.0.paths = true;
        self
    }

    /// Samples whose fields match, as after `--where`. It applies to the [`events`](Self::events)
    /// or [`until`](Self::until) before it, or else to all.
    pub fn filter(mut self, expression: &str) -> Self {
        self.0.add_filter(expression);
        self
    }

    /// More fields, as after `--fetch`: `city=order->customer->city:string,order->id`. It applies to
    /// the [`events`](Self::events) or [`until`](Self::until) before it, or else to all.
    pub fn fetch(mut self, list: &str) -> Self {
        self.0.last_fetches().lists.push(list.into());
        self
    }

    /// Likewise, every declared argument of the probed functions, by name and type.
    pub fn args(mut self) -> Self {
        self.0.last_fetches().arguments = true;
        self
    }

    /// Makes spans from the one event before it to this one, in the same thread.
    pub fn until(mut self, event: &str) -> Self {
        let is_taken =
            |last: &EventChoice| last.until.as_ref().is_some_and(|it| !it.event.is_empty());
        // That leaves a pair with no start, which is refused when it is opened.
        if self.0.events.last().is_some_and(is_taken) {
            self.0.events.push(EventChoice::default());
        }
        self.last_pair().event = event.into();
        self
    }

    /// Matches the two events of [`until`](Self::until) by these fields instead, as in `ret=arg0`.
    pub fn on(mut self, keys: &str) -> Self {
        self.last_pair().on.push(keys.into());
        self
    }

    fn last_pair(&mut self) -> &mut query::pair::Until {
        if self.0.events.is_empty() {
            self.0.events.push(EventChoice::default());
        }
        let last = self.0.events.len() - 1;
        self.0.events[last].until.get_or_insert_default()
    }

    /// How many spans of each pair can be open at once. Further starts are counted as lost.
    pub fn max_open_spans(mut self, spans: u32) -> Self {
        self.0.max_open_spans = Some(spans);
        self
    }

    /// This process and all its descendants, present and future. It implies [`follow`](Self::follow).
    pub fn tree(mut self, pid: u32) -> Self {
        insert(&mut self.0.trees, pid);
        self.pid(pid).follow()
    }

    /// Every thread of this process, including threads that start later.
    pub fn pid(mut self, pid: u32) -> Self {
        insert(&mut self.0.pids, pid);
        self
    }

    /// This thread.
    pub fn tid(mut self, tid: u32) -> Self {
        insert(&mut self.0.tids, tid);
        self
    }

    /// Also the processes that the selected ones start.
    pub fn follow(mut self) -> Self {
        self.0.follow = true;
        self
    }

    /// Also the wake-ups, switches, migrations and signals that other tasks cause to the selected
    /// processes and threads.
    pub fn involving(mut self) -> Self {
        self.0.involving = true;
        self
    }

    /// This CPU.
    pub fn cpu(mut self, cpu: u32) -> Self {
        insert(&mut self.0.cpus, cpu);
        self
    }

    /// Tasks that have this name at the time of the event.
    pub fn comm(mut self, name: impl AsRef<[u8]>) -> Self {
        self.0.comms.push(name.as_ref().into());
        self
    }

    /// Tasks in this cgroup v2 subtree.
    pub fn cgroup(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.cgroups.push(path.into());
        self
    }

    /// Tasks of this user.
    pub fn uid(mut self, uid: u32) -> Self {
        self.0.uids.push(uid);
        self
    }

    /// Joins each enter with its exit into one sample, which has a [`duration`](crate::Sample::duration).
    pub fn spans(mut self) -> Self {
        self.0.spans = true;
        self
    }

    /// Also the spans that are still open at the end. It implies [`spans`](Self::spans).
    pub fn unfinished(mut self) -> Self {
        self.0.unfinished = Some(Unfinished::Also);
        self.spans()
    }

    /// The same, without the spans that end.
    pub fn only_unfinished(mut self) -> Self {
        self.0.unfinished = Some(Unfinished::Only);
        self.spans()
    }

    /// Only spans that last at least this long. It implies [`spans`](Self::spans).
    pub fn min_duration(mut self, duration: Duration) -> Self {
        self.0.min_duration = Some(duration);
        self.spans()
    }
}
