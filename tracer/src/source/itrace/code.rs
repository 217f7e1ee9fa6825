//! The traced tasks and their code, as of the record that the decoder has reached.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::record::{Body, Header, Record, UNKNOWN, kind};
use crate::model::wire::Cursor;
use crate::resolve::symbols::{Scope, Symbolizer};
use crate::stream::Item;
use crate::stream::machine::Machine;

const CACHED_INSTRUCTIONS: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
struct Cached {
    /// The address, the pid and the epoch.
    key: (u64, u32, u32),
    len: u8,
    bytes: [u8; 15],
}

pub(super) struct Code {
    pub machine: Machine,
    pub symbolizer: Symbolizer,
    /// The pid and tid on each CPU.
    running: FxHashMap<u32, (u32, u32)>,
    /// The threads that have been traced, unless whole CPUs are.
    traced: Option<FxHashSet<u32>>,
    cache: Vec<Cached>,
    /// Moves on whenever maps change.
    epoch: u32,
}

impl Code {
    pub fn new(symbolizer: Symbolizer, whole_cpus: bool) -> Self {
        let cache = vec![Cached::default(); CACHED_INSTRUCTIONS];
        Self {
            machine: Machine::default(),
            symbolizer,
            running: FxHashMap::default(),
            traced: (!whole_cpus).then(FxHashSet::default),
            cache,
            epoch: 1,
        }
    }

    pub fn apply(&mut self, record: &Record<'_>, header: &Arc<Header>) {
        if let Some((cpu, task)) = record.sample_id().cpu.zip(switches_to(record)) {
            // A thread's trace goes on for a moment after the switch to one that is not traced.
            let traced = self.traced.as_mut().is_none_or(|traced| {
                traced.extend((record.kind() == kind::ITRACE_START).then_some(task.1));
                traced.is_empty() || traced.contains(&task.1) || record.kind() == kind::SWITCH
            });
            if traced {
                self.running.insert(cpu, task);
            }
        }
        if record.sample().is_none() {
            self.machine.apply(record);
            self.symbolizer.observe(&Item {
                record: *record,
                selected: true,
                machine: &self.machine,
                header,
            });
            if let Body::Mmap(_) | Body::Comm(_) | Body::Fork(_) | Body::Lost(_) = record.body() {
                self.epoch = self.epoch.wrapping_add(1);
            }
        }
    }

    /// The pid and tid whose trace a buffer has now; each may be [`UNKNOWN`].
    #[inline]
    pub fn task(&self, cpu: Option<u32>, tid: Option<u32>) -> (u32, u32) {
        let running = cpu.and_then(|cpu| self.running.get(&cpu).copied());
        match running.unwrap_or((UNKNOWN, tid.unwrap_or(UNKNOWN))) {
            (UNKNOWN, tid) => {
                (self.machine.tasks.thread(tid).map_or(UNKNOWN, |thread| thread.pid), tid)
            }
            task => task,
        }
    }

    #[inline]
    pub fn read(&mut self, pid: u32, ip: u64, out: &mut [u8]) -> Option<usize> {
        let cached = &mut self.cache[(ip ^ ip >> 16) as usize % CACHED_INSTRUCTIONS];
        if cached.key != (ip, pid, self.epoch) {
            let scope = Scope::of(&self.machine, Some(pid));
            let len = self.symbolizer.code(scope, 0, ip, &mut cached.bytes);
            (cached.key, cached.len) = ((ip, pid, self.epoch), len.unwrap_or(0) as u8);
        }
        let len = out.len().min(cached.len.into());
        out[..len].copy_from_slice(&cached.bytes[..len]);
        (len > 0).then_some(len)
    }
}

/// The pid and tid that a record says are now on its CPU.
fn switches_to(record: &Record<'_>) -> Option<(u32, u32)> {
    match record.body() {
        Body::Switch(switch) if switch.out => switch.other,
        Body::Switch(_) => record.sample_id().pid.zip(record.sample_id().tid),
        Body::Other if record.kind() == kind::ITRACE_START => {
            let mut ids = Cursor::new(record.payload());
            ids.u32().zip(ids.u32())
        }
        // Before Linux 4.3 there were no switch records.
        Body::Sample(sample) if sample.event().name == "sched:sched_switch" => {
            let format = sample.event().format.as_deref()?;
            Some((
                UNKNOWN,
                format.field("next_pid")?.unsigned(sample.raw()?, format.target)? as u32,
            ))
        }
        _ => None,
    }
}
