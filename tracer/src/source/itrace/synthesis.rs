//! From the steps of a trace to records.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::calls::{Branch, CallStack, StackOwner};
use super::code::Code;
use super::flow::{FlowStep, StepKind};
use super::libipt::Library;
use super::options::ItraceOptions;
use crate::model::itrace::{
    CALL_KIND, CallReturn, ERROR_KIND, Fault, Synthesized, TraceError, flag,
};
use crate::model::record::{Event, Origin, RecordWriter, SampleParts, context, misc};
use crate::resolve::symbols::Scope;
use crate::stream::{Batch, Key};

/// A buffer's instruction count at its last branch, branch sample and instruction sample.
#[derive(Default)]
pub(super) struct LastCounts([u64; 3]);

impl LastCounts {
    fn since(&mut self, which: usize, step: &FlowStep) -> u64 {
        step.count - std::mem::replace(&mut self.0[which], step.count)
    }
}

/// Where records go, and what they are made from.
pub(super) struct PtOutput {
    pub code: Code,
    pub options: ItraceOptions,
    pub library: &'static Library,
    /// `branches`, then `instructions` if they are wanted.
    pub events: Vec<Event>,
    pub batch: Batch,
    pub errors: u64,
    origin: Origin,
    calls: u64,
    scratch: Vec<u8>,
}

impl PtOutput {
    fn other(&mut self, kind: u32) {
        let (event, origin) = (&self.events[0], self.origin);
        self.batch.push_with(Key::new(origin.time, event.index), |out| {
            RecordWriter::new(out, event, origin).other(kind, &self.scratch);
        });
    }

    pub fn error(&mut self, origin: Origin, fault: Fault, ip: u64) {
        let (reason, message) = match fault {
            Fault::Gap => return,
            Fault::NoCode => {
                let scope = Scope::of(&self.code.machine, Some(origin.pid));
                let dso =
                    self.code.symbolizer.resolve(scope, 0, ip).dso.map(String::from_utf8_lossy);
                let message = dso.map_or("nothing is known to be mapped here".into(), |dso| {
                    format!("the traced code of {dso} is not at hand")
                });
                ("missing_binary", message)
            }
            Fault::Overflow => ("overflow", "the processor dropped packets".into()),
            Fault::Lost => ("lost", "part of the trace was not recorded".into()),
            Fault::Loop => ("bad_trace", "the code loops with no packet to end it".into()),
            Fault::Decoder(error) => ("bad_trace", self.library.describe(error)),
        };
        self.errors += 1;
        self.origin = origin;
        let (ip, asked_for) = ((ip != 0).then_some(ip), self.options.asks_for(fault));
        self.scratch = TraceError { ip, asked_for, reason, message: &message }.to_bytes();
        self.other(ERROR_KIND);
    }

    fn sample(
        &mut self,
        event: usize,
        step: &FlowStep,
        (to, count): (u64, u64),
        stack: Option<&CallStack>,
    ) {
        let in_kernel = |ip: u64| ip > i64::MAX as u64;
        let here = if step.at.ip == 0 { to } else { step.at.ip };
        self.scratch.clear();
        if let Some(frames) = self.options.frames {
            let mut marker = 0;
            for ip in [here]
                .into_iter()
                .chain(stack.into_iter().flat_map(CallStack::callers))
                .take(frames)
            {
                let wanted = if in_kernel(ip) { context::KERNEL } else { context::USER };
                if std::mem::replace(&mut marker, wanted) != wanted {
                    self.scratch.extend(wanted.to_le_bytes());
                }
                self.scratch.extend(ip.to_le_bytes());
            }
        }
        let insn = step.at.bytes.get(..step.at.size.into()).unwrap_or_default();
        let raw = &Synthesized { flags: step.flags, insn_count: count, insn }.to_bytes();
        let period = if event == 0 { 1 } else { count };
        let parts = SampleParts {
            ip: step.at.ip,
            addr: to,
            period,
            callchain: &self.scratch,
            raw,
            rest: &[],
        };
        let mode = if in_kernel(here) { misc::KERNEL } else { misc::USER };
        let (event, origin) = (&self.events[event], Origin { misc: mode, ..self.origin });
        self.batch.push_with(Key::new(origin.time, event.index), |out| {
            RecordWriter::new(out, event, origin).sample(&parts);
        });
    }

    /// As in perf, `c` and `r` also keep the starts and the ends of what is not traced.
    fn wants_branch(&self, flags: u32) -> bool {
        let ItraceOptions { branches, calls, returns, .. } = self.options;
        let calls = if calls { flag::CALL | flag::ASYNC | flag::TRACE_END } else { 0 };
        let returns = if returns { flag::RETURN | flag::TRACE_BEGIN } else { 0 };
        branches && (calls | returns == 0 || flags & (calls | returns) != 0)
    }
}

impl StackOwner for PtOutput {
    fn function(&mut self, ip: u64) -> Option<Range<u64>> {
        let scope = Scope::of(&self.code.machine, Some(self.origin.pid));
        self.code.symbolizer.resolve(scope, 0, ip).symbol.map(|symbol| symbol.start..symbol.end)
    }

    fn new_id(&mut self) -> u64 {
        self.calls += 1;
        self.calls
    }

    fn ended(&mut self, call: &CallReturn<'_>, path: &mut dyn Iterator<Item = u64>) {
        if self.options.call_return {
            self.scratch.clear();
            call.write(path, &mut self.scratch);
            self.other(CALL_KIND);
        }
    }
}

pub(super) struct Synthesis {
    pub output: PtOutput,
    /// With where each was last seen. The key is a tid, and for the idle task also a CPU.
    stacks: FxHashMap<(u32, u32), (CallStack, Origin)>,
    branches: u64,
}

impl Synthesis {
    pub fn new(
        code: Code,
        options: ItraceOptions,
        library: &'static Library,
        events: Vec<Event>,
    ) -> Self {
        let (batch, errors, calls, scratch) = Default::default();
        let origin = Origin::at(0);
        let output =
            PtOutput { code, options, library, events, batch, errors, origin, calls, scratch };
        Self { output, stacks: FxHashMap::default(), branches: 0 }
    }

    /// `time` is the step's own, or 0; the origin's is its place in the stream.
    #[inline]
    pub fn step(&mut self, step: &FlowStep, origin: Origin, time: u64, counts: &mut LastCounts) {
        let output = &mut self.output;
        output.origin = origin;
        let key = (origin.tid, if origin.tid as i32 > 0 { 0 } else { origin.cpu });
        let stacked = output.options.call_return || output.options.frames.is_some();
        let mut stack = stacked.then(|| {
            let (stack, seen) =
                self.stacks.entry(key).or_insert_with(|| (CallStack::default(), origin));
            *seen = origin;
            stack
        });
        match step.what {
            StepKind::Wait => {}
            StepKind::Instruction => {
                output.sample(1, step, (0, counts.since(2, step)), stack.as_deref())
            }
            StepKind::Branch { to } => {
                self.branches += 1;
                if output.wants_branch(step.flags) {
                    output.sample(0, step, (to, counts.since(1, step)), stack.as_deref());
                }
                if let Some(stack) = stack {
                    let (from, size, flags) = (step.at.ip, step.at.size, step.flags);
                    let (number, instructions) = (self.branches, counts.since(0, step));
                    stack.branch(
                        &Branch { from, to, size, flags, time, number, instructions },
                        output,
                    );
                }
            }
            StepKind::Error(fault) => {
                if let Some(stack) = &mut stack {
                    stack.flush(output);
                }
                output.error(origin, fault, step.at.ip);
            }
        }
    }

    /// Ends the calls of a thread.
    pub fn flush(&mut self, tid: u32, time: u64) {
        self.flush_key((tid, 0), time);
    }

    /// Ends the calls of any one thread. False if there is none left.
    pub fn flush_any(&mut self, time: u64) -> bool {
        let key = self.stacks.keys().next().copied();
        key.inspect(|&key| self.flush_key(key, time)).is_some()
    }

    fn flush_key(&mut self, key: (u32, u32), time: u64) {
        if let Some((mut stack, seen)) = self.stacks.remove(&key) {
            self.output.origin = Origin { time, ..seen };
            stack.flush(&mut self.output);
        }
    }
}
