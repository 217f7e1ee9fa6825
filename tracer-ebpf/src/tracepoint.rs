//! The relay of an ordinary tracepoint.

use crate::abi::{MAX_SLOTS, Plan, counter};
use crate::kernel::{self, Context, integer, read};
use crate::maps::{PLANS, SCRATCH, config};
use crate::record::{self, Scratch, scratch};
use crate::task;

/// The context starts with a pointer to the registers, where the common fields will be.
const COMMON: usize = 8;

#[inline(always)]
pub fn relay(context: Context) -> Option<()> {
    let ids = task::current()?;
    let selected = task::is_selected(ids);
    if !selected && config!(involving) == 0 {
        return None;
    }
    if config!(counts_runs) != 0 {
        record::count(counter::RELAY_RUNS);
    }
    let event = context.cookie() as u32;
    let plan = PLANS.get(event)?;
    let involved =
        || plan.subject != 0 && task::is_target(read(context.address() + u64::from(plan.subject)));
    let wanted = (selected || involved()) && (plan.any_cpu != 0 || task::on_selected_cpu());
    if !wanted || !task::has_traits() || !record::is_running() {
        return None;
    }

    let record = kernel::own_element(&SCRATCH, scratch::TRACEPOINT)?;
    let registers: u64 = read(context.address());
    record.begin(event, plan, ids, read(registers + u64::from(config!(offsets.regs_ip))));
    copy_fields(record, context);
    if plan.slot_count != 0 {
        measure(record, plan);
        copy_fields(record, context);
    }
    record.emit(context, plan, record.len());
    Some(())
}

#[inline(always)]
fn copy_fields(record: &mut Scratch, context: Context) {
    let len = record.len().wrapping_sub(COMMON) & record::OFFSET_MASK;
    kernel::copy(record.at(COMMON), len, context.address() + COMMON as u64);
}

/// The kernel does not tell the record's length, and what follows the record is stale memory. So
/// it ends where its last dynamic field does.
#[inline(always)]
fn measure(record: &mut Scratch, plan: &Plan) {
    for index in 0..MAX_SLOTS {
        if index >= usize::from(kernel::load(&plan.slot_count)) {
            break;
        }
        let slot = &plan.slots[index];
        let location = *integer::<u32>(record.at(slot.offset)) as usize;
        let end = usize::from(slot.base) + (location & 0xffff) + (location >> 16);
        if end > record.len() && end <= record::OFFSET_MASK {
            record.set_len(end);
        }
    }
}

/// Runs on the same tracepoints as a raw program, which the kernel does not skip while another
/// program is running. Kernels that do not count the relay's misses show them as the difference.
#[inline(always)]
pub fn count_raw_runs() {
    if config!(involving) != 0 || task::current().is_some_and(task::is_selected) {
        record::count(counter::RAW_RUNS);
    }
}
