//! Live capture: perf events on every CPU, eBPF to keep only the wanted samples, and a thread that
//! drains the rings into a [`Stream`].
//!
//! A request's events are resolved (`events`), given an engine (`route`) and a place in the header
//! (`plan`). `setup` opens the kernel's objects, `drain` reads them, and `control` says when.

mod banner;
mod blocked;
mod bpf;
mod control;
mod copy;
mod drain;
mod events;
mod fetches;
mod groups;
mod hotplug;
mod lifetime;
mod losses;
mod native;
mod plan;
mod request;
mod rings;
mod route;
mod setup;
pub mod snapshot;
mod source;
#[cfg(test)]
mod tests;
mod uretprobes;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc as blocking};
use std::thread;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
pub use bpf::{abilities, has_uprobe_multi};
use control::{Control, Message, Shared};
use drain::Drain;
pub use request::{Command, Request, Sampling};
use setup::Setup;
use source::LiveSource;
use tokio::sync::mpsc;

use crate::event::open_error;
use crate::stream::{Batch, Selector, Source, Stream, spans};
use crate::sys::child::{Child, HeldCommand};
use crate::sys::procs;
use crate::sys::signals::{self, StopSignals};
use crate::tracee::Targets;

/// A trace. Dropping it closes everything, and ends a command that is still running.
pub struct Session {
    // Dropped before the thread, which ends when the stream's queue closes.
    pub stream: Stream,
    /// The line that starts with `tracing`.
    pub banner: String,
    /// The part of it that says where the trace differs from what was asked for.
    pub notes: Vec<String>,
    /// Bytes of each ring of samples.
    pub ring_size: u64,
    /// They are smaller than the default, for want of lockable memory.
    pub rings_shrank: bool,
    waiting: Option<Waiting>,
    held: Option<HeldCommand>,
    child: Option<Child>,
    thread: DrainThread,
}

/// What [`Session::enable`] hands to the thread.
struct Waiting {
    setup: Setup,
    timer: Option<OwnedFd>,
    queue: mpsc::Sender<Message>,
    spent: blocking::Receiver<Batch>,
}

/// Ends a trace from any thread. What is already in the rings is still delivered.
#[derive(Clone)]
pub struct Stopper(Arc<Shared>);

impl Stopper {
    /// Returns at once. It does nothing to a trace that has ended.
    pub fn stop(&self) {
        self.0.stop.notify_one();
    }
}

/// Starts a trace, and its command if it has one.
pub fn start(request: Request) -> Result<Session> {
    let mut session = Session::open(request)?;
    session.enable()?;
    session.run_command()?;
    Ok(session)
}

impl Session {
    /// Opens every event. The stream must not be advanced before [`enable`](Self::enable).
    pub fn open(mut request: Request) -> Result<Self> {
        procs::check_proc()?;
        let specs = events::resolve(&mut request)?;
        let fork = |command: &Command| HeldCommand::fork(&command.words, request.to_stdout);
        let held = request.command.as_ref().map(fork).transpose()?;
        let mut timer = None;
        match &held {
            Some(held) if request.traces_command() => request.selection.pids.push(held.pid()),
            Some(held) => timer = Some(held.as_fd().try_clone_to_owned()?),
            None => {}
        }
        let targets = Targets::find(&request.selection, request.to_stdout)?;
        request.selection.pids.extend(&targets.descendants);
        // The thread starts now, so that a whole-machine trace can leave it out by its id.
        let thread = DrainThread::spawn(request.signals)?;
        let setup = Setup::new(request, specs, targets)?;

        let ((queue, received), (returned, spent)) =
            (mpsc::channel(control::QUEUE), blocking::channel());
        let header = Arc::new(setup.plan.header.clone());
        let mut source: Box<dyn Source> = Box::new(LiveSource {
            header,
            queue: received,
            spent: returned,
            totals: Default::default(),
        });
        if setup.plan.has_halves() {
            source = spans::join(source, &setup.request.selection, &setup.request.warnings)?;
        }
        let (selection, targets) = (&setup.request.selection, &setup.targets);
        let probe = Some(targets.owner_probe(&selection.uids));
        let selector =
            Selector::for_live(selection, source.header(), probe, targets.excluded.clone())?;
        Ok(Self {
            stream: Stream::with_selector(source, selector),
            banner: banner::of(&setup),
            notes: setup.notes.clone(),
            ring_size: setup.rings.size,
            rings_shrank: setup.rings.shrunk,
            waiting: Some(Waiting { setup, timer, queue, spent }),
            held,
            child: None,
            thread,
        })
    }

    /// Makes every event live.
    pub fn enable(&mut self) -> Result<()> {
        let Waiting { setup, timer, queue, spent } =
            self.waiting.take().context("the trace has already started")?;
        let control = Control {
            drain: Drain::start(setup)?,
            timer,
            queue,
            spent,
            shared: Arc::clone(&self.thread.shared),
        };
        self.thread
            .work
            .take()
            .and_then(|work| work.send(control).ok())
            .context("the thread that reads the rings has ended")
    }

    /// Lets the command exec, if there is one.
    pub fn run_command(&mut self) -> Result<()> {
        self.child = self.held.take().map(HeldCommand::release).transpose()?;
        Ok(())
    }

    /// Whether it has started one.
    pub fn has_command(&self) -> bool {
        self.child.is_some()
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::clone(&self.thread.shared))
    }

    /// Ends the command, if there is one, and gives its exit status.
    pub fn end_command(&mut self) -> Option<u8> {
        self.child.as_mut()?.terminate()
    }

    /// The command's exit status, if the trace ended because it did.
    pub fn command_status(&mut self) -> Option<u8> {
        let status = self.child.as_mut()?.wait(Duration::ZERO);
        status.filter(|_| !self.thread.shared.signalled.load(Ordering::SeqCst))
    }
}

struct DrainThread {
    work: Option<blocking::Sender<Control>>,
    handle: Option<JoinHandle<()>>,
    shared: Arc<Shared>,
}

impl DrainThread {
    fn spawn(with_signals: bool) -> Result<Self> {
        let runtime = signals::runtime().context("cannot start tokio")?;
        let signals =
            runtime.block_on(async { with_signals.then(StopSignals::new).transpose() })?;
        let (work, received) = blocking::channel::<Control>();
        let drain =
            move || received.recv().map_or((), |control| runtime.block_on(control.run(signals)));
        let handle = thread::Builder::new()
            .name("ptrace-drain".into())
            .spawn(drain)
            .context("cannot start a thread")?;
        Ok(Self { work: Some(work), handle: Some(handle), shared: Arc::default() })
    }
}

impl Drop for DrainThread {
    fn drop(&mut self) {
        self.work = None;
        let _ = self.handle.take().map(JoinHandle::join);
    }
}
