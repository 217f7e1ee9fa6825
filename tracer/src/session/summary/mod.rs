//! Summaries: of a trace or of recordings, a report for each interval.

mod group;
mod groups;

use std::time::Duration;

pub use group::Group;
pub use groups::{Groups, Progress};

use super::{Error, Recording, Result, Trace};
use crate::error::usage;
use crate::model::record::CallGraph;
use crate::query;
use crate::query::calls::Calls;
use crate::query::summary::{Grouping, SummaryQuery};
use crate::sink::print::PrintOptions;

/// Groups samples and adds them up, as `ptrace-live summarize` does.
///
/// ```
/// use ptrace_live::{Recording, Summary};
///
/// # let path = "../tests/fixtures/written/spans.data";
/// for group in Summary::new().by("syscall").read([Recording::new(path)])? {
///     let group = group?;
///     println!("{:?}: {} calls, p99 {:?}", group.key("syscall"), group.count(), group.percentile(99.0));
///     # assert!(group.sum() >= group.max());
/// }
/// # Ok::<(), ptrace_live::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Summary(pub(crate) SummaryQuery);

impl Summary {
    /// A count of each event, with the durations of spans.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keys, as after `--by`.
    pub fn by(mut self, keys: &str) -> Self {
        self.0.groupings[0].keys.push(keys.into());
        self
    }

    /// The numeric field to add up.
    pub fn value(mut self, field: &str) -> Self {
        self.0.groupings[0].value = Some(field.into());
        self
    }

    /// Gives the groups of each interval of this length, instead of once at the end.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.0.interval = Some(interval.min(Duration::from_nanos(i64::MAX as u64)));
        self
    }

    /// Gives only so many of the largest groups, and the rest as [one](Group::is_other).
    pub fn limit(mut self, groups: usize) -> Self {
        self.0.limit = Some(groups);
        self
    }

    /// Keeps at most so many groups in an interval. The default is 10,000.
    pub fn max_groups(mut self, groups: usize) -> Self {
        self.0.max_groups = groups;
        self
    }

    /// Starts a trace. Where it can, the kernel does the adding.
    pub fn trace(self, trace: Trace) -> Result<Groups> {
        let mut groups = self.open_trace(trace).map_err(Error)?;
        groups.launch(false).map(|()| groups).map_err(Error)
    }

    /// Merges any number of recordings.
    pub fn read(self, recordings: impl IntoIterator<Item = Recording>) -> Result<Groups> {
        self.open_files(recordings.into_iter().collect()).map_err(Error)
    }

    /// Opens every event, and leaves the start to [`Groups::launch`].
    pub(crate) fn open_trace(mut self, mut trace: Trace) -> anyhow::Result<Groups> {
        self.settle(&mut trace.request.selection, &mut trace.shown)?;
        if self.0.has_stacks() {
            trace.shown.call_graph.get_or_insert(CallGraph::Fp);
        }
        (trace.request.summary, trace.request.maps) = (Some(self.0.clone()), false);
        trace.request.counts_samples = trace.max_samples.is_some();
        let warnings = trace.shown.warnings.clone();
        Groups::new(self.0, trace.open()?, Vec::new(), warnings)
    }

    pub(crate) fn open_files(mut self, mut recordings: Vec<Recording>) -> anyhow::Result<Groups> {
        let warnings = recordings.first().map(|first| first.shown.warnings.clone());
        let warnings = warnings.ok_or_else(|| usage("there is no recording to summarize"))?;
        for recording in &mut recordings {
            self.settle(&mut recording.selection, &mut recording.shown)?;
            recording.shown.warnings = warnings.clone();
        }
        let first = recordings.remove(0).open().map_err(|error| error.0)?;
        Groups::new(self.0, first, recordings, warnings)
    }

    fn settle(
        &mut self,
        selection: &mut query::Selection,
        shown: &mut PrintOptions,
    ) -> anyhow::Result<()> {
        if let Some(calls) = &mut selection.calls {
            *calls = Calls::Summed;
            let unkeyed =
                self.0.groupings.iter_mut().filter(|it| it.keys.is_empty() && it.value.is_none());
            unkeyed.for_each(|grouping| *grouping = Grouping::of_calls());
        }
        self.0.settle(shown.call_graph.is_some())?;
        (shown.symbols, shown.symbol.plain_names) = (self.0.has_symbols(), true);
        Ok(())
    }
}
