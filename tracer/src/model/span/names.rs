//! Which events are the two halves of a span, and what that span is called.

use crate::model::tracepoint::Format;

/// How the enters that are open at one time relate to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A thread is in one at a time.
    Syscall,
    /// They nest, and end on the CPU where they began.
    Interrupt,
    /// They nest within a thread.
    Call,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    /// The names of the enter, the exit and the span. `*` stands for the same text in each.
    patterns: [&'static str; 3],
    pub kind: Kind,
    /// The first of these fields that both halves have is equal in two that belong together.
    pub keys: &'static [&'static str],
}

const RULES: [Rule; 6] = [
    Rule {
        patterns: ["syscalls:sys_enter_*", "syscalls:sys_exit_*", "syscalls:*"],
        kind: Kind::Syscall,
        keys: &["__syscall_nr", "nr"],
    },
    Rule {
        patterns: ["raw_syscalls:sys_enter", "raw_syscalls:sys_exit", "raw_syscalls:syscall"],
        kind: Kind::Syscall,
        keys: &["id"],
    },
    Rule {
        patterns: ["irq:*_entry", "irq:*_exit", "irq:*"],
        kind: Kind::Interrupt,
        keys: &["vec", "irq", "tasklet"],
    },
    Rule {
        patterns: ["irq_vectors:*_entry", "irq_vectors:*_exit", "irq_vectors:*"],
        kind: Kind::Interrupt,
        keys: &["vector"],
    },
    Rule {
        patterns: ["uprobe:*", "uretprobe:*", "uspan:*"],
        kind: Kind::Call,
        keys: &["stack_depth", "sp"],
    },
    Rule { patterns: ["kprobe:*", "kretprobe:*", "kspan:*"], kind: Kind::Call, keys: &["sp"] },
];

impl Rule {
    pub fn key(&self, enter: &Format, exit: &Format) -> Option<&'static str> {
        self.keys.iter().copied().find(|key| enter.field(key).and(exit.field(key)).is_some())
    }
}

/// The names of two halves and of their span, each with the same modifiers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub enter: String,
    pub exit: String,
    pub span: String,
    pub(crate) rule: &'static Rule,
    /// What tells it from the other spans of its rule.
    pub(crate) stem: String,
}

impl Names {
    /// From the name of an enter or an exit.
    pub fn of_half(name: &str) -> Option<Self> {
        Self::find(name, 0).or_else(|| Self::find(name, 1))
    }

    /// From the name of an event that is known to be a span.
    pub fn of_span(name: &str) -> Option<Self> {
        Self::find(name, 2)
    }

    fn find(name: &str, role: usize) -> Option<Self> {
        RULES.iter().find_map(|rule| {
            // A probe's own name has colons and slashes, so its modifiers stay in its stem.
            let (bare, modifiers) =
                if rule.kind == Kind::Call { (name, "") } else { split_modifiers(name) };
            let stem = match rule.patterns[role].split_once('*') {
                Some((before, after)) => bare.strip_prefix(before)?.strip_suffix(after)?,
                None => bare.strip_prefix(rule.patterns[role]).filter(|rest| rest.is_empty())?,
            };
            let [enter, exit, span] =
                rule.patterns.map(|pattern| pattern.replace('*', stem) + modifiers);
            Some(Self { enter, exit, span, rule, stem: stem.into() })
        })
    }
}

/// Splits `system:name` from the `:u`, `/term/` or `@start` that follows it.
fn split_modifiers(name: &str) -> (&str, &str) {
    let start = name.find(':').map_or(0, |colon| colon + 1);
    name.split_at(name[start..].find([':', '/', '@']).map_or(name.len(), |end| start + end))
}

/// The name of the other half, if `name` is that of an enter or an exit.
pub fn partner(name: &str) -> Option<String> {
    Names::of_half(name).map(|names| if names.enter == name { names.exit } else { names.enter })
}

/// What an event is to a pair. A trace opens such an event for the pair alone, as `NAME@start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Start,
    End,
    Both,
}

impl Side {
    const SUFFIXES: [(Self, &str); 3] =
        [(Self::Start, "start"), (Self::End, "end"), (Self::Both, "pair")];

    pub fn of(name: &str) -> Option<Self> {
        let suffix = name.rsplit_once('@')?.1.trim_end_matches(|c: char| c.is_ascii_digit());
        Self::SUFFIXES.into_iter().find_map(|(side, own)| (own == suffix).then_some(side))
    }

    /// `pair` counts from 0.
    pub fn name(self, event: &str, pair: usize) -> String {
        let number = if pair == 0 { String::new() } else { (pair + 1).to_string() };
        format!("{event}@{}{number}", Self::SUFFIXES[self as usize].1)
    }
}
