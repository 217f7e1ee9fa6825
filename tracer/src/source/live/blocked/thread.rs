//! A blocked thread. /proc has most of it; eBPF adds the kernel's frames and the registers, from
//! which the user's frames follow.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use procfs::FromRead;
use procfs::process::Stat;

use crate::model::record::attr::sample;
use crate::model::record::{CallGraph, context};
use crate::model::tracepoint::{Field, Format};
use crate::query::capture::Frames;
use crate::source::live::bpf::ThreadState;
use crate::source::live::events::ALL_REGISTERS;
use crate::source::live::plan::Planned;
use crate::source::live::setup::Setup;
use crate::source::live::{groups, snapshot};
use crate::tracee::cgroup_of;

/// The places of the frame pointer, the stack pointer and the instruction pointer, in perf's order.
const POINTERS: [usize; 3] = if cfg!(target_arch = "x86_64") { [6, 7, 8] } else { [29, 31, 32] };
/// `PERF_SAMPLE_REGS_ABI_64`.
const ABI: u64 = 2;
/// A frame pointer that leads further than this is none, and reading there could fault a page in.
const LARGEST_FRAME: u64 = 8 << 20;
const MAX_FRAMES: u16 = 127;

pub struct Blocked {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// As `sched_switch` has it.
    pub state: u64,
    pub comm: Vec<u8>,
    cgroup: u64,
    pub seen: ThreadState,
    pub memory: Option<File>,
}

/// The state of a thread that is blocked, and the CPU that it left.
pub fn state(pid: u32, tid: u32) -> Option<(u64, u32)> {
    let stat = Stat::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    let bit = "SDTt??PI".find(stat.state)?;
    Some((1 << bit, stat.processor? as u32))
}

impl Blocked {
    pub fn read(
        pid: u32,
        tid: u32,
        mut seen: ThreadState,
        cgroups: Option<&PathBuf>,
    ) -> Option<Self> {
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
        Some(Self {
            pid,
            tid,
            cpu,
            state,
            comm,
            cgroup,
            seen,
            memory: File::open(path("mem")).ok(),
        })
    }

    fn pointers(&self) -> [u64; 3] {
        POINTERS.map(|place| self.seen.registers[place])
    }

    pub fn ip(&self) -> u64 {
        self.seen.kernel_frames.first().copied().unwrap_or(self.pointers()[2])
    }

    /// The fixed fields of a record of its own, with these among them.
    pub fn raw(&self, format: &Format, more: &[(&str, u64)]) -> Vec<u8> {
        let mut raw = vec![0; format.fixed_size()];
        let id = u64::from(self.seen.id);
        let numbers =
            [("common_type", format.id), ("common_pid", id), (Field::CGROUP, self.cgroup)];
        let numbers =
            numbers.iter().chain(more).map(|&(name, number)| (name, number.to_le_bytes().to_vec()));
        for (name, bytes) in numbers.chain([(Field::COMM, self.comm.clone())]) {
            if let Some(field) = format.field(name) {
                let size = field.size.min(bytes.len());
                raw[field.offset..][..size].copy_from_slice(&bytes[..size]);
            }
        }
        raw
    }

    /// Its call chain, in perf's form.
    pub fn chain(&self, start: &Planned, Setup { request, .. }: &Setup) -> Vec<u8> {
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
    pub fn rest(&self, start: &Planned) -> Vec<u8> {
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
