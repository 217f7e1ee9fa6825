//! The rings of a list of events, and the waiting for them.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::{ANY, Evsel};
use crate::model::record::attr::{flag, sample};
use crate::model::record::{HEADER_SIZE, kind};
use crate::model::wire::Cursor;
use crate::sys::perf_event::PerfEvent;
use crate::sys::ring::Ring;

struct Mapped {
    ring: Ring,
    owner: Arc<PerfEvent>,
    cpu: i32,
    /// The one event that writes to it; otherwise each record names its own.
    event: Option<usize>,
    /// It woke a poll, and has not been emptied since. The kernel would not report it again.
    woken: bool,
}

/// A descriptor, with the ring that it writes to.
#[derive(Clone)]
pub struct Watch {
    event: Arc<PerfEvent>,
    ring: usize,
    /// Its thread is gone.
    hung_up: bool,
}

type Woken = Vec<(Watch, PollFlags)>;

#[derive(Default)]
pub struct Rings {
    mapped: Vec<Mapped>,
    by_cpu: FxHashMap<i32, Vec<usize>>,
    /// The rings that events share, by CPU or, on any CPU, by thread.
    shared: FxHashMap<(i32, i32), usize>,
    event_by_id: FxHashMap<u64, usize>,
    watches: Vec<Watch>,
}

impl Rings {
    /// Has every descriptor of event number `index` write to a ring.
    pub(super) fn add(&mut self, index: usize, evsel: &Evsel, pages: usize) -> io::Result<()> {
        let (attr, mut own) = (&evsel.spec.attr, FxHashMap::default());
        // Only an event whose every record says whose it is can share a ring.
        let shares = attr.samples(sample::IDENTIFIER) && attr.has(flag::SAMPLE_ID_ALL);
        let places = if shares { &mut self.shared } else { &mut own };
        for open in &evsel.descriptors {
            let place = (open.cpu, if open.cpu == ANY { open.tid } else { ANY });
            let ring = *places.entry(place).or_insert(self.mapped.len());
            if let Some(mapped) = self.mapped.get(ring) {
                open.event.set_output(&mapped.owner)?;
            } else {
                self.mapped.push(Mapped {
                    ring: Ring::map(&open.event, pages)?,
                    owner: Arc::clone(&open.event),
                    cpu: open.cpu,
                    event: (!shares).then_some(index),
                    woken: false,
                });
                self.by_cpu.entry(open.cpu).or_default().push(ring);
            }
            self.watches.push(Watch { event: Arc::clone(&open.event), ring, hung_up: false });
        }
        self.event_by_id.extend(evsel.ids.iter().map(|&id| (id, index)));
        Ok(())
    }

    pub fn has_cpu(&self, cpu: i32) -> bool {
        self.by_cpu.contains_key(&cpu)
    }

    /// Takes a CPU's next record, with the number of its event. Its rings take turns.
    pub(super) fn read(&mut self, cpu: i32) -> Option<(usize, Vec<u8>)> {
        let turns = self.by_cpu.get_mut(&cpu)?;
        for _ in 0..turns.len() {
            let mapped = &mut self.mapped[turns[0]];
            turns.rotate_left(1);
            let mut record = None;
            mapped.ring.read(|bytes| {
                record = Some(bytes.to_vec());
                ControlFlow::Break(())
            });
            mapped.woken &= mapped.ring.head() != mapped.ring.tail();
            if let Some(bytes) = record {
                return Some((mapped.event.or_else(|| named(&self.event_by_id, &bytes))?, bytes));
            }
        }
        None
    }

    /// Takes every record, with its CPU and its event, of the rings that `has_room` is true of. That
    /// gets a ring's CPU, its one event if it has one, and its size.
    pub(super) fn drain(
        &mut self,
        has_room: impl Fn(i32, Option<usize>, usize) -> bool,
        mut take: impl FnMut(i32, usize, &[u8]),
    ) {
        for Mapped { ring, cpu, event, .. } in &mut self.mapped {
            if has_room(*cpu, *event, ring.size()) {
                ring.read(|bytes| {
                    let event = event.or_else(|| named(&self.event_by_id, bytes));
                    event.into_iter().for_each(|event| take(*cpu, event, bytes));
                    ControlFlow::Continue(())
                });
            }
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.watches.iter().map(|watch| watch.event.as_fd().as_raw_fd())
    }

    /// Blocks until a descriptor has something to say, and returns those that do. The wait has no
    /// need of the rings.
    pub fn wait(&self, timeout: Option<Duration>) -> impl FnOnce() -> io::Result<Woken> + use<> {
        let watches: Vec<_> = self.watches.iter().filter(|it| !it.hung_up).cloned().collect();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        move || {
            let mut polled: Vec<_> =
                watches.iter().map(|watch| PollFd::new(&watch.event, PollFlags::IN)).collect();
            rustix::event::poll(&mut polled, timeout.as_ref())?;
            let flags: Vec<_> = polled.iter().map(PollFd::revents).collect();
            Ok(watches.into_iter().zip(flags).filter(|(_, flags)| !flags.is_empty()).collect())
        }
    }

    /// Takes in what [`wait`](Self::wait) found.
    pub fn note(&mut self, found: &[(Watch, PollFlags)]) {
        for (seen, flags) in found {
            // The list may have been closed or mapped anew during the wait.
            let mut watches = self.watches.iter_mut();
            if let Some(watch) = watches.find(|watch| Arc::ptr_eq(&watch.event, &seen.event)) {
                watch.hung_up |= flags.contains(PollFlags::HUP);
                self.mapped[watch.ring].woken = true;
            }
        }
    }

    pub(super) fn have_hung_up(&self) -> bool {
        self.watches.iter().all(|watch| watch.hung_up)
    }

    /// How many rings are ready: those that woke a poll and still hold records or, once every
    /// thread is gone, all.
    pub(super) fn ready(&mut self) -> usize {
        let over = self.have_hung_up();
        for mapped in &mut self.mapped {
            mapped.woken &= mapped.ring.head() != mapped.ring.tail();
        }
        self.mapped.iter().filter(|mapped| over || mapped.woken).count()
    }
}

/// The event that a record names.
fn named(event_by_id: &FxHashMap<u64, usize>, record: &[u8]) -> Option<usize> {
    let is_sample = Cursor::new(record).u32()? == kind::SAMPLE;
    let place = if is_sample { HEADER_SIZE } else { record.len().checked_sub(8)? };
    event_by_id.get(&Cursor::at(record, place).u64()?).copied()
}
