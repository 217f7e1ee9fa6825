//! Text from traced programs. In neither style of output can it end a line or steer a terminal.

use super::buffer::Buffer;

/// Controls, line separators, and the marks that reorder what a terminal shows.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[inline]
fn is_plain(text: &[u8]) -> bool {
    // With no early exit, this compiles to vector instructions.
    text.iter().fold(true, |plain, &byte| {
        plain & (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
    })
}

/// Writes a JSON string. Returns false if it had to replace bytes that are not UTF-8.
#[inline]
pub fn json(text: &[u8], out: &mut Buffer) -> bool {
    if !is_plain(text) {
        return json_escaped(text, out);
    }
    out.push(b"\"");
    out.push(text);
    out.push(b"\"");
    true
}

fn json_escaped(text: &[u8], out: &mut Buffer) -> bool {
    let mut exact = true;
    out.push(b"\"");
    for chunk in text.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' => out.push(b"\\\""),
                _ => character(c, out, |c, out| write!(out, "\\u{c:04x}")),
            }
        }
        if !chunk.invalid().is_empty() {
            out.push("\u{fffd}".as_bytes());
            exact = false;
        }
    }
    out.push(b"\"");
    exact
}

/// Writes text for a person to read, from which the original bytes can be told.
pub fn text(text: &[u8], out: &mut Buffer) {
    if is_plain(text) {
        return out.push(text);
    }
    for chunk in text.utf8_chunks() {
        for c in chunk.valid().chars() {
            character(c, out, |c, out| match c {
                ..0x80 => write!(out, "\\x{c:02x}"),
                _ => write!(out, "\\u{c:04x}"),
            });
        }
        chunk.invalid().iter().for_each(|byte| write!(out, "\\x{byte:02x}"));
    }
}

/// The same, between quotation marks.
pub fn quoted(whole: &[u8], out: &mut Buffer) {
    for (at, part) in whole.split(|&byte| byte == b'"').enumerate() {
        out.push(if at == 0 { b"\"" } else { b"\\\"" });
        text(part, out);
    }
    out.push(b"\"");
}

fn character(c: char, out: &mut Buffer, by_number: impl Fn(u32, &mut Buffer)) {
    match c {
        '\\' => out.push(b"\\\\"),
        '\n' => out.push(b"\\n"),
        '\t' => out.push(b"\\t"),
        _ if is_unsafe(c) => by_number(c.into(), out),
        _ => out.push(c.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn any_bytes_stay_text(start: String, end: Vec<u8>) {
            let bytes = [start.as_bytes(), &end].concat();
            let (mut as_json, mut as_text) = (Buffer::default(), Buffer::default());
            prop_assert_eq!(json(&bytes, &mut as_json), str::from_utf8(&bytes).is_ok());
            prop_assert_eq!(serde_json::from_slice::<String>(as_json.bytes())?, String::from_utf8_lossy(&bytes));
            text(&bytes, &mut as_text);
            for written in [as_json, as_text] {
                prop_assert!(!str::from_utf8(written.bytes())?.contains(is_unsafe));
            }
        }
    }
}
