//! Starts `span:off-cpu` for the threads that were already blocked when the trace began.
//!
//! Such a span lasts from that beginning. /proc has what it needs; eBPF adds the kernel's frames and
//! the registers, from which the user's frames follow.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use procfs::FromRead;
use procfs::process::Stat;

use super::bpf::ThreadState;
use super::bpf::abi::Head;
use super::events::ALL_REGISTERS;
use super::plan::Planned;
use super::setup::Setup;
use super::{groups, snapshot};
use crate::model::record::attr::sample;
use crate::model::record::{
    CallGraph, Loss, LossReason, Origin, RecordWriter, SampleParts, context, misc,
};
use crate::model::tracepoint::{Field, Format};
use crate::query::Selection;
use crate::query::capture::{Frames, Then};
use crate::query::pair::Preset;
use crate::stream::{Batch, Key, checked};
use crate::sys::{kernel, procs};
use crate::tracee::{cgroup_mount, cgroup_of};

/// The places of the frame pointer, the stack pointer and the instruction pointer, in perf's order.
const POINTERS: [usize; 3] = if cfg!(target_arch = "x86_64") { [6, 7, 8] } else { [29, 31, 32] };
/// `PERF_SAMPLE_REGS_ABI_64`.
const ABI: u64 = 2;
/// A frame pointer that leads further than this is none, and reading there could fault a page in.
const LARGEST_FRAME: u64 = 8 << 20;
const MAX_FRAMES: u16 = 127;

struct Blocked {
    cpu: u32,
    /// As `sched_switch` has it.
    state: u64,
    comm: Vec<u8>,
    cgroup: u64,
    seen: ThreadState,
    memory: Option<File>,
}

/// The state of a thread that is blocked, and the CPU that it left.
fn state(pid: u32, tid: u32) -> Option<(u64, u32)> {
    let stat = Stat::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    let bit = "SDTt??PI".find(stat.state)?;
    Some((1 << bit, stat.processor? as u32))
}

/// Writes their starts, or gives those to the programs.
pub fn start_spans(setup: &Setup, out: &mut Batch) {
    let Setup { request, plan, targets, programs, .. } = setup;
    let selection = &request.selection;
    let pair = selection.preset(Preset::OffCpu).filter(|_| !request.traces_command());
    let start =
        pair.and_then(|pair| plan.wanted().find(|planned| planned.event.name == pair.starts[0]));
    let Some((start, format)) = start.and_then(|it| Some((it, it.event.format.as_deref()?))) else {
        return;
    };

    let time = kernel::now();
    let mut seen = programs.as_ref().map(|programs| programs.thread_states()).unwrap_or_default();
    let mount = request.has_key("cgroup").then(cgroup_mount).and_then(Result::ok);
    let (is_owned, mut dropped) = (targets.owner_probe(&selection.uids), 0);
    for (pid, tid) in threads(setup) {
        let seen = seen.remove(&tid).or_else(|| {
            (!targets.nested).then(|| ThreadState { id: tid, ..ThreadState::default() })
        });
        let Some(thread) = seen.and_then(|seen| Blocked::read(pid, tid, seen, mount.as_ref()))
        else {
            continue;
        };
        let is_named = |name: &Vec<u8>| name[..name.len().min(Selection::MAX_COMM)] == thread.comm;
        if !(selection.comms.is_empty() || selection.comms.iter().any(is_named))
            || is_owned(tid) != Some(true)
        {
            continue;
        }
        let (raw, ip, chain) = (thread.raw(format), thread.ip(), thread.chain(start, setup));
        if let (Some(programs), Some(Then::Keep(keeping))) =
            (programs, start.captures.first().map(|it| &it.then))
        {
            let (event, len, chain_len) =
                (start.event.index as u16, raw.len() as u16, chain.len() as u16);
            let head = Head {
                time,
                ip,
                lost: thread.cpu.into(),
                pid,
                tid,
                event,
                flags: 0,
                len,
                chain_len,
            };
            let holds = || state(pid, tid).is_some();
            dropped += u64::from(!programs.keep_start(
                keeping.map,
                thread.seen.id.into(),
                (head, &raw, &chain),
                holds,
            ));
        } else {
            let mode = if (ip as i64) < 0 { misc::KERNEL } else { misc::USER };
            let origin = Origin { pid, tid, time, cpu: thread.cpu, misc: mode | misc::SNAPSHOT };
            let rest = thread.rest(start);
            let parts =
                SampleParts { ip, addr: 0, period: 1, callchain: &chain, raw: &raw, rest: &rest };
            let key = Key { checked: checked::TASK, ..Key::new(time, start.event.index) };
            out.push_with(key, |bytes| {
                RecordWriter::new(bytes, &start.event, origin).sample(&parts)
            });
        }
    }
    if dropped > 0 {
        let loss = Loss { count: Some(dropped), reason: LossReason::Dropped };
        let write =
            |bytes: &mut _| RecordWriter::new(bytes, &start.event, Origin::at(time)).lost(loss);
        out.push_with(Key::new(time, start.event.index), write);
    }
}

fn threads(Setup { request, targets, .. }: &Setup) -> Vec<(u32, u32)> {
    if request.selection.has_ids() {
        return targets.threads().into_iter().map(|(task, tid)| (task.pid, tid)).collect();
    }
    let processes = procs::all().into_iter().filter(|pid| !targets.excluded.contains(pid));
    processes.flat_map(|pid| procs::threads(pid).into_iter().map(move |tid| (pid, tid))).collect()
}

impl Blocked {
    fn read(pid: u32, tid: u32, mut seen: ThreadState, cgroups: Option<&PathBuf>) -> Option<Self> {
        let (state, cpu) = state(pid, tid)?;
        let path = |file: &str| format!("/proc/{pid}/task/{tid}/{file}");
        let comm = snapshot::kernel_name(&fs::read(path("comm")).ok()?).into();
        if seen.registers.is_empty() {
            seen.registers.resize(ALL_REGISTERS.count_ones() as usize, 0);
            let call = fs::read_to_string(path("syscall")).unwrap_or_default();
            for (word, place) in call.split_whitespace().rev().zip([POINTERS[2], POINTERS[1]]) {
                seen.registers[place] =
                    u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0);
            }
        }
        let cgroup = cgroups
            .and_then(|mount| cgroup_of(tid, mount)?.metadata().ok())
            .map_or(0, |it| it.ino());
        Some(Self { cpu, state, comm, cgroup, seen, memory: File::open(path("mem")).ok() })
    }

    fn pointers(&self) -> [u64; 3] {
        POINTERS.map(|place| self.seen.registers[place])
    }

    fn ip(&self) -> u64 {
        self.seen.kernel_frames.first().copied().unwrap_or(self.pointers()[2])
    }

    fn raw(&self, format: &Format) -> Vec<u8> {
        let mut raw = vec![0; format.fixed_size()];
        let id = u64::from(self.seen.id);
        let numbers = [
            ("common_type", format.id),
            ("common_pid", id),
            ("prev_pid", id),
            ("prev_state", self.state),
            (Field::CGROUP, self.cgroup),
        ];
        let numbers = numbers.map(|(name, number)| (name, number.to_le_bytes().to_vec()));
        for (name, bytes) in numbers.into_iter().chain([(Field::COMM, self.comm.clone())]) {
            if let Some(field) = format.field(name) {
                let size = field.size.min(bytes.len());
                raw[field.offset..][..size].copy_from_slice(&bytes[..size]);
            }
        }
        raw
    }

    /// Its call chain, in perf's form.
    fn chain(&self, start: &Planned, Setup { request, .. }: &Setup) -> Vec<u8> {
        let Some(call_graph) = request.call_graph else { return Vec::new() };
        let frames = start.captures.first().map_or(Frames::ALL, |plan| plan.frames);
        let mut room = usize::from(groups::frames_for_ebpf(request).unwrap_or(MAX_FRAMES));
        let kernel = self.seen.kernel_frames.iter().copied().filter(|_| frames.kernel);
        let user = self.user_frames().take_while(|_| frames.user && call_graph == CallGraph::Fp);
        let mut part = |marker: u64, frames: &mut dyn Iterator<Item = u64>| {
            let frames: Vec<u64> = frames.take(room).collect();
            room -= frames.len();
            Vec::from_iter(frames.first().map(|_| marker).into_iter().chain(frames))
        };
        let words = [part(context::KERNEL, &mut { kernel }), part(context::USER, &mut { user })];
        words.concat().into_iter().flat_map(u64::to_le_bytes).collect()
    }

    fn user_frames(&self) -> impl Iterator<Item = u64> {
        let [mut frame, mut below, ip] = self.pointers();
        let callers = std::iter::from_fn(move || {
            frame.checked_sub(below).filter(|&size| size < LARGEST_FRAME)?;
            let mut words = [[0; 8]; 2];
            self.memory.as_ref()?.read_exact_at(words.as_flattened_mut(), frame).ok()?;
            (below, frame) = (frame + 16, u64::from_ne_bytes(words[0]));
            Some(u64::from_ne_bytes(words[1]))
        });
        Some(ip).filter(|&ip| ip != 0).into_iter().chain(callers)
    }

    /// What its event samples after the raw data.
    fn rest(&self, start: &Planned) -> Vec<u8> {
        let (attr, mut rest) = (&start.event.attr, Vec::new());
        let word = |rest: &mut Vec<u8>, word: u64| rest.extend(word.to_le_bytes());
        let [_, sp, ip] = self.pointers();
        if attr.samples(sample::STACK_USER) && ip == 0 {
            [0, 0].into_iter().for_each(|none| word(&mut rest, none));
        } else if attr.samples(sample::STACK_USER) {
            [ABI].iter().chain(&self.seen.registers).for_each(|&it| word(&mut rest, it));
            let mut stack = vec![0; attr.sample_stack_user as usize];
            let filled =
                self.memory.as_ref().and_then(|it| it.read_at(&mut stack, sp).ok()).unwrap_or(0);
            word(&mut rest, stack.len() as u64);
            rest.extend(stack);
            word(&mut rest, filled as u64);
        }
        if attr.samples(sample::CGROUP) {
            word(&mut rest, self.cgroup);
        }
        rest
    }
}
