//! Shows a summary on a terminal, as it changes.

mod draw;
mod terminal;
mod view;

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use anyhow::Result;
use terminal::{Input, Screen};
use view::View;

use crate::session::{Groups, Progress};
use crate::sink::summary::Report;
use crate::warning::{Level, Warning, Warnings};

/// How many reports may wait for the screen.
const QUEUE: usize = 2;

/// Warnings that wait while the screen is up, and where they go after that.
type Held = Arc<Mutex<Option<Vec<(Warning, Warnings)>>>>;

pub struct Display {
    keyboard: File,
    held: Held,
}

impl Display {
    /// `None` unless stdout is a terminal that can show it.
    pub fn find() -> Option<Self> {
        Some(Self { keyboard: terminal::keyboard()?, held: Held::default() })
    }

    /// They go to `others`, but never while the screen is up.
    pub fn warnings(&self, others: Warnings) -> Warnings {
        let held = Arc::clone(&self.held);
        Warnings::to(move |warning| {
            match &mut *held.lock().unwrap_or_else(PoisonError::into_inner) {
                Some(_) if warning.level == Level::Progress => {}
                Some(held) => held.push((warning, others.clone())),
                None => others.send(warning.level, warning.to_string()),
            }
        })
    }

    fn hold_warnings(&self, holds: bool) {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        for (warning, to) in
            std::mem::replace(&mut *held, holds.then(Vec::new)).into_iter().flatten()
        {
            to.send(warning.level, warning.to_string());
        }
    }

    /// Starts the groups and shows them, until a trace ends or the user quits. Gives all reports as
    /// one, whose tables have at most `max_groups`, and how the reading ended.
    pub fn show(self, groups: &mut Groups, max_groups: usize) -> Result<(Report, Result<()>)> {
        let stop_signals = terminal::catch_signals()?;
        groups.launch(true)?;
        let (stopper, is_done) = (groups.stopper(), AtomicBool::new(false));
        let mut view = View::new(groups.banner().map(Into::into), max_groups);
        let has_command = groups.has_command();
        let (sender, reports) = mpsc::sync_channel(QUEUE);
        self.hold_warnings(true);
        let outcome = thread::scope(|scope| {
            let (is_done, is_live) = (&is_done, stopper.is_some());
            let read = move || loop {
                match groups.advance() {
                    Ok(Progress::Report(report)) => drop(sender.send(report)),
                    Ok(Progress::Pause) if is_live || !is_done.load(Ordering::SeqCst) => {}
                    end => return end.map(drop),
                }
            };
            let reader = scope.spawn(read);
            let shown = Screen::enter(&self.keyboard).and_then(|mut screen| {
                let mut is_stale = true;
                while !stop_signals.load(Ordering::SeqCst) {
                    let has_ended = reader.is_finished();
                    for report in reports.try_iter().take(QUEUE) {
                        view.take(report);
                        is_stale = true;
                        // What the command prints goes over the screen.
                        screen.is_spoiled |= has_command;
                    }
                    if has_ended && (is_live || view.is_empty()) {
                        break;
                    }
                    if std::mem::take(&mut is_stale) {
                        screen.draw(|frame| draw::view(&mut view, frame))?;
                    }
                    match screen.input()? {
                        Input::None => {}
                        Input::Resize => is_stale = true,
                        Input::Key(key) if view.press(key) => is_stale = true,
                        Input::Key(_) | Input::HangUp => break,
                    }
                }
                Ok(())
            });
            is_done.store(true, Ordering::SeqCst);
            stopper.inspect(|stopper| stopper.stop());
            reports.into_iter().for_each(|report| view.take(report));
            shown.and(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        self.hold_warnings(false);
        Ok((view.into_total(), outcome))
    }
}
