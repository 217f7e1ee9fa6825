//! Static probes, from the notes that `sys/sdt.h` makes.

mod operand;

use std::cell::OnceCell;

use anyhow::{Context, Result, ensure};
use object::elf;
use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::table::name_at;
use crate::model::access::Place;
use crate::model::tracepoint::Int;
use crate::model::wire::{Cursor, until_nul};

const MAX_NOTES_SIZE: u64 = 64 << 20;
/// Twice what `sys/sdt.h` allows.
const MAX_ARGUMENTS: usize = 24;
const NT_STAPSDT: u32 = 3;

/// One site of a probe.
#[derive(Clone, Debug)]
pub struct Note {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// The address of the counter that tells the program that it is watched, or 0.
    pub semaphore: u64,
    arguments: String,
}

pub struct Argument {
    pub int: Int,
    /// It has no pieces if eBPF cannot read it.
    pub place: Place,
    pub text: String,
}

fn note(description: &[u8], base: Option<u64>) -> Option<Note> {
    let mut words = Cursor::new(description);
    let (address, linked_base, semaphore) = (words.u64()?, words.u64()?, words.u64()?);
    // A file that was prelinked has moved, and its notes have not.
    let moved = base.filter(|_| linked_base != 0).map_or(0, |base| base.wrapping_sub(linked_base));
    let mut texts = description[24..].split_inclusive(|&byte| byte == 0);
    let mut text = || Some(String::from_utf8_lossy(texts.next()?.strip_suffix(&[0])?).into_owned());
    let (provider, name) = (text()?, text()?);
    let semaphore = if semaphore == 0 { 0 } else { semaphore.wrapping_add(moved) };
    Some(Note {
        provider,
        name,
        address: address.wrapping_add(moved),
        semaphore,
        arguments: text()?,
    })
}

pub fn notes(file: &Elf) -> Result<Vec<Note>> {
    let Some(section) = file.section(b".note.stapsdt") else { return Ok(Vec::new()) };
    ensure!(
        section.size <= MAX_NOTES_SIZE,
        "its notes of static probes have over {} MiB",
        MAX_NOTES_SIZE >> 20
    );
    let base = file.section(b".stapsdt.base").map(|it| it.address);
    let read = || {
        let (bytes, mut notes, mut at) = (file.data(section)?, Vec::new(), 0);
        while at < bytes.len() {
            let mut head = Cursor::at(&bytes, at);
            let (name_len, len, kind) = (head.u32()? as usize, head.u32()? as usize, head.u32()?);
            let start = at + 12 + name_len.next_multiple_of(4);
            let (owner, description) = (bytes.get(at + 12..start)?, bytes.get(start..start + len)?);
            if kind == NT_STAPSDT && until_nul(owner) == b"stapsdt" {
                notes.push(note(description, base)?);
            }
            at = start + len.next_multiple_of(4);
        }
        // The linker leaves the notes of code that it has dropped.
        notes.retain(|note| {
            file.layout.offset(note.address, true).is_some_and(|(offset, _)| offset > 0)
        });
        Some(notes)
    };
    read().context("its notes of static probes (.note.stapsdt) are damaged")
}

/// The variables that arguments may name.
pub struct Objects<'a> {
    files: Vec<&'a Elf>,
    /// `None` for a name that several have.
    addresses: OnceCell<FxHashMap<Vec<u8>, Option<u64>>>,
}

impl<'a> Objects<'a> {
    /// The binary comes first, and then any debug file.
    pub fn of(files: impl IntoIterator<Item = &'a Elf>) -> Self {
        Self { files: files.into_iter().collect(), addresses: OnceCell::new() }
    }

    fn address(&self, name: &str) -> Option<u64> {
        let read = || {
            let mut all = FxHashMap::<Vec<u8>, Option<u64>>::default();
            let tables = self
                .files
                .iter()
                .flat_map(|file| [elf::SHT_DYNSYM, elf::SHT_SYMTAB].map(|kind| file.symbols(kind)));
            for (symbols, names) in tables.flatten() {
                for symbol in symbols.iter().filter(|it| it.section != elf::SHN_UNDEF) {
                    let known = all
                        .entry(name_at(&names, symbol.name).into())
                        .or_insert(Some(symbol.address));
                    *known = known.filter(|&address| address == symbol.address);
                }
            }
            all
        };
        *self.addresses.get_or_init(read).get(name.as_bytes())?
    }

    pub fn arguments(&self, note: &Note) -> Result<Vec<Argument>> {
        // An operand may have spaces, but only the start of an argument has a size.
        let size_of = |word: &str| word.split_once('@')?.0.trim_end_matches('f').parse::<i8>().ok();
        let mut texts: Vec<String> = Vec::new();
        for word in note.arguments.split_whitespace() {
            match texts.last_mut().filter(|last| size_of(word).is_none() && size_of(last).is_some())
            {
                Some(last) => *last += &format!(" {word}"),
                None => texts.push(word.into()),
            }
            ensure!(
                texts.len() <= MAX_ARGUMENTS,
                "a static probe has over {MAX_ARGUMENTS} arguments"
            );
        }
        let layout = &self.files[0].layout;
        let context = operand::Context {
            address: note.address,
            tls_size: layout.tls_size,
            symbol: &|name| self.address(name),
        };
        let argument = |text: String| {
            let size = size_of(&text);
            let operand = text.split_once('@').filter(|_| size.is_some()).map_or(&*text, |it| it.1);
            let place = match layout.machine {
                elf::EM_AARCH64 => context.arm64(operand),
                _ => context.x86(operand),
            };
            let int = Int {
                size: size.map_or(8, i8::unsigned_abs),
                signed: size.is_none_or(|size| size < 0),
            };
            match int.size {
                1 | 2 | 4 | 8 => Argument { int, place: place.unwrap_or_default(), text },
                _ => Argument { int: Int { size: 8, ..int }, place: Place::default(), text },
            }
        };
        Ok(texts.into_iter().map(argument).collect())
    }
}
