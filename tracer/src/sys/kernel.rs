//! Facts about the running kernel.

use std::fs;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

use super::perf_event::{PerfEvent, Scope};
use crate::model::record::Attr;
use crate::model::record::attr::{flag, kind, software};

pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// A number from `/proc/sys/kernel`.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// False if the kernel was told not to preempt its own code.
pub fn may_preempt() -> bool {
    let has = |path, words: [&str; 2]| {
        let text = fs::read_to_string(path).ok()?;
        Some(text.split_whitespace().any(|word| words.contains(&word)))
    };
    let now = has("/sys/kernel/debug/sched/preempt", ["(none)", "(voluntary)"]);
    now.or_else(|| has("/proc/cmdline", ["preempt=none", "preempt=voluntary"])) != Some(true)
}

/// A disabled event that counts nothing, and that any user may open on their own threads.
pub fn dummy_event() -> Attr {
    let flags = flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
    Attr { kind: kind::SOFTWARE, config: software::DUMMY, flags, ..Attr::default() }
}

/// Whether new threads can inherit an event that new processes do not. That came with Linux 5.13.
pub fn has_inherit_thread() -> bool {
    static HAS: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| supports(flag::INHERIT | flag::INHERIT_THREAD, 0));
    *HAS
}

/// Whether `perf_event_open` knows these bits of `flags` and `read_format`.
pub fn supports(flags: u64, read_format: u64) -> bool {
    let mut attr = Attr { read_format, ..dummy_event() };
    attr.set(flags, true);
    let refusal = PerfEvent::open(&attr, Scope::Thread(0), None, None).err();
    refusal.is_none_or(|error| error.raw_os_error() != Some(libc::EINVAL))
}

pub fn nanoseconds(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// CLOCK_MONOTONIC as the kernel stamps it on records, which a time namespace does not shift.
pub fn now() -> u64 {
    static SHIFT: LazyLock<Option<i64>> = LazyLock::new(|| {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
        let mut numbers =
            offsets.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
        Some(numbers.next()?.ok()? * 1_000_000_000 + numbers.next()?.ok()?)
    });
    let shift = SHIFT.unwrap_or(0);
    (nanoseconds(ClockId::Monotonic) - shift) as u64
}

pub fn wall_clock() -> u64 {
    nanoseconds(ClockId::Realtime) as u64
}
