//! `%p`, and the kernel's extensions of it.

use std::net::Ipv6Addr;

use super::Problem;
use super::eval::{Evaluator, bitmask, hex, put};
use super::expr::Expr;
use crate::model::tracepoint::value::bit;
use crate::model::tracepoint::{DecodeContext, Int, Target, syscall};
use crate::model::wire::Cursor;

const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    Plain,
    Symbol {
        offset: bool,
    },
    Error,
    /// `%pa`: a physical or DMA address.
    Address,
    Ipv4(Ip),
    Ipv6(Ip),
    Socket(Ip),
    Mac {
        separator: &'static str,
        reversed: bool,
    },
    Uuid {
        little_endian: bool,
        upper_case: bool,
    },
    Bitmap {
        ranges: bool,
    },
    Hex {
        separator: &'static str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    /// `%pi`: with leading zeros, and for IPv6 without colons.
    bare: bool,
    compressed: bool,
    little_endian: bool,
    port: bool,
}

impl Pointer {
    /// From the letters and digits that follow `%p`.
    pub fn parse(letters: &[u8]) -> Result<Self, Problem> {
        let has = |letter| letters.iter().skip(1).any(|&other| other == letter);
        let ip = || Ip {
            bare: letters[0] == b'i',
            compressed: has(b'c'),
            little_endian: has(b'l'),
            port: has(b'p'),
        };
        Ok(match letters {
            [] | [b'K' | b'x', ..] => Self::Plain,
            [b'S' | b'F' | b'B', ..] => Self::Symbol { offset: true },
            [b's' | b'f', ..] => Self::Symbol { offset: false },
            [b'e', ..] => Self::Error,
            [b'a', ..] => Self::Address,
            [b'I' | b'i', b'4', ..] if !has(b'h') => Self::Ipv4(ip()),
            [b'I' | b'i', b'6', ..] => Self::Ipv6(ip()),
            [b'I' | b'i', b'S', ..] if !b"hfs".iter().copied().any(has) => Self::Socket(ip()),
            [b'M', b'F', ..] => Self::Mac { separator: "-", reversed: false },
            [b'M', ..] => Self::Mac { separator: ":", reversed: has(b'R') },
            [b'm', ..] => Self::Mac { separator: "", reversed: has(b'R') },
            [b'U', ..] => Self::Uuid {
                little_endian: has(b'l') || has(b'L'),
                upper_case: has(b'B') || has(b'L'),
            },
            [b'b', ..] => Self::Bitmap { ranges: has(b'l') },
            [b'h', b'C', ..] => Self::Hex { separator: ":" },
            [b'h', b'D', ..] => Self::Hex { separator: "-" },
            [b'h', b'N', ..] => Self::Hex { separator: "" },
            [b'h', ..] => Self::Hex { separator: " " },
            _ => {
                return Err(format!(
                    "only the kernel can show `%p{:.8}`",
                    String::from_utf8_lossy(letters)
                )
                .into());
            }
        })
    }

    /// True if it shows what its argument points to, which must then lie in the record.
    pub fn reads_memory(self) -> bool {
        !matches!(self, Self::Plain | Self::Symbol { .. } | Self::Error)
    }

    /// True if the conversion's width says how many bits or bytes there are.
    pub fn counts_by_width(self) -> bool {
        matches!(self, Self::Bitmap { .. } | Self::Hex { .. })
    }

    pub fn write<'a>(
        self,
        value: &'a Expr,
        count: Option<usize>,
        evaluator: &Evaluator<'a>,
        context: &mut DecodeContext<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let target = evaluator.format.target;
        let long = target.long(false);
        let digits = 2 * usize::from(long.size);
        let (number, bytes) =
            (|| evaluator.number(value).map(|number| long.wrap(number)), || evaluator.bytes(value));
        match self {
            Self::Plain => put!(out, "{:0digits$x}", number()?),
            Self::Symbol { offset: with_offset } => {
                let address = number()?;
                let symbol = context
                    .symbols
                    .as_mut()
                    .filter(|_| address != 0)
                    .and_then(|symbols| symbols.find(address));
                evaluator.name(symbol.map(|(name, _)| name.as_bytes()), address, out)?;
                if let Some((_, offset)) = symbol.filter(|_| with_offset) {
                    put!(out, "+{offset:#x}");
                }
            }
            Self::Error => {
                let name = syscall::errno_name(context.arch, long.wrap(number()?.wrapping_neg()));
                out.extend(name.map(|_| b'-'));
                evaluator.name(name.map(str::as_bytes), number()?, out)?;
            }
            Self::Address => {
                let int = value.element().ok()?;
                put!(out, "0x{:01$x}", int.read(bytes()?, target)?, 2 * usize::from(int.size));
            }
            Self::Ipv4(ip) => ip.v4(*bytes()?.first_chunk()?, out),
            Self::Ipv6(ip) => ip.v6(*bytes()?.first_chunk()?, out),
            Self::Socket(ip) => ip.socket(bytes()?, target, out)?,
            Self::Mac { separator, reversed } => {
                let mut address: [u8; 6] = *bytes()?.first_chunk()?;
                if reversed {
                    address.reverse();
                }
                hex(&address, separator, out);
            }
            Self::Uuid { little_endian, upper_case } => {
                uuid(*bytes()?.first_chunk()?, little_endian, upper_case, out)
            }
            Self::Bitmap { ranges: false } => bitmask(bytes()?, count?, target, out)?,
            Self::Bitmap { ranges: true } => bit_ranges(bytes()?, count?, target, out)?,
            Self::Hex { separator } => {
                hex(bytes()?.get(..count.unwrap_or(1).min(64))?, separator, out)
            }
        }
        Some(())
    }
}

impl Ip {
    fn v4(self, mut address: [u8; 4], out: &mut Vec<u8>) {
        if self.little_endian {
            address.reverse();
        }
        let ([a, b, c, d], width) = (address, if self.bare { 3 } else { 1 });
        put!(out, "{a:0width$}.{b:0width$}.{c:0width$}.{d:0width$}");
    }

    fn v6(self, address: [u8; 16], out: &mut Vec<u8>) {
        if self.compressed && !self.bare {
            return put!(out, "{}", Ipv6Addr::from(address));
        }
        for (at, group) in address.chunks(2).enumerate() {
            out.extend((at > 0 && !self.bare).then_some(b':'));
            hex(group, "", out);
        }
    }

    fn socket(self, sockaddr: &[u8], target: Target, out: &mut Vec<u8>) -> Option<()> {
        match Int::unsigned(2).read(sockaddr, target)? {
            AF_INET => self.v4(Cursor::at(sockaddr, 4).array()?, out),
            AF_INET6 => {
                out.extend(self.port.then_some(b'['));
                self.v6(Cursor::at(sockaddr, 8).array()?, out);
                out.extend(self.port.then_some(b']'));
            }
            _ => return None,
        }
        if self.port {
            put!(out, ":{}", u16::from_be_bytes(Cursor::at(sockaddr, 2).array()?));
        }
        Some(())
    }
}

fn uuid(mut bytes: [u8; 16], little_endian: bool, upper_case: bool, out: &mut Vec<u8>) {
    let start = out.len();
    for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
        out.extend((group.start > 0).then_some(b'-'));
        if little_endian && group.end <= 8 {
            bytes[group.clone()].reverse();
        }
        hex(&bytes[group], "", out);
    }
    if upper_case {
        out[start..].make_ascii_uppercase();
    }
}

/// As in `0,2-5`.
fn bit_ranges(bitmap: &[u8], bits: usize, target: Target, out: &mut Vec<u8>) -> Option<()> {
    let (mut separator, mut run) = ("", None);
    for at in 0..=bits {
        if at < bits && bit(bitmap, at, target)? {
            run = run.or(Some(at));
        } else if let Some(first) = run.take() {
            put!(out, "{}{first}", std::mem::replace(&mut separator, ","));
            if at - 1 > first {
                put!(out, "-{}", at - 1);
            }
        }
    }
    Some(())
}
