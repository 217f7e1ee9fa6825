//! The values of flags and of Python's keywords, as users type them.

use super::Selection;
use crate::model::record::{CallGraph, Engine};
use crate::sys::{cpus, users};
use crate::text::{list, units};

pub const MAX_RING: u64 = 1 << 30;
/// As in perf.
pub const DEFAULT_STACK_BYTES: u32 = 8192;
/// The most that the kernel takes.
const MAX_STACK_BYTES: u64 = 65528;

pub fn ids(text: &str) -> Result<Vec<u32>, String> {
    let id = |word: &str| {
        let id = word.parse().ok().filter(|&id| i32::try_from(id).is_ok());
        id.ok_or_else(|| format!("{word:?} is not an id from 0 to {}", i32::MAX))
    };
    list::words(text)?.into_iter().map(id).collect()
}

pub fn cpus(text: &str) -> Result<Vec<u32>, String> {
    let cpus = cpus::parse_list(text)?;
    if cpus.is_empty() { Err(list::EMPTY.into()) } else { Ok(cpus) }
}

/// A user's name may hold spaces, so they part names only where there is no such user.
pub fn uids(text: &str) -> Result<Vec<u32>, String> {
    let mut uids = Vec::new();
    for name in list::names(text.as_bytes())? {
        let name = String::from_utf8_lossy(name);
        match users::id(&name) {
            Ok(uid) => uids.push(uid),
            Err(_) => {
                for word in list::words(&name)? {
                    uids.push(users::id(word)?);
                }
            }
        }
    }
    Ok(uids)
}

pub fn comms(text: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let mut names = list::names(text)?;
    // A task's name may itself end in a space or hold a newline.
    if !text.contains(&b',') && !names.contains(&text) && text.len() <= Selection::MAX_COMM {
        names.push(text);
    }
    Ok(names.into_iter().map(<[u8]>::to_vec).collect())
}

/// `None` for `auto`.
pub fn engine(name: &str) -> Result<Option<Engine>, String> {
    let named = [Engine::Bpf, Engine::Perf].into_iter().find(|engine| engine.name() == name);
    if named.is_some() || name == "auto" {
        Ok(named)
    } else {
        Err("expected auto, bpf or perf".into())
    }
}

pub fn ring_size(text: &str) -> Result<u64, String> {
    let size = units::size(text, rustix::param::page_size() as u64)?;
    if size > MAX_RING {
        Err(format!("a ring is at most {}", units::show_size(MAX_RING)))
    } else {
        Ok(size)
    }
}

pub fn call_graph(text: &str) -> Result<CallGraph, String> {
    match text.split_once(',') {
        None if text == "fp" => Ok(CallGraph::Fp),
        None if text == "dwarf" => Ok(CallGraph::Dwarf { stack: DEFAULT_STACK_BYTES }),
        Some(("dwarf", size)) => match units::size(size.trim(), 1)?.next_multiple_of(8) {
            stack @ ..=MAX_STACK_BYTES => Ok(CallGraph::Dwarf { stack: stack as u32 }),
            _ => Err(format!("the kernel copies at most {MAX_STACK_BYTES} bytes of stack")),
        },
        _ => Err("expected fp, dwarf or dwarf,SIZE".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_graphs() {
        assert_eq!(call_graph("dwarf,16k"), Ok(CallGraph::Dwarf { stack: 16384 }));
        assert_eq!(call_graph("dwarf,1001"), Ok(CallGraph::Dwarf { stack: 1008 }));
        for bad in ["lbr", "fp,8", "dwarf,", "dwarf,0", "dwarf,64k"] {
            assert!(call_graph(bad).is_err(), "{bad}");
        }
    }
}
