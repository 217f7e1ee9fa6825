//! The calls into a filter, and its calls back.
//!
//! This is unsafe throughout: the filter is the user's own native code, trusted as perf trusts it to
//! keep to `perf_dlfilter.h`. It hands back the `ctx` that it was given, on the thread that calls it,
//! and each pointer that it passes is null or good for what that header says.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::rc::Rc;

use anyhow::{Context as _, Result, bail, ensure};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::abi::{self, Callbacks, Location};
use super::answers::{Answers, any_mode};
use crate::stream::Item;
use crate::warning::Warnings;

/// What a filter's `ctx` points to.
struct PluginContext {
    answers: RefCell<Answers>,
    /// The [`Item`] of the call in progress, else null.
    item: Cell<*const c_void>,
    /// Pointers into `_arguments`, and then a null one.
    argv: Vec<*const c_char>,
    _arguments: Vec<CString>,
}

pub(super) struct Plugin {
    path: PathBuf,
    /// The only handle: an `Rc`, unlike a `Box`, may move while the filter holds a pointer into it.
    context: Rc<PluginContext>,
    /// What the filter's `start` chose to be given back.
    data: *mut c_void,
    early: Option<abi::FilterEvent>,
    late: Option<abi::FilterEvent>,
    stop: Option<abi::Stop>,
    warnings: Warnings,
    /// Last, so that it is unloaded last.
    _library: Library,
}

// SAFETY: the `Rc` is never cloned, the pointers are to what the plugin owns, and the filter is
// called by one thread at a time.
unsafe impl Send for Plugin {}

impl Plugin {
    pub(super) fn start(
        path: &Path,
        arguments: Vec<CString>,
        answers: Answers,
        warnings: Warnings,
    ) -> Result<Self> {
        crate::sys::ensure_dynamic("--dlfilter")?;
        // SAFETY: running the object's initialisers is what the user asked for.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }
            .with_context(|| format!("cannot load the dlfilter {}", path.display()))?;
        // SAFETY: the header gives each of these names this type.
        let (start, stop, early, late, callbacks) = unsafe {
            (
                symbol::<abi::Start>(&library, "start"),
                symbol::<abi::Stop>(&library, "stop"),
                symbol::<abi::FilterEvent>(&library, "filter_event_early"),
                symbol::<abi::FilterEvent>(&library, "filter_event"),
                symbol::<*mut Callbacks>(&library, "perf_dlfilter_fns"),
            )
        };
        ensure!(
            early.or(late).is_some(),
            "{} is no dlfilter: it has neither filter_event nor filter_event_early",
            path.display()
        );
        if let Some(callbacks) = callbacks {
            // SAFETY: the filter defines this variable, larger than ours, for its host to fill.
            unsafe { callbacks.write(CALLBACKS) };
        }
        let argv =
            arguments.iter().map(|argument| argument.as_ptr()).chain([ptr::null()]).collect();
        let (answers, item) = (RefCell::new(answers), Cell::default());
        let context = Rc::new(PluginContext { answers, item, argv, _arguments: arguments });
        let (path, data) = (path.into(), ptr::null_mut());
        let mut plugin =
            Self { path, context, data, early, late, stop: None, warnings, _library: library };
        if let Some(start) = start {
            // SAFETY: both pointers outlive the call.
            let status = unsafe { start(&raw mut plugin.data, plugin.ctx()) };
            plugin.check("start", status)?;
        }
        plugin.stop = stop;
        Ok(plugin)
    }

    /// `filter_event_early` sees every sample, and `filter_event` the selected ones that are left.
    pub(super) fn keeps(&mut self, item: &Item<'_>) -> Result<bool> {
        let Some(sample) = item.record.sample() else {
            self.context.answers.borrow_mut().symbolizer.observe(item);
            return Ok(true);
        };
        let late = self.late.filter(|_| item.selected);
        if self.early.or(late).is_none() {
            return Ok(true);
        }
        let sample = self.context.answers.borrow_mut().sample(item, &sample);
        for (name, judge) in [("filter_event_early", self.early), ("filter_event", late)] {
            let Some(judge) = judge else { continue };
            self.context.item.set(ptr::from_ref(item).cast());
            // SAFETY: `sample` points into the record and into the answers, which outlive the call.
            let status = unsafe { judge(self.data, &raw const sample, self.ctx()) };
            self.context.item.set(ptr::null());
            if status != 0 {
                return self.check(name, status).map(|()| false);
            }
        }
        Ok(true)
    }

    fn ctx(&self) -> *mut c_void {
        Rc::as_ptr(&self.context).cast_mut().cast()
    }

    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status < 0 {
            bail!("the dlfilter {} failed: its {function} returned {status}", self.path.display());
        }
        Ok(())
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // SAFETY: the filter was started and is still loaded.
        let status = self.stop.map_or(0, |stop| unsafe { stop(self.data, self.ctx()) });
        // SAFETY: a null stream stands for all of C's, to which the filter may have printed.
        unsafe { libc::fflush(ptr::null_mut()) };
        if let Err(error) = self.check("stop", status) {
            self.warnings.warn(error.to_string());
        }
    }
}

/// # Safety
///
/// `T` is a pointer to what the library has under that name.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Option<T> {
    // SAFETY: the caller's duty.
    unsafe { library.get::<T>(name) }.ok().map(|symbol| *symbol)
}

const CALLBACKS: Callbacks = Callbacks {
    resolve_ip,
    resolve_addr,
    args,
    resolve_address,
    insn,
    srcline,
    attr,
    object_code,
    al_cleanup,
};

/// Answers a question about the current sample; `None` in `start` and `stop`, which have none.
///
/// # Safety
///
/// `ctx` is null, or what a plugin that is still there gave its filter.
unsafe fn ask<T>(
    ctx: *mut c_void,
    answer: impl FnOnce(&mut Answers, &Item<'_>) -> Option<T>,
) -> Option<T> {
    // SAFETY: the caller's duty.
    let context = unsafe { ctx.cast::<PluginContext>().as_ref() }?;
    // SAFETY: it is set only while `keeps` borrows the item.
    let item = unsafe { context.item.get().cast::<Item<'_>>().as_ref() }?;
    answer(&mut context.answers.borrow_mut(), item)
}

unsafe extern "C" fn resolve_ip(ctx: *mut c_void) -> *const Location {
    // SAFETY: the filter's side of the interface.
    unsafe { ask(ctx, Answers::ip) }.unwrap_or_default()
}

unsafe extern "C" fn resolve_addr(ctx: *mut c_void) -> *const Location {
    // SAFETY: the filter's side of the interface.
    unsafe { ask(ctx, Answers::addr) }.unwrap_or_default()
}

unsafe extern "C" fn args(ctx: *mut c_void, count: *mut c_int) -> *const *const c_char {
    // SAFETY: the filter's side of the interface.
    let (Some(context), Some(count)) =
        (unsafe { (ctx.cast::<PluginContext>().as_ref(), count.as_mut()) })
    else {
        return ptr::null();
    };
    *count = context.argv.len() as c_int - 1;
    context.argv.as_ptr()
}

unsafe extern "C" fn resolve_address(ctx: *mut c_void, address: u64, out: *mut Location) -> i32 {
    let locate = |answers: &mut Answers, item: &Item<'_>| {
        Some(answers.locate(item, any_mode(&item.record.sample()?), address))
    };
    // SAFETY: the filter's side of the interface.
    let Some(mut location) = unsafe { ask(ctx, locate) }.filter(|_| !out.is_null()) else {
        return -1;
    };
    // SAFETY: the filter's struct starts with its own size, and no more than that is written.
    unsafe {
        location.size = out.cast::<u32>().read();
        let size = size_of::<Location>().min(location.size as usize);
        out.cast::<u8>().copy_from_nonoverlapping((&raw const location).cast(), size);
    }
    0
}

unsafe extern "C" fn insn(ctx: *mut c_void, length: *mut u32) -> *const u8 {
    let find = |answers: &mut Answers, item: &Item<'_>| {
        answers.instruction(item).map(|bytes| (bytes.as_ptr(), bytes.len() as u32))
    };
    // SAFETY: the filter's side of the interface.
    unsafe { with_number(ask(ctx, find), length) }
}

unsafe extern "C" fn srcline(ctx: *mut c_void, line: *mut u32) -> *const c_char {
    // SAFETY: the filter's side of the interface.
    unsafe { with_number(ask(ctx, Answers::source_line), line) }
}

/// Returns an answer's pointer and stores its number; null and 0 if there is no answer.
///
/// # Safety
///
/// `out` is null or can be written.
unsafe fn with_number<T>(answer: Option<(*const T, u32)>, out: *mut u32) -> *const T {
    // SAFETY: the caller's duty.
    let Some(out) = (unsafe { out.as_mut() }) else { return ptr::null() };
    let pointer;
    (pointer, *out) = answer.unwrap_or_default();
    pointer
}

unsafe extern "C" fn attr(ctx: *mut c_void) -> *const u64 {
    // SAFETY: the filter's side of the interface.
    unsafe { ask(ctx, |answers, item| Some(answers.attr(item))) }.unwrap_or_default()
}

unsafe extern "C" fn object_code(ctx: *mut c_void, address: u64, out: *mut u8, size: u32) -> i32 {
    if out.is_null() {
        return -1;
    }
    let size = size.min(i32::MAX as u32) as usize;
    // SAFETY: the filter's side of the interface; its buffer is initialised before it is borrowed.
    let count = unsafe {
        out.write_bytes(0, size);
        let out = std::slice::from_raw_parts_mut(out, size);
        ask(ctx, |answers, item| answers.code(item, address, out))
    };
    count.map_or(-1, |count| count as i32)
}

/// Our locations hold nothing that must be given back.
extern "C" fn al_cleanup(_: *mut c_void, _: *mut Location) {}
