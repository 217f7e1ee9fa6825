//! The eBPF library of ptrace-live, and the programs that keep track of tasks.
//!
//! The tracer generates each program that captures events, and links it with the functions here
//! that have `no_mangle`. The verifier checks those anew for each call, with the caller's constants.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features)]

#[path = "../../tracer/src/source/live/bpf/abi.rs"]
#[allow(dead_code, reason = "some of it is for generated code")]
mod abi;
#[path = "../../tracer/src/model/summary/bucket.rs"]
#[allow(dead_code, reason = "some of it is for user space")]
mod bucket;
mod chain;
mod descriptor;
mod detail;
mod glob;
mod group;
mod hash;
mod kernel;
#[path = "../../tracer/src/model/tracepoint/signature/limit.rs"]
#[allow(dead_code, reason = "some of it is for user space")]
mod limit;
mod maps;
mod pair;
mod probe;
mod record;
mod socket;
mod span;
mod stage;
mod strings;
mod sweep;
mod tail_call;
mod task;
mod work;

use abi::counter;
use kernel::Context;
use maps::config;

/// aya's macros would drop a function's result.
macro_rules! raw_tracepoint_programs {
    ($($(#[$doc:meta])* $name:ident($context:pat) $body:block)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "raw_tp")]
        extern "C" fn $name($context: Context) -> u32 $body
    )*};
}

raw_tracepoint_programs! {
    /// Runs on the same tracepoints as a relay, and is not skipped while another program is running.
    /// Kernels that do not count the relay's misses show them as the difference.
    count_raw_runs(_) {
        if config!(involving) != 0 || task::current().is_some_and(task::is_selected) {
            record::count(counter::RAW_RUNS);
        }
        0
    }

    new_task(context) {
        task::note_preemption();
        task::mark_child(context);
        0
    }

    renamed(context) {
        task::mark_exec(context);
        0
    }

    /// Run once by the tracer itself.
    find_namespace(_) {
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
