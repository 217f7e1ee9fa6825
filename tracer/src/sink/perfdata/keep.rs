//! Decides what is written, so that the output resolves and tells of no other process.
//!
//! Selected records are written. Before one, if the output's reader would not know its task's name
//! or maps as the stream does, those are made up from the machine's state. So a stream that is
//! selected whole is copied as it is.

use rustc_hash::FxHashSet;

use super::binaries::{Binaries, is_kernels};
use super::clipped;
use super::task_state::WrittenState;
use crate::model::perfdata::{feature, tool};
use crate::model::record::attr::sample::{ADDR, BRANCH_STACK, CALLCHAIN, STACK_USER};
use crate::model::record::{
    Body, CommChange, Event, Header, Loss, LossReason, Mmap, Origin, RecordWriter, Sample,
    TaskChange, UNKNOWN, kind, misc,
};
use crate::query::{Selection, involving};
use crate::resolve::symbols::running;
use crate::stream::Item;

const BPF_EVENT: u32 = 18;
const TEXT_POKE: u32 = 20;

/// How many more tasks than the machine knows may be remembered.
const STALE_TASKS: usize = 8192;

pub struct Keeper {
    /// Whether a recording is being narrowed to some of its tasks.
    narrowed: bool,
    /// The pids and tids that the selection gives.
    chosen: FxHashSet<u32>,
    /// Threads whose names were written.
    names: WrittenState,
    /// Processes whose maps were written.
    spaces: WrittenState,
    prune_at: usize,
    binaries: Binaries,
    /// The time of the last record that was written.
    time: u64,
    dropped_aux_data: bool,
}

impl Keeper {
    pub fn new(selection: &Selection) -> Self {
        Self {
            narrowed: selection.has_tasks(),
            chosen: selection.pids.iter().chain(&selection.tids).copied().collect(),
            names: WrittenState::default(),
            spaces: WrittenState::default(),
            prune_at: STALE_TASKS,
            binaries: Binaries::default(),
            time: 0,
            dropped_aux_data: false,
        }
    }

    pub fn dropped_aux_data(&self) -> bool {
        self.dropped_aux_data
    }

    /// The stream's header, less what it says of processes that are not written.
    pub fn header(&self, header: &Header) -> Header {
        let mut kept = Header { build_ids: self.binaries.entries(header), ..header.clone() };
        kept.other_features.remove(&feature::NAMES);
        if self.narrowed {
            kept.host.command_line.clear();
        }
        kept
    }

    /// Appends what describes the kernel.
    pub fn begin(&mut self, header: &Header, out: &mut Vec<u8>) {
        for entry in header.build_ids.iter().filter(|entry| is_kernels(entry)) {
            self.binaries.add(entry.clone(), out);
        }
        let Some(event) = carrier(header).filter(|_| header.live) else { return };
        let maps = running::kernel_maps();
        for entry in maps.iter().filter_map(|map| map.build_id.clone()) {
            self.binaries.add(entry, out);
        }
        let origin =
            Origin { tid: 0, cpu: 0, misc: misc::KERNEL | misc::SNAPSHOT, ..Origin::at(0) };
        for map in &maps {
            RecordWriter::new(out, event, origin).mmap(&map.map.as_mmap(UNKNOWN, 0));
        }
    }

    /// Appends what must come before the item, and says whether to write the item itself.
    #[inline]
    pub fn prepare(&mut self, item: &Item<'_>, out: &mut Vec<u8>) -> bool {
        let keep = match item.record.sample() {
            Some(sample) => {
                self.before_sample(&sample, item, out);
                true
            }
            None => self.side_band(item, out),
        };
        if keep {
            self.time = item.record.time();
        }
        keep
    }

    #[inline]
    fn before_sample(&mut self, sample: &Sample<'_>, item: &Item<'_>, out: &mut Vec<u8>) {
        let Some((pid, tid)) = sample.pid().zip(sample.tid()) else { return };
        if !self.spaces.holds(pid) && needs_maps(sample) {
            self.describe_maps(pid, None, item, out);
        }
        self.describe_name(pid, tid, item, out);
    }

    fn side_band(&mut self, item: &Item<'_>, out: &mut Vec<u8>) -> bool {
        self.prune(item);
        match item.record.body() {
            Body::Comm(comm) => {
                self.names.change(comm.tid, item.selected);
                if comm.exec {
                    self.spaces.change(comm.pid, item.selected);
                }
                item.selected
            }
            Body::Fork(task) => self.fork(&task, item, out),
            Body::Mmap(map) => self.map(&map, item, out),
            Body::Lost(Loss { reason, .. }) => {
                if reason == LossReason::SideBand {
                    self.names.forget(item.selected);
                    self.spaces.forget(item.selected);
                }
                item.selected && self.anonymous(item, out)
            }
            _ => self.other(item, out),
        }
    }

    fn other(&mut self, item: &Item<'_>, out: &mut Vec<u8>) -> bool {
        match item.record.kind() {
            kind::KSYMBOL | BPF_EVENT | kind::CGROUP | TEXT_POKE => self.anonymous(item, out),
            tool::AUXTRACE | tool::AUXTRACE_INFO => {
                self.dropped_aux_data |= self.narrowed;
                !self.narrowed
            }
            // It names tasks, and only counts depend on it.
            tool::THREAD_MAP => {
                !self.narrowed || item.header.other_features.contains_key(&feature::STAT)
            }
            tool::NAMES => false,
            kind::FIRST_TOOL_KIND.. => true,
            _ => {
                if let (true, (Some(pid), Some(tid))) = (item.selected, item.record.task()) {
                    self.describe_name(pid, tid, item, out);
                }
                item.selected
            }
        }
    }

    /// For a record about the whole machine. The kernel signs it with whichever task was running,
    /// so for a task that is not in the output, this writes it unsigned and returns false.
    fn anonymous(&mut self, item: &Item<'_>, out: &mut Vec<u8>) -> bool {
        let (record, id) = (&item.record, item.record.sample_id());
        let is_foreign = id.tid.is_some_and(|tid| tid != 0 && !self.names.holds(tid));
        if !is_foreign || (item.selected && !self.narrowed) {
            return true;
        }
        let (time, cpu) = (record.time(), id.cpu.unwrap_or(UNKNOWN));
        let origin = Origin { cpu, misc: record.misc(), ..Origin::at(time) };
        let payload = record.payload();
        // Padding an odd record, as only a damaged file has, could make it too long.
        let payload = &payload[..payload.len() & !7];
        RecordWriter::new(out, record.event(), origin).other(record.kind(), payload);
        self.time = time;
        false
    }

    fn fork(&mut self, task: &TaskChange, item: &Item<'_>, out: &mut Vec<u8>) -> bool {
        let is_process = task.pid != task.ppid;
        let found = item.record.is_snapshot() || item.record.misc() & misc::FORK_EXEC != 0;
        // A fork is selected for the sake of either task, but it is the parent's record.
        let only_child_chosen = self.chosen.contains(&task.pid)
            && !self.chosen.contains(&task.ppid)
            && !self.chosen.contains(&task.ptid);
        let keep = item.selected && !(is_process && self.narrowed && (found || only_child_chosen));
        if keep {
            self.describe_name(task.ppid, task.ptid, item, out);
        }
        self.names.inherit(task.tid, Some(task.ptid).filter(|_| keep));
        if is_process && !found {
            self.spaces.inherit(task.pid, Some(task.ppid).filter(|_| keep));
        }
        keep
    }

    fn map(&mut self, map: &Mmap<'_>, item: &Item<'_>, out: &mut Vec<u8>) -> bool {
        let mode = item.record.misc() & misc::MODE_MASK;
        if matches!(mode, misc::KERNEL | misc::GUEST_KERNEL) {
            return true;
        }
        if !self.spaces.holds(map.pid) {
            if !item.selected {
                self.spaces.change(map.pid, false);
                return false;
            }
            self.describe_maps(map.pid, Some(map.start), item, out);
        }
        let Some(file) = self.binaries.note(map, item.header, out) else { return true };
        let record = &item.record;
        let cpu = record.sample_id().cpu.unwrap_or(UNKNOWN);
        let (time, misc) = (record.time(), record.misc());
        let origin = Origin { pid: map.pid, tid: map.tid, time, cpu, misc };
        RecordWriter::new(out, record.event(), origin).mmap(&Mmap { file, ..*map });
        false
    }

    #[inline]
    fn describe_name(&mut self, pid: u32, tid: u32, item: &Item<'_>, out: &mut Vec<u8>) {
        // Readers know the idle task.
        if tid != 0 && !self.names.holds(tid) && !self.names.claim(tid) {
            self.put_name(pid, tid, false, item, out);
        }
    }

    /// With `exec`, the reader also drops the maps that it has for the process.
    #[cold]
    fn put_name(&mut self, pid: u32, tid: u32, exec: bool, item: &Item<'_>, out: &mut Vec<u8>) {
        let Some(event) = carrier(item.header) else { return };
        let (was_named, origin) = (self.names.change(tid, true), self.origin(pid, tid, item));
        let comm = item.machine.tasks.comm(tid).map(|comm| clipped(comm.bytes()));
        if comm.is_some() || exec {
            let name = comm.unwrap_or_default();
            RecordWriter::new(out, event, origin).comm(&CommChange { pid, tid, name, exec });
        }
        if comm.is_none() && (was_named || exec) {
            // A task that nobody started has no name, rather than that of its id's last owner.
            let ppid = if pid == tid { UNKNOWN } else { pid };
            let task = TaskChange { pid, ppid, tid, ptid: UNKNOWN, time: origin.time };
            RecordWriter::new(out, event, origin).task(kind::FORK, &task);
        }
    }

    /// Appends the process's maps, but for the one that starts at `except`.
    #[cold]
    fn describe_maps(&mut self, pid: u32, except: Option<u64>, item: &Item<'_>, out: &mut Vec<u8>) {
        if self.spaces.claim(pid) {
            return;
        }
        if self.spaces.change(pid, true) && pid != 0 {
            self.put_name(pid, pid, true, item, out);
        }
        self.describe_name(pid, pid, item, out);
        let Some((space, event)) = item.machine.maps.process(pid).zip(carrier(item.header)) else {
            return;
        };
        for mapping in space.iter().filter(|mapping| Some(mapping.start) != except) {
            let mut map = Mmap { path: clipped(&mapping.path), ..mapping.as_mmap(pid, pid) };
            map.file = self.binaries.note(&map, item.header, out).unwrap_or(map.file);
            let mut origin = self.origin(pid, pid, item);
            let is_code = map.prot & libc::PROT_EXEC as u32 != 0;
            origin.misc |= misc::USER | if is_code { 0 } else { misc::MMAP_DATA };
            RecordWriter::new(out, event, origin).mmap(&map);
        }
    }

    /// Just before the item where there is room, as not every reader keeps ties in order.
    fn origin(&self, pid: u32, tid: u32, item: &Item<'_>) -> Origin {
        let time = item.record.time();
        let time = if self.time < time { time - 1 } else { time };
        let cpu = item.record.sample_id().cpu.unwrap_or(0);
        Origin { pid, tid, time, cpu, misc: misc::SNAPSHOT }
    }

    fn prune(&mut self, item: &Item<'_>) {
        if self.names.len() + self.spaces.len() > self.prune_at {
            let (tasks, maps) = (&item.machine.tasks, &item.machine.maps);
            self.names.retain(|tid| tasks.thread(tid).is_some());
            self.spaces.retain(|pid| tasks.knows_process(pid) || maps.process(pid).is_some());
            self.prune_at = 2 * (self.names.len() + self.spaces.len()) + STALE_TASKS;
        }
    }
}

/// The event that made-up records belong to. Readers give a record with no id to the first.
fn carrier(header: &Header) -> Option<&Event> {
    let side_band =
        header.events.iter().find(|event| event.is_side_band() && !event.ids.is_empty());
    side_band.or(header.events.first()).map(|event| &**event)
}

/// False for a scheduler or signal event with no user address, which `--involving` may have taken
/// from another process: that one's name is enough.
fn needs_maps(sample: &Sample<'_>) -> bool {
    let event = sample.event();
    event.format.as_deref().and_then(involving::subject).is_none()
        || sample.mode() != misc::KERNEL
        || event.attr.samples(CALLCHAIN | STACK_USER | BRANCH_STACK | ADDR)
}
