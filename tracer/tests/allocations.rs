//! Once a printer has seen an event's kinds of samples, more of them cost it no allocation.
// A global allocator cannot be written without it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use ptrace_live::internal::model::record::attr::sample;
use ptrace_live::internal::model::record::{
    Attr, Event, Header, Origin, RecordWriter, SampleParts, misc,
};
use ptrace_live::internal::model::tracepoint::{Field, Format, Shape, Target};
use ptrace_live::internal::query::Selection;
use ptrace_live::internal::sink::print::{PrintOptions, Printer, Style};
use ptrace_live::internal::stream::{Advance, Batch, Key, Replay, Sink, Stream};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract of `dealloc`, and `alloc` took this from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Far more tasks and values than the printer's caches hold.
const SAMPLES: u32 = 20_000;

fn stream() -> Stream {
    let fields = [
        Field::new("int", "flags", 0, 4, true, Shape::Scalar),
        Field::new("u8", "address", 4, 4, false, Shape::Array),
        Field::new("char", "name", 8, 4, false, Shape::Dynamic { relative: false }),
    ];
    let print_fmt =
        r#""%s %pI4 %s", __print_flags(REC->flags, "|", {1, "A"}), REC->address, __get_str(name)"#;
    let format = Format::made_up("test", "e", 1, &fields, print_fmt, Target::HOST).unwrap();
    let sample_type = sample::IP | sample::TID | sample::TIME | sample::CPU | sample::RAW;
    let mut event = Event::new(0, "test:e".into(), Attr { sample_type, ..Attr::default() });
    event.format = Some(Arc::new(format));

    let mut batch = Batch::default();
    for at in 1..=SAMPLES {
        let raw = [at.to_le_bytes(), at.to_be_bytes(), [12, 0, 4, 0], *b"\"\n\xff\0"].concat();
        let origin = Origin { pid: at, tid: at, time: at.into(), cpu: 0, misc: misc::USER };
        let mut bytes = Vec::new();
        RecordWriter::new(&mut bytes, &event, origin)
            .sample(&SampleParts { raw: &raw, ..Default::default() });
        batch.push(Key::new(at.into(), 0), &bytes);
    }
    let header = Arc::new(Header { events: vec![Arc::new(event)], ..Header::default() });
    Stream::new(Box::new(Replay::new(header, batch)), &Selection::default()).unwrap()
}

#[test]
fn printing_a_sample_allocates_nothing() {
    for format in [Style::Json, Style::Text] {
        let mut stream = stream();
        let options = PrintOptions { format, ..PrintOptions::default() };
        let mut printer = Printer::new(&options, stream.header(), std::io::sink()).unwrap();
        let mut print_half = || {
            let before = ALLOCATIONS.get();
            for _ in 0..SAMPLES / 2 {
                assert_eq!(stream.advance().unwrap(), Advance::Record);
                printer.record(&stream.item()).unwrap();
            }
            ALLOCATIONS.get() - before
        };
        assert!(print_half() > 0);
        assert_eq!(print_half(), 0, "{format:?}");
    }
}
