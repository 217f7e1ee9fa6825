//! The names of a sample's frames, as keys.

use super::key::KeyBytes;
use crate::model::record::misc;
use crate::resolve::SampleView;
use crate::resolve::memo::Memo;
use crate::resolve::symbols::{CUT_MARK, CallSite, Scope, Symbolizer};

/// The key of a frame is kept up to this length, which bounds the memory.
const MAX_KEPT: usize = 900;

#[derive(Default)]
pub(super) struct Stacks {
    /// By address. It is empty for a frame that must be named each time.
    kept: Memo<Vec<u8>, (u64, u64), 12>,
    room: Vec<u8>,
}

fn is_kernel(mode: u16) -> bool {
    matches!(mode, misc::KERNEL | misc::GUEST_KERNEL)
}

impl Stacks {
    #[inline]
    pub fn leaf(&mut self, view: &mut SampleView<'_>, out: &mut KeyBytes) {
        let (mode, ip, epochs) = (view.mode(), view.ip(), view.epochs());
        let Some((ip, named)) = ip.zip(view.symbolizer()) else { return out.missing() };
        let (start, expands) = (out.0.len(), named.0.expands());
        self.frame(named, CallSite { mode, ip, returned: false }, epochs, out);
        if expands {
            out.keep_first(start);
        }
    }

    /// A sample with no call chain has a stack of its leaf alone.
    pub fn stack(&mut self, view: &mut SampleView<'_>, parts: [bool; 2], out: &mut KeyBytes) {
        let is_wanted = |mode| parts[usize::from(is_kernel(mode))];
        let (sample, epochs) = (**view, view.epochs());
        out.list(|out| {
            let has_chain = view.symbolizer().is_some_and(|(symbolizer, scope)| {
                let has_chain = symbolizer.walk(scope, &sample, |symbolizer, site| {
                    if is_wanted(site.mode) {
                        self.frame((symbolizer, scope), site, epochs, out);
                    }
                });
                if symbolizer.is_cut() && is_wanted(misc::USER) {
                    out.text(Some(CUT_MARK.as_bytes()));
                }
                has_chain
            });
            if !has_chain && is_wanted(sample.mode()) && sample.ip().is_some() {
                self.leaf(view, out);
            }
        });
    }

    #[inline]
    fn frame(
        &mut self,
        (symbolizer, scope): (&mut Symbolizer, Scope<'_>),
        site: CallSite,
        epochs: (u64, u64),
        out: &mut KeyBytes,
    ) {
        let (kept, is_stale) = self.kept.slot(site.ip, site.epochs(scope.pid, epochs));
        if !is_stale && !kept.is_empty() {
            symbolizer.count_kept_name();
            return out.0.extend_from_slice(kept);
        }
        let (start, mut lasts) = (out.0.len(), false);
        symbolizer.expand(scope, site, |frame| {
            let label = frame.label(&mut self.room);
            match frame.source {
                Some((file, line)) => {
                    out.text(Some(&[label, format!(" {file}:{line}").as_bytes()].concat()))
                }
                None => out.text(Some(label)),
            }
            lasts = frame.is_lasting;
        });
        kept.clear();
        if lasts && out.0.len() - start <= MAX_KEPT {
            kept.extend_from_slice(&out.0[start..]);
        }
    }
}
