//! The live source on plain memory. [`Trace`] stands in for the kernel: it writes records into
//! rings that are files, and answers for the events' counts of loss.

mod copying;
mod lifetime;
mod losses;
mod routing;
mod tasks;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;

use super::drain::Drain;
use super::hotplug::Hotplug;
use super::native::{Group, NativeEvents, Reach};
use super::plan::TracePlan;
use super::rings::{CpuRing, RingKind, Rings};
use super::route::Route;
use super::setup::Setup;
use super::{Command, Request, events};
use crate::event::EventSpec;
use crate::model::record::{
    Body, CommChange, Engine, Event, FileId, Loss, LossReason, Mmap, Origin, Record, RecordWriter,
    SampleParts, TaskChange, kind,
};
use crate::query::Selection;
use crate::stream::Batch;
use crate::sys::perf_event::PerfEvent;
use crate::sys::ring::Ring;
use crate::tracee::Targets;

/// Where `data_head` and `data_tail` are in a ring's first page.
const HEAD: u64 = 1024;
const TAIL: u64 = 1032;

/// The kernel's ids of the sampled event, of a second copy of it, and of the task records.
const FIRST: u64 = 11;
const SECOND: u64 = 12;
const TASKS: u64 = 13;

/// Two rings of samples and two of task records, for CPUs 0 and 1.
const RINGS: [(RingKind, u32); 4] = [
    (RingKind::Native, 0),
    (RingKind::Native, 1),
    (RingKind::SideBand, 0),
    (RingKind::SideBand, 1),
];

/// What a record of the stream says, with its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    Sample(u64),
    Lost(u64, LossReason, Option<u64>),
    Detached(u64, u32),
    Exec(u64),
    Map(u64),
    Fork(u64),
    Exit(u64),
}

struct Trace {
    drain: Drain,
    rings: Vec<File>,
    /// What is sent here is what a read of the event `FIRST` on CPU 0 gives.
    counts: UnixDatagram,
}

fn page() -> u64 {
    rustix::param::page_size() as u64
}

/// A command's trace, as that does not begin with a snapshot of /proc.
fn request(selection: Selection) -> Request {
    let command = Some(Command { words: vec!["true".into()], is_target: true });
    Request { selection, command, engine: Some(Engine::Perf), ..Request::default() }
}

fn of_process(pid: u32, follow: bool) -> Request {
    request(Selection { pids: vec![pid], follow, ..Selection::default() })
}

impl Trace {
    fn new() -> Self {
        Self::with(of_process(std::process::id(), false), |_| {})
    }

    fn with(request: Request, change: impl FnOnce(&mut Setup)) -> Self {
        let attr = events::common_attr(&[]);
        let spec = EventSpec { name: "cpu-clock".into(), attr, ..EventSpec::default() };
        let plan = TracePlan::new(&request, std::slice::from_ref(&spec), &[Route::Native]).unwrap();
        let (members, ring) = (vec![(0, spec)], RingKind::Native);
        let groups = vec![Group { members, reach: Reach::Threads, ring, cpus: Vec::new() }];

        let mut rings = Rings::new(&[], &[0, 1], None).unwrap();
        let files = RINGS.map(|(kind, cpu)| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(2 * page()).unwrap();
            let owner = PerfEvent::fake(file.try_clone().unwrap().into());
            rings.all.push(CpuRing::new(kind, cpu, Ring::map(&file, 1).unwrap(), owner));
            file
        });

        let mut natives = NativeEvents::default();
        let [counts, _] = [FIRST, SECOND].map(|id| {
            let (kernel, event) = UnixDatagram::pair().unwrap();
            event.set_nonblocking(true).unwrap();
            natives.add_fake(PerfEvent::fake(OwnedFd::from(event)), id);
            kernel
        });
        natives.events.insert(TASKS, 1);

        let mut setup = Setup {
            targets: Targets::find(&request.selection, false).unwrap(),
            request,
            plan,
            groups,
            natives,
            programs: None,
            rings,
            hotplug: Hotplug::new(),
            notes: Vec::new(),
        };
        change(&mut setup);
        Self { drain: Drain::start(setup).unwrap(), rings: files.into(), counts }
    }

    /// Appends a record as the kernel does, around the ring's end if need be.
    fn write(&self, id: u64, origin: Origin, record: impl FnOnce(RecordWriter<'_>)) {
        let (index, kind) =
            if id == TASKS { (1, RingKind::SideBand) } else { (0, RingKind::Native) };
        let mut event = Event::clone(&self.drain.setup().plan.header.events[index]);
        event.ids = vec![id];
        let mut bytes = Vec::new();
        record(RecordWriter::new(&mut bytes, &event, origin));

        let ring = &self.rings[RINGS.iter().position(|&it| it == (kind, origin.cpu)).unwrap()];
        let [head, tail] = [HEAD, TAIL].map(|at| {
            let mut word = [0; 8];
            ring.read_exact_at(&mut word, at).unwrap();
            u64::from_ne_bytes(word)
        });
        let end = head + bytes.len() as u64;
        assert!(end - tail <= page(), "the ring is full");
        for (at, word) in (head..).step_by(8).zip(bytes.chunks(8)) {
            ring.write_all_at(word, page() + at % page()).unwrap();
        }
        ring.write_all_at(&end.to_ne_bytes(), HEAD).unwrap();
    }

    fn sample_of(&self, id: u64, tid: u32, cpu: u32, time: u64) {
        let parts = SampleParts { ip: !time, ..SampleParts::default() };
        self.write(id, origin(tid, cpu, time), |record| record.sample(&parts));
    }

    fn sample(&self, cpu: u32, time: u64) {
        self.sample_of(FIRST, 7, cpu, time);
    }

    /// The `LOST` record that the kernel puts before the first record after a gap.
    fn lost(&self, id: u64, cpu: u32, time: u64, count: u64) {
        let loss = Loss { count: Some(count), reason: LossReason::RingFull };
        self.write(id, origin(7, cpu, time), |record| record.lost(loss));
    }

    /// Answers the next read of the event `FIRST` with this much loss.
    fn count_lost(&self, total: u64) {
        self.counts.send([0, FIRST, total].map(u64::to_le_bytes).as_flattened()).unwrap();
    }

    fn exec(&self, pid: u32, cpu: u32, time: u64) {
        let comm = CommChange { pid, tid: pid, name: b"new", exec: true };
        self.write(TASKS, origin(pid, cpu, time), |record| record.comm(&comm));
    }

    fn map(&self, pid: u32, cpu: u32, time: u64) {
        let (file, path) = (FileId::Unknown, b"/new");
        let map = Mmap { pid, tid: pid, start: 0, len: 1, pgoff: 0, file, prot: 5, flags: 0, path };
        self.write(TASKS, origin(pid, cpu, time), |record| record.mmap(&map));
    }

    fn fork(&self, parent: u32, pid: u32, time: u64) {
        let task = TaskChange { pid, tid: pid, ppid: parent, ptid: parent, time };
        self.write(TASKS, origin(parent, 0, time), |record| record.task(kind::FORK, &task));
    }

    fn exit(&self, pid: u32, cpu: u32, time: u64) {
        let task = TaskChange { pid, tid: pid, ppid: 1, ptid: 1, time };
        self.write(TASKS, origin(pid, cpu, time), |record| record.task(kind::EXIT, &task));
    }

    /// What `look` makes of each record that the stream has ready.
    fn records<T>(&mut self, look: impl Fn(Record<'_>) -> T) -> Vec<T> {
        let (mut found, mut more) = (Vec::new(), true);
        while more {
            let mut batch = Batch::default();
            more = self.drain.fill(&mut batch);
            let header = &self.drain.setup().plan.header;
            found.extend((0..batch.len()).map(|at| look(batch.record(at, header))));
        }
        found
    }

    fn read(&mut self) -> Vec<Seen> {
        self.records(|record| match (record.body(), record.time()) {
            (Body::Sample(_), time) => Seen::Sample(time),
            (Body::Lost(Loss { reason: LossReason::Detached, .. }), time) => {
                Seen::Detached(time, record.task().0.unwrap())
            }
            (Body::Lost(loss), time) => Seen::Lost(time, loss.reason, loss.count),
            (Body::Comm(_), time) => Seen::Exec(time),
            (Body::Mmap(_), time) => Seen::Map(time),
            (Body::Fork(_), time) => Seen::Fork(time),
            (Body::Exit(_), time) => Seen::Exit(time),
            _ => panic!("a record of kind {}", record.kind()),
        })
    }

    fn stop(&mut self) -> Vec<Seen> {
        self.drain.stop().unwrap();
        self.read()
    }
}

/// Small times are long past, so that their records need not wait for others.
fn origin(pid: u32, cpu: u32, time: u64) -> Origin {
    Origin { pid, tid: pid, time, cpu, misc: 0 }
}
