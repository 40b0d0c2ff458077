//! The `Meter` port: stands between a turn and each attempt of its model, and keeps its time.

use std::{future::poll_fn, task::Poll, time::Duration};

use keelwork_core::budget::{Meter, Metered, ModelCall};
use keelwork_core::event::{Custom, Limit};
use keelwork_core::message::Finish;
use keelwork_core::model::{
    DeltaKind, Model, ModelChoice, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry, Rates,
};
use keelwork_core::turn::{Ending, Turn};
use keelwork_core::{BoxFuture, CancelReason, Error, Result, TurnNumber, async_trait, memory::PromptSize};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::Caps;
use super::account::{Account, WorstCase};
use crate::estimate::Size;

/// A reply is not asked for with fewer tokens than this, only to fit a cap.
const LEAST_OUTPUT: u64 = 256;

pub(super) struct TurnMeter {
    turn: Turn,
    time: Option<Duration>,
    /// Held for the whole of a call, so that two calls never count on the same money.
    account: tokio::sync::Mutex<Account>,
}

/// `budget.paused`: how long a turn with a cap on time had worked when it stopped in a way that can be resumed.
#[derive(Serialize, Deserialize)]
struct Paused {
    number: TurnNumber,
    worked_ms: u64,
}

impl Paused {
    const KIND: &str = "budget.paused";
}

impl TurnMeter {
    pub(super) fn new(caps: Caps, turn: Turn) -> Self {
        let chosen = turn.info().started.settings.max_time_ms.map(Duration::from_millis);
        let time = chosen.or(caps.options.max_seconds.map(|seconds| Duration::from_secs(seconds.into())));
        Self { time, account: Account::new(caps, turn.clone()).into(), turn }
    }

    async fn run_within(&self, time: Duration, mut work: BoxFuture<'_, Result<Ending>>) -> Result<Ending> {
        let (info, started, before) = (self.turn.info(), Instant::now(), self.worked());
        let left = time.saturating_sub(before);
        let in_time = if left.is_zero() { None } else { timeout(left, &mut work).await.ok() };
        let Some(ending) = in_time else {
            info.cancellation.cancel(CancelReason::Deadline);
            return work.await;
        };
        if !matches!(ending, Ok(Ending::Completed | Ending::Partial(_))) {
            let worked_ms = (before + started.elapsed()).as_millis().try_into().unwrap_or(u64::MAX);
            self.turn.append(Custom::new(Paused::KIND, &Paused { number: info.number, worked_ms })?.into())?;
        }
        ending
    }

    fn worked(&self) -> Duration {
        let state = self.turn.state();
        let paused = state.plugin_events().iter().rfind(|event| event.kind() == Paused::KIND);
        let own =
            paused.and_then(|event| event.data::<Paused>().ok()).filter(|it| it.number == self.turn.info().number);
        Duration::from_millis(own.map_or(0, |paused| paused.worked_ms))
    }
}

#[async_trait]
impl Meter for TurnMeter {
    async fn run(&self, work: BoxFuture<'_, Result<Ending>>) -> Result<Ending> {
        let ending = match self.time {
            Some(time) => Box::pin(self.run_within(time, work)).await,
            None => work.await,
        };
        let mut account = self.account.lock().await;
        if account.has_reservation()
            && let Err(error) = Box::pin(account.settle()).await
        {
            tracing::warn!(%error, "a reservation could not be settled, so all of it counts as spent");
        }
        ending
    }

    async fn generate(&self, call: ModelCall<'_>, observer: &mut dyn ModelObserver) -> Result<Metered> {
        let ModelCall { model, mut request, purpose, size, .. } = call;
        let mut account = self.account.lock().await;
        account.learn_owner_cap().await?;
        let mut worst = WorstCase { prompt: size.unwrap_or_else(|| measure(&request)), output: 0, rates: None };
        let rationed = account.caps_money() && price(&account, model, &mut request, &mut worst)?;
        if let Some(limit) = account.admit(worst).await? {
            return Ok(Metered::Stopped(limit));
        }

        let mut attempt = Attempt { account: &mut account, worst, under_way: true };
        let retries = parking_lot::Mutex::new(Vec::new());
        let mut watcher = Watcher { observer, retries: &retries, streamed: false };
        let mut answer = model.generate(request, &mut watcher);
        let result = loop {
            // The model is not polled again, and so sends nothing, until the attempt that it announced is paid for.
            let finished = poll_fn(|context| match answer.as_mut().poll(context) {
                Poll::Pending if retries.lock().is_empty() => Poll::Pending,
                polled => Poll::Ready(polled),
            });
            let finished = finished.await;
            let failures = std::mem::take(&mut *retries.lock());
            for Failure { billed, fallback } in failures {
                attempt.fail(billed)?;
                if let Some(fallback) = fallback.filter(|_| attempt.worst.rates.is_some()) {
                    let stated = model.profile(&fallback).rates;
                    attempt.worst.rates = Some(rates(attempt.account, stated, &fallback)?);
                }
            }
            if let Poll::Ready(result) = finished {
                break result;
            }
            if let Some(limit) = attempt.account.admit(attempt.worst).await? {
                return Ok(Metered::Stopped(limit));
            }
            attempt.under_way = true;
        };
        drop(answer);
        match result {
            Ok(mut reply) => {
                attempt.under_way = false;
                attempt.account.answered(attempt.worst, purpose, &mut reply)?;
                let is_cut = rationed && reply.finish == Finish::Length;
                Ok(if is_cut { Metered::Cut(reply, Limit::Cost) } else { Metered::Reply(reply) })
            }
            Err(error) => attempt.fail(watcher.streamed || may_be_billed(&error)).and(Err(error)),
        }
    }
}

/// Gives `worst` its price and `request` a limit on the reply. Returns whether that limit is all the turn can afford.
fn price(account: &Account, model: &dyn Model, request: &mut ModelRequest, worst: &mut WorstCase) -> Result<bool> {
    let choice = request.settings.model.as_ref().unwrap_or(&ModelChoice::General);
    let profile = model.profile(choice);
    worst.rates = Some(rates(account, profile.rates, &profile.name.map_or(choice.clone(), ModelChoice::Named))?);
    let chosen = request.settings.max_output_tokens.or(profile.default_output_tokens);
    let bounds = [profile.max_output_tokens, profile.context_window.map(|window| window / 4)];
    let usual = bounds.into_iter().flatten().fold(account.caps.options.max_output_tokens, u32::min);
    worst.output = chosen.unwrap_or(usual).into();
    let affordable = account.affordable_output(*worst).filter(|_| chosen.is_none());
    let ration = affordable.filter(|tokens| (LEAST_OUTPUT..worst.output).contains(tokens));
    worst.output = ration.unwrap_or(worst.output);
    request.settings.max_output_tokens = worst.output.try_into().ok();
    Ok(ration.is_some())
}

fn rates(account: &Account, stated: Option<Rates>, model: &ModelChoice) -> Result<Rates> {
    stated.or(account.caps.options.price).ok_or_else(|| {
        let message = format!(
            "the model `{model}` has no price, so a cap on money cannot be kept; give it one in `models.prices`, or \
             set `budget.price`"
        );
        Error::new("budget.unpriced", message)
    })
}

fn measure(request: &ModelRequest) -> PromptSize {
    let messages = request.messages.iter().map(Size::of_message).sum();
    let size = Size::of_text(&request.system) + Size::of_tools(&request.tools) + messages;
    PromptSize::new(size.tokens, size.most)
}

/// Whether a model may have worked on the request. Every other error is a refusal before it began.
fn may_be_billed(error: &Error) -> bool {
    use ModelErrorKind::*;
    let refusals = [RateLimited, Overloaded, ContextOverflow, Quota, Auth, Blocked, ImageRejected, InvalidRequest];
    !error.code().starts_with("config.") && refusals.iter().all(|kind| kind.code() != error.code())
}

/// The attempt that a model is making. One that is dropped while under way is charged as failed.
struct Attempt<'a> {
    account: &'a mut Account,
    worst: WorstCase,
    under_way: bool,
}

impl Attempt<'_> {
    fn fail(&mut self, billed: bool) -> Result<()> {
        self.under_way = false;
        self.account.failed(self.worst, billed)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.under_way {
            // If the journal is lost, so is the turn, and its next holder counts the call.
            let _ = self.fail(true);
        }
    }
}

/// An attempt that the model follows with another.
struct Failure {
    billed: bool,
    fallback: Option<ModelChoice>,
}

struct Watcher<'a> {
    observer: &'a mut dyn ModelObserver,
    retries: &'a parking_lot::Mutex<Vec<Failure>>,
    /// Whether the current attempt has produced anything.
    streamed: bool,
}

impl ModelObserver for Watcher<'_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        self.streamed = true;
        self.observer.delta(kind, text);
    }

    fn retry(&mut self, retry: ModelRetry) {
        let billed = std::mem::take(&mut self.streamed) || may_be_billed(&retry.error);
        self.retries.lock().push(Failure { billed, fallback: retry.fallback.clone().map(ModelChoice::Named) });
        self.observer.retry(retry);
    }
}
