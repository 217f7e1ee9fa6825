//! A sample's `decoded`.

use super::object::{Key, Members, Originals};
use crate::model::tracepoint::{DecodeContext, Decoded, Depends, Field, Format};
use crate::resolve::SampleView;
use crate::resolve::memo::Memo;
use crate::sink::print::MAX_BUFFERED;
use crate::sink::print::buffer::Buffer;

/// One for each of [`Format::decoded`].
pub struct DecodedStrings(Vec<(Key, Cache)>);

enum Cache {
    Constant(Members),
    ByField(Field, Memo<Members>),
    None,
}

impl DecodedStrings {
    pub fn new(format: &Format) -> Self {
        let cached = |decoded: &Decoded| {
            let key = Key::new("decoded", &decoded.name);
            let cache = match decoded.depends(format) {
                Depends::OnNothing => {
                    let (mut members, mut text) = (Members::default(), Vec::new());
                    format.decode(decoded, &[], &mut DecodeContext::default(), &mut text);
                    key.string(&text, &mut members.text, &mut members.originals);
                    Cache::Constant(members)
                }
                Depends::On(field) => Cache::ByField(field.clone(), Memo::default()),
                Depends::OnRecord => Cache::None,
            };
            (key, cache)
        };
        Self(format.decoded().iter().map(cached).collect())
    }

    #[inline]
    pub fn write(
        &mut self,
        (format, raw): (&Format, &[u8]),
        sample: &mut SampleView<'_>,
        out: &mut Buffer,
        originals: &mut Originals,
    ) {
        let before = out.len();
        out.key("decoded");
        let start = out.len();
        for ((key, cache), decoded) in self.0.iter_mut().zip(format.decoded()) {
            if out.len() >= MAX_BUFFERED {
                break;
            }
            let members = match cache {
                Cache::Constant(members) => &*members,
                Cache::ByField(field, memo) => {
                    let Some(number) = field.unsigned(raw, format.target) else { continue };
                    let arch = sample.arch_for(decoded).map_or(0, |arch| arch as u64 + 1);
                    memo.get(number, sample.epochs().1 << 8 | arch, |members| {
                        members.clear();
                        if let Some(text) = sample.decode(decoded) {
                            key.string(text, &mut members.text, &mut members.originals);
                        }
                    })
                }
                Cache::None => {
                    sample.decode(decoded).inspect(|text| key.string(text, out, originals));
                    continue;
                }
            };
            out.append(&members.text);
            originals.extend(&members.originals);
        }
        if out.len() > start { out.close(start, *b"{}") } else { out.truncate(before) }
    }
}
