//! The branches and the errors of an instruction trace, as text.

use super::buffer::Buffer;
use super::escape;
use super::text::write_frame;
use crate::model::itrace::{Synthesized, TraceError};
use crate::model::record::{Record, Sample};
use crate::resolve::Resolver;
use crate::resolve::symbols::Scope;
use crate::stream::Item;

/// Ends the line of a decoded branch with `KIND FROM => TO`. False for any other sample.
pub fn text_branch(
    sample: &Sample<'_>,
    item: &Item<'_>,
    resolver: &mut Resolver,
    out: &mut Buffer,
) -> bool {
    let Some(kind) = Synthesized::of(sample).and_then(|decoded| decoded.branch()) else {
        return false;
    };
    let Some((from, to)) = sample.ip().zip(sample.addr()) else { return false };
    write!(out, " {kind:7} ");
    for (ip, after) in [(from, &b" => "[..]), (to, b"\n")] {
        if resolver.symbolizes {
            let scope = Scope::of(item.machine, sample.pid());
            write_frame(&resolver.symbolizer.resolve(scope, 0, ip), out);
        } else {
            write!(out, "{ip:16x}");
        }
        out.push(after);
    }
    true
}

pub fn text_error(record: &Record<'_>, out: &mut Buffer) {
    let Some(error) = TraceError::of(record) else { return };
    write!(out, "itrace_error: reason={}", error.reason);
    error.ip.inspect(|ip| write!(out, " ip={ip:#x}"));
    out.push(b" ");
    escape::text(error.message.as_bytes(), out);
}
