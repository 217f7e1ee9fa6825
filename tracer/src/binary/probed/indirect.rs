//! The implementation of an indirect function (IFUNC), whose symbol is only the code that chooses one.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Result, bail, ensure};
use object::elf;
use object::read::elf::Rela as _;
use procfs::process::{MMapPath, MemoryMap, Process};

use super::ProbedBinary;
use crate::binary::elf::Elf;

/// The C library leaves these to the kernel's code.
const IN_VDSO: [&str; 2] = ["time", "gettimeofday"];

pub struct Implementations {
    pub addresses: Vec<u64>,
    /// If not, they are all that it can choose from.
    pub are_chosen: bool,
}

impl ProbedBinary {
    /// What the loader has put in a slot of a process that has this file, as an address in the file.
    fn chosen_in(&self, pid: u32, slot: u64) -> Option<u64> {
        let maps = Process::new(pid as i32).ok()?.maps().ok()?.0;
        let is_own = |map: &&MemoryMap| {
            let MMapPath::Path(path) = &map.pathname else { return false };
            let same = |file: Elf| file.layout == self.file.layout;
            map.perms.contains(procfs::process::MMPermissions::EXECUTE)
                && Elf::open(format!("/proc/{pid}/root{}", path.display()).as_ref())
                    .is_some_and(same)
        };
        let code = maps.iter().find(is_own)?;
        let pages = (code.offset..code.offset + (code.address.1 - code.address.0)).step_by(4096);
        let (offset, address) =
            pages.into_iter().find_map(|at| Some((at, self.file.layout.code_address(at)?)))?;
        let bias = (code.address.0 + offset - code.offset).wrapping_sub(address);
        let mut word = [0; 8];
        File::open(format!("/proc/{pid}/mem"))
            .ok()?
            .read_exact_at(&mut word, bias.wrapping_add(slot))
            .ok()?;
        Some(u64::from_le_bytes(word))
            .filter(|it| (code.address.0..code.address.1).contains(it))
            .map(|it| it.wrapping_sub(bias))
    }

    /// The address that the loader puts in a slot, if the file itself has that.
    fn own_symbol_in(&self, slot: u64) -> Option<u64> {
        let endian = self.file.endian;
        let relocation =
            self.file.dynamic_relocations().into_iter().find(|it| it.r_offset(endian) == slot)?;
        let symbol = self
            .file
            .symbols(elf::SHT_DYNSYM)?
            .0
            .get(relocation.r_sym(endian, false) as usize)?
            .address;
        Some(symbol.wrapping_add_signed(relocation.r_addend(endian)))
    }

    /// As these processes have chosen; with none, as we have.
    pub fn implementations(&self, resolver: u64, processes: &[u32]) -> Result<Implementations> {
        if let Some(function) =
            self.symbols_at(resolver).iter().find(|it| IN_VDSO.contains(&&*it.name))
        {
            bail!(
                "'{}' is an indirect function (IFUNC) that runs in the vDSO, where no probe can be",
                function.name
            )
        }
        let is_slot = |it: &(u32, u64)| {
            it.1 == resolver && matches!(it.0, elf::R_X86_64_IRELATIVE | elf::R_AARCH64_IRELATIVE)
        };
        let slot = self.relocations().iter().find(|(_, it)| is_slot(it)).map(|(slot, _)| *slot);
        let own = [std::process::id()];
        let asked = if processes.is_empty() { &own } else { processes };
        let is_function = |address: &u64| {
            *address != resolver && self.extent(*address).is_some_and(|it| it.start == *address)
        };
        let chosen: BTreeSet<u64> = asked
            .iter()
            .filter_map(|&pid| self.chosen_in(pid, slot?))
            .filter(is_function)
            .collect();
        if !chosen.is_empty() {
            return Ok(Implementations {
                addresses: chosen.into_iter().collect(),
                are_chosen: true,
            });
        }
        let code = self.extent(resolver).and_then(|extent| self.bytes(&extent)).unwrap_or_default();
        let named: BTreeSet<u64> = (self.decode)(code, resolver)
            .filter_map(|it| it.taken.or_else(|| self.own_symbol_in(it.data?)))
            .filter(is_function)
            .collect();
        ensure!(
            !named.is_empty(),
            "it is an indirect function (IFUNC) whose implementation is not known yet; give --pid, or probe the implementation by name"
        );
        Ok(Implementations { addresses: named.into_iter().collect(), are_chosen: false })
    }
}
