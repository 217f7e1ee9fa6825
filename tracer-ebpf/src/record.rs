//! Handing a record to user space, or counting it as lost.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;

use crate::abi::{counter, flag};
use crate::kernel::{self, Context, Record, read};
use crate::maps::{CONTROL, COUNTERS, WAKEUP, config};
use crate::stage;

const ENOENT: i64 = 2;
const EOPNOTSUPP: i64 = 95;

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
        kernel::add(counter, 1);
    }
}

#[inline(always)]
pub fn count_loss(reason: u32, event: u16) {
    count(counter::FIRST_EVENT + u32::from(event));
    count(reason);
}

#[unsafe(no_mangle)]
extern "C" fn count_no_room(tag: u64) {
    count_loss(counter::NO_ROOM, tag as u16);
}

/// See `count_raw_runs`.
#[unsafe(no_mangle)]
extern "C" fn count_relay_run() {
    count(counter::RELAY_RUNS);
}

/// A tracepoint's context starts with a pointer to the registers, which a program cannot load.
#[unsafe(no_mangle)]
extern "C" fn tracepoint_ip(context: Context) -> u64 {
    read(read::<u64>(context.address()) + u64::from(config!(offsets.regs_ip)))
}

/// `size` is that of the whole record, with its head.
#[unsafe(no_mangle)]
extern "C" fn send(context: Context, record: Record, size: u64) {
    let head = record.head();
    head.lost = own_counter(counter::RING_FULL).map_or(0, |lost| kernel::load(lost));
    let status = stage::send(context, record, size);
    if status < 0 {
        // A CPU has no event until user space opens one, and a dead one after hotplug.
        let offline = status == -ENOENT || status == -EOPNOTSUPP;
        if let Some(time) = own_counter(counter::LAST_LOSS) {
            kernel::store(time, head.time);
        }
        count_loss(if offline { counter::CPU_OFFLINE } else { counter::RING_FULL }, head.event);
    }
    wake_reader();
}

/// A patch is no sample, so it is no loss if it finds no room.
#[unsafe(no_mangle)]
extern "C" fn send_patch(context: Context, record: Record, size: u64) {
    record.head().flags |= flag::PATCH;
    context.output(record.head(), size);
}
