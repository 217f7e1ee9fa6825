//! Reads on a thread of its own, a few batches ahead of the stream.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::Reader;
use crate::record::Header;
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

pub(super) struct Ahead {
    header: Arc<Header>,
    late: u64,
    filled: Receiver<Filled>,
    spent: Vec<Batch>,
    /// The thread ends when it can get no more batches.
    thread: Option<(Sender<Vec<Batch>>, JoinHandle<()>)>,
}

impl Ahead {
    pub fn new(mut reader: Reader) -> Result<Self> {
        reader.scans_ahead = true;
        let header = Arc::clone(reader.header());
        let ((out, filled), (spent, empty)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            let first = vec![Batch::default(); 2 * SET];
            for mut batch in std::iter::once(first).chain(empty).flatten() {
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
        let thread = Some((spent, thread.context("cannot start a thread")?));
        Ok(Self { header, late: 0, filled, spent: Vec::new(), thread })
    }
}

impl Source for Ahead {
    fn header(&self) -> &Arc<Header> {
        &self.header
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        let filled = self.filled.recv().context("the thread that reads the recording is gone")?;
        (self.header, self.late) = (filled.header, filled.late);
        self.spent.push(std::mem::replace(batch, filled.batch));
        if let (Some((empty, _)), SET) = (&self.thread, self.spent.len()) {
            // After the last batch, the thread has no use for more.
            let _ = empty.send(std::mem::take(&mut self.spent));
        }
        filled.flow
    }

    fn report(&self, totals: &mut Totals) {
        totals.late += self.late;
    }
}

impl Drop for Ahead {
    /// Waits for the reader to erase its progress line.
    fn drop(&mut self) {
        if let Some((empty, thread)) = self.thread.take() {
            drop(empty);
            let _ = thread.join();
        }
    }
}
