//! The letters after an event: `cycles:upp`.

use anyhow::Result;

use super::EventSpec;
use crate::error::usage;
use crate::model::record::Attr;
use crate::model::record::attr::{flag, sample};
use crate::sys::perf_event::{PerfEvent, Scope};

/// Naming any of a set leaves out the others of that set.
const MODES: [(char, u64); 3] =
    [('k', flag::EXCLUDE_KERNEL), ('u', flag::EXCLUDE_USER), ('h', flag::EXCLUDE_HV)];
const WORLDS: [(char, u64); 2] = [('H', flag::EXCLUDE_HOST), ('G', flag::EXCLUDE_GUEST)];

const LETTERS: &str = "ukhIGHpPSDWe";

pub fn are_letters(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| LETTERS.contains(letter))
}

fn set_precision(attr: &mut Attr, level: u64) {
    attr.flags = attr.flags & !flag::PRECISE_IP_MASK | level << flag::PRECISE_IP_SHIFT;
}

/// The highest `precise_ip` that the kernel accepts for this event.
fn best_precision(attr: &Attr) -> u64 {
    let mut trial = Attr { sample_period: attr.sample_period.max(1000), ..attr.clone() };
    trial.set(flag::DISABLED, true);
    let accepted = |&level: &u64| {
        set_precision(&mut trial, level);
        PerfEvent::open(&trial, Scope::Thread(0), None, None).is_ok()
    };
    (1..=3).rev().find(accepted).unwrap_or(0)
}

pub fn apply(letters: &str, spec: &mut EventSpec) -> Result<()> {
    if let Some(bad) = letters.chars().find(|&letter| !LETTERS.contains(letter)) {
        return Err(usage(format!("'{bad}' is not a modifier; the modifiers are {LETTERS}")));
    }
    let attr = &mut spec.attr;
    for set in [&MODES[..], &WORLDS] {
        if set.iter().any(|&(letter, _)| letters.contains(letter)) {
            set.iter().for_each(|&(letter, bit)| attr.set(bit, !letters.contains(letter)));
        }
    }
    attr.set(flag::EXCLUDE_IDLE, letters.contains('I'));
    attr.set(flag::PINNED, letters.contains('D'));
    attr.set(flag::EXCLUSIVE, letters.contains('e'));
    if letters.contains('S') {
        attr.sample_type |= sample::READ;
    }
    let precision = match letters.matches('p').count() as u64 {
        4.. => return Err(usage("the modifier 'p' can be given at most three times")),
        _ if letters.contains('P') => best_precision(attr),
        level => level,
    };
    set_precision(attr, precision);
    spec.weak_group = letters.contains('W');
    Ok(())
}

/// The modifiers that give this attr, in perf's order.
pub fn of(attr: &Attr) -> String {
    let named = |set: &[(char, u64)]| -> String {
        let kept = set.iter().filter(|&&(_, bit)| !attr.has(bit)).map(|&(letter, _)| letter);
        if set.iter().any(|&(_, bit)| attr.has(bit)) { kept.collect() } else { String::new() }
    };
    let precision = (attr.flags & flag::PRECISE_IP_MASK) >> flag::PRECISE_IP_SHIFT;
    // Most versions of perf leave out guests unasked, so only the opposite is worth a letter.
    let guest = if attr.has(flag::EXCLUDE_HOST) { named(&WORLDS) } else { String::new() };
    named(&MODES) + &"p".repeat(precision as usize) + &guest
}
