//! Where a user function returns.
//!
//! The kernel's return probe replaces the return address on the stack, which breaks whatever reads
//! it: exceptions, backtraces and Go's runtime. Ordinary probes on the function's return
//! instructions leave the stack alone, so the kernel's is the last resort.

pub mod hazard;
mod walk;

use anyhow::{Result, bail, ensure};

use super::elf::Section;
use super::functions::offset_of;
use super::probed::ProbedBinary;

/// The most instructions to probe for one function. The kernel is slow to remove each probe.
const MAX_SITES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Returns {
    /// By offset in the file. A function that never returns has none.
    At(Vec<(u64, Site)>),
    /// Only the kernel's return probe can see them all, for this reason.
    Hidden(String),
}

/// What an instruction does to a call of the probed function. After a tail call, the call ends at
/// a return of another function, which also has calls of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// One of the function's own returns.
    pub returns: bool,
    /// One of its tail calls.
    pub opens: bool,
    /// The entry of a function that a tail call leads to.
    pub arrives: bool,
    /// A further tail call from there.
    pub passes: bool,
    /// A return that may follow a tail call.
    pub closes: bool,
}

/// How to probe the function at an address.
pub struct Analysis {
    /// The address of an instruction that runs once as each call starts.
    pub entry: u64,
    pub returns: Option<Returns>,
}

/// Fails if an address lies inside an instruction, where a probe would corrupt the program.
pub(crate) fn check_start(binary: &ProbedBinary, address: u64) -> Result<()> {
    let section = || {
        binary
            .file
            .sections
            .iter()
            .map(Section::addresses)
            .find(|it| it.start != 0 && it.contains(&address))
    };
    let Some(extent) = binary.extent(address).or_else(section) else { return Ok(()) };
    let code = (binary.decode)(binary.bytes(&extent).unwrap_or_default(), extent.start);
    match code.take_while(|it| it.address < address).last().filter(|it| it.end > address) {
        Some(it) => bail!(
            "{address:#x} is inside the instruction at {:#x}, and a probe there would corrupt the program",
            it.address
        ),
        None => Ok(()),
    }
}

/// Fails for an instruction that the kernel would not probe, as it may not say so.
pub(crate) fn check_kind(binary: &ProbedBinary, address: u64) -> Result<()> {
    let mut code = [0; 16];
    let len = binary.file.code(address, &mut code).unwrap_or(0);
    ensure!(
        !(binary.decode)(&code[..len], address).next().is_some_and(|it| it.defies_probes),
        "the kernel cannot probe its instruction at {address:#x}, which is a trap, or an atomic or AVX instruction"
    );
    Ok(())
}

pub(crate) fn analyse(binary: &ProbedBinary, address: u64, on_return: bool) -> Result<Analysis> {
    if !on_return && !binary.is_go(address) {
        return Ok(Analysis { entry: address, returns: None });
    }
    let start = binary.extent(address).map_or(address, |extent| extent.start);
    if !on_return {
        let checks = start == address;
        let entry = checks.then(|| walk::after_stack_check(binary, address)).flatten();
        return Ok(Analysis { entry: entry.unwrap_or(address), returns: None });
    }
    ensure!(
        start == address || !binary.symbols_at(address).is_empty() || binary.is_plt(address),
        "a return probe needs the start of a function, and {address:#x} is inside the one at \
         {start:#x}"
    );
    ensure!(
        !binary.is_cold(address) && (!binary.has_frame(address) || binary.is_plt(address)),
        "a return probe needs the start of a function, and {address:#x} is a part of one"
    );
    let sites = || {
        ensure!(!binary.is_plt(address), "it is an entry of the PLT");
        let sites = walk::sites(binary, address)?;
        ensure!(sites.len() <= MAX_SITES, "it would take over {MAX_SITES} probes");
        sites
            .into_iter()
            .map(|(address, site)| Ok((offset_of(&binary.file, address)?, site)))
            .collect()
    };
    let returns =
        sites().map_or_else(|why: anyhow::Error| Returns::Hidden(why.to_string()), Returns::At);
    Ok(Analysis { entry: address, returns: Some(returns) })
}
