//! The few things that pyo3 does not offer under the stable ABI, or not cheaply enough to do for
//! each sample. Unsafe because they call the interpreter directly, or rely on its lock.
#![allow(unsafe_code)]

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::Duration;
use std::{io, ptr, thread};

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi;
use pyo3::prelude::*;

/// A cell that the interpreter's lock guards, so that a borrow costs no atomic operation.
pub struct GilCell<T> {
    value: RefCell<T>,
    /// Whether a thread is waiting for it.
    awaited: Cell<bool>,
}

/// How long a waiting thread sleeps at a time, and how often before it gives up.
const NAP: Duration = Duration::from_millis(1);
const MAX_NAPS: u32 = 30_000;

// SAFETY: the cell is reached only with a `Python` token, and the module is built for the stable
// ABI, which has the global lock. So one thread at a time touches its flags, and the lock
// orders them. A borrow may outlast a release of the lock; the borrow flag then refuses a conflicting one.
unsafe impl<T: Send> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    pub fn new(value: T) -> Self {
        Self { value: RefCell::new(value), awaited: Cell::new(false) }
    }

    #[inline]
    pub fn read<'a>(&'a self, _: Python<'a>) -> PyResult<Ref<'a, T>> {
        self.value.try_borrow().map_err(|_| in_use())
    }

    #[inline]
    pub fn write<'a>(&'a self, _: Python<'a>) -> PyResult<RefMut<'a, T>> {
        self.value.try_borrow_mut().map_err(|_| in_use())
    }

    /// As [`write`](Self::write), for a cell that another thread may hold while it blocks.
    #[inline]
    pub fn wait<'a>(&'a self, py: Python<'a>) -> PyResult<RefMut<'a, T>> {
        self.value.try_borrow_mut().or_else(|_| self.wait_long(py))
    }

    #[cold]
    fn wait_long<'a>(&'a self, py: Python<'a>) -> PyResult<RefMut<'a, T>> {
        for _ in 0..MAX_NAPS {
            self.awaited.set(true);
            py.detach(|| thread::sleep(NAP));
            py.check_signals()?;
            if let Ok(value) = self.value.try_borrow_mut() {
                return Ok(value);
            }
        }
        Err(in_use())
    }

    /// Lets a waiting thread have the cell, which the caller would otherwise take again at once.
    pub fn give_way(&self, py: Python<'_>) {
        if self.awaited.take() {
            py.detach(|| thread::sleep(3 * NAP));
        }
    }
}

#[cold]
fn in_use() -> PyErr {
    PyRuntimeError::new_err("the object is in use by another thread")
}

/// Calls with one argument, without making a tuple for it.
#[inline]
pub fn call(function: &Bound<'_, PyAny>, argument: &Bound<'_, PyAny>) -> PyResult<()> {
    let end = ptr::null_mut::<ffi::PyObject>();
    // SAFETY: both objects are alive, the list ends with a null, and the result is a new reference.
    unsafe {
        let result = ffi::PyObject_CallFunctionObjArgs(function.as_ptr(), argument.as_ptr(), end);
        Bound::from_owned_ptr_or_err(function.py(), result).map(drop)
    }
}

/// `object.__getattribute__(object, name)`.
pub fn plain_attribute<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: both objects are alive, the call checks the name's type, and the result is a new
    // reference.
    unsafe {
        let result = ffi::PyObject_GenericGetAttr(object.as_ptr(), name.as_ptr());
        Bound::from_owned_ptr_or_err(object.py(), result)
    }
}

/// Whether this is the only reference to the object.
#[inline]
pub fn is_only_reference(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is alive.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) == 1 }
}

/// Our own copy of a descriptor that a script gave by its number.
pub fn duplicate(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes any number, and nothing else owns a descriptor that it returns.
    unsafe {
        match libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(OwnedFd::from_raw_fd(copy)),
        }
    }
}
