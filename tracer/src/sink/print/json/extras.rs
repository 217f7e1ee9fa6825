//! The parts of a sample that few events have.

use crate::model::itrace::Synthesized;
use crate::model::record::attr::sample::*;
use crate::model::record::{BranchStack, Event, Header, ReadValues, Registers, Sample};
use crate::sink::print::buffer::{Buffer, NUMBER};
use crate::sink::print::escape;

/// The `sample_type` bits of those parts that an event's lines show.
pub fn shown(event: &Event) -> u64 {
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

pub fn write(shown: u64, sample: &Sample<'_>, header: &Header, out: &mut Buffer) {
    let rest = sample.rest();
    // For these, the kernel writes 0 when it does not know.
    let known = |value: Option<u64>| value.filter(|&value| value != 0);
    out.address("addr", sample.addr());
    out.address("phys_addr", known(rest.phys_addr));
    out.number("data_page_size", known(rest.data_page_size));
    out.number("code_page_size", known(rest.code_page_size));
    if shown & WEIGHT_STRUCT == 0 {
        out.number("weight", rest.weight);
    } else if let Some(weights) = rest.weight {
        out.number("weight", Some(weights as u32));
        out.number("weight2", Some((weights >> 32) as u16));
        out.number("weight3", Some((weights >> 48) as u16));
    }
    out.address("data_src", rest.data_src);
    out.address("transaction", rest.transaction);
    out.number("cgroup", rest.cgroup);
    if let Some(values) = rest.read {
        read(&values, header, out);
    }
    if let Some(stack) = rest.branches {
        branches(&stack, out);
    }
    registers("user_regs", rest.user_regs.filter(|_| shown & REGS_USER != 0), out);
    registers("intr_regs", rest.intr_regs, out);
}

fn objects<T>(
    name: &str,
    items: impl Iterator<Item = T>,
    out: &mut Buffer,
    members: impl Fn(T, &mut Buffer),
) {
    out.key(name);
    let list = out.len();
    for item in items {
        out.push(b",");
        let object = out.len();
        members(item, out);
        out.close(object, *b"{}");
    }
    out.close(list, *b"[]");
}

fn read(values: &ReadValues<'_>, header: &Header, out: &mut Buffer) {
    out.number("time_enabled", values.enabled);
    out.number("time_running", values.running);
    objects("read", values.iter(), out, |value, out| {
        if let Some(event) =
            value.id.and_then(|id| header.events.iter().find(|event| event.ids.contains(&id)))
        {
            out.key("event");
            escape::json(event.name.as_bytes(), out);
        }
        out.number("value", Some(value.value));
        out.number("lost", value.lost);
    });
}

fn branches(stack: &BranchStack<'_>, out: &mut Buffer) {
    const MISPREDICTED: u64 = 1;
    const PREDICTED: u64 = 2;
    const TRANSACTION_FLAGS: [(&str, u64); 2] = [("in_transaction", 4), ("abort", 8)];
    objects("branches", stack.iter(), out, |[from, to, flags], out| {
        out.address("from", Some(from));
        out.address("to", Some(to));
        if flags & (MISPREDICTED | PREDICTED) != 0 {
            out.flag("mispredicted", flags & MISPREDICTED != 0);
        }
        for (name, _) in TRANSACTION_FLAGS.into_iter().filter(|(_, bit)| flags & bit != 0) {
            out.flag(name, true);
        }
        out.number("cycles", Some((flags >> 4) as u16).filter(|&cycles| cycles != 0));
    });
}

fn registers(name: &str, registers: Option<Registers<'_>>, out: &mut Buffer) {
    let Some(registers) = registers.filter(|registers| registers.abi != 0) else { return };
    out.key(name);
    let start = out.len();
    for (number, value) in (0..64).filter_map(|number| Some((number, registers.get(number)?))) {
        write!(out, ",\"{number}\":");
        out.pen::<NUMBER>().address(value);
    }
    out.close(start, *b"{}");
}
