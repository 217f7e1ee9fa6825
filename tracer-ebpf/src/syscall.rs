//! `syscalls:*` and `raw_syscalls:*`, built at the `sys_enter` and `sys_exit` tracepoints.

use aya_ebpf::bindings::BPF_ANY;

use crate::abi::{MAX_SYSCALLS, Plan, Syscall, counter, flag};
use crate::kernel::{self, Context, Typed, integer};
use crate::maps::{CALLS, CONFIG, PLANS, SCRATCH, config};
use crate::record::{self, Call, Scratch, scratch};
use crate::strings;
use crate::task::{self, Ids};

/// Keeps the keys of `raw_syscalls` spans apart from the others; a task's address is even.
const RAW_KEY: u64 = 1;

/// The system call that the current task is in.
#[derive(Clone, Copy)]
struct Current {
    task: Typed,
    ids: Ids,
    number: i64,
    compat: bool,
}

impl Current {
    #[inline(always)]
    fn new(task: Typed, ids: Ids, number: i64) -> Self {
        let status: u32 = task.get(config!(offsets.task_compat));
        Self { task, ids, number, compat: status & config!(offsets.compat_mask) != 0 }
    }

    /// 32-bit calls have other numbers, and `syscalls:*` leaves them out.
    #[inline(always)]
    fn named(&self) -> Syscall {
        if self.compat || self.number as u64 >= MAX_SYSCALLS as u64 {
            return Syscall::default();
        }
        // Read through memory, so that the compiler keeps the mask that the verifier needs.
        let entry = &CONFIG.syscalls[kernel::load(&self.number) as usize % MAX_SYSCALLS];
        Syscall {
            enter: kernel::load(&entry.enter),
            exit: kernel::load(&entry.exit),
            span: kernel::load(&entry.span),
            has_strings: kernel::load(&entry.has_strings),
        }
    }

    /// How often the task has left a CPU.
    #[inline(always)]
    fn switches(&self) -> u64 {
        self.task.get::<u64>(config!(offsets.task_nvcsw))
            + self.task.get::<u64>(config!(offsets.task_nivcsw))
    }

    #[inline(always)]
    fn has_seccomp(&self) -> bool {
        let offset = config!(offsets.task_seccomp_mode);
        offset != 0 && kernel::read::<u32>(kernel::current_task() + u64::from(offset)) != 0
    }

    /// Starts the record of an event, which is given as index + 1. Gives the user's registers too.
    #[inline(always)]
    fn begin(&self, record: &mut Scratch, event: u32) -> Option<(&'static Plan, Typed)> {
        let plan = PLANS.get(event.checked_sub(1)?)?;
        let registers = self.task.user_registers();
        record.begin(event - 1, plan, self.ids, registers.get(config!(offsets.regs_ip)));
        if self.compat {
            record.head.flags = flag::COMPAT;
        }
        if plan.number_size == 8 {
            *integer(record.at(plan.number)) = self.number;
        } else {
            *integer(record.at(plan.number)) = self.number as i32;
        }
        Some((plan, registers))
    }
}

#[inline(always)]
pub fn enter(context: Context) -> Option<()> {
    let task = Typed::current_task();
    let ids = task::of_current(task).filter(|&ids| task::is_selected(ids))?;
    let call = Current::new(task, ids, context.argument::<1>() as i64);
    let named = call.named();
    let raw = config!(raw_enter) | config!(raw_span);
    if raw == 0 && named.enter | named.span == 0 || !record::is_running() {
        return None;
    }
    let (record, has_owner) =
        (kernel::own_element(&SCRATCH, scratch::SYSCALL_ENTER)?, task::has_owner());
    // A span goes by the name that its task has at the exit.
    if config!(has_spans) != 0
        && !(has_owner
            && open_span(&call, record, config!(raw_span), RAW_KEY)
                & open_span(&call, record, named.span.into(), 0))
    {
        task::set_watched(ids.tid, false);
    }
    if has_owner && task::on_selected_cpu() && task::has_name() {
        emit_enter(context, &call, record, config!(raw_enter));
        emit_enter(context, &call, record, named.enter.into());
    }
    Some(())
}

#[inline(always)]
pub fn exit(context: Context, result: u64) -> Option<()> {
    let task = Typed::current_task();
    let ids = task::of_current(task).filter(|&ids| task::is_selected(ids))?;
    let number: i32 = task.user_registers().get(config!(offsets.regs_syscall));
    let call = Current::new(task, ids, number.into());
    let named = call.named();
    let record = kernel::own_element(&SCRATCH, scratch::SYSCALL_EXIT)?;
    if named.has_strings != 0 {
        patch_enter(context, &call, record, result);
    }
    // Enters are taken even if the exit is not wanted, so that none is left for a later exit.
    let watched = record::is_running() && task::has_owner();
    let wanted = watched && task::on_selected_cpu() && task::has_name();
    if config!(has_spans) != 0 {
        let exit = Exit { result, wanted, was_watched: task::set_watched(ids.tid, watched) };
        if config!(raw_span) != 0 {
            close_span(context, &call, record, config!(raw_span), RAW_KEY, exit);
        }
        close_span(context, &call, record, named.span.into(), 0, exit);
    }
    if wanted {
        emit_exit(context, &call, record, config!(raw_exit), result);
        emit_exit(context, &call, record, named.exit.into(), result);
    }
    Some(())
}

/// The current task has ended, in a call that does not return.
#[inline(always)]
pub fn forget_task() {
    let _ = CALLS.remove(kernel::current_task());
    let _ = CALLS.remove(kernel::current_task() | RAW_KEY);
}

#[inline(always)]
fn build_enter(call: &Current, record: &mut Scratch, event: u32) -> Option<&'static Plan> {
    let (plan, registers) = call.begin(record, event)?;
    // All six are written. Those that the call does not have are overwritten, or never sent.
    let args: &mut [u64; 6] = integer(record.at(plan.args));
    let places =
        if call.compat { &CONFIG.offsets.compat_args } else { &CONFIG.offsets.syscall_args };
    (0..6).for_each(|index| args[index] = registers.get(kernel::load(&places[index])));
    if plan.slot_count != 0 {
        strings::read(record, plan, 0);
    }
    Some(plan)
}

/// Keeps the start of a record for the call's exit.
#[inline(always)]
fn keep(record: &Scratch, key: u64) -> bool {
    CALLS
        .insert(kernel::current_task() | key, kernel::start_of::<_, Call>(record), BPF_ANY.into())
        .is_ok()
}

/// Moves the current task's kept record to `record`, if it has one.
#[inline(always)]
fn take(record: &mut Scratch, key: u64) -> Option<()> {
    let key = kernel::current_task() | key;
    kernel::copy(record, size_of::<Call>(), kernel::address_of(kernel::entry(&CALLS, key)?));
    let _ = CALLS.remove(key);
    Some(())
}

/// Gives a kept record's plan, if it is of this call. Reads its strings again if it lacks any.
#[inline(always)]
fn complete(call: &Current, record: &mut Scratch, result: u64) -> Option<&'static Plan> {
    let plan = PLANS.get(record.head.event.into())?;
    // An exec that succeeds takes the number of `execve`, in the new program's table.
    let has_executed = plan.is_exec != 0 && result == 0;
    if *integer::<i32>(record.at(plan.number)) != call.number as i32 && !has_executed {
        return None;
    }
    if record.len() > Call::CAPACITY || record.has(flag::INCOMPLETE) {
        let moved = if has_executed { strings::executed_path(record, plan) } else { 0 };
        strings::read(record, plan, moved);
    }
    Some(plan)
}

#[inline(always)]
fn emit_enter(context: Context, call: &Current, record: &mut Scratch, event: u32) -> Option<()> {
    let plan = build_enter(call, record, event)?;
    if record.has(flag::INCOMPLETE) {
        // The call will fault the page in. User space waits a moment for the exit's patch.
        record.head.flags |= flag::UNFILTERED;
        if !keep(record, 0) {
            record.head.flags &= !flag::INCOMPLETE;
        }
    }
    record.emit(context, plan, record.len());
    Some(())
}

#[inline(always)]
fn patch_enter(context: Context, call: &Current, record: &mut Scratch, result: u64) -> Option<()> {
    take(record, 0)?;
    complete(call, record, result)?;
    record.head.flags |= flag::PATCH;
    context.output(record, size_of_val(&record.head) + record.len());
    Some(())
}

#[inline(always)]
fn emit_exit(
    context: Context,
    call: &Current,
    record: &mut Scratch,
    event: u32,
    result: u64,
) -> Option<()> {
    let (plan, _) = call.begin(record, event)?;
    *integer(record.at(plan.result)) = result;
    record.emit(context, plan, record.len());
    Some(())
}

/// False if the span found no room.
#[inline(always)]
fn open_span(call: &Current, record: &mut Scratch, event: u32, key: u64) -> bool {
    if build_enter(call, record, event).is_none() {
        return true;
    }
    // This field is not needed until the record is sent.
    record.head.lost = call.switches();
    let kept = keep(record, key);
    if !kept && task::has_name() {
        record::count_loss(counter::NO_ROOM, record.head.event);
    }
    kept
}

#[derive(Clone, Copy)]
struct Exit {
    result: u64,
    wanted: bool,
    /// If the call had an enter, we kept it.
    was_watched: bool,
}

#[inline(always)]
fn close_span(
    context: Context,
    call: &Current,
    record: &mut Scratch,
    event: u32,
    key: u64,
    exit: Exit,
) -> Option<()> {
    let was_kept = take(record, key).is_some();
    if !exit.wanted {
        return None;
    }
    let (plan, end, is_doubtful) = if was_kept {
        // For the kernel to skip an exit and the next enter, another task must have run twice.
        let is_doubtful = call.switches() - record.head.lost > 1;
        (complete(call, record, exit.result)?, kernel::now(), is_doubtful)
    } else if exit.was_watched && event != 0 && call.number >= 0 && call.has_seccomp() {
        // A call that seccomp refuses has no enter, and leaves its arguments as they were.
        let plan = build_enter(call, record, event)?;
        (Some(plan).filter(|plan| plan.is_exec == 0 || exit.result != 0)?, record.head.time, true)
    } else {
        return None;
    };
    let start = record.head.time;
    (record.head.time, record.head.tid) = (end, call.ids.tid);
    record.head.flags &= !flag::INCOMPLETE;
    record.head.flags |= if is_doubtful { flag::UNLESS_SKIPPED } else { 0 };
    *integer(record.at(plan.result)) = exit.result;
    *integer(record.at(plan.duration)) = end - start;
    record.emit(context, plan, record.len());
    Some(())
}
