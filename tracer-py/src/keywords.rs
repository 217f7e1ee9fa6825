//! Keyword arguments as the flags that they stand for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use ptrace_live::internal::python::Keyword;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict};

/// None and False leave a flag out, True gives it bare, and a collection repeats it.
pub fn parse(
    function: &str,
    given: Option<&Bound<'_, PyDict>>,
    suits: fn(&Keyword) -> bool,
) -> PyResult<Vec<Keyword>> {
    let mut keywords = Vec::new();
    for (name, value) in given.into_iter().flatten() {
        let mut keyword = Keyword { name: name.extract()?, values: Vec::new() };
        if !suits(&keyword) {
            return Err(PyTypeError::new_err(format!(
                "{function}() got an unexpected keyword argument '{name}'"
            )));
        }
        if value.is_none() || value.is_instance_of::<PyBool>() {
            keywords.extend(value.is_truthy()?.then_some(keyword));
            continue;
        }
        let word = |value: &Bound<'_, PyAny>| word(&keyword.name, value);
        let refuse = || {
            PyTypeError::new_err(format!(
                "{name} takes a number, a string, a path, or a list of them"
            ))
        };
        keyword.values = match word(&value) {
            Some(word) => vec![word],
            None => value
                .try_iter()
                .map_err(|_| refuse())?
                .map(|item| word(&item?).ok_or_else(refuse))
                .collect::<PyResult<_>>()?,
        };
        if keyword.values.is_empty() {
            return Err(PyValueError::new_err(format!(
                "{name} is empty; pass None to leave it out"
            )));
        }
        keywords.push(keyword);
    }
    Ok(keywords)
}

fn word(name: &str, value: &Bound<'_, PyAny>) -> Option<OsString> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Some(OsString::from_vec(bytes.as_bytes().into()));
    }
    if let Ok(text) = value.extract::<std::path::PathBuf>() {
        return Some(text.into());
    }
    let number = if name.ends_with("duration") {
        format!("{:.9}s", value.extract::<f64>().ok()?)
    } else {
        value.extract::<i128>().ok()?.to_string()
    };
    Some(number.into())
}
