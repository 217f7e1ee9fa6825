//! A socket as text: its protocol, and the addresses of its ends.

use crate::descriptor::{member, put_inode};
use crate::kernel::{self, read};
use crate::maps::config;
use crate::work::{Work, bounded, put_number, work};

const UNIX: u16 = 1;
const IPV4: u16 = 2;
const IPV6: u16 = 10;
const NETLINK: u16 = 16;
const TCP: u16 = 6;
const UDP: u16 = 17;
const MPTCP: u16 = 262;
const PATH_LEN: u32 = 108;

/// The verifier checks this once, whoever calls it, and so it does the other functions that are not
/// inlined. Before Linux 6.9 each takes 32 bytes or more of a stack of 512, so their calls nest little.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_socket(file: u64) -> u64 {
    let Some(work) = work() else { return 0 };
    if put_named(work, member!(file, file_private)) == 0 { put_inode(file) } else { 1 }
}

/// Gives 0 if only its number can tell it from others.
#[inline(always)]
fn put_named(work: &mut Work, socket: u64) -> u64 {
    let sock: u64 = member!(socket, socket_sock);
    let (family, protocol): (u16, u16) = (member!(sock, sock_family), member!(sock, sock_protocol));
    match (family, protocol) {
        (IPV4 | IPV6, TCP | MPTCP) => work.put(b"TCP"),
        (IPV4 | IPV6, UDP) => work.put(b"UDP"),
        (UNIX, _) => return put_unix(work, sock),
        (NETLINK, _) => {
            work.put(b"NETLINK");
            return 0;
        }
        _ => {
            work.put(b"socket");
            return 0;
        }
    }
    let (own, peer): (u16, u16) = (member!(sock, sock_ports[0]), member!(sock, sock_ports[1]));
    let address = |side: usize| {
        let offsets =
            if family == IPV4 { config!(files.sock_ipv4) } else { config!(files.sock_ipv6) };
        sock + u64::from(offsets[side])
    };
    if own != 0 {
        work.put(b" ");
        put_end(address(0), family.into(), own.into());
        if peer != 0 {
            work.put(b"->");
            put_end(address(1), family.into(), u16::from_be(peer).into());
        }
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn put_end(address: u64, family: u64, port: u64) -> u64 {
    let Some(work) = work() else { return 0 };
    if family == IPV4.into() {
        put_ipv4(work, address);
    } else {
        work.put(b"[");
        if read::<u64>(address) == 0 && read::<u32>(address + 8) == 0xffff_0000 {
            work.put(b"::ffff:");
            put_ipv4(work, address + 12);
        } else {
            put_ipv6(work, address);
        }
        work.put(b"]");
    }
    work.put(b":");
    put_number(port, 0)
}

#[inline(always)]
fn put_ipv4(work: &mut Work, address: u64) {
    let bytes: u32 = read(address);
    for shift in [0, 8, 16, 24] {
        if shift > 0 {
            work.put(b".");
        }
        put_number((bytes >> shift & 0xff).into(), 0);
    }
}

/// The first of the longest runs of zeroes is left out, if that has at least two.
#[inline(always)]
fn put_ipv6(work: &mut Work, address: u64) {
    let group = |at: u64| ipv6_group(address + 2 * at);
    work.state[0] = 0;
    for at in 0..8 {
        let starts = group(at).wrapping_sub(1) >> 63 << at | kernel::load(&work.state[0]);
        kernel::store(&mut work.state[0], starts);
    }
    let mut starts = kernel::load(&work.state[0]);
    work.state[0] = 0;
    for len in 2..=8 {
        starts &= starts >> 1;
        if starts == 0 {
            break;
        }
        kernel::store(&mut work.state[0], ((1 << len) - 1) * (starts & starts.wrapping_neg()));
    }
    for at in 0..8 {
        let left_out = kernel::load(&work.state[0]);
        let is_shown = left_out >> at & 1 == 0;
        if if is_shown { at > 0 } else { (left_out << 1) >> at & 1 == 0 } {
            work.put(b":");
        }
        if is_shown {
            put_number(group(at), 1);
        }
    }
    if kernel::load(&work.state[0]) >> 7 != 0 {
        work.put(b":");
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn ipv6_group(address: u64) -> u64 {
    u16::from_be(read(address)).into()
}

/// By its own name, or else by its peer's.
#[inline(always)]
fn put_unix(work: &mut Work, sock: u64) -> u64 {
    work.put(b"UNIX");
    let (own, peer): (u64, u64) = (member!(sock, unix_address), member!(sock, unix_peer));
    let address = if own == 0 && peer != 0 { member!(peer, unix_address) } else { own };
    let len: u32 = member!(address, address_len);
    if config!(files.unix_address) == 0 || len <= 2 {
        return 0;
    }
    work.put(b" ");
    if own == 0 {
        work.put(b"->");
    }
    let len = u64::from((len - 2).min(PATH_LEN));
    kernel::copy(work.next(), bounded(len), address + u64::from(config!(files.address_name)) + 2);
    if let first @ 0 = &mut work.at(work.end)[0] {
        *first = b'@';
    }
    work.advance(len);
    1
}
