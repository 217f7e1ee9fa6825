//! The static probes of a program or a library.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::{Probe, ProbePoint, ProbeSite};
use crate::binary::functions::offset_of;
use crate::binary::probed::ProbedBinary;
use crate::binary::usdt::{self, Note, Objects};
use crate::text::glob::Glob;
use crate::text::nearest::did_you_mean;

/// x86's `nop`, in one byte and in five and ten, and arm64's.
const NOPS: [&[u8]; 4] =
    [b"\x90", b"\x0f\x1f\x44\x00\x00", b"\x66\x2e\x0f\x1f\x84\x00", b"\x1f\x20\x03\xd5"];

fn point(
    binary: &ProbedBinary,
    objects: &Objects<'_>,
    note: &Note,
    notes: &mut Vec<String>,
) -> Result<ProbePoint> {
    let (Note { address, provider, name, .. }, file, mut code) = (note, &binary.file, [0; 8]);
    file.code(*address, &mut code);
    ensure!(
        NOPS.iter().any(|nop| code.starts_with(nop)),
        "the note of {provider}:{name} is damaged: there is no nop at {address:#x}"
    );
    let semaphore = match note.semaphore {
        0 => Some(0),
        at => file
            .layout
            .offset(at, false)
            .map(|it| it.0)
            .filter(|&offset| offset < 1 << 32 && offset % 2 == 0),
    };
    let semaphore = semaphore
        .with_context(|| format!("the semaphore of {provider}:{name} is not in the file's data"))?;
    let mut arguments = Vec::new();
    for (at, argument) in objects.arguments(note)?.into_iter().enumerate() {
        if argument.place.integer(argument.int).is_none() {
            notes.push(format!(
                "arg{at} of {provider}:{name} is left out where it is {}, which eBPF cannot read",
                argument.text.escape_debug()
            ));
        }
        arguments.push((argument.int, argument.place));
    }
    let offset = offset_of(file, *address)?;
    Ok(ProbePoint {
        address: *address,
        probed: *address,
        offset,
        semaphore,
        arguments,
        ..ProbePoint::default()
    })
}

/// `wanted` is `PROVIDER:NAME` or just `NAME`, either of which may be a glob.
pub fn find(binary: &ProbedBinary, wanted: &str, notes: &mut Vec<String>) -> Result<Vec<Probe>> {
    let all = usdt::notes(&binary.file)?;
    ensure!(!all.is_empty(), "it has no static probes");
    // DTrace shows two underscores as a dash.
    let whole = if wanted.contains(':') { wanted.into() } else { format!("*:{wanted}") };
    let globs = [Glob::new(whole.as_bytes()), Glob::new(whole.replace('-', "__").as_bytes())];
    let (objects, mut found) = (
        Objects::of([&binary.file].into_iter().chain(&binary.debug)),
        BTreeMap::<_, Vec<_>>::new(),
    );
    let name = |note: &Note| format!("{}:{}", note.provider, note.name);
    for note in
        all.iter().filter(|note| globs.iter().any(|glob| glob.matches(name(note).as_bytes())))
    {
        found.entry(name(note)).or_default().push(point(binary, &objects, note, notes)?);
    }
    ensure!(
        !found.is_empty(),
        "it has no static probe '{wanted}'{}",
        did_you_mean(wanted, all.iter().map(name))
    );
    let probe = |(function, mut points): (String, Vec<ProbePoint>)| {
        // A linker may have folded functions that are alike.
        points.sort_by_key(|point| point.address);
        points.dedup_by_key(|point| point.address);
        Probe {
            function,
            site: ProbeSite::User(binary.path.clone()),
            is_static: true,
            points,
            ..Probe::default()
        }
    };
    Ok(found.into_iter().map(probe).collect())
}
