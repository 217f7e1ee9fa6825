//! The values that few events have, by the names that `docs/output.md` gives them.

use std::sync::Arc;

use Scalar::{Address, Flag, Number, Text};

use super::SampleView;
use crate::model::itrace::Synthesized;
use crate::model::record::attr::sample::*;
use crate::model::record::{Event, ReadValue, Registers, Sample};

/// A value's type, which is the same for all samples, and the value if it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar<'a> {
    Number(Option<u64>),
    /// An address or a bit-field, which people read in hexadecimal.
    Address(Option<u64>),
    Flag(Option<bool>),
    Text(Option<&'a [u8]>),
}

/// It is shown the same names, in the same order, for every sample of an event.
pub trait Visitor {
    fn scalar(&mut self, name: &'static str, value: Scalar<'_>);

    /// A list of objects. The `members` of any item, even the default one, have the same names.
    fn list<'a, T: Default, const N: usize>(
        &mut self,
        name: &'static str,
        items: Option<impl Iterator<Item = T>>,
        members: impl Fn(T) -> [(&'static str, Scalar<'a>); N],
    );

    /// `mask` has a bit for each register that the event samples.
    fn registers(&mut self, name: &'static str, mask: u64, registers: Option<Registers<'_>>);
}

/// The `sample_type` bits of an event's extras; 0 if it has none.
pub fn sampled(event: &Event) -> u64 {
    let memory =
        ADDR | PHYS_ADDR | DATA_SRC | DATA_PAGE_SIZE | CODE_PAGE_SIZE | WEIGHT | WEIGHT_STRUCT;
    // These registers were taken to unwind the stack, or to tell a 32-bit call from a 64-bit one.
    let for_our_use = event.attr.samples(STACK_USER)
        || event.format.as_ref().is_some_and(|format| format.system == "raw_syscalls");
    let registers = if for_our_use { REGS_INTR } else { REGS_INTR | REGS_USER };
    let decoded = if Synthesized::is_event(event) { RAW } else { 0 };
    event.attr.sample_type
        & (memory | registers | decoded | READ | BRANCH_STACK | TRANSACTION | CGROUP)
}

/// Shows all the extras that need no symbols. `events` are those of the sample's stream.
#[inline]
pub fn visit(sample: &Sample<'_>, events: &[Arc<Event>], visitor: &mut impl Visitor) {
    let (sampled, attr, rest) = (sampled(sample.event()), &sample.event().attr, sample.rest());
    let mut scalar = |bits: u64, name, value| {
        if sampled & bits != 0 {
            visitor.scalar(name, value);
        }
    };
    // For these, the kernel writes 0 when it does not know.
    let known = |value: Option<u64>| value.filter(|&value| value != 0);
    scalar(ADDR, "addr", Address(sample.addr()));
    scalar(PHYS_ADDR, "phys_addr", Address(known(rest.phys_addr)));
    scalar(DATA_PAGE_SIZE, "data_page_size", Number(known(rest.data_page_size)));
    scalar(CODE_PAGE_SIZE, "code_page_size", Number(known(rest.code_page_size)));
    scalar(WEIGHT | WEIGHT_STRUCT, "weight", Number(rest.weight));
    scalar(WEIGHT_STRUCT, "weight2", Number(rest.latencies.map(|both| both[0].into())));
    scalar(WEIGHT_STRUCT, "weight3", Number(rest.latencies.map(|both| both[1].into())));
    scalar(DATA_SRC, "data_src", Address(rest.data_src));
    scalar(TRANSACTION, "transaction", Address(rest.transaction));
    scalar(CGROUP, "cgroup", Number(rest.cgroup));
    scalar(READ, "time_enabled", Number(rest.read.and_then(|read| read.enabled)));
    scalar(READ, "time_running", Number(rest.read.and_then(|read| read.running)));
    if sampled & READ != 0 {
        visitor.list("read", rest.read.map(|read| read.iter()), |one| counter(one, events));
    }
    if sampled & BRANCH_STACK != 0 {
        visitor.list("branches", rest.branches.map(|stack| stack.iter()), branch);
    }
    if sampled & REGS_USER != 0 {
        visitor.registers("user_regs", attr.sample_regs_user, rest.user_regs.filter(has_any));
    }
    if sampled & REGS_INTR != 0 {
        visitor.registers("intr_regs", attr.sample_regs_intr, rest.intr_regs.filter(has_any));
    }
    if sampled & RAW != 0 {
        instruction(Synthesized::of(sample), visitor);
    }
}

impl SampleView<'_> {
    /// Shows those of [`visit`], and where a branch of an instruction trace goes.
    #[inline]
    pub fn extras(&mut self, events: &[Arc<Event>], visitor: &mut impl Visitor) {
        visit(self, events, visitor);
        if self.symbolizes() && Synthesized::is_event(self.event()) {
            let target = self.addr().and_then(|addr| self.frame_at(addr)).unwrap_or_default();
            visitor.scalar("addr_symbol", Text(target.name()));
            visitor.scalar("addr_sym_offset", Number(target.offset()));
            visitor.scalar("addr_dso", Text(target.dso));
        }
    }
}

fn has_any(registers: &Registers<'_>) -> bool {
    registers.abi != 0
}

fn counter(read: ReadValue, events: &[Arc<Event>]) -> [(&'static str, Scalar<'_>); 3] {
    let event = read.id.and_then(|id| events.iter().find(|event| event.ids.contains(&id)));
    let name = event.map(|event| event.name.as_bytes());
    [("event", Text(name)), ("value", Number(Some(read.value))), ("lost", Number(read.lost))]
}

fn branch([from, to, flags]: [u64; 3]) -> [(&'static str, Scalar<'static>); 6] {
    let [mispredicted, predicted, in_tx, abort] = [0, 1, 2, 3].map(|bit| flags >> bit & 1 == 1);
    [
        ("from", Address(Some(from))),
        ("to", Address(Some(to))),
        ("mispredicted", Flag((mispredicted || predicted).then_some(mispredicted))),
        ("in_transaction", Flag(in_tx.then_some(true))),
        ("abort", Flag(abort.then_some(true))),
        ("cycles", Number(Some(flags >> 4 & 0xffff).filter(|&cycles| cycles != 0))),
    ]
}

/// What a sample from an instruction trace has. `docs/itrace.md` specifies it.
#[inline]
fn instruction(decoded: Option<Synthesized<'_>>, visitor: &mut impl Visitor) {
    visitor.scalar("branch", Text(decoded.and_then(|it| it.branch()).map(str::as_bytes)));
    visitor.scalar("flags", Number(decoded.map(|it| it.flags.into())));
    // No instruction is longer than 15 bytes.
    let (insn, mut hex) = (decoded.map_or(&[][..], |it| it.insn), [[0; 2]; 16]);
    for (digits, byte) in hex.iter_mut().zip(insn) {
        *digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
    let hex = hex.as_flattened().get(..2 * insn.len());
    visitor.scalar("insn", Text(hex.filter(|hex| !hex.is_empty())));
}
