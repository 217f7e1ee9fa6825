//! A sample's call chain: what the kernel walked, and then what its copy of the stack unwinds to.

use super::unwind::{Unwinder, UnwoundFrame};
use super::{Frame, Scope, Spot, Symbolizer, unwound};
use crate::model::record::{Sample, attr, context, misc};

/// The default of the sysctl `kernel.perf_event_max_stack`.
const USUAL_MAX_STACK: usize = 127;

/// What stands for the missing callers of a chain that was cut.
pub const CUT_MARK: &str = "[cut]";

/// Why a chain does not reach its root. Recordings hold these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cut {
    Stack,
    Code,
    Depth,
    Deferred,
}

impl Cut {
    pub const ALL: [Self; 4] = [Self::Stack, Self::Code, Self::Depth, Self::Deferred];

    pub fn advice(self) -> &'static str {
        match self {
            Self::Stack => {
                "as their stacks are deeper than the copy: give up to --call-graph dwarf,65528, or build with frame pointers"
            }
            Self::Code => "at code whose file is missing or does not say how to unwind it",
            Self::Depth => "at the kernel's limit: raise the sysctl kernel.perf_event_max_stack",
            Self::Deferred => "as their part in user space was put off, and never came",
        }
    }
}

/// A frame that has not been named yet.
#[derive(Clone, Copy)]
pub struct CallSite {
    pub mode: u16,
    pub ip: u64,
    /// `ip` is a return address, which lies after its call.
    pub returned: bool,
}

impl CallSite {
    /// For caches: what, besides its address, its name depends on. `epochs` are a view's.
    #[inline]
    pub(crate) fn epochs(self, pid: Option<u32>, (epoch, kernel_epoch): (u64, u64)) -> (u64, u64) {
        let task = pid.map_or(0, |pid| u64::from(pid) + 1) << 16;
        match self.mode {
            misc::KERNEL => (kernel_epoch, u64::MAX),
            mode => (epoch, task | u64::from(mode) << 1 | u64::from(self.returned)),
        }
    }
}

impl Symbolizer {
    #[inline]
    pub fn name<'a>(&'a mut self, scope: Scope<'a>, site: CallSite) -> Frame<'a> {
        let CallSite { mode, ip, returned } = site;
        let (mode, map) = scope.locate(mode, ip.wrapping_sub(returned.into()));
        self.frame((scope.pid, scope.time), mode, map, (ip, returned), 1)
    }

    /// For the [`warnings`](Self::warnings): the caller has used a symbol that it had kept.
    #[inline]
    pub fn count_kept_name(&mut self) {
        self.tally.asked += 1;
    }

    /// The same for many frames at one place, which is given if it had no name.
    pub fn count_again(&mut self, unnamed: Option<&Spot>, times: u64) {
        match unnamed {
            Some(spot) => _ = self.spot(spot, times),
            None => self.tally.asked += times,
        }
    }

    /// Whether the chain that was last walked lacks its root.
    pub fn is_cut(&self) -> bool {
        self.cut.is_some()
    }

    /// Its part in user space, if that was unwound from a stack and not taken from the recording.
    pub(super) fn last_unwinding(&self) -> Option<(&[UnwoundFrame], Option<Cut>)> {
        self.is_unwound.then_some((&self.unwound, self.cut))
    }

    /// Whether a sample's chain lacks its root. It does not count towards the [`warnings`](Self::warnings).
    pub fn lacks_root(&mut self, scope: Scope<'_>, sample: &Sample<'_>) -> bool {
        self.walk_uncounted(scope, sample, |_, _| {}) && self.is_cut()
    }

    /// Shows each frame to `visit`, leaf first, to be [named](Self::name). False if there is no chain.
    #[inline]
    pub fn walk(
        &mut self,
        scope: Scope<'_>,
        sample: &Sample<'_>,
        visit: impl FnMut(&mut Self, CallSite),
    ) -> bool {
        let has_chain = self.walk_uncounted(scope, sample, visit);
        self.tally.chains += u64::from(has_chain);
        self.cut.into_iter().for_each(|cut| *self.tally.cuts.entry(cut).or_default() += 1);
        has_chain
    }

    #[inline]
    fn walk_uncounted(
        &mut self,
        scope: Scope<'_>,
        sample: &Sample<'_>,
        mut visit: impl FnMut(&mut Self, CallSite),
    ) -> bool {
        let (chain, own) = (sample.callchain(), &sample.event().attr);
        (self.cut, self.is_unwound) = (None, false);
        let has_stack = own.samples(attr::sample::STACK_USER) && self.unwind(scope, sample);
        let (mut mode, mut in_user, mut depth) = (sample.mode(), false, 0);
        for word in chain.unwrap_or_default().iter() {
            match word {
                context::KERNEL => mode = misc::KERNEL,
                context::USER => mode = misc::USER,
                context::GUEST_USER => mode = misc::GUEST_USER,
                // What follows is no address, but a key to a record that was to come later.
                context::USER_DEFERRED => {
                    self.cut = self.cut.or(Some(Cut::Deferred).filter(|_| !has_stack));
                    break;
                }
                context::FIRST.. => mode = misc::GUEST_KERNEL,
                _ if has_stack && mode == misc::USER => break,
                // In the kernel, any frame may be the place of an interrupt instead of a call.
                ip => {
                    visit(self, CallSite { mode, ip, returned: in_user && mode == misc::USER });
                    (in_user, depth) = (in_user || mode == misc::USER, depth + 1);
                }
            }
        }
        if has_stack {
            let steps = std::mem::take(&mut self.unwound);
            steps.iter().for_each(|&(ip, returned)| {
                visit(self, CallSite { mode: misc::USER, ip, returned })
            });
            self.unwound = steps;
        } else if depth == max_depth(own) {
            self.cut = Some(Cut::Depth);
        }
        has_stack || chain.is_some()
    }

    /// False if the sample has no stack.
    fn unwind(&mut self, scope: Scope<'_>, sample: &Sample<'_>) -> bool {
        self.unwound.clear();
        if let Some(cut) = unwound::load(sample, &mut self.unwound) {
            self.cut = cut;
            return true;
        }
        let rest = sample.rest();
        let Some((registers, stack)) = rest.user_regs.as_ref().zip(rest.user_stack) else {
            return false;
        };
        let chain = sample.callchain().unwrap_or_default();
        let by_pointers: Vec<u64> =
            chain.iter().skip_while(|&word| word != context::USER).skip(1).collect();
        let is_full = chain.iter().filter(|&word| word < context::FIRST).count()
            == max_depth(&sample.event().attr);
        let Self { unwinder, binaries, jit, unwound, .. } = self;
        let unwinder = unwinder.get_or_insert_with(|| Unwinder::new(&binaries.locator.header));
        self.cut = unwinder
            .unwind(scope, (binaries, jit), (registers, stack), (&by_pointers, is_full), unwound)
            .err();
        // The kernel's own chain is better than none.
        self.is_unwound =
            self.unwound.len() > 1 || by_pointers.len() <= 1 || self.cut.take().is_none();
        self.is_unwound
    }
}

fn max_depth(attr: &attr::Attr) -> usize {
    Some(attr.sample_max_stack.into()).filter(|&depth| depth > 0).unwrap_or(USUAL_MAX_STACK)
}
