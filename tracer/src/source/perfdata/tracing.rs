//! Tracing data: the formats of a recording's tracepoints, in the layout of trace-cmd's files.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::endian::{Endian, EndianFields, text};
use crate::model::perfdata::TRACING_MAGIC;
use crate::model::tracepoint::{Format, KernelStrings, Target};

/// Calls `keep` with each format. One that cannot be parsed is an error, but only after the rest.
pub(super) fn formats(data: &[u8], mut keep: impl FnMut(Format)) -> Result<()> {
    let (mut formats, mut outcome) = (Vec::new(), Ok(()));
    let rest =
        walk(data, &mut |system, file, target| match Format::parse(system, &text(file), target) {
            Ok(format) => formats.push(format),
            Err(error) => outcome = Err(error.context("a tracepoint's format cannot be read")),
        });
    let whole = rest.is_some();
    let printk = rest.and_then(|mut rest| rest.sized32().and_then(|_kallsyms| rest.sized32()));
    let strings = Arc::new(KernelStrings::parse(printk.unwrap_or_default()));
    for mut format in formats {
        format.strings = Arc::clone(&strings);
        keep(format);
    }
    ensure!(whole, "the tracing data is incomplete");
    outcome
}

/// Goes through the formats, and returns what follows them.
fn walk<'a>(
    data: &'a [u8],
    parse: &mut dyn FnMut(&str, &[u8], Target),
) -> Option<EndianFields<'a>> {
    let mut start = Endian::Little.at(data.strip_prefix(&TRACING_MAGIC)?, 0);
    let _version = start.c_string()?;
    let &[big_endian, long_size] = start.take(2)? else { return None };
    let target =
        Target { big_endian: big_endian != 0, long_size: if long_size == 4 { 4 } else { 8 } };
    let endian = if target.big_endian { Endian::Big } else { Endian::Little };
    let mut fields = endian.at(start.rest(), 0);
    let _page_size = fields.u32()?;
    for _header in ["header_page", "header_event"] {
        fields.c_string()?;
        fields.sized64()?;
    }
    for _ in 0..fields.u32()? {
        parse("ftrace", fields.sized64()?, target);
    }
    for _ in 0..fields.u32()? {
        let system = fields.c_string().filter(|name| name.len() <= 255)?;
        for _ in 0..fields.u32()? {
            parse(&system, fields.sized64()?, target);
        }
    }
    Some(fields)
}
