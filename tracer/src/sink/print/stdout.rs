//! Standard output, with no buffer of its own.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::stdio::stdout;

/// How many writes may be under way in the background.
const IN_FLIGHT: usize = 4;
/// The most that a pipe may hold, unless the administrator says otherwise.
const PIPE_SIZE: usize = 1 << 20;

pub struct Stdout(Option<Background>);

/// A thread that writes, so that the kernel's copying overlaps with our formatting.
struct Background {
    /// Dropping it ends the thread.
    full: SyncSender<Vec<u8>>,
    written: Receiver<io::Result<Vec<u8>>>,
    spare: Vec<Vec<u8>>,
}

impl Stdout {
    /// A live tracer does without the thread: its other cores belong to what it traces.
    pub(super) fn new(live: bool) -> Self {
        let file_type = fstat(stdout()).map(|status| FileType::from_raw_mode(status.st_mode));
        if file_type == Ok(FileType::Fifo)
            && rustix::pipe::fcntl_getpipe_size(stdout()).is_ok_and(|size| size < PIPE_SIZE)
        {
            // A pipe that stays small only costs more wake-ups.
            let _ = rustix::pipe::fcntl_setpipe_size(stdout(), PIPE_SIZE);
        }
        let is_worth_it = !live && file_type != Ok(FileType::CharacterDevice);
        Self(is_worth_it.then(Background::start).and_then(Result::ok))
    }
}

impl Background {
    fn start() -> io::Result<Self> {
        let (full, to_write) = sync_channel::<Vec<u8>>(IN_FLIGHT);
        let (answer, written) = sync_channel(IN_FLIGHT);
        thread::Builder::new().name("output".into()).spawn(move || {
            for bytes in to_write {
                let outcome = write_all(&bytes).map(|()| bytes);
                let failed = outcome.is_err();
                if answer.send(outcome).is_err() || failed {
                    break;
                }
            }
        })?;
        Ok(Self { full, written, spare: vec![Vec::new(); IN_FLIGHT] })
    }

    /// Waits for the oldest write.
    fn reclaim(&mut self) -> io::Result<Vec<u8>> {
        self.written.recv().map_err(io::Error::other)?
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            None => write_all(bytes)?,
            Some(background) => {
                let mut copy = background.spare.pop().map_or_else(|| background.reclaim(), Ok)?;
                bytes.clone_into(&mut copy);
                // If the thread has ended, its error waits among its answers.
                let _ = background.full.send(copy);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(background) =
            self.0.as_mut().filter(|background| background.spare.len() < IN_FLIGHT)
        {
            let bytes = background.reclaim()?;
            background.spare.push(bytes);
        }
        Ok(())
    }
}

/// Whoever shares the descriptor may have made it non-blocking.
fn write_all(mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stdout(), bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stdout(), PollFlags::OUT)], None)),
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
