//! The values of the flags that take lists.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::query::Selection;
use crate::sys::{cpus, users};
use crate::text::list;

/// The items of one use of a flag.
#[derive(Clone)]
pub struct List<T>(Vec<T>);

/// The items of every use.
pub fn all<T: Clone>(lists: &[List<T>]) -> Vec<T> {
    lists.iter().flat_map(|list| list.0.clone()).collect()
}

pub fn ids(text: &str) -> Result<List<u32>, String> {
    let id = |word: &str| {
        let id = word.parse().ok().filter(|&id| i32::try_from(id).is_ok());
        id.ok_or_else(|| format!("{word:?} is not an id from 0 to {}", i32::MAX))
    };
    list::words(text)?.into_iter().map(id).collect::<Result<_, _>>().map(List)
}

pub fn cpus(text: &str) -> Result<List<u32>, String> {
    let cpus = cpus::parse_list(text)?;
    if cpus.is_empty() { Err(list::EMPTY.into()) } else { Ok(List(cpus)) }
}

/// A user's name may hold spaces, so they part names only where there is no such user.
pub fn uids(text: &str) -> Result<List<u32>, String> {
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
    Ok(List(uids))
}

pub fn comms() -> impl TypedValueParser<Value = List<Vec<u8>>> {
    OsStringValueParser::new().try_map(|text: OsString| {
        let text = text.into_vec();
        let mut names: Vec<_> = list::names(&text)?.into_iter().map(<[u8]>::to_vec).collect();
        // A task's name may itself end in a space or hold a newline.
        if !text.contains(&b',') && !names.contains(&text) && text.len() <= Selection::MAX_COMM {
            names.push(text);
        }
        Ok::<_, &str>(List(names))
    })
}
