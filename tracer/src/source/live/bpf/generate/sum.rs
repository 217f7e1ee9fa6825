//! Adding a record to its group: the hash of its keys, and the calls that take that.

use std::mem::offset_of;

use super::filter::Fields;
use super::record::{MAX_LEN, Room, head, pieces, raw, stamps_late};
use super::{Generator, RECORD, TASK, frame};
use crate::model::tracepoint::{Field, Shape};
use crate::query::capture::{Addition, CapturePlan, Part};
use crate::query::filter::Number;
use crate::source::live::bpf::abi::{Control, HASH_FACTORS, PATH_MAX, added, flag, value};
use crate::source::live::bpf::asm::{Alu, At, Cond, Label, Op, R0, R1, R2, R3, R4};

/// User space has yet to complete a record with one of these, or to judge it.
const UNSETTLED: u16 = flag::INCOMPLETE | flag::UNFILTERED | flag::UNLESS_SKIPPED;
const MAX_ERRNO: i32 = 4095;

impl Generator<'_> {
    /// Goes on if the record is to be sent after all.
    pub(super) fn add(&mut self, plan: &CapturePlan, addition: &Addition, done: Label) {
        let [unadded, unknown, send] = [(); 3].map(|()| self.code.label());
        self.code.note("find the record's group");
        self.code.push(Op::Wide(R0, self.generation.seed ^ addition.salt));
        self.code.store(frame::HASH, 8, R0);
        self.code.push(Op::Value(R1, "CONTROL", offset_of!(Control, epoch) as u32));
        self.code.load(R0, 8, R1.at(0_u8));
        self.code.store(frame::EPOCH, 8, R0);
        self.code.load(R0, 2, head!(flags));
        self.code.branch(R0, Cond::Shares, i32::from(UNSETTLED), unadded);
        addition.parts.iter().for_each(|part| self.hash(plan, part, unadded));
        self.add_to_group(addition, done);
        self.code.goto(unknown);
        self.code.place(unadded);
        self.code.set(R0, added::NO_ROOM as i32);

        self.code.place(unknown);
        if stamps_late(plan) {
            self.code.store(frame::ADDED, 8, R0);
            self.stamp(plan.hook);
            self.code.load(R0, 8, frame::ADDED);
        }
        self.code.branch(R0, Cond::Ne, added::UNKNOWN_GROUP as i32, send);
        self.code.note("it is the first of its group");
        self.size_of_record(&[plan]);
        self.code.load(R3, 8, frame::HASH);
        self.code.load(R4, 8, frame::EPOCH);
        self.code.call("admit_group", &[RECORD.into()]);
        self.add_to_group(addition, done);
        self.code.place(send);
    }

    /// Goes on with one of [`added`] in `R0`, unless it is added.
    fn add_to_group(&mut self, addition: &Addition, done: Label) {
        let kind = match addition.value {
            Some(number) if self.load_number(number, Fields::Built) => {
                value::PRESENT | value::SIGNED
            }
            Some(_) => value::PRESENT,
            None => 0,
        };
        match kind {
            0 => self.code.set(R2, 0),
            _ => self.code.set(R2, R0),
        }
        self.code.load(R1, 8, frame::HASH);
        self.code.load(R3, 2, head!(event));
        let lacks_value = self.code.label();
        if let Some(presence) = addition.presence {
            self.code.load(R4, 1, raw(presence));
            self.code.branch(R4, Cond::Eq, 0, lacks_value);
        }
        self.code.alu(R3, Alu::Or, kind as i32);
        self.code.place(lacks_value);
        self.code.load(R4, 8, frame::EPOCH);
        self.code.call("add_to_group", &[]);
        self.code.branch(R0, Cond::Eq, added::YES as i32, done);
    }

    /// Takes the word in `R0` into the hash.
    fn mix(&mut self) {
        self.code.load(R1, 8, frame::HASH);
        for factor in HASH_FACTORS {
            self.code.alu(R0, Alu::Xor, R1);
            self.code.push(Op::Wide(R1, factor));
            self.code.alu(R0, Alu::Times, R1);
            self.code.set(R1, R0);
            self.code.alu(R1, Alu::Right, 32);
        }
        self.code.alu(R0, Alu::Xor, R1);
        self.code.store(frame::HASH, 8, R0);
    }

    fn hash_bytes(&mut self, start: At, len: u16) {
        for (at, size) in pieces(start, len) {
            self.code.load(R0, size, start.plus(at));
            self.mix();
        }
    }

    /// The arguments from `R2` on are in place.
    fn hash_by(&mut self, function: &str) {
        self.code.load(R1, 8, frame::HASH);
        self.code.call(function, &[]);
        self.code.store(frame::HASH, 8, R0);
    }

    fn hash(&mut self, plan: &CapturePlan, part: &Part, too_long: Label) {
        let (offsets, past) = (&self.generation.config.offsets, self.code.label());
        match part {
            Part::Event => self.code.load(R0, 2, head!(event)),
            Part::Pid => self.code.load(R0, 4, head!(pid)),
            Part::Tid => self.code.load(R0, 4, head!(tid)),
            Part::Ip => self.code.load(R0, 8, head!(ip)),
            Part::Exec => self.code.load(R0, 8, TASK.at(offsets.task_exec_id)),
            &Part::Number(number) => drop(self.load_number(number, Fields::Built)),
            &Part::Errno(number) => self.load_errno(number),
            Part::Abi => {
                self.code.load(R0, 2, head!(flags));
                self.code.alu(R0, Alu::And, i32::from(flag::COMPAT));
            }
            &Part::Bytes { offset, size } => return self.hash_bytes(raw(offset), size),
            Part::Text(field) => return self.hash_text(field, too_long),
            Part::Comm(field) => {
                self.code.note("the idle tasks share a name");
                self.code.load(R0, 4, raw(4));
                self.code.branch(R0, Cond::Eq, 0, past);
                match field {
                    Some(field) => self.hash_text(field, too_long),
                    None => self.hash_bytes(TASK.at(offsets.task_comm), 16),
                }
                return self.code.place(past);
            }
            Part::Chain => {
                self.code.set(R2, RECORD);
                self.code.set(R3, i32::from(Room::in_buffer(plan).max_len()));
                return self.hash_by("hash_chain");
            }
        }
        self.mix();
    }

    fn load_errno(&mut self, result: Number) {
        let is_error = self.code.label();
        self.load_number(result, Fields::Built);
        self.code.branch(R0, Cond::Ge, -MAX_ERRNO, is_error);
        self.code.set(R0, 0);
        self.code.place(is_error);
    }

    fn hash_text(&mut self, field: &Field, too_long: Label) {
        let Shape::Dynamic { relative } = field.shape else {
            if field.size == 0 {
                return self.code.goto(too_long);
            }
            self.code.set(R2, RECORD);
            self.code.set(R3, field.offset as i32);
            self.code.set(R4, field.size as i32);
            return self.hash_by("hash_name");
        };
        let (place, unread) = (raw(field.offset as u16), self.code.label());
        self.code.load(R3, 2, place.plus(2_u8));
        self.code.branch(R3, Cond::Eq, 0, unread);
        self.code.branch(R3, Cond::Gt, PATH_MAX as i32, too_long);
        self.code.load(R1, 2, place);
        if relative {
            self.code.alu(R1, Alu::Add, (field.offset + field.size) as i32);
        }
        self.code.branch(R1, Cond::Gt, i32::from(MAX_LEN), too_long);
        self.code.set(R2, raw(0));
        self.code.alu(R2, Alu::Add, R1);
        self.hash_by("hash_text");
        self.code.place(unread);
        self.code.set(R0, 1);
        self.mix();
    }
}
