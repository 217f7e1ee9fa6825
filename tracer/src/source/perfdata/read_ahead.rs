//! Reads on a thread of its own, a few batches ahead of the stream.
//!
//! A script may fork, and its child has no such thread. A file gives the same batches each time, so
//! a child that goes on reading opens it again and skips those that were taken.

use std::process;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::Reader;
use crate::model::record::Header;
use crate::stream::{Batch, Flow, Source, Totals};

/// Spent batches go back this many at a time, as waking a thread is dear. There are two such sets.
const SET: usize = 4;

/// One call of [`Source::fill`], and the reader's state after it.
struct Filled {
    batch: Batch,
    flow: Result<Flow>,
    header: Arc<Header>,
    late: u64,
}

struct Worker {
    process: u32,
    filled: Receiver<Filled>,
    /// The thread ends when it can get no more batches.
    empty: Sender<Vec<Batch>>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn start(mut reader: Reader, skipped: u64) -> Result<Self> {
        reader.scans_ahead = true;
        let ((out, filled), (empty, spent)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            let mut first = vec![Batch::default(); 2 * SET];
            for _ in 0..skipped {
                // These succeeded when they were taken.
                let _ = reader.fill(&mut first[0]);
                first[0].clear();
            }
            for mut batch in std::iter::once(first).chain(spent).flatten() {
                let mut totals = Totals::default();
                let flow = reader.fill(&mut batch);
                reader.report(&mut totals);
                let (last, header) =
                    (!matches!(flow, Ok(Flow::More | Flow::Pause)), reader.header());
                let filled = Filled { batch, flow, header: Arc::clone(header), late: totals.late };
                if out.send(filled).is_err() || last {
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("reader".into()).spawn(work);
        let thread = thread.context("cannot start a thread")?;
        Ok(Self { process: process::id(), filled, empty, thread })
    }
}

pub(crate) struct ReadAhead {
    header: Arc<Header>,
    late: u64,
    /// The thread starts with the first batch that is asked for, and ends with the last.
    unstarted: Option<Reader>,
    worker: Option<Worker>,
    reopen: Box<dyn Fn() -> Result<Reader> + Send>,
    taken: u64,
    spent: Vec<Batch>,
}

impl ReadAhead {
    /// `reopen` makes a reader that is as `reader` is now.
    pub fn new(reader: Reader, reopen: impl Fn() -> Result<Reader> + Send + 'static) -> Self {
        Self {
            header: Arc::clone(reader.header()),
            late: 0,
            unstarted: Some(reader),
            worker: None,
            reopen: Box::new(reopen),
            taken: 0,
            spent: Vec::new(),
        }
    }

    /// In the child of a fork. The thread may have held the channels' locks, so they are not touched.
    fn forget_foreign_worker(&mut self) {
        std::mem::forget(self.worker.take_if(|worker| worker.process != process::id()));
    }

    /// Waits for the reader to close its files and erase its progress line.
    fn end_worker(&mut self) {
        self.forget_foreign_worker();
        if let Some(Worker { empty, thread, .. }) = self.worker.take() {
            drop(empty);
            let _ = thread.join();
        }
    }
}

impl Source for ReadAhead {
    fn header(&self) -> &Arc<Header> {
        &self.header
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        self.forget_foreign_worker();
        let worker = match &mut self.worker {
            Some(worker) => worker,
            none => {
                let reader = self.unstarted.take().map_or_else(&self.reopen, Ok)?;
                none.insert(Worker::start(reader, self.taken)?)
            }
        };
        let filled = worker.filled.recv().context("the thread that reads the recording is gone")?;
        (self.header, self.late, self.taken) = (filled.header, filled.late, self.taken + 1);
        self.spent.push(std::mem::replace(batch, filled.batch));
        if !matches!(filled.flow, Ok(Flow::More | Flow::Pause)) {
            self.end_worker();
        } else if self.spent.len() == SET {
            // Once it has read the last batch, the thread has no use for more.
            let _ = worker.empty.send(std::mem::take(&mut self.spent));
        }
        filled.flow
    }

    fn report(&self, totals: &mut Totals) {
        totals.late += self.late;
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.end_worker();
    }
}
