//! `evsel.read` and `perf.counts_values`.

use std::time::{Duration, Instant};

use ptrace_live::internal::count::counters::Reading;
use pyo3::exceptions::{PyIndexError, PyOSError, PyTypeError};
use pyo3::prelude::*;

use crate::convert::failed;
use crate::opened::{Descriptor, EventState};

/// A descriptor's last reading, and for how much wall time it has been enabled since.
#[derive(Default)]
pub struct Baseline {
    reading: Reading,
    banked: Duration,
    enabled_at: Option<Instant>,
}

impl Baseline {
    pub fn new(enabled: bool) -> Self {
        Self { enabled_at: enabled.then(Instant::now), ..Self::default() }
    }

    pub fn set_enabled(&mut self, enabled: bool) {
        *self = Self { reading: self.reading, banked: self.wall_time(), ..Self::new(enabled) };
    }

    pub(super) fn wall_time(&self) -> Duration {
        self.banked + self.enabled_at.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// The place of the descriptor for a CPU and a thread that the event has.
pub(super) fn place_of(state: &EventState, cpu: i32, tid: i32) -> PyResult<usize> {
    let place = state.descriptors.iter().position(|open| (open.cpu, open.tid) == (cpu, tid));
    let closed = || format!("{} is not open: call open() first", state.spec.name);
    place.ok_or_else(|| PyOSError::new_err((libc::EBADF, closed())))
}

/// The reading now, and what it adds to the last.
pub(super) fn peek(state: &EventState, open: &Descriptor) -> PyResult<(Reading, Reading)> {
    let (name, last) = (&state.spec.name, open.baseline.reading);
    let now = Reading::of(&open.event, open.read_format)
        .map_err(failed(&format!("cannot read {name}")))?
        .ok_or_else(|| PyOSError::new_err((libc::EIO, format!("{name} has lost its PMU"))))?;
    let now = match &open.stopwatch {
        Some(stopwatch) => {
            let value = stopwatch.nanoseconds().map_err(failed(&format!("cannot read {name}")))?;
            let enabled = last.enabled + open.baseline.wall_time().as_nanos() as u64;
            Reading { value, enabled, running: enabled, ..now }
        }
        None => now,
    };
    Ok((now, now.since(last, state.spec.measure.snapshot)))
}

pub fn read(state: &mut EventState, cpu: i32, tid: i32) -> PyResult<CountsValues> {
    if !state.cpus.contains(&cpu) {
        return Err(PyTypeError::new_err(format!("CPU {cpu} is not part of evsel's CPUs")));
    }
    if !state.threads.contains(&tid) {
        return Err(PyTypeError::new_err(format!("Thread {tid} is not part of evsel's threads")));
    }
    let place = place_of(state, cpu, tid)?;
    let (reading, added) = peek(state, &state.descriptors[place])?;
    let baseline = &mut state.descriptors[place].baseline;
    *baseline = Baseline { reading, ..Baseline::new(baseline.enabled_at.is_some()) };
    let Reading { value: val, enabled: ena, running: run, id, lost } = added;
    Ok(CountsValues { val, ena, run, id, lost })
}

/// What a counter has added: its value, and the nanoseconds that it was enabled and running.
#[pyclass(name = "counts_values", module = "perf", get_all, set_all)]
#[derive(Default)]
pub struct CountsValues {
    val: u64,
    ena: u64,
    run: u64,
    id: u64,
    lost: u64,
}

#[pymethods]
impl CountsValues {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// [val, ena, run, id, lost]. A shorter list sets the first ones and clears the rest.
    #[getter]
    fn values(&self) -> [u64; 5] {
        [self.val, self.ena, self.run, self.id, self.lost]
    }

    #[setter]
    fn set_values(&mut self, values: Vec<u64>) -> PyResult<()> {
        let mut all = [0; 5];
        let given = all.get_mut(..values.len());
        given.ok_or_else(|| PyIndexError::new_err("there are 5 values"))?.copy_from_slice(&values);
        [self.val, self.ena, self.run, self.id, self.lost] = all;
        Ok(())
    }

    fn __repr__(&self) -> String {
        let Self { val, ena, run, id, lost } = self;
        format!("counts_values(val={val}, ena={ena}, run={run}, id={id}, lost={lost})")
    }
}
