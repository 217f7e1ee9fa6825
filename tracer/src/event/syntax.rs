//! Takes an `-e` list apart. Nothing here looks at the machine.

use anyhow::Result;

use super::modifiers;
use crate::error::usage;
use crate::text::list;

/// The longest `-e` list, in bytes.
const MAX_LIST: usize = 1 << 17;

const PROBE_PREFIXES: [&str; 5] = ["uprobe:", "uretprobe:", "usdt:", "kprobe:", "kretprobe:"];
/// These name no event, but their slashes are a path's too.
const SPAN_PREFIXES: [&str; 3] = ["uspan:", "kspan:", "span:"];

/// One item of a list.
#[derive(Debug, PartialEq, Eq)]
pub enum ListItem<'a> {
    Event(&'a str),
    Group { members: Vec<&'a str>, modifiers: &'a str },
}

/// `head/terms/modifiers` or `head:modifiers`, for an event that is no probe and no breakpoint.
#[derive(Debug, PartialEq, Eq)]
pub struct Parts<'a> {
    pub head: &'a str,
    pub terms: Option<&'a str>,
    pub modifiers: &'a str,
}

impl<'a> Parts<'a> {
    pub fn of(event: &'a str) -> Self {
        let slashes = event.split_once('/').and_then(|(head, rest)| {
            let (terms, tail) = rest.rsplit_once('/')?;
            Some(Self { head, terms: Some(terms), modifiers: tail.trim_start_matches(':') })
        });
        slashes.unwrap_or_else(|| match event.rsplit_once(':') {
            Some((head, modifiers)) if head.contains(':') || modifiers::are_letters(modifiers) => {
                Self { head, terms: None, modifiers }
            }
            _ => Self { head: event, terms: None, modifiers: "" },
        })
    }
}

pub fn is_probe(event: &str) -> bool {
    PROBE_PREFIXES.iter().any(|prefix| event.starts_with(prefix))
}

/// An event's text with more modifiers after those that it has.
pub fn with_modifiers(event: &str, more: &str) -> String {
    let parts = Parts::of(event);
    if more.is_empty() || is_probe(event) {
        event.into()
    } else if parts.terms.is_some() || !parts.modifiers.is_empty() {
        format!("{event}{more}")
    } else {
        format!("{event}:{more}")
    }
}

/// The length of the event that `text` starts with.
fn event_len(text: &str) -> Result<usize, &'static str> {
    if is_probe(text) || SPAN_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
        // A space before the function is part of the binary's path.
        let function = text.match_indices(':').nth(1).map_or(text.len(), |(at, _)| at);
        let in_path = |at| text.starts_with('u') && at < function;
        // The name of a function may have any letter within its brackets, but for an operator's.
        let mut depth = 0_u32;
        let ends = |&(at, letter): &(usize, char)| {
            let is_operator =
                || text[..at].trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
            match letter {
                '<' | '(' | '[' | '{' if !in_path(at) && (letter != '<' || !is_operator()) => {
                    depth += 1
                }
                '>' | ')' | ']' | '}' if depth > 0 => depth -= 1,
                ' ' => return depth == 0 && !in_path(at) && !text[..at].ends_with("operator"),
                _ => return depth == 0 && (letter == '}' || list::is_separator(letter)),
            }
            false
        };
        return Ok(text.char_indices().find(ends).map_or(text.len(), |(at, _)| at));
    }
    let (mut in_terms, mut quoted) = (false, false);
    for (at, letter) in text.char_indices() {
        let is_length =
            || text.starts_with("mem:") && text[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        match letter {
            '\'' if in_terms => quoted = !quoted,
            '/' if !quoted && !is_length() => in_terms = !in_terms,
            _ if in_terms => {}
            _ if matches!(letter, '{' | '}') || list::is_separator(letter) => return Ok(at),
            _ => {}
        }
    }
    if in_terms { Err("its terms lack the closing '/'") } else { Ok(text.len()) }
}

/// Where the `{` and the `}` are, if `text` starts with a group. What stands before the `{` is the
/// group's name, which means nothing.
fn braces(text: &str) -> Result<Option<(usize, usize)>, &'static str> {
    let open = event_len(text)?;
    match text[open..].chars().next() {
        Some('{') => {}
        Some('}') => return Err("a '}' closes no group"),
        _ => return Ok(None),
    }
    let mut at = open;
    loop {
        at += 1 + event_len(&text[at + 1..])?;
        match text[at..].chars().next() {
            Some('}') => return Ok(Some((open, at))),
            Some('{') => return Err("a group cannot hold a group"),
            Some(_) => {}
            None => return Err("a group lacks its '}'"),
        }
    }
}

fn item_len(text: &str) -> Result<usize, &'static str> {
    let Some((_, close)) = braces(text)? else { return event_len(text) };
    let tail = &text[close + 1..];
    let tail = Some(tail.trim_ascii_start()).filter(|it| it.starts_with(':')).unwrap_or(tail);
    Ok(text.len() - tail.len() + tail.find(list::is_separator).unwrap_or(tail.len()))
}

fn item(text: &str) -> Result<ListItem<'_>, &'static str> {
    let Some((open, close)) = braces(text)? else { return Ok(ListItem::Event(text)) };
    let modifiers = match text[close + 1..].trim() {
        "" => "",
        tail => tail.strip_prefix(':').ok_or("only ':' and modifiers can follow a group")?,
    };
    Ok(ListItem::Group { members: list::split(&text[open + 1..close], event_len)?, modifiers })
}

pub fn items(list: &str) -> Result<Vec<ListItem<'_>>> {
    let items = split_items(list)?.into_iter().map(item);
    items.collect::<Result<_, _>>().map_err(|why| bad_list(list, why))
}

/// The text of each event and of each group.
pub fn split_items(list: &str) -> Result<Vec<&str>> {
    if list.len() > MAX_LIST {
        return Err(usage(format!("an event list can have at most {MAX_LIST} bytes")));
    }
    list::split(list, item_len).map_err(|why| bad_list(list, why))
}

fn bad_list(list: &str, why: &str) -> anyhow::Error {
    usage(format!("bad event list '{list}': {why}"))
}

/// The events of an `-e` list, globs unexpanded. A group gives its members, each with the group's
/// modifiers after its own.
pub fn split_list(list: &str) -> Result<Vec<String>> {
    let flatten = |item| match item {
        ListItem::Event(event) => vec![event.to_owned()],
        ListItem::Group { members, modifiers } => {
            members.iter().map(|member| with_modifiers(member, modifiers)).collect()
        }
    };
    Ok(items(list)?.into_iter().flat_map(flatten).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_split_only_between_events() {
        let list = "sched:*, cpu/event=1,name='a/b,c'/u,g{cs,faults:k,msr/tsc/}:u,\
                    uprobe:/bin/x:f,mem:0x10/8:w,mem:16/name=x,period=2/";
        let expected = [
            "sched:*",
            "cpu/event=1,name='a/b,c'/u",
            "cs:u",
            "faults:ku",
            "msr/tsc/u",
            "uprobe:/bin/x:f",
            "mem:0x10/8:w",
            "mem:16/name=x,period=2/",
        ];
        assert_eq!(split_list(list).unwrap(), expected);
    }

    #[test]
    fn spaces_split_only_between_events() {
        let list = "cs faults\n{a b,} :u cpu/event=1, umask=2/ uprobe:/my bin/x:f kprobe:g cs,\n";
        let expected = [
            "cs",
            "faults",
            "a:u",
            "b:u",
            "cpu/event=1, umask=2/",
            "uprobe:/my bin/x:f",
            "kprobe:g",
            "cs",
        ];
        assert_eq!(split_list(list).unwrap(), expected);
    }

    #[test]
    fn broken_lists_are_bad_usage() {
        for bad in ["", "a,,", ",a", "{a", "a}", "{}", "{a,{b}}", "{a}u", "cpu/event=1"] {
            assert!(split_list(bad).unwrap_err().is::<crate::error::Usage>(), "{bad}");
        }
    }
}
