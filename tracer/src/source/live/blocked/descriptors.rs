//! What a descriptor is, from /proc, in the words that the programs have for it.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use procfs::process::Process;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Descriptors {
    /// By network namespace, and then by inode.
    sockets: FxHashMap<PathBuf, FxHashMap<u64, Vec<u8>>>,
}

impl Descriptors {
    pub fn describe(&mut self, pid: u32, tid: u32, descriptor: i32) -> Option<Vec<u8>> {
        let link = |name: &str| fs::read_link(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        let target = link(&format!("fd/{descriptor}"))?;
        let mut socket = || {
            let inode: u64 =
                target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
            self.sockets.entry(link("ns/net")?).or_insert_with(|| sockets(tid)).get(&inode).cloned()
        };
        Some(socket().unwrap_or_else(|| target.clone().into_os_string().into_vec()))
    }
}

fn sockets(tid: u32) -> FxHashMap<u64, Vec<u8>> {
    let Ok(task) = Process::new(tid as i32) else { return FxHashMap::default() };
    let ends = |protocol: &str, own: SocketAddr, peer: SocketAddr| match (own.port(), peer.port()) {
        (0, _) => protocol.into(),
        (_, 0) => format!("{protocol} {own}").into_bytes(),
        _ => format!("{protocol} {own}->{peer}").into_bytes(),
    };
    let tcp = [task.tcp(), task.tcp6()].into_iter().flatten().flatten();
    let udp = [task.udp(), task.udp6()].into_iter().flatten().flatten();
    let unix = task.unix().into_iter().flatten().map(|it| match it.path {
        Some(path) => (it.inode, [b"UNIX ".into(), path.into_os_string().into_vec()].concat()),
        None => (it.inode, format!("UNIX:[{}]", it.inode).into_bytes()),
    });
    tcp.map(|it| (it.inode, ends("TCP", it.local_address, it.remote_address)))
        .chain(udp.map(|it| (it.inode, ends("UDP", it.local_address, it.remote_address))))
        .chain(unix)
        .collect()
}
