//! A recording, through the selection, to JSON lines, text or a summary.
#![no_main]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use ptrace_live::internal::query::Selection;
use ptrace_live::internal::session::{self, FileOptions};
use ptrace_live::internal::sink::print::{PrintOptions, Style};
use ptrace_live::internal::source::perfdata::Input;
use ptrace_live::{Recording, Summary};
use rustix::fs::{MemfdFlags, memfd_create};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = File::from(memfd_create("recording", MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(input, 0).unwrap();
    // The last byte chooses the flags, so that any recording is a seed as it is.
    let flag = |bit: u8| input.last().is_some_and(|byte| byte >> bit & 1 != 0);
    if flag(4) && flag(5) {
        let selection = ptrace_live::Selection::new();
        let selection = if flag(0) { selection.unfinished() } else { selection };
        let recording =
            Recording::new(format!("/proc/self/fd/{}", file.as_raw_fd())).select(selection);
        let groups = Summary::new().by("event,comm,stack").max_groups(50).read([recording]);
        return groups.into_iter().flatten().for_each(drop);
    }
    let selection = Selection { spans: flag(0), ..Selection::default() };
    let time = flag(1).then(|| "10%-90%".parse().unwrap());
    let reading = FileOptions { time, ..Default::default() };
    if let Ok(stream) = session::open(Input::Descriptor(file.into()), &selection, &reading) {
        let options = PrintOptions {
            format: if flag(2) { Style::Text } else { Style::Json },
            symbols: flag(3),
            meta: true,
            task_events: true,
            switch_events: true,
            buffers: true,
            ..PrintOptions::default()
        };
        ptrace_live_fuzz::print(stream, options);
    }
});
