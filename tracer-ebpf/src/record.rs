//! Building a record, and handing it to user space.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;

use crate::abi::{Head, Plan, counter, flag, next};
use crate::filter::{self, Verdict};
use crate::kernel::{self, Context, integer};
use crate::maps::{CONTROL, COUNTERS, WAKEUP, config};
use crate::stage;
use crate::task::Ids;

/// A record whose raw data has room for `SIZE` bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Record<const SIZE: usize> {
    pub head: Head,
    pub raw: [u8; SIZE],
}

/// Offsets and lengths in a [`Scratch`] are masked with this, which shows the verifier their bounds.
pub const OFFSET_MASK: usize = (1 << 14) - 1;

/// Room for the largest record, and for a string that starts at its end.
pub type Scratch = Record<{ OFFSET_MASK + 1 + 8192 }>;

/// The start of an enter's record, kept until its exit.
pub type Call = Record<480>;

/// Indices into `SCRATCH`.
pub mod scratch {
    pub const TRACEPOINT: u32 = 0;
    pub const SYSCALL_ENTER: u32 = 1;
    pub const SYSCALL_EXIT: u32 = 2;
}

const ENOENT: i64 = 2;
const EOPNOTSUPP: i64 = 95;

#[inline(always)]
pub fn is_running() -> bool {
    CONTROL.get(0).is_some_and(|control| control.running != 0)
}

/// Wakes user space, if it has asked for that.
#[inline(always)]
fn wake_reader() {
    if let Some(control) = kernel::element(&CONTROL, 0)
        && kernel::load(&control.wakeup_armed) != 0
    {
        kernel::store(&mut control.wakeup_armed, 0);
        let _ = WAKEUP.output::<u64>(0, BPF_RB_FORCE_WAKEUP.into());
    }
}

#[inline(always)]
fn own_counter(counter: u32) -> Option<&'static mut u64> {
    kernel::element(&COUNTERS, kernel::cpu() * config!(counters_per_cpu) + counter)
}

#[inline(always)]
pub fn count(counter: u32) {
    if let Some(counter) = own_counter(counter) {
        kernel::increment(counter);
    }
}

#[inline(always)]
pub fn count_loss(reason: u32, event: u16) {
    count(counter::FIRST_EVENT + u32::from(event));
    count(reason);
}

impl Scratch {
    /// The raw data from `offset` on.
    #[inline(always)]
    pub fn at(&mut self, offset: impl Into<usize>) -> &mut [u8] {
        &mut self.raw[offset.into() & OFFSET_MASK..]
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        kernel::load(&self.head.len) as usize & OFFSET_MASK
    }

    #[inline(always)]
    pub fn set_len(&mut self, len: usize) {
        kernel::store(&mut self.head.len, len as u32);
    }
}

impl<const SIZE: usize> Record<SIZE> {
    pub const CAPACITY: usize = SIZE;

    /// Fills in the head and the common fields.
    #[inline(always)]
    pub fn begin(&mut self, event: u32, plan: &Plan, ids: Ids, ip: u64) {
        let (time, len) = (kernel::now(), plan.fixed_size.into());
        self.head = Head {
            time,
            ip,
            lost: 0,
            pid: ids.pid,
            tid: ids.tid,
            event: event as u16,
            flags: 0,
            len,
        };
        let kernel_tid = if config!(nested) != 0 { kernel::pid_and_tid() as u32 } else { ids.tid };
        *integer(&mut self.raw) = u64::from(plan.common_type) | u64::from(kernel_tid) << 32;
    }

    #[inline(always)]
    pub fn has(&self, flag: u16) -> bool {
        kernel::load(&self.head.flags) & flag != 0
    }

    /// Applies the event's filter, and writes the record or counts it as lost. `len` is the head's,
    /// with bounds that the verifier can see.
    #[inline(always)]
    pub fn emit(&mut self, context: Context, plan: &Plan, len: usize) {
        if config!(has_filters) != 0 && plan.first_step != next::KEEP && !self.has(flag::UNFILTERED)
        {
            match filter::judge(plan.first_step, kernel::address_of(&self.raw)) {
                Verdict::Keep => {}
                Verdict::Drop => return,
                Verdict::Undecided => self.head.flags |= flag::UNFILTERED,
            }
        }
        self.head.lost = own_counter(counter::RING_FULL).map_or(0, |lost| kernel::load(lost));
        let status = stage::send(context, self, size_of::<Head>() + len);
        if status < 0 {
            // A CPU has no event until user space opens one, and a dead one after hotplug.
            let offline = status == -ENOENT || status == -EOPNOTSUPP;
            if let Some(time) = own_counter(counter::LAST_LOSS) {
                kernel::store(time, self.head.time);
            }
            count_loss(
                if offline { counter::CPU_OFFLINE } else { counter::RING_FULL },
                self.head.event,
            );
        }
        wake_reader();
    }
}
