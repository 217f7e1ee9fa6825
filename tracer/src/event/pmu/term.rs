//! `name=value` terms, and where in an attr their bits go.

use std::fmt;

use anyhow::Result;

use crate::error::usage;
use crate::model::record::Attr;
use crate::text::list;

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
}

/// A value may hold spaces, so one ends a term only before another `name=`.
fn term_len(text: &str) -> usize {
    let mut quoted = false;
    let ends = |&(at, letter): &(usize, char)| {
        quoted ^= letter == '\'';
        let is_before_term = || {
            let next = text[at + 1..].split(list::is_separator).next().unwrap_or_default();
            next.find('=').is_some_and(|equals| equals > 0)
        };
        !quoted
            && (matches!(letter, ',' | '\n') || letter.is_ascii_whitespace() && is_before_term())
    };
    text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
}

impl<'a> Term<'a> {
    /// Reads `event=0x3c,edge,name='a,b'`.
    pub fn list(text: &'a str) -> Result<Vec<Self>> {
        if text.trim().is_empty() {
            return Ok(Vec::new());
        }
        let terms = list::split(text, |rest| Ok(term_len(rest)));
        let terms = terms.map_err(|why| usage(format!("bad terms '{text}': {why}")))?;
        let term = |term: &'a str| {
            let (name, value) = term.split_once('=').map_or((term, None), |(n, v)| (n, Some(v)));
            let value = value.map(|value| value.trim().trim_matches('\''));
            if name.trim().is_empty() || value == Some("") {
                return Err(usage(format!("'{text}' has a term without a name or a value")));
            }
            Ok(Self { name: name.trim(), value })
        };
        terms.into_iter().map(term).collect()
    }

    /// The name of an event that it may stand for: `cycles`, or `event=cycles`.
    pub fn word(&self) -> Option<&'a str> {
        match self.value {
            None => Some(self.name),
            Some(value) => (self.name == "event" && number(value).is_none()).then_some(value),
        }
    }

    /// A term without a value is 1.
    pub fn number(&self) -> Result<u64> {
        let value = self.value.map_or(Some(1), number);
        value.ok_or_else(|| usage(format!("the term '{self}' needs a number of up to 64 bits")))
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.ok_or_else(|| usage(format!("the term '{}' needs a value", self.name)))
    }
}

impl fmt::Display for Term<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)?;
        self.value.map_or(Ok(()), |value| write!(formatter, "={value}"))
    }
}

/// The field of the attr that is named `config`, `config1` and so on.
pub fn config_word<'a>(attr: &'a mut Attr, name: &str) -> Option<&'a mut u64> {
    Some(match name {
        "config" => &mut attr.config,
        "config1" => &mut attr.config1,
        "config2" => &mut attr.config2,
        "config3" => &mut attr.config3,
        "config4" => &mut attr.config4,
        _ => return None,
    })
}

/// A file of a PMU's `format` folder, such as `config:0-7,32-35`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TermFormat {
    text: String,
    mask: u64,
}

impl TermFormat {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (word, ranges) = text.split_once(':')?;
        config_word(&mut Attr::default(), word)?;
        let bits = crate::sys::cpus::parse_list(ranges).ok()?;
        let mask = bits.iter().try_fold(0, |mask, &bit| Some(mask | 1_u64.checked_shl(bit)?))?;
        (mask != 0).then(|| Self { text: text.into(), mask })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn max(&self) -> u64 {
        u64::MAX >> self.mask.count_zeros()
    }

    /// Spreads the value's bits, lowest first, over the format's.
    pub(super) fn store(&self, value: u64, attr: &mut Attr) {
        let places = (0..64).filter(|place| self.mask >> place & 1 != 0);
        let bits =
            places.enumerate().fold(0, |bits, (bit, place)| bits | (value >> bit & 1) << place);
        if let Some(word) = self.text.split(':').next().and_then(|name| config_word(attr, name)) {
            *word = *word & !self.mask | bits;
        }
    }
}
