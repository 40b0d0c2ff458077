//! What all calls to one endpoint share: a limit on how many run at once, and one back-off.
//!
//! When the endpoint says that it is busy, nobody sends until the pause is over. The waiting requests then go in the
//! order of their arrival, a gap apart. The gap doubles if they prove too fast, and shrinks with each one that is sent.

use std::time::Duration;

use keelwork_core::{Error, Result, message::AssistantMessage, model::ModelErrorKind};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::call::{Call, Outgoing};
use super::retry::MAX_WAIT;

const FIRST_GAP: Duration = Duration::from_millis(25);
const MAX_GAP: Duration = Duration::from_secs(2);
/// What is left of the gap after each request.
const GAP_DECAY: f64 = 0.96;
/// The back-off ends when the gap is shorter than a timer can keep,
const MIN_GAP: Duration = Duration::from_millis(1);
/// or when the endpoint has been free for this long and nobody has sent anything.
const FORGET_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Throttle {
    slots: Semaphore,
    /// Held by the request whose turn is next. It is fair, so it is the queue.
    queue: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many pauses there have been.
    round: u64,
    backoff: Option<Backoff>,
}

struct Backoff {
    next_send: Instant,
    gap: Duration,
    /// Whether a request has been sent since the pause.
    has_resumed: bool,
    cause: Error,
}

/// When a request was sent, which says what its refusal means.
#[derive(Clone, Copy)]
struct Ticket {
    round: u64,
    is_first_after_pause: bool,
}

impl Call<'_> {
    pub(super) async fn throttled(&mut self, outgoing: &mut Outgoing<'_>) -> Result<AssistantMessage> {
        let options = &self.shared.options;
        let route = outgoing.route;
        let throttle = &route.upstream.throttle;
        let _slot = throttle.slots.acquire().await;
        // A host that has turned retries off wants the server's answer now.
        let waits = !std::mem::take(&mut outgoing.skips_backoff) && options.max_retries != Some(0);
        let (mut ticket, cause) = throttle.state.lock().peek();
        if let Some(cause) = cause.filter(|_| waits) {
            let turn = Box::pin(throttle.turn());
            ticket = match self.deadline(outgoing) {
                Some(deadline) => timeout_at(deadline, turn).await.map_err(|_| cause)?,
                None => turn.await,
            };
        }
        let result = self.attempt(outgoing).await;
        if let Err(error) = &result
            && let Some(pause) = shared_pause(error, options.retry_delay_ms)
        {
            throttle.state.lock().refused(ticket, error, Instant::now() + pause);
        }
        result
    }
}

/// How long everyone should wait after `error`, if it is about the endpoint and not about one request.
fn shared_pause(error: &Error, retry_delay_ms: u32) -> Option<Duration> {
    let is_busy = [ModelErrorKind::RateLimited, ModelErrorKind::Overloaded].iter().any(|it| it.code() == error.code());
    // No longer than the refused request's own pause, so that a lone caller is not held up.
    let unstated = Duration::from_millis((retry_delay_ms / 2).into());
    Some(error.retry_after().unwrap_or(unstated)).filter(|pause| is_busy && error.is_retryable() && *pause <= MAX_WAIT)
}

impl Throttle {
    pub(super) fn new(max_concurrent: u32) -> Self {
        let slots = Semaphore::new((max_concurrent as usize).min(Semaphore::MAX_PERMITS));
        Self { slots, queue: tokio::sync::Mutex::default(), state: Mutex::default() }
    }

    async fn turn(&self) -> Ticket {
        let _first_in_line = self.queue.lock().await;
        loop {
            let outcome = self.state.lock().send(Instant::now());
            match outcome {
                Ok(ticket) => return ticket,
                Err(next_send) => sleep_until(next_send).await,
            }
        }
    }
}

impl State {
    /// The ticket of a request that does not wait, and the cause of the back-off if there is one.
    fn peek(&self) -> (Ticket, Option<Error>) {
        let ticket = Ticket { round: self.round, is_first_after_pause: false };
        (ticket, self.backoff.as_ref().map(|backoff| backoff.cause.clone()))
    }

    /// Lets one request go, or says when to ask again.
    fn send(&mut self, now: Instant) -> Result<Ticket, Instant> {
        self.backoff.take_if(|backoff| now >= backoff.next_send + FORGET_AFTER || backoff.gap < MIN_GAP);
        let mut ticket = Ticket { round: self.round, is_first_after_pause: false };
        if let Some(backoff) = &mut self.backoff {
            if now < backoff.next_send {
                return Err(backoff.next_send);
            }
            ticket.is_first_after_pause = !std::mem::replace(&mut backoff.has_resumed, true);
            backoff.next_send = now + backoff.gap;
            backoff.gap = backoff.gap.mul_f64(GAP_DECAY);
        }
        Ok(ticket)
    }

    /// The request with `ticket` was refused, and nothing should be sent before `until`.
    fn refused(&mut self, ticket: Ticket, error: &Error, until: Instant) {
        let cause = error.clone().with_accepted(false);
        let backoff =
            self.backoff.get_or_insert(Backoff { next_send: until, gap: Duration::ZERO, has_resumed: false, cause });
        backoff.next_send = backoff.next_send.max(until);
        // The refusals of a burst come one by one, and only the first is news.
        if ticket.round == self.round {
            self.round += 1;
            backoff.has_resumed = false;
            // If the very first was refused, the pause was too short. That says nothing of the gap.
            if !ticket.is_first_after_pause {
                backoff.gap *= 2;
            }
        }
        backoff.gap = backoff.gap.clamp(FIRST_GAP, MAX_GAP);
    }
}
