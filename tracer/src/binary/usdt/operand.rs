//! The operands of assembly that say where a static probe's arguments are.

use crate::model::access::{Access, Place, Root, Step};
use crate::model::tracepoint::Int;

/// x86's first eight registers in DWARF's order: by their two letters, and by their lowest byte.
const X86: [(&str, &str); 8] = [
    ("ax", "al"),
    ("dx", "dl"),
    ("cx", "cl"),
    ("bx", "bl"),
    ("si", "sil"),
    ("di", "dil"),
    ("bp", "bpl"),
    ("sp", "spl"),
];
const WORD: Int = Int { size: 8, signed: false };

pub struct Context<'a> {
    /// The probe's.
    pub address: u64,
    pub tls_size: u64,
    pub symbol: &'a dyn Fn(&str) -> Option<u64>,
}

fn number(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let value = digits
        .strip_prefix("0x")
        .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    Some((value.ok()? as i64).wrapping_mul(sign))
}

/// Its number, and the bit at which it starts.
fn x86_register(text: &str) -> Option<(u16, u64)> {
    if let Some(Ok(number @ 8..16)) =
        text.strip_prefix('r').map(|it| it.trim_end_matches(['d', 'w', 'b']).parse())
    {
        return Some((number, 0));
    }
    (0..).zip(X86).find_map(|(number, (pair, low))| {
        let is_whole = text == low || text.strip_prefix(['r', 'e']).unwrap_or(text) == pair;
        let is_high = number < 4 && text == low.replace('l', "h");
        (is_whole || is_high).then_some((number, 8 * u64::from(is_high)))
    })
}

fn arm64_register(text: &str) -> Option<u16> {
    match text {
        "sp" | "wsp" => Some(31),
        _ => text.strip_prefix(['x', 'w'])?.parse().ok().filter(|&number| number < 31),
    }
}

impl Context<'_> {
    /// Numbers, symbols and x86's registers, parted by signs. `is_register` says if a term is one.
    fn sum(&self, text: &str, is_register: impl Fn(&str) -> bool) -> Option<Access> {
        let (mut root, mut steps) = (Root::Constant(0), Vec::new());
        for term in text
            .replace('-', "+-")
            .split('+')
            .map(|it| it.replace(' ', ""))
            .filter(|it| !it.is_empty())
        {
            let name = term.trim_start_matches('%');
            if let Some(number) = number(&term) {
                steps.push(Step::Add(number));
            } else if is_register(&term) {
                let (one, two) = name.split_once('*').unwrap_or((name, "1"));
                let (name, scale) = if number(one).is_some() { (two, one) } else { (one, two) };
                let shift = number(scale)?.checked_ilog2()? as u8 & 3;
                if name != "rip" {
                    steps.push(Step::AddIndex {
                        register: x86_register(name)?.0,
                        int: WORD,
                        shift,
                    });
                }
            } else {
                let (name, kind) = term.split_once('@').unwrap_or((&term, ""));
                let below = match &*kind.to_lowercase() {
                    "" if root == Root::Constant(0) => self.address,
                    "tpoff" => self.tls_size,
                    "dtpoff" => 0,
                    _ => return None,
                };
                root = if kind.is_empty() { Root::Instruction } else { root };
                steps.push(Step::Add((self.symbol)(name)?.wrapping_sub(below) as i64));
            }
        }
        let whole = |step: &Step| {
            matches!(step, Step::AddIndex { shift: 0, .. }) && root == Root::Constant(0)
        };
        if let Some(at) = steps.iter().position(whole)
            && let Step::AddIndex { register, .. } = steps.remove(at)
        {
            root = Root::Register(register);
        }
        Some(steps.into_iter().fold(root.into(), Access::then))
    }

    /// In AT&T's syntax, or in Intel's.
    pub fn x86(&self, text: &str) -> Option<Place> {
        if let Some((register, bit)) = x86_register(text.trim_start_matches('%')) {
            return Some(Place::value(Root::Register(register)).moved(bit));
        }
        let constant =
            ["$", "OFFSET FLAT:", "offset "].iter().find_map(|start| text.strip_prefix(start));
        if let Some(constant) = constant.or(number(text).map(|_| text)) {
            return Some(Place::value(self.sum(constant, |_| false)?));
        }
        let is_intel = text.contains('[');
        let text = text.split_once("PTR ").or(text.split_once("ptr ")).map_or(text, |it| it.1);
        let in_thread = text.trim_start_matches('%').strip_prefix("fs:");
        let terms = match in_thread.unwrap_or(text).trim_end_matches(')').rsplit_once('(') {
            Some((offset, registers)) => {
                format!("{offset}+{}", registers.replacen(',', "+", 1).replace(',', "*"))
            }
            None => in_thread.unwrap_or(text).replace(['[', ']'], "+"),
        };
        let is_register = |term: &str| {
            term.starts_with('%')
                || is_intel && (term == "rip" || term.contains('*') || x86_register(term).is_some())
        };
        let address = self.sum(&terms, is_register)?;
        Some(Place::at(
            in_thread.into_iter().fold(address, |it, _| it.then(Step::AddThreadPointer)),
        ))
    }

    pub fn arm64(&self, text: &str) -> Option<Place> {
        let Some(inner) = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')) else {
            return Some(Place::value(match arm64_register(text) {
                Some(register) => Root::Register(register).into(),
                None if matches!(text, "xzr" | "wzr") => Root::Constant(0).into(),
                None => self.sum(text.trim_start_matches('#'), |_| false)?,
            }));
        };
        let mut parts = inner.split(',').map(|part| part.trim().trim_start_matches('#'));
        let base = Access::from(Root::Register(arm64_register(parts.next()?)?));
        let step = match parts.next() {
            None => Step::Add(0),
            Some(index) if let Some(register) = arm64_register(index) => {
                let mut words =
                    parts.next().unwrap_or("lsl").split([' ', '#']).filter(|it| !it.is_empty());
                let int = match words.next()? {
                    "lsl" | "sxtx" => WORD,
                    kind @ ("sxtw" | "uxtw") => Int { size: 4, signed: kind == "sxtw" },
                    _ => return None,
                };
                Step::AddIndex {
                    register,
                    int,
                    shift: words.next().map_or(Some(0), number)? as u8 & 7,
                }
            }
            Some(low) if let Some(symbol) = low.strip_prefix(":lo12:") => {
                let added = match self.sum(symbol, |_| false)?.steps[..] {
                    [Step::Add(added)] => added,
                    _ => return None,
                };
                Step::Add(added.wrapping_add(self.address as i64) & 0xfff)
            }
            Some(offset) => Step::Add(number(offset)?),
        };
        Some(Place::at(base.then(step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTEXT: Context<'_> =
        Context { address: 0x1000, tls_size: 32, symbol: &|name| (name == "v").then_some(0x4018) };

    fn at(root: Root, steps: &[Step]) -> Option<Place> {
        Some(Place::at(Access { root, steps: steps.into() }))
    }

    #[test]
    fn both_syntaxes_of_x86() {
        let index = Step::AddIndex { register: 9, int: WORD, shift: 2 };
        for (texts, place) in [
            (&["%r9d", "r9"][..], Some(Place::value(Root::Register(9)))),
            (&["%dh"], Some(Place::value(Root::Register(1)).moved(8))),
            (
                &["-20(%rbp)", "DWORD PTR -20[rbp]", "dword ptr [rbp - 20]"],
                at(Root::Register(6), &[Step::Add(-20)]),
            ),
            (
                &["(%rdi,%r9,4)", "DWORD PTR [rdi+r9*4]", "[rdi + 4*r9]"],
                at(Root::Register(5), &[index]),
            ),
            (
                &["v+8(%rip)", "8+v(%rip)", "QWORD PTR v[rip+8]", "v+8"],
                at(Root::Instruction, &[Step::Add(0x3020)]),
            ),
            (&["v(,%r9,4)"], at(Root::Instruction, &[Step::Add(0x3018), index])),
            (&["%fs:v@tpoff"], at(Root::Constant(0), &[Step::Add(0x3ff8), Step::AddThreadPointer])),
            (&["%xmm0", "w(%rip)", "v@GOTPCREL(%rip)"], None),
        ] {
            texts.iter().for_each(|text| assert_eq!(CONTEXT.x86(text), place, "{text}"));
        }
    }

    #[test]
    fn arm64() {
        let index = Step::AddIndex { register: 1, int: Int { size: 4, signed: true }, shift: 2 };
        for (texts, place) in [
            (&["x3", "w3"][..], Some(Place::value(Root::Register(3)))),
            (&["[sp, 12]", "[sp, #12]"], at(Root::Register(31), &[Step::Add(12)])),
            (&["[x0, w1, sxtw 2]", "[x0, w1, sxtw #2]"], at(Root::Register(0), &[index])),
            (&["[x0, #:lo12:v+4]"], at(Root::Register(0), &[Step::Add(0x1c)])),
            (&["v0"], None),
        ] {
            texts.iter().for_each(|text| assert_eq!(CONTEXT.arm64(text), place, "{text}"));
        }
    }
}
