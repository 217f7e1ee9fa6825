//! The events whose numbers are the same on every machine: hardware, software, cache and raw.

use super::{breakpoint, modifiers};
use crate::model::record::Attr;
use crate::model::record::attr::kind;

/// Each table is indexed by the kernel's number. The first spelling is the one that is shown.
type Spellings = &'static [&'static [&'static str]];

const HARDWARE: Spellings = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

const SOFTWARE: Spellings = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

const CACHES: Spellings = &[
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];

/// The singular, the plural, and other spellings.
const OPERATIONS: Spellings = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];

const RESULTS: Spellings = &[&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// On a machine with several kinds of core, `config` holds the PMU's type from this bit up.
pub const PMU_TYPE_SHIFT: u32 = 32;

/// A named event that needs no PMU description.
pub struct Generic {
    pub name: String,
    pub other_names: &'static [&'static str],
    pub attr: Attr,
}

fn attr(kind: u32, config: u64) -> Attr {
    Attr { kind, config, ..Attr::default() }
}

/// Nothing writes to code, and neither branches nor code translations are prefetched.
fn cache_has(cache: usize, operation: usize) -> bool {
    !matches!((CACHES[cache][0], operation), ("L1-icache", 1) | ("iTLB" | "branch", 1 | 2))
}

/// Takes one of the table's spellings, and the dash after it, off the front of `text`.
fn take_word(table: Spellings, text: &mut &str) -> Option<usize> {
    let (number, rest) = table.iter().enumerate().find_map(|(number, spellings)| {
        let rest = spellings.iter().find_map(|word| {
            let (front, rest) = text.split_at_checked(word.len())?;
            let rest = if rest.is_empty() { rest } else { rest.strip_prefix('-')? };
            front.eq_ignore_ascii_case(word).then_some(rest)
        })?;
        Some((number, rest))
    })?;
    *text = rest;
    Some(number)
}

fn cache_config(mut name: &str) -> Option<u64> {
    let cache = take_word(CACHES, &mut name)?;
    let early_result = take_word(RESULTS, &mut name);
    let operation = take_word(OPERATIONS, &mut name).unwrap_or(0);
    let result = early_result.or_else(|| take_word(RESULTS, &mut name)).unwrap_or(0);
    let config = cache | operation << 8 | result << 16;
    (name.is_empty() && cache_has(cache, operation)).then_some(config as u64)
}

fn cache_name(config: u64) -> Option<String> {
    let [cache, operation, result, ..] = config.to_le_bytes().map(usize::from);
    let (cache, operation) = (CACHES.get(cache)?[0], OPERATIONS.get(operation)?);
    match result {
        0 => Some(format!("{cache}-{}", operation[1])),
        1 => Some(format!("{cache}-{}-misses", operation[0])),
        _ => None,
    }
}

/// The number in `r01c4` or `r0x1c4`.
pub(super) fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?.trim_start_matches("0x");
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// The attr for a hardware, software, cache or raw event's name.
pub(super) fn find(name: &str) -> Option<Attr> {
    let within = |kind, table: Spellings| {
        let has = |words: &&[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(name));
        Some(attr(kind, table.iter().position(has)? as u64))
    };
    within(kind::HARDWARE, HARDWARE)
        .or_else(|| within(kind::SOFTWARE, SOFTWARE))
        .or_else(|| Some(attr(kind::HW_CACHE, cache_config(name)?)))
        .or_else(|| Some(attr(kind::RAW, raw_config(name)?)))
}

/// Every software, hardware and cache event, whether or not this machine counts it.
pub fn all() -> Vec<Generic> {
    let tables = [(kind::SOFTWARE, SOFTWARE), (kind::HARDWARE, HARDWARE)];
    let named = tables.into_iter().flat_map(|(kind, table)| {
        table.iter().zip(0..).map(move |(names, config)| Generic {
            name: names[0].into(),
            other_names: &names[1..],
            attr: attr(kind, config),
        })
    });
    let caches = (0..CACHES.len())
        .flat_map(|cache| (0..OPERATIONS.len()).map(move |operation| (cache, operation)))
        .filter(|&(cache, operation)| cache_has(cache, operation))
        .flat_map(|(cache, operation)| [0, 1 << 16].map(|result| cache | operation << 8 | result))
        .filter_map(|config| {
            let attr = attr(kind::HW_CACHE, config as u64);
            Some(Generic { name: cache_name(attr.config)?, other_names: &[], attr })
        });
    named.chain(caches).collect()
}

/// A name for an event that has only its attr: `cycles:u`, `cpu-clock`, `r1c4`, `mem:0x1000:w`.
/// One whose numbers mean nothing without its machine is `TYPE:CONFIG`, as in `2:0x13c`.
pub fn attr_name(attr: &Attr) -> String {
    let listed = |table: Spellings, config| Some(table.get(config as usize)?[0].to_owned());
    let generic = attr.config & ((1 << PMU_TYPE_SHIFT) - 1);
    let name = match attr.kind {
        kind::HARDWARE => listed(HARDWARE, generic),
        kind::SOFTWARE => listed(SOFTWARE, attr.config),
        kind::HW_CACHE => cache_name(generic),
        kind::RAW => Some(format!("r{:x}", attr.config)),
        kind::BREAKPOINT => Some(breakpoint::name(attr)),
        _ => None,
    };
    let name = name.unwrap_or_else(|| format!("{}:{:#x}", attr.kind, attr.config));
    match modifiers::of(attr) {
        letters if letters.is_empty() => name,
        letters => format!("{name}:{letters}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_gives_its_attr_and_back() {
        for event in all() {
            assert_eq!(find(&event.name).as_ref(), Some(&event.attr), "{}", event.name);
            assert_eq!(attr_name(&event.attr), event.name);
        }
    }

    #[test]
    fn cache_events_have_many_spellings() {
        for name in ["L1-dcache-store-misses", "l1d-write-miss", "L1-data-misses-stores"] {
            assert_eq!(find(name), Some(attr(kind::HW_CACHE, 0x10100)), "{name}");
        }
        assert_eq!(find("branch-misses"), Some(attr(kind::HARDWARE, 5)));
        assert_eq!(find("iTLB-stores"), None);
        assert_eq!(find("LLC-loadsx"), None);
    }
}
