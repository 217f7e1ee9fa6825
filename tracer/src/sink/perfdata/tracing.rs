//! Tracing data: the formats of a recording's tracepoints, in trace-cmd's container.

use std::collections::BTreeMap;

use super::{MAX_PAYLOAD, Put, record_header};
use crate::model::perfdata::{TRACING_MAGIC, tool};
use crate::model::record::{HEADER_SIZE, Header};
use crate::model::tracepoint::{Format, Target};

/// A reader that knows nothing of tracing data, as linux-perf-data on a pipe, takes the magic for
/// the header of a record of this size.
const SEEMING_SIZE: usize = u16::from_le_bytes([TRACING_MAGIC[6], TRACING_MAGIC[7]]) as usize;
const AUXTRACE_PAYLOAD: usize = 40;

/// The feature section, if any event has a format.
pub fn section(header: &Header) -> Option<Vec<u8>> {
    encode(header, 0)
}

/// Appends the `TRACING_DATA` record and the data that follows it.
///
/// With `skippable`, the data also parses as two records of no interest: a part that perf ignores
/// is padded, and holds the header of the second where the first seems to end.
pub fn put_record(out: &mut Vec<u8>, header: &Header, skippable: bool) {
    let Some(mut data) = encode(header, if skippable { SEEMING_SIZE + 64 } else { 0 }) else {
        return;
    };
    data.resize(data.len().next_multiple_of(8), 0);
    if skippable {
        let rest = data.len() - SEEMING_SIZE - HEADER_SIZE;
        let mut second = Vec::new();
        if rest <= MAX_PAYLOAD {
            second.extend(record_header(tool::TRACING_DATA, 0, rest));
        } else {
            second.extend(record_header(tool::AUXTRACE, 0, AUXTRACE_PAYLOAD));
            second.u64((rest - AUXTRACE_PAYLOAD) as u64);
        }
        data[SEEMING_SIZE..][..second.len()].copy_from_slice(&second);
    }
    out.tool_record(tool::TRACING_DATA, 0, &[&(data.len() as u32).to_le_bytes()]);
    out.extend(data);
}

/// The ignored part reaches to the offset `padded_to`.
fn encode(header: &Header, padded_to: usize) -> Option<Vec<u8>> {
    let formats = || header.events.iter().filter_map(|event| event.format.as_deref());
    let mut systems: BTreeMap<&str, BTreeMap<u64, &Format>> = BTreeMap::new();
    for format in formats() {
        systems.entry(&format.system).or_default().entry(format.id).or_insert(format);
    }
    let target = formats().next()?.target;
    let mut data = Data { bytes: TRACING_MAGIC.to_vec(), target };
    data.name("0.6");
    data.bytes.extend([u8::from(target.big_endian), target.long_size]);
    data.number(4096, 4);
    data.name("header_page");
    data.sized(page_format(target).as_bytes(), 8);
    data.name("header_event");
    data.sized(&vec![0; padded_to.saturating_sub(data.bytes.len())], 8);

    data.formats(&systems.remove("ftrace").unwrap_or_default());
    data.number(systems.len(), 4);
    for (system, formats) in &systems {
        data.name(system);
        data.formats(formats);
    }
    // Between the kernel's symbols and the names of tasks, which perf finds elsewhere.
    let strings = formats().find(|format| format.needs_strings()).map(|it| it.strings.text());
    data.sized(b"", 4);
    data.sized(strings.unwrap_or_default().as_bytes(), 4);
    data.sized(b"", 8);
    Some(data.bytes)
}

/// Spells out `__print_dynamic_array` as the kernel defines it. perf 6.1 does not know the name,
/// warns, and prints nothing of such an event as its format says.
fn portable(text: &str) -> String {
    let mut calls = text.split("__print_dynamic_array(");
    let mut text = calls.next().unwrap_or_default().to_owned();
    for call in calls {
        let parsed = call.split_once(')').and_then(|(arguments, rest)| {
            let (field, size) = arguments.split_once(',')?;
            Some((field.trim(), size.trim().parse::<u8>().ok()?, rest))
        });
        let Some((field, size, rest)) = parsed else {
            text.extend(["__print_dynamic_array(", call]);
            continue;
        };
        let len = format!("__get_dynamic_array_len({field})");
        let count = if size == 1 { len } else { format!("({len} / {size})") };
        text += &format!("__print_array(__get_dynamic_array({field}), {count}, {size}){rest}");
    }
    text
}

/// The header of ftrace's pages. Samples have none, but perf learns the size of a long from it.
fn page_format(target: Target) -> String {
    let long = usize::from(target.long_size);
    let fields = [
        ("u64 timestamp", 0, 8, 0),
        ("local_t commit", 8, long, 1),
        ("int overwrite", 8, 1, 1),
        ("char data", 8 + long, 4088 - long, 1),
    ];
    let line = |(field, offset, size, signed)| {
        format!("\tfield: {field};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    };
    fields.map(line).concat()
}

/// Unlike the rest of the file, tracing data has the byte order of the traced machine.
struct Data {
    bytes: Vec<u8>,
    target: Target,
}

impl Data {
    fn number(&mut self, number: usize, width: usize) {
        let bytes = &mut number.to_le_bytes()[..width];
        if self.target.big_endian {
            bytes.reverse();
        }
        self.bytes.extend_from_slice(bytes);
    }

    fn name(&mut self, name: &str) {
        self.bytes.extend(name.bytes().filter(|&byte| byte != 0).chain([0]));
    }

    fn sized(&mut self, bytes: &[u8], width: usize) {
        self.number(bytes.len(), width);
        self.bytes.extend_from_slice(bytes);
    }

    fn formats(&mut self, formats: &BTreeMap<u64, &Format>) {
        self.number(formats.len(), 4);
        formats.values().for_each(|format| self.sized(portable(&format.text).as_bytes(), 8));
    }
}
