//! A table of functions, each with its own share and with that of all that it calls.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthStr;

use super::{Function, Kind, Profile, printable};

/// A longer name pushes the columns after it aside.
const MAX_NAME_WIDTH: usize = 60;

#[derive(Default)]
struct Row {
    own: u128,
    total: u128,
    /// The last stack that was added to the total, as a recursion counts once.
    last: usize,
    /// How far from the leaf it is in its heaviest stack, which comes first.
    depth: usize,
    /// The weight of each of its frames as a leaf.
    lines: FxHashMap<u32, u128>,
}

fn short(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn write(profile: &Profile, limit: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = FxHashMap::<(&str, Option<&str>), Row>::default();
    for (number, stack) in (1..).zip(&profile.stacks) {
        for (depth, &at) in stack.frames.iter().enumerate() {
            let Function { name, dso, kind, .. } = &profile.frames[at as usize];
            if *kind != Kind::Root {
                let row = rows
                    .entry((name, dso.as_deref()))
                    .or_insert_with(|| Row { depth, ..Row::default() });
                let own = if depth == 0 { stack.weight } else { 0 };
                row.total += if std::mem::replace(&mut row.last, number) == number {
                    0
                } else {
                    stack.weight
                };
                row.own += own;
                *row.lines.entry(at).or_default() += own;
            }
        }
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|(key, row)| (Reverse((row.own, row.total)), row.depth, *key));
    let (total, count) = (profile.total(), rows.len());
    if count == 0 {
        return writeln!(out, "no samples");
    }
    writeln!(out, "{}: {}\n", printable(&profile.title), profile.amount(total))?;
    let share = |weight: u128| format!("{:.1}%", 100.0 * weight as f64 / total.max(1) as f64);
    let cells = rows.iter().take(limit).map(|((name, dso), row)| {
        let hottest = row
            .lines
            .iter()
            .max_by_key(|&(&at, &weight)| (weight, Reverse(at)))
            .map(|(&at, _)| &profile.frames[at as usize]);
        let line = hottest.and_then(|it| Some(format!("{}:{}", short(it.file.as_ref()?), it.line)));
        let inlined =
            if hottest.is_some_and(|it| it.kind == Kind::Inlined) { " (inlined)" } else { "" };
        let texts = [
            format!("{name}{inlined}"),
            short(dso.unwrap_or_default()).into(),
            line.unwrap_or_default(),
        ];
        ([row.own, row.total].map(share), texts.map(|it| printable(&it)))
    });
    let heading =
        (["own", "total"].map(String::from), ["function", "binary", "line"].map(String::from));
    let cells: Vec<_> = [heading].into_iter().chain(cells).collect();
    let widths = [0, 1]
        .map(|at| cells.iter().map(|it| it.1[at].width()).max().unwrap_or(0).min(MAX_NAME_WIDTH));
    for ([own, total], [name, binary, line]) in &cells {
        let [after_name, after_binary] = [(name, widths[0]), (binary, widths[1])]
            .map(|(text, width)| " ".repeat(width.saturating_sub(text.width())));
        writeln!(
            out,
            "{}",
            format!("{own:>6} {total:>6}  {name}{after_name}  {binary}{after_binary}  {line}")
                .trim_end()
        )?;
    }
    match count.saturating_sub(limit) {
        0 => Ok(()),
        more => writeln!(
            out,
            "{:>6} {:6}  {more} more; --limit shows them",
            share(rows[limit..].iter().map(|it| it.1.own).sum()),
            ""
        ),
    }
}
