//! `perf.evsel`.

use ptrace_live::internal::event::{Catalog, EventSpec};
use ptrace_live::internal::model::record::Attr;
use ptrace_live::internal::model::record::attr::{flag, sample};
use ptrace_live::internal::session::evlist::{self, SharedEvsel};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::convert::raise;
use crate::counts::CountsValues;
use crate::script;
use crate::sequence::{ANY, CpuMap, ThreadMap, ids};

enum Keyword {
    Number(fn(&mut Attr, u64)),
    Flag(u64),
}

/// The constructor's parameters, in their order.
const KEYWORDS: [(&str, Keyword); 30] = {
    use Keyword::{Flag, Number};
    [
        ("type", Number(|attr, value| attr.kind = value as u32)),
        ("config", Number(|attr, value| attr.config = value)),
        ("sample_freq", Number(|attr, value| attr.sample_period |= value)),
        ("sample_period", Number(|attr, value| attr.sample_period |= value)),
        ("sample_type", Number(|attr, value| attr.sample_type = value)),
        ("read_format", Number(|attr, value| attr.read_format = value)),
        ("disabled", Flag(flag::DISABLED)),
        ("inherit", Flag(flag::INHERIT)),
        ("pinned", Flag(flag::PINNED)),
        ("exclusive", Flag(flag::EXCLUSIVE)),
        ("exclude_user", Flag(flag::EXCLUDE_USER)),
        ("exclude_kernel", Flag(flag::EXCLUDE_KERNEL)),
        ("exclude_hv", Flag(flag::EXCLUDE_HV)),
        ("exclude_idle", Flag(flag::EXCLUDE_IDLE)),
        ("mmap", Flag(flag::MMAP)),
        ("context_switch", Flag(flag::CONTEXT_SWITCH)),
        ("comm", Flag(flag::COMM)),
        ("freq", Flag(flag::FREQ)),
        ("inherit_stat", Flag(flag::INHERIT_STAT)),
        ("enable_on_exec", Flag(flag::ENABLE_ON_EXEC)),
        ("task", Flag(flag::TASK)),
        ("watermark", Flag(flag::WATERMARK)),
        ("precise_ip", Number(|attr, value| attr.flags |= value.min(3) << flag::PRECISE_IP_SHIFT)),
        ("mmap_data", Flag(flag::MMAP_DATA)),
        ("sample_id_all", Flag(flag::SAMPLE_ID_ALL)),
        ("wakeup_events", Number(|attr, value| attr.wakeup = value as u32)),
        ("bp_type", Number(|attr, value| attr.bp_type = value as u32)),
        ("bp_addr", Number(|attr, value| attr.config1 = value)),
        ("bp_len", Number(|attr, value| attr.config2 = value)),
        ("idx", Number(|_, _| {})),
    ]
};

/// One event: what it counts, and what its records hold.
///
/// The arguments are the fields of perf_event_attr. By default it is hardware cycles (cpu-clock on
/// a machine that has no PMU), with sample_type PERIOD|TID, freq=1 and sample_id_all=1.
#[pyclass(name = "evsel", module = "perf", subclass)]
pub struct Evsel(Option<SharedEvsel>);

impl Evsel {
    pub fn of(state: SharedEvsel) -> Self {
        Self(Some(state))
    }

    pub fn state(&self) -> PyResult<&SharedEvsel> {
        self.0.as_ref().ok_or_else(|| PyValueError::new_err("evsel not initialized"))
    }

    fn get<T>(&self, get: impl FnOnce(&Attr) -> T) -> PyResult<T> {
        Ok(get(&self.state()?.lock().spec.attr))
    }

    fn set(&self, set: impl FnOnce(&mut Attr)) -> PyResult<()> {
        set(&mut self.state()?.lock().spec.attr);
        Ok(())
    }

    /// For a change that makes it another event, with another name and other fields.
    fn become_another(&self, set: impl FnOnce(&mut Attr)) -> PyResult<()> {
        let mut state = self.state()?.lock();
        let mut attr = state.spec.attr.clone();
        set(&mut attr);
        if attr != state.spec.attr {
            state.spec = EventSpec {
                group_position: state.spec.group_position,
                ..Catalog::new().describe(attr)
            };
            state.defaulted = false;
        }
        Ok(())
    }
}

#[pymethods]
impl Evsel {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self(None)
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __init__(
        &mut self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let refuse = |why: String| Err(PyTypeError::new_err(format!("evsel() {why}")));
        if args.len() > KEYWORDS.len() {
            return refuse(format!("takes at most {} arguments", KEYWORDS.len()));
        }
        let mut given: Vec<_> = args.iter().enumerate().collect();
        for (name, value) in kwargs.into_iter().flatten() {
            let name: String = name.extract()?;
            match KEYWORDS.iter().position(|(known, _)| *known == name) {
                Some(place) if place >= args.len() => given.push((place, value)),
                Some(_) => return refuse(format!("got multiple values for argument '{name}'")),
                None => return refuse(format!("got an unexpected keyword argument '{name}'")),
            }
        }
        let mut attr = Attr {
            sample_type: sample::PERIOD | sample::TID,
            flags: flag::FREQ | flag::SAMPLE_ID_ALL,
            ..Attr::default()
        };
        let mut defaulted = true;
        for (place, value) in given {
            let ((name, keyword), value) = (&KEYWORDS[place], value.extract::<u64>()?);
            let is_rate = matches!(*name, "sample_freq" | "sample_period");
            if is_rate && value != 0 && attr.sample_period != 0 {
                return Err(PyValueError::new_err("give sample_freq or sample_period, not both"));
            }
            defaulted &= !matches!(*name, "type" | "config");
            match keyword {
                Keyword::Number(set) => set(&mut attr, value),
                Keyword::Flag(bit) => attr.set(*bit, value != 0),
            }
        }
        let mut state = evlist::Evsel::new(Catalog::new().describe(attr));
        state.defaulted = defaulted;
        self.0 = Some(SharedEvsel::new(state));
        Ok(())
    }

    fn __repr__(&self) -> PyResult<String> {
        Ok(["evsel(", &self.state()?.lock().spec.name, ")"].concat())
    }

    /// Opens the event on each of `cpus` for each of `threads`.
    ///
    /// Without threads it sees every thread. Without cpus it follows its threads to any CPU, or
    /// opens on each online CPU. `inherit` replaces the constructor's; `group` is not used.
    #[pyo3(signature = (cpus=None, threads=None, group=0, inherit=0))]
    fn open(
        &self,
        py: Python<'_>,
        cpus: Option<&Bound<'_, CpuMap>>,
        threads: Option<&Bound<'_, ThreadMap>>,
        group: i32,
        inherit: i32,
    ) -> PyResult<()> {
        let _ = group;
        let threads = ids(threads)?.unwrap_or(vec![ANY]);
        let cpus = match ids(cpus)? {
            Some(cpus) => cpus,
            None if threads == [ANY] => CpuMap::online()?,
            None => vec![ANY],
        };
        let state = self.state()?;
        let open = || {
            let mut state = state.lock();
            state.place(&cpus, &threads);
            state.spec.attr.set(flag::INHERIT, inherit != 0);
            state.open(None, &script::restriction()?)
        };
        py.detach(open).map_err(raise)
    }

    /// The CPUs that it is opened on.
    fn cpus(&self, py: Python<'_>) -> PyResult<Py<CpuMap>> {
        let cpus = self.state()?.lock().cpus.clone();
        Py::new(py, CpuMap::of(py, cpus)?)
    }

    /// The threads that it is opened for.
    fn threads(&self, py: Python<'_>) -> PyResult<Py<ThreadMap>> {
        let threads = self.state()?.lock().threads.clone();
        Py::new(py, ThreadMap::of(py, threads)?)
    }

    /// Its name, as `-e` takes it.
    #[getter]
    fn name(&self) -> PyResult<String> {
        Ok(self.state()?.lock().spec.name.clone())
    }

    /// What it has counted on one CPU for one thread since the last read of that pair, unscaled.
    fn read(&self, cpu: i32, thread: i32) -> PyResult<CountsValues> {
        let mut state = self.state()?.lock();
        if !state.cpus.contains(&cpu) {
            return Err(PyTypeError::new_err(format!("CPU {cpu} is not part of evsel's CPUs")));
        } else if !state.threads.contains(&thread) {
            return Err(PyTypeError::new_err(format!(
                "Thread {thread} is not part of evsel's threads"
            )));
        }
        let it = state.read(cpu, thread).map_err(raise)?;
        Ok(CountsValues {
            val: it.value,
            ena: it.enabled,
            run: it.running,
            id: it.id,
            lost: it.lost,
        })
    }

    /// The ids by which its records name it.
    #[getter]
    fn ids(&self) -> PyResult<Vec<u64>> {
        Ok(self.state()?.lock().ids.clone())
    }

    /// The size of its perf_event_attr.
    #[getter]
    fn size(&self) -> PyResult<usize> {
        self.get(Attr::smallest_size)
    }

    /// Whether evlist.config() has this event carry the task and map records.
    #[getter]
    fn tracking(&self) -> PyResult<bool> {
        Ok(self.state()?.lock().tracking)
    }

    #[setter]
    fn set_tracking(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = value.is_truthy()?;
        self.state()?.lock().tracking = value;
        Ok(())
    }

    /// One of TYPE_*, or the number of a PMU.
    #[getter(r#type)]
    fn kind(&self) -> PyResult<u32> {
        self.get(|attr| attr.kind)
    }

    #[setter(r#type)]
    fn set_kind(&self, value: u32) -> PyResult<()> {
        self.become_another(|attr| attr.kind = value)
    }

    /// Which event of its type: one of COUNT_*, or the id of a tracepoint.
    #[getter]
    fn config(&self) -> PyResult<u64> {
        self.get(|attr| attr.config)
    }

    #[setter]
    fn set_config(&self, value: u64) -> PyResult<()> {
        self.become_another(|attr| attr.config = value)
    }

    /// Events for each sample or, with `freq`, samples for each second.
    #[getter]
    fn sample_period(&self) -> PyResult<u64> {
        self.get(|attr| attr.sample_period)
    }

    #[setter]
    fn set_sample_period(&self, value: u64) -> PyResult<()> {
        self.set(|attr| attr.sample_period = value)
    }

    /// Bits of SAMPLE_*.
    #[getter]
    fn sample_type(&self) -> PyResult<u64> {
        self.get(|attr| attr.sample_type)
    }

    #[setter]
    fn set_sample_type(&self, value: u64) -> PyResult<()> {
        self.set(|attr| attr.sample_type = value)
    }

    /// Bits of FORMAT_*.
    #[getter]
    fn read_format(&self) -> PyResult<u64> {
        self.get(|attr| attr.read_format)
    }

    #[setter]
    fn set_read_format(&self, value: u64) -> PyResult<()> {
        self.set(|attr| attr.read_format = value)
    }

    /// Samples for each wake-up or, with `watermark`, bytes.
    #[getter]
    fn wakeup_events(&self) -> PyResult<u32> {
        self.get(|attr| attr.wakeup)
    }

    #[setter]
    fn set_wakeup_events(&self, value: u32) -> PyResult<()> {
        self.set(|attr| attr.wakeup = value)
    }
}
