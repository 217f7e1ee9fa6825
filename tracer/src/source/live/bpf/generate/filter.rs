//! `--where`: one comparison or one pattern for each step.

use super::record::{MAX_LEN, raw};
use super::{CONTEXT, Generator, RECORD, TASK, frame};
use crate::model::tracepoint::{Field, Shape};
use crate::query::capture::{Act, CapturePlan, Data, Hook, Source};
use crate::query::filter::{Comparison, Next, Number, Program, Test, Text};
use crate::source::live::bpf::abi::{flag, matched};
use crate::source::live::bpf::asm::{Alu, At, Cond, Helper, Label, R0, R1, R2, R3, R4};
use crate::text::glob::{Glob, Token};

/// A longer text is compared by the library.
const MAX_INLINE_TEXT: usize = 32;

/// Where a filter finds the fields.
#[derive(Clone, Copy)]
pub(super) enum Fields<'a> {
    /// Where this plan would fetch them from.
    Unfetched(&'a CapturePlan),
    /// In an open span's entry, whose dynamic fields may be incomplete.
    Kept,
    /// In the whole record.
    Built,
}

#[derive(Clone, Copy)]
pub(super) enum Length {
    Fixed(usize),
    InR2,
}

fn inline(pattern: &Glob) -> Option<(Vec<u8>, bool)> {
    pattern.as_prefix().filter(|(text, _)| text.len() <= MAX_INLINE_TEXT)
}

impl Fields<'_> {
    fn know(self, test: &Test) -> bool {
        match (self, test) {
            (Self::Built, _) => true,
            (_, Test::Text { subject: Text::Decoded(_), .. }) => false,
            // A span goes by the name and the CPU at its exit.
            (
                _,
                Test::Number { subject: Number::Cpu, .. } | Test::Text { subject: Text::Comm, .. },
            ) => !matches!(self, Self::Unfetched(CapturePlan { act: Act::Open(_), .. })),
            (Self::Kept, Test::Number { .. } | Test::Present(_)) => true,
            (Self::Unfetched(_), Test::Present(_)) => false,
            (
                Self::Unfetched(plan),
                &Test::Number { subject: Number::Field { offset, size, .. }, .. },
            ) => {
                // The verifier allows only aligned loads from a context.
                plan.source_of(offset, size.into()).is_some_and(
                    |source| !matches!(source, Source::Record(at) if at % u16::from(size) != 0),
                )
            }
            (_, Test::Text { subject: Text::Field(field), pattern }) => {
                let is_array = !matches!(field.shape, Shape::Dynamic { .. }) && field.size > 0;
                is_array && inline(pattern).is_some() && self.text(field).is_some()
            }
        }
    }

    /// Where the pointer is to a system call's string, if its first bytes decide this test.
    fn start_decides(self, test: &Test) -> Option<Source> {
        let (Self::Unfetched(plan), Test::Text { subject: Text::Field(field), pattern }) =
            (self, test)
        else {
            return None;
        };
        inline(pattern).filter(|_| plan.hook == Hook::SyscallEnter)?;
        match plan.appends.iter().find(|it| usize::from(it.offset) == field.offset)?.data {
            Data::Text { pointer } | Data::Program { pointer, .. } => plan.source_of(pointer, 8),
            _ => None,
        }
    }

    fn text(self, field: &Field) -> Option<At> {
        let Self::Unfetched(plan) = self else { return Some(raw(field.offset as u16)) };
        match plan.source_of(field.offset as u16, field.size as u16)? {
            Source::Record(offset) => Some(CONTEXT.at(offset)),
            _ => None,
        }
    }
}

/// The words of an [`Automaton`](crate::source::live::bpf::abi::Automaton), and how many a state has.
fn automaton(pattern: &Glob) -> (Vec<u8>, usize) {
    let sets = pattern.tokens().iter().filter(|token| **token != Token::Star).count();
    let width = if sets < 64 { 1 } else { 4 };
    let mut words = vec![0_u64; (2 + 256) * width];
    let mut set = |row: usize, bit: usize| words[row * width + bit / 64] |= 1 << (bit % 64);
    let mut bit = 0;
    for token in pattern.tokens() {
        let Token::OneOf(bytes) = token else {
            set(0, bit);
            continue;
        };
        bit += 1;
        let members = (0..256).filter(|byte| bytes[byte / 64] >> (byte % 64) & 1 != 0);
        members.for_each(|byte| set(2 + byte, bit));
    }
    set(1, bit);
    (words.into_iter().flat_map(u64::to_le_bytes).collect(), width)
}

impl Generator<'_> {
    /// Runs what can be decided from `fields`. True if that is the whole filter.
    pub(super) fn filter(&mut self, test: Option<&Program>, fields: Fields<'_>, no: Label) -> bool {
        let Some(whole) = test else { return true };
        let can_try = |test: &Test| fields.know(test) || fields.start_decides(test).is_some();
        if let Some(program) = whole.partial(can_try) {
            self.steps(&program, fields, no);
        }
        whole.tests().all(|test| fields.know(test))
    }

    fn steps(&mut self, program: &Program, fields: Fields<'_>, no: Label) {
        let labels: Vec<Label> = program.steps.iter().map(|_| self.code.label()).collect();
        let (unknown, yes) = (self.code.label(), self.code.label());
        for (step, &label) in program.steps.iter().zip(&labels) {
            let [holds, fails] = [step.on_true, step.on_false].map(|next| match next {
                Next::Step(next) => labels[usize::from(next)],
                Next::Keep => yes,
                Next::Drop => no,
            });
            self.code.place(label);
            self.code.note(format!("--where {}", step.test));
            match &step.test {
                &Test::Number { subject, comparison, value } => {
                    let signed = self.load_number(subject, fields);
                    let cond = match (comparison, signed) {
                        (Comparison::Equal, _) => Cond::Eq,
                        (Comparison::Less, false) => Cond::Lt,
                        (Comparison::Less, true) => Cond::SignedLt,
                        (Comparison::Greater, false) => Cond::Gt,
                        (Comparison::Greater, true) => Cond::SignedGt,
                        (Comparison::SharesBits, _) => Cond::Shares,
                    };
                    let value = self.code.number(value, R1);
                    self.code.branch(R0, cond, value, holds);
                    self.code.goto(fails);
                }
                &Test::Present(at) => {
                    self.code.load(R0, 1, raw(at));
                    self.code.branch(R0, Cond::Ne, 0, holds);
                    self.code.goto(unknown);
                }
                Test::Text { subject, pattern } => {
                    match (subject, fields.start_decides(&step.test).zip(inline(pattern))) {
                        (_, Some((pointer, (text, is_prefix)))) => {
                            self.match_start(pointer, (&text, is_prefix), yes, fails);
                        }
                        (Text::Decoded(_), _) => self.code.goto(unknown),
                        (Text::Comm, _) => self.match_name(pattern, fails),
                        (Text::Field(field), _) => {
                            self.match_field(field, fields, pattern, unknown, fails);
                        }
                    }
                    self.code.goto(holds);
                }
            }
        }
        self.code.place(unknown);
        self.code.note("user space decides on what is not known, and counts it");
        self.change_flags(Alu::Or, flag::UNFILTERED);
        self.code.place(yes);
    }

    /// Puts it in `R0`, widened by its sign. Gives whether it has one.
    pub(super) fn load_number(&mut self, subject: Number, fields: Fields<'_>) -> bool {
        let Number::Field { offset, size, signed } = subject else {
            self.code.helper(Helper::Cpu, &[]);
            return true;
        };
        let source = match fields {
            Fields::Unfetched(plan) => {
                plan.source_of(offset, size.into()).map(|it| (plan.hook, it))
            }
            Fields::Kept | Fields::Built => None,
        };
        match source {
            Some((hook, source)) => self.load_source(hook, source, size),
            None => self.code.load(R0, size, raw(offset)),
        }
        let is_cut = source.is_some_and(|(_, source)| !matches!(source, Source::Record(_)));
        if signed || is_cut {
            self.keep_bits(R0, 0, 8 * size, signed);
        }
        signed
    }

    /// Reads only what the comparison needs, and to the frame, which the kernel checks fastest.
    fn match_start(&mut self, pointer: Source, wanted: (&[u8], bool), unread: Label, no: Label) {
        let size = wanted.0.len() + 2;
        self.load_source(Hook::SyscallEnter, pointer, 8);
        let arguments = [frame::TEXT.into(), (size as i32).into(), R0.into()];
        self.code.helper(Helper::CopyUserString, &arguments);
        self.code.branch(R0, Cond::SignedLt, 1, unread);
        self.compare_text(frame::TEXT, Length::Fixed(size), wanted, no);
    }

    fn match_name(&mut self, pattern: &Glob, no: Label) {
        let comm = TASK.at(self.generation.config.offsets.task_comm);
        if let Some((text, is_prefix)) = inline(pattern) {
            return self.compare_text(comm, Length::Fixed(16), (&text, is_prefix), no);
        }
        let (table, 1) = automaton(pattern) else { return self.code.goto(no) };
        for half in [0_u8, 8] {
            self.code.load(R0, 8, comm.plus(half));
            self.code.store(frame::NAME.plus(half), 8, R0);
        }
        self.table(R2, table);
        self.code.call("match_name", &[frame::NAME.into()]);
        self.code.branch(R0, Cond::Ne, matched::YES as i32, no);
    }

    fn match_field(
        &mut self,
        field: &Field,
        fields: Fields<'_>,
        pattern: &Glob,
        unknown: Label,
        no: Label,
    ) {
        let Some(mut text) = fields.text(field).filter(|_| field.size > 0) else {
            return self.code.goto(unknown);
        };
        let mut length = Length::Fixed(field.size);
        if let Shape::Dynamic { relative } = field.shape {
            self.code.load(R2, 2, text.plus(2_u8));
            self.code.branch(R2, Cond::Eq, 0, unknown);
            self.code.load(R1, 2, text);
            if relative {
                self.code.alu(R1, Alu::Add, (field.offset + field.size) as i32);
            }
            self.code.branch(R1, Cond::Gt, i32::from(MAX_LEN), unknown);
            self.code.set(R4, RECORD);
            self.code.alu(R4, Alu::Add, R1);
            (text, length) = (At(R4, raw(0).1), Length::InR2);
        }
        if let Some((bytes, is_prefix)) = inline(pattern) {
            return self.compare_text(text, length, (&bytes, is_prefix), no);
        }
        let (table, width) = automaton(pattern);
        if let Length::Fixed(size) = length {
            self.code.set(R2, size as i32);
        }
        self.table(R3, table);
        self.code.call(if width == 1 { "match_short" } else { "match_long" }, &[text.into()]);
        self.code.branch(R0, Cond::Eq, matched::UNDECIDED as i32, unknown);
        self.code.branch(R0, Cond::Ne, matched::YES as i32, no);
    }

    /// Whether a text is these bytes, or starts with them. It ends at a NUL, or with its length.
    pub(super) fn compare_text(
        &mut self,
        text: At,
        length: Length,
        wanted: (&[u8], bool),
        no: Label,
    ) {
        let ((bytes, is_prefix), yes) = (wanted, self.code.label());
        match length {
            Length::Fixed(size) if size < bytes.len() => return self.code.goto(no),
            Length::Fixed(size) if size > bytes.len() && !is_prefix => {
                return self.compare_bytes(text, &[bytes, &[0]].concat(), no);
            }
            Length::Fixed(_) => return self.compare_bytes(text, bytes, no),
            Length::InR2 => self.code.branch(R2, Cond::Lt, bytes.len() as i32, no),
        }
        self.compare_bytes(text, bytes, no);
        if !is_prefix {
            self.code.branch(R2, Cond::Eq, bytes.len() as i32, yes);
            self.compare_bytes(text.plus(bytes.len() as u64), &[0], no);
        }
        self.code.place(yes);
    }

    fn compare_bytes(&mut self, start: At, bytes: &[u8], no: Label) {
        for (at, size) in super::record::pieces(start, bytes.len() as u16) {
            let piece = &bytes[at.into()..][..size.into()];
            let word = piece.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            self.code.load(R0, size, start.plus(at));
            let word = self.code.number(word, R1);
            self.code.branch(R0, Cond::Ne, word, no);
        }
    }
}
