use serde_json::{Value, json};

use super::*;
use crate::model::record::attr::{flag, read, sample};
use crate::model::record::*;
use crate::model::tracepoint::{Field, Format, Shape, Target};
use crate::query::Selection;
use crate::stream::{Batch, Key, Replay, Stream};

const USUAL: u64 = sample::TID | sample::TIME | sample::CPU | sample::PERIOD;

/// A stream of one event, whose records are a nanosecond apart and belong to thread 8.
struct Recording {
    event: Arc<Event>,
    batch: Batch,
}

impl Recording {
    fn new(attr: Attr, format: Option<Format>) -> Self {
        let attr =
            Attr { sample_type: attr.sample_type | USUAL, flags: flag::SAMPLE_ID_ALL, ..attr };
        let mut event = Event::new(0, "e".into(), attr);
        (event.ids, event.format) = (vec![41], format.map(Arc::new));
        Self { event: Arc::new(event), batch: Batch::default() }
    }

    fn of_tracepoint(system: &str, fields: &[Field], more: u64) -> Self {
        let format = Format::made_up(system, "e", 1, fields, "\"\"", Target::HOST).unwrap();
        Self::new(
            Attr { sample_type: sample::RAW | more, sample_regs_user: 1, ..Attr::default() },
            Some(format),
        )
    }

    fn add(&mut self, misc: u16, write: impl FnOnce(RecordWriter<'_>)) {
        let time = self.batch.len() as u64 + 1;
        let mut bytes = Vec::new();
        write(RecordWriter::new(
            &mut bytes,
            &self.event,
            Origin { pid: 7, tid: 8, time, cpu: 3, misc },
        ));
        self.batch.push(Key::new(time, 0), &bytes);
    }

    fn sample(&mut self, raw: &[u8], rest: &[u64]) {
        self.add(misc::USER, |record| {
            record.sample(&SampleParts { period: 1, raw, rest: &words(rest), ..Default::default() })
        });
    }

    fn text(self, options: &PrintOptions) -> String {
        let host = Host { arch: Some("x86_64".into()), ..Host::default() };
        let header = Arc::new(Header { events: vec![self.event], host, ..Header::default() });
        let mut out = Vec::new();
        let mut printer = Printer::new(options, &header, &mut out).unwrap();
        let mut stream =
            Stream::new(Box::new(Replay::new(header, self.batch)), &Selection::default()).unwrap();
        stream.run(&mut printer).unwrap();
        drop(printer);
        String::from_utf8(out).unwrap()
    }

    fn json(self, options: &PrintOptions) -> Vec<Value> {
        self.text(options).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn side_band() -> Recording {
    let mut recording = Recording::new(Attr::default(), None);
    let name = |name, exec| CommChange { pid: 7, tid: 8, name, exec };
    recording.add(misc::SNAPSHOT, |record| record.comm(&name(b"old", false)));
    recording.sample(b"", &[]);
    recording.add(0, |record| record.comm(&name(b"n\xff\n", true)));
    recording.sample(b"", &[]);
    recording.add(misc::SWITCH_OUT, |record| record.other(kind::SWITCH, b""));
    recording.add(0, |record| record.lost(Loss { count: Some(5), reason: LossReason::RingFull }));
    recording.add(0, |record| record.lost(Loss { count: None, reason: LossReason::CpuOffline }));
    recording.add(0, |record| {
        record.task(kind::FORK, &TaskChange { pid: 9, tid: 9, ppid: 7, ptid: 1, time: 8 })
    });
    recording
}

#[test]
fn every_type_of_line() {
    let all = PrintOptions {
        meta: true,
        task_events: true,
        switch_events: true,
        ..PrintOptions::default()
    };
    let task = r#""cpu":3,"pid":7,"tid":8,"comm":"n�\n""#;
    let bytes = r#""bytes":{"comm":"6eff0a"}"#;
    let expected = format!(
        r#"{{"type":"meta","time":2,"schema":1,"arch":"x86_64","clock":"perf","events":[{{"name":"e"}}]}}
{{"type":"sample","event":"e","time":2,"cpu":3,"pid":7,"tid":8,"comm":"old","period":1}}
{{"type":"comm","time":3,{task},"exec":true,{bytes}}}
{{"type":"sample","event":"e","time":4,{task},"period":1,{bytes}}}
{{"type":"switch","time":5,{task},"out":true,"preempted":false,{bytes}}}
{{"type":"lost","time":6,"cpu":3,"count":5,"reason":"ring_full"}}
{{"type":"lost","time":7,"cpu":3,"reason":"cpu_offline"}}
{{"type":"fork","time":8,"cpu":3,"pid":9,"tid":9,"ppid":7,"ptid":1}}
{{"type":"summary","time":8,"samples":2,"lost":5,"late":0,"lost_by_reason":{{"ring_full":5}},"uncounted_gaps":1,"events":[{{"name":"e","samples":2}}]}}
"#
    );
    assert_eq!(side_band().text(&all), expected);

    let types: Vec<_> = side_band()
        .json(&PrintOptions::default())
        .iter()
        .map(|line| line["type"].clone())
        .collect();
    assert_eq!(types, ["sample", "sample", "lost", "lost"]);

    let text = side_band().text(&PrintOptions { format: Style::Text, ..all });
    assert_eq!(text.lines().count(), 9);
    assert!(
        text.contains("\n         n\\xff\\n       8 [003]     0.000000: switch: out\n"),
        "{text}"
    );
}

#[test]
fn a_short_record_has_the_fields_that_it_holds() {
    let fields = [
        Field::new("s8", "small", 1, 1, true, Shape::Scalar),
        Field::new("short", "pair", 2, 4, true, Shape::Array),
        Field::new("char", "comm", 6, 2, false, Shape::Array),
        Field::new("void *", "last", 8, 8, false, Shape::Scalar),
    ];
    let mut recording = Recording::of_tracepoint("test", &fields, 0);
    let raw = b".\x80\xff\xff\x02\0a\xc3\x10\0\0\0\0\0\0\xff";
    for len in [16, 12, 0] {
        recording.sample(&raw[..len], &[]);
    }
    let lines = recording.json(&PrintOptions::default());
    assert_eq!(
        lines[0]["fields"],
        json!({"small": -128, "pair": [-1, 2], "comm": "a�", "last": "0xff00000000000010"})
    );
    assert_eq!(lines[0]["bytes"], json!({"fields.comm": "61c3"}));
    assert_eq!(lines[1]["fields"], json!({"small": -128, "pair": [-1, 2], "comm": "a�"}));
    assert_eq!(lines[2]["fields"], json!({"small": 0}));
}

#[test]
fn many_fields_with_names_of_any_length_are_all_written() {
    for shortest in [1, 25] {
        let name = |at: usize| format!("{at:n>0$}", shortest + at % (31 - shortest));
        let (mut fields, mut expected) = (Vec::new(), serde_json::Map::new());
        for at in 0..100 {
            let (size, shape) = if at % 7 < 2 { (16, Shape::Array) } else { (8, Shape::Scalar) };
            fields.push(Field::new("s64", &name(at), 8 + 16 * at, size, true, shape));
            let value = if size == 8 { json!(i64::MIN) } else { json!([i64::MIN, i64::MIN]) };
            expected.insert(name(at), value);
        }
        let mut recording = Recording::of_tracepoint("test", &fields, 0);
        recording.sample(&words(&[1 << 63; 201]), &[]);
        assert_eq!(recording.json(&PrintOptions::default())[0]["fields"], Value::Object(expected));
    }
}

#[test]
fn a_32_bit_call_never_gets_a_64_bit_name() {
    let fields = [Field::new("long", "id", 0, 8, true, Shape::Scalar)];
    let mut recording = Recording::of_tracepoint("raw_syscalls", &fields, sample::REGS_USER);
    let call = words(&[20]);
    recording.sample(&call, &[1, 0]);
    recording.sample(&call, &[2, 0]);
    for start in [0x804_8000, 0x7fff_0000_0000] {
        let map = Mmap {
            pid: 7,
            tid: 8,
            start,
            len: 4096,
            pgoff: 0,
            file: FileId::Unknown,
            prot: 5,
            flags: 0,
            path: b"/a",
        };
        recording.add(misc::USER, |record| record.mmap(&map));
        recording.sample(&call, &[0]);
    }
    let lines = recording.json(&PrintOptions::default());
    let names: Vec<_> = lines.iter().map(|line| line["decoded"]["syscall"].clone()).collect();
    assert_eq!(names, ["getpid", "writev", "getpid", "writev"]);
    assert!(lines.iter().all(|line| line.get("user_regs").is_none()));
}

#[test]
fn the_rarer_parts_of_a_sample() {
    let sample_type = sample::READ
        | sample::BRANCH_STACK
        | sample::REGS_USER
        | sample::WEIGHT_STRUCT
        | sample::DATA_SRC
        | sample::PHYS_ADDR;
    let attr = Attr {
        sample_type,
        read_format: read::ID | read::TIME_ENABLED,
        sample_regs_user: 1 << 8,
        ..Attr::default()
    };
    let mut recording = Recording::new(attr, None);
    recording.sample(b"", &[100, 9, 41, 1, 0x10, 0x20, 7 << 4 | 1, 2, 0x30, 6 << 32 | 5, 0x42, 0]);
    let expected = json!({
        "type": "sample", "event": "e", "time": 1, "cpu": 3, "pid": 7, "tid": 8, "period": 1,
        "weight": 5, "weight2": 6, "weight3": 0, "data_src": "0x42",
        "time_enabled": 9, "read": [{"event": "e", "value": 100}],
        "branches": [{"from": "0x10", "to": "0x20", "mispredicted": true, "cycles": 7}],
        "user_regs": {"8": "0x30"},
    });
    assert_eq!(recording.json(&PrintOptions::default()), [expected]);
}
