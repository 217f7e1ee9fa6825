//! The kernel's symbol list, which gives addresses but no sizes.

use object::elf::{STB_GLOBAL, STB_LOCAL, STB_WEAK};

use super::running::hex_word;
use crate::binary::table::{Entry, Table, push_name};

const PAGE: u64 = 4096;
/// These mark where something ends, and name nothing that follows.
const ENDS: [&[u8]; 4] = [b"_etext", b"_einittext", b"_end", b"__init_end"];

pub(super) struct Module {
    /// In brackets.
    pub name: Vec<u8>,
    /// The page on which its code starts.
    pub base: u64,
    pub table: Table,
}

#[derive(Default)]
pub(super) struct Kallsyms {
    pub core: Table,
    /// Where the symbol that was asked for is.
    pub anchor: Option<u64>,
    pub modules: Vec<Module>,
}

struct Line<'a> {
    address: u64,
    kind: u8,
    name: &'a [u8],
    /// Not an empty slice for the kernel itself: glibc's AVX-512 `memcmp` is slow on dangling ones.
    module: Option<&'a [u8]>,
}

impl<'a> Line<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let (address, rest) = hex_word(line)?;
        let mut words = rest.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let (&[kind], name) = (words.next()?, words.next()?) else { return None };
        let module = words.next().filter(|word| word.starts_with(b"["));
        let wanted = address != 0 && !matches!(kind, b'a' | b'A' | b'U') && !name.starts_with(b"$");
        wanted.then_some(Self { address, kind, name, module })
    }
}

impl Kallsyms {
    /// `None` if there is no symbol, as when addresses are hidden.
    pub fn parse(text: &[u8], anchor: &[u8]) -> Option<Self> {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        let (ends, mut start) = (memchr::memchr2_iter(b'\r', b'\n', text).chain([text.len()]), 0);
        let lines = ends.map(|end| &text[std::mem::replace(&mut start, end + 1)..end]);
        let mut lines: Vec<Line> = lines.filter_map(Line::parse).collect();
        lines.sort_by_key(|line| line.address);
        let core = |name| lines.iter().find(|line| line.name == name && line.module.is_none());
        let anchor = core(anchor).map(|line| line.address);
        // Below the kernel's start lie offsets of per-CPU variables.
        let floor = core(b"_text").or_else(|| core(b"_stext")).map_or(0, |line| line.address);

        let mut parts = std::collections::BTreeMap::<_, (Vec<Entry>, Vec<u8>, Option<u64>)>::new();
        for (at, line) in lines.iter().enumerate() {
            let next = lines.get(at + 1);
            let is_core = line.module.is_none();
            if is_core && (line.address < floor || ENDS.contains(&line.name)) {
                continue;
            }
            // Of aliases only the last has a size, so that is the one that is kept.
            let page_end = (line.address | (PAGE - 1)).saturating_add(1);
            let end = match next {
                Some(next) if next.module == line.module && (is_core || adjoins(line, next)) => {
                    next.address
                }
                _ => next.map_or(page_end, |next| next.address.min(page_end)),
            };
            let binding = match line.kind {
                b'W' | b'w' | b'V' | b'v' => STB_WEAK,
                b'A'..=b'Z' => STB_GLOBAL,
                _ => STB_LOCAL,
            };
            let (entries, names, base) = parts.entry(line.module).or_default();
            if line.kind.eq_ignore_ascii_case(&b't') {
                base.get_or_insert(line.address & !(PAGE - 1));
            }
            let name = push_name(names, &[line.name]);
            entries.push(Entry { start: line.address, end, name, binding, open: false });
        }
        let (entries, names, _) = parts.remove(&None)?;
        let modules = parts.into_iter().filter_map(|(name, (entries, names, base))| {
            Some(Module { name: name?.to_vec(), base: base?, table: Table::new(entries, names) })
        });
        Some(Self { core: Table::new(entries, names), anchor, modules: modules.collect() })
    }
}

/// Whether two symbols of a module lie in one allocation. Its code and its data do not, nor do any
/// two eBPF programs.
fn adjoins(line: &Line<'_>, next: &Line<'_>) -> bool {
    let is_code = |line: &Line<'_>| matches!(line.kind, b't' | b'T' | b'w' | b'W');
    is_code(line) == is_code(next)
        && line.module != Some(b"[bpf]")
        && next.address - line.address < 1 << 20
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_ends_at_the_next_and_never_spans_a_gap() {
        let text = b"0000000000000040 D percpu\n\
            ffffffff81000000 T _text\nffffffff81000000 T first\nffffffff81000100 t second\r\n\
            ffffffff81000200 T _etext\nffffffff82000000 D data\nffffffff82000010 B _end\n\
            ffffffffc0002010 t last\t[ext4]\nffffffffc0000000 t read\t[ext4]\n\
            ffffffffc0009000 d table\t[ext4]\nnonsense\n";
        let symbols = Kallsyms::parse(text, b"_text").unwrap();
        assert_eq!(symbols.anchor, Some(0xffff_ffff_8100_0000));
        let name = |table: &Table, low: u64| {
            table
                .find(0xffff_ffff_0000_0000 | low)
                .map(|symbol| symbol.name.to_owned())
                .unwrap_or_default()
        };
        let core = [0x8100_0000, 0x8100_01ff, 0x8100_0200, 0x8200_0008, 0x8200_0010];
        assert_eq!(core.map(|at| name(&symbols.core, at)), ["first", "second", "", "data", ""]);
        assert_eq!(symbols.core.find(0x48), None);
        let [module] = &symbols.modules[..] else { panic!() };
        assert_eq!((&module.name[..], module.base), (&b"[ext4]"[..], 0xffff_ffff_c000_0000));
        let inside = [0xc000_1800, 0xc000_2fff, 0xc000_3000];
        assert_eq!(inside.map(|at| name(&module.table, at)), ["read", "last", ""]);
        assert!(Kallsyms::parse(b"0000000000000000 T _text\n", b"_text").is_none());
    }
}
