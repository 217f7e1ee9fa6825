//! The flight recorder: the recent past in bounded memory, written out on demand.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};

use super::output::{set_aside, with_suffix};
use super::{Output, Writer, signals};
use crate::error::usage;
use crate::machine::Machine;
use crate::note;
use crate::record::{Header, kind};
use crate::select::{EventChoice, Selection, Selector};
use crate::stream::{Batch, Item, Key, Sink, Totals};

/// A source that has gone quiet has delivered every record that is older than this.
const SOURCE_LAG: u64 = 500_000_000;
/// What a [`Batch`] needs for a record, besides its bytes.
const ENTRY_SIZE: usize = 24;

/// `EVENT[:EXPR]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub event: String,
    pub filter: Option<String>,
}

impl FromStr for Trigger {
    type Err = String;

    /// Events have colons too, so the expression starts at the last one before an operator.
    fn from_str(text: &str) -> Result<Self, String> {
        let operators = text.match_indices(['=', '<', '>', '~', '&', '!', '(']);
        let mut colons = operators.filter_map(|(at, _)| {
            let colon = text[..at].rfind(':')?;
            // This operator is in an event's `/terms/`.
            (!text[colon..at].contains('/')).then_some(colon)
        });
        let (event, filter) = match colons.next() {
            Some(colon) => (&text[..colon], Some(text[colon + 1..].to_owned())),
            None => (text, None),
        };
        if event.trim().is_empty() {
            return Err("expected an event, as in 'syscalls:sys_exit_openat:ret < 0'".into());
        }
        Ok(Self { event: event.trim().into(), filter })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub window: Duration,
    /// Bytes of records.
    pub size: usize,
    /// How many files triggers may write.
    pub files: u64,
}

/// Records, and the machine as it was before the first of them. A record's `checked` says whether
/// it was selected.
#[derive(Clone, Default)]
struct Past {
    machine: Machine,
    batches: VecDeque<Arc<Batch>>,
}

pub struct FlightRecorder {
    path: PathBuf,
    zstd_level: Option<i32>,
    limits: Limits,
    triggers: Vec<Trigger>,
    selector: Option<Selector>,
    header: Arc<Header>,
    past: Past,
    /// The memory that `past.batches` takes.
    size: usize,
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
    writing: Option<JoinHandle<Result<()>>>,
}

impl FlightRecorder {
    pub fn new(
        output: Output,
        zstd_level: Option<i32>,
        limits: Limits,
        triggers: Vec<Trigger>,
    ) -> Result<Self> {
        let Output::File(path) = output else {
            return Err(usage("--last writes files, not a stream; give -o FILE"));
        };
        signals::listen_for_requests();
        Ok(Self {
            path,
            zstd_level,
            limits,
            triggers,
            selector: None,
            header: Arc::default(),
            past: Past::default(),
            size: 0,
            newest: Batch::default(),
            time: 0,
            is_quiet: false,
            crowded_out: 0,
            matched: None,
            quiet_until: 0,
            stamp: 0,
            writing: None,
        })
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

    /// Moves the newest records to the past.
    fn seal(&mut self) {
        if !self.newest.is_empty() {
            let batch = std::mem::take(&mut self.newest);
            self.size += footprint(&batch);
            self.past.batches.push_back(Arc::new(batch));
        }
    }

    fn evict(&mut self) -> Result<()> {
        let start = self.time.min(self.matched.unwrap_or(u64::MAX)).saturating_sub(self.window());
        while let Some(oldest) = self.past.batches.front().cloned() {
            let end = oldest.get(oldest.len() - 1).0.time;
            if end >= start {
                if self.size <= self.limits.size {
                    break;
                }
                if self.matched.is_some_and(|matched| matched <= end) {
                    self.save_trigger(self.time)?;
                }
                self.crowded_out = end;
            }
            let records = (0..oldest.len()).map(|index| oldest.record(index, &self.header));
            for record in records.filter(|record| record.kind() != kind::SAMPLE) {
                self.past.machine.apply(&record);
            }
            self.size -= footprint(&oldest);
            self.past.batches.pop_front();
        }
        Ok(())
    }

    fn save_trigger(&mut self, end: u64) -> Result<()> {
        self.save(end, "trigger")?;
        self.quiet_until = end.saturating_add(self.window());
        self.limits.files = self.limits.files.saturating_sub(1);
        if self.limits.files == 0 && self.selector.take().is_some() {
            note!("--max-files is reached: from now on, only SIGUSR2 and the exit write a file");
        }
        Ok(())
    }

    /// Writes the window that ends at `end` in the background, so that tracing goes on.
    #[cold]
    fn save(&mut self, end: u64, cause: &'static str) -> Result<()> {
        self.wait()?;
        let is_first = self.stamp == 0;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.stamp = now.as_millis().max(self.stamp + 1);
        let (dump, latest) = (self.dump(end), self.path.clone());
        let name = with_suffix(&latest, &self.stamp.to_string());
        self.writing = Some(thread::Builder::new().name("dump".into()).spawn(move || {
            let samples = dump.write(&name, false)?;
            if is_first {
                set_aside(&latest)?;
            }
            // Where the file system has no links, the numbered name has to do.
            let link = with_suffix(&latest, "partial");
            let _ = fs::hard_link(&name, &link).and_then(|()| fs::rename(&link, &latest));
            note!("wrote {} with {samples} samples ({cause})", name.display());
            Ok(())
        })?);
        Ok(())
    }

    fn dump(&mut self, end: u64) -> Dump {
        self.seal();
        let start = end.saturating_sub(self.window()).min(self.matched.take().unwrap_or(u64::MAX));
        if self.crowded_out > start {
            let held = Duration::from_nanos(end.saturating_sub(self.crowded_out));
            note!("memory held only the last {held:.2?}; raise --max-size or select less");
        }
        let (past, header) = (self.past.clone(), Arc::clone(&self.header));
        Dump { past, header, start, zstd_level: self.zstd_level }
    }

    fn wait(&mut self) -> Result<()> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        writing.join().map_err(|_| anyhow!("writing {} failed", self.path.display()))?
    }
}

impl Sink for FlightRecorder {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.header = Arc::clone(header);
        let choice = |Trigger { event, filter }| EventChoice { patterns: vec![event], filter };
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
            self.seal();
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
        self.dump(end).write(&self.path, self.stamp == 0).map(drop)
    }
}

impl Drop for FlightRecorder {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

fn footprint(batch: &Batch) -> usize {
    batch.size() + ENTRY_SIZE * batch.len()
}

/// One file to write.
struct Dump {
    past: Past,
    header: Arc<Header>,
    start: u64,
    zstd_level: Option<i32>,
}

impl Dump {
    /// The file has its name only once it is whole. Returns how many samples it holds.
    fn write(mut self, path: &Path, keep_old: bool) -> Result<u64> {
        let partial = with_suffix(path, "partial");
        let _ = fs::remove_file(&partial);
        let output = Output::File(partial.clone());
        let mut writer = Writer::new(output, self.zstd_level, &Selection::default());
        let (header, machine) = (&self.header, &mut self.past.machine);
        let mut samples = 0;
        writer.begin(header)?;
        while let Some(batch) = self.past.batches.pop_front() {
            for index in 0..batch.len() {
                let (key, record) = (batch.get(index).0, batch.record(index, header));
                let selected = key.checked != 0 && key.time >= self.start;
                match record.kind() {
                    kind::SAMPLE if !selected => continue,
                    kind::SAMPLE => samples += 1,
                    _ => machine.apply(&record),
                }
                writer.record(&Item { record, selected, machine, header })?;
            }
        }
        writer.finish(header, &Totals::default())?;
        if keep_old {
            set_aside(path)?;
        }
        fs::rename(&partial, path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_splits_where_its_expression_starts() {
        let cases = [
            ("sched:sched_switch", None),
            ("cpu-clock:u", None),
            ("cpu/event=0x3c/", None),
            ("sched:sched_switch/period=9/", Some("prev_pid==1")),
            ("syscalls:sys_exit_openat", Some("ret < 0")),
            ("page-faults", Some(r#"comm ~ "a:b=*""#)),
            ("uprobe:/bin/x:f", Some("!(arg1 & 3)")),
        ];
        for (event, filter) in cases {
            let text = filter.map_or(event.into(), |filter| format!("{event}:{filter}"));
            let expected = Trigger { event: event.into(), filter: filter.map(str::to_owned) };
            assert_eq!(text.parse(), Ok(expected));
        }
        assert!(":ret < 0".parse::<Trigger>().is_err());
    }
}
