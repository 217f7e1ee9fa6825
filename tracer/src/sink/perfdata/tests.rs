//! What is written reads back: by our reader, and by linux-perf-data as a second opinion.

use std::fs::{self, File};
use std::path::Path;

use linux_perf_data::{PerfFileReader, PerfFileRecord};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::model::record::attr::{self, flag, sample};
use crate::model::record::{
    Attr, Body, Clock, CommChange, Event, FileId, Loss, LossReason, Mmap, Origin, RecordWriter,
    SampleParts, TaskChange, kind, misc,
};
use crate::model::tracepoint::{Field, Format, Shape, Target};
use crate::session;
use crate::source::perfdata::{Damage, Input};
use crate::stream::{Advance, Batch, Key, Replay, Stream};

const PIDS: std::ops::Range<u32> = 10..14;

#[derive(Clone, Debug)]
enum Act {
    Sample { event: usize, raw: Vec<u8>, place: u64 },
    Rename { name: u8, exec: bool },
    Fork { child: u32 },
    Map { place: u64, file: u8 },
    Exit,
    Lose(LossReason),
}

/// An act, with its process, its CPU, and the time since the one before.
type Scene = (Act, u32, u32, u64);

fn scenes() -> impl Strategy<Value = Vec<Scene>> {
    let raw = prop::collection::vec(any::<u8>(), 12..40);
    let act = prop_oneof![
        8 => (0..2_usize, raw, 0..4_u64).prop_map(|(event, raw, place)| Act::Sample { event, raw, place }),
        2 => (0..3_u8, any::<bool>()).prop_map(|(name, exec)| Act::Rename { name, exec }),
        1 => PIDS.prop_map(|child| Act::Fork { child }),
        3 => (0..4_u64, 0..9_u8).prop_map(|(place, file)| Act::Map { place, file }),
        1 => Just(Act::Exit),
        1 => prop::sample::select(&LossReason::ALL[..]).prop_map(Act::Lose),
    ];
    prop::collection::vec((act, PIDS, 0..2_u32, 0..3_u64), 0..80)
}

/// `count` tracepoints with `ids` ids each, and a side-band event.
fn header(count: usize, ids: u64, target: Target) -> Arc<Header> {
    let common = sample::IDENTIFIER | sample::TID | sample::TIME | sample::CPU;
    let event = |index: usize| {
        let mut attr = Attr { sample_type: common, flags: flag::SAMPLE_ID_ALL, ..Attr::default() };
        let mut format = None;
        if index < count {
            (attr.kind, attr.config) = (attr::kind::TRACEPOINT, index as u64 + 1);
            attr.sample_type |= sample::IP | sample::RAW;
            let fields = [
                Field::new("unsigned short", "common_type", 0, 2, false, Shape::Scalar),
                Field::new("int", "value", 8, 4, true, Shape::Scalar),
            ];
            let name = format!("e{index}");
            format = Format::made_up("test", &name, attr.config, &fields, "\"\"", target).ok();
        } else {
            (attr.kind, attr.config) = (attr::kind::SOFTWARE, attr::software::DUMMY);
        }
        let mut event = Event::new(index, format!("test:e{index}"), attr);
        event.ids = (1..=ids).map(|id| id + ids * index as u64).collect();
        event.format = format.map(Arc::new);
        Arc::new(event)
    };
    let mut header = Header { events: (0..=count).map(event).collect(), ..Header::default() };
    header.host.name = Some("example".into());
    header.clock = Some(Clock { id: 1, stream_ns: 5, wall_ns: 7 });
    Arc::new(header)
}

fn stream(header: &Arc<Header>, scenes: &[Scene], selection: &Selection) -> Stream {
    let (mut batch, mut time) = (Batch::default(), 1);
    for (act, pid, cpu, delay) in scenes.iter().cloned() {
        time += delay;
        let index =
            if let Act::Sample { event, .. } = act { event } else { header.events.len() - 1 };
        let mut event = Event::clone(&header.events[index]);
        event.ids.reverse();
        let origin = Origin { pid, tid: pid, time, cpu, misc: misc::USER };
        let task = |child| TaskChange { pid: child, tid: child, ppid: pid, ptid: pid, time };
        batch.push_with(Key::new(time, index), |bytes| {
            let record = RecordWriter::new(bytes, &event, origin);
            match act {
                Act::Sample { raw, place, .. } => {
                    record.sample(&SampleParts {
                        ip: place << 12,
                        raw: &raw,
                        ..Default::default()
                    });
                }
                Act::Rename { name, exec } => {
                    record.comm(&CommChange { pid, tid: pid, name: &[b'a' + name], exec });
                }
                Act::Fork { child } if child != pid => record.task(kind::FORK, &task(child)),
                Act::Fork { .. } | Act::Exit => record.task(kind::EXIT, &task(pid)),
                Act::Map { place, file } => record.mmap(&Mmap {
                    pid,
                    tid: pid,
                    start: place << 12,
                    len: 2 << 12,
                    pgoff: 0,
                    file: FileId::Unknown,
                    prot: 5,
                    flags: 0,
                    path: &[b'/', b'0' + file],
                }),
                Act::Lose(reason) => record.lost(Loss { count: Some(3), reason }),
            }
        });
    }
    Stream::new(Box::new(Replay::new(Arc::clone(header), batch)), selection).unwrap()
}

/// A record, with what a sample resolves to.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    event: String,
    bytes: Vec<u8>,
    kind: u32,
    /// The task that wrote it.
    pid: Option<u32>,
    comm: Option<Vec<u8>>,
    map: Option<(Arc<[u8]>, u64)>,
}

fn drain(mut stream: Stream) -> (Vec<Seen>, Result<Arc<Header>>) {
    let mut seen = Vec::new();
    loop {
        match stream.advance() {
            Ok(Advance::Record) if stream.item().record.kind() < kind::FIRST_TOOL_KIND => {}
            Ok(Advance::Record | Advance::Pause) => continue,
            Ok(Advance::End) => return (seen, Ok(Arc::clone(stream.header()))),
            Err(error) => return (seen, Err(error)),
        }
        let Item { record, machine, .. } = stream.item();
        let (mut comm, mut map) = (None, None);
        if let Body::Sample(sample) = record.body() {
            let (pid, ip) = (sample.pid().unwrap(), sample.ip().unwrap());
            comm = machine.tasks.comm(pid).map(|comm| comm.bytes().to_vec());
            let found = machine.maps.process(pid).and_then(|space| space.find(ip));
            map = found.map(|map| (Arc::clone(&map.path), ip - map.start + map.pgoff));
        }
        let (event, bytes) = (record.event().name.clone(), record.bytes().to_vec());
        seen.push(Seen {
            event,
            bytes,
            kind: record.kind(),
            pid: record.sample_id().pid,
            comm,
            map,
        });
    }
}

fn samples(seen: &[Seen]) -> Vec<&Seen> {
    seen.iter().filter(|seen| seen.kind == kind::SAMPLE).collect()
}

fn write(path: &Path, mut stream: Stream, selection: &Selection, pipe: bool, zstd: bool) {
    File::create(path).unwrap();
    let output = if pipe { Output::Stream(path.into()) } else { Output::File(path.into()) };
    let mut writer = Writer::new(output, zstd.then_some(1), selection, Default::default());
    stream.run(&mut writer).unwrap();
    writer.into_file().unwrap().expose().unwrap().into_iter().for_each(Rotation::settle);
}

fn read(path: &Path) -> (Vec<Seen>, Result<Arc<Header>>) {
    match session::open(Input::Path(path.into()), &Selection::default(), &Default::default()) {
        Ok(stream) => drain(stream),
        Err(error) => (Vec::new(), Err(error)),
    }
}

/// The event's name for each sample, as linux-perf-data reads them.
fn second_opinion(path: &Path, pipe: bool) -> Vec<String> {
    let file = std::io::BufReader::new(File::open(path).unwrap());
    let parse = if pipe { PerfFileReader::parse_pipe } else { PerfFileReader::parse_file };
    let PerfFileReader { mut perf_file, mut record_iter } = parse(file).unwrap();
    assert_eq!(perf_file.hostname().unwrap(), Some("example"));
    let mut names = Vec::new();
    while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
        if let PerfFileRecord::EventRecord { attr_index, record } = record {
            record.parse().unwrap();
            if record.record_type.0 == kind::SAMPLE {
                names.push(perf_file.event_attributes()[attr_index].name().unwrap().to_owned());
            }
        }
    }
    names.sort();
    names
}

fn event_names(seen: &[Seen]) -> Vec<String> {
    let mut names: Vec<_> = samples(seen).iter().map(|seen| seen.event.clone()).collect();
    names.sort();
    names
}

fn selections() -> impl Strategy<Value = Selection> {
    let some = |values: Vec<u32>| prop::sample::subsequence(values, 0..=1);
    (some(PIDS.collect()), any::<bool>(), some(vec![0, 1]), some(vec![0, 1]), 0..40_u64).prop_map(
        |(pids, follow, cpus, names, start)| Selection {
            pids,
            follow,
            cpus,
            comms: names.iter().map(|&name| vec![b'a' + name as u8]).collect(),
            times: Vec::from_iter((start % 2 == 0).then_some(start..=u64::MAX)),
            ..Selection::default()
        },
    )
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_whole_stream_reads_back_byte_for_byte(
        scenes in scenes(), pipe: bool, zstd: bool, big_endian: bool,
    ) {
        let header = header(2, 2, Target { big_endian, long_size: if big_endian { 4 } else { 8 } });
        let (all, file) = (Selection::default(), tempfile::NamedTempFile::new().unwrap());
        write(file.path(), stream(&header, &scenes, &all), &all, pipe, zstd);

        let (seen, read_header) = read(file.path());
        let read_header = read_header.unwrap();
        prop_assert_eq!(&seen, &drain(stream(&header, &scenes, &all)).0);
        prop_assert_eq!(second_opinion(file.path(), pipe), event_names(&seen));
        prop_assert_eq!(read_header.clock, header.clock);
        let describe = |header: &Header| -> Vec<_> {
            let format = |it: &Event| it.format.as_ref().map(|it| (it.text.clone(), it.target));
            header.events.iter().map(|it| (it.attr.clone(), it.ids.clone(), format(it))).collect()
        };
        prop_assert_eq!(describe(&read_header), describe(&header));
    }

    #[test]
    fn selected_samples_resolve_alike_with_no_record_of_others(
        scenes in scenes(), selection in selections(),
    ) {
        let (header, file) = (header(2, 1, Target::HOST), tempfile::NamedTempFile::new().unwrap());
        write(file.path(), stream(&header, &scenes, &selection), &selection, false, false);

        let (seen, expected) = (read(file.path()).0, drain(stream(&header, &scenes, &selection)).0);
        prop_assert_eq!(samples(&seen), samples(&expected));
        if let ([pid], false) = (&selection.pids[..], selection.follow) {
            prop_assert!(seen.iter().all(|seen| seen.pid.is_none_or(|writer| writer == *pid)));
        }
    }

    #[test]
    fn a_file_cut_at_any_byte_gives_a_prefix_and_says_so(
        scenes in scenes(), zstd: bool, finished: bool, cut: prop::sample::Index,
    ) {
        let (header, all) = (header(2, 1, Target::HOST), Selection::default());
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut source = stream(&header, &scenes, &all);
        let mut writer = Writer::in_place(Output::File(file.path().into()), zstd.then_some(1));
        writer.begin(&header).unwrap();
        while source.advance().unwrap() == Advance::Record {
            writer.record(&source.item()).unwrap();
            writer.write(|_, _, container| container.flush()).unwrap();
        }
        let whole = drain(stream(&header, &scenes, &all)).0;
        let (seen, outcome) = read(file.path());
        prop_assert_eq!(&seen, &whole);
        prop_assert!(outcome.unwrap_err().is::<Damage>());

        if finished {
            writer.finish(&header, &Totals::default()).unwrap();
        }
        let bytes = fs::read(file.path()).unwrap();
        fs::write(file.path(), &bytes[..cut.index(bytes.len())]).unwrap();
        let (seen, outcome) = read(file.path());
        prop_assert!(outcome.is_err() && whole.starts_with(&seen));
    }
}

/// Past 64 kB, names, formats and ids no longer fit the records that a pipe declares them in.
#[test]
fn many_events_and_many_ids() {
    let act = |event| (Act::Sample { event, raw: vec![0; 12], place: 0 }, 10, 0, 1);
    for (events, ids, pipe) in [(700, 2, true), (700, 2, false), (2, 9000, true), (2, 9000, false)]
    {
        let (header, all) = (header(events, ids, Target::HOST), Selection::default());
        let scenes = [act(1), (Act::Exit, 10, 0, 1), act(events - 1)];
        let file = tempfile::NamedTempFile::new().unwrap();
        write(file.path(), stream(&header, &scenes, &all), &all, pipe, false);

        let (seen, outcome) = read(file.path());
        let names: Vec<_> = seen.iter().map(|seen| seen.event.clone()).collect();
        assert_eq!(names, [1, events, events - 1].map(|index| format!("test:e{index}")));
        assert!(outcome.unwrap().events[events - 1].format.is_some());
        write(file.path(), stream(&header, &scenes[..2], &all), &all, pipe, false);
        assert_eq!(second_opinion(file.path(), pipe), ["test:e1"]);
    }
}

#[test]
fn data_that_does_not_shrink_survives_compression() {
    let mut state = 1_u64;
    let mut noise = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    let mut act =
        || Act::Sample { event: 0, raw: (0..65_400).map(|_| noise()).collect(), place: 0 };
    let scenes: Vec<Scene> = (0..20).map(|_| (act(), 10, 0, 1)).collect();
    let (header, all) = (header(1, 1, Target::HOST), Selection::default());
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path(), stream(&header, &scenes, &all), &all, false, true);
    assert!(read(file.path()).0 == drain(stream(&header, &scenes, &all)).0);
    assert_eq!(second_opinion(file.path(), false).len(), 20);
}

#[test]
fn linux_perf_data_reads_live_recordings() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/written");
    for name in ["file", "zstd", "pipe", "pipe-zstd", "flight", "spans", "filtered"] {
        let path = folder.join(name).with_extension("data");
        let names = second_opinion(&path, name.starts_with("pipe"));
        assert!(names.len() >= 3 && names == event_names(&read(&path).0), "{name}");
    }
}
