//! Hardware breakpoints: `mem:ADDRESS[/LENGTH][:ACCESS]`.

use anyhow::Result;

use super::pmu::number;
use super::syntax::Parts;
use crate::error::usage;
use crate::model::record::Attr;
use crate::model::record::attr::kind;

const READ_WRITE: u32 = 3;
const EXECUTE: u32 = 4;
const ACCESSES: [(char, u32); 3] = [('r', 1), ('w', 2), ('x', EXECUTE)];

/// What the kernel wants as the length of an instruction.
const CODE_LENGTH: u64 = if cfg!(target_arch = "aarch64") { 4 } else { 8 };

/// Takes `separator` and the word after it off the front of `text`, if `read` accepts that word.
fn take<T>(text: &mut &str, separator: char, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    let rest = text.strip_prefix(separator)?;
    let (word, rest) = rest.split_at(rest.find(['/', ':']).unwrap_or(rest.len()));
    let value = read(word)?;
    *text = rest;
    Some(value)
}

fn access(word: &str) -> Option<u32> {
    let bit = |letter| ACCESSES.iter().find(|access| access.0 == letter).map(|access| access.1);
    word.chars().try_fold(0, |bits, letter| Some(bits | bit(letter)?)).filter(|&bits| bits != 0)
}

/// Reads what follows `mem`. Gives the attr, and the terms and modifiers that remain.
pub fn parse(mut text: &str) -> Result<(Attr, Parts<'_>)> {
    let bad = || usage("a breakpoint is mem:ADDRESS[/LENGTH][:ACCESS], as in mem:0x1000/8:rw");
    let address = take(&mut text, ':', number).ok_or_else(bad)?;
    let length = take(&mut text, '/', number);
    let bp_type = take(&mut text, ':', access).unwrap_or(READ_WRITE);
    let rest = Parts::of(text);
    if !rest.head.is_empty() {
        return Err(bad());
    }
    let attr = Attr {
        kind: kind::BREAKPOINT,
        bp_type,
        config1: address,
        config2: length.unwrap_or(if bp_type == EXECUTE { CODE_LENGTH } else { 4 }),
        ..Attr::default()
    };
    Ok((attr, rest))
}

pub fn name(attr: &Attr) -> String {
    let accesses = ACCESSES.iter().filter(|(_, bit)| attr.bp_type & bit != 0);
    format!("mem:{:#x}:{}", attr.config1, accesses.map(|(letter, _)| letter).collect::<String>())
}
