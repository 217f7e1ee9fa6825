//! Lists as people type them, and as `pgrep` and `ps` print them.
//!
//! Items are parted by a comma, by white space, or by both, and a comma may follow the last. A list
//! with no item is an error: to a selection it would mean everything.

use std::ops::Range;

pub const EMPTY: &str = "the list is empty";
const MISSING: &str = "an item is missing before a comma";

/// Where the items lie. `item_len` gives the length of the one that starts at an offset, and so
/// decides which commas and spaces belong to it.
fn places(
    text: &[u8],
    mut item_len: impl FnMut(usize) -> Result<usize, &'static str>,
) -> Result<Vec<Range<usize>>, &'static str> {
    let after_space = |at: usize| text.len() - text[at..].trim_ascii_start().len();
    let (mut places, mut at) = (Vec::new(), after_space(0));
    while at < text.len() {
        let len = text[at..at + item_len(at)?].trim_ascii_end().len();
        if len == 0 {
            return Err(MISSING);
        }
        places.push(at..at + len);
        at = after_space(at + len);
        at = after_space(at + usize::from(text.get(at) == Some(&b',')));
    }
    if places.is_empty() { Err(EMPTY) } else { Ok(places) }
}

/// For items with a syntax of their own. `item_len` measures the one that its text starts with.
pub fn split(
    text: &str,
    item_len: impl Fn(&str) -> Result<usize, &'static str>,
) -> Result<Vec<&str>, &'static str> {
    let places = places(text.as_bytes(), |at| item_len(&text[at..]))?;
    Ok(places.into_iter().map(|place| &text[place]).collect())
}

pub fn is_separator(letter: char) -> bool {
    letter == ',' || letter.is_ascii_whitespace()
}

/// For items that hold no space.
pub fn words(text: &str) -> Result<Vec<&str>, &'static str> {
    split(text, |rest| Ok(rest.find(is_separator).unwrap_or(rest.len())))
}

/// For words that may have spaces around one of `joints`, as in `0 - 3`. They keep those spaces.
pub fn ranges<'a>(text: &'a str, joints: &[char]) -> Result<Vec<&'a str>, &'static str> {
    split(text, |rest| {
        let is_joined = |at: usize| {
            !rest[at..].starts_with(',')
                && (rest[..at].trim_ascii_end().ends_with(joints)
                    || rest[at..].trim_ascii_start().starts_with(joints))
        };
        let mut ends = rest.match_indices(is_separator).map(|(at, _)| at);
        Ok(ends.find(|&at| !is_joined(at)).unwrap_or(rest.len()))
    })
}

/// For items that may hold spaces, so that only commas and newlines part them.
pub fn names(text: &[u8]) -> Result<Vec<&[u8]>, &'static str> {
    let len = |at| Ok(memchr::memchr2(b',', b'\n', &text[at..]).unwrap_or(text.len() - at));
    Ok(places(text, len)?.into_iter().map(|place| &text[place]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators() {
        for text in ["1,2", "1 2", "1\n2\n", " 1 , 2 ", "1,2,", "1,\r\n\t2,\n"] {
            assert_eq!(words(text), Ok(vec!["1", "2"]), "{text:?}");
        }
        assert_eq!(ranges("0 - 3 5,7- 8", &['-']), Ok(vec!["0 - 3", "5", "7- 8"]));
        assert_eq!(
            names(b"Web Content , b\r\n\xff,").unwrap(),
            [&b"Web Content"[..], b"b", b"\xff"]
        );
    }

    #[test]
    fn nothing_is_no_item() {
        assert_eq!(["", " \n"].map(words), [Err(EMPTY), Err(EMPTY)]);
        for text in [",", ",1", "1,,2", "1, ,"] {
            assert_eq!(words(text), Err(MISSING), "{text:?}");
        }
    }
}
