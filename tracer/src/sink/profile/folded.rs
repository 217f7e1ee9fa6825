//! Folded stacks: `comm;root;...;leaf weight`, one line for each distinct stack.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::Profile;
use crate::sink::print::escape::is_unsafe;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let label = |function: &super::Function| {
        let mut label = Vec::new();
        escape(function.name.as_bytes(), &mut label);
        label
    };
    let labels: Vec<Vec<u8>> = profile.frames.iter().map(label).collect();
    let mut lines = BTreeMap::<Vec<&[u8]>, u128>::new();
    for stack in profile.stacks.iter().filter(|stack| stack.weight > 0) {
        *lines
            .entry(stack.frames.iter().rev().map(|&at| &*labels[at as usize]).collect())
            .or_default() += stack.weight;
    }
    let mut lines: Vec<_> = lines.into_iter().collect();
    fn bytes<'a>(labels: &'a [&[u8]]) -> impl Iterator<Item = &'a u8> {
        labels.iter().flat_map(|label| b";".iter().chain(*label))
    }
    lines.sort_by(|(one, _), (other, _)| bytes(one).cmp(bytes(other)));
    lines.iter().try_for_each(|(labels, weight)| {
        out.write_all(&labels.join(&b';'))?;
        writeln!(out, " {weight}")
    })
}

/// The format has no quoting, so a name's `;` becomes `:`, as with perf's own script. So that a name
/// cannot make its line a comment, a leading `#` is escaped like all that could end a line or
/// steer a terminal.
fn escape(name: &[u8], out: &mut Vec<u8>) {
    let is_plain = |&byte: &u8| byte != b';' && (b' '..=b'~').contains(&byte);
    if name.iter().all(is_plain) && !name.starts_with(b"#") {
        return out.extend_from_slice(name);
    }
    for (at, letter) in String::from_utf8_lossy(name).char_indices() {
        let _ = match letter {
            ';' => write!(out, ":"),
            '#' if at == 0 => write!(out, "\\#"),
            _ if is_unsafe(letter) => write!(out, "{}", letter.escape_default()),
            _ => write!(out, "{letter}"),
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_frame_of_one_line() {
        let mut out = Vec::new();
        super::escape(b"#a;b\n\x1b[0m \xff\xc3\xa9#", &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), "\\#a:b\\n\\u{1b}[0m \u{fffd}é#");
        let mut out = Vec::new();
        super::escape("a\u{2028}b\u{202e}".as_bytes(), &mut out);
        assert_eq!(out, br"a\u{2028}b\u{202e}");
    }
}
