//! What different writers and machines put in a file.

use super::made::*;
use crate::model::perfdata::{TRACING_MAGIC, feature, simpleperf, tool, update};
use crate::model::record::attr::{self, branch, flag, read, sample};
use crate::model::record::{Attr, Clock, LossReason, Record, kind};
use crate::query::Selection;
use crate::session::{FileOptions, open};
use crate::source::perfdata::{AuxTrace, Input, ReadAhead, Reader, Recording};
use crate::stream::{Advance, Batch, Source, Stream, Totals};

fn words(values: impl IntoIterator<Item = u64>) -> Vec<Value> {
    values.into_iter().map(U64).collect()
}

/// An event that samples everything, and one record of each kind that has something to swap.
fn everything() -> Made {
    let attr = Attr {
        sample_type: (sample::WEIGHT_STRUCT << 1) - 1 - sample::WEIGHT,
        read_format: (read::LOST << 1) - 1,
        branch_sample_type: branch::HW_INDEX | branch::COUNTERS,
        sample_regs_user: 0b101,
        sample_regs_intr: 0b1,
        flags: flag::SAMPLE_ID_ALL | flag::EXCLUDE_HV | flag::CGROUP | 2 << flag::PRECISE_IP_SHIFT,
        ..plain_attr(0)
    };
    let text = || Bytes(b"abcdefg\0".into());
    let branch =
        Bits(vec![(1, 1), (1, 0), (1, 0), (1, 1), (16, 300), (4, 3), (2, 1), (4, 2), (3, 1)]);
    let sample = [
        vec![id(0), U64(1), U32(2), U32(3), U64(4), U64(5), id(0), U64(6), U32(7), U32(0), U64(8)],
        words([1, 10, 11, 12, 100, 13]),
        words([2, 20, 21]),
        vec![U32(4), Bytes(vec![1, 2, 3, 4])],
        vec![U64(1), U64(30), U64(31), U64(32), branch, U64(33)],
        words([2, 40, 41]),
        vec![U64(8), text(), U64(3)],
        words([50, 51, 52, 2, 60, 70, 71, 72, 73, 8]),
        vec![text()],
    ];
    let trailer = [U32(2), U32(3), U64(9), id(0), U64(6), U32(7), U32(0), id(0)];
    let map = [U32(1), U32(2), U64(3), U64(4), U64(5)];
    let kernels = [
        (kind::MMAP, [&map[..], &[text()]].concat()),
        (
            kind::MMAP2,
            [&map[..], &[U32(6), U32(7), U64(8), U64(9), U32(5), U32(2), text()]].concat(),
        ),
        (kind::COMM, vec![U32(1), U32(2), text()]),
        (kind::FORK, vec![U32(1), U32(2), U32(3), U32(4), U64(5)]),
        (kind::LOST, words([100, 5])),
        (kind::THROTTLE, words([1, 2, 3])),
        (kind::SWITCH_CPU_WIDE, vec![U32(1), U32(2)]),
        (kind::KSYMBOL, vec![U64(1), U32(2), U16(3), U16(4), text()]),
        (kind::CGROUP, vec![U64(1), text()]),
    ];
    let tools = [
        (tool::THREAD_MAP, vec![U64(1), U64(2), text(), text()]),
        (tool::CPU_MAP, vec![U16(0), U16(2), U16(3), U16(4)]),
        (tool::CPU_MAP, vec![U16(1), U16(1), U16(8), Bytes(vec![0; 4]), U64(5)]),
        (tool::STAT, vec![id(0), U32(1), U32(2), U64(3), U64(4), U64(5)]),
        (tool::STAT_ROUND, words([1, 2])),
    ];
    let mut records = vec![record(kind::SAMPLE, &sample.concat())];
    records.extend(kernels.map(|(kind, body)| record(kind, &[&body[..], &trailer].concat())));
    records.extend(tools.map(|(kind, body)| record(kind, &body)));
    Made { attrs: vec![attr], records, ..Made::default() }
}

#[test]
fn big_endian_records_come_out_as_little_endian_ones() {
    let made = Made { big: true, ..everything() };
    let expected: Vec<_> = made.records.iter().map(|record| encode(record, false)).collect();
    for outcome in [Outcome::of_file(&made.file()), Outcome::of_file(&made.pipe())] {
        assert_eq!(outcome.message(), "");
        assert_eq!(outcome.header.events[0].attr, made.attrs[0]);
        let records: Vec<_> = outcome.records.iter().map(|(.., bytes)| bytes.clone()).collect();
        assert_eq!(records, expected);
        let rest = Record::new(&records[0], &outcome.header.events[0], 0).sample().unwrap().rest();
        assert_eq!(
            (rest.complete, rest.cgroup, rest.aux.map(<[u8]>::len)),
            (true, Some(71), Some(8))
        );
    }
}

#[test]
fn features_fill_the_header() {
    let build_id = [
        U32(0),
        U16(0x8002),
        U16(44),
        U32(1),
        Bytes([[9; 20].as_slice(), &[16, 0, 0, 0]].concat()),
    ];
    let mut made = Made::of(vec![sample_at(0, 5, 0, 0), record(900, &words([1, 2]))]);
    made.features.extend([
        (feature::BUILD_ID, [&build_id[..], &[Bytes(b"/bin/sh\0".into())]].concat()),
        (feature::NRCPUS, vec![U32(8), U32(4)]),
        // Not in perf's layout.
        (feature::CMDLINE, string("hiperf record")),
        (feature::GROUP_DESC, [vec![U32(1)], string("{}"), vec![U32(0), U32(2)]].concat()),
        (feature::SAMPLE_TIME, words([5, 6])),
        (feature::CLOCK_DATA, vec![U32(1), U32(4), U64(2000), U64(1000)]),
        (100, words([1])),
        (200, words([1])),
    ]);
    made.features.sort_by_key(|(number, _)| *number);
    for (big, attr_size) in [(false, 64), (true, 0)] {
        let made = Made { big, attr_size, ..made.clone() };
        for outcome in [Outcome::of_file(&made.file()), Outcome::of_pipe(&made.pipe())] {
            assert_eq!((outcome.message().as_str(), outcome.records.len()), ("", 1));
            let header = outcome.header;
            let events: Vec<_> =
                header.events.iter().map(|event| (&*event.name, event.leader)).collect();
            assert_eq!(events, [("cpu-clock", Some(0)), ("second", Some(0))]);
            assert_eq!(
                (header.host.name.as_deref(), header.host.cpus_online),
                (Some("host"), Some(4))
            );
            assert_eq!(header.clock, Some(Clock { id: 4, stream_ns: 1000, wall_ns: 2000 }));
            assert_eq!(header.time_range, Some((5, 6)));
            let entry = &header.build_ids[0];
            assert_eq!(
                (&entry.path[..], &entry.id[..], entry.mode),
                (&b"/bin/sh"[..], &[9; 16][..], 2)
            );
            assert_eq!(header.other_features.keys().eq(&[100]), !big);
        }
    }
}

#[test]
fn a_32_bit_big_endian_writer_has_another_feature_bitmap() {
    let mut file = Made { big: true, ..Made::of(vec![round()]) }.file();
    file[72..80].rotate_left(4);
    assert_eq!(Outcome::of_file(&file).header.events[1].name, "second");
}

#[test]
fn simpleperf_splits_its_tracing_data_and_adds_ids_later() {
    let format = "name: tick\nID: 77\nformat:\n\tfield:int n;\toffset:0;\tsize:4;\tsigned:1;\n";
    let bytes = |text: &str| Bytes(text.into());
    let tracing = [
        vec![Bytes(TRACING_MAGIC.into()), bytes("0.5\0\0\x08"), U32(4096)],
        vec![bytes("header_page\0"), U64(70_000), Bytes(vec![b' '; 70_000])],
        vec![bytes("header_event\0"), U64(0), U32(0), U32(1), bytes("demo\0"), U32(1)],
        vec![U64(format.len() as u64), bytes(format)],
    ];
    let tracing = encode(&tracing.concat(), false);
    let (len, size) = (tracing.len() as u32, tracing.len() as u32 + 12);
    let whole = [U32(simpleperf::TRACING_DATA), U16(1), U16(size as u16), U32(len), Bytes(tracing)];
    let whole = encode(&whole, false);
    let pieces =
        whole.chunks(60_000).map(|piece| record(simpleperf::SPLIT, &[Bytes(piece.into())]));
    let rest = [
        record(simpleperf::SPLIT_END, &[]),
        record(simpleperf::EVENT_ID, &[U64(1), U64(1), id(5)]),
        sample_at(5, 1, 0, 0),
    ];
    let mut made = Made { features: Vec::new(), ..Made::of(pieces.chain(rest).collect()) };
    made.attrs[1] = Attr { kind: attr::kind::TRACEPOINT, ..plain_attr(77) };
    let outcome = Outcome::of_file(&made.file());
    assert_eq!((outcome.message().as_str(), outcome.samples()), ("", vec![(1, 1, 0)]));
    assert_eq!(outcome.header.events[1].name, "demo:tick");
}

#[test]
fn a_pipe_may_name_its_events_and_guests_in_records() {
    let name = record(tool::EVENT_UPDATE, &[U64(update::NAME), id(1), Bytes(b"renamed\0".into())]);
    let index = record(tool::ID_INDEX, &words([2, 100, 0, 0, 0, 101, 0, 0, 0, 0, 0, 4242, 3]));
    let header = Outcome::of_pipe(&Made::of(vec![name, index]).pipe()).header;
    assert_eq!(header.events[1].name, "renamed");
    assert_eq!(header.guests, [(101, (4242, 3))].into());
}

#[test]
fn aux_data_is_found_ahead_of_the_stream() {
    let trace: Vec<u8> = (0..200_000).map(|at| at as u8).collect();
    let head = [words([trace.len() as u64, 64, 9]), vec![U32(1), U32(u32::MAX), U32(3), U32(0)]];
    let chunk = [record(tool::AUXTRACE, &head.concat()), vec![Bytes(trace.clone())]].concat();
    let info = record(tool::AUXTRACE_INFO, &[U32(1), U32(0)]);
    let made = Made::of(vec![info.clone(), chunk, sample_at(0, 5, 0, 0)]);
    let file = Made { big: true, ..made }.file();
    assert_eq!(Outcome::of_file(&file).samples(), [(5, 0, 0)]);
    let recording = Recording::open(Input::Descriptor(file_with(&file).into())).unwrap();
    let AuxTrace { records, chunks } = AuxTrace::read(&recording).unwrap();
    assert_eq!(records, [encode(&info, false)]);
    assert_eq!(
        (chunks.len(), chunks[0].aux_offset, chunks[0].tid, chunks[0].cpu),
        (1, 64, None, Some(3))
    );
    let mut tail = [0; 10];
    assert_eq!(chunks[0].read_at(199_995, &mut tail).unwrap(), 5);
    assert_eq!(tail[..5], trace[199_995..]);
}

fn totals(made: &Made, options: &FileOptions) -> Totals {
    let input = Input::Descriptor(file_with(&made.file()).into());
    let mut stream = open(input, &Selection::default(), options).unwrap();
    while stream.advance().unwrap() != Advance::End {}
    stream.totals()
}

#[test]
fn closing_totals_count_only_what_lost_records_did_not() {
    for (closing, expected) in [(30, 30), (42, 42), (0, 30)] {
        let mut made = Made::of(vec![
            side_band(kind::LOST, &words([100, 30]), 7, 5),
            side_band(kind::LOST_SAMPLES, &words([2]), 7, 6),
            side_band(kind::LOST_SAMPLES, &words([closing / 2]), 0, 0),
            side_band(kind::LOST_SAMPLES, &words([closing / 2]), 0, 0),
        ]);
        made.attrs[0].read_format = read::LOST;
        let totals = totals(&made, &FileOptions::default());
        assert_eq!(
            [LossReason::RingFull, LossReason::Dropped].map(|why| totals.lost_to(why)),
            [expected, 2]
        );
    }
}

#[test]
fn reading_ahead_gives_the_same_samples_and_the_same_end() {
    let times = (10..3000).flat_map(|time| [sample_at(0, time, 0, 70), round()]);
    let pipe = Made::of(times.chain([sample_at(0, 1, 0, 0), round()]).collect()).pipe();
    let reader = || Reader::open(Input::Descriptor(file_with(&pipe[..pipe.len() - 1]).into()));
    let ahead = || Box::new(ReadAhead::new(reader().unwrap(), || unreachable!("there is no fork")));
    // One that is dropped half read must not hang.
    ahead().fill(&mut Batch::default()).unwrap();
    let sources: [Box<dyn Source>; 2] = [Box::new(reader().unwrap()), ahead()];
    let outcomes = sources.map(|source| {
        let mut stream = Stream::new(source, &Selection::default()).unwrap();
        let mut times = Vec::new();
        loop {
            match stream.advance() {
                Ok(Advance::Record) => times.push(stream.item().record.time()),
                Ok(step) => assert_eq!(step, Advance::Pause),
                Err(error) => break (times, stream.totals().late, error.to_string()),
            }
        }
    });
    assert_eq!(outcomes[0], outcomes[1]);
    assert_eq!((outcomes[0].0.len(), outcomes[0].1), (2991, 1));
}

#[test]
fn percentages_work_on_a_file_that_does_not_state_its_times() {
    let made = Made::of((0..=100).rev().map(|step| sample_at(0, 1000 + step, 0, 0)).collect());
    let options =
        FileOptions { time: Some("10%/2,50%-100%".parse().unwrap()), ..FileOptions::default() };
    assert_eq!(totals(&made, &options).samples(), 10 + 51);
}
