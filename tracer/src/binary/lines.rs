//! Source lines, from DWARF.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, Symbolize};
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;

use super::image::open_regular;
use crate::sys::procs::descriptor_path;

/// How many files' line tables are kept, and how many answers.
const MAX_FILES: usize = 32;
const MAX_ANSWERS: usize = 1 << 16;
const MAX_SOURCE_SIZE: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: PathBuf,
    pub line: u32,
}

impl SourceLine {
    /// The line's text, if its file can be read.
    pub fn text(&self) -> Option<String> {
        let (file, metadata) = open_regular(&self.file, OFlags::empty())?;
        let mut lines = BufReader::new(file.take(metadata.len().min(MAX_SOURCE_SIZE))).split(b'\n');
        let line = lines.nth(self.line.checked_sub(1)? as usize)?.ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(&line)).into_owned())
    }
}

enum LineRequest {
    Forget,
    Load(u64, File),
    Find(u64, u64),
}

/// blazesym's resolvers cannot move between threads, so they live on one of their own.
pub(crate) struct Lines {
    worker: Option<(Sender<LineRequest>, JoinHandle<()>)>,
    replies: Receiver<Option<SourceLine>>,
    loaded: Vec<u64>,
    answers: FxHashMap<(u64, u64), Option<SourceLine>>,
}

impl Lines {
    pub fn new() -> Self {
        let ((requests, inbox), (outbox, replies)) = (channel(), channel());
        let thread = std::thread::Builder::new().spawn(move || serve(&inbox, &outbox));
        let worker = thread.ok().map(|thread| (requests, thread));
        Self { worker, replies, loaded: Vec::new(), answers: FxHashMap::default() }
    }

    pub fn has(&self, serial: u64) -> bool {
        self.loaded.contains(&serial)
    }

    /// Makes `serial` stand for the line table in `file`, or for none.
    pub fn load(&mut self, serial: u64, file: Option<File>) -> Option<()> {
        let (requests, _) = self.worker.as_ref()?;
        if self.loaded.len() == MAX_FILES {
            self.loaded.clear();
            requests.send(LineRequest::Forget).ok()?;
        }
        self.loaded.push(serial);
        requests.send(LineRequest::Load(serial, file?)).ok()
    }

    pub fn find(&mut self, serial: u64, address: u64) -> Option<SourceLine> {
        if self.answers.len() == MAX_ANSWERS {
            self.answers.clear();
        }
        let ask = || {
            self.worker.as_ref()?.0.send(LineRequest::Find(serial, address)).ok()?;
            self.replies.recv().ok()?
        };
        self.answers.entry((serial, address)).or_insert_with(ask).clone()
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.worker.take() {
            drop(requests);
            let _ = thread.join();
        }
    }
}

fn serve(requests: &Receiver<LineRequest>, replies: &Sender<Option<SourceLine>>) {
    let mut resolvers = FxHashMap::default();
    for request in requests {
        match request {
            LineRequest::Forget => resolvers.clear(),
            LineRequest::Load(serial, file) => {
                let resolver = ElfResolver::open(descriptor_path(&file));
                resolvers.extend(resolver.map(|resolver| (serial, resolver)));
            }
            LineRequest::Find(serial, address) => {
                let line = resolvers.get(&serial).and_then(|resolver| {
                    let symbol = resolver.find_sym(address, &FindSymOpts::CodeInfo).ok()?.ok()?;
                    let place = symbol.code_info?;
                    let line = place.line.filter(|&line| line > 0)?;
                    Some(SourceLine { file: place.to_path().into_owned(), line })
                });
                let _ = replies.send(line);
            }
        }
    }
}
