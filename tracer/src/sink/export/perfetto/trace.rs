//! The trace file: its packets, and the tracks that they lie on.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::proto::{
    self, Data, ProcessDescriptor, SystemInfo, ThreadDescriptor, TracePacket, TrackDescriptor,
    Utsname,
};
use super::text;
use crate::model::record::{Header, SampleId};
use crate::stream::machine::{Comm, Machine};
use crate::warning::Warnings;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    Process(u32),
    Thread(u32, u32),
    /// Each CPU has an idle task of its own, and they all have the id 0.
    Idle(Option<u32>),
    Lost,
}

#[derive(Default)]
pub struct Trace {
    /// The packets that have not been written yet.
    pub buffer: Vec<u8>,
    /// Several recordings are aligned by the wall clock.
    on_wall_clock: bool,
    offset: i64,
    hosts: Vec<Option<String>>,
    /// The present recording's place in `hosts`.
    host: usize,
    /// The id of each host's tracks, and the name that each was last given.
    tracks: FxHashMap<(usize, Track), (u64, Option<Comm>)>,
    /// The tracks under a task's, by that and their name: when each one's last slice ends, and its id.
    lanes: FxHashMap<(u64, String), BTreeSet<(u64, u64)>>,
    last_uuid: u64,
}

impl Trace {
    pub fn new(on_wall_clock: bool) -> Self {
        Self { on_wall_clock, ..Self::default() }
    }

    pub fn begin(&mut self, header: &Header, warnings: &Warnings) {
        let clock = header.clock.filter(|_| self.on_wall_clock);
        self.offset = clock.map_or(0, |clock| clock.wall_offset());
        if self.on_wall_clock && clock.is_none() {
            warnings.warn(
                "a recording has no wall clock, so it is not aligned with those that \
                 have; `perf record` stores one with `-k monotonic`",
            );
        }
        let host = &header.host;
        self.host =
            self.hosts.iter().position(|name| *name == host.name).unwrap_or(self.hosts.len());
        if self.host == self.hosts.len() {
            self.hosts.push(host.name.clone());
            // Perfetto needs the kernel's version to read a task's state.
            let (release, machine) = (host.kernel.clone(), host.arch.clone());
            let utsname = Utsname { sysname: "Linux".into(), release, machine };
            self.put(None, Data::SystemInfo(SystemInfo { utsname }));
        }
    }

    /// A time of the present recording, in the trace.
    pub fn time(&self, time: u64) -> u64 {
        time.saturating_add_signed(self.offset)
    }

    pub fn put(&mut self, time: Option<u64>, data: Data) {
        let packet = TracePacket {
            timestamp: time.map(|time| self.time(time)),
            trusted_packet_sequence_id: self.host as u32 + 1,
            data: Some(data),
            machine_id: (self.host > 0).then_some(self.host as u32),
        };
        prost::encoding::message::encode(proto::PACKET, &packet, &mut self.buffer);
    }

    /// The id of a task's track.
    pub fn task(&mut self, id: &SampleId, machine: &Machine) -> u64 {
        match id.pid.zip(id.tid) {
            Some((pid, tid @ 1..)) => {
                self.track(Track::Process(pid), machine.tasks.comm(pid));
                self.track(Track::Thread(pid, tid), machine.tasks.comm(tid))
            }
            _ => self.track(Track::Idle(id.cpu), None),
        }
    }

    /// The id of a track under `parent` that is free at these times. Slices on one track must nest,
    /// and those of a pair need not.
    pub fn lane(&mut self, parent: u64, name: &str, times: Range<u64>) -> u64 {
        let (key, start, end) =
            ((parent, name.to_owned()), self.time(times.start), self.time(times.end));
        let mut lanes = self.lanes.remove(&key).unwrap_or_default();
        let free = lanes.range(..=(start, u64::MAX)).next_back().copied();
        let uuid =
            free.and_then(|free| lanes.take(&free)).map(|(_, uuid)| uuid).unwrap_or_else(|| {
                let (uuid, name, parent_uuid) = (self.new_uuid(), Some(name.into()), Some(parent));
                self.put(
                    None,
                    Data::TrackDescriptor(TrackDescriptor {
                        uuid,
                        name,
                        parent_uuid,
                        ..Default::default()
                    }),
                );
                uuid
            });
        lanes.insert((end, uuid));
        self.lanes.insert(key, lanes);
        uuid
    }

    fn new_uuid(&mut self) -> u64 {
        self.last_uuid += 1;
        self.last_uuid
    }

    pub fn lost(&mut self) -> u64 {
        self.track(Track::Lost, None)
    }

    /// Describes the track if it is new, or has a new name.
    fn track(&mut self, track: Track, comm: Option<&Comm>) -> u64 {
        let uuid = match self.tracks.get(&(self.host, track)) {
            Some((uuid, known)) if comm.is_none() || known.as_ref() == comm => return *uuid,
            Some(&(uuid, _)) => uuid,
            None => self.new_uuid(),
        };
        self.tracks.insert((self.host, track), (uuid, comm.cloned()));
        let name = comm.map(|comm| text(comm.bytes()));
        let mut descriptor = TrackDescriptor { uuid, ..Default::default() };
        match track {
            Track::Process(pid) => {
                let host = self.hosts[self.host].iter().filter(|_| self.on_wall_clock);
                let (pid, process_labels) = (pid as i32, host.cloned().collect());
                descriptor.process =
                    Some(ProcessDescriptor { pid, process_name: name, process_labels });
            }
            Track::Thread(pid, tid) => {
                let (pid, tid) = (pid as i32, tid as i32);
                descriptor.thread = Some(ThreadDescriptor { pid, tid, thread_name: name });
            }
            Track::Idle(Some(cpu)) => descriptor.name = Some(format!("CPU {cpu}")),
            Track::Idle(None) => descriptor.name = Some("no task".into()),
            Track::Lost => descriptor.name = Some("lost".into()),
        }
        self.put(None, Data::TrackDescriptor(descriptor));
        uuid
    }
}
