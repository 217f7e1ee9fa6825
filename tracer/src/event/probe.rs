//! `uprobe:PATH:FUNCTION`, `kprobe:FUNCTION` and their return probes.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::pmu::number;
use super::{Probe, ProbeSite, libraries};
use crate::binary::debug_file;
use crate::binary::elf::Elf;
use crate::binary::functions::{Function, address_of, functions, locate, offset_of};
use crate::binary::image::Image;
use crate::binary::returns::{self, Analysis, Returns};
use crate::error::usage;

/// The function is given by name, or by the address that `nm` shows.
fn user_probe(path: &Path, function: &str, on_return: bool) -> Result<Probe> {
    let file = Elf::new(Image::open_named(path)?).context("it is not an ELF program or library")?;
    ensure!(file.layout.is_64, "it is a 32-bit program, whose arguments cannot be read");
    let debug = debug_file::beside(path, &file);
    let functions: Vec<Function> = [&file].into_iter().chain(&debug).flat_map(functions).collect();
    let address = number(function).map_or_else(|| address_of(function, &functions), Ok)?;
    if !on_return && functions.iter().all(|it| it.address != address) {
        offset_of(&file, address).and_then(|_| returns::check_start(&file, &functions, address))?;
    }
    let Analysis { entry, is_go, returns } =
        returns::analyse(&file, &functions, address, on_return)?;
    let site = ProbeSite::User { path: path.into(), offset: offset_of(&file, entry)? };
    let is_called =
        |it: &Function| it.address == address && it.name != "_start" && !it.name.contains(".cold");
    let hides_caller = match &returns {
        Some(returns) => matches!(returns, Returns::At(_)),
        None => functions.iter().any(is_called),
    };
    Ok(Probe { function: function.into(), site, on_return, returns, is_go, hides_caller })
}

/// Parts the binary from the function, whose name may have `::` in it.
fn split(target: &str) -> Option<(&str, &str)> {
    let is_alone = |&at: &usize| !target[..at].ends_with(':') && !target[at + 1..].starts_with(':');
    let at = target.rmatch_indices(':').map(|(at, _)| at).find(is_alone)?;
    Some((&target[..at], &target[at + 1..]))
}

/// Reads an event for which [`is_probe`](super::syntax::is_probe) holds. A library's short name
/// is that of these processes.
pub fn parse(event: &str, processes: &[u32]) -> Result<Probe> {
    let (prefix, target) = event.split_once(':').unwrap_or((event, ""));
    let on_return = prefix.ends_with("retprobe");
    if prefix.starts_with('k') {
        let in_name = |letter: char| letter.is_ascii_alphanumeric() || "_.:".contains(letter);
        if target.is_empty() || !target.chars().all(in_name) {
            return Err(usage(format!("expected one function's name, as in {prefix}:vfs_read")));
        }
        let (function, site) = (target.into(), ProbeSite::Kernel);
        return Ok(Probe {
            function,
            site,
            on_return,
            returns: None,
            is_go: false,
            hides_caller: false,
        });
    }
    let (binary, function) = split(target)
        .filter(|(binary, function)| !binary.is_empty() && !function.is_empty())
        .ok_or_else(|| usage(format!("expected {prefix}:/path/to/binary:function")))?;
    let mut path = locate(binary.as_ref())?;
    if !binary.contains('/') && !path.is_file() {
        path = libraries::find(binary, processes)?.unwrap_or(path);
    }
    user_probe(&path, function, on_return)
        .with_context(|| format!("cannot probe {}", path.display()))
}
