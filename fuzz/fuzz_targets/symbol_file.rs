//! A file that is taken for a binary, a JIT's map and dump, the kernel's symbols, and stored names.
#![no_main]

use std::sync::Arc;

use ptrace_live::internal::model::perfdata::feature;
use ptrace_live::internal::model::record::attr::{flag, sample};
use ptrace_live::internal::model::record::{
    Attr, CallGraph, Event, FileId, Header, Mmap, Origin, RecordWriter, SampleParts, UNKNOWN, misc,
};
use ptrace_live::internal::query::Selection;
use ptrace_live::internal::sink::print::PrintOptions;
use ptrace_live::internal::stream::{Batch, Key, Replay, Stream};
use ptrace_live_fuzz::{put, root};

const PID: u32 = 7;
const LEN: u64 = 0x4000;
/// The process, the mode, the start and the path of each map.
const MAPS: [(u32, u16, u64, &str); 4] = [
    (PID, misc::USER, 0x7e00_0000, "/jit-7.dump"),
    (PID, misc::USER, 0x40_0000, "/binary"),
    (PID, misc::USER, 0x7f00_0000, "//anon"),
    (UNKNOWN, misc::KERNEL, 0xffff_ffff_8100_0000, "[kernel.kallsyms]_text"),
];

/// Samples spread over each map, with stacks that return into it.
fn stream(names: Option<&[u8]>) -> Stream {
    let attr = Attr {
        sample_type: sample::IP
            | sample::TID
            | sample::CALLCHAIN
            | sample::REGS_USER
            | sample::STACK_USER,
        // x86's bp, sp and ip.
        sample_regs_user: 0b111 << 6,
        flags: flag::EXCLUDE_CALLCHAIN_USER,
        ..Attr::default()
    };
    let event = Arc::new(Event::new(0, "cycles".into(), attr));
    let mut batch = Batch::default();
    for (pid, misc, start, path) in MAPS {
        let origin = Origin { pid: PID, tid: PID, misc, ..Origin::at(0) };
        let (file, path) = (FileId::Unknown, path.as_bytes());
        let pgoff = if pid == UNKNOWN { start } else { 0 };
        let map = Mmap { pid, tid: pid, start, len: LEN, pgoff, file, prot: 5, flags: 0, path };
        batch.push_with(Key::new(0, 0), |out| RecordWriter::new(out, &event, origin).mmap(&map));
        for ip in (start..start + LEN / 4).step_by(0x61) {
            let words = [&[2, 0x9010, 0x9000, ip, 64][..], &[ip ^ 0x10; 8], &[64]].concat();
            let rest: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            let parts = SampleParts { ip, rest: &rest, ..SampleParts::default() };
            batch.push_with(Key::new(0, 0), |out| {
                RecordWriter::new(out, &event, origin).sample(&parts)
            });
        }
    }
    let mut header = Header { events: vec![event], ..Header::default() };
    header.host.arch = Some("x86_64".into());
    if let Some(names) = names {
        let packed = zstd::bulk::compress(names, 1).unwrap();
        let chunk = [b"PTLN", &(packed.len() as u32).to_le_bytes(), &packed[..]].concat();
        header.other_features.insert(feature::NAMES, chunk.into());
    }
    Stream::new(Box::new(Replay::new(header.into(), batch)), &Selection::default()).unwrap()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    put("binary", input);
    put("jit-7.dump", input);
    put(&format!("tmp/perf-{PID}.map"), input);
    let mut options = PrintOptions {
        call_graph: Some(CallGraph::Dwarf { stack: 64 }),
        ..PrintOptions::default()
    };
    (options.symbol.inline, options.symbol.lines) = (true, true);
    let file = Some(root().join("binary"));
    match input.len() % 3 {
        0 => options.symbol.kallsyms = file,
        1 => options.symbol.vmlinux = file,
        _ => {}
    }
    // A chunk of names starts with the tag of its first text.
    ptrace_live_fuzz::print(stream(Some(input).filter(|it| it.starts_with(b"\n"))), options);
});
