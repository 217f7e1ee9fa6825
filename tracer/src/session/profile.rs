//! What `profile` picks: the event, its rate, the unwinder, and what frames have.

use super::{Recording, Trace};
use crate::model::record::CallGraph;
use crate::query::pair::Preset;
use crate::query::{EventChoice, Selection, Unfinished};
use crate::sink::print::PrintOptions;
use crate::sys::cpus;

/// The clock of each CPU that is not idle. It works without a PMU, and its samples stand for time.
const ON_CPU: &str = "cpu-clock:I";
/// The rates keep step with no timer. A command may be short, and so gets more.
const FREQUENCY: u64 = 99;
const COMMAND_FREQUENCY: u64 = 499;
/// The most stack that a sample can hold, and what is taken where samples may be many.
const WHOLE_STACK: u32 = 65528;
const SHORT_STACK: u32 = 16 << 10;
const MANY_CPUS: usize = 16;

fn show(shown: &mut PrintOptions) {
    (shown.symbols, shown.is_profile) = (true, true);
    (shown.symbol.inline, shown.symbol.lines, shown.symbol.plain_names) = (true, true, true);
}

fn choose_off_cpu(selection: &mut Selection) {
    selection.events.push(EventChoice::of(Preset::OffCpu.name()));
    // A thread that is still blocked at the end has waited too.
    selection.unfinished.get_or_insert(Unfinished::Also);
}

impl Trace {
    /// Makes it what `ptrace-live profile` traces, as far as its events, rate and call graph are not
    /// given yet. Write it as [`Functions`](crate::Format::Functions), [`FlameGraph`](crate::Format::FlameGraph) or the like.
    ///
    /// ```no_run
    /// use ptrace_live::{Format, Output, Selection, Trace};
    ///
    /// let mut session = Trace::new(Selection::new()).command(["./shop"]).profile().start()?;
    /// session.write(Output::file(Format::FlameGraph, "shop.svg"))?;
    /// # Ok::<(), ptrace_live::Error>(())
    /// ```
    pub fn profile(mut self) -> Self {
        let (request, shown) = (&mut self.request, &mut self.shown);
        let is_command = request.command.as_ref().is_some_and(|command| command.is_target);
        let is_wide = !is_command
            && !request.selection.has_ids()
            && cpus::online().is_ok_and(|all| all.len() > MANY_CPUS);
        let is_timed = request.selection.events.is_empty();
        let stack = if is_timed && !is_wide { WHOLE_STACK } else { SHORT_STACK };
        if is_timed {
            request.selection.events.push(EventChoice::of(ON_CPU));
        }
        request.usual_frequency = Some(if is_command { COMMAND_FREQUENCY } else { FREQUENCY });
        request.keeps_frame_pointers = true;
        shown.call_graph.get_or_insert(CallGraph::Dwarf { stack });
        show(shown);
        self
    }

    /// The same for where threads block, weighed by how long.
    pub fn profile_off_cpu(mut self) -> Self {
        choose_off_cpu(&mut self.request.selection);
        self.profile()
    }
}

impl Recording {
    /// Reads it as `ptrace-live profile -i` does.
    pub fn profile(mut self) -> Self {
        show(&mut self.shown);
        self
    }

    /// The same for where threads block. It must have `span:off-cpu` or `sched:sched_switch`, or be
    /// from `perf record --off-cpu`.
    pub fn profile_off_cpu(mut self) -> Self {
        let name = crate::sink::profile::PERF_OFF_CPU;
        let mut by_perf = self.clone();
        by_perf.selection.events.push(EventChoice::of(name));
        if self.path.is_file() && by_perf.clone().open().is_ok() {
            return by_perf.profile();
        }
        choose_off_cpu(&mut self.selection);
        self.profile()
    }
}
