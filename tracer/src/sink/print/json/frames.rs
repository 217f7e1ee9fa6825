//! A sample's `symbol`, `sym_offset` and `dso`, and its `callchain`.

use std::fmt::Display;

use super::object::Originals;
use crate::resolve::SampleView;
use crate::resolve::memo::Memo;
use crate::resolve::symbols::Frame;
use crate::sink::print::buffer::{Buffer, NUMBER};

/// The text of a frame is kept up to this length, which bounds the memory.
const MAX_KEPT: usize = 900;

#[derive(Default)]
pub struct Frames {
    /// By address. The text is empty for a frame that must be named each time.
    kept: Memo<Buffer, (u64, u64), 12>,
}

impl Frames {
    pub fn write(
        &mut self,
        view: &mut SampleView<'_>,
        out: &mut Buffer,
        originals: &mut Originals,
    ) {
        if let Some(frame) = view.frame() {
            write_names(&frame, "dso", out, originals);
        }
        let (sample, epochs) = (**view, view.epochs());
        let Some((symbolizer, scope)) = view.symbolizer() else { return };
        let start = out.len();
        out.key("callchain");
        let (list, mut depth) = (out.len(), 0);
        let has_chain = symbolizer.walk(scope, &sample, |symbolizer, site| {
            let (kept, is_stale) = self.kept.slot(site.ip, site.epochs(scope.pid, epochs));
            if !is_stale && kept.len() > 0 {
                symbolizer.count_kept_name();
                out.append(kept);
            } else {
                let (frame, start) = (symbolizer.name(scope, site), out.len());
                out.push(b",{\"ip\":");
                out.pen::<NUMBER>().address(site.ip);
                let exact =
                    write_names(&frame, format_args!("callchain.{depth}.dso"), out, originals);
                out.push(b"}");
                kept.truncate(0);
                if frame.is_lasting && exact && out.len() - start <= MAX_KEPT {
                    kept.push(&out.bytes()[start..]);
                }
            }
            depth += 1;
        });
        if has_chain { out.close(list, *b"[]") } else { out.truncate(start) }
    }
}

/// False if it has added to `originals`.
fn write_names(
    frame: &Frame<'_>,
    dso_key: impl Display,
    out: &mut Buffer,
    originals: &mut Originals,
) -> bool {
    out.string("symbol", frame.name());
    out.number("sym_offset", frame.offset());
    frame.dso.is_none_or(|dso| {
        out.key("dso");
        originals.string(dso_key, dso, out)
    })
}
