//! The relay of kprobes and uprobes.

use crate::abi::{Head, site};
use crate::kernel::{self, Context, integer, read};
use crate::maps::{PLANS, config};
use crate::record::{self, Record};
use crate::tail_call::{self, Frame};
use crate::task;

/// The common fields, the stack pointer at the function's entry, six arguments or the result, and
/// for Go the goroutine and the depth in its stack.
const SIZE: usize = 16 + 6 * 8 + 16;

/// The goroutine and how far `sp` is below the top of its stack, which stays so when the stack
/// moves. Off a goroutine's stack, 0 and `sp` itself.
#[inline(always)]
fn place_in_goroutine(goroutine: u64, sp: u64) -> (u64, u64) {
    // Go's `g` starts with the bounds of its stack.
    let [low, high] = kernel::read_user::<[u64; 2]>(goroutine);
    if low <= sp && sp < high { (goroutine, high - sp) } else { (0, sp) }
}

#[inline(always)]
pub fn relay(context: Context) -> Option<()> {
    let ids = task::current().filter(|&ids| task::is_selected(ids))?;
    let cookie = context.cookie();
    let (event, only_pid) = (u32::from(cookie as u16), (cookie >> site::PID_SHIFT) as u32);
    let plan = PLANS.get(event)?;
    if only_pid != 0 && only_pid != ids.pid || !record::is_running() {
        return None;
    }
    let register = |offset: u32| read::<u64>(context.address() + u64::from(offset));
    let (mut ip, mut sp) = (register(config!(offsets.regs_ip)), register(config!(offsets.regs_sp)));
    let (mut goroutine, mut depth) = (0, sp);
    if cookie & site::GO != 0 {
        (goroutine, depth) = place_in_goroutine(register(config!(offsets.regs_goroutine)), sp);
    }
    let is_wanted = task::has_traits();
    if cookie & site::ROLES != 0 {
        let on_stack = config!(offsets.return_pop) != 0;
        let caller =
            if on_stack { kernel::read_user(sp) } else { register(config!(offsets.regs_link)) };
        let frame =
            Frame { pid: kernel::pid_and_tid() >> 32, event: event.into(), goroutine, depth };
        let ends_tail_call = tail_call::follow(cookie, &frame, caller, is_wanted);
        if !ends_tail_call && cookie & site::RETURNS == 0 {
            return None;
        }
        // As with the kernel's return probe, the sample is of the place that is returned to.
        ip = if caller != 0 { caller } else { ip };
    } else if plan.result != 0 {
        sp -= u64::from(config!(offsets.return_pop));
        depth = if goroutine != 0 { depth + u64::from(config!(offsets.return_pop)) } else { sp };
    }
    if !is_wanted || !(plan.any_cpu != 0 || task::on_selected_cpu()) {
        return None;
    }
    // A uprobe's program can be preempted, so it cannot use a CPU's scratch space.
    let head = Head { time: 0, ip: 0, lost: 0, pid: 0, tid: 0, event: 0, flags: 0, len: 0 };
    let mut record = Record { head, raw: [0; SIZE] };
    record.begin(event, plan, ids, ip);
    *integer(&mut record.raw[8..]) = sp;
    if plan.result != 0 {
        *integer(&mut record.raw[16..]) =
            [register(config!(offsets.regs_result)), goroutine, depth];
    } else {
        for index in 0..6 {
            *integer(&mut record.raw[16 + 8 * index..]) =
                register(config!(offsets.function_args[index]));
        }
        *integer(&mut record.raw[64..]) = [goroutine, depth];
    }
    record.emit(context, plan, (record.head.len as usize).min(SIZE));
    Some(())
}
