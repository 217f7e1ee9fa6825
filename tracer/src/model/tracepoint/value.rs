//! The typed value of a field in a record.

use super::{Field, Int, Kind, Target};
use crate::model::wire::until_nul;

/// The value of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An integer of a signed type.
    Signed(i64),
    /// One of an unsigned type.
    Unsigned(u64),
    /// An address.
    Pointer(u64),
    /// It need not be UTF-8.
    Text(&'a [u8]),
    /// An array, or the numbers of the set bits of a mask.
    List(List<'a>),
}

/// The numbers or pointers of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List<'a> {
    bytes: &'a [u8],
    kind: Kind,
    target: Target,
    /// The next element, or the next bit of a mask.
    at: usize,
}

impl Value<'_> {
    #[inline]
    fn number(number: u64, kind: Kind) -> Self {
        match kind {
            Kind::Pointer(_) | Kind::Pointers(_) => Self::Pointer(number),
            Kind::Integer(int) | Kind::Integers(int) if int.signed => Self::Signed(number as i64),
            _ => Self::Unsigned(number),
        }
    }
}

impl Field {
    /// `None` if it does not lie within the record, or is left out of it.
    #[inline]
    pub fn value<'a>(&self, raw: &'a [u8], target: Target) -> Option<Value<'a>> {
        self.check_present(raw)?;
        Some(match self.kind {
            Kind::Integer(_) | Kind::Pointer(_) => {
                Value::number(self.number(raw, target)?, self.kind)
            }
            Kind::Text => Value::Text(until_nul(self.bytes(raw, target)?)),
            kind => Value::List(List { bytes: self.bytes(raw, target)?, kind, target, at: 0 }),
        })
    }
}

impl<'a> Iterator for List<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let at = self.at;
            self.at += 1;
            if let Kind::Integers(int) | Kind::Pointers(int) = self.kind {
                return Some(Value::number(element(self.bytes, int, at, self.target)?, self.kind));
            }
            if bit(self.bytes, at, self.target)? {
                return Some(Value::Unsigned(at as u64));
            }
        }
    }
}

#[inline]
pub(super) fn element(array: &[u8], int: Int, index: usize, target: Target) -> Option<u64> {
    int.read(array.get(index.checked_mul(int.size.into())?..)?, target)
}

/// One bit of a kernel bitmap, which is an array of longs.
pub(super) fn bit(bitmap: &[u8], index: usize, target: Target) -> Option<bool> {
    let long = target.long(false);
    let byte = if target.big_endian { (index / 8) ^ usize::from(long.size - 1) } else { index / 8 };
    Some(bitmap.get(byte)? >> (index % 8) & 1 == 1)
}
