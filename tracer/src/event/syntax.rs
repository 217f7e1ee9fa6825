//! Takes an `-e` list apart. Nothing here looks at the machine.

use anyhow::Result;

use super::modifiers;
use crate::error::usage;

/// The longest `-e` list, in bytes.
const MAX_LIST: usize = 1 << 17;

const PROBE_PREFIXES: [&str; 4] = ["uprobe:", "uretprobe:", "kprobe:", "kretprobe:"];

/// What stands between two commas of a list.
#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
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
    if is_probe(text) {
        return Ok(text.find([',', '}']).unwrap_or(text.len()));
    }
    let (mut in_terms, mut quoted) = (false, false);
    for (at, letter) in text.char_indices() {
        let is_length =
            || text.starts_with("mem:") && text[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        match letter {
            '\'' if in_terms => quoted = !quoted,
            '/' if !quoted && !is_length() => in_terms = !in_terms,
            ',' | '{' | '}' if !in_terms => return Ok(at),
            _ => {}
        }
    }
    if in_terms { Err("its terms lack the closing '/'") } else { Ok(text.len()) }
}

fn take_event<'a>(rest: &mut &'a str) -> Result<&'a str, &'static str> {
    let text = rest.trim_start();
    let (event, after) = text.split_at(event_len(text)?);
    *rest = after;
    Ok(event.trim_end())
}

fn named(event: &str) -> Result<&str, &'static str> {
    if event.is_empty() { Err("an event's name is missing") } else { Ok(event) }
}

/// Reads a group from its `{` on.
fn take_group<'a>(rest: &mut &'a str) -> Result<Item<'a>, &'static str> {
    let mut members = Vec::new();
    loop {
        *rest = &rest[1..];
        let member = take_event(rest)?;
        match rest.chars().next() {
            Some(',') => members.push(named(member)?),
            Some('}') => break members.push(named(member)?),
            Some(_) => return Err("a group cannot hold a group"),
            None => return Err("a group lacks its '}'"),
        }
    }
    let (tail, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
    *rest = after;
    let modifiers = match tail[1..].trim() {
        "" => "",
        tail => tail.strip_prefix(':').ok_or("only ':' and modifiers can follow a group")?,
    };
    Ok(Item::Group { members, modifiers })
}

pub fn items(list: &str) -> Result<Vec<Item<'_>>> {
    if list.len() > MAX_LIST {
        return Err(usage(format!("an event list can have at most {MAX_LIST} bytes")));
    }
    let bad = |why| usage(format!("bad event list '{list}': {why}"));
    let (mut items, mut rest) = (Vec::new(), list);
    loop {
        let event = take_event(&mut rest).map_err(bad)?;
        // What stands before a `{` is the group's name, which means nothing.
        items.push(match rest.chars().next() {
            Some('{') => take_group(&mut rest).map_err(bad)?,
            Some('}') => return Err(bad("a '}' closes no group")),
            _ => Item::Event(named(event).map_err(bad)?),
        });
        match rest.strip_prefix(',') {
            Some(after) => rest = after,
            None => return Ok(items),
        }
    }
}

/// The events of an `-e` list, globs unexpanded. A group gives its members, each with the group's
/// modifiers after its own.
pub fn split_list(list: &str) -> Result<Vec<String>> {
    let flatten = |item| match item {
        Item::Event(event) => vec![event.to_owned()],
        Item::Group { members, modifiers } => {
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
    fn broken_lists_are_bad_usage() {
        for bad in ["", "a,", ",a", "{a", "a}", "{}", "{a,{b}}", "{a}u", "cpu/event=1"] {
            assert!(split_list(bad).unwrap_err().is::<crate::error::Usage>(), "{bad}");
        }
    }
}
