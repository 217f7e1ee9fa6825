//! Finds out when an exec takes a task's counters from it.
//!
//! A counter that was detached reads like one whose task has ended. Only task records tell the two
//! apart, so a trace that has no events runs beside the counters.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use crate::model::record::{Body, Engine, LossReason};
use crate::query::Selection;
use crate::source::live::{self, Request, Stopper};
use crate::stream::{Advance, Item};

/// A `lost` line: from its time on, the counts lack a process, or may do so.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename = "lost")]
pub struct Gap {
    time: u64,
    /// `None` if task records were lost, among which a detachment may have been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    reason: &'static str,
}

impl Gap {
    fn at(Item { record, .. }: Item<'_>) -> Option<Self> {
        let Body::Lost(loss) = record.body() else { return None };
        let pid = record.task().0.filter(|_| loss.reason == LossReason::Detached);
        Some(Self { time: record.time(), pid, reason: loss.reason.name() })
    }

    /// What these gaps do to the counts, and what to change.
    pub fn explain(gaps: &[Self]) -> Option<String> {
        let pids: Vec<u32> = gaps.iter().filter_map(|gap| gap.pid).collect();
        let what = match pids[..] {
            [] if gaps.is_empty() => return None,
            [] => "task records were lost, so a process may have been cut off unseen".into(),
            [pid] => format!("the counts are too low: pid {pid} was cut off"),
            [pid, ..] => {
                format!(
                    "the counts are too low: pid {pid} and {} more were cut off",
                    pids.len() - 1
                )
            }
        };
        Some(format!(
            "{what}, as an exec (set-uid, set-gid or the like) detaches counters from its task; \
             those of -a and --cgroup stay attached"
        ))
    }
}

pub struct GapWatch {
    stopper: Stopper,
    reader: Option<JoinHandle<Result<()>>>,
    pub gaps: mpsc::Receiver<Gap>,
}

impl GapWatch {
    /// Watches the tasks that are selected by id.
    pub fn start(selection: Selection) -> Result<Self> {
        let engine = Some(Engine::Perf);
        let mut trace = live::start(Request { selection, engine, ..Request::default() })?;
        let (stopper, (found, gaps)) = (trace.stopper(), mpsc::channel());
        let read = move || loop {
            match trace.stream.advance()? {
                Advance::Record => drop(Gap::at(trace.stream.item()).map(|gap| found.send(gap))),
                Advance::Pause => {}
                Advance::End => {
                    drop(trace);
                    return Ok(());
                }
            }
        };
        let reader = thread::Builder::new().spawn(read).context("cannot start a thread")?;
        Ok(Self { stopper, reader: Some(reader), gaps })
    }

    /// Waits until every gap up to now has been found.
    pub fn stop(&mut self) -> Result<()> {
        self.stopper.stop();
        let outcome = self.reader.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.map_err(|_| anyhow!("the thread that reads task records has failed"))?
    }
}

impl Drop for GapWatch {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
