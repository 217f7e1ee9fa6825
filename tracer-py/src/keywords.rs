//! Keyword arguments as the flags that they stand for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use ptrace_live::internal::session::keywords::{Argument, Keywords};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict};

/// None leaves a flag out, a bool sets a switch, and a collection repeats a flag.
pub fn parse(given: Option<&Bound<'_, PyDict>>) -> PyResult<Keywords> {
    let mut keywords = Vec::new();
    for (name, value) in given.into_iter().flatten() {
        let name: String = name.extract()?;
        if value.is_none() || value.is_instance_of::<PyBool>() {
            keywords.push((name, Argument::Switch(value.extract()?)));
            continue;
        }
        let word = |value: &Bound<'_, PyAny>| word(&name, value);
        let refuse = || {
            PyTypeError::new_err(format!(
                "{name} takes a number, a string, a path, or a list of them"
            ))
        };
        let words = match word(&value) {
            Some(word) => vec![word],
            None => value
                .try_iter()
                .map_err(|_| refuse())?
                .map(|item| word(&item?).ok_or_else(refuse))
                .collect::<PyResult<_>>()?,
        };
        if words.is_empty() {
            return Err(PyValueError::new_err(format!(
                "{name} is empty; pass None to leave it out"
            )));
        }
        keywords.push((name, Argument::Words(words)));
    }
    Ok(Keywords(keywords))
}

fn word(name: &str, value: &Bound<'_, PyAny>) -> Option<OsString> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Some(OsString::from_vec(bytes.as_bytes().into()));
    }
    if let Ok(text) = value.extract::<std::path::PathBuf>() {
        return Some(text.into());
    }
    let number = if name.ends_with("duration") || name == "interval" {
        format!("{:.9}s", value.extract::<f64>().ok()?)
    } else {
        value.extract::<i128>().ok()?.to_string()
    };
    Some(number.into())
}
