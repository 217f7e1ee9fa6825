//! A sample's `symbol`, `sym_offset` and `dso`, and its `callchain`.

use std::fmt::Display;

use super::object::Originals;
use crate::resolve::SampleView;
use crate::resolve::memo::Memo;
use crate::resolve::symbols::{CallSite, Frame};
use crate::sink::print::buffer::{Buffer, NUMBER};

/// The text of a frame is kept up to this length, which bounds the memory.
const MAX_KEPT: usize = 900;

#[derive(Default)]
pub struct Frames {
    /// By address. The text, with its number of frames, is empty if it must be made each time.
    kept: Memo<(Buffer, usize), (u64, u64), 12>,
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
        if let Some(ip) = sample.ip().filter(|_| symbolizer.expands()) {
            let mut is_first = true;
            symbolizer.expand(
                scope,
                CallSite { mode: sample.mode(), ip, returned: false },
                |frame| {
                    if std::mem::take(&mut is_first) {
                        write_source(frame, out);
                    }
                },
            );
        }
        let start = out.len();
        out.key("callchain");
        let (list, mut depth) = (out.len(), 0);
        let has_chain = symbolizer.walk(scope, &sample, |symbolizer, site| {
            let ((kept, count), is_stale) = self.kept.slot(site.ip, site.epochs(scope.pid, epochs));
            if !is_stale && kept.len() > 0 {
                symbolizer.count_kept_name();
                out.append(kept);
            } else {
                let (start, mut lasts) = (out.len(), true);
                *count = 0;
                symbolizer.expand(scope, site, |frame| {
                    out.push(b",{\"ip\":");
                    out.pen::<NUMBER>().address(site.ip);
                    lasts &= write_names(
                        frame,
                        format_args!("callchain.{}.dso", depth + *count),
                        out,
                        originals,
                    ) && frame.is_lasting;
                    write_source(frame, out);
                    out.push(if frame.is_inlined { b",\"inlined\":true}" } else { b"}" });
                    *count += 1;
                });
                kept.truncate(0);
                if lasts && out.len() - start <= MAX_KEPT {
                    kept.push(&out.bytes()[start..]);
                }
            }
            depth += *count;
        });
        if has_chain {
            out.close(list, *b"[]")
        } else {
            out.truncate(start)
        }
        if symbolizer.is_cut() {
            out.push(b",\"callchain_cut\":true");
        }
    }
}

fn write_source(frame: &Frame<'_>, out: &mut Buffer) {
    out.string("file", frame.source.map(|(file, _)| file.as_bytes()));
    out.number("line", frame.source.map(|(_, line)| u64::from(line)).filter(|&line| line > 0));
}

/// False if it has added to `originals`.
fn write_names(
    frame: &Frame<'_>,
    dso_key: impl Display,
    out: &mut Buffer,
    originals: &mut Originals,
) -> bool {
    out.string("symbol", frame.name());
    out.number("sym_offset", frame.offset().filter(|_| !frame.is_inlined));
    frame.dso.is_none_or(|dso| {
        out.key("dso");
        originals.string(dso_key, dso, out)
    })
}
