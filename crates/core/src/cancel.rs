//! A signal that work should stop.

use std::sync::{Arc, OnceLock};
use std::{future::poll_fn, pin::pin, task::Poll};

use tokio::sync::Notify;

/// Why work should stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CancelReason {
    /// Someone asked, or dropped the handle.
    Requested,
    /// The time allowed has run out.
    Deadline,
    /// The process is stopping. Another may continue the work.
    Shutdown,
    /// Nothing more can be stored: the lease is lost or a write failed.
    JournalLost,
}

/// A signal that fires once. Clones share it, and it works on any async runtime.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    reason: OnceLock<CancelReason>,
    fired: Notify,
}

impl Cancellation {
    /// A signal that has not fired.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fires the signal. The first reason stands.
    pub fn cancel(&self, reason: CancelReason) {
        if self.0.reason.set(reason).is_ok() {
            self.0.fired.notify_waiters();
        }
    }

    /// Why the signal fired, if it has.
    pub fn reason(&self) -> Option<CancelReason> {
        self.0.reason.get().copied()
    }

    /// Whether the signal has fired.
    pub fn is_cancelled(&self) -> bool {
        self.reason().is_some()
    }

    /// Waits for the signal.
    pub async fn cancelled(&self) -> CancelReason {
        loop {
            // Made before the check, so that a signal in between is not missed.
            let fired = self.0.fired.notified();
            if let Some(reason) = self.reason() {
                return reason;
            }
            fired.await;
        }
    }

    /// Runs `work` until it ends or the signal fires. If the signal has already fired, `work` is never polled.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, CancelReason> {
        let mut work = pin!(work);
        let mut cancelled = pin!(self.cancelled());
        poll_fn(|cx| {
            if let Some(reason) = self.reason() {
                return Poll::Ready(Err(reason));
            }
            // Most work ends without waiting, and then never joins the signal's list of waiters.
            let done = work.as_mut().poll(cx);
            if done.is_pending() && cancelled.as_mut().poll(cx).is_ready() {
                // The next poll reports it, so that a guard around this one sees it first.
                cx.waker().wake_by_ref();
            }
            done.map(Ok)
        })
        .await
    }
}
