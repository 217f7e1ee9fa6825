//! The ids of tasks, and the marks that say which are selected.

use aya_log_ebpf::info;

use crate::abi::{PID_LIMIT, mark};
use crate::kernel::{self, Context, read};
use crate::maps::{CONTROL, MARKS, config};

/// A task's ids in the tracer's pid namespace.
#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// The id of a task that the tracer's namespace cannot see.
const HIDDEN: u32 = u32::MAX;

/// The `struct upid` of a task for the pid namespace at `level`, if the task is that deep.
#[inline(always)]
fn upid(task: u64, level: u64) -> Option<u64> {
    let pid: u64 = read(task + u64::from(config!(offsets.task_thread_pid)));
    let depth: u32 = read(pid + u64::from(config!(offsets.pid_level)));
    let place =
        u64::from(config!(offsets.pid_numbers)) + level * u64::from(config!(offsets.upid_size));
    (pid != 0 && u64::from(depth) >= level).then_some(pid + place)
}

#[inline(always)]
fn namespace_of(upid: u64) -> u64 {
    read(upid + u64::from(config!(offsets.upid_ns)))
}

/// The kernel's own helper for this fails for a task in a namespace below the tracer's.
#[inline(always)]
fn ids_of(task: u64) -> Option<Ids> {
    let control = CONTROL.get(0)?;
    let id = |task| match upid(task, control.level) {
        Some(upid) if namespace_of(upid) == control.namespace => read(upid),
        _ => HIDDEN,
    };
    Some(Ids { pid: id(read(task + u64::from(config!(offsets.task_group_leader)))), tid: id(task) })
}

#[inline(always)]
pub fn current() -> Option<Ids> {
    if config!(nested) != 0 {
        return ids_of(kernel::current_task());
    }
    let both = kernel::pid_and_tid();
    Some(Ids { pid: (both >> 32) as u32, tid: both as u32 })
}

/// For generated code, with the pid in the low half.
#[unsafe(no_mangle)]
extern "C" fn nested_ids(task: u64) -> u64 {
    ids_of(task).map_or(u64::MAX, |ids| u64::from(ids.pid) | u64::from(ids.tid) << 32)
}

/// Notes the pid namespace of the caller.
#[inline(always)]
pub fn find_namespace() -> Option<()> {
    let control = kernel::element(&CONTROL, 0)?;
    let task = kernel::current_task();
    let pid: u64 = read(task + u64::from(config!(offsets.task_thread_pid)));
    control.level = read::<u32>(pid + u64::from(config!(offsets.pid_level))).into();
    control.namespace = namespace_of(upid(task, control.level)?);
    Some(())
}

#[inline(always)]
fn mark_of(id: u32) -> Option<&'static mut u8> {
    // Read through memory, so that the compiler keeps the mask that the verifier needs.
    let index = kernel::load(&u64::from(id)) as usize % PID_LIMIT as usize;
    kernel::element(&MARKS, 0).filter(|_| id < PID_LIMIT).map(|marks| &mut marks[index])
}

#[inline(always)]
fn is_marked(id: u32, marks: u8) -> bool {
    mark_of(id).is_some_and(|mark| *mark & marks != 0)
}

/// `--pid`, `--tid` and `--follow`.
#[inline(always)]
pub fn is_selected(ids: Ids) -> bool {
    if config!(by_id) == 0 {
        return !is_marked(ids.pid, mark::EXCLUDED);
    }
    is_marked(ids.pid, mark::PROCESS) || config!(by_tid) != 0 && is_marked(ids.tid, mark::THREAD)
}

/// Sets or clears a thread's [`mark::WATCHED`], and gives what it was. Threads share cache lines
/// of marks, so it writes only to change it.
#[unsafe(no_mangle)]
extern "C" fn set_watched(tid: u32, watched: u64) -> u64 {
    let Some(marks) = mark_of(tid) else { return 0 };
    let was = *marks & mark::WATCHED;
    if (was != 0) != (watched != 0) {
        *marks ^= mark::WATCHED;
    }
    was.into()
}

/// A kernel that lets a raw tracepoint's program be preempted pins it to its CPU instead.
#[inline(always)]
pub fn note_preemption() -> Option<()> {
    let offset = Some(config!(offsets.task_migration_disabled)).filter(|&offset| offset != 0)?;
    let control = kernel::element(&CONTROL, 0).filter(|control| control.running == 0)?;
    control.preemptible = read::<u16>(kernel::current_task() + u64::from(offset)).into();
    Some(())
}

/// For `task_newtask`, which runs in the parent before the child can run.
#[inline(always)]
pub fn mark_child(context: Context) -> Option<()> {
    let (parent, child) = (current()?, ids_of(context.argument::<0>())?);
    let marks = if child.pid != child.tid {
        if is_marked(child.pid, mark::PROCESS) { mark::MEMBER } else { 0 }
    } else if config!(follow) != 0 && is_selected(parent) {
        info!(&context.for_log(), "following process {}, a child of {}", child.pid, parent.pid);
        mark::PROCESS | mark::MEMBER
    } else {
        0
    };
    *mark_of(child.tid)? = marks;
    Some(())
}

/// For `task_rename`, which an exec reaches just after it enables perf's `enable_on_exec` events.
#[inline(always)]
pub fn mark_exec(context: Context) -> Option<()> {
    let pid = current()?.pid;
    let mark = mark_of(pid).filter(|mark| **mark & mark::ARMED != 0)?;
    *mark = mark::PROCESS | mark::MEMBER;
    info!(&context.for_log(), "process {} has reached its exec", pid);
    Some(())
}
