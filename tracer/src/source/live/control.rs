//! The thread that drains the rings. tokio says when: on a timer, a filling ring, a signal or an
//! exit. The work itself is plain code over batches.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc as blocking};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use super::drain::Drain;
use super::lifetime::Lifetime;
use crate::stream::{Batch, Totals};
use crate::sys::kernel;
use crate::sys::readiness::{Alarm, Readiness, is_hung_up};
use crate::sys::signals::StopSignals;

/// Batches that may wait for a slow sink. After that the rings fill, and the kernel counts the loss.
pub const QUEUE: usize = 64;
const CHECK_NS: u64 = 50_000_000;
/// How often the rings are read; how often while records wait for the watermark; and how often
/// while the next sample will wake us.
const IDLE_TICK: Duration = Duration::from_millis(16);
const BUSY_TICK: Duration = Duration::from_millis(4);
const WAKEUP_TICK: Duration = Duration::from_millis(100);
/// The sink hears from us at least this often; more often if it holds records back to join spans.
const HEARTBEAT_NS: u64 = 140_000_000;
const JOINING_HEARTBEAT_NS: u64 = 10_000_000;
/// Lets an exiting task's last events, and programs that are running, reach the rings.
const SETTLE: Duration = Duration::from_millis(2);
/// A signal that comes this long after the first ends the process, whatever is unwritten.
const IMPATIENCE: Duration = Duration::from_secs(1);

pub enum Message {
    Records { batch: Batch, late: u64 },
    End(Totals),
    Failed(anyhow::Error),
}

/// What the drain thread shares with the session.
#[derive(Default)]
pub struct Shared {
    pub stop: Notify,
    /// The trace ended on a signal.
    pub signalled: AtomicBool,
}

pub struct Control {
    pub drain: Drain,
    /// The pidfd of a command that only says how long the trace lasts.
    pub timer: Option<OwnedFd>,
    pub queue: mpsc::Sender<Message>,
    /// Batches that the sink has finished with.
    pub spent: blocking::Receiver<Batch>,
    pub shared: Arc<Shared>,
}

/// Stops the trace on the first signal. If the user insists while output is stuck, it ends the process.
async fn watch_signals(mut signals: StopSignals, shared: Arc<Shared>) {
    signals.next().await;
    shared.signalled.store(true, Ordering::SeqCst);
    shared.stop.notify_one();
    let first = Instant::now();
    loop {
        let signal = signals.next().await;
        if first.elapsed() > IMPATIENCE {
            std::process::exit(128 + signal);
        }
    }
}

impl Control {
    pub async fn run(mut self, signals: Option<StopSignals>) {
        signals.map(|signals| tokio::spawn(watch_signals(signals, Arc::clone(&self.shared))));
        let outcome = self.trace().await;
        sleep(SETTLE).await;
        let outcome = outcome.and(self.drain.stop());
        sleep(SETTLE).await;
        while let Ok(room) = self.queue.reserve().await {
            let mut batch = self.spent.try_recv().unwrap_or_default();
            let more = self.drain.fill(&mut batch);
            room.send(Message::Records { batch, late: self.drain.late() });
            if !more {
                break;
            }
        }
        let mut totals = Totals::default();
        self.drain.report(&mut totals);
        let _ =
            self.queue.send(outcome.map_or_else(Message::Failed, |()| Message::End(totals))).await;
        // Closing a tracepoint is slow, so it is done here while the sink writes the last records.
        drop(self.drain);
        self.queue.closed().await;
    }

    /// Drains until it is time to stop.
    async fn trace(&mut self) -> Result<()> {
        let setup = self.drain.setup();
        let request = &setup.request;
        let heartbeat = if setup.plan.has_halves() { JOINING_HEARTBEAT_NS } else { HEARTBEAT_NS };
        let to_stdout = request.to_stdout;
        let wakeups = Readiness::new(setup.rings.wakeups())?;
        let alarm = Alarm::new()?;
        let timer = self.timer.as_ref().map(Readiness::new).transpose()?;
        let mut lifetime = request
            .selection
            .has_ids()
            .then(|| Lifetime::new(setup.targets.tasks.clone(), request.selection.follow));
        let deadline =
            sleep_until(Instant::now() + request.duration.unwrap_or(Duration::from_secs(1 << 30)));
        let (stop, closed) = (self.shared.stop.notified(), self.queue.closed());
        let ended = async {
            tokio::select! {
                () = deadline => {}
                () = stop => {}
                () = closed => {}
                () = Readiness::woken(timer.as_ref()) => {}
            }
        };
        tokio::pin!(ended);

        let (mut batch, mut checked, mut sent) = (Batch::default(), 0, 0);
        let mut exited = false;
        loop {
            let now = kernel::now();
            let is_due = now - checked > CHECK_NS;
            if is_due {
                checked = now;
                self.drain.check(now);
                // The batches of a backlog would otherwise go round, until each is as large as any was.
                if self.queue.capacity() == QUEUE {
                    drop(self.spent.try_recv());
                }
                // A write would show it too, but a quiet trace may never write again.
                if to_stdout && is_hung_up(rustix::stdio::stdout()) {
                    return Ok(());
                }
            }
            if let Some(lifetime) = &mut lifetime
                && (is_due && lifetime.needs_polling() || exited || lifetime.is_ending())
                && lifetime.is_over(&mut self.drain)
            {
                return Ok(());
            }

            let mut more = false;
            if let Ok(room) = self.queue.try_reserve() {
                self.drain.add_up()?;
                more = self.drain.fill(&mut batch);
                if !batch.is_empty() || now - sent > heartbeat {
                    let batch =
                        std::mem::replace(&mut batch, self.spent.try_recv().unwrap_or_default());
                    room.send(Message::Records { batch, late: self.drain.late() });
                    sent = now;
                }
            }
            let is_full = self.queue.capacity() == 0;
            exited = false;
            if more && !is_full && !is_due {
                continue;
            }
            let tick = match lifetime.as_ref().is_some_and(Lifetime::is_ending) {
                _ if is_full => IDLE_TICK,
                false if self.drain.has_wakeup(now) => WAKEUP_TICK,
                false if !self.drain.holds_records() => IDLE_TICK,
                _ => BUSY_TICK,
            };
            let left = self.drain.interval_end().map(|end| end.saturating_sub(kernel::now()));
            let tick = left
                .filter(|&left| left > 0)
                .map_or(tick, |left| tick.min(Duration::from_nanos(left)));
            tokio::select! {
                biased;
                () = &mut ended => return Ok(()),
                () = Readiness::woken(lifetime.as_ref().and_then(Lifetime::watched)) => exited = true,
                () = tokio::task::yield_now(), if more && !is_full => {}
                _ = self.queue.reserve(), if is_full => {}
                () = Readiness::woken(Some(&wakeups)), if !is_full => {}
                rung = alarm.after(tick) => rung?,
            }
        }
    }
}
