//! The samples of `perf record --off-cpu`, from perf 6.16.
//!
//! Such a sample's own fields tell of the task that left the CPU as the sleeper came back. The
//! sleeper's ids, its time off the CPU, its call chain and its cgroup are in the raw data. This
//! makes ordinary samples of them, as earlier perfs wrote.

use std::sync::Arc;

use super::endian::Endian;
use crate::model::record::attr::sample::{
    CALLCHAIN, CGROUP, CPU, ID, IDENTIFIER, IP, PERIOD, RAW, TID, TIME,
};
use crate::model::record::attr::software;
use crate::model::record::{Attr, Event, Header, Record, Sample, UNKNOWN, context, kind, misc};
use crate::stream::Batch;
use crate::stream::machine::{Machine, Tasks};

/// All that perf lets the event sample.
const FIELDS: u64 = IDENTIFIER | IP | TID | TIME | ID | CPU | PERIOD | CALLCHAIN | RAW | CGROUP;

fn is_packed(event: &Event) -> bool {
    let attr = &event.attr;
    event.name == "offcpu-time"
        && attr.is_software(software::BPF_OUTPUT)
        && attr.samples(RAW)
        && attr.sample_type & !FIELDS == 0
}

#[derive(Default)]
pub(super) struct Unpacker {
    /// The file's own header, if it has such an event.
    packed: Option<Header>,
    input: Batch,
    /// Only its tasks are kept.
    machine: Machine,
    /// How many samples were too short.
    pub left_out: u64,
}

impl Unpacker {
    /// Takes the file's header, and gives that of the unpacked samples.
    pub fn header(&mut self, mut header: Header) -> Header {
        self.packed = header.events.iter().any(|event| is_packed(event)).then(|| header.clone());
        for event in header.events.iter_mut().filter(|event| is_packed(event)) {
            let sample_type = event.attr.sample_type & !RAW | PERIOD | CALLCHAIN;
            let attr = Attr { sample_type, ..event.attr.clone() };
            let mut unpacked = Event::new(event.index, event.name.clone(), attr);
            (unpacked.ids, unpacked.leader) = (event.ids.clone(), event.leader);
            *event = Arc::new(unpacked);
        }
        header
    }

    /// Takes every batch, in time order. `endian` is that of the file.
    pub fn unpack(&mut self, batch: &mut Batch, endian: Endian) {
        let Some(header) = &self.packed else { return };
        std::mem::swap(batch, &mut self.input);
        batch.clear();
        for (key, bytes) in self.input.iter() {
            let record = Record::new(bytes, &header.events[usize::from(key.event)], key.time);
            if matches!(record.kind(), kind::COMM | kind::FORK | kind::EXIT) {
                self.machine.apply(&record);
            }
            let sample = record.sample().filter(|sample| is_packed(sample.event()));
            match sample.map(|sample| unpacked(&sample, endian, &self.machine.tasks)) {
                None => batch.push(key, bytes),
                Some(Some(sample)) => batch.push(key, &sample),
                Some(None) => self.left_out += 1,
            }
        }
    }
}

/// `None` if the raw data is too short.
fn unpacked(sample: &Sample<'_>, endian: Endian, tasks: &Tasks) -> Option<Vec<u8>> {
    let mut raw = endian.at(sample.raw()?, 0);
    let (pid, tid) = in_order(raw.u32()?, raw.u32()?, tasks);
    let (period, depth) = (raw.u64()?, raw.u64()?);
    let chain: Vec<u64> = (0..depth).map(|_| raw.u64()).collect::<Option<_>>()?;
    let cgroup = raw.u64()?;
    let ip = chain.iter().copied().find(|&address| address < context::FIRST);

    let attr = &sample.event().attr;
    let fixed = [
        (IDENTIFIER, sample.id()),
        (IP, ip),
        (TID, Some(u64::from(pid) | u64::from(tid) << 32)),
        (TIME, sample.time()),
        (ID, sample.id()),
        (CPU, Some(sample.cpu().unwrap_or(UNKNOWN).into())),
    ];
    let fixed = fixed.into_iter().filter(|&(bit, _)| attr.samples(bit));
    let mut words = vec![0];
    words.extend(fixed.map(|(_, word)| word.unwrap_or(0)));
    words.extend([period, depth].into_iter().chain(chain));
    words.extend(attr.samples(CGROUP).then_some(cgroup));
    let size = u16::try_from(8 * words.len()).ok()?;
    words[0] = u64::from(kind::SAMPLE) | u64::from(misc::USER) << 32 | u64::from(size) << 48;
    Some(words.into_iter().flat_map(u64::to_le_bytes).collect())
}

/// The pid and the tid. perf's eBPF program has written them the other way round from perf itself,
/// so the recording's own tasks decide.
fn in_order(first: u32, second: u32, tasks: &Tasks) -> (u32, u32) {
    let is_thread = tasks.thread(first).map_or(tasks.knows_process(second), |it| it.pid == second);
    if is_thread { (second, first) } else { (first, second) }
}
