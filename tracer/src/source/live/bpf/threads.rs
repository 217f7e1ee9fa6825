//! What only eBPF can tell of a thread that is blocked, and starting a span on its behalf.

use std::io::Read;
use std::mem::offset_of;
use std::os::fd::AsFd;

use rustc_hash::FxHashMap;

use super::Programs;
use super::abi::{Head, OpenSpan, SpanKey};
use super::generate::{PAIR_MAPS, THREAD_HEAD, THREAD_REGISTERS, pair_key, syscall_key};
use crate::model::wire::Cursor;
use crate::sys::bpf;

/// The place in `pt_regs` of each register that is sampled, in perf's order. arm64 has the same.
const X86_REGISTERS: [usize; 20] =
    [10, 5, 11, 12, 13, 14, 4, 19, 16, 18, 17, 20, 9, 8, 7, 6, 3, 2, 1, 0];

#[derive(Default)]
pub struct ThreadState {
    /// The kernel's own id of it.
    pub id: u32,
    /// The address of its task.
    pub task: u64,
    /// The user's, in perf's order, if the kernel tells them.
    pub registers: Vec<u64>,
    pub kernel_frames: Vec<u64>,
}

impl Programs {
    /// The threads that are selected by id, by those ids. Empty if the kernel cannot tell.
    pub fn thread_states(&self) -> FxHashMap<u32, ThreadState> {
        let mut bytes = Vec::new();
        let read = |program: &_| {
            bpf::iterate(AsFd::as_fd(program)).and_then(|mut it| it.read_to_end(&mut bytes))
        };
        self.iterator.as_ref().map(read);
        let mut cursor = Cursor::new(&bytes);
        let next = || {
            let mut head = Cursor::new(cursor.take(THREAD_HEAD)?);
            let (tid, id, frames) = (head.u32()?, head.u32()?, head.u32()?);
            let task = head.take(4).and_then(|_| head.u64())?;
            let mut words =
                |count: usize| (0..count).map(|_| cursor.u64()).collect::<Option<Vec<u64>>>();
            let mut registers = words(THREAD_REGISTERS)?;
            if !super::abilities().task_registers {
                registers.clear();
            } else if cfg!(target_arch = "x86_64") {
                registers = X86_REGISTERS.map(|place| registers[place]).into();
            }
            Some((
                tid,
                ThreadState { id, task, registers, kernel_frames: words(frames as usize / 8)? },
            ))
        };
        std::iter::from_fn(next).collect()
    }

    /// Adds the start of a pair that is matched by one number, unless it has one. It is taken back if
    /// it no longer `holds` by then. False if there is no room.
    pub fn keep_start(
        &self,
        map: usize,
        key: u64,
        record: (Head, &[u8], &[u8]),
        holds: impl FnOnce() -> bool,
    ) -> bool {
        self.keep((PAIR_MAPS[map], pair_key(key)), &[], record, holds)
    }

    /// The same for the system call that the task at this address is in.
    pub fn keep_call(
        &self,
        task: u64,
        record: (Head, &[u8], &[u8]),
        holds: impl FnOnce() -> bool,
    ) -> bool {
        let mut entry = [0; size_of::<OpenSpan>()];
        entry[offset_of!(OpenSpan, task)..][..8].copy_from_slice(&task.to_ne_bytes());
        entry[offset_of!(OpenSpan, is_open)..][..4].copy_from_slice(&1_u32.to_ne_bytes());
        self.keep(("SPANS", syscall_key(task)), &entry, record, holds)
    }

    fn keep(
        &self,
        (map, key): (&str, [u8; size_of::<SpanKey>()]),
        before: &[u8],
        (head, raw, chain): (Head, &[u8], &[u8]),
        holds: impl FnOnce() -> bool,
    ) -> bool {
        let Some((_, map)) = self.loader.span_maps.iter().find(|(name, _)| *name == map) else {
            return false;
        };
        let Head { time, ip, lost, pid, tid, event, flags, len, chain_len } = head;
        let mut value = [before, [time, ip, lost].map(u64::to_le_bytes).as_flattened()].concat();
        value.extend([pid, tid].map(u32::to_le_bytes).as_flattened());
        value.extend(
            [event, flags, len, chain_len].map(u16::to_le_bytes).as_flattened().iter().chain(raw),
        );
        value.resize(value.len().next_multiple_of(8), 0);
        value.extend(chain);
        match map.insert(&key, value) {
            Ok(())
                if !holds()
                    && map
                        .get(&key)
                        .is_ok_and(|now| now[before.len()..].starts_with(&time.to_le_bytes())) =>
            {
                // It fails only if the span has ended meanwhile.
                let _ = map.remove(&key);
                true
            }
            outcome => {
                outcome.err().is_none_or(|error| error.kind() == std::io::ErrorKind::AlreadyExists)
            }
        }
    }
}
