//! Checked reads in a file's own byte order.

use crate::model::wire::{Cursor, until_nul};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Endian {
    Little,
    Big,
}

impl Endian {
    #[inline]
    pub fn at(self, bytes: &[u8], offset: usize) -> EndianFields<'_> {
        EndianFields { cursor: Cursor::at(bytes, offset), endian: self }
    }
}

/// Reads forwards through a slice. Every read past the end gives `None`.
pub(super) struct EndianFields<'a> {
    cursor: Cursor<'a>,
    endian: Endian,
}

macro_rules! integers {
    ($($type:ident),*) => {$(
        #[inline]
        pub fn $type(&mut self) -> Option<$type> {
            let value = self.cursor.$type()?;
            Some(if self.endian == Endian::Big { value.swap_bytes() } else { value })
        }
    )*};
}

impl<'a> EndianFields<'a> {
    integers!(u16, u32, u64);

    pub fn rest(&self) -> &'a [u8] {
        self.cursor.rest()
    }

    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.cursor.take(usize::try_from(len).ok()?)
    }

    /// Bytes that follow their 32-bit length.
    pub fn sized32(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.take(len.into())
    }

    /// Bytes that follow their 64-bit length.
    pub fn sized64(&mut self) -> Option<&'a [u8]> {
        let len = self.u64()?;
        self.take(len)
    }

    /// perf's string: a 32-bit length, then text that is padded with NULs.
    pub fn string(&mut self) -> Option<String> {
        self.sized32().map(text)
    }

    /// Text that ends with a NUL.
    pub fn c_string(&mut self) -> Option<String> {
        self.take(until_nul(self.rest()).len() as u64 + 1).map(text)
    }
}

/// What comes before the first NUL.
pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}
