//! The entries of spans that have begun. The tracer makes their maps, as it knows their size.

use core::ffi::c_void;

use crate::abi::{LASTING_SPANS, OpenSpan, SpanKey};
use crate::kernel::{self, SpanMap};
use crate::maps::{BLANK, CONTROL};
use crate::sweep;

/// Adds an entry that will be deleted when its span ends.
#[inline(always)]
fn add_span(map: SpanMap, key: &SpanKey) -> Option<&'static mut OpenSpan> {
    map.insert(key, BLANK.get(0)?);
    map.get(key)
}

/// The same for an owner that will have more spans with this key. The first few entries last.
#[unsafe(no_mangle)]
extern "C" fn add_lasting_span(map: SpanMap, key: &SpanKey) -> Option<&'static mut OpenSpan> {
    let (span, control) = (add_span(map, key)?, kernel::element(&CONTROL, 0)?);
    if kernel::load(&control.lasting_spans) < LASTING_SPANS.into() {
        kernel::add(&mut control.lasting_spans, 1);
        span.lasts = 1;
    }
    Some(span)
}

/// Adds an entry for a system call that has a string to read again.
#[unsafe(no_mangle)]
extern "C" fn add_reread(map: SpanMap, key: &SpanKey) -> Option<&'static mut OpenSpan> {
    let span = add_span(map, key)?;
    kernel::add(&mut kernel::element(&CONTROL, 0)?.rereads, 1);
    Some(span)
}

#[unsafe(no_mangle)]
extern "C" fn forget_reread(map: SpanMap, key: &SpanKey) {
    if let (Some(_), Some(control)) = (map.get(key), kernel::element(&CONTROL, 0)) {
        kernel::add(&mut control.rereads, -1);
        map.remove(key);
    }
}

/// Adds one for a function's call. One that never returned is taken out once its task has ended.
#[unsafe(no_mangle)]
extern "C" fn add_call(map: SpanMap, key: &SpanKey) -> Option<&'static mut OpenSpan> {
    add_span(map, key).or_else(|| {
        sweep::run(sweep::CALLS, || map.for_each(forget_if_dead)).then(|| add_span(map, key))?
    })
}

extern "C" fn forget_if_dead(map: SpanMap, key: &SpanKey, span: &OpenSpan, _: *mut c_void) -> i64 {
    if span.task != 0 && sweep::has_ended(span.task, key.id) {
        map.remove(key);
    }
    0
}

/// For a task that is ending.
#[unsafe(no_mangle)]
extern "C" fn forget_span(map: SpanMap, key: &SpanKey) {
    if let (Some(span), Some(control)) = (map.get(key), kernel::element(&CONTROL, 0)) {
        kernel::add(&mut control.lasting_spans, -i64::from(span.lasts));
        map.remove(key);
    }
}
