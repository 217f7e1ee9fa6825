//! Suggestions for a misspelt name.

const MAX_SUGGESTIONS: usize = 4;

/// No real name is longer, and the comparison is quadratic.
const MAX_NAME: usize = 200;

/// How far `typed` is from `name`, if it is near enough to have meant it.
fn distance(typed: &str, name: &str) -> Option<usize> {
    fn last_part(name: &str) -> &str {
        name.trim_end_matches('/').rsplit([':', '/']).next().unwrap_or(name)
    }
    let edits = |typed: &str, name: &str| {
        let allowed = (typed.len() / 4).clamp(1, 4);
        let comparable = typed.len().abs_diff(name.len()) <= allowed;
        comparable.then(|| strsim::osa_distance(typed, name)).filter(|&edits| edits <= allowed)
    };
    let (typed_part, part) = (last_part(typed), last_part(name));
    let inside = typed_part.len() >= 4 && part.contains(typed_part);
    edits(typed, name)
        .or_else(|| Some(edits(typed_part, part)? + 1))
        .or_else(|| Some(edits(typed_part, part.split_once('_')?.1)? + 3))
        .or_else(|| inside.then(|| 6 + (part.len() - typed_part.len()) / 4))
}

/// `; did you mean a, b or c?`, or nothing if no name is near.
pub fn did_you_mean(typed: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    if typed.len() > MAX_NAME {
        return String::new();
    }
    let typed = typed.to_lowercase();
    let score = |name: &str| Some((distance(&typed, &name.to_lowercase())?, name.to_owned()));
    let mut near: Vec<_> = names.into_iter().filter_map(|name| score(name.as_ref())).collect();
    near.sort_unstable();
    near.dedup();
    let best = near.first().map_or(0, |(distance, _)| *distance);
    let near = near.iter().take_while(|(distance, _)| *distance <= best + 1);
    let near: Vec<_> =
        near.take(MAX_SUGGESTIONS).map(|(_, name)| name.escape_debug().to_string()).collect();
    match near.as_slice() {
        [] => String::new(),
        [only] => format!("; did you mean {only}?"),
        [others @ .., last] => format!("; did you mean {} or {last}?", others.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_and_missing_systems_are_mended() {
        let names = ["sched:sched_switch", "sched:sched_waking", "cycles", "irq:softirq_entry"];
        for typed in ["sched:sched_swtich", "sched_switch", "shed:sched_switch", "sched:swich"] {
            assert_eq!(did_you_mean(typed, names), "; did you mean sched:sched_switch?");
        }
        assert_eq!(did_you_mean("banana", names), "");
    }
}
