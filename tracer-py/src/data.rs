//! `perf.data`.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ptrace_live::internal::python;
use ptrace_live::internal::source::perfdata::Input;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::convert::failed;
use crate::interpreter;

/// data(path="perf.data", fd=-1) is a recording: a file, a directory from `perf record --threads`,
/// or "-" for standard input.
///
/// With `fd`, it is read from that pipe. Under `ptrace-live script -i FILE`, the default name
/// stands for FILE.
#[pyclass(name = "data", module = "perf", subclass)]
pub struct Data(Option<Location>);

struct Location {
    path: PathBuf,
    /// The same, from whatever directory.
    whole_path: PathBuf,
    pipe: Option<OwnedFd>,
}

impl Location {
    fn new(path: Option<PathBuf>, fd: i32) -> PyResult<Self> {
        let dash = Path::new("-");
        if fd != -1 {
            if path.is_some_and(|path| path != dash) {
                return Err(PyValueError::new_err("path must be '-' when fd is provided"));
            }
            let pipe = fs::File::from(
                interpreter::duplicate(fd).map_err(failed("Failed to open perf data: -"))?,
            );
            let file_type = pipe.metadata()?.file_type();
            if !file_type.is_fifo() && !file_type.is_socket() {
                return Err(PyValueError::new_err("fd argument is only supported for pipes"));
            }
            return Ok(Self {
                path: dash.into(),
                whole_path: dash.into(),
                pipe: Some(pipe.into()),
            });
        }
        let path = python::input_path(path);
        let found = || -> io::Result<PathBuf> {
            // Opening a named pipe would block, and closing it again would end its writer.
            if !fs::metadata(&path)?.file_type().is_fifo() {
                fs::File::open(&path)?;
            }
            std::path::absolute(&path)
        };
        let whole_path = if path == dash { Ok(path.clone()) } else { found() };
        let what = format!("Failed to open perf data: {}", path.display());
        Ok(Self { whole_path: whole_path.map_err(failed(&what))?, path, pipe: None })
    }
}

impl Data {
    fn location(&self) -> PyResult<&Location> {
        self.0.as_ref().ok_or_else(|| PyValueError::new_err("data not initialized"))
    }

    pub fn input(&self) -> PyResult<Input> {
        let Location { pipe, whole_path, .. } = self.location()?;
        Ok(match pipe {
            Some(pipe) => Input::Descriptor(pipe.try_clone()?),
            None => Input::Path(whole_path.clone()),
        })
    }
}

#[pymethods]
impl Data {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self(None)
    }

    #[pyo3(signature = (path=None, fd=-1))]
    fn __init__(&mut self, path: Option<PathBuf>, fd: i32) -> PyResult<()> {
        self.0 = Some(Location::new(path, fd)?);
        Ok(())
    }

    fn __repr__(&self) -> PyResult<OsString> {
        Ok(self.location()?.path.clone().into())
    }
}
