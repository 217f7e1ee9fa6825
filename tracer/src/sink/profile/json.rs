//! A `group` line for each stack, as a summary by `comm,stack` has, with its `frames` in full.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Function, Kind, Profile};
use crate::event::listing::known;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    for stack in &profile.stacks {
        let (roots, frames): (Vec<&Function>, Vec<_>) = stack
            .frames
            .iter()
            .map(|&at| &profile.frames[at as usize])
            .partition(|it| it.kind == Kind::Root);
        let frame = |it: &&Function| {
            known(json!({
                "symbol": it.name, "dso": it.dso, "file": it.file, "line": (it.line > 0).then_some(it.line),
                "inlined": (it.kind == Kind::Inlined).then_some(true),
            }))
        };
        let by = json!({"comm": roots.first().map(|it| &it.name), "stack": Vec::from_iter(frames.iter().map(|it| &it.name))});
        let sum = profile.measure.as_ref().map(|_| u64::try_from(stack.weight).unwrap_or(u64::MAX));
        let frames: Vec<Value> = frames.iter().map(frame).collect();
        let line = known(
            json!({"type": "group", "by": known(by), "count": stack.count, "sum": sum, "frames": frames}),
        );
        writeln!(out, "{line}")?;
    }
    Ok(())
}
