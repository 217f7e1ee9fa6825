//! Parses the records that the programs relay.

use super::abi::{Head, flag};
use crate::model::record::{Event, Sample, kind};
use crate::model::wire::Cursor;

/// One record, or a bundle of them.
#[derive(Clone, Copy)]
pub struct RelayedRecord<'a> {
    pub head: Head,
    pub raw: &'a [u8],
    pub callchain: &'a [u8],
    /// What the kernel put after it in the ring's sample.
    pub rest: &'a [u8],
}

impl<'a> RelayedRecord<'a> {
    /// The one at the start of `data`.
    #[inline]
    pub fn first(data: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor::new(data);
        let mut fields = Cursor::new(cursor.take(size_of::<Head>())?);
        let head = Head {
            time: fields.u64()?,
            ip: fields.u64()?,
            lost: fields.u64()?,
            pid: fields.u32()?,
            tid: fields.u32()?,
            event: fields.u16()?,
            flags: fields.u16()?,
            len: fields.u16()?,
            chain_len: fields.u16()?,
        };
        let len = usize::from(head.len);
        let raw = &cursor.take(len.next_multiple_of(8))?[..len];
        Some(Self { head, raw, callchain: cursor.take(head.chain_len.into())?, rest: &[] })
    }

    /// The bytes that [`first`](Self::first) took.
    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Head>() + self.raw.len().next_multiple_of(8) + self.callchain.len()
    }

    /// The one in a ring's record, whose layout is that of `carrier`.
    #[inline]
    pub fn in_record(bytes: &'a [u8], carrier: &'a Event) -> Option<Self> {
        let sample = Sample::new(bytes, carrier);
        let data = sample.raw().filter(|_| Cursor::new(bytes).u32() == Some(kind::SAMPLE))?;
        let own = Self::first(data)?;
        Some(Self {
            callchain: sample.callchain().map_or(own.callchain, |chain| chain.bytes()),
            rest: sample.after_raw()?,
            ..own
        })
    }

    #[inline]
    pub fn has(&self, flag: u16) -> bool {
        self.head.flags & flag != 0
    }

    /// A patch is no sample, and has the time of the one that it completes.
    #[inline]
    pub fn is_sample(&self) -> bool {
        !self.has(flag::PATCH)
    }
}
