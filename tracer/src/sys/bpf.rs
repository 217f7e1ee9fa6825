//! The `bpf` calls that aya does not offer, made on its descriptors. Unsafe because the call takes
//! raw pointers.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

const MAP_CREATE: libc::c_int = 0;
const MAP_LOOKUP_ELEM: libc::c_int = 1;
const MAP_UPDATE_ELEM: libc::c_int = 2;
const MAP_DELETE_ELEM: libc::c_int = 3;
const PROG_LOAD: libc::c_int = 5;
const PROG_TEST_RUN: libc::c_int = 10;
const OBJ_GET_INFO_BY_FD: libc::c_int = 15;
const RAW_TRACEPOINT_OPEN: libc::c_int = 17;
const BTF_LOAD: libc::c_int = 18;
const MAP_LOOKUP_BATCH: libc::c_int = 24;
const LINK_CREATE: libc::c_int = 28;
const ITER_CREATE: libc::c_int = 33;
const ARRAY_OF_MAPS: u64 = 12;
const NO_EXIST: u64 = 1;
/// Attach types.
const TRACE_RAW_TP: u64 = 23;
const TRACE_ITER: u64 = 28;
const TRACE_FENTRY: u64 = 24;
const PERF_EVENT: u64 = 41;
const UPROBE_MULTI: u64 = 48;
/// A flag of a program.
const SLEEPABLE: u64 = 1 << 4;
/// The place of `recursion_misses` among the 64-bit words of `bpf_prog_info`.
const RECURSION_MISSES: usize = 26;
/// The place of `perf_event.kprobe.missed` among those of `bpf_link_info`.
const KPROBE_MISSED: usize = 6;

/// How much of the verifier's log is kept: its end, or before Linux 6.4 its start.
const LOG_SIZE: usize = 4 << 20;

#[derive(Clone, Copy)]
pub enum MapType {
    Hash = 1,
    Array = 2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramType {
    /// A kprobe's or a uprobe's. One for [`attach_uprobes`] serves nothing else.
    Probe {
        is_multi: bool,
        sleeps: bool,
    },
    /// fentry or fexit, for the function with this BTF id.
    Trampoline {
        function: u32,
        is_exit: bool,
    },
    Tracepoint,
    PerfEvent,
    RawTracepoint,
    /// For the one raw tracepoint whose arguments have the types of this BTF id.
    TypedTracepoint(u32),
    /// For the iterator that the function with this BTF id declares.
    Iterator(u32),
}

/// A value whose bytes can be handed to the kernel.
///
/// # Safety
///
/// The type must have no padding.
pub unsafe trait Plain: Copy {
    fn bytes(&self) -> &[u8] {
        // SAFETY: without padding, every byte of the value is initialised.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

/// # Safety
///
/// Every address in `attr` must be valid for what `command` does with it.
unsafe fn bpf<const N: usize>(
    command: libc::c_int,
    attr: &mut [u64; N],
) -> io::Result<libc::c_int> {
    // SAFETY: `attr` is writable for its stated size; the caller answers for the rest.
    let status = unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), 8 * N) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status as libc::c_int) }
}

fn number(fd: BorrowedFd<'_>) -> u64 {
    fd.as_raw_fd() as u64
}

pub fn create_map(kind: MapType, key: u32, value: u32, entries: u32) -> io::Result<OwnedFd> {
    let mut attr =
        [kind as u64 | u64::from(key) << 32, u64::from(value) | u64::from(entries) << 32];
    // SAFETY: there is no address, and the call returns a new descriptor.
    unsafe { bpf(MAP_CREATE, &mut attr).map(|map| OwnedFd::from_raw_fd(map)) }
}

/// Sets an element of an array.
pub fn set_element(map: BorrowedFd<'_>, index: u32, value: &[u8]) -> io::Result<()> {
    let mut attr = [number(map), &raw const index as u64, value.as_ptr() as u64, 0];
    // SAFETY: the kernel only reads the key and the value, and checks those reads.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut attr) }.map(drop)
}

/// Waits until every program that is running has ended, as the kernel does when a map of maps changes.
pub struct Barrier {
    outer: OwnedFd,
    inner: OwnedFd,
}

impl Barrier {
    pub fn new() -> io::Result<Self> {
        let inner = create_map(MapType::Array, 4, 4, 1)?;
        let mut attr = [ARRAY_OF_MAPS | 4 << 32, 4 | 1 << 32, number(inner.as_fd()) << 32];
        // SAFETY: there is no address, and the call returns a new descriptor.
        let outer = unsafe { OwnedFd::from_raw_fd(bpf(MAP_CREATE, &mut attr)?) };
        Ok(Self { outer, inner })
    }

    pub fn wait(&self) -> io::Result<()> {
        set_element(self.outer.as_fd(), 0, &self.inner.as_raw_fd().to_ne_bytes())
    }
}

/// A hash map whose keys have `KEY` bytes.
pub struct HashMap<const KEY: usize> {
    fd: OwnedFd,
    value_size: usize,
}

impl<const KEY: usize> HashMap<KEY> {
    pub fn new(value_size: u32, entries: u32) -> io::Result<Self> {
        Ok(Self {
            fd: create_map(MapType::Hash, KEY as u32, value_size, entries)?,
            value_size: value_size as usize,
        })
    }

    /// Fails if the key is there, or if the map is full. The value is cut or padded to fit.
    pub fn insert(&self, key: &[u8; KEY], mut value: Vec<u8>) -> io::Result<()> {
        value.resize(self.value_size, 0);
        let mut attr = [number(self.as_fd()), key.as_ptr() as u64, value.as_ptr() as u64, NO_EXIST];
        // SAFETY: the kernel only reads the key and the value, which have the map's sizes.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }

    pub fn get(&self, key: &[u8; KEY]) -> io::Result<Vec<u8>> {
        let mut value = vec![0_u8; self.value_size];
        let mut attr = [number(self.as_fd()), key.as_ptr() as u64, value.as_mut_ptr() as u64];
        // SAFETY: both have the map's sizes, and the value is writable.
        unsafe { bpf(MAP_LOOKUP_ELEM, &mut attr) }.map(|_| value)
    }

    pub fn remove(&self, key: &[u8; KEY]) -> io::Result<()> {
        let mut attr = [number(self.as_fd()), key.as_ptr() as u64];
        // SAFETY: the kernel only reads the key, which has the map's size.
        unsafe { bpf(MAP_DELETE_ELEM, &mut attr) }.map(drop)
    }

    /// Shows each value to `visit`.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        const BATCH: usize = 1024;
        let (mut keys, mut values) = (vec![0_u8; BATCH * KEY], vec![0_u8; BATCH * self.value_size]);
        let (mut place, mut from) = (0_u64, 0);
        loop {
            let (to, count) = (&raw mut place as u64, BATCH as u64 | number(self.as_fd()) << 32);
            let mut attr =
                [from, to, keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64, count, 0, 0];
            // SAFETY: the place, the keys and the values are writable, for that count of the map's sizes.
            let is_last = match unsafe { bpf(MAP_LOOKUP_BATCH, &mut attr) } {
                Err(error) if error.kind() == io::ErrorKind::NotFound => true,
                outcome => outcome.map(|_| false)?,
            };
            values.chunks(self.value_size).take(attr[4] as u32 as usize).for_each(&mut visit);
            if is_last {
                return Ok(());
            }
            from = to;
        }
    }
}

impl<const KEY: usize> AsFd for HashMap<KEY> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Runs an iterator's program over all its objects. What that writes is read from the result.
pub fn iterate(program: BorrowedFd<'_>) -> io::Result<std::fs::File> {
    // SAFETY: there is no address, and each call returns a new descriptor.
    unsafe {
        let link = OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut [number(program), TRACE_ITER])?);
        bpf(ITER_CREATE, &mut [number(link.as_fd())]).map(|file| std::fs::File::from_raw_fd(file))
    }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = [btf.as_ptr() as u64, 0, btf.len() as u64];
    // SAFETY: the kernel only reads the types, and the call returns a new descriptor.
    unsafe { bpf(BTF_LOAD, &mut attr).map(|btf| OwnedFd::from_raw_fd(btf)) }
}

/// `types` is BTF, with each function's first instruction and its type there.
pub fn load(
    kind: ProgramType,
    name: &str,
    code: &[u64],
    types: Option<(BorrowedFd<'_>, &[[u32; 2]])>,
    log: Option<&mut String>,
) -> io::Result<OwnedFd> {
    let mut attr = [0; 14];
    let kind = match kind {
        ProgramType::Probe { is_multi, sleeps } => {
            (attr[5], attr[8]) =
                ((u64::from(sleeps) * SLEEPABLE) << 32, (u64::from(is_multi) * UPROBE_MULTI) << 32);
            2
        }
        ProgramType::Trampoline { function, is_exit } => {
            (attr[8], attr[13]) =
                ((TRACE_FENTRY + u64::from(is_exit)) << 32, u64::from(function) << 32);
            26
        }
        ProgramType::Tracepoint => 5,
        ProgramType::PerfEvent => 7,
        ProgramType::RawTracepoint => 17,
        ProgramType::TypedTracepoint(id) => {
            (attr[8], attr[13]) = (TRACE_RAW_TP << 32, u64::from(id) << 32);
            26
        }
        ProgramType::Iterator(id) => {
            (attr[8], attr[13]) = (TRACE_ITER << 32, u64::from(id) << 32);
            26
        }
    };
    attr[0] = kind | (code.len() as u64) << 32;
    (attr[1], attr[2]) = (code.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64);
    let mut text = vec![0_u8; if log.is_some() { LOG_SIZE } else { 0 }];
    if log.is_some() {
        (attr[3], attr[4]) = (1 | (LOG_SIZE as u64) << 32, text.as_mut_ptr() as u64);
    }
    let name = name.bytes().take(15).rev().fold(0, |all, byte| all << 8 | u128::from(byte));
    (attr[6], attr[7]) = (name as u64, (name >> 64) as u64);
    if let Some((btf, functions)) = types {
        attr[9] = number(btf) | 8 << 32;
        (attr[10], attr[11]) = (functions.as_ptr() as u64, functions.len() as u64);
    }
    // SAFETY: `text` is writable for its stated size, the kernel only reads the rest, and the call
    // returns a new descriptor.
    let mut call = || unsafe { bpf(PROG_LOAD, &mut attr).map(|it| OwnedFd::from_raw_fd(it)) };
    // A signal makes the verifier give up.
    let mut tries = std::iter::repeat_with(&mut call).take(5);
    let program =
        tries.find(|it| !it.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock));
    if let Some(log) = log {
        *log = String::from_utf8_lossy(crate::model::wire::until_nul(&text)).into();
    }
    program.unwrap_or_else(|| Err(io::ErrorKind::WouldBlock.into()))
}

/// Attaches a program to a perf event, which the returned link keeps open.
pub fn attach_to_event(
    program: BorrowedFd<'_>,
    event: BorrowedFd<'_>,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let mut attr = [number(program) | number(event) << 32, PERF_EVENT, cookie];
    // SAFETY: there is no address, and the call returns a new descriptor.
    unsafe { bpf(LINK_CREATE, &mut attr).map(|link| OwnedFd::from_raw_fd(link)) }
}

/// Attaches a program to the function that it was loaded for.
pub fn attach_trampoline(
    program: BorrowedFd<'_>,
    is_exit: bool,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let mut attr = [number(program), TRACE_FENTRY + u64::from(is_exit), 0, cookie];
    // SAFETY: there is no address, and the call returns a new descriptor.
    unsafe { bpf(LINK_CREATE, &mut attr).map(|link| OwnedFd::from_raw_fd(link)) }
}

/// An instruction in a file, the offset of its semaphore or 0, and what its program is told.
#[derive(Clone, Copy)]
pub struct Uprobe {
    pub offset: u64,
    pub semaphore: u64,
    pub cookie: u64,
}

/// Attaches a program to many instructions of a file by one link: in one process, or in all.
pub fn attach_uprobes(
    program: BorrowedFd<'_>,
    path: &Path,
    probes: &[Uprobe],
    on_return: bool,
    process: Option<u32>,
) -> io::Result<OwnedFd> {
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    let parts: [fn(&Uprobe) -> u64; 3] = [|it| it.offset, |it| it.semaphore, |it| it.cookie];
    let lists = parts.map(|part| Vec::from_iter(probes.iter().map(part)));
    let [offsets, semaphores, cookies] = lists.each_ref().map(|list| list.as_ptr() as u64);
    let (count, process) =
        (probes.len() as u64 | u64::from(on_return) << 32, process.unwrap_or(0).into());
    let mut attr = [
        number(program),
        UPROBE_MULTI,
        path.as_ptr() as u64,
        offsets,
        semaphores,
        cookies,
        count,
        process,
    ];
    // SAFETY: the kernel only reads the path and the lists, which have that count, and the call returns
    // a new descriptor.
    unsafe { bpf(LINK_CREATE, &mut attr).map(|link| OwnedFd::from_raw_fd(link)) }
}

/// Attaches a program to a raw tracepoint, until the returned link is closed. A typed one knows which.
pub fn attach_raw(program: BorrowedFd<'_>, tracepoint: Option<&str>) -> io::Result<OwnedFd> {
    let name = tracepoint.map(std::ffi::CString::new).transpose()?;
    let mut attr = [name.as_ref().map_or(0, |name| name.as_ptr() as u64), number(program)];
    // SAFETY: the kernel only reads the name, and the call returns a new descriptor.
    unsafe { bpf(RAW_TRACEPOINT_OPEN, &mut attr).map(|link| OwnedFd::from_raw_fd(link)) }
}

/// Runs a raw tracepoint program once in the calling task, and gives its result.
pub fn run_once(program: BorrowedFd<'_>) -> io::Result<u32> {
    let mut attr = [0; 10];
    attr[0] = number(program);
    // SAFETY: there is no address.
    unsafe { bpf(PROG_TEST_RUN, &mut attr) }?;
    Ok((attr[0] >> 32) as u32)
}

/// How often the kernel skipped a program because another was running on the CPU.
pub fn recursion_misses(program: BorrowedFd<'_>) -> io::Result<u64> {
    info_word(program, RECURSION_MISSES)
}

/// How often the kprobe of a link was hit and could not run. It is 0 before Linux 6.7.
pub fn kprobe_misses(link: BorrowedFd<'_>) -> io::Result<u64> {
    info_word(link, KPROBE_MISSED)
}

fn info_word(object: BorrowedFd<'_>, place: usize) -> io::Result<u64> {
    let mut words = [0_u64; RECURSION_MISSES + 1];
    let info = &mut words[..=place];
    let mut attr = [number(object) | (size_of_val(info) as u64) << 32, info.as_mut_ptr() as u64];
    // SAFETY: `info` is writable for its stated size, and being zeroed it holds no address.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut attr) }?;
    Ok(info[place])
}
