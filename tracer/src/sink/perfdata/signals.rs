//! The signal that asks the flight recorder for a file. Unsafe only because installing a handler is.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::time::{ClockId, clock_gettime};

/// When SIGUSR2 last came, or 0.
static REQUESTED: AtomicU64 = AtomicU64::new(0);

pub fn listen_for_requests() {
    extern "C" fn request(_: libc::c_int) {
        REQUESTED.store(now(), Ordering::Relaxed);
    }
    // The first reading of the clock looks up the vdso, which a handler had better not do.
    now();
    install(libc::SIGUSR2, request);
}

/// The time of a SIGUSR2 that came no later than `until`, once.
#[inline]
pub fn take_request(until: u64) -> Option<u64> {
    let time = REQUESTED.load(Ordering::Relaxed);
    (time != 0 && time <= until).then(|| {
        // A newer request stays.
        let _ = REQUESTED.compare_exchange(time, 0, Ordering::Relaxed, Ordering::Relaxed);
        time
    })
}

/// The time on a live stream's clock.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn install(signal: libc::c_int, handler: extern "C" fn(libc::c_int)) {
    // SAFETY: the handler above only reads the clock and stores an atomic, which is
    // async-signal-safe.
    unsafe { libc::signal(signal, handler as libc::sighandler_t) };
}
