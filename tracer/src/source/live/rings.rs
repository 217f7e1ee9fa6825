//! The rings: one for each CPU and each kind of record, so that their losses are told apart.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, thread};

use anyhow::{Context, Result, anyhow};
use rustix::event::epoll;
use rustix::thread::{CpuSet, sched_setaffinity, set_name};

use super::events::common_attr;
use crate::event::EventSpec;
use crate::model::record::Attr;
use crate::model::record::attr::flag;
use crate::sys::kernel;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::ring::Ring;
use crate::text::units::show_size;

const DEFAULT_SIZE: u64 = 16 << 20;
/// Larger machines get smaller rings, down to `SIDE_BAND_SIZE`, so as to stay within this.
const DEFAULT_TOTAL: u64 = 256 << 20;
const SIDE_BAND_SIZE: u64 = 1 << 20;
/// For a CPU that is offline at the start, as it will most likely stay so.
const OFFLINE_SIZE: u64 = 256 << 10;
/// Rings are halved down to this where locked memory is short.
const SMALLEST_SIZE: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingKind {
    Native,
    Relay,
    SideBand,
}

pub struct CpuRing {
    pub kind: RingKind,
    pub cpu: u32,
    pub buffer: Ring,
    /// An event of the tracer's own thread, which outlives both the targets and the CPU.
    pub owner: PerfEvent,
    /// No record that is yet to be read is expected to be older than this.
    pub horizon: u64,
    /// The time of the last record that was read.
    pub last_time: u64,
    /// The sum of its `LOST` records, and how much loss has been put in the stream.
    pub lost_in_records: u64,
    pub lost_reported: u64,
    /// Its head when it was last found nearly full. The kernel reports an overflow only before its
    /// next record, so until one is read past this point, the events must be asked for their loss.
    pub overflow_at: Option<u64>,
    /// It has been over half full since its loss was last asked for.
    pub was_crowded: bool,
}

impl CpuRing {
    pub fn new(kind: RingKind, cpu: u32, buffer: Ring, owner: PerfEvent) -> Self {
        let ([horizon, last_time, lost_in_records, lost_reported], overflow_at) = ([0; 4], None);
        Self {
            kind,
            cpu,
            buffer,
            owner,
            horizon,
            last_time,
            lost_in_records,
            lost_reported,
            overflow_at,
            was_crowded: false,
        }
    }

    /// Has the kernel write a record of no event of ours, which any loss then precedes. Before
    /// Linux 6.0 there is no other way to learn of it.
    pub fn provoke_record(&self) -> io::Result<()> {
        let rename = || {
            let mut only = CpuSet::new();
            only.set((self.cpu as usize).min(CpuSet::MAX_CPU - 1));
            sched_setaffinity(None, &only)?;
            let Attr { kind, config, .. } = kernel::dummy_event();
            let mut attr = Attr { kind, config, ..common_attr(&[]) };
            attr.set(flag::COMM | flag::EXCLUDE_KERNEL, true);
            let event = PerfEvent::open(&attr, Scope::Thread(0), Some(self.cpu), None)?;
            event.set_output(&self.owner).and_then(|()| event.enable())?;
            Ok(set_name(c"ptrace-live")?)
        };
        thread::scope(|it| {
            thread::Builder::new().spawn_scoped(it, rename)?.join().unwrap_or(Ok(()))
        })
    }
}

pub struct Rings {
    pub all: Vec<CpuRing>,
    /// Bytes of each ring of samples.
    pub size: u64,
    /// The rings are smaller than they would be with more lockable memory.
    pub shrunk: bool,
    side_band_size: u64,
    /// Readable when a ring is filling up.
    wakeups: OwnedFd,
}

impl Rings {
    /// Maps a ring for each of `wanted`. `size` is the user's choice, which is never changed.
    pub fn new(wanted: &[(RingKind, u32)], online: &[u32], size: Option<u64>) -> Result<Self> {
        let share = (DEFAULT_TOTAL / online.len().max(1) as u64 + 1).next_power_of_two() / 2;
        let page = rustix::param::page_size() as u64;
        let mut rings = Self {
            all: Vec::new(),
            size: size
                .unwrap_or(share.clamp(SIDE_BAND_SIZE, DEFAULT_SIZE))
                .next_power_of_two()
                .max(page),
            shrunk: false,
            side_band_size: SIDE_BAND_SIZE,
            wakeups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        };
        loop {
            let Err(error) = wanted
                .iter()
                .try_for_each(|&(kind, cpu)| rings.add(kind, cpu, online.contains(&cpu)))
            else {
                return Ok(rings);
            };
            rings.all.clear();
            let shrinks_samples = size.is_none() && rings.size > rings.side_band_size;
            let shrinking =
                if shrinks_samples { &mut rings.size } else { &mut rings.side_band_size };
            if !error.is::<NoMemory>() || *shrinking <= SMALLEST_SIZE.max(page) {
                return Err(error);
            }
            *shrinking /= 2;
            rings.shrunk = true;
        }
    }

    pub fn find(&self, kind: RingKind, cpu: u32) -> Option<&CpuRing> {
        self.all.iter().find(|ring| ring.kind == kind && ring.cpu == cpu)
    }

    /// Maps one more ring, unless it is there.
    pub fn add(&mut self, kind: RingKind, cpu: u32, online: bool) -> Result<()> {
        if self.find(kind, cpu).is_some() {
            return Ok(());
        }
        let size = if kind == RingKind::SideBand { self.side_band_size } else { self.size };
        let size = if online { size } else { size.min(OFFLINE_SIZE) };
        let wakeup = u32::try_from(size / 4).unwrap_or(u32::MAX);
        let mut attr = Attr { wakeup, clockid: libc::CLOCK_MONOTONIC, ..kernel::dummy_event() };
        attr.set(flag::WATERMARK | flag::USE_CLOCKID, true);
        let owner = PerfEvent::open(&attr, Scope::Thread(0), Some(cpu), None).map_err(|error| {
            let spec = EventSpec { name: "perf events".into(), attr, ..EventSpec::default() };
            super::open_error(&spec, error)
        })?;
        let buffer =
            Ring::map(&owner, size as usize / rustix::param::page_size()).map_err(|error| {
                match error.raw_os_error() {
                    Some(libc::EPERM | libc::ENOMEM) => anyhow!(error).context(NoMemory(self.size)),
                    _ => {
                        anyhow!(error).context(format!("cannot map a ring of {}", show_size(size)))
                    }
                }
            })?;
        self.watch(&owner)?;
        self.all.push(CpuRing::new(kind, cpu, buffer, owner));
        Ok(())
    }

    /// Has [`wakeups`](Self::wakeups) woken whenever `buffer` is.
    pub fn watch(&self, buffer: impl AsFd) -> Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&self.wakeups, buffer, epoll::EventData::new_u64(0), flags)
            .map_err(io::Error::from)
            .context("cannot watch a ring")
    }

    pub fn wakeups(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }
}

#[derive(Debug)]
struct NoMemory(u64);

impl std::fmt::Display for NoMemory {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "cannot lock memory for rings of {} on each CPU; give a smaller -m, raise the \
             locked-memory limit (`ulimit -l`, or the sysctl kernel.perf_event_mlock_kb), or add \
             CAP_IPC_LOCK",
            show_size(self.0)
        )
    }
}
