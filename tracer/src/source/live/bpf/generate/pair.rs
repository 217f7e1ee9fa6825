//! Pairs. A start's record waits in a hash map, and its end makes the span of the two.

use std::mem::offset_of;

use super::filter::Fields;
use super::record::{HEAD, head, raw};
use super::span::key;
use super::tasks::Id;
use super::{Generation, Generator, RECORD, REGISTERS, SpanMap, TASK, frame};
use crate::model::span::Move;
use crate::query::capture::{CapturePlan, Finishing, Keeping, KeyPart, Owner, Then};
use crate::query::pair::OPEN_BYTES;
use crate::source::live::bpf::abi::{Head, MAX_PAIRS, SpanKey};
use crate::source::live::bpf::asm::{Cond, Helper, Label, Operand, R0, R2};

pub const PAIR_MAPS: [&str; MAX_PAIRS] =
    ["PAIR_0", "PAIR_1", "PAIR_2", "PAIR_3", "PAIR_4", "PAIR_5", "PAIR_6", "PAIR_7"];

/// The bytes of the key of a start that is matched by one number.
pub fn pair_key(number: u64) -> [u8; size_of::<SpanKey>()] {
    let mut key = [0; size_of::<SpanKey>()];
    key[offset_of!(SpanKey, owner)..][..8].copy_from_slice(&number.to_ne_bytes());
    key
}

impl Generation<'_> {
    /// The map that a plan keeps its records in, if it starts a pair.
    pub(super) fn pair_map(&self, plan: &CapturePlan) -> Option<SpanMap> {
        let Then::Keep(Keeping { map, max_open: (open, is_given), .. }) = plan.then else {
            return None;
        };
        let value_size = u32::from(self.whole_size(plan));
        let entries = if is_given { open } else { open.min(OPEN_BYTES as u32 / value_size) };
        Some(SpanMap { name: PAIR_MAPS[map], value_size, entries })
    }
}

impl Generator<'_> {
    fn pair_key(&mut self, keeping: &Keeping, none: Label) {
        let offsets = &self.generation.config.offsets;
        let words = [offset_of!(SpanKey, owner), offset_of!(SpanKey, place)].map(key);
        self.code.note("find the pair's entry");
        for &presence in &keeping.presences {
            self.code.load(R0, 1, raw(presence));
            self.code.branch(R0, Cond::Eq, 0, none);
        }
        words.iter().for_each(|&word| self.code.store(word, 8, 0));
        for (part, word) in keeping.key.iter().zip(words) {
            match *part {
                KeyPart::Pid => self.id(Id::Process),
                KeyPart::Tid => self.id(Id::Thread),
                KeyPart::Number(number) => drop(self.load_number(number, Fields::Built)),
                KeyPart::Sector(number) => {
                    let is_known = self.code.label();
                    self.load_number(number, Fields::Built);
                    self.code.branch(R0, Cond::Ne, -1, is_known);
                    self.code.set(R0, 0);
                    self.code.place(is_known);
                }
            }
            self.code.store(word, 8, R0);
        }
        match keeping.owner {
            Owner::None => self.code.set(R0, 0),
            Owner::Process => self.code.load(R0, 4, TASK.at(offsets.task_tgid)),
            Owner::Thread => {
                self.code.store(words[0], 8, TASK);
                self.code.load(R0, 4, TASK.at(offsets.task_pid));
            }
        }
        self.code.store(key(offset_of!(SpanKey, id)), 8, R0);
    }

    pub(super) fn keep(&mut self, keeping: &Keeping) {
        let (map, [kept, unkept]) =
            (Operand::Map(PAIR_MAPS[keeping.map]), [(); 2].map(|()| self.code.label()));
        let sweeps = keeping.owner != Owner::None && !self.generation.keeps_unfinished();
        match keeping.owner {
            _ if !sweeps => self.note_cpu(),
            Owner::Process => {
                self.code.load(R0, 8, TASK.at(self.generation.config.offsets.task_group_leader));
                self.code.store(head!(lost), 8, R0);
            }
            _ => self.code.store(head!(lost), 8, TASK),
        }
        self.pair_key(keeping, unkept);
        let keep = |it: &mut Self| {
            it.code.call("keep_start", &[map, frame::KEY.into(), RECORD.into()]);
            it.code.branch(R0, Cond::Ne, 0, kept);
        };
        keep(self);
        if sweeps {
            self.code.call("sweep_starts", &[map, (keeping.map as i32).into()]);
            keep(self);
        }
        self.code.place(unkept);
        self.code.store(frame::TAG, 8, keeping.tag as i32);
        self.count_no_room();
        self.code.place(kept);
    }

    /// The span's record is built behind the end's.
    pub(super) fn finish(&mut self, end: &CapturePlan, finishing: &Finishing, done: Label) {
        let Finishing { kept: keeping, start_size, moves, span } = finishing;
        let on_entry = [Operand::Map(PAIR_MAPS[keeping.map]), frame::KEY.into()];
        self.pair_key(keeping, done);
        self.code.helper(Helper::Lookup, &on_entry);
        self.code.branch(R0, Cond::Eq, 0, done);
        let (start, end_size) = (REGISTERS, HEAD + end.size.next_multiple_of(8));
        self.code.set(start, R0);
        self.code.set(RECORD, RECORD.at(end_size));

        self.code.note("make the span");
        self.copy_words(RECORD.at(0_u8), start.at(0_u8), HEAD);
        let mut end_fields = raw(0);
        end_fields.1 -= end_size as i16;
        for (moves, fields) in moves.iter().zip([start.at(HEAD), end_fields]) {
            for &Move { from, to, size } in moves {
                self.copy_words(raw(to as u16), fields.plus(from as u16), size as u16);
            }
        }
        self.code.store(frame::TAG, 8, keeping.tag as i32);
        self.code.store(head!(event), 2, keeping.tag as i32 & 0xffff);
        self.code.store(raw(0), 2, (keeping.tag >> 16) as i32);
        self.code.store(head!(len), 2, i32::from(span.size));
        if let room @ 1.. = self.generation.whole_size(span) - HEAD - span.size {
            let fits = self.code.label();
            self.code.load(R2, 2, start.at(offset_of!(Head, chain_len) as u64));
            self.code.branch(R2, Cond::Lt, i32::from(room), fits);
            self.code.set(R2, i32::from(room));
            self.code.place(fits);
            let chain = start.at(HEAD + start_size.next_multiple_of(8));
            self.code.helper(Helper::Copy, &[raw(span.size).into(), R2.into(), chain.into()]);
        }
        self.code.note("of two ends at once, only one takes the start");
        self.code.helper(Helper::Delete, &on_entry);
        self.code.branch(R0, Cond::Shares, 0xffff, done);

        self.on_selected_cpu(span, done);
        self.time_span(span);
        self.filter(span.test.as_ref(), Fields::Built, done);
        self.then(span, done);
        self.send(&[span]);
    }
}
