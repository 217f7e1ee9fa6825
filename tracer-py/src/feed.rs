//! A stream's records as Python objects, for `session` and `live`.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ptrace_live::internal::model::itrace::TraceError;
use ptrace_live::internal::model::perfdata::tool;
use ptrace_live::internal::model::record::{Body, Record, Sample, kind};
use ptrace_live::internal::model::wire::Cursor;
use ptrace_live::internal::note;
use ptrace_live::internal::resolve::{ResolveOptions, Resolver};
use ptrace_live::internal::session::evlist::{Evsel, SharedEvsel};
use ptrace_live::internal::sink::print::PrintOptions;
use ptrace_live::internal::stream::{Advance, Item, Stream};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::convert::raise;
use crate::interpreter::{self, GilCell};
use crate::records::{self, AttributeTable, Held, SampleEvent, ThreadContext, signed};

/// How many threads' contexts are kept at once.
const MAX_CONTEXTS: usize = 4096;

type Task = (Option<u32>, Option<u32>);

/// Turns a stream's items into objects.
pub struct Feed {
    resolver: Arc<GilCell<Resolver>>,
    /// From the `THREAD_MAP` record of `perf stat record`.
    pub counted_threads: Vec<i32>,
    /// By event; made when its first record comes.
    tables: Vec<Option<Arc<AttributeTable>>>,
    /// Emptied whenever the machine changes.
    contexts: FxHashMap<Task, Arc<ThreadContext>>,
    /// The one of them that was used last: samples come in runs from one thread.
    latest: Option<(Task, Arc<ThreadContext>)>,
    /// The last two samples. One is used again if the script has let go of it, which a loop's
    /// variable does only after the next has been made.
    spares: [Option<Py<SampleEvent>>; 2],
    /// How many stretches of an instruction trace are missing, and why the first is.
    trace_errors: Option<(u64, String)>,
}

impl Feed {
    pub fn new(stream: &Stream, options: &PrintOptions) -> anyhow::Result<Self> {
        let mut resolver =
            Resolver::new(ResolveOptions { symbolizes: true, ..options.resolve_options() });
        resolver.begin(stream.header())?;
        let (counted_threads, tables, contexts, spares) = Default::default();
        Ok(Self {
            resolver: Arc::new(GilCell::new(resolver)),
            counted_threads,
            tables,
            contexts,
            spares,
            latest: None,
            trace_errors: None,
        })
    }

    /// Goes to the next selected record of the batch that `wants` has something for. Returns that
    /// and the record's object, or `None` once the batch is used up.
    #[inline]
    pub fn next<'py, T>(
        &mut self,
        py: Python<'py>,
        stream: &mut Stream,
        wants: impl Fn(&Record<'_>) -> Option<T>,
    ) -> PyResult<Option<(T, Bound<'py, PyAny>)>> {
        while stream.advance_buffered().map_err(raise)? {
            let item = stream.item();
            let kind = item.record.kind();
            if kind != kind::SAMPLE {
                self.observe(py, &item)?;
            }
            if item.selected
                && let Some(wanted) = wants(&item.record)
            {
                let object = if kind == kind::SAMPLE {
                    self.sample(py, &item)
                } else {
                    self.other(py, &item)
                };
                if let Some(object) = object? {
                    return Ok(Some((wanted, object)));
                }
            }
        }
        Ok(None)
    }

    /// Says on stderr what the script has not been given.
    pub fn warn(&self, py: Python<'_>) -> PyResult<()> {
        self.resolver.write(py)?.finish();
        if let Some((count, first)) = &self.trace_errors {
            note!("ptrace-live: gaps in the instruction trace: {count}; the first is {first:?}");
        }
        Ok(())
    }

    /// Samples that outlive the feed open again the binaries that they need.
    pub fn close(self, py: Python<'_>) -> PyResult<()> {
        self.resolver.write(py)?.close_files();
        Ok(())
    }

    fn observe(&mut self, py: Python<'_>, item: &Item<'_>) -> PyResult<()> {
        self.resolver.write(py)?.observe(item);
        if let Some(error) = TraceError::of(&item.record).filter(|_| item.selected) {
            self.trace_errors.get_or_insert_with(|| (0, error.message.into())).0 += 1;
        }
        if item.record.kind() == tool::THREAD_MAP {
            // After the count, each thread has an id of 8 bytes and a name of 16.
            let entries = item.record.payload().get(8..).unwrap_or_default().chunks_exact(24);
            self.counted_threads = entries.map(|entry| signed(Cursor::new(entry).u32())).collect();
        }
        if !matches!(item.record.body(), Body::Switch(_) | Body::Other) {
            self.contexts.clear();
            self.latest = None;
        }
        Ok(())
    }

    /// The plan and the context of a record.
    #[inline]
    fn parts(
        &mut self,
        py: Python<'_>,
        item: &Item<'_>,
        task: Task,
    ) -> PyResult<(&Arc<AttributeTable>, &Arc<ThreadContext>)> {
        let event = item.record.event();
        if self.tables.len() <= event.index {
            self.tables.resize(event.index + 1, None);
        }
        let plan = &mut self.tables[event.index];
        plan.take_if(|plan| !Arc::ptr_eq(&plan.event, event));
        let plan = match plan {
            Some(plan) => plan,
            None => plan.insert(AttributeTable::new(
                py,
                Arc::clone(event),
                SharedEvsel::new(Evsel::describing(event)),
            )?),
        };
        self.latest.take_if(|(latest, _)| *latest != task);
        let (_, context) = self.latest.get_or_insert_with(|| {
            if self.contexts.len() > MAX_CONTEXTS {
                self.contexts.clear();
            }
            let new = || Arc::new(ThreadContext::new(py, &self.resolver, item));
            (task, Arc::clone(self.contexts.entry(task).or_insert_with(new)))
        });
        Ok((plan, context))
    }

    fn held(&mut self, py: Python<'_>, item: &Item<'_>) -> PyResult<Held> {
        let (plan, context) = self.parts(py, item, item.record.task())?;
        Ok(Held {
            bytes: item.record.bytes().into(),
            plan: Arc::clone(plan),
            context: Some(Arc::clone(context)),
        })
    }

    /// `None` for a record that is too short for its class.
    fn other<'py>(
        &mut self,
        py: Python<'py>,
        item: &Item<'_>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(records::wrap(py, self.held(py, item)?)?.map(|object| object.into_bound(py)))
    }

    #[inline]
    fn sample<'py>(
        &mut self,
        py: Python<'py>,
        item: &Item<'_>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let mut spares = self.spares.iter().flatten().map(|spare| spare.bind(py));
        let Some(object) = spares.find(|spare| interpreter::is_only_reference(spare)).cloned()
        else {
            let object = SampleEvent::of(py, self.held(py, item)?)?;
            self.spares.swap(0, 1);
            self.spares[0] = Some(object.clone_ref(py));
            return Ok(Some(object.into_bound(py).into_any()));
        };
        let mut held = object.as_super().get().0.write(py)?;
        let sample = Sample::new(item.record.bytes(), item.record.event());
        let (plan, context) = self.parts(py, item, (sample.pid(), sample.tid()))?;
        if !Arc::ptr_eq(&held.plan, plan) {
            held.plan = Arc::clone(plan);
        }
        if !held.context.as_ref().is_some_and(|old| Arc::ptr_eq(old, context)) {
            held.context = Some(Arc::clone(context));
        }
        held.bytes.clear();
        held.bytes.extend_from_slice(sample.bytes());
        drop(held);
        Ok(Some(object.into_any()))
    }
}

/// Fetches a stream's next batch without the interpreter's lock, then lets signal handlers and
/// waiting threads at `cell`. The inner result is the stream's: false at its end.
pub fn refill<T>(
    py: Python<'_>,
    cell: &GilCell<T>,
    stream: impl FnOnce(&mut T) -> Option<&mut Stream>,
) -> PyResult<anyhow::Result<bool>> {
    let mut state = cell.wait(py)?;
    let Some(stream) = stream(&mut state) else { return Ok(Ok(false)) };
    let step = py.detach(|| stream.refill());
    drop(state);
    cell.give_way(py);
    if step.is_ok() {
        py.check_signals()?;
    }
    Ok(step.map(|step| step != Some(Advance::End)))
}

/// Does work that may block for ever on another thread, so that Ctrl-C can abandon it.
pub fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(Duration::from_millis(50))) {
            Ok(outcome) => return Ok(outcome),
            Err(mpsc::RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(error) => return Err(PyRuntimeError::new_err(error.to_string())),
        }
    }
}
