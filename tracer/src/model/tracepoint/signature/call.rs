//! A signature, for the fields of one format.

use std::io::Write;

use super::names::octal;
use super::structs::Setting;
use super::{Argument, Extent, Signature, Struct, constants};
use crate::model::tracepoint::{Arch, DecodeContext, Field, Format, Role};
use crate::model::wire::until_nul;

const AT_FDCWD: i32 = -100;
/// `O_CREAT`, and the bit that `O_TMPFILE` has to itself.
const CREATES: u64 = 0o100 | 0o2000_0000;

/// An argument or the result. Numbers are places in [`Format::fields`].
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub field: usize,
    pub kind: Argument,
    /// The field that has what it points to, or what its descriptor is.
    pub data: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub arguments: Vec<Slot>,
    /// What the result is, and its slot if the format has one.
    pub gives: Argument,
    pub result: Option<Slot>,
}

impl Call {
    pub(in crate::model::tracepoint) fn of(format: &Format) -> Option<Self> {
        let gives = Signature::find(format.syscall()?).map_or(Argument::Value, |it| it.result);
        let slot = |field: &Field, kind| {
            let place = |is_it: &dyn Fn(&Field) -> bool| format.fields.iter().position(is_it);
            let data = place(&|it| it.role != Role::Value && it.argument() == Some(&field.name));
            Some(Slot { field: place(&|it| std::ptr::eq(it, field))?, kind, data })
        };
        let arguments =
            format.arguments().take_while(|(it, _)| it.name != "ret" && it.name != "duration");
        Some(Self {
            arguments: arguments.filter_map(|(field, kind)| slot(field, kind)).collect(),
            gives,
            result: format.field("ret").and_then(|it| slot(it, gives)),
        })
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.arguments.iter().chain(&self.result)
    }
}

impl Slot {
    /// Whether [`Format::describe`] can give anything, and if so whether from its own field alone.
    pub(in crate::model::tracepoint) fn is_described(&self) -> Option<bool> {
        use Argument::*;
        match (self.kind, self.data) {
            (Named(_) | Mode, _) | (Directory, None) => Some(true),
            (NewMode | By(..), _) => Some(false),
            (Descriptor | Directory | In(_) | Out(_) | Both(_) | InIf(..), Some(_)) => Some(false),
            _ => None,
        }
    }

    /// The names that stand for its numbers.
    pub(in crate::model::tracepoint) fn names(
        &self,
        arch: Option<Arch>,
    ) -> Vec<(u64, &'static str)> {
        let of = |kind: &Argument| match (kind, arch.filter(|&arch| is_described(arch))) {
            (Argument::Named(names), Some(arch)) => names.all(arch).copied().collect(),
            (Argument::Directory, _) => vec![(AT_FDCWD as u64, "AT_FDCWD")],
            _ => Vec::new(),
        };
        match &self.kind {
            Argument::By(_, cases) => cases.iter().flat_map(|(_, kind)| of(kind)).collect(),
            kind => of(kind),
        }
    }
}

/// Other architectures have other values and other structs.
fn is_described(arch: Arch) -> bool {
    matches!(arch, Arch::X86_64 | Arch::Aarch64)
}

impl Format {
    /// For the events of one system call.
    pub fn call(&self) -> Option<&Call> {
        self.call.as_ref()
    }

    /// Its value, as wide as its type.
    fn argument(&self, place: usize, raw: &[u8]) -> Option<u64> {
        self.value_of(self.call()?.arguments.get(place)?, raw)
    }

    fn value_of(&self, slot: &Slot, raw: &[u8]) -> Option<u64> {
        let field = &self.fields[slot.field];
        let bits = 8 * u32::from(field.number_at(self.target)?.1.size);
        Some(field.number(raw, self.target)? & u64::MAX >> (64 - bits))
    }

    /// What a slot is in this call, where that depends on another argument.
    pub fn kind_of(&self, slot: &Slot, raw: &[u8]) -> Argument {
        let Argument::By(other, cases) = slot.kind else { return slot.kind };
        let other = self.argument(other, raw);
        cases.iter().find(|(value, _)| Some(*value) == other).map_or(Argument::Value, |it| it.1)
    }

    /// Whether an argument means anything to the call.
    pub fn is_used(&self, place: usize, raw: &[u8]) -> bool {
        let kind = self.call().and_then(|call| call.arguments.get(place)).map(|slot| slot.kind);
        kind != Some(Argument::NewMode)
            || self.argument(place - 1, raw).is_none_or(|flags| flags & CREATES != 0)
    }

    /// Appends what one of [`Call::slots`] means, as `decoded` has it. It may append a part and fail.
    pub fn describe(
        &self,
        place: usize,
        raw: &[u8],
        context: &DecodeContext<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let call = self.call()?;
        let (slot, arch) =
            (call.slots().nth(place)?, context.arch.filter(|&arch| is_described(arch)));
        let number = self.value_of(slot, raw)?;
        let data =
            || self.fields[slot.data?].bytes(raw, self.target).filter(|bytes| !bytes.is_empty());
        let kind = self.kind_of(slot, raw);
        match kind {
            Argument::Directory if number as i32 == AT_FDCWD => out.extend(b"AT_FDCWD"),
            Argument::Descriptor | Argument::Directory => out.extend(until_nul(data()?)),
            Argument::Named(names) => names.write(number, arch?, out)?,
            Argument::NewMode if !self.is_used(place, raw) => return None,
            Argument::Mode | Argument::NewMode => write_mode(number, out),
            Argument::In(it) | Argument::Out(it) | Argument::Both(it) | Argument::InIf(it, ..) => {
                let result =
                    call.result.and_then(|it| self.fields[it.field].number(raw, self.target));
                let count = match it.extent(matches!(kind, Argument::Out(_)), arch?) {
                    Extent::Returned { .. } => result,
                    Extent::Bits => self.argument(0, raw),
                    _ => self.argument(place + 1, raw),
                };
                let before = match it {
                    Struct::PollDescriptors => [result.is_some_and(|it| it as i64 > 0).into(), 0],
                    // A wait that finds no child leaves it as it was.
                    Struct::WaitStatus if result == Some(0) => return None,
                    _ => [2, 1].map(|back| {
                        place.checked_sub(back).and_then(|at| self.argument(at, raw)).unwrap_or(0)
                    }),
                };
                let setting = Setting {
                    arch: arch?,
                    buffers: context.buffers,
                    count: count.unwrap_or(0),
                    before,
                };
                it.write(data()?, setting, out)?;
            }
            _ => return None,
        }
        Some(())
    }
}

pub(super) fn write_mode(mode: u64, out: &mut Vec<u8>) {
    let has_type = constants::FILE_TYPE.write(mode & 0o17_0000, Arch::X86_64, out).is_some();
    let (joint, rest) = if has_type { ("|", mode & !0o17_0000) } else { ("", mode) };
    // A vector takes all that is written to it.
    let _ = write!(out, "{joint}{}", octal(rest));
}

/// Quotes a word where a shell would need that.
pub(super) fn shell_word(word: &[u8], out: &mut Vec<u8>) {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    if !word.is_empty() && word != b"..." && word.iter().all(is_plain) {
        return out.extend(word);
    }
    let parts: Vec<&[u8]> = word.split(|&byte| byte == b'\'').collect();
    out.extend([&b"'"[..], &parts.join(&br"'\''"[..]), b"'"].concat());
}
