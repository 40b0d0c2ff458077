//! One try at one model, and the wrappers that a caller puts around each.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{future::poll_fn, pin::pin, task::Poll, time::Instant};

use super::{DeltaKind, Model, ModelChoice, ModelObserver, ModelRequest, ModelRetry};
use crate::{BoxFuture, Result, message::AssistantMessage};

/// A reply on its way. Nothing is sent until it is polled.
pub type ReplyFuture<'a> = BoxFuture<'a, Result<AssistantMessage>>;

/// What an [`AttemptWrapper`] is told of the attempt that it wraps.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attempt<'a> {
    /// Who is asked. After a fallback it is not the model that the request names.
    pub model: ModelChoice,
    /// What is asked.
    pub request: &'a ModelRequest,
    /// Where the request goes, if it goes to a server.
    pub server: Option<Server<'a>>,
    first_output: OnceLock<Instant>,
}

/// The server that an [`Attempt`] goes to.
#[derive(Clone, Copy, Debug)]
pub struct Server<'a> {
    /// Its name or address.
    pub host: &'a str,
    /// Its port.
    pub port: u16,
    /// Whether it is asked for a stream.
    pub streams: bool,
}

impl<'a> Attempt<'a> {
    /// An attempt that has not begun.
    pub fn new(model: ModelChoice, request: &'a ModelRequest) -> Self {
        Self { model, request, server: None, first_output: OnceLock::new() }
    }

    /// Records that text or reasoning has arrived. The model calls it with each delta.
    pub fn note_output(&self) {
        self.first_output.get_or_init(Instant::now);
    }

    /// When the first text or reasoning arrived, if any has.
    pub fn first_output(&self) -> Option<Instant> {
        self.first_output.get().copied()
    }
}

/// Work around each attempt of a model call, such as paying for it or giving it a span.
///
/// A pair is a wrapper too, with its first member outside the second, and `()` does nothing.
pub trait AttemptWrapper: Sync {
    /// Awaits `send`, which makes the attempt. To forbid the attempt, drop `send` and return a non-retryable error.
    fn wrap<'a>(&'a self, attempt: &'a Attempt<'a>, send: ReplyFuture<'a>) -> ReplyFuture<'a>;
}

impl AttemptWrapper for () {
    fn wrap<'a>(&'a self, _: &'a Attempt<'a>, send: ReplyFuture<'a>) -> ReplyFuture<'a> {
        send
    }
}

impl<Outer: AttemptWrapper + ?Sized, Inner: AttemptWrapper> AttemptWrapper for (&Outer, Inner) {
    fn wrap<'a>(&'a self, attempt: &'a Attempt<'a>, send: ReplyFuture<'a>) -> ReplyFuture<'a> {
        self.0.wrap(attempt, self.1.wrap(attempt, send))
    }
}

/// Applies `wrapper` to a model that knows nothing of wrappers. Each retry that it announces ends one attempt, and it
/// is not polled again until the wrapper lets the next one begin.
pub(super) async fn wrap_announced<M: Model + ?Sized>(
    model: &M,
    request: ModelRequest,
    observer: &mut dyn ModelObserver,
    wrapper: &dyn AttemptWrapper,
) -> Result<AssistantMessage> {
    let progress = Mutex::new(Progress::default());
    let mut listener = Listener { observer, progress: &progress, has_output: false };
    let mut reply = pin!(async { model.generate(request.clone(), &mut listener).await });
    let mut choice = request.settings.model.clone().unwrap_or(ModelChoice::General);
    loop {
        let attempt = Attempt::new(choice.clone(), &request);
        let mut next = None;
        let send = poll_fn(|context| {
            let must_poll = lock(&progress).ended.is_empty();
            if must_poll && let Poll::Ready(result) = reply.as_mut().poll(context) {
                lock(&progress).end(result, None);
            }
            let Some(ended) = lock(&progress).ended.pop_front() else { return Poll::Pending };
            if let Some(at) = ended.first_output {
                attempt.first_output.get_or_init(|| at);
            }
            next = ended.retry;
            Poll::Ready(ended.result)
        });
        let result = wrapper.wrap(&attempt, Box::pin(send)).await;
        let Some(retry) = next else { return result };
        choice = retry.fallback.map_or(choice, ModelChoice::Named);
    }
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Progress {
    /// Of the attempt under way.
    first_output: Option<Instant>,
    /// The attempts that have ended and that the wrapper has not yet seen.
    ended: VecDeque<Ended>,
}

struct Ended {
    result: Result<AssistantMessage>,
    first_output: Option<Instant>,
    /// What follows it.
    retry: Option<ModelRetry>,
}

impl Progress {
    fn end(&mut self, result: Result<AssistantMessage>, retry: Option<ModelRetry>) {
        self.ended.push_back(Ended { result, first_output: self.first_output.take(), retry });
    }
}

struct Listener<'a> {
    observer: &'a mut dyn ModelObserver,
    progress: &'a Mutex<Progress>,
    /// Spares each later delta the lock.
    has_output: bool,
}

impl Listener<'_> {
    fn note_output(&mut self) {
        if !std::mem::replace(&mut self.has_output, true) {
            lock(self.progress).first_output = Some(Instant::now());
        }
    }
}

impl ModelObserver for Listener<'_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        self.note_output();
        self.observer.delta(kind, text);
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        self.note_output();
        self.observer.arguments(call, tool, text);
    }

    fn hosted(&mut self, call: &crate::hosted::HostedCall) {
        self.observer.hosted(call);
    }

    fn retry(&mut self, retry: ModelRetry) {
        self.has_output = false;
        lock(self.progress).end(Err(retry.error.clone()), Some(retry.clone()));
        self.observer.retry(retry);
    }
}
