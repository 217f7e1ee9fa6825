//! The sink's end of the queue that the drain thread fills.

use std::sync::{Arc, mpsc as blocking};

use anyhow::{Result, bail};
use tokio::sync::mpsc;

use super::control::Message;
use crate::model::record::Header;
use crate::stream::{Batch, Flow, Source, Totals};

pub struct LiveSource {
    pub header: Arc<Header>,
    pub queue: mpsc::Receiver<Message>,
    pub spent: blocking::Sender<Batch>,
    pub totals: Totals,
}

impl Source for LiveSource {
    fn header(&self) -> &Arc<Header> {
        &self.header
    }

    fn fill(&mut self, out: &mut Batch) -> Result<Flow> {
        match self.queue.blocking_recv() {
            Some(Message::Records { batch, late }) => {
                self.totals.late = late;
                let _ = self.spent.send(std::mem::replace(out, batch));
                Ok(if self.queue.is_empty() { Flow::Pause } else { Flow::More })
            }
            Some(Message::End(totals)) => {
                self.totals = totals;
                Ok(Flow::End)
            }
            Some(Message::Failed(error)) => Err(error),
            None => bail!("the thread that reads the rings has ended"),
        }
    }

    fn report(&self, totals: &mut Totals) {
        (totals.late, totals.ended) = (self.totals.late, self.totals.ended);
        totals.unpaired += self.totals.unpaired;
        totals.lost_by_event.clone_from(&self.totals.lost_by_event);
    }
}
