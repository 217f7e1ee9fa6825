//! Links generated functions with those of the library that they call.

use std::os::fd::RawFd;

use anyhow::{Context, Result};
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind,
};
use rustc_hash::FxHashMap;

use super::abi::{Automaton, GLOB_CHUNK, MAX_CHAIN, PATH_MAX};
use super::abilities::{RETURN_0, abilities};
use super::asm::{Assembled, Function, Helper, Reference, instruction};
use crate::sys::btf::kind;

/// The kernel's limit on the functions of a program, and ours on its instructions: the time that
/// the verifier takes grows with their square.
pub const MAX_FUNCTIONS: usize = 256;
pub const MAX_INSTRUCTIONS: usize = 200_000;

/// The functions that the verifier checks once, whoever calls them, with the size of what each
/// argument points to. 0 is a number.
const GLOBAL: [(&str, &[usize]); 21] = [
    ("match_name", &[16, size_of::<Automaton<1>>()]),
    ("match_short", &[PATH_MAX, 0, size_of::<Automaton<1>>()]),
    ("match_long", &[PATH_MAX, 0, size_of::<Automaton<4>>()]),
    ("advance_short", &[GLOB_CHUNK, 0, size_of::<Automaton<1>>(), 8]),
    ("advance_long", &[GLOB_CHUNK, 0, size_of::<Automaton<4>>(), 32]),
    ("hash_text", &[0, PATH_MAX, 0]),
    ("hash_words", &[0, 8 * MAX_CHAIN, 0]),
    ("add_to_group", &[0; 4]),
    ("add_elsewhere", &[0; 4]),
    ("has_group", &[0; 2]),
    ("insert_group", &[0; 2]),
    ("fetch_detail", &[0; 4]),
    ("put_strings", &[0]),
    ("put_vectors", &[0; 3]),
    ("put_descriptor", &[0]),
    ("step_to_root", &[]),
    ("put_socket", &[0]),
    ("put_end", &[0; 3]),
    ("ipv6_group", &[0]),
    ("put_inode", &[0]),
    ("put_number", &[0; 2]),
];

const CALL: u8 = 0x85;
/// With a constant of 0, these only add.
const ATOMICS: [u8; 2] = [0xc3, 0xdb];
/// What the source register of an instruction says of its constant.
const MAP: u8 = 1;
const MAP_VALUE: u8 = 2;
const FUNCTION_CALL: u8 = 1;
const FUNCTION_ADDRESS: u8 = 4;

/// The functions of the object's `.text`.
pub struct Library {
    file: ElfFile64<'static, Endianness>,
    text: SectionIndex,
    code: &'static [u8],
    /// Each one's name and range of bytes.
    functions: Vec<(&'static str, std::ops::Range<usize>)>,
    relocations: FxHashMap<usize, RelocationTarget>,
}

/// What the kernel is given to load.
pub struct Linked {
    pub code: Vec<u64>,
    pub btf: Vec<u8>,
    /// Each function's first instruction, and its type in `btf`.
    pub functions: Vec<[u32; 2]>,
}

impl Library {
    pub fn parse(object: &'static [u8]) -> Result<Self> {
        let file = ElfFile64::parse(object)?;
        let text = file.section_by_name(".text").context("the eBPF library has no code")?;
        let symbols = file.symbols().filter(|symbol| {
            symbol.kind() == SymbolKind::Text && symbol.section_index() == Some(text.index())
        });
        let functions = symbols.map(|symbol| {
            let start = symbol.address() as usize;
            Ok((symbol.name()?, start..start + symbol.size() as usize))
        });
        let functions = functions.collect::<Result<_>>()?;
        let relocations = text.relocations().map(|(at, it)| (at as usize, it.target())).collect();
        let (text, code) = (text.index(), text.data()?);
        Ok(Self { file, text, code, functions, relocations })
    }

    fn function_at(&self, address: i64) -> Result<&'static str> {
        let found = self.functions.iter().find(|(_, range)| range.start as i64 == address);
        Ok(found.context("the eBPF library calls into a function")?.0)
    }

    fn function(&self, name: &str) -> Result<Assembled<'static>> {
        let found = self.functions.iter().find(|(own, _)| *own == name);
        let range = found.with_context(|| format!("the eBPF library lacks {name}"))?.1.clone();
        let words = self.code[range.clone()].as_chunks().0;
        let code: Vec<u64> = words.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let mut references = Vec::new();
        for ((at, &word), address) in code.iter().enumerate().zip(range.step_by(8)) {
            let constant = word as i64 >> 32;
            let is_call = word as u16 == instruction(CALL, 0, FUNCTION_CALL, 0, 0) as u16;
            let called = |base: i64| self.function_at(base + 8 * (constant + 1));
            let reference = match self.relocations.get(&address) {
                Some(&RelocationTarget::Symbol(symbol)) => {
                    let symbol = self.file.symbol_by_index(symbol)?;
                    let section =
                        symbol.section_index().context("the eBPF library is not whole")?;
                    let base = symbol.address() as i64;
                    match self.file.section_by_index(section)?.name()? {
                        _ if is_call => Reference::Call(called(base)?),
                        _ if section == self.text => {
                            Reference::Call(self.function_at(base + constant)?)
                        }
                        "maps" => Reference::Map(symbol.name()?),
                        constants => Reference::Value(constants, (base + constant) as u32),
                    }
                }
                _ if is_call => Reference::Call(called(address as i64)?),
                _ => continue,
            };
            references.push((at, reference));
        }
        Ok(without_what_is_lacking((code, references)))
    }

    /// The first of `own` is the entry. `None` if the program is past the limits.
    pub fn link(
        &self,
        own: &[Function],
        map: impl Fn(&str) -> Result<RawFd>,
    ) -> Result<Option<Linked>> {
        let mut names = vec![own[0].name.as_str()];
        let (mut code, mut starts, mut calls) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(&name) = names.get(starts.len()) {
            let (body, references) = match own.iter().find(|function| function.name == name) {
                Some(function) => match function.assemble() {
                    Some(assembled) => assembled,
                    None => return Ok(None),
                },
                None => self.function(name)?,
            };
            let start = code.len();
            starts.push(start);
            code.extend(body);
            for (at, reference) in references {
                let (name, meaning, offset) = match reference {
                    Reference::Map(name) => (name, MAP, 0),
                    Reference::Value(name, offset) => (name, MAP_VALUE, offset),
                    Reference::Call(name) => {
                        let known = names.iter().position(|known| *known == name);
                        calls.push((start + at, known.unwrap_or(names.len())));
                        names.extend(known.is_none().then_some(name));
                        continue;
                    }
                };
                refer(&mut code[start + at], meaning, map(name)?);
                code[start + at + 1] = u64::from(offset) << 32;
            }
        }
        for (at, callee) in calls {
            let meaning = if code[at] as u8 == CALL { FUNCTION_CALL } else { FUNCTION_ADDRESS };
            refer(&mut code[at], meaning, starts[callee] as i32 - at as i32 - 1);
        }
        let (btf, types) = describe(&names, abilities().pointer_arguments);
        let functions = starts.iter().zip(types).map(|(&start, id)| [start as u32, id]).collect();
        let fits = names.len() <= MAX_FUNCTIONS && code.len() <= MAX_INSTRUCTIONS;
        Ok(fits.then_some(Linked { code, btf, functions }))
    }
}

/// The kernel refuses an unknown instruction even where it is never reached.
fn without_what_is_lacking((mut code, mut references): Assembled<'_>) -> Assembled<'_> {
    let call = |helper| instruction(CALL, 0, 0, 0, helper);
    let can = abilities();
    for word in &mut code {
        if !can.atomics && ATOMICS.contains(&(*word as u8)) && *word >> 32 != 0 {
            // No such helper exists, so the verifier still refuses a program that would get here.
            *word = call(-1);
        } else if !can.for_each && *word == call(Helper::ForEach as i32) {
            // A full map is then not swept, and what finds no room is counted as lost.
            *word = RETURN_0[0];
        }
    }
    references.retain(|(at, reference)| {
        can.for_each || code[*at] as u8 == CALL || !matches!(reference, Reference::Call(_))
    });
    (code, references)
}

/// Keeps an instruction's code and its destination.
fn refer(word: &mut u64, meaning: u8, constant: i32) {
    *word = *word & 0x0fff | instruction(0, 0, meaning, 0, constant);
}

/// BTF that tells the verifier which functions are global, and the id of each one's type in it.
pub fn describe(functions: &[&str], with_pointers: bool) -> (Vec<u8>, Vec<u32>) {
    let (mut words, mut strings, mut count) = (Vec::new(), b"\0arg\0".to_vec(), 0);
    let any_name = 1;
    let mut add = |name: u32, kind: u8, items: usize, rest: &[u32]| {
        words.extend([name, u32::from(kind) << 24 | items as u32].iter().chain(rest));
        count += 1;
        count
    };
    let number = add(any_name, kind::INT, 0, &[8, 64]);
    let types = functions.iter().map(|function| {
        let global = GLOBAL.iter().find(|(name, _)| name == function);
        let global = global.filter(|(_, sizes)| with_pointers || sizes.iter().all(|&it| it == 0));
        let mut prototype = vec![number];
        for &size in global.map_or(&[][..], |(_, sizes)| sizes) {
            let pointee = (size > 0).then(|| add(any_name, kind::STRUCT, 0, &[size as u32]));
            prototype
                .extend([any_name, pointee.map_or(number, |it| add(0, kind::POINTER, 0, &[it]))]);
        }
        let prototype = add(0, kind::PROTOTYPE, prototype.len() / 2, &prototype);
        let name = strings.len() as u32;
        strings.extend(function.bytes().chain([0]));
        add(name, kind::FUNCTION, global.is_some().into(), &[prototype])
    });
    let types = types.collect();
    let size = 4 * words.len() as u32;
    let header = [0x0001_eb9f, 24, 0, size, size, strings.len() as u32];
    (header.into_iter().chain(words).flat_map(u32::to_le_bytes).chain(strings).collect(), types)
}
