use std::sync::Arc;

use super::*;
use crate::model::record::attr::{flag, sample};
use crate::model::record::{
    Attr, CommChange, Event, Header, Origin, RecordWriter, SampleParts, misc,
};
use crate::query::Selection;
use crate::resolve::ResolveOptions;
use crate::sink::profile::{Profiler, Shape, Weight};
use crate::stream::{Batch, Key, Replay, Sink, Stream};

/// Gives the sink a file's stream and then a live one, each with a task of its own, and closes it.
fn merge(sink: &mut dyn Sink) {
    for (live, name, samples) in [(false, "recorded", 2), (true, "running", 3)] {
        let sample_type = sample::IP | sample::TID | sample::TIME | sample::CPU;
        let attr = Attr { sample_type, flags: flag::SAMPLE_ID_ALL, ..Attr::default() };
        let (event, mut batch) = (Event::new(0, "e".into(), attr), Batch::default());
        for time in 1..=1 + samples {
            let mut bytes = Vec::new();
            let origin = Origin { pid: 7, tid: 7, time, cpu: 0, misc: misc::USER };
            let record = RecordWriter::new(&mut bytes, &event, origin);
            match time {
                1 => record.comm(&CommChange { pid: 7, tid: 7, name: name.as_bytes(), exec: true }),
                _ => record.sample(&SampleParts::default()),
            }
            batch.push(Key::new(time, 0), &bytes);
        }
        let header = Arc::new(Header { events: vec![Arc::new(event)], live, ..Header::default() });
        let source = Box::new(Replay::new(header, batch));
        Stream::new(source, &Selection::default()).unwrap().run(sink).unwrap();
    }
    sink.close().unwrap();
}

#[test]
fn folded_stacks_merge_into_any_writer() {
    let (mut out, options) = (Vec::new(), ResolveOptions::default());
    merge(&mut Profiler::new(
        &mut out,
        "memory".into(),
        Shape::Folded,
        options.clone(),
        Weight::Count,
    ));
    assert_eq!(String::from_utf8(out).unwrap(), "recorded;[unknown] 2\nrunning;[unknown] 3\n");
    let warnings = options.warnings.take();
    assert!(warnings[1].to_string().starts_with("3 of 3 frames have no symbol"), "{warnings:?}");
}

#[test]
fn a_perfetto_trace_merges_into_any_writer() {
    let mut out = Vec::new();
    merge(&mut Perfetto::new(&mut out, "memory".into(), ResolveOptions::default(), true));
    let text = String::from_utf8_lossy(&out);
    assert!(text.contains("recorded") && text.contains("running"));
    assert_eq!(text.matches("sample").count(), 5);
}

#[test]
fn parquet_has_a_file_for_each_stream() {
    let folder = tempfile::tempdir().unwrap();
    let mut parquet = Parquet::new(folder.path(), ResolveOptions::default()).unwrap();
    merge(&mut parquet);
    let files = std::fs::read_dir(folder.path().join("e")).unwrap();
    let mut names: Vec<_> = files.map(|file| file.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["unknown-2-2.parquet", "unknown-2.parquet"]);
}
