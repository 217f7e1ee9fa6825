//! What lines from an instruction trace have beyond the usual. `docs/itrace.md` specifies it.

use crate::model::itrace::{Synthesized, TraceError};
use crate::model::record::Sample;
use crate::resolve::Resolver;
use crate::resolve::symbols::Scope;
use crate::sink::print::buffer::Buffer;
use crate::sink::print::escape;
use crate::stream::Item;

pub fn sample(sample: &Sample<'_>, item: &Item<'_>, resolver: &mut Resolver, out: &mut Buffer) {
    let Some(decoded) = Synthesized::of(sample) else { return };
    if let Some(branch) = decoded.branch() {
        out.key("branch");
        escape::json(branch.as_bytes(), out);
    }
    out.number("flags", Some(decoded.flags));
    if !decoded.insn.is_empty() {
        out.key("insn");
        out.push(b"\"");
        for byte in decoded.insn {
            out.push(&[byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
        }
        out.push(b"\"");
    }
    let Some(addr) = sample.addr().filter(|_| resolver.symbolizes) else { return };
    let target = resolver.symbolizer.resolve(Scope::of(item.machine, sample.pid()), 0, addr);
    if let Some(symbol) = &target.symbol {
        out.key("addr_symbol");
        escape::json(symbol.name.as_bytes(), out);
        out.number("addr_sym_offset", Some(symbol.offset));
    }
    if let Some(dso) = target.dso {
        out.key("addr_dso");
        escape::json(dso, out);
    }
}

pub fn error(error: &TraceError<'_>, out: &mut Buffer) {
    out.address("ip", error.ip);
    for (key, text) in [("reason", error.reason), ("message", error.message)] {
        out.key(key);
        escape::json(text.as_bytes(), out);
    }
}
