//! A sample's `decoded`.

use super::object::{Key, Members, Originals};
use crate::model::tracepoint::{Arch, DecodeContext, Decoded, Depends, Field, Format};
use crate::resolve::Resolver;
use crate::resolve::memo::Memo;
use crate::sink::print::MAX_BUFFERED;
use crate::sink::print::buffer::Buffer;

pub struct Strings {
    /// One for each of [`Format::decoded`].
    strings: Vec<(Key, Cache)>,
    pub needs_task_arch: bool,
    scratch: Vec<u8>,
}

enum Cache {
    Constant(Members),
    ByField(Field, Memo<Members>),
    None,
}

impl Strings {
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
        Self {
            strings: format.decoded().iter().map(cached).collect(),
            needs_task_arch: format.decoded().iter().any(Decoded::needs_task_arch),
            scratch: Vec::new(),
        }
    }

    #[inline]
    pub fn write(
        &mut self,
        format: &Format,
        raw: &[u8],
        arch: Option<Arch>,
        resolver: &mut Resolver,
        out: &mut Buffer,
        originals: &mut Originals,
    ) {
        let Self { strings, scratch, .. } = self;
        let epoch = resolver.kernel_epoch << 8 | arch.map_or(0, |arch| arch as u64 + 1);
        let before = out.len();
        out.key("decoded");
        let start = out.len();
        for ((key, cache), decoded) in strings.iter_mut().zip(format.decoded()) {
            if out.len() >= MAX_BUFFERED {
                break;
            }
            let mut render = |out: &mut Buffer, originals: &mut Originals| {
                scratch.clear();
                if format.decode(decoded, raw, &mut resolver.context(arch), scratch) {
                    key.string(scratch, out, originals);
                }
            };
            let members = match cache {
                Cache::Constant(members) => &*members,
                Cache::ByField(field, memo) => {
                    let Some(number) = field.unsigned(raw, format.target) else { continue };
                    memo.get(number, epoch, |members| {
                        members.clear();
                        render(&mut members.text, &mut members.originals);
                    })
                }
                Cache::None => {
                    render(out, originals);
                    continue;
                }
            };
            out.append(&members.text);
            originals.extend(&members.originals);
        }
        if out.len() > start { out.close(start, *b"{}") } else { out.truncate(before) }
    }
}
