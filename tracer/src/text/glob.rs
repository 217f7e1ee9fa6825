//! Shell patterns over bytes, in a form that the eBPF programs can run too.

/// One position of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// Any run of bytes.
    Star,
    /// One byte of a set, which has a bit for each.
    OneOf([u64; 4]),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Vec<Token>);

fn set(bytes: impl IntoIterator<Item = u8>) -> [u64; 4] {
    let mut set = [0; 4];
    for byte in bytes {
        set[usize::from(byte / 64)] |= 1 << (byte % 64);
    }
    set
}

/// Reads what follows a `[`. Gives the set and the rest, or `None` if the bracket never closes.
fn class(pattern: &[u8]) -> Option<([u64; 4], &[u8])> {
    let negated = pattern.first() == Some(&b'!');
    let mut rest = &pattern[usize::from(negated)..];
    let mut members = Vec::new();
    loop {
        // A `]` that comes first is a member.
        rest = match rest {
            [low, b'-', high, rest @ ..] if *high != b']' => {
                members.extend(*low..=*high);
                rest
            }
            [byte, rest @ ..] => {
                members.push(*byte);
                rest
            }
            [] => return None,
        };
        if let [b']', rest @ ..] = rest {
            return Some((set(members).map(|word| if negated { !word } else { word }), rest));
        }
    }
}

impl Glob {
    /// `*`, `?`, `[a-z]`, `[!a-z]`, and `\` to quote.
    pub fn new(mut pattern: &[u8]) -> Self {
        let mut tokens = Vec::new();
        while let [first, rest @ ..] = pattern {
            let literal = (set([*first]), rest);
            let (members, rest) = match (first, rest) {
                (b'*', _) => {
                    if tokens.last() != Some(&Token::Star) {
                        tokens.push(Token::Star);
                    }
                    pattern = rest;
                    continue;
                }
                (b'?', _) => ([u64::MAX; 4], rest),
                (b'[', _) => class(rest).unwrap_or(literal),
                (b'\\', [quoted, rest @ ..]) => (set([*quoted]), rest),
                _ => literal,
            };
            tokens.push(Token::OneOf(members));
            pattern = rest;
        }
        Self(tokens)
    }

    /// Matches exactly `text`.
    pub fn literal(text: &[u8]) -> Self {
        Self(text.iter().map(|&byte| Token::OneOf(set([byte]))).collect())
    }

    pub fn tokens(&self) -> &[Token] {
        &self.0
    }

    /// Its bytes, if it has no wildcard but for a last `*`, and whether it has that.
    pub fn as_prefix(&self) -> Option<(Vec<u8>, bool)> {
        let plain = self.0.strip_suffix(&[Token::Star]);
        let byte = |token: &Token| (1..=u8::MAX).find(|&byte| *token == Token::OneOf(set([byte])));
        Some((plain.unwrap_or(&self.0).iter().map(byte).collect::<Option<_>>()?, plain.is_some()))
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let (mut token, mut at) = (0, 0);
        // Where to go on if the last star has to take one more byte.
        let mut retry = None;
        loop {
            match (self.0.get(token), text.get(at)) {
                (Some(Token::Star), _) => {
                    token += 1;
                    retry = Some((token, at));
                }
                (Some(Token::OneOf(set)), Some(byte))
                    if set[usize::from(byte / 64)] >> (byte % 64) & 1 != 0 =>
                {
                    (token, at) = (token + 1, at + 1);
                }
                (rest, None) => return rest.is_none(),
                _ => {
                    let Some((after_star, taken)) = retry else { return false };
                    (token, at) = (after_star, taken + 1);
                    retry = Some((token, at));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        for (pattern, text, expected) in [
            ("sched:*", "sched:sched_switch", true),
            ("*a*b", "aabab", true),
            ("*a*b", "aaba", false),
            ("a?c", "abc", true),
            ("a?c", "ac", false),
            ("[a-c]x", "bx", true),
            ("[!a-c]x", "bx", false),
            ("[]]", "]", true),
            ("[a", "[a", true),
            ("\\*", "a", false),
            ("", "", true),
        ] {
            assert_eq!(
                Glob::new(pattern.as_bytes()).matches(text.as_bytes()),
                expected,
                "{pattern}"
            );
        }
    }
}
