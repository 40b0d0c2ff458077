//! The `Meter` port: gives each of a turn's model calls a worst case, and keeps the turn's time.

use std::time::Duration;

use keelwork_core::budget::{Meter, Metered, ModelCall};
use keelwork_core::event::{Custom, Limit};
use keelwork_core::message::Finish;
use keelwork_core::model::{Model, ModelChoice, ModelObserver, ModelRequest};
use keelwork_core::turn::{Ending, Turn};
use keelwork_core::{BoxFuture, CancelReason, Result, TurnNumber, async_trait, memory::PromptSize};
use keelwork_support::estimate::Size;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use crate::Caps;
use crate::account::{Account, WorstCase};
use crate::payer::Payer;

/// A reply is not asked for with fewer tokens than this, only to fit a cap.
const LEAST_OUTPUT: u64 = 256;
/// The bounds of the default limit on a reply. Models that write the most also reason the most.
const USUAL_OUTPUT: (u32, u32) = (8192, 32_768);

pub(crate) struct TurnMeter {
    turn: Turn,
    time: Option<Duration>,
    /// Held for the whole of an attempt, so that two never count on the same money.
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
    pub(crate) fn new(caps: Caps, turn: Turn) -> Self {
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
        let paused = self
            .turn
            .with_state(|state| state.plugin_events().iter().rfind(|event| event.kind() == Paused::KIND).cloned());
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
        let mut worst = WorstCase {
            prompt: size.unwrap_or_else(|| measure(&request)),
            output: 0,
            rates: None,
            fees: Default::default(),
        };
        let rationed = {
            let mut account = self.account.lock().await;
            account.learn_caps().await?;
            account.caps_money() && price(&account, model, &mut request, &mut worst)?
        };
        let payer = Payer::new(&self.account, model, purpose, worst, request.settings.options.clone());
        let result = model.generate_wrapped(request, observer, &payer).await;
        if let Some(stop) = payer.into_stop() {
            return stop.map(Metered::Stopped);
        }
        let reply = result?;
        let is_cut = rationed && reply.finish == Finish::Length && !reply.paused;
        Ok(if is_cut { Metered::Cut(reply, Limit::Cost) } else { Metered::Reply(reply) })
    }
}

/// Gives `worst` its price and `request` a limit on the reply. Returns whether that limit is all the turn can afford.
fn price(account: &Account, model: &dyn Model, request: &mut ModelRequest, worst: &mut WorstCase) -> Result<bool> {
    let choice = request.settings.model.as_ref().unwrap_or(&ModelChoice::General);
    let profile = model.profile(choice);
    worst.rates = Some(account.rates(&profile, choice, request.settings.options.as_deref())?);
    worst.fees = profile.hosted.most_fees(&request.hosted_tools);
    let chosen = request.settings.max_output_tokens.or(profile.default_output_tokens);
    let bounds = [profile.max_output_tokens, profile.context_window.map(|window| window / 4)];
    let default = (profile.max_output_tokens.unwrap_or(0) / 4).clamp(USUAL_OUTPUT.0, USUAL_OUTPUT.1);
    let usual = bounds.into_iter().flatten().fold(account.caps.options.max_output_tokens.unwrap_or(default), u32::min);
    worst.output = chosen.unwrap_or(usual).into();
    let affordable = account.affordable_output(*worst).filter(|_| chosen.is_none());
    let ration = affordable.filter(|tokens| (LEAST_OUTPUT..worst.output).contains(tokens));
    worst.output = ration.unwrap_or(worst.output);
    request.settings.max_output_tokens = worst.output.try_into().ok();
    Ok(ration.is_some())
}

fn measure(request: &ModelRequest) -> PromptSize {
    let messages = request.messages.iter().map(Size::of_message).sum();
    let size = Size::of_text(&request.system) + Size::of_tools(&request.tools) + messages;
    PromptSize::new(size.tokens, size.most)
}
