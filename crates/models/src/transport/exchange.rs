//! One request and its response on one connection.
//!
//! The connection has no task of its own. The caller's task drives it, so a chunk costs no wake-up, and dropping the
//! caller's future closes the socket.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::{future::poll_fn, ops::ControlFlow, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::{Request, Response, client::conn::http1};
use hyper_util::rt::TokioIo;
use keelwork_core::model::ModelErrorKind;
use tokio::time::{Instant, Sleep};

use super::connect::Stream;
use crate::wire::Fault;

/// How long the end of a body is awaited once its content is complete, for the sake of reusing the connection.
const LINGER: Duration = Duration::from_millis(250);

type Driver = http1::Connection<TokioIo<Box<dyn Stream>>, Full<Bytes>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    driver: Option<Driver>,
}

/// Why an exchange stopped short.
pub(super) enum Interruption {
    Silence(Duration),
    Broken(hyper::Error),
}

impl Interruption {
    pub(super) fn into_fault(self, kind: ModelErrorKind) -> Fault {
        match self {
            Self::Silence(limit) => Fault::new(kind, format!("the server sent nothing for {limit:?}"))
                .remedy("try again, or raise `idle_timeout_seconds`"),
            Self::Broken(cause) => Fault::new(kind, format!("the connection failed: {cause}")).source(cause),
        }
    }
}

/// Notices silence. The timer is moved when it fires, not when data arrives.
pub(super) struct Watchdog {
    timer: Pin<Box<Sleep>>,
    limit: Duration,
    heard: Instant,
}

impl Watchdog {
    pub(super) fn new(limit: Duration) -> Self {
        let heard = Instant::now();
        Self { timer: Box::pin(tokio::time::sleep_until(heard + limit)), limit, heard }
    }

    fn shorten(&mut self, limit: Duration) {
        self.limit = self.limit.min(limit);
        self.timer.as_mut().reset(Instant::now() + self.limit);
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Interruption> {
        while self.timer.as_mut().poll(cx).is_ready() {
            let due = self.heard + self.limit;
            if due <= self.timer.deadline() {
                return Poll::Ready(Interruption::Silence(self.limit));
            }
            self.timer.as_mut().reset(due);
        }
        Poll::Pending
    }
}

impl Connection {
    pub(super) async fn new(stream: Box<dyn Stream>) -> Result<Self, Interruption> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(Interruption::Broken)?;
        Ok(Self { sender, driver: Some(driver) })
    }

    /// Whether it can take another request, as far as is known without waiting.
    pub(super) fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        // Its error also reaches the response or the body that is being awaited.
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    pub(super) async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
        watchdog: &mut Watchdog,
    ) -> Result<Response<Incoming>, Interruption> {
        let mut response = pin!(self.sender.send_request(request));
        poll_fn(|cx| {
            self.drive(cx);
            // Only the driver completes the response, and it has just run.
            match response.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(response) => {
                    watchdog.heard = Instant::now();
                    Poll::Ready(response.map_err(Interruption::Broken))
                }
                Poll::Pending if !tokio::task::coop::has_budget_remaining() => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                Poll::Pending => watchdog.poll_expired(cx).map(Err),
            }
        })
        .await
    }

    /// Gives each piece of `body` to `take`, until the body ends or `take` has all it wants. Returns whether the body
    /// was read to its end.
    pub(super) async fn read(
        &mut self,
        body: &mut Incoming,
        watchdog: &mut Watchdog,
        mut take: impl FnMut(&[u8]) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<bool, Fault> {
        let (mut satisfied, mut lingering) = (false, false);
        poll_fn(|cx| {
            // While data is at hand nobody needs waking. The real waker is registered only before going to sleep.
            let mut quiet = Context::from_waker(Waker::noop());
            let (mut heard, mut misses) = (false, 0);
            let interruption = loop {
                match Pin::new(&mut *body).poll_frame(&mut quiet) {
                    Poll::Ready(None) => return Poll::Ready(Ok(true)),
                    Poll::Ready(Some(Err(cause))) => break Interruption::Broken(cause),
                    Poll::Ready(Some(Ok(frame))) => {
                        if let Some(data) = frame.data_ref().filter(|_| !satisfied) {
                            satisfied = take(data)?.is_break();
                            heard = true;
                        }
                        misses = 0;
                    }
                    Poll::Pending if misses < 2 => {
                        misses += 1;
                        if misses == 1 { self.drive(&mut quiet) } else { self.drive(cx) }
                    }
                    Poll::Pending => {
                        if heard {
                            watchdog.heard = Instant::now();
                        }
                        if satisfied && !std::mem::replace(&mut lingering, true) {
                            watchdog.shorten(LINGER);
                        }
                        break std::task::ready!(watchdog.poll_expired(cx));
                    }
                }
            };
            Poll::Ready(if satisfied {
                Ok(false)
            } else {
                Err(interruption.into_fault(ModelErrorKind::TruncatedStream))
            })
        })
        .await
    }
}
