//! The relay of kprobes and uprobes.

use crate::abi::Head;
use crate::kernel::{Context, integer, read};
use crate::maps::{PLANS, config};
use crate::record::{self, Record};
use crate::task;

/// The common fields, the stack pointer at the function's entry, then six arguments or the result.
const SIZE: usize = 16 + 6 * 8;

#[inline(always)]
pub fn relay(context: Context) -> Option<()> {
    let ids = task::current().filter(|&ids| task::is_selected(ids))?;
    let event = context.cookie();
    let plan = PLANS.get(event)?;
    if !(plan.any_cpu != 0 || task::on_selected_cpu())
        || !task::has_traits()
        || !record::is_running()
    {
        return None;
    }
    let register = |offset: u32| read::<u64>(context.address() + u64::from(offset));
    // A uprobe's program can be preempted, so it cannot use a CPU's scratch space.
    let head = Head { time: 0, ip: 0, lost: 0, pid: 0, tid: 0, event: 0, flags: 0, len: 0 };
    let mut record = Record { head, raw: [0; SIZE] };
    record.begin(event, plan, ids, register(config!(offsets.regs_ip)));
    let sp = register(config!(offsets.regs_sp));
    if plan.result != 0 {
        *integer(&mut record.raw[8..]) = sp - u64::from(config!(offsets.return_pop));
        *integer(&mut record.raw[16..]) = register(config!(offsets.regs_result));
    } else {
        *integer(&mut record.raw[8..]) = sp;
        for index in 0..6 {
            *integer(&mut record.raw[16 + 8 * index..]) =
                register(config!(offsets.function_args[index]));
        }
    }
    record.emit(context, plan, (record.head.len as usize).min(SIZE));
    Some(())
}
