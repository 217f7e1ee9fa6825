use std::mem::offset_of;

use perf_event_open_sys::bindings::{self as kernel, perf_event_attr};

use super::attr::{flag, read, sample};
use super::*;

const ORIGIN: Origin = Origin { pid: 7, tid: 8, time: 99, cpu: 3, misc: misc::USER };

fn event(more: u64) -> Arc<Event> {
    let sample_type = sample::IDENTIFIER | sample::TID | sample::TIME | sample::CPU | more;
    let attr = Attr { sample_type, flags: flag::SAMPLE_ID_ALL, ..Attr::default() };
    Arc::new(Event { ids: vec![41], ..Event::new(0, "e".into(), attr) })
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn attr_matches_the_kernels_struct() {
    assert_eq!(Attr::MAX_SIZE, size_of::<perf_event_attr>());
    let attr = Attr { sample_stack_user: 1, sample_max_stack: 2, config3: 3, ..Attr::default() };
    let bytes = attr.to_bytes(attr.smallest_size());
    assert_eq!(bytes[offset_of!(perf_event_attr, size)], 136);
    assert_eq!(bytes[offset_of!(perf_event_attr, sample_stack_user)], 1);
    assert_eq!(bytes[offset_of!(perf_event_attr, sample_max_stack)], 2);
    assert_eq!(bytes[offset_of!(perf_event_attr, config3)], 3);
    assert_eq!(Attr::from_bytes(&bytes), attr);
    assert_eq!(Attr::from_bytes(&bytes[..96]).sample_max_stack, 0);
    assert_eq!(sample::WEIGHT_STRUCT, u64::from(kernel::PERF_SAMPLE_WEIGHT_STRUCT));
}

#[test]
fn a_sample_reads_back_and_survives_any_cut() {
    let event = event(sample::IP | sample::PERIOD | sample::CALLCHAIN | sample::RAW);
    let chain = words(&[context::USER, 0x10, 0x20]);
    let parts =
        SampleParts { ip: 5, period: 6, callchain: &chain, raw: b"abc", ..Default::default() };
    let mut bytes = Vec::new();
    RecordWriter::new(&mut bytes, &event, ORIGIN).sample(&parts);

    let sample = Record::new(&bytes, &event, 99).sample().unwrap();
    assert_eq!((sample.pid(), sample.tid(), sample.cpu()), (Some(7), Some(8), Some(3)));
    assert_eq!((sample.ip(), sample.period(), sample.id()), (Some(5), Some(6), Some(41)));
    assert_eq!(sample.callchain().unwrap().bytes(), chain);
    assert_eq!(sample.raw().unwrap(), b"abc\0");
    assert!(sample.rest().complete);
    for cut in 0..bytes.len() {
        let sample = Sample::new(&bytes[..cut], &event);
        assert!(sample.raw().is_none() && !sample.rest().complete);
    }
}

#[test]
fn side_band_records_read_back() {
    let event = event(0);
    let file = FileId::BuildId { len: 2, bytes: [9; 20] };
    let map = Mmap {
        pid: 1,
        tid: 2,
        start: 3,
        len: 4,
        pgoff: 5,
        file,
        prot: 5,
        flags: 2,
        path: b"/12345678",
    };
    let loss = Loss { count: None, reason: LossReason::CpuOffline };
    let (mut first, mut second) = (Vec::new(), Vec::new());
    RecordWriter::new(&mut first, &event, ORIGIN).mmap(&map);
    RecordWriter::new(&mut second, &event, ORIGIN).lost(loss);

    assert!(matches!(Record::new(&first, &event, 0).body(), Body::Mmap(read) if read == map));
    let record = Record::new(&second, &event, 0);
    assert!(matches!(record.body(), Body::Lost(read) if read == loss));
    let id = record.sample_id();
    assert_eq!((id.tid, id.time, id.cpu, id.id), (Some(8), Some(99), Some(3), Some(41)));
}

#[test]
fn read_values_alone_and_in_a_group() {
    let format = read::TIME_ENABLED | read::ID | read::LOST;
    let parse = |bytes: &[u8], format| {
        let values = ReadValues::parse(&mut Cursor::new(bytes), format).unwrap();
        (values.enabled, values.iter().map(|v| (v.value, v.id, v.lost)).collect::<Vec<_>>())
    };
    assert_eq!(parse(&words(&[1, 2, 3, 4]), format), (Some(2), vec![(1, Some(3), Some(4))]));
    assert_eq!(
        parse(&words(&[2, 9, 1, 2, 3, 4, 5, 6]), format | read::GROUP),
        (Some(9), vec![(1, Some(2), Some(3)), (4, Some(5), Some(6))])
    );
}
