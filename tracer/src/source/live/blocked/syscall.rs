//! The enter of the system call that a thread is blocked in, as the programs would have built it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::Starter;
use super::descriptors::Descriptors;
use super::thread::Blocked;
use crate::model::span::{self, Names};
use crate::model::tracepoint::signature::{Argument, Extent, Slot, call_name, limit};
use crate::model::tracepoint::{Arch, Format};
use crate::source::live::plan::Planned;
use crate::source::live::setup::Setup;
use crate::warning::Warnings;

pub struct Calls<'a> {
    /// Their spans, or the enters of those that the stream joins; by number.
    starts: FxHashMap<u64, &'a Planned>,
    descriptors: Descriptors,
    /// The threads whose calls cannot be told.
    unknown: u64,
}

impl<'a> Calls<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        let numbered = |planned: &'a Planned| {
            let (event, arch) = (&planned.event, Arch::host()?);
            let is_enter = planned.is_half
                && Names::of_half(&event.name).is_some_and(|it| it.enter == event.name);
            let call =
                event.format.as_ref()?.syscall().filter(|_| is_enter || span::is_span(event))?;
            Some((
                arch.syscall_number(call_name(call)).or_else(|| arch.syscall_number(call))?,
                planned,
            ))
        };
        Self {
            starts: setup.plan.wanted().filter_map(numbered).collect(),
            descriptors: Descriptors::default(),
            unknown: 0,
        }
    }

    pub fn start(&mut self, starter: &mut Starter<'_>, thread: &Blocked) {
        let path = format!("/proc/{}/task/{}", thread.pid, thread.tid);
        // A kernel thread has no program, and a 32-bit one has other numbers.
        let mut class = [0];
        match File::open(format!("{path}/exe")).and_then(|it| it.read_exact_at(&mut class, 4)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return,
            Ok(()) if class == [1] => return self.unknown += 1,
            _ => {}
        }
        let read = || fs::read_to_string(format!("{path}/syscall"));
        let Ok(line) = read() else { return self.unknown += 1 };
        let mut words = line.split_whitespace();
        let number = words.next().and_then(|word| word.parse::<u64>().ok());
        let Some((&number, &start)) = number.and_then(|number| self.starts.get_key_value(&number))
        else {
            return;
        };
        let arguments: Vec<u64> = words
            .take(6)
            .filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
            .collect();
        let Some(raw) =
            start.event.format.as_deref().and_then(|it| self.raw(it, thread, number, &arguments))
        else {
            return;
        };
        let holds = || read().is_ok_and(|now| now == line);
        match thread.seen.task {
            _ if start.is_half => starter.write(start, thread, &raw),
            0 => self.unknown += 1,
            task => starter.keep(start, thread, &raw, |programs, record| {
                programs.keep_call(task, record, holds)
            }),
        }
    }

    fn raw(
        &mut self,
        format: &Format,
        thread: &Blocked,
        number: u64,
        values: &[u64],
    ) -> Option<Vec<u8>> {
        let (slots, name) =
            (&format.call()?.arguments, |slot: &Slot| &*format.fields[slot.field].name);
        let numbers =
            slots.iter().map(name).zip(values.iter().copied()).chain([("__syscall_nr", number)]);
        let mut raw = thread.raw(format, &Vec::from_iter(numbers));
        for (place, slot) in slots.iter().enumerate() {
            if let Some(field) = slot.data.map(|at| &format.fields[at])
                && let Some(data) = self.data(slot.kind, thread, values, place)
            {
                let location = (data.len() << 16 | raw.len()) as u32;
                raw[field.offset..][..4].copy_from_slice(&location.to_ne_bytes());
                raw.extend(data);
            }
        }
        Some(raw)
    }

    /// What an argument points to, or what its descriptor is.
    fn data(
        &mut self,
        kind: Argument,
        thread: &Blocked,
        values: &[u64],
        place: usize,
    ) -> Option<Vec<u8>> {
        let (value, next) =
            (*values.get(place)?, values.get(place + 1).map(|&it| it as u32 as usize));
        let read = |size: usize| {
            let mut bytes = vec![0; size];
            let filled = thread.memory.as_ref()?.read_at(&mut bytes, value).ok()?;
            bytes.truncate(filled);
            Some(bytes)
        };
        let size = match kind {
            Argument::Descriptor | Argument::Directory => {
                let text = self.descriptors.describe(thread.pid, thread.tid, value as i32)?;
                let kept = &text[text.len().saturating_sub(limit::LONG - 4)..];
                return Some(
                    [if kept.len() < text.len() { &b"..."[..] } else { b"" }, kept, b"\0"].concat(),
                );
            }
            Argument::Text | Argument::Program => {
                let bytes = read(limit::LONG)?;
                return Some(bytes[..=bytes.iter().position(|&byte| byte == 0)?].into());
            }
            Argument::In(it) | Argument::Both(it) => match it.extent(false, Arch::host()?) {
                Extent::Fixed(size) => size,
                Extent::Next { size, max } => max.min(size * next?),
                Extent::Bits => Extent::MAX_BITS.min(values[0] as u32 as usize).div_ceil(8),
                _ => return None,
            },
            _ => return None,
        };
        read(size).filter(|bytes| bytes.len() == size)
    }

    pub fn warn(&self, warnings: &Warnings) {
        if self.unknown > 0 {
            warnings.warn(format!(
                "the calls that {} threads are already blocked in cannot be shown: that needs the right to ptrace them, 64-bit programs, and for the bpf engine its iterator over tasks",
                self.unknown
            ));
        }
    }
}
