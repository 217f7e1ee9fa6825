//! The records of a live summary. No file has them.

use super::Bucket;
use crate::model::record::{HEADER_SIZE, Record, Sample};
use crate::model::wire::Cursor;

/// Far above the kinds of perf's tool.
const FIRST_SAMPLE: u32 = 0x1000;
const SUM: u32 = 0x1001;
const RESET: u32 = 0x1002;
const INTERVAL: u32 = 0x1003;

/// Events of one group that the kernel has added up. Their values are all in one bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupSum {
    /// The hash of the group's keys; `None` for events that were past the limit on groups.
    pub group: Option<u64>,
    pub bucket: Bucket,
    /// `None` if the events have no value.
    pub sum: Option<i128>,
}

#[derive(Clone, Copy)]
pub enum SummaryRecord<'a> {
    /// Shows the keys of a group, ahead of its sums. The sample itself counts in those.
    FirstSample {
        group: u64,
        sample: Sample<'a>,
    },
    Sum(GroupSum),
    /// No more sums follow for the groups so far, unless they are shown again.
    Reset,
    /// An interval starts here, and the one before it ends.
    Interval,
}

impl<'a> SummaryRecord<'a> {
    #[inline]
    pub fn of(record: &Record<'a>) -> Option<Self> {
        let mut cursor = Cursor::at(record.bytes(), HEADER_SIZE);
        Some(match record.kind() {
            FIRST_SAMPLE => Self::FirstSample {
                group: cursor.u64()?,
                sample: Sample::new(cursor.rest(), record.event()),
            },
            SUM => {
                let [has_group, has_sum] = cursor.array()?;
                let (group, count) = (cursor.u64()?, cursor.u64()?);
                let mut number = || cursor.array().map(i128::from_le_bytes);
                let (min, max, sum) = (number()?, number()?, number()?);
                Self::Sum(GroupSum {
                    group: (has_group != 0).then_some(group),
                    bucket: Bucket { count, min, max },
                    sum: (has_sum != 0).then_some(sum),
                })
            }
            RESET => Self::Reset,
            INTERVAL => Self::Interval,
            _ => return None,
        })
    }

    /// Its header states no size, as a batch knows that.
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut begin = |kind: u32| out.extend(u64::from(kind).to_le_bytes());
        match *self {
            Self::FirstSample { group, sample } => {
                begin(FIRST_SAMPLE);
                out.extend(group.to_le_bytes().iter().chain(sample.bytes()));
            }
            Self::Sum(GroupSum { group, bucket: Bucket { count, min, max }, sum }) => {
                begin(SUM);
                out.extend([group.is_some(), sum.is_some()].map(u8::from));
                out.extend([group.unwrap_or(0), count].map(u64::to_le_bytes).as_flattened());
                out.extend([min, max, sum.unwrap_or(0)].map(i128::to_le_bytes).as_flattened());
            }
            Self::Reset => begin(RESET),
            Self::Interval => begin(INTERVAL),
        }
    }
}
