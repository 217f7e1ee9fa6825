//! The flight recorder: the recent past in bounded memory, written out on demand.

mod history;
mod trigger;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};

use self::history::{Dump, History};
pub use self::trigger::Trigger;
use super::rotation::{Rotation, with_suffix};
use super::{Output, signals};
use crate::error::usage;
use crate::model::record::Header;
use crate::query::{EventChoice, Selection};
use crate::stream::{Batch, Item, Key, Selector, Sink, Totals};
use crate::sys::draft::Whole;
use crate::warning::Warnings;

/// A source that has gone quiet has delivered every record that is older than this.
const SOURCE_LAG: u64 = 500_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub window: Duration,
    /// Bytes of records.
    pub size: usize,
    /// How many files triggers may write.
    pub files: u64,
}

pub struct FlightRecorder {
    path: PathBuf,
    zstd_level: Option<i32>,
    stores_names: bool,
    limits: Limits,
    triggers: Vec<Trigger>,
    selector: Option<Selector>,
    header: Arc<Header>,
    history: History,
    newest: Batch,
    /// The latest time of any record.
    time: u64,
    /// Whether no record has come since the last pause.
    is_quiet: bool,
    /// The time of the last record that was dropped for lack of room.
    crowded_out: u64,
    /// When a trigger matched that is in no file yet.
    matched: Option<u64>,
    /// Until then, the window overlaps the last file that a trigger wrote.
    quiet_until: u64,
    /// The last number in a file's name.
    stamp: u128,
    /// Whether the file at `path` is one of this run's.
    has_path: bool,
    /// It gives the new `has_path`.
    writing: Option<JoinHandle<Result<bool>>>,
    warnings: Warnings,
}

impl FlightRecorder {
    pub fn new(
        output: Output,
        zstd_level: Option<i32>,
        limits: Limits,
        triggers: Vec<Trigger>,
        warnings: Warnings,
    ) -> Result<Self> {
        let Output::File(path) = output else {
            return Err(usage("--last writes files, not a stream; give -o FILE"));
        };
        signals::listen_for_requests();
        Ok(Self {
            path,
            zstd_level,
            stores_names: true,
            limits,
            triggers,
            selector: None,
            header: Arc::default(),
            history: History::default(),
            newest: Batch::default(),
            time: 0,
            is_quiet: false,
            crowded_out: 0,
            matched: None,
            quiet_until: 0,
            stamp: 0,
            has_path: false,
            writing: None,
            warnings,
        })
    }

    pub fn store_names(&mut self, stores: bool) {
        self.stores_names = stores;
    }

    fn window(&self) -> u64 {
        self.limits.window.as_nanos() as u64
    }

    /// Writes what is due, now that every record up to `time` has come.
    #[inline]
    fn reach(&mut self, time: u64) -> Result<()> {
        if let Some(requested) = signals::take_request(time) {
            self.save(requested, "SIGUSR2")?;
        }
        if self.matched.is_some() && time >= self.quiet_until {
            self.save_trigger(self.quiet_until)?;
        }
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        let start = self.time.min(self.matched.unwrap_or(u64::MAX)).saturating_sub(self.window());
        while let Some(end) = self.history.end_of_oldest() {
            if end >= start {
                if self.history.size() <= self.limits.size {
                    break;
                }
                if self.matched.is_some_and(|matched| matched <= end) {
                    self.save_trigger(self.time)?;
                }
                self.crowded_out = end;
            }
            self.history.forget_oldest(&self.header);
        }
        Ok(())
    }

    fn save_trigger(&mut self, end: u64) -> Result<()> {
        self.save(end, "trigger")?;
        self.quiet_until = end.saturating_add(self.window());
        self.limits.files = self.limits.files.saturating_sub(1);
        if self.limits.files == 0 && self.selector.take().is_some() {
            self.warnings.info(
                "--max-files is reached: from now on, only SIGUSR2 and the exit write a file",
            );
        }
        Ok(())
    }

    /// Writes the window that ends at `end` in the background, so that tracing goes on.
    #[cold]
    fn save(&mut self, end: u64, cause: &'static str) -> Result<()> {
        self.wait()?;
        let mut has_path = self.has_path;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.stamp = now.as_millis().max(self.stamp + 1);
        let (dump, latest, warnings) = (self.dump(end), self.path.clone(), self.warnings.clone());
        let name = with_suffix(&latest, &self.stamp.to_string());
        self.writing = Some(thread::Builder::new().name("dump".into()).spawn(move || {
            let samples = dump.write(&name, false)?;
            // Where the file system has no links, the numbered name has to do.
            match Whole::link(&name, &latest) {
                Ok(link) if has_path => drop(link.rename()),
                Ok(link) => has_path = Rotation::start(link).map(Rotation::settle).is_ok(),
                Err(_) => {}
            }
            warnings.info(format!("wrote {} with {samples} samples ({cause})", name.display()));
            Ok(has_path)
        })?);
        Ok(())
    }

    fn dump(&mut self, end: u64) -> Dump {
        self.history.take(&mut self.newest);
        let start = end.saturating_sub(self.window()).min(self.matched.take().unwrap_or(u64::MAX));
        if self.crowded_out > start {
            let held = Duration::from_nanos(end.saturating_sub(self.crowded_out));
            self.warnings.info(format!(
                "memory held only the last {held:.2?}; raise --max-size or select less"
            ));
        }
        let (history, header) = (self.history.clone(), Arc::clone(&self.header));
        Dump {
            history,
            header,
            start,
            zstd_level: self.zstd_level,
            stores_names: self.stores_names,
        }
    }

    fn wait(&mut self) -> Result<()> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        let outcome = writing.join();
        self.has_path =
            outcome.map_err(|_| anyhow!("writing {} failed", self.path.display()))??;
        Ok(())
    }
}

impl Sink for FlightRecorder {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.header = Arc::clone(header);
        let choice = |Trigger { event, filter }| EventChoice {
            patterns: vec![event],
            filter,
            ..EventChoice::default()
        };
        let events: Vec<_> = self.triggers.drain(..).map(choice).collect();
        if !events.is_empty() {
            let selection = Selection { events, ..Selection::default() };
            self.selector = Some(Selector::new(&selection, header).context("--trigger")?);
        }
        Ok(())
    }

    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        let record = &item.record;
        let key = Key::new(record.time(), record.event().index);
        self.reach(key.time.saturating_sub(1))?;
        self.time = self.time.max(key.time);
        self.is_quiet = false;
        self.newest.push(Key { checked: item.selected.into(), ..key }, record.bytes());
        if let Some((selector, sample)) = self.selector.as_mut().zip(record.sample())
            && self.matched.is_none()
            && selector.sample(&sample, key, item.machine)
        {
            self.matched = Some(key.time);
            if key.time >= self.quiet_until {
                self.save_trigger(key.time)?;
            }
        }
        if self.newest.size() >= Batch::TARGET_SIZE.min(self.limits.size / 8) {
            self.history.take(&mut self.newest);
            self.evict()?;
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<()> {
        if self.writing.as_ref().is_some_and(JoinHandle::is_finished) {
            self.wait()?;
        }
        if std::mem::replace(&mut self.is_quiet, true) {
            self.reach(signals::now().saturating_sub(SOURCE_LAG))?;
        }
        self.evict()
    }

    fn finish(&mut self, _: &Arc<Header>, _: &Totals) -> Result<()> {
        let end = self.time.max(signals::now().saturating_sub(SOURCE_LAG));
        if let Some(requested) = signals::take_request(u64::MAX) {
            self.save(requested, "SIGUSR2")?;
        }
        self.wait()?;
        self.dump(end).write(&self.path, !self.has_path).map(drop)
    }
}

impl Drop for FlightRecorder {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
