//! What a system call's pointers lead to: how much of it is read, and how that is shown.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, SocketAddrV6};

use super::call::{shell_word, write_mode};
use super::{Names, constants as names, limit};
use crate::model::tracepoint::{Arch, syscall};
use crate::model::wire::{Cursor, until_nul};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Struct {
    Address,
    Arguments,
    CloneArgs,
    DescriptorSet,
    Environment,
    EpollEvent,
    EpollEvents,
    Int,
    Itimerspec,
    Itimerval,
    Limit,
    /// Text whose length is the result.
    Link,
    Message,
    Offset,
    OpenHow,
    Pair,
    PollDescriptors,
    SignalAction,
    SignalInfo,
    SignalSet,
    SocketOption,
    Stat,
    Statx,
    Timespec,
    Timespecs,
    Timeval,
    Timevals,
    Vectors,
    WaitStatus,
}

/// How many bytes are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Fixed(usize),
    /// Elements of `size`, up to `max` bytes: as many as the next argument says; as the int that the
    /// next argument points to does; or as the result does.
    Next {
        size: usize,
        max: usize,
    },
    Pointed {
        max: usize,
    },
    Returned {
        size: usize,
        max: usize,
    },
    /// As many bits as the first argument says.
    Bits,
    /// The strings of a list, each with its NUL. A last byte that is no NUL says that it was cut.
    Strings,
    /// [`limit::VECTORS`] places for `iovec`s, as many as the next argument says; then, if data is
    /// wanted, [`limit::FILLED_VECTORS`] places for a length byte and [`limit::DATA`].
    Vectors,
    /// A `msghdr`, a place for its address, and its vectors as above.
    Message,
}

impl Extent {
    /// As many as an `fd_set` has.
    pub const MAX_BITS: usize = 1024;
}

/// What is needed to show one.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub arch: Arch,
    pub buffers: bool,
    /// The number of its elements, as the call had it.
    pub count: u64,
    /// The two arguments before it.
    pub before: [u64; 2],
}

/// x86-64 packs it.
fn epoll_size(arch: Arch) -> usize {
    if arch == Arch::X86_64 { 12 } else { 16 }
}

impl Struct {
    pub fn extent(self, is_out: bool, arch: Arch) -> Extent {
        use Struct::*;
        Extent::Fixed(match self {
            Address if is_out => return Extent::Pointed { max: limit::ADDRESS },
            Address => return Extent::Next { size: 1, max: limit::ADDRESS },
            SocketOption if is_out => return Extent::Pointed { max: 8 },
            SocketOption => return Extent::Next { size: 1, max: 8 },
            Arguments | Environment => return Extent::Strings,
            DescriptorSet => return Extent::Bits,
            EpollEvents => return Extent::Returned { size: epoll_size(arch), max: limit::ARRAY },
            Link => return Extent::Returned { size: 1, max: limit::LONG },
            Message => return Extent::Message,
            PollDescriptors => return Extent::Next { size: 8, max: limit::ARRAY },
            Vectors => return Extent::Vectors,
            EpollEvent => epoll_size(arch),
            Int | WaitStatus => 4,
            Offset | Pair | SignalSet => 8,
            Limit | Timespec | Timeval => 16,
            OpenHow => 24,
            Itimerspec | Itimerval | SignalAction | SignalInfo | Timespecs | Timevals => 32,
            Stat | Statx => 56,
            CloneArgs => 64,
        })
    }

    /// `None` if it is too short, or is not to be shown.
    pub(super) fn write(self, bytes: &[u8], setting: Setting, out: &mut Vec<u8>) -> Option<()> {
        use Struct::*;
        let Setting { arch, count, .. } = setting;
        let word = |at: usize| Cursor::at(bytes, at).u64();
        let int = |at: usize| Cursor::at(bytes, at).u32().map(u32::cast_signed);
        let named = |names: &Names, number: u64| name_or_number(names, number, arch);
        let time = |at: usize, unit: &str| {
            Some(match word(at + 8)? {
                0x3fff_ffff if self == Timespecs => "UTIME_NOW".into(),
                0x3fff_fffe if self == Timespecs => "UTIME_OMIT".into(),
                part => format!("{{tv_sec={}, tv_{unit}={}}}", word(at)? as i64, part as i64),
            })
        };
        let unit = if matches!(self, Timeval | Timevals | Itimerval) { "usec" } else { "nsec" };
        let text = match self {
            Address => return socket_address(bytes, out),
            Arguments => return strings(bytes, out),
            Environment => return strings(bytes, out).filter(|()| setting.buffers),
            Message => return message(bytes, setting, out),
            Vectors => return vectors(bytes, setting, out),
            Link => {
                out.extend(until_nul(bytes).iter().chain(if count > bytes.len() as u64 {
                    &b"..."[..]
                } else {
                    b""
                }));
                return Some(());
            }
            Timespec | Timeval => time(0, unit)?,
            Timespecs | Timevals => format!("[{}, {}]", time(0, unit)?, time(16, unit)?),
            Itimerspec | Itimerval => {
                format!("{{it_interval={}, it_value={}}}", time(0, unit)?, time(16, unit)?)
            }
            Int => format!("[{}]", int(0)?),
            Offset => format!("[{}]", word(0)? as i64),
            Pair => format!("[{}, {}]", int(0)?, int(4)?),
            Limit => {
                let show =
                    |it| if it == u64::MAX { "RLIM_INFINITY".into() } else { format!("{it}") };
                format!("{{rlim_cur={}, rlim_max={}}}", show(word(0)?), show(word(8)?))
            }
            Stat => format!(
                "{{st_mode={}, st_size={}}}",
                mode(int(if arch == Arch::X86_64 { 24 } else { 16 })? as u64),
                word(48)?
            ),
            Statx => {
                format!("{{stx_mode={}, stx_size={}}}", mode(int(28)? as u16 as u64), word(40)?)
            }
            OpenHow => format!(
                "{{flags={}, mode={}, resolve={}}}",
                named(names::OPEN, word(0)?),
                mode(word(8)?),
                named(names::RESOLVE, word(16)?)
            ),
            CloneArgs => format!(
                "{{flags={}, exit_signal={}, stack={:#x}, stack_size={}}}",
                named(names::UNSHARE, word(0)?),
                named(names::SIGNAL, word(32)?),
                word(40)?,
                word(48)?
            ),
            SignalSet => signal_set(word(0)?),
            SignalAction => {
                let handler = word(0)?;
                let handler = ["SIG_DFL", "SIG_IGN"]
                    .get(handler as usize)
                    .map_or(format!("{handler:#x}"), |&it| it.into());
                format!(
                    "{{sa_handler={handler}, sa_mask={}, sa_flags={}}}",
                    signal_set(word(24)?),
                    named(names::SIGNAL_ACTION, word(8)? as u32 as u64)
                )
            }
            SignalInfo if int(0)? == 0 => "{}".into(),
            SignalInfo => {
                let (signal, code) = (int(0)?, int(8)?);
                let sender = if code <= 0 || signal == libc::SIGCHLD {
                    format!(", si_pid={}", int(16)?)
                } else {
                    String::new()
                };
                let status = match (signal, code) {
                    (libc::SIGCHLD, 1) => format!(", si_status={}", int(24)?),
                    (libc::SIGCHLD, 2..=6) => format!(", si_status={}", signal_name(int(24)?)),
                    _ => String::new(),
                };
                format!(
                    "{{si_signo={}, si_code={}{sender}{status}}}",
                    signal_name(signal),
                    signal_code(signal, code)
                )
            }
            WaitStatus => match int(0)? {
                0xffff => "{continued}".into(),
                it if it & 0x7f == 0 => format!("{{exited with {}}}", it >> 8 & 0xff),
                it if it & 0xff == 0x7f => {
                    format!("{{stopped by {}}}", signal_name(it >> 8 & 0x7f))
                }
                it => format!(
                    "{{killed by {}{}}}",
                    signal_name(it & 0x7f),
                    if it & 0x80 != 0 { ", core dumped" } else { "" }
                ),
            },
            SocketOption => {
                match (setting.before.map(|it| it as i32), int(0).filter(|_| bytes.len() == 4)?) {
                    ([libc::SOL_SOCKET, libc::SO_ERROR], errno @ 1..) => {
                        format!("[{}]", syscall::errno_name(Some(arch), errno as u64)?)
                    }
                    (_, number) => format!("[{number}]"),
                }
            }
            DescriptorSet => {
                let bits = (8 * bytes.len()).min(count as usize);
                let set = (0..bits).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 != 0);
                list(set.map(|fd| fd.to_string()), count > bits as u64)
            }
            EpollEvent => epoll_event(bytes, arch)?,
            EpollEvents => {
                let events = bytes.chunks_exact(epoll_size(arch));
                list(
                    events.clone().filter_map(|it| epoll_event(it, arch)),
                    count > events.len() as u64,
                )
            }
            PollDescriptors => {
                // `before[0]` says whether the call has ended, and so has set `revents`.
                let entry = |&[a, b, c, d, e, f, g, h]: &[u8; 8]| {
                    let [asked, got] = [[e, f], [g, h]].map(|it| u64::from(u16::from_le_bytes(it)));
                    let got = if got != 0 && setting.before[0] != 0 {
                        format!(", revents={}", named(names::POLL, got))
                    } else {
                        String::new()
                    };
                    format!(
                        "{{fd={}, events={}{got}}}",
                        i32::from_le_bytes([a, b, c, d]),
                        named(names::POLL, asked)
                    )
                };
                list(bytes.as_chunks().0.iter().map(entry), count > bytes.len() as u64 / 8)
            }
        };
        out.extend(text.bytes());
        Some(())
    }
}

fn name_or_number(names: &Names, number: u64, arch: Arch) -> String {
    let mut text = Vec::new();
    match names.write(number, arch, &mut text) {
        Some(()) => String::from_utf8_lossy(&text).into(),
        None if names.values.is_empty() && number != 0 => format!("{number:#x}"),
        None => (number as i32).to_string(),
    }
}

/// In the numbering of x86-64 and arm64.
pub fn signal_name(signal: i32) -> String {
    name_or_number(names::SIGNAL, signal as u64, Arch::X86_64)
}

/// The name of a signal's `si_code`.
pub fn signal_code(signal: i32, code: i32) -> String {
    let names = match (signal, code) {
        (libc::SIGCHLD, 1..=6) => names::CHILD_CODE,
        (libc::SIGSEGV, 1..=4) => names::SEGV_CODE,
        _ => names::SIGNAL_CODE,
    };
    name_or_number(names, code as u64, Arch::X86_64)
}

fn mode(number: u64) -> String {
    let mut text = Vec::new();
    write_mode(number, &mut text);
    String::from_utf8_lossy(&text).into()
}

fn list(items: impl Iterator<Item = String>, is_cut: bool) -> String {
    format!("[{}]", items.chain(is_cut.then(|| "...".into())).collect::<Vec<_>>().join(", "))
}

/// A set that has most signals is shown by those that it lacks.
fn signal_set(set: u64) -> String {
    let (not, set) = if set.count_ones() > 32 { ("~", !set) } else { ("", set) };
    format!(
        "{not}{}",
        list((0..64).filter(|bit| set >> bit & 1 != 0).map(|bit| signal_name(bit + 1)), false)
    )
}

fn epoll_event(bytes: &[u8], arch: Arch) -> Option<String> {
    let (events, data) =
        (Cursor::new(bytes).u32()?, Cursor::at(bytes, epoll_size(arch) - 8).u64()?);
    let data = if data >> 32 == 0 { data.to_string() } else { format!("{data:#x}") };
    Some(format!("{{events={}, data={data}}}", name_or_number(names::EPOLL, events.into(), arch)))
}

/// A Unix socket's abstract name starts with `@`.
pub fn socket_address(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut cursor = Cursor::new(bytes);
    let family = cursor.u16()?;
    match (i32::from(family), cursor.rest()) {
        (libc::AF_UNIX, [0, name @ ..]) if name.iter().any(|&byte| byte != 0) => {
            out.extend(b"@".iter().chain(name))
        }
        (libc::AF_UNIX, path @ [1..=u8::MAX, ..]) => out.extend(until_nul(path)),
        (libc::AF_INET, rest) => {
            let mut rest = Cursor::new(rest);
            let port = u16::from_be_bytes(rest.array()?);
            write!(out, "{}", SocketAddrV4::new(Ipv4Addr::from(rest.array::<4>()?), port)).ok()?;
        }
        (libc::AF_INET6, rest) => {
            let mut rest = Cursor::new(rest);
            let (port, _flow) = (u16::from_be_bytes(rest.array()?), rest.u32()?);
            let address = Ipv6Addr::from(rest.array::<16>()?);
            write!(out, "{}", SocketAddrV6::new(address, port, 0, rest.u32().unwrap_or(0))).ok()?;
        }
        _ => write!(
            out,
            "{{sa_family={}}}",
            name_or_number(names::FAMILY, family.into(), Arch::X86_64)
        )
        .ok()?,
    }
    Some(())
}

fn strings(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut words: Vec<&[u8]> = bytes.split(|&byte| byte == 0).collect();
    let cut = words.pop().filter(|rest| !rest.is_empty());
    // What was cut ends in a byte that is only a mark.
    let start = cut.map(|rest| &rest[..rest.len() - 1]).filter(|start| !start.is_empty());
    for (at, word) in words.iter().copied().chain(start).enumerate() {
        out.extend((at > 0).then_some(b' '));
        shell_word(word, out);
    }
    out.extend(cut.map_or("", |_| " ...").bytes());
    Some(())
}

fn vectors(bytes: &[u8], Setting { count, buffers, .. }: Setting, out: &mut Vec<u8>) -> Option<()> {
    let entry = |at: usize| {
        let len = Cursor::at(bytes, 16 * at + 8).u64()?;
        let place = bytes.get(16 * limit::VECTORS + (1 + limit::DATA) * at..).filter(|_| buffers);
        let data = place
            .and_then(|place| place.get(1..=usize::from(*place.first()? & 63)))
            .filter(|it| !it.is_empty());
        let is_cut = |data: &[u8]| {
            if data.len() == limit::DATA && len > limit::DATA as u64 { "..." } else { "" }
        };
        let data =
            data.map(|data| format!("iov_base=\"{}\"{}, ", data.escape_ascii(), is_cut(data)));
        Some(format!("{{{}iov_len={len}}}", data.unwrap_or_default()))
    };
    let entries: Vec<String> =
        (0..limit::VECTORS.min(count as usize)).map(entry).collect::<Option<_>>()?;
    out.extend(list(entries.into_iter(), count > limit::VECTORS as u64).bytes());
    Some(())
}

fn message(bytes: &[u8], setting: Setting, out: &mut Vec<u8>) -> Option<()> {
    let word = |at: usize| Cursor::at(bytes, at).u64();
    let (name, rest) = bytes.get(limit::MESSAGE_HEAD..)?.split_at_checked(limit::ADDRESS)?;
    out.push(b'{');
    if word(0)? != 0
        && let name @ [_, _, ..] = &name[..(word(8)? as u32 as usize).min(name.len())]
    {
        out.extend(b"msg_name=");
        socket_address(name, out)?;
        out.extend(b", ");
    }
    out.extend(b"msg_iov=");
    vectors(rest, Setting { count: word(24)?, ..setting }, out)?;
    write!(out, ", msg_controllen={}}}", word(40)?).ok()
}
