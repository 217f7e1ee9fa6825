//! `syscalls:*` and `raw_syscalls:*`, built from the `sys_enter` and `sys_exit` raw tracepoints.

use aya_ebpf::bindings::BPF_ANY;

use crate::abi::{MAX_STRINGS, MAX_SYSCALLS, Plan, Syscall, counter, flag};
use crate::kernel::{self, Context, Typed, integer};
use crate::maps::{CALLS, CONFIG, PLANS, SCRATCH, config};
use crate::record::{self, Call, Scratch, scratch};
use crate::task::{self, Ids};

/// The longest path, with its NUL.
const PATH_MAX: usize = 4096;
/// How much of a buffer is kept: as much as recent kernels keep by default.
const MAX_BUFFER: u64 = 63;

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
    if raw == 0 && named.enter | named.span == 0 || !task::has_traits() || !record::is_running() {
        return None;
    }
    let record = kernel::own_element(&SCRATCH, scratch::SYSCALL_ENTER)?;
    if config!(has_spans) != 0 {
        open_span(&call, record, config!(raw_span), RAW_KEY);
        open_span(&call, record, named.span.into(), 0);
    }
    if task::on_selected_cpu() {
        emit_enter(context, &call, record, config!(raw_enter));
        emit_enter(context, &call, record, named.enter.into());
    }
    Some(())
}

#[inline(always)]
pub fn exit(context: Context) -> Option<()> {
    let task = Typed::current_task();
    let ids = task::of_current(task).filter(|&ids| task::is_selected(ids))?;
    let number: i32 = task.user_registers().get(config!(offsets.regs_syscall));
    let call = Current::new(task, ids, number.into());
    let named = call.named();
    let record = kernel::own_element(&SCRATCH, scratch::SYSCALL_EXIT)?;
    let result = context.argument::<1>();
    if named.has_strings != 0 {
        patch_enter(context, &call, record, result);
    }
    // Enters are taken even if the exit is not wanted, so that none is left for a later exit.
    let wanted = task::on_selected_cpu() && task::has_traits() && record::is_running();
    if config!(has_spans) != 0 {
        if config!(raw_span) != 0 {
            close_span(context, &call, record, RAW_KEY, wanted.then_some(result));
        }
        close_span(context, &call, record, 0, wanted.then_some(result));
    }
    if wanted {
        emit_exit(context, &call, record, config!(raw_exit), result);
        emit_exit(context, &call, record, named.exit.into(), result);
    }
    Some(())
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
        read_strings(record, plan, true);
    }
    Some(plan)
}

/// Appends what the arguments point to. Anything unreadable, or too long to be right, is left out.
#[inline(never)]
fn read_strings(record: &mut Scratch, plan: &Plan, readable: bool) {
    record.set_len(plan.fixed_size.into());
    record.head.flags &= !flag::INCOMPLETE;
    for index in 0..MAX_STRINGS {
        if index >= usize::from(kernel::load(&plan.slot_count)) {
            break;
        }
        let slot = &plan.slots[index];
        let (start, address) = (record.len(), *integer::<u64>(record.at(slot.base)));
        *integer::<u32>(record.at(slot.offset)) = 0;
        let len = if !readable || slot.base == 0 || address == 0 {
            continue;
        } else if slot.length == 0 {
            kernel::copy_user_string(record.at(start), PATH_MAX + 1, address)
        } else {
            let len = kernel::load(&(*integer::<u64>(record.at(slot.length))).min(MAX_BUFFER))
                & MAX_BUFFER;
            if kernel::copy_user(record.at(start), len as usize, address) { len as i64 } else { -1 }
        };
        if len < 0 {
            record.head.flags |= flag::INCOMPLETE;
        } else if len <= PATH_MAX as i64 && start + len as usize <= record::OFFSET_MASK {
            *integer(record.at(slot.offset)) = start as u32 | (len as u32) << 16;
            record.set_len(start + len as usize);
        }
    }
}

/// Keeps the start of a record for the call's exit.
#[inline(always)]
fn keep(record: &Scratch, key: u64) -> bool {
    CALLS
        .insert(kernel::current_task() | key, kernel::start_of::<_, Call>(record), BPF_ANY.into())
        .is_ok()
}

/// Moves the current task's kept record to `record`, and gives its plan if it is of this call.
#[inline(always)]
fn take(call: &Current, record: &mut Scratch, key: u64) -> Option<&'static Plan> {
    let key = kernel::current_task() | key;
    kernel::copy(record, size_of::<Call>(), kernel::address_of(kernel::entry(&CALLS, key)?));
    let _ = CALLS.remove(key);
    let plan = PLANS.get(record.head.event.into())?;
    // An exec that succeeds takes the number of `execve`, in the new program's table.
    let same = *integer::<i32>(record.at(plan.number)) == call.number as i32 || plan.is_exec != 0;
    same.then_some(plan)
}

/// Reads the strings of a kept record again, if it lacks any and they are still there.
#[inline(always)]
fn complete(record: &mut Scratch, plan: &Plan, result: u64) {
    let readable = plan.is_exec == 0 || result != 0;
    if record.len() > Call::CAPACITY || record.has(flag::INCOMPLETE) && readable {
        read_strings(record, plan, readable);
    }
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
    let plan = take(call, record, 0)?;
    complete(record, plan, result);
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

#[inline(always)]
fn open_span(call: &Current, record: &mut Scratch, event: u32, key: u64) -> Option<()> {
    build_enter(call, record, event)?;
    if !keep(record, key) {
        record::count_loss(counter::NO_ROOM, record.head.event);
    }
    Some(())
}

#[inline(always)]
fn close_span(
    context: Context,
    call: &Current,
    record: &mut Scratch,
    key: u64,
    result: Option<u64>,
) -> Option<()> {
    let plan = take(call, record, key)?;
    let result = result?;
    complete(record, plan, result);
    let (start, end) = (record.head.time, kernel::now());
    (record.head.time, record.head.tid) = (end, call.ids.tid);
    record.head.flags &= !flag::INCOMPLETE;
    *integer(record.at(plan.result)) = result;
    *integer(record.at(plan.duration)) = end - start;
    record.emit(context, plan, record.len());
    Some(())
}
