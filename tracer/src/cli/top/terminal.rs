//! Taking over the terminal, and giving it back however the run ends.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::{DefaultTerminal, Frame};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::sys::readiness::is_hung_up;

/// How long a report or a signal may wait to be noticed.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Where keys come from, if stdout is a terminal that can be drawn on.
pub fn keyboard() -> Option<File> {
    let can_draw =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    match io::stdin().is_terminal() {
        _ if !can_draw => None,
        true => io::stdin().as_fd().try_clone_to_owned().ok().map(File::from),
        false => File::open("/dev/tty").ok(),
    }
}

/// From now on, the signals that would end the process only set the flag.
pub fn catch_signals() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

pub enum Input {
    None,
    Key(KeyEvent),
    Resize,
    HangUp,
}

pub struct Screen<'a> {
    /// Dropping it would panic if the terminal is gone.
    terminal: ManuallyDrop<DefaultTerminal>,
    keyboard: &'a File,
    /// It is to be drawn whole the next time.
    pub is_spoiled: bool,
}

impl<'a> Screen<'a> {
    pub fn enter(keyboard: &'a File) -> Result<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()));
        let terminal = ManuallyDrop::new(terminal.context("cannot take over the terminal")?);
        Ok(Self { terminal, keyboard, is_spoiled: false })
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> Result<()> {
        let mut drawn = Ok(());
        if std::mem::take(&mut self.is_spoiled) {
            drawn = self.terminal.size().and_then(|size| self.terminal.resize(size.into()));
        }
        match drawn.and_then(|()| self.terminal.draw(draw).map(drop)) {
            Err(_) if is_hung_up(self.keyboard) => Ok(()),
            drawn => drawn.context("cannot draw on the terminal"),
        }
    }

    /// Waits a moment for it. crossterm's own wait would never end on a terminal that is gone.
    pub fn input(&mut self) -> Result<Input> {
        for waits in [false, true] {
            if waits {
                // A signal ends the wait too.
                let _ = poll(&mut [PollFd::new(self.keyboard, PollFlags::IN)], Some(&TICK));
            }
            if is_hung_up(self.keyboard) {
                return Ok(Input::HangUp);
            }
            if event::poll(Duration::ZERO)? {
                return Ok(match event::read()? {
                    Event::Key(key)
                        if key.code == KeyCode::Char('l')
                            && key.modifiers == KeyModifiers::CONTROL =>
                    {
                        self.is_spoiled = true;
                        Input::Resize
                    }
                    Event::Key(key) => Input::Key(key),
                    Event::Resize(..) => Input::Resize,
                    _ => Input::None,
                });
            }
        }
        Ok(Input::None)
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        // These fail only if there is no terminal left to restore.
        let _ = self.terminal.show_cursor();
        let _ = ratatui::try_restore();
    }
}
