//! A sample's call chain: what the kernel walked, and then what its copy of the stack unwinds to.

use super::unwind::Unwinder;
use super::{Frame, Scope, Symbolizer};
use crate::model::record::{Sample, attr, context, misc};

/// The marker that ends a call chain whose user part was put off.
const USER_DEFERRED: u64 = -640_i64 as u64;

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
        self.frame(scope.pid, mode, map, (ip, returned), 1)
    }

    /// For the [`warnings`](Self::warnings): the caller has used a symbol that it had kept.
    #[inline]
    pub fn count_kept_name(&mut self) {
        self.tally.asked += 1;
    }

    /// Shows each frame to `visit`, leaf first, to be [named](Self::name). False if there is no chain.
    #[inline]
    pub fn walk(
        &mut self,
        scope: Scope<'_>,
        sample: &Sample<'_>,
        mut visit: impl FnMut(&mut Self, CallSite),
    ) -> bool {
        let chain = sample.callchain();
        let (mut mode, mut in_user) = (sample.mode(), false);
        for word in chain.unwrap_or_default().iter() {
            match word {
                context::KERNEL => mode = misc::KERNEL,
                context::USER => mode = misc::USER,
                context::GUEST_USER => mode = misc::GUEST_USER,
                // What follows is no address, but a key to a record that comes later.
                USER_DEFERRED => break,
                context::FIRST.. => mode = misc::GUEST_KERNEL,
                // In the kernel, any frame may be the place of an interrupt instead of a call.
                ip => {
                    visit(self, CallSite { mode, ip, returned: in_user && mode == misc::USER });
                    in_user |= mode == misc::USER;
                }
            }
        }
        if in_user || !sample.event().attr.samples(attr::sample::STACK_USER) {
            return chain.is_some();
        }
        let rest = sample.rest();
        let Some((registers, stack)) = rest.user_regs.as_ref().zip(rest.user_stack) else {
            return chain.is_some();
        };
        let mut steps = std::mem::take(&mut self.unwound);
        let unwinder =
            self.unwinder.get_or_insert_with(|| Unwinder::new(&self.binaries.locator.header));
        unwinder.unwind(scope, &mut self.binaries, (registers, stack), &mut steps);
        for (ip, returned) in steps.drain(..) {
            visit(self, CallSite { mode: misc::USER, ip, returned });
        }
        self.unwound = steps;
        true
    }
}
