//! A sample, with all that its stream knows about it. Nothing is worked out until it is asked for.

use std::ops::Deref;
use std::sync::Arc;

use super::Resolver;
use super::symbols::{Frame, Scope, Symbolizer};
use crate::model::record::Sample;
use crate::model::record::attr::sample::REGS_USER;
use crate::model::tracepoint::{Arch, DecodeContext, Decoded, Field, KernelSymbols};
use crate::stream::machine::{Comm, Machine, Replaced, Space};

/// `PERF_SAMPLE_REGS_ABI_32` and `_64`.
const ABI_32: u64 = 1;
const ABI_64: u64 = 2;

/// A task as it was at one moment, so that its samples can be resolved long after.
#[derive(Clone)]
pub struct TaskSnapshot {
    pub comm: Option<Comm>,
    pid: Option<u32>,
    user: Option<Arc<Space>>,
    replaced: Option<Replaced>,
    kernel: Arc<Space>,
}

impl TaskSnapshot {
    pub fn new(machine: &Machine, (pid, tid): (Option<u32>, Option<u32>)) -> Self {
        Self {
            comm: tid.and_then(|tid| machine.tasks.comm(tid)).cloned(),
            pid,
            user: pid.and_then(|pid| machine.maps.process(pid)).cloned(),
            replaced: pid.and_then(|pid| machine.maps.replaced(pid)).cloned(),
            kernel: Arc::clone(machine.maps.kernel()),
        }
    }
}

#[derive(Clone, Copy)]
enum Task<'a> {
    Current(&'a Machine),
    Snapshot(&'a TaskSnapshot),
    Unknown,
}

/// It has the methods of [`Sample`] too.
pub struct SampleView<'a> {
    sample: Sample<'a>,
    task: Task<'a>,
    resolver: &'a mut Resolver,
}

impl Resolver {
    /// Of the sample that the stream is at.
    #[inline]
    pub fn view<'a>(&'a mut self, sample: Sample<'a>, machine: &'a Machine) -> SampleView<'a> {
        SampleView { sample, task: Task::Current(machine), resolver: self }
    }

    /// Of a sample that was kept.
    pub fn view_kept<'a>(
        &'a mut self,
        sample: Sample<'a>,
        task: Option<&'a TaskSnapshot>,
    ) -> SampleView<'a> {
        SampleView { sample, task: task.map_or(Task::Unknown, Task::Snapshot), resolver: self }
    }
}

impl<'a> Deref for SampleView<'a> {
    type Target = Sample<'a>;

    #[inline]
    fn deref(&self) -> &Sample<'a> {
        &self.sample
    }
}

impl<'a> SampleView<'a> {
    /// The thread's name at that time.
    pub fn comm(&self) -> Option<&'a [u8]> {
        match self.task {
            Task::Current(machine) => machine.tasks.name(self.tid()),
            Task::Snapshot(task) => task.comm.as_ref().map(Comm::bytes),
            Task::Unknown => None,
        }
    }

    /// The id of its task's cgroup, with the path if that is known.
    pub fn cgroup(&mut self) -> Option<(u64, Option<&[u8]>)> {
        let fetched = self
            .tracepoint()
            .and_then(|(format, raw)| format.field(Field::CGROUP)?.unsigned(raw, format.target));
        let id = fetched.or_else(|| self.rest().cgroup)?;
        Some((id, self.resolver.cgroups.path(id)))
    }

    /// One of its format's [`decoded`](crate::model::tracepoint::Format::decoded) strings.
    pub fn decode(&mut self, decoded: &Decoded) -> Option<&[u8]> {
        let ((format, raw), arch) = (self.tracepoint()?, self.arch_for(decoded));
        self.text(arch, |context, out| format.decode(decoded, raw, context, out))
    }

    /// Shows each string that its event may have to `visit`, with its text if that is known.
    pub fn each_decoded(&mut self, mut visit: impl FnMut(&'a Decoded, Option<&[u8]>)) {
        for decoded in self.sample.event().format.iter().flat_map(|format| format.decoded()) {
            visit(decoded, self.decode(decoded));
        }
    }

    /// The text that the kernel would print, if the print format can be evaluated.
    pub fn print(&mut self) -> Option<&[u8]> {
        let (format, raw) = self.tracepoint()?;
        self.text(self.resolver.arch, |context, out| format.print(raw, context, out))
    }

    /// Without this, it has no [`frame`](Self::frame) and no [`callchain`](Self::callchain).
    #[inline]
    pub fn symbolizes(&self) -> bool {
        self.resolver.options.symbolizes
    }

    /// Where its `ip` lies.
    #[inline]
    pub fn frame(&mut self) -> Option<Frame<'_>> {
        let (mode, ip) = (self.mode(), self.ip()?);
        self.symbolizer().map(|(symbolizer, scope)| symbolizer.resolve(scope, mode, ip))
    }

    /// Where any other address lies, be it the kernel's or the task's.
    pub fn frame_at(&mut self, address: u64) -> Option<Frame<'_>> {
        self.symbolizer().map(|(symbolizer, scope)| symbolizer.resolve(scope, 0, address))
    }

    /// Shows each frame to `visit`, leaf first. False if it has no call chain.
    pub fn callchain(&mut self, mut visit: impl FnMut(&Frame<'_>)) -> bool {
        let sample = self.sample;
        self.symbolizer().is_some_and(|(symbolizer, scope)| {
            symbolizer.walk(scope, &sample, |this, site| visit(&this.name(scope, site)))
        })
    }

    /// The same with the inlined frames and the lines that the options ask for. Also says whether it was cut.
    pub fn source_chain(&mut self, mut visit: impl FnMut(&Frame<'_>)) -> Option<bool> {
        let (sample, (symbolizer, scope)) = (self.sample, self.symbolizer()?);
        let has_chain =
            symbolizer.walk(scope, &sample, |this, site| this.expand(scope, site, &mut visit));
        has_chain.then(|| symbolizer.is_cut())
    }

    /// Whether its call chain lacks its root.
    pub fn is_chain_cut(&mut self) -> bool {
        let sample = self.sample;
        self.symbolizer().is_some_and(|(it, scope)| it.lacks_root(scope, &sample))
    }

    /// For what else can be asked about the task's addresses, such as code and source lines.
    #[inline]
    pub fn symbolizer(&mut self) -> Option<(&mut Symbolizer, Scope<'a>)> {
        let mut scope = match self.symbolizes().then_some(self.task)? {
            Task::Current(machine) => Scope::of(machine, self.pid()),
            Task::Snapshot(TaskSnapshot { pid, user, kernel, .. }) => {
                Scope { pid: *pid, user: user.as_deref(), kernel, time: 0 }
            }
            Task::Unknown => return None,
        };
        scope.time = self.time().unwrap_or(u64::MAX);
        scope.user = self.replaced_space().or(scope.user);
        Some((self.resolver.symbolizer.as_mut()?, scope))
    }

    /// A span has the addresses of its start, which may be those of the program before an exec.
    #[inline]
    fn replaced_space(&self) -> Option<&'a Space> {
        let start = self.symbolizes().then(|| self.span())??.0?;
        let replaced = match self.task {
            Task::Current(machine) => machine.maps.replaced(self.pid()?),
            Task::Snapshot(task) => task.replaced.as_ref(),
            Task::Unknown => None,
        };
        replaced.filter(|exec| start < exec.time).map(|exec| &*exec.space)
    }

    /// For caches: what is said of a task holds while the first stays the same, and what is said of
    /// the kernel while the second does.
    #[inline]
    pub(crate) fn epochs(&self) -> (u64, u64) {
        let Resolver { epoch, kernel_epoch, .. } = *self.resolver;
        (if self.replaced_space().is_some() { !epoch } else { epoch }, kernel_epoch)
    }

    /// The numbering of syscalls that a string is decoded by.
    #[inline]
    pub(crate) fn arch_for(&mut self, decoded: &Decoded) -> Option<Arch> {
        let is_compat = decoded.needs_task_arch() && self.is_32_bit();
        if is_compat { self.resolver.arch?.compat() } else { self.resolver.arch }
    }

    #[inline]
    fn is_32_bit(&mut self) -> bool {
        let is_low = |maps: &Arc<Space>| maps.iter().last().is_some_and(|top| top.end <= 1 << 32);
        let registers = self.event().attr.samples(REGS_USER).then(|| self.rest().user_regs);
        match (registers.flatten().map(|registers| registers.abi), self.task) {
            (Some(ABI_32), _) => true,
            (Some(ABI_64), _) | (_, Task::Unknown) => false,
            (_, Task::Snapshot(task)) => task.user.as_ref().is_some_and(is_low),
            (_, Task::Current(machine)) => self.sample.pid().is_some_and(|pid| {
                *self.resolver.is_32_bit.get(pid.into(), self.resolver.epoch, |answer| {
                    *answer = machine.maps.process(pid).is_some_and(is_low);
                })
            }),
        }
    }

    fn text(
        &mut self,
        arch: Option<Arch>,
        write: impl FnOnce(&mut DecodeContext<'_>, &mut Vec<u8>) -> bool,
    ) -> Option<&[u8]> {
        let Resolver { symbolizer, options, text, .. } = &mut *self.resolver;
        let symbols = symbolizer.as_mut().map(|symbolizer| symbolizer as &mut dyn KernelSymbols);
        text.clear();
        write(&mut DecodeContext { arch, buffers: options.buffers, symbols }, text).then_some(text)
    }
}
