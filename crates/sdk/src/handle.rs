//! A caller's hold on a running turn.

use std::task::{Context, Poll, ready};
use std::{fmt, future::poll_fn, pin::Pin};

use futures_core::Stream;
use keelwork_core::sessions::{Subscribe, Subscription};
use keelwork_core::{CancelReason, Cancellation, Error, Result, event::Event, turn::Outcome};

use crate::Session;
use crate::agent::{Job, Reply};

/// A turn that runs on one of the agent's tasks. Dropping this cancels it, unless it was [detached](Self::detach).
///
/// If the request only attached to a turn that someone else runs, cancelling stops the waiting and not the turn.
#[derive(Debug)]
#[must_use = "dropping the handle cancels the turn"]
pub struct TurnHandle {
    reply: Result<Reply>,
    cancellation: Cancellation,
    cancel_on_drop: bool,
    waiter_left: Cancellation,
}

impl TurnHandle {
    pub(crate) fn start(session: &Session, job: Result<Job>, is_detached: bool) -> Self {
        let cancellation = job.as_ref().map(|job| job.begin.cancellation.clone()).unwrap_or_default();
        let waiter_left = job.as_ref().map(|job| job.waiter_left.clone()).unwrap_or_default();
        Self { reply: job.map(|job| session.agent.spawn(job)), cancellation, cancel_on_drop: !is_detached, waiter_left }
    }

    /// Waits for the turn's stored ending, whatever it is: a failed turn is an `Ok` with its error and usage.
    ///
    /// # Errors
    ///
    /// Only if the turn could not begin, its ending could not be stored, or an [outage](Error::is_outage) interrupted it.
    pub async fn outcome(mut self) -> Result<Outcome> {
        let reply = self.reply.as_mut().map_err(|error| error.clone())?.await;
        self.cancel_on_drop = false;
        reply.ok().and_then(Result::transpose).unwrap_or_else(|| {
            Err(Error::new("turn.abandoned", "the turn's task stopped before it had an outcome; resume the turn"))
        })
    }

    /// Asks the turn to stop. Its outcome is then `cancelled`, or the error `turn.cancelled` if it had not begun.
    pub fn cancel(&self) {
        self.cancellation.cancel(CancelReason::Requested);
    }

    /// The signal that [`cancel`](Self::cancel) fires, to cancel from elsewhere.
    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// For a server that awaits the turn on a client's behalf, and goes on awaiting it if that client leaves. Keep the
    /// [`Waiter`] for as long as the client is there.
    pub fn waiter(&self) -> Waiter {
        Waiter(self.waiter_left.clone())
    }

    /// Lets the turn run on with nobody waiting for it. To wait and yet not cancel by a drop, ask for a
    /// [`detached`](crate::TurnRequest::detached) turn.
    pub fn detach(mut self) {
        self.cancel_on_drop = false;
    }
}

impl Drop for TurnHandle {
    fn drop(&mut self) {
        if self.cancel_on_drop {
            self.cancel();
        }
    }
}

/// Stands for whoever would be told that a turn failed. Once it is dropped the turn is unattended, so an outage of its
/// provider makes it wait and try again, and not fail.
#[derive(Debug)]
#[must_use = "dropping the waiter marks the turn as unattended"]
pub struct Waiter(Cancellation);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.cancel(CancelReason::Requested);
    }
}

/// A [`TurnHandle`] that is also a [`Stream`] of the session's events, until the turn ends.
///
/// Reading slowly never slows the turn. Past 1,024 waiting events or 1 MiB of waiting text, live events are dropped, a
/// `lagged` event says so, and stored events follow from the journal.
#[must_use = "dropping the stream cancels the turn"]
pub struct TurnStream {
    handle: TurnHandle,
    events: Option<Subscription>,
}

impl TurnStream {
    pub(crate) fn start(session: &Session, job: Result<Job>, is_detached: bool) -> Self {
        let events = job.as_ref().ok().map(|job| {
            let mut subscribe = Subscribe::new(session.key().clone());
            subscribe.until = job.done.clone();
            session.sessions().subscribe(subscribe)
        });
        Self { events, handle: TurnHandle::start(session, job, is_detached) }
    }

    /// The next event, or `None` once the turn has ended. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Option<Event> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// Passes over the remaining events. See [`TurnHandle::outcome`].
    pub async fn outcome(self) -> Result<Outcome> {
        drop(self.events);
        self.handle.outcome().await
    }

    /// See [`TurnHandle::cancel`].
    pub fn cancel(&self) {
        self.handle.cancel();
    }

    /// See [`TurnHandle::cancellation`].
    pub fn cancellation(&self) -> &Cancellation {
        self.handle.cancellation()
    }

    /// See [`TurnHandle::detach`].
    pub fn detach(self) {
        self.handle.detach();
    }
}

impl Stream for TurnStream {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let Some(events) = &mut self.events else { return Poll::Ready(None) };
        match ready!(events.as_mut().poll_next(cx)) {
            Some(Ok(event)) => return Poll::Ready(Some(event)),
            Some(Err(error)) => tracing::warn!(%error, "a turn's stream could not catch up from the journal"),
            None => {}
        }
        self.events = None;
        Poll::Ready(None)
    }
}

impl fmt::Debug for TurnStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TurnStream").field("handle", &self.handle).finish_non_exhaustive()
    }
}
