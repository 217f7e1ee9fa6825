//! The read-only sequences: lists of CPUs and of threads, and the base of all the others.

use ptrace_live::sys::{cpus, procs};
use pyo3::exceptions::{PyIndexError, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyTuple};

use crate::convert::raise;

/// In a list of CPUs or threads: whichever.
pub const ANY: i32 = -1;

/// A sequence that does not change.
#[pyclass(name = "_sequence", module = "perf", frozen, subclass, sequence)]
pub struct Sequence(Py<PyTuple>);

impl Sequence {
    /// The start of an instance of a subclass.
    pub fn of<'py, T: IntoPyObject<'py>>(
        py: Python<'py>,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) -> PyResult<PyClassInitializer<Self>> {
        Ok(Self(PyTuple::new(py, items)?.unbind()).into())
    }
}

/// The place that an index names; a negative one counts from the end.
pub fn place(index: isize, len: usize) -> PyResult<usize> {
    let place = usize::try_from(index).ok().or(len.checked_add_signed(index));
    place.filter(|&place| place < len).ok_or_else(|| PyIndexError::new_err("Index out of range"))
}

#[pymethods]
impl Sequence {
    fn __len__(&self, py: Python<'_>) -> usize {
        self.0.bind(py).len()
    }

    fn __getitem__<'py>(&self, py: Python<'py>, index: isize) -> PyResult<Bound<'py, PyAny>> {
        self.0.bind(py).get_item(place(index, self.__len__(py))?)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.0.bind(py).try_iter()
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("{}({})", slf.get_type().name()?, slf.get().0.bind(slf.py()).to_list().repr()?))
    }
}

/// A sequence of CPU numbers, from a list such as "0-2,5". By default, the online CPUs.
///
/// "" and "-1" give [-1], which stands for whichever CPU a thread runs on.
#[pyclass(name = "cpu_map", module = "perf", frozen, extends = Sequence)]
pub struct CpuMap(pub Vec<i32>);

impl CpuMap {
    pub fn online() -> PyResult<Vec<i32>> {
        Ok(signed(cpus::online().map_err(raise)?))
    }

    pub fn of(py: Python<'_>, cpus: Vec<i32>) -> PyResult<PyClassInitializer<Self>> {
        Ok(Sequence::of(py, &cpus)?.add_subclass(Self(cpus)))
    }
}

fn signed(ids: Vec<u32>) -> Vec<i32> {
    ids.into_iter().map(u32::cast_signed).collect()
}

#[pymethods]
impl CpuMap {
    #[new]
    #[pyo3(signature = (cpustr=None))]
    fn new(py: Python<'_>, cpustr: Option<&str>) -> PyResult<PyClassInitializer<Self>> {
        let cpus = match cpustr.map(str::trim) {
            None => Self::online()?,
            Some("" | "-1") => vec![ANY],
            Some(list) => signed(cpus::parse_list(list).map_err(PyValueError::new_err)?),
        };
        Self::of(py, cpus)
    }
}

/// A sequence of thread ids: all the threads that process `pid` has now, or else [tid].
///
/// [-1] stands for every thread of the machine, and pid 0 for the calling process.
#[pyclass(name = "thread_map", module = "perf", frozen, extends = Sequence)]
pub struct ThreadMap(pub Vec<i32>);

impl ThreadMap {
    pub fn of(py: Python<'_>, threads: Vec<i32>) -> PyResult<PyClassInitializer<Self>> {
        Ok(Sequence::of(py, &threads)?.add_subclass(Self(threads)))
    }
}

fn threads_of(pid: u32) -> PyResult<Vec<i32>> {
    let mut threads = signed(procs::threads(if pid == 0 { std::process::id() } else { pid }));
    if threads.is_empty() {
        return Err(PyOSError::new_err((libc::ESRCH, format!("there is no process {pid}"))));
    }
    threads.sort_unstable();
    Ok(threads)
}

#[pymethods]
impl ThreadMap {
    #[new]
    #[pyo3(signature = (pid=-1, tid=-1), text_signature = "(pid=-1, tid=-1)")]
    fn new(py: Python<'_>, pid: i32, tid: i32) -> PyResult<PyClassInitializer<Self>> {
        let threads = match (pid, tid) {
            (ANY, ANY..) => vec![tid],
            (0.., _) => threads_of(pid.cast_unsigned())?,
            _ => return Err(PyValueError::new_err("a pid or tid cannot be less than -1")),
        };
        Self::of(py, threads)
    }
}
