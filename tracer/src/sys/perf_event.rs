//! A perf event's descriptor. Unsafe because `perf_event_open` and its ioctls take raw pointers.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings, ioctls};

use crate::model::record::attr::read;
use crate::model::record::{Attr, ReadValues};
use crate::model::wire::Cursor;

/// Whose activity an event sees.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// Every task.
    All,
    /// One thread; 0 is the caller.
    Thread(u32),
    /// The tasks in the cgroup whose directory is open, and in those below it.
    Cgroup(BorrowedFd<'a>),
}

#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

fn check(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

impl PerfEvent {
    /// Opens an event on one CPU or, for a thread, on all of them.
    pub fn open(
        attr: &Attr,
        scope: Scope<'_>,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        #[repr(align(8))]
        struct Aligned([u8; Attr::MAX_SIZE]);
        let mut attr = Aligned(attr.to_bytes(attr.smallest_size()));
        let (pid, flags) = match scope {
            Scope::All => (-1, 0),
            Scope::Thread(tid) => (tid as i32, 0),
            Scope::Cgroup(directory) => (directory.as_raw_fd(), bindings::PERF_FLAG_PID_CGROUP),
        };
        let flags = (flags | bindings::PERF_FLAG_FD_CLOEXEC).into();
        let cpu = cpu.map_or(-1, |cpu| cpu as i32);
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        // SAFETY: the buffer is an aligned, writable attr of at least its stated size. The kernel
        // only reads through any pointer among its fields, and checks each such read.
        let fd = check(unsafe {
            perf_event_open_sys::perf_event_open(
                attr.0.as_mut_ptr().cast(),
                pid,
                cpu,
                leader,
                flags,
            )
        })?;
        // SAFETY: the call has just returned this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Starts the event. The members of a group run only while their leader does.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the request takes a number, and the descriptor is open.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the request takes a number, and the descriptor is open.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The id that its records carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64 through the pointer.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &raw mut id) })?;
        Ok(id)
    }

    /// Sends its records to the ring of another event on the same CPU, with the same clock.
    pub fn set_output(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, and both are open.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Gives a tracepoint an ftrace filter, which applies to this event alone.
    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: the kernel only reads the string, which ends in a NUL.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
            .map(drop)
    }

    /// Lets a `perf_event` program drop samples of this event.
    pub fn set_program(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, and both are open.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The most that the kernel lets one `read` of a group need.
const MAX_READ: usize = 16 << 10;

/// What one descriptor gives. What its `read_format` does not ask for is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub value: u64,
    /// Nanoseconds for which it should have counted.
    pub enabled: u64,
    /// Nanoseconds for which it did.
    pub running: u64,
    pub id: u64,
    pub lost: u64,
}

impl Reading {
    /// `None` for a pinned event that has lost its PMU, and with it its count.
    pub fn of(event: &PerfEvent, format: u64) -> io::Result<Option<Self>> {
        let is_group = format & read::GROUP != 0;
        let mut buffer = vec![0; if is_group { MAX_READ } else { 5 * size_of::<u64>() }];
        let len = rustix::io::read(event, &mut buffer[..])?;
        let Some(values) = ReadValues::parse(&mut Cursor::new(&buffer[..len]), format) else {
            return Ok(None);
        };
        let id = if is_group && format & read::ID != 0 { Some(event.id()?) } else { None };
        Ok(values.iter().find(|value| id.is_none() || value.id == id).map(|own| Self {
            value: own.value,
            enabled: values.enabled.unwrap_or(0),
            running: values.running.unwrap_or(0),
            id: own.id.unwrap_or(0),
            lost: own.lost.unwrap_or(0),
        }))
    }

    /// What has been added since an earlier reading. With `snapshot`, the value stays as it is.
    pub fn since(self, earlier: Self, snapshot: bool) -> Self {
        Self {
            value: if snapshot { self.value } else { self.value.saturating_sub(earlier.value) },
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
            id: self.id,
            lost: self.lost.saturating_sub(earlier.lost),
        }
    }
}

#[cfg(test)]
impl PerfEvent {
    /// Any descriptor in an event's place. Its reads give the counts, and every request fails.
    pub fn fake(fd: OwnedFd) -> Self {
        Self(fd)
    }
}
