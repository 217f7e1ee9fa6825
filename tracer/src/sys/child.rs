//! A command that is forked now and executed later, so that events can be attached in between.
//! Unsafe because `std::process` cannot pause there.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use crate::error::usage;

/// A child that waits before its exec. Dropping it ends the child.
pub struct HeldCommand {
    // Declared first: the child goes when this closes, and `child` then reaps it.
    go: PipeWriter,
    exec_error: PipeReader,
    child: Child,
    program: OsString,
}

/// A command that is running. Dropping it asks the command to end.
pub struct Child {
    pid: Pid,
    exited: OwnedFd,
    status: Option<u8>,
}

/// The file that `execvp` would run, so that it tries no other. Fails if that certainly would, so that
/// a mistyped command ends a run before it has begun.
fn find(program: &OsStr) -> io::Result<OsString> {
    let access = |path: &Path| rustix::fs::accessat(CWD, path, Access::EXEC_OK, AtFlags::empty());
    let paths: Vec<PathBuf> = match std::env::var_os("PATH") {
        _ if program.as_bytes().contains(&b'/') => vec![program.into()],
        Some(search) => std::env::split_paths(&search).map(|folder| folder.join(program)).collect(),
        None => return Ok(program.into()),
    };
    if paths.iter().all(|path| access(path) == Err(Errno::NOENT)) {
        return Err(Errno::NOENT.into());
    }
    let found = paths.into_iter().find(|path| access(path).is_ok() && path.is_file());
    Ok(found.map_or_else(|| program.into(), Into::into))
}

impl HeldCommand {
    /// Forks `command`. With `stdout_to_stderr`, its output leaves ours alone.
    pub fn fork(command: &[OsString], stdout_to_stderr: bool) -> Result<Self> {
        let words: Result<Vec<_>, _> =
            command.iter().map(|word| CString::new(word.as_bytes())).collect();
        let words = words.context("the command has a NUL in it")?;
        let program = command.first().ok_or_else(|| usage("the command is empty"))?.clone();
        let file = find(&program).with_context(|| format!("cannot run {program:?}"))?;
        let file = CString::new(file.as_bytes())?;
        let argv: Vec<_> =
            words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        let ((wait, go), (exec_error, report)) = (io::pipe()?, io::pipe()?);

        // SAFETY: the child makes only async-signal-safe calls, on memory that was prepared before
        // the fork, and ends in exec or `_exit`.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::close(go.as_raw_fd());
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                if stdout_to_stderr {
                    libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
                }
                if rustix::io::retry_on_intr(|| rustix::io::read(&wait, &mut [0])) == Ok(1) {
                    libc::execvp(file.as_ptr(), argv.as_ptr());
                    let _ = rustix::io::write(&report, &(*libc::__errno_location()).to_ne_bytes());
                }
                libc::_exit(127);
            }
            pid
        };
        let pid = Pid::from_raw(pid.max(0))
            .ok_or_else(io::Error::last_os_error)
            .context("cannot fork")?;
        let exited = process::pidfd_open(pid, PidfdFlags::empty()).map_err(io::Error::from);
        let child =
            Child { pid, exited: exited.context("cannot watch the command")?, status: None };
        Ok(Self { go, exec_error, child, program })
    }

    pub fn pid(&self) -> u32 {
        self.child.pid.as_raw_pid() as u32
    }

    /// Lets it exec, and fails if the exec does.
    pub fn release(mut self) -> Result<Child> {
        let mut errno = [0; 4];
        let outcome =
            self.go.write_all(&[1]).and_then(|()| match self.exec_error.read_exact(&mut errno) {
                Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
                Err(_) => Ok(()),
            });
        outcome.with_context(|| format!("cannot run {:?}", self.program))?;
        Ok(self.child)
    }
}

/// A pidfd, as for [`Child`].
impl AsFd for HeldCommand {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.child.as_fd()
    }
}

impl Child {
    /// How long a command gets to end after SIGTERM, before it is left running.
    const GRACE: Duration = Duration::from_secs(2);

    /// Its exit status as a shell gives it, if it ends within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Option<u8> {
        if self.status.is_none() {
            let timeout = Timespec::try_from(timeout).ok();
            let mut exited = [PollFd::new(&self.exited, PollFlags::IN)];
            let _ =
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut exited, timeout.as_ref()));
            let (_, status) = process::waitpid(Some(self.pid), WaitOptions::NOHANG).ok()??;
            let code =
                status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            self.status = code.map(|code| code as u8);
        }
        self.status
    }

    /// Sends it SIGTERM unless it has ended, and gives its status if it then ends.
    pub fn terminate(&mut self) -> Option<u8> {
        self.wait(Duration::ZERO).or_else(|| {
            let _ = process::pidfd_send_signal(&self.exited, Signal::TERM);
            self.wait(Self::GRACE)
        })
    }
}

/// A pidfd, which is readable once the command has ended.
impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.exited.as_fd()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.terminate();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(words: &[&str]) -> Result<Option<u8>> {
        let command: Vec<OsString> = words.iter().map(OsString::from).collect();
        Ok(HeldCommand::fork(&command, false)?.release()?.wait(Duration::MAX))
    }

    #[test]
    fn statuses_and_a_missing_program() {
        assert_eq!(run(&["sh", "-c", "exit 7"]).unwrap(), Some(7));
        assert_eq!(run(&["sh", "-c", "kill -9 $$"]).unwrap(), Some(137));
        let error = run(&["/no/such/program"]).unwrap_err();
        assert_eq!(crate::error::errno(&error), Some(libc::ENOENT));
        let error = run(&["/dev/null"]).unwrap_err();
        assert_eq!(crate::error::errno(&error), Some(libc::EACCES));
    }
}
