//! The eBPF programs of ptrace-live.
//!
//! The entry points are written by hand, because aya's macros drop a function's result, and the
//! result matters: a tracepoint program that returns 0 hides the event from every perf user.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features)]

#[path = "../../tracer/src/source/live/bpf/abi.rs"]
#[allow(dead_code, reason = "user space needs constants that are the default arms here")]
mod abi;
mod filter;
mod kernel;
mod maps;
mod probe;
mod record;
mod stage;
mod strings;
mod syscall;
mod tail_call;
mod task;
mod tracepoint;

use kernel::Context;

macro_rules! programs {
    ($($(#[$doc:meta])* $section:literal $name:ident($context:pat) $body:block)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[unsafe(link_section = $section)]
        extern "C" fn $name($context: Context) -> u32 $body
    )*};
}

programs! {
    /// Always returns 1, so that other users of the tracepoint see all their events.
    "tracepoint" relay(context) {
        tracepoint::relay(context);
        1
    }

    "raw_tp" count_raw_runs(_) {
        tracepoint::count_raw_runs();
        0
    }

    "raw_tp" syscall_enter(context) {
        syscall::enter(context);
        0
    }

    "raw_tp" syscall_exit(context) {
        syscall::exit(context, context.argument::<1>());
        0
    }

    /// The same two on the events of `raw_syscalls`, where the kernel does not let them be preempted.
    "tracepoint" syscall_enter_event(context) {
        syscall::enter(context);
        1
    }

    "tracepoint" syscall_exit_event(context) {
        syscall::exit(context, context.argument::<2>());
        1
    }

    /// The probe is ours alone, so the result affects nobody else.
    "kprobe" probe(context) {
        probe::relay(context);
        0
    }

    /// Keeps or drops a sample of the one event that it is attached to.
    "perf_event" sample(_) {
        u32::from(task::current().is_some_and(|ids| task::is_selected(ids) && task::has_traits()))
    }

    "raw_tp" new_task(context) {
        task::note_preemption();
        task::mark_child(context);
        0
    }

    "raw_tp" renamed(context) {
        task::mark_exec(context);
        0
    }

    "raw_tp" task_exit(_) {
        syscall::forget_task();
        0
    }

    /// Run once by the tracer itself.
    "raw_tp" find_namespace(_) {
        u32::from(task::find_namespace().is_some())
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
