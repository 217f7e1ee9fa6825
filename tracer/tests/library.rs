//! The public API and the examples, as their users see them. The ignored tests trace the real
//! kernel, and `cargo xtask test unit` runs them as root.

use std::collections::BTreeSet;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io, thread};

use ptrace_live::{
    CallGraph, Engine, ErrorKind, Format, KeyValue, Output, Record, Recording, Sample, Selection,
    Session, Sink, Stat, Summary, SymbolOptions, Trace, Value,
};
use serde_json::Value as Json;

const LSEEK: &str = "syscalls:sys_enter_lseek";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/written").join(name)
}

fn open(name: &str) -> Session {
    Recording::new(fixture(name)).open().unwrap()
}

fn samples<T>(session: &mut Session, mut take: impl FnMut(Sample<'_>) -> T) -> Vec<T> {
    let mut taken = Vec::new();
    while let Some(record) = session.next_record().unwrap() {
        if let Record::Sample(sample) = record {
            taken.push(take(sample));
        }
    }
    taken
}

fn number(value: Option<Value<'_>>) -> i128 {
    match value {
        Some(Value::Signed(number)) => number.into(),
        Some(Value::Unsigned(number)) => number.into(),
        other => panic!("{other:?} is no number"),
    }
}

fn offsets(session: &mut Session) -> Vec<i128> {
    samples(session, |sample| number(sample.field("offset")))
}

fn json(session: &mut Session) -> Vec<Json> {
    let mut text = Vec::new();
    session.write(Output::writer(Format::Json, &mut text)).unwrap();
    serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
}

/// What an example prints. `cargo test` builds them beside the folder of the tests.
fn example(name: &str, arguments: &[&Path]) -> String {
    let path = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
    let output = Command::new(path).args(arguments).output().expect("`cargo build --examples`");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The signals that have a handler, but for the two that the C library keeps for its threads.
fn caught_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
    u64::from_str_radix(mask, 16).unwrap() & !(0b11 << 31)
}

fn assert_no_handlers() {
    let of_std = 1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1);
    assert_eq!(caught_signals() & !of_std, 0);
}

#[test]
fn records_have_the_values_of_json() {
    let open = || {
        let recording = Recording::new(fixture("spans.data")).task_events();
        recording.symbols(SymbolOptions::default()).open().unwrap()
    };
    let (lines, mut session) = (json(&mut open()), open());
    assert!(lines.iter().any(|line| line["type"] == "exit") && lines.len() > 6);
    for line in lines {
        match session.next_record().unwrap().unwrap() {
            Record::Sample(mut span) => {
                assert_eq!(line["event"], span.event());
                assert_eq!(line["time"].as_u64(), span.time());
                assert_eq!(line["duration"], span.duration().unwrap().as_nanos() as u64);
                assert_eq!(line["tid"], span.tid().unwrap());
                assert_eq!(line["comm"].as_str().map(str::as_bytes), span.comm());
                assert_eq!(line["fields"]["ret"], number(span.field("ret")) as i64);
                let names = line["fields"].as_object().unwrap().keys().map(String::as_str);
                let own: BTreeSet<_> = span.fields().map(|(name, _)| name).collect();
                assert_eq!(own, names.collect());
                for (name, text) in line["decoded"].as_object().unwrap() {
                    assert_eq!(text.as_str(), span.decoded(name).as_deref());
                }
                assert_eq!(line["dso"].as_str(), span.frame().unwrap().dso.as_deref());
                let ips = span.callchain().into_iter().map(|frame| format!("{:#x}", frame.ip));
                let chain = line["callchain"].as_array().unwrap().iter();
                assert!(ips.eq(chain.map(|frame| frame["ip"].as_str().unwrap())));
            }
            Record::Comm { comm, .. } => {
                assert_eq!(line["comm"].as_str().unwrap().as_bytes(), comm)
            }
            Record::Exit { time, .. } => {
                assert_eq!((&line["type"], &line["time"]), (&"exit".into(), &time.into()))
            }
            other => panic!("{other:?} for {line}"),
        }
    }
    assert!(session.next_record().unwrap().is_none());
}

#[test]
fn a_recording_goes_to_every_sink_and_takes_no_signal() {
    let folder = tempfile::tempdir().unwrap();
    let write = |format| {
        let path = folder.path().join(format!("{format:?}"));
        let seeks = Selection::new().events(LSEEK).filter("offset > 0");
        let mut session = Recording::new(fixture("file.data")).select(seeks).open().unwrap();
        session.write(Output::file(format, &path)).unwrap();
        path
    };
    let text = |format| fs::read_to_string(write(format)).unwrap();
    assert_eq!(text(Format::Json).matches(LSEEK).count(), 2);
    assert_eq!(text(Format::Text).matches(LSEEK).count(), 2);
    assert!(text(Format::Folded).ends_with(" 2\n"));
    assert_eq!(offsets(&mut Recording::new(write(Format::PerfData)).open().unwrap()), [1, 2]);
    let trace = fs::read(write(Format::Perfetto)).unwrap();
    assert!(memchr::memmem::find(&trace, b"sys_enter_lseek").is_some());
    let first_in = |folder| fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read(first_in(first_in(write(Format::Parquet)))).unwrap().ends_with(b"PAR1"));
    assert_no_handlers();
}

#[test]
fn errors_have_kinds() {
    let mut session = open("unfinished.data");
    let mut text = Vec::new();
    let error = session.write(Output::writer(Format::Text, &mut text)).unwrap_err();
    assert_eq!((error.kind(), session.totals().samples()), (ErrorKind::Damaged, 6));
    assert!(!text.is_empty());

    let bad_filter = Selection::new().events(LSEEK).filter("no_such_field == 1");
    let misuses = [
        session.write(Output::writer(Format::Json, io::sink())).unwrap_err(),
        open("file.data").write(Output::writer(Format::Parquet, io::sink())).unwrap_err(),
        open("file.data").write(Output::writer(Format::PerfData, io::sink())).unwrap_err(),
        Recording::new(fixture("file.data")).select(bad_filter.clone()).open().unwrap_err(),
        Recording::new("x").time("never").unwrap_err(),
        Trace::new(Selection::new()).start().unwrap_err(),
        Trace::new(Selection::new().events("cpu-clock")).command([""; 0]).start().unwrap_err(),
        Stat::new(bad_filter).start().err().unwrap(),
    ];
    for error in misuses {
        assert_eq!(error.kind(), ErrorKind::Usage, "{error:#}");
    }
}

#[test]
fn a_sink_of_ones_own_ends_the_feeding_with_its_error() {
    struct Full;
    impl Sink for Full {
        fn record(&mut self, _: Record<'_>) -> io::Result<()> {
            Err(io::Error::from_raw_os_error(libc::ENOSPC))
        }
    }
    let mut session = open("file.data");
    assert_eq!(session.feed(&mut Full).unwrap_err().errno(), Some(libc::ENOSPC));
    assert_eq!(session.totals().samples(), 1);
}

#[test]
fn warnings_are_kept_or_handed_on() {
    let recording = || Recording::new(fixture("file.data")).select(Selection::new().comm("a b"));
    let mut session = recording().open().unwrap();
    let kept = session.take_warnings();
    assert!(kept.len() == 1 && kept[0].to_string().contains("as one name"), "{kept:?}");
    assert!(session.take_warnings().is_empty());

    let (sender, received) = std::sync::mpsc::channel();
    let mut session = recording().on_warning(move |it| sender.send(it).unwrap()).open().unwrap();
    assert_eq!(received.try_recv().unwrap().to_string(), kept[0].to_string());
    assert!(session.take_warnings().is_empty());
}

#[test]
fn the_hot_functions_example_counts_every_sample() {
    let printed = example("hot_functions", &[&fixture("file.data")]);
    let count = |line: &str| line.split_whitespace().next().unwrap().parse::<u64>().unwrap();
    assert_eq!(printed.lines().map(count).sum::<u64>(), 6, "{printed}");
}

#[test]
#[ignore = "needs root"]
fn the_failed_opens_example_names_the_file() {
    let printed = example("failed_opens", &["cat", "/no/such"].map(Path::new));
    assert!(printed.lines().any(|line| line == r#""/no/such": ENOENT"#), "{printed}");
}

#[test]
#[ignore = "needs root"]
fn two_traces_run_at_once_and_end_apart() {
    for engines in [[Engine::Bpf; 2], [Engine::Bpf, Engine::Perf], [Engine::Perf; 2]] {
        let tid = rustix::thread::gettid().as_raw_pid() as u32;
        let start = |engine, filter| {
            let selection = Selection::new().tid(tid).events(LSEEK).filter(filter);
            Trace::new(selection).engine(engine).start().unwrap()
        };
        let mut first = start(engines[0], "offset >= 7000 && offset <= 7003");
        let mut second = start(engines[1], "offset >= 7001 && offset <= 7003");
        assert_no_handlers();
        let mut file = tempfile::tempfile().unwrap();
        let mut seek = |offset| file.seek(SeekFrom::Start(offset)).unwrap();
        (7000..7003).for_each(|offset| _ = seek(offset));
        first.stopper().unwrap().stop();
        assert_eq!(thread::spawn(move || offsets(&mut first)).join().unwrap(), [7000, 7001, 7002]);
        seek(7003);
        second.stopper().unwrap().stop();
        assert_eq!(offsets(&mut second), [7001, 7002, 7003]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_summary_gives_its_groups_largest_first() {
    for engine in [Engine::Bpf, Engine::Perf] {
        let tid = rustix::thread::gettid().as_raw_pid() as u32;
        let selection = Selection::new().tid(tid).events(LSEEK).filter("offset >= 7000");
        let summary = Summary::new().by("offset").value("offset").limit(1);
        let groups = summary.trace(Trace::new(selection).engine(engine)).unwrap();
        let mut file = tempfile::tempfile().unwrap();
        for offset in [7000, 7001, 7001, 7001, 7002] {
            file.seek(SeekFrom::Start(offset)).unwrap();
        }
        groups.stopper().unwrap().stop();
        let groups: Vec<_> = groups.map(Result::unwrap).collect();
        let rows = groups.iter().map(|it| (it.key("offset"), it.count(), it.sum(), it.is_other()));
        let largest = (Some(&KeyValue::Number(7001)), 3, Some(21003), false);
        assert_eq!(Vec::from_iter(rows), [largest, (None, 2, Some(14002), true)]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_command_is_traced_into_the_sinks_of_recordings() {
    let folder = tempfile::tempdir().unwrap();
    let write = |format| {
        let path = folder.path().join(format!("{format:?}"));
        let trace = Trace::new(Selection::new().events("syscalls:sys_enter_exit_group"));
        let trace = trace.call_graph(CallGraph::Fp).command(["sh", "-c", "exit 7"]);
        let mut session = trace.start().unwrap();
        session.write(Output::file(format, &path)).unwrap();
        assert_eq!((session.totals().samples(), session.exit_status()), (1, Some(7)));
        path
    };
    let mut recorded = Recording::new(write(Format::PerfData)).open().unwrap();
    assert_eq!(samples(&mut recorded, |sample| number(sample.field("error_code"))), [7]);
    let folded = fs::read_to_string(write(Format::Folded)).unwrap();
    assert!(folded.starts_with("sh;") && folded.ends_with("_exit 1\n"), "{folded}");
    assert_eq!(fs::read_dir(write(Format::Parquet)).unwrap().count(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_command_and_its_children_are_counted() {
    let stat = Stat::new(Selection::new().events("syscalls:sys_enter_exit_group"));
    let mut counters = stat.command(["sh", "-c", "/bin/true; /bin/true; exit 7"]).start().unwrap();
    assert_eq!(counters.wait(), Some(7));
    let counts = counters.read().unwrap();
    assert_eq!((counts.len(), counts[0].value), (1, Some(3.0)), "{counts:?}");
    assert_no_handlers();
}

#[test]
#[ignore = "needs root"]
fn calls_are_shown_as_trace_shows_them() -> Result<(), ptrace_live::Error> {
    let calls = Selection::new().calls().events("execve");
    let (mut session, mut text) =
        (Trace::new(calls).command(["/bin/true", "x"]).start()?, Vec::new());
    session.write(Output::writer(Format::Text, &mut text))?;
    assert!(String::from_utf8_lossy(&text).contains(r#"execve("/bin/true", [/bin/true x], "#));
    Ok(())
}
