//! The keys of a group, and their form as bytes, by which its row is found.

use crate::model::tracepoint::Value;
use crate::model::wire::Cursor;

/// The value of one key of a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum KeyValue {
    /// An integer, of any type.
    Number(i128),
    /// An address.
    Pointer(u64),
    /// It need not be UTF-8.
    Text(Vec<u8>),
    /// An array's numbers, or the names of a stack's frames from its leaf on.
    List(Vec<KeyValue>),
}

const MISSING: u8 = 0;
const NEGATIVE: u8 = 1;
const NUMBER: u8 = 2;
const POINTER: u8 = 3;
const TEXT: u8 = 4;
const LIST: u8 = 5;

/// Values, each a tag and its data. A missing one ends a list.
#[derive(Default)]
pub(super) struct KeyBytes(pub Vec<u8>);

impl KeyBytes {
    #[inline]
    pub fn missing(&mut self) {
        self.0.push(MISSING);
    }

    #[inline]
    fn word(&mut self, tag: u8, word: u64) {
        self.0.push(tag);
        self.0.extend_from_slice(&word.to_le_bytes());
    }

    #[inline]
    pub fn number(&mut self, number: Option<impl Into<u64>>) {
        match number {
            Some(number) => self.word(NUMBER, number.into()),
            None => self.missing(),
        }
    }

    #[inline]
    pub fn text(&mut self, text: Option<&[u8]>) {
        let Some(text) = text else { return self.missing() };
        self.word(TEXT, text.len() as u64);
        self.0.extend_from_slice(text);
    }

    /// Of the values from `start` on.
    pub fn keep_first(&mut self, start: usize) {
        let mut cursor = Cursor::at(&self.0, start);
        read(&mut cursor);
        self.0.truncate(self.0.len() - cursor.rest().len());
    }

    #[inline]
    pub fn list(&mut self, fill: impl FnOnce(&mut Self)) {
        self.0.push(LIST);
        fill(self);
        self.missing();
    }

    #[inline]
    pub fn value(&mut self, value: Option<Value<'_>>) {
        match value {
            None => self.missing(),
            Some(Value::Signed(number @ ..0)) => self.word(NEGATIVE, number as u64),
            Some(Value::Signed(number)) => self.word(NUMBER, number as u64),
            Some(Value::Unsigned(number)) => self.word(NUMBER, number),
            Some(Value::Pointer(address)) => self.word(POINTER, address),
            Some(Value::Text(text)) => self.text(Some(text)),
            Some(Value::List(list)) => self.list(|out| list.for_each(|it| out.value(Some(it)))),
        }
    }
}

/// Takes the next value from such bytes.
pub(super) fn read(cursor: &mut Cursor<'_>) -> Option<KeyValue> {
    Some(match cursor.array()? {
        [NEGATIVE] => KeyValue::Number((cursor.u64()? as i64).into()),
        [NUMBER] => KeyValue::Number(cursor.u64()?.into()),
        [POINTER] => KeyValue::Pointer(cursor.u64()?),
        [TEXT] => {
            let len = cursor.u64()?;
            KeyValue::Text(cursor.take(len as usize)?.into())
        }
        [LIST] => KeyValue::List(std::iter::from_fn(|| read(cursor)).collect()),
        _ => return None,
    })
}
