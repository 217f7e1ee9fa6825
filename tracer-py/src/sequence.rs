//! The read-only sequences: lists of CPUs and of threads, and the base of all the others.

use std::sync::OnceLock;

pub use ptrace_live::internal::session::evlist::ANY;
use ptrace_live::internal::sys::{cpus, procs};
use pyo3::PyClass;
use pyo3::exceptions::{PyIndexError, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};

use crate::convert::raise;

/// A sequence that does not change once it has its items.
#[pyclass(name = "_sequence", module = "perf", frozen, subclass, sequence)]
#[derive(Default)]
pub struct Sequence(OnceLock<Py<PyTuple>>);

impl Sequence {
    /// The start of an instance of a subclass.
    pub fn of<'py, T: IntoPyObject<'py>>(
        py: Python<'py>,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) -> PyResult<PyClassInitializer<Self>> {
        Ok(Self(PyTuple::new(py, items)?.unbind().into()).into())
    }

    fn items<'a, 'py>(&'a self, py: Python<'py>) -> PyResult<&'a Bound<'py, PyTuple>> {
        let items = self.0.get().ok_or_else(|| PyValueError::new_err("the map is not initialized"));
        Ok(items?.bind(py))
    }

    /// For `__init__`, which a subclass calls with arguments of its own choice.
    fn fill(&self, py: Python<'_>, ids: Vec<i32>) -> PyResult<()> {
        let filled = self.0.set(PyTuple::new(py, ids)?.unbind());
        filled.map_err(|_| PyValueError::new_err("the map is initialized already"))
    }
}

/// The place that an index names; a negative one counts from the end.
pub fn place(index: isize, len: usize) -> PyResult<usize> {
    let place = usize::try_from(index).ok().or(len.checked_add_signed(index));
    place.filter(|&place| place < len).ok_or_else(|| PyIndexError::new_err("Index out of range"))
}

#[pymethods]
impl Sequence {
    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.items(py)?.len())
    }

    fn __getitem__<'py>(&self, py: Python<'py>, index: isize) -> PyResult<Bound<'py, PyAny>> {
        self.items(py)?.get_item(place(index, self.__len__(py)?)?)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.items(py)?.try_iter()
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("{}({})", slf.get_type().name()?, slf.get().items(slf.py())?.to_list().repr()?))
    }
}

/// cpu_map(cpustr=None) is a sequence of CPU numbers, from a list such as "0-2,5". By default, the
/// online CPUs.
///
/// "" and "-1" give [-1], which stands for whichever CPU a thread runs on.
#[pyclass(name = "cpu_map", module = "perf", frozen, subclass, extends = Sequence)]
pub struct CpuMap;

impl CpuMap {
    pub fn online() -> PyResult<Vec<i32>> {
        Ok(signed(cpus::online().map_err(raise)?))
    }

    pub fn of(py: Python<'_>, cpus: Vec<i32>) -> PyResult<PyClassInitializer<Self>> {
        Ok(Sequence::of(py, cpus)?.add_subclass(Self))
    }
}

/// The numbers in a map that was given as an argument.
pub fn ids<T: PyClass<BaseType = Sequence>>(
    map: Option<&Bound<'_, T>>,
) -> PyResult<Option<Vec<i32>>> {
    map.map(|map| map.as_any().cast::<Sequence>()?.get().items(map.py())?.extract()).transpose()
}

fn signed(ids: Vec<u32>) -> Vec<i32> {
    ids.into_iter().map(u32::cast_signed).collect()
}

#[pymethods]
impl CpuMap {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(
        _args: &Bound<'_, PyTuple>,
        _kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Sequence::default()).add_subclass(Self)
    }

    #[pyo3(signature = (cpustr=None))]
    fn __init__(slf: &Bound<'_, Self>, cpustr: Option<&str>) -> PyResult<()> {
        let cpus = match cpustr.map(str::trim) {
            None => Self::online()?,
            Some("" | "-1") => vec![ANY],
            Some(list) => signed(cpus::parse_list(list).map_err(PyValueError::new_err)?),
        };
        slf.as_super().get().fill(slf.py(), cpus)
    }
}

/// thread_map(pid=-1, tid=-1) is a sequence of thread ids: all the threads that process `pid` has
/// now, or else [tid].
///
/// [-1] stands for every thread of the machine, and pid 0 for the calling process.
#[pyclass(name = "thread_map", module = "perf", frozen, subclass, extends = Sequence)]
pub struct ThreadMap;

impl ThreadMap {
    pub fn of(py: Python<'_>, threads: Vec<i32>) -> PyResult<PyClassInitializer<Self>> {
        Ok(Sequence::of(py, threads)?.add_subclass(Self))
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
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(
        _args: &Bound<'_, PyTuple>,
        _kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Sequence::default()).add_subclass(Self)
    }

    #[pyo3(signature = (pid=-1, tid=-1))]
    fn __init__(slf: &Bound<'_, Self>, pid: i32, tid: i32) -> PyResult<()> {
        let threads = match (pid, tid) {
            (ANY, ANY..) => vec![tid],
            (0.., _) => threads_of(pid.cast_unsigned())?,
            _ => return Err(PyValueError::new_err("a pid or tid cannot be less than -1")),
        };
        slf.as_super().get().fill(slf.py(), threads)
    }
}
