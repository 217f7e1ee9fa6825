//! The rings of an `evlist`, and the waiting for them.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use ptrace_live::internal::model::record::attr::{flag, sample};
use ptrace_live::internal::model::record::{HEADER_SIZE, kind};
use ptrace_live::internal::model::wire::Cursor;
use ptrace_live::internal::sys::perf_event::PerfEvent;
use ptrace_live::internal::sys::ring::Ring;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::opened::EventState;
use crate::sequence::ANY;

/// Whether every record of an event says whose it is, so that it can share a ring.
fn names_its_records(state: &EventState) -> bool {
    state.spec.attr.samples(sample::IDENTIFIER) && state.spec.attr.has(flag::SAMPLE_ID_ALL)
}

struct Mapped {
    ring: Ring,
    owner: Arc<PerfEvent>,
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
    pub fn add(&mut self, index: usize, state: &EventState, pages: usize) -> io::Result<()> {
        let mut own = FxHashMap::default();
        let shares = names_its_records(state);
        let places = if shares { &mut self.shared } else { &mut own };
        for open in &state.descriptors {
            let place = (open.cpu, if open.cpu == ANY { open.tid } else { ANY });
            let ring = *places.entry(place).or_insert(self.mapped.len());
            if let Some(mapped) = self.mapped.get(ring) {
                open.event.set_output(&mapped.owner)?;
            } else {
                self.mapped.push(Mapped {
                    ring: Ring::map(&open.event, pages)?,
                    owner: Arc::clone(&open.event),
                    event: (!shares).then_some(index),
                    woken: false,
                });
                self.by_cpu.entry(open.cpu).or_default().push(ring);
            }
            self.watches.push(Watch { event: Arc::clone(&open.event), ring, hung_up: false });
        }
        self.event_by_id.extend(state.ids.iter().map(|&id| (id, index)));
        Ok(())
    }

    pub fn has_cpu(&self, cpu: i32) -> bool {
        self.by_cpu.contains_key(&cpu)
    }

    /// Takes a CPU's next record, with the number of its event. Its rings take turns.
    pub fn read(&mut self, cpu: i32) -> Option<(usize, Vec<u8>)> {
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
                let named = || self.event_by_id.get(&identifier(&bytes)?).copied();
                return Some((mapped.event.or_else(named)?, bytes));
            }
        }
        None
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.watches.iter().map(|watch| watch.event.as_fd().as_raw_fd())
    }

    /// What to wait for, with no need of the rings meanwhile.
    pub fn watches(&self) -> Vec<Watch> {
        self.watches.iter().filter(|watch| !watch.hung_up).cloned().collect()
    }

    /// Takes in what [`wait`] found.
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

    /// How many rings are ready: those that woke a poll and still hold records or, once every
    /// thread is gone, all.
    pub fn ready(&mut self) -> usize {
        let over = self.watches.iter().all(|watch| watch.hung_up);
        for mapped in &mut self.mapped {
            mapped.woken &= mapped.ring.head() != mapped.ring.tail();
        }
        self.mapped.iter().filter(|mapped| over || mapped.woken).count()
    }
}

fn identifier(record: &[u8]) -> Option<u64> {
    let is_sample = Cursor::new(record).u32()? == kind::SAMPLE;
    Cursor::at(record, if is_sample { HEADER_SIZE } else { record.len().checked_sub(8)? }).u64()
}

/// Blocks until a descriptor has something to say, and returns those that do.
pub fn wait(watches: Vec<Watch>, timeout: Option<Duration>) -> io::Result<Vec<(Watch, PollFlags)>> {
    let mut polled: Vec<_> =
        watches.iter().map(|watch| PollFd::new(&watch.event, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::event::poll(&mut polled, timeout.as_ref())?;
    let flags: Vec<_> = polled.iter().map(PollFd::revents).collect();
    Ok(watches.into_iter().zip(flags).filter(|(_, flags)| !flags.is_empty()).collect())
}
