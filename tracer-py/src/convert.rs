//! The library's errors and text, as Python has them.

use std::io;

use ptrace_live::internal::error::{Usage, errno};
use ptrace_live::internal::session::keywords::Unexpected;
use pyo3::exceptions::{PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString};

/// Bad usage is a `ValueError`. All else is an `OSError`, with the errno behind it if it has one.
pub fn raise(error: anyhow::Error) -> PyErr {
    let message = format!("{error:#}");
    match errno(&error) {
        _ if error.is::<Usage>() => PyValueError::new_err(message),
        _ if error.is::<Unexpected>() => PyTypeError::new_err(error.root_cause().to_string()),
        Some(errno) => PyOSError::new_err((errno, message)),
        None => PyOSError::new_err(message),
    }
}

/// What perf raises for events or metrics that it cannot parse.
pub fn invalid(message: String) -> PyErr {
    PyOSError::new_err((libc::EINVAL, message))
}

/// For a failed system call, with what it was for.
pub fn failed<E: Into<io::Error>>(what: &str) -> impl FnOnce(E) -> PyErr {
    move |error| raise(anyhow::Error::new(error.into()).context(what.to_owned()))
}

/// A traced program's text. What is not UTF-8 becomes U+FFFD, so that a script can always print it.
pub fn text(py: Python<'_>, bytes: &[u8]) -> Py<PyString> {
    PyString::new(py, &String::from_utf8_lossy(bytes)).unbind()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A dict of the texts that are there.
pub fn dict_of<'py>(
    py: Python<'py>,
    items: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> PyResult<Bound<'py, PyDict>> {
    items.into_iter().filter_map(|(key, text)| Some((key, text?))).into_py_dict(py)
}
