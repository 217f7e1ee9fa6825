//! One column's values, until they are written as part of a row group.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::errors::Result;
use parquet::file::writer::SerializedColumnWriter;
use parquet::schema::types::{Type, TypePtr};

/// Every number has 64 bits, so that tables from different kernels and architectures agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Signed,
    Unsigned,
    /// Microseconds since 1970. Spark reads no finer ones.
    Timestamp,
    Flag,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    Single,
    List,
    /// Its elements may be null.
    SparseList,
}

/// Definition levels: how much of the path to a value is there. A list that is only `PRESENT` is
/// empty, and each level above that is an element.
const NULL: i16 = 0;
const PRESENT: i16 = 1;
const ELEMENT: i16 = 2;

pub struct Column {
    pub name: String,
    cell: Cell,
    nesting: Nesting,
    numbers: Vec<i64>,
    /// All texts, and where each ends.
    text: Vec<u8>,
    ends: Vec<usize>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Column {
    pub fn new(name: String, cell: Cell, nesting: Nesting) -> Self {
        let (numbers, text, ends, definitions, repetitions) = Default::default();
        Self { name, cell, nesting, numbers, text, ends, definitions, repetitions }
    }

    pub fn schema(&self) -> Result<TypePtr> {
        let (physical, logical) = match self.cell {
            Cell::Signed => (Physical::INT64, None),
            Cell::Unsigned => (Physical::INT64, Some(LogicalType::integer(64, false))),
            Cell::Timestamp => {
                (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)))
            }
            Cell::Flag => (Physical::BOOLEAN, None),
            Cell::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let value = |name, repetition| {
            let builder = Type::primitive_type_builder(name, physical).with_logical_type(logical);
            builder.with_repetition(repetition).build().map(Arc::new)
        };
        let element = match self.nesting {
            Nesting::Single => return value(&self.name, Repetition::OPTIONAL),
            Nesting::List => value("element", Repetition::REQUIRED)?,
            Nesting::SparseList => value("element", Repetition::OPTIONAL)?,
        };
        let group = |name, repetition, logical, child| {
            let builder = Type::group_type_builder(name).with_repetition(repetition);
            builder.with_logical_type(logical).with_fields(vec![child]).build().map(Arc::new)
        };
        let list = group("list", Repetition::REPEATED, None, element)?;
        group(&self.name, Repetition::OPTIONAL, Some(LogicalType::List), list)
    }

    /// Starts a row's list. The values that follow are its elements; if none do, it is empty or null.
    pub fn list(&mut self, is_known: bool) {
        self.definitions.push(if is_known { PRESENT } else { NULL });
        self.repetitions.push(0);
    }

    /// A signed number is given by its bits.
    #[inline]
    pub fn number(&mut self, number: Option<impl Into<u64>>) {
        self.define(number.is_some());
        self.numbers.extend(number.map(|number| number.into() as i64));
    }

    #[inline]
    pub fn text(&mut self, text: Option<&[u8]>) {
        self.define(text.is_some());
        match text {
            None => return,
            Some(text) if text.is_ascii() => self.text.extend_from_slice(text),
            Some(text) => self.text.extend_from_slice(String::from_utf8_lossy(text).as_bytes()),
        }
        self.ends.push(self.text.len());
    }

    #[inline]
    fn define(&mut self, is_known: bool) {
        let level = match self.nesting {
            Nesting::Single => return self.definitions.push(is_known.into()),
            Nesting::List => ELEMENT,
            Nesting::SparseList => ELEMENT + i16::from(is_known),
        };
        if let Some(empty @ (&mut NULL | &mut PRESENT)) = self.definitions.last_mut() {
            *empty = level;
        } else {
            self.definitions.push(level);
            self.repetitions.push(1);
        }
    }

    /// About how much memory its values take.
    pub fn size(&self) -> usize {
        8 * (self.numbers.len() + self.ends.len()) + self.text.len() + 4 * self.definitions.len()
    }

    /// Writes its values, and frees them.
    pub fn write(&mut self, writer: &mut SerializedColumnWriter<'_>) -> Result<()> {
        let empty = Self::new(self.name.clone(), self.cell, self.nesting);
        let full = std::mem::replace(self, empty);
        let definitions = Some(&full.definitions[..]);
        let repetitions = (full.nesting != Nesting::Single).then_some(&full.repetitions[..]);
        if full.cell == Cell::Text {
            let (text, mut start) = (Bytes::from(full.text), 0);
            let slice = |&end: &usize| text.slice(std::mem::replace(&mut start, end)..end).into();
            let values: Vec<ByteArray> = full.ends.iter().map(slice).collect();
            writer.typed::<ByteArrayType>().write_batch(&values, definitions, repetitions)?;
        } else if full.cell == Cell::Flag {
            let values: Vec<bool> = full.numbers.iter().map(|&flag| flag != 0).collect();
            writer.typed::<BoolType>().write_batch(&values, definitions, repetitions)?;
        } else {
            writer.typed::<Int64Type>().write_batch(&full.numbers, definitions, repetitions)?;
        }
        Ok(())
    }
}
