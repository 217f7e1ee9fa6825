//! Joins the call chains that Linux 6.19 can put off. A sample then ends in a cookie, and its part in
//! user space follows in a record of its own once the task leaves the kernel.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::model::record::attr::flag;
use crate::model::record::{Header, Record, Sample, context, kind};
use crate::model::wire::Cursor;
use crate::stream::{Batch, Flow, Key, Source, Totals};

/// How much may wait behind a sample. Past that, it goes on without its part.
const MAX_HELD: usize = 256 << 20;

struct Held {
    key: Key,
    bytes: Vec<u8>,
    /// The thread and the cookie that it waits for.
    awaited: Option<(u32, u64)>,
}

struct Deferred {
    source: Box<dyn Source>,
    input: Batch,
    held: VecDeque<Held>,
    size: usize,
    /// How many have left `held`, and by what they wait for, the numbers of those that are in it.
    gone: usize,
    waiting: FxHashMap<(u32, u64), Vec<usize>>,
}

pub fn join(source: Box<dyn Source>) -> Box<dyn Source> {
    if !source.header().events.iter().any(|event| event.attr.has(flag::DEFER_CALLCHAIN)) {
        return source;
    }
    let (input, held, size, gone, waiting) = Default::default();
    Box::new(Deferred { source, input, held, size, gone, waiting })
}

fn awaited(sample: &Sample<'_>) -> Option<(u32, u64)> {
    let mut words = sample.callchain()?.iter().rev();
    let (cookie, _) = (words.next()?, words.next().filter(|&word| word == context::USER_DEFERRED)?);
    Some((sample.tid().unwrap_or(0), cookie))
}

fn joined(sample: &Sample<'_>, frames: &[u8]) -> Option<Vec<u8>> {
    let (bytes, chain) = (sample.bytes(), sample.callchain()?.bytes());
    let at = chain.as_ptr().addr() - bytes.as_ptr().addr();
    let count = ((chain.len() + frames.len()) as u64 / 8 - 1).to_le_bytes();
    let marker = context::USER.to_le_bytes();
    let mut whole = [
        &bytes[..at - 8],
        &count,
        &chain[..chain.len() - 16],
        &marker,
        frames,
        &bytes[at + chain.len()..],
    ]
    .concat();
    let len = u16::try_from(whole.len()).ok()?;
    whole[6..8].copy_from_slice(&len.to_le_bytes());
    Some(whole)
}

impl Deferred {
    fn complete(&mut self, record: &Record<'_>, header: &Header) -> Option<()> {
        let mut fields = Cursor::new(record.payload());
        let (cookie, frames) = (fields.u64()?, fields.u64().and_then(|count| fields.words(count))?);
        for number in self.waiting.remove(&(record.sample_id().tid.unwrap_or(0), cookie))? {
            let held = &mut self.held[number - self.gone];
            let whole = joined(
                &Sample::new(&held.bytes, &header.events[usize::from(held.key.event)]),
                frames.bytes(),
            );
            self.size += whole.as_ref().map_or(held.bytes.len(), Vec::len);
            self.size -= held.bytes.len();
            (held.bytes, held.awaited) = (whole.unwrap_or(std::mem::take(&mut held.bytes)), None);
        }
        Some(())
    }
}

impl Source for Deferred {
    fn header(&self) -> &Arc<Header> {
        self.source.header()
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        let mut input = std::mem::take(&mut self.input);
        input.clear();
        let (flow, header) = (self.source.fill(&mut input), Arc::clone(self.source.header()));
        for (at, (key, bytes)) in input.iter().enumerate() {
            let record = input.record(at, &header);
            if record.kind() == kind::CALLCHAIN_DEFERRED {
                self.complete(&record, &header);
                continue;
            }
            let awaited = record.sample().as_ref().and_then(awaited);
            awaited.into_iter().for_each(|it| {
                self.waiting.entry(it).or_default().push(self.gone + self.held.len())
            });
            self.size += bytes.len();
            self.held.push_back(Held { key, bytes: bytes.into(), awaited });
        }
        let is_over = !matches!(flow, Ok(Flow::More | Flow::Pause));
        while let Some(held) =
            self.held.pop_front_if(|it| it.awaited.is_none() || is_over || self.size > MAX_HELD)
        {
            if let Some(awaited) = held.awaited {
                let others = self
                    .waiting
                    .remove(&awaited)
                    .into_iter()
                    .flatten()
                    .filter(|&it| it > self.gone);
                others.for_each(|number| self.held[number - self.gone - 1].awaited = None);
            }
            (self.size, self.gone) = (self.size - held.bytes.len(), self.gone + 1);
            batch.push(held.key, &held.bytes);
        }
        self.input = input;
        flow
    }

    fn report(&self, totals: &mut Totals) {
        self.source.report(totals);
    }
}
