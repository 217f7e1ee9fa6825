//! The records that a session gives.

use std::fmt;
use std::time::Duration;

use crate::model::record::{
    Body, CommChange, Loss, LossReason, SampleId, Switch, TaskChange, misc,
};
use crate::model::span;
use crate::model::tracepoint::Value;
use crate::resolve::{Resolver, SampleView, symbols};
use crate::stream::Item;

/// One record. Its names are those of the JSON lines, and its times are nanoseconds.
#[derive(Debug)]
#[non_exhaustive]
pub enum Record<'a> {
    /// A selected sample or span.
    Sample(Sample<'a>),
    /// Records are missing here. The kernel does not always say how many.
    #[non_exhaustive]
    Lost { time: u64, cpu: Option<u32>, count: Option<u64>, reason: LossReason },
    /// A task took a new name, by an exec or not. It is one of the task events.
    #[non_exhaustive]
    Comm { time: u64, pid: u32, tid: u32, comm: &'a [u8], exec: bool },
    /// A process or a thread started. It is one of the task events.
    #[non_exhaustive]
    Fork { time: u64, pid: u32, tid: u32, ppid: u32, ptid: u32 },
    /// A thread ended. It is one of the task events.
    #[non_exhaustive]
    Exit { time: u64, pid: u32, tid: u32 },
    /// A thread left a CPU or came onto one. It is one of the switch events.
    #[non_exhaustive]
    Switch {
        time: u64,
        cpu: Option<u32>,
        pid: Option<u32>,
        tid: Option<u32>,
        out: bool,
        preempted: bool,
    },
}

impl<'a> Record<'a> {
    /// `None` for the kinds that have no public form.
    #[inline]
    pub(super) fn new(item: &Item<'a>, resolver: &'a mut Resolver) -> Option<Self> {
        if let Some(sample) = item.record.sample() {
            return Some(Self::Sample(Sample(resolver.view(sample, item.machine))));
        }
        let (time, SampleId { cpu, pid, tid, .. }) = (item.record.time(), item.record.sample_id());
        Some(match item.record.body() {
            Body::Lost(Loss { count, reason }) => Self::Lost { time, cpu, count, reason },
            Body::Comm(CommChange { pid, tid, name, exec }) => {
                Self::Comm { time, pid, tid, comm: name, exec }
            }
            Body::Fork(TaskChange { pid, tid, ppid, ptid, .. }) => {
                Self::Fork { time, pid, tid, ppid, ptid }
            }
            Body::Exit(TaskChange { pid, tid, .. }) => Self::Exit { time, pid, tid },
            Body::Switch(Switch { out, preempted, .. }) => {
                Self::Switch { time, cpu, pid, tid, out, preempted }
            }
            _ => return None,
        })
    }
}

/// A view of one sample, which lasts until the next record. Nothing is worked out until it is asked
/// for, and what was not sampled is `None`.
///
/// ```
/// use ptrace_live::{Record, Recording, Selection, Value};
///
/// # let path = "../tests/fixtures/written/spans.data";
/// let mut session = Recording::new(path).select(Selection::new().filter("ret == -2")).open()?;
/// let Some(Record::Sample(mut span)) = session.next_record()? else { panic!("no sample") };
/// assert_eq!(span.event(), "syscalls:openat");
/// assert_eq!(span.comm(), Some(&b"driven"[..]));
/// assert_eq!(span.field("ret"), Some(Value::Signed(-2)));
/// assert_eq!(span.decoded("filename").as_deref(), Some("/no/such"));
/// assert!(span.duration().is_some());
/// # Ok::<(), ptrace_live::Error>(())
/// ```
pub struct Sample<'a>(SampleView<'a>);

impl<'a> Sample<'a> {
    /// The name of its event.
    pub fn event(&self) -> &'a str {
        &self.0.event().name
    }

    /// Nanoseconds on the stream's clock, which is `CLOCK_MONOTONIC` for a trace. A span's is its end.
    pub fn time(&self) -> Option<u64> {
        self.0.time()
    }

    /// How long it lasted, if it is a span.
    pub fn duration(&self) -> Option<Duration> {
        self.0.span().map(|(_, duration)| Duration::from_nanos(duration))
    }

    /// Whether it is a span that was still open at the end, and so has lasted at least its duration.
    pub fn is_unfinished(&self) -> bool {
        span::is_unfinished(self.0.event())
    }

    /// Its process.
    pub fn pid(&self) -> Option<u32> {
        self.0.pid()
    }

    /// Its thread.
    pub fn tid(&self) -> Option<u32> {
        self.0.tid()
    }

    /// The thread's name at that time. It need not be UTF-8.
    pub fn comm(&self) -> Option<&'a [u8]> {
        self.0.comm()
    }

    /// Its CPU.
    pub fn cpu(&self) -> Option<u32> {
        self.0.cpu()
    }

    /// The address of the instruction.
    pub fn ip(&self) -> Option<u64> {
        self.0.ip()
    }

    /// The address of the data, or the target of a branch.
    pub fn addr(&self) -> Option<u64> {
        self.0.addr()
    }

    /// How many events it stands for.
    pub fn period(&self) -> Option<u64> {
        self.0.period()
    }

    /// One field of a tracepoint, a probe or a span.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        self.0.field(name)
    }

    /// All that JSON has under `fields`, by name.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let duration = self.0.tracepoint().and_then(|(format, _)| span::duration_field(format));
        let fields = self.0.fields().filter(move |&(field, _)| Some(field) != duration);
        fields.filter_map(|(field, value)| Some((field.name.as_str(), value?)))
    }

    /// What JSON has under `decoded` by this name: the name of a constant, or a string that a field
    /// points to. What is not UTF-8 becomes U+FFFD.
    pub fn decoded(&mut self, name: &str) -> Option<String> {
        let decoded =
            self.0.tracepoint()?.0.decoded().iter().find(|decoded| decoded.name == name)?;
        self.0.decode(decoded).map(text)
    }

    /// Where its [`ip`](Self::ip) lies, if the session was set up with symbols.
    pub fn frame(&mut self) -> Option<Frame> {
        self.0.frame().as_ref().map(Frame::new)
    }

    /// Its call chain, leaf first. It is empty if there is none, or the session has no symbols.
    pub fn callchain(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        self.0.source_chain(|frame| frames.push(Frame::new(frame)));
        frames
    }

    /// Whether its [`callchain`](Self::callchain) lacks its root, as when a stack is deeper than its copy.
    pub fn is_callchain_cut(&mut self) -> bool {
        self.0.is_chain_cut()
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple(self.event()).field(&self.0.sample_id()).finish_non_exhaustive()
    }
}

/// An address, with what is known about it. Its names are the traced program's text: escape them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Frame {
    /// The address in the traced task.
    pub ip: u64,
    /// The function, demangled.
    pub symbol: Option<String>,
    /// How far into the function it lies.
    pub offset: Option<u64>,
    /// The path of the binary, or a name such as `[kernel.kallsyms]`.
    pub dso: Option<String>,
    /// Whether it is the kernel's.
    pub is_kernel: bool,
    /// Whether it is inlined in the next, under [`SymbolOptions::inline`](crate::SymbolOptions::inline).
    pub is_inlined: bool,
    /// Its file and line, under [`SymbolOptions::lines`](crate::SymbolOptions::lines).
    pub source: Option<(String, u32)>,
}

impl Frame {
    fn new(frame: &symbols::Frame<'_>) -> Self {
        let (symbol, offset) = frame.symbol.map(|it| (it.name.into(), it.offset)).unzip();
        let (ip, is_kernel) = (frame.ip, frame.mode == misc::KERNEL);
        let source = frame.source.map(|(file, line)| (file.into(), line));
        Self {
            ip,
            symbol,
            offset,
            dso: frame.dso.map(text),
            is_kernel,
            is_inlined: frame.is_inlined,
            source,
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
