//! C's tokens, as far as print formats use them.

use super::Problem;

/// Literals are kept as they were written, less their quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Name(&'a str),
    Number(&'a str),
    Char(&'a str),
    String(&'a str),
    Mark(&'a str),
}

pub fn tokens(mut text: &str) -> Result<Vec<Token<'_>>, Problem> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_ascii_start();
        let Some(first) = text.chars().next() else { return Ok(tokens) };
        let word = || {
            &text[..text
                .bytes()
                .take_while(|&byte| byte == b'_' || byte.is_ascii_alphanumeric())
                .count()]
        };
        let (token, len) = match first {
            '"' | '\'' => {
                let inside = quoted(text).ok_or("a quote is not closed")?;
                (
                    if first == '"' { Token::String(inside) } else { Token::Char(inside) },
                    inside.len() + 2,
                )
            }
            '0'..='9' => (Token::Number(word()), word().len()),
            'a'..='z' | 'A'..='Z' | '_' => (Token::Name(word()), word().len()),
            _ => {
                let len = if matches!(
                    text.get(..2),
                    Some("->" | "<<" | ">>" | "<=" | ">=" | "==" | "!=" | "&&" | "||")
                ) {
                    2
                } else {
                    first.len_utf8()
                };
                (Token::Mark(&text[..len]), len)
            }
        };
        tokens.push(token);
        text = &text[len..];
    }
}

/// What lies between the quote that `text` starts with and its partner.
pub fn quoted(text: &str) -> Option<&str> {
    let (&quote, rest) = text.as_bytes().split_first()?;
    let mut escaped = false;
    let len = rest.iter().position(|&byte| {
        let ends = byte == quote && !escaped;
        escaped = byte == b'\\' && !escaped;
        ends
    })?;
    text.get(1..=len).or(Some(""))
}

pub fn unescape(literal: &str, out: &mut Vec<u8>) {
    let mut bytes = literal.bytes().peekable();
    while let Some(byte) = bytes.next() {
        if byte != b'\\' {
            out.push(byte);
            continue;
        }
        let escape = bytes.next().unwrap_or(b'\\');
        let mut number = |radix: u8, mut value: u8| {
            for _ in 0..2 {
                let Some(digit) =
                    bytes.peek().and_then(|&byte| char::from(byte).to_digit(radix.into()))
                else {
                    break;
                };
                value = value.wrapping_mul(radix).wrapping_add(digit as u8);
                bytes.next();
            }
            value
        };
        out.push(match escape {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'x' => number(16, 0),
            b'0'..=b'7' => number(8, escape - b'0'),
            _ => escape,
        });
    }
}

/// The first token that is in no brackets and that `wanted` accepts. A bracket that closes
/// nothing is such a token too.
pub fn find_outside(tokens: &[Token<'_>], wanted: impl Fn(&str) -> bool) -> Option<usize> {
    let mut depth = 0_usize;
    tokens.iter().position(|token| {
        let Token::Mark(mark) = *token else { return false };
        let found = depth == 0 && wanted(mark);
        match mark {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        found
    })
}

/// The runs between separators that are in no brackets. A last run that is empty is dropped.
pub fn split<'t, 'a>(mut tokens: &'t [Token<'a>], separator: &str) -> Vec<&'t [Token<'a>]> {
    let mut runs = Vec::new();
    while !tokens.is_empty() {
        let end = find_outside(tokens, |mark| mark == separator).unwrap_or(tokens.len());
        runs.push(&tokens[..end]);
        tokens = tokens.get(end + 1..).unwrap_or_default();
    }
    runs
}
