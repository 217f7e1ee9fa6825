//! Reads on a thread of its own, a few batches ahead of the stream.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::Reader;
use crate::record::Header;
use crate::stream::{Batch, Flow, Source, Totals};

/// How many batches may wait.
const DEPTH: usize = 8;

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
    /// The thread ends when nobody receives.
    thread: Option<(Receiver<Filled>, JoinHandle<()>)>,
    spent: Sender<Batch>,
}

impl Ahead {
    pub fn new(mut reader: Reader) -> Result<Self> {
        let header = Arc::clone(reader.header());
        let ((out, filled), (spent, empty)) = (mpsc::sync_channel(DEPTH), mpsc::channel());
        let work = move || {
            loop {
                let (mut batch, mut totals) =
                    (empty.try_recv().unwrap_or_default(), Totals::default());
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
        let thread = Some((filled, thread.context("cannot start a thread")?));
        Ok(Self { header, late: 0, thread, spent })
    }
}

impl Source for Ahead {
    fn header(&self) -> &Arc<Header> {
        &self.header
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        let filled = self.thread.as_ref().and_then(|(filled, _)| filled.recv().ok());
        let filled = filled.context("the thread that reads the recording is gone")?;
        (self.header, self.late) = (filled.header, filled.late);
        // After the last batch, the thread has no use for another.
        let _ = self.spent.send(std::mem::replace(batch, filled.batch));
        filled.flow
    }

    fn report(&self, totals: &mut Totals) {
        totals.late += self.late;
    }
}

impl Drop for Ahead {
    /// Waits for the reader to erase its progress line.
    fn drop(&mut self) {
        if let Some((filled, thread)) = self.thread.take() {
            drop(filled);
            let _ = thread.join();
        }
    }
}
