//! Noticing that a server has gone silent, or sends nothing but keep-alives.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::{future::poll_fn, time::Duration};

use keelwork_core::model::ModelErrorKind;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::wire::Fault;

/// Keep-alives stretch the idle timeout by this factor.
const KEEP_ALIVE_FACTOR: u32 = 3;

/// The timer is moved when it fires, not when data arrives, so a delta costs no work on timers.
pub(super) struct Watchdog {
    timer: Pin<Box<Sleep>>,
    limit: Duration,
    last_data: Instant,
    last_content: Instant,
}

/// How long a server was given.
pub(super) enum Silence {
    Total(Duration),
    KeptAlive(Duration),
}

impl Silence {
    pub(super) fn fault(self, kind: ModelErrorKind) -> Fault {
        let text = match self {
            Self::Total(limit) => format!("the server sent nothing for {limit:?}"),
            Self::KeptAlive(limit) => format!("the server sent only keep-alives for {limit:?}"),
        };
        Fault::new(kind, text).remedy("try again, or raise `idle_timeout_seconds`")
    }
}

impl Watchdog {
    pub(super) fn new(limit: Duration) -> Self {
        let now = Instant::now();
        Self { timer: Box::pin(sleep_until(now + limit)), limit, last_data: now, last_content: now }
    }

    /// Notes that something has arrived.
    pub(super) fn heard(&mut self, is_content: bool) {
        self.last_data = Instant::now();
        if is_content {
            self.last_content = self.last_data;
        }
    }

    /// Allows at most `limit` from now.
    pub(super) fn shorten(&mut self, limit: Duration) {
        self.heard(true);
        self.limit = self.limit.min(limit);
        self.timer.as_mut().reset(self.last_data + self.limit);
    }

    /// Awaits `work`, unless the server's time runs out first.
    pub(super) async fn guard<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Silence> {
        let mut work = pin!(work);
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => self.poll_expired(context).map(Err),
        })
        .await
    }

    fn poll_expired(&mut self, context: &mut Context<'_>) -> Poll<Silence> {
        while self.timer.as_mut().poll(context).is_ready() {
            let stretched = self.limit * KEEP_ALIVE_FACTOR;
            let data_due = self.last_data + self.limit;
            let content_due = self.last_content + stretched;
            if data_due <= self.timer.deadline() {
                return Poll::Ready(Silence::Total(self.limit));
            }
            if content_due <= self.timer.deadline() {
                return Poll::Ready(Silence::KeptAlive(stretched));
            }
            self.timer.as_mut().reset(data_due.min(content_due));
        }
        Poll::Pending
    }
}
