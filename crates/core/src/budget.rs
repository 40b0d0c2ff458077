//! The port that counts a turn's model calls and stops it at a cap.

use async_trait::async_trait;

use crate::event::{EventBody, Limit, ModelCharged, Purpose};
use crate::message::AssistantMessage;
use crate::model::{Model, ModelObserver, ModelRequest};
use crate::turn::{Ending, Turn};
use crate::{BoxFuture, CallId, Error, Result, Usage, Usd, memory::PromptSize};

/// Holds turns to caps on tokens, money and time.
pub trait Budget: Send + Sync + 'static {
    /// The meter for `turn`, from now until it ends or is suspended.
    fn meter(&self, turn: &Turn) -> Box<dyn Meter>;

    /// The caps of a turn that has chosen none of its own.
    fn allowance(&self) -> Allowance {
        Allowance::default()
    }
}

crate::port!(dyn Budget, "budget");

/// What model calls may take. `None` is no cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Allowance {
    /// The prompt tokens of all of them together.
    pub prompt_tokens: Option<u64>,
    /// Their cost.
    pub cost_usd: Option<Usd>,
}

impl Allowance {
    /// An allowance of these caps.
    pub fn new(prompt_tokens: Option<u64>, cost_usd: Option<Usd>) -> Self {
        Self { prompt_tokens, cost_usd }
    }

    /// The lower of each cap of the two.
    #[must_use]
    pub fn at_most(self, other: Self) -> Self {
        let prompt_tokens = self.prompt_tokens.into_iter().chain(other.prompt_tokens).min();
        Self { prompt_tokens, cost_usd: self.cost_usd.into_iter().chain(other.cost_usd).min() }
    }

    /// What is left once `prompt_tokens` and `cost` are taken.
    #[must_use]
    pub fn less(self, prompt_tokens: u64, cost: Usd) -> Self {
        let cost_usd = self.cost_usd.map(|cap| Usd::from_nanos(cap.as_nanos().saturating_sub(cost.as_nanos())));
        Self { prompt_tokens: self.prompt_tokens.map(|cap| cap.saturating_sub(prompt_tokens)), cost_usd }
    }
}

/// `budget.shared`: a call gave part of its turn's allowance to work outside the turn. A [`Meter`] counts it as spent.
/// A later share of the same call takes the place of the earlier.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Share {
    /// The call.
    pub call: CallId,
    /// What it gave.
    #[serde(flatten)]
    pub allowance: Allowance,
}

impl Share {
    /// The event's `type`.
    pub const KIND: &str = "budget.shared";

    /// The record that `call` gave `allowance` away.
    pub fn new(call: CallId, allowance: Allowance) -> Self {
        Self { call, allowance }
    }
}

/// The way by which one turn reaches any model.
///
/// # What an implementer promises
///
/// - No attempt is made whose worst case would pass a cap, the turn's own settings and [shares](Share) included.
///   [`Model::generate_wrapped`] shows it each attempt.
/// - Each attempt that gives the conversation no reply is appended to the turn as [`ModelCharged`].
#[async_trait]
pub trait Meter: Send + Sync {
    /// Awaits the turn's `work`, firing the turn's signal if its time runs out, and then settles its accounts.
    async fn run(&self, work: BoxFuture<'_, Result<Ending>>) -> Result<Ending>;

    /// Makes the call, unless a cap forbids it.
    async fn generate(&self, call: ModelCall<'_>, observer: &mut dyn ModelObserver) -> Result<Metered>;
}

/// A request on its way to a model.
#[non_exhaustive]
pub struct ModelCall<'a> {
    /// Who is asked.
    pub model: &'a dyn Model,
    /// What is asked.
    pub request: ModelRequest,
    /// What the answer is for.
    pub purpose: Purpose,
    /// The size of the prompt, if the caller has measured it.
    pub size: Option<PromptSize>,
}

impl<'a> ModelCall<'a> {
    /// A call that has not been measured.
    pub fn new(model: &'a dyn Model, request: ModelRequest, purpose: Purpose) -> Self {
        Self { model, request, purpose, size: None }
    }
}

impl std::fmt::Debug for ModelCall<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ModelCall").field("purpose", &self.purpose).field("size", &self.size).finish_non_exhaustive()
    }
}

/// How a metered call ended. A caller must handle each case, so this can be matched exhaustively.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum Metered {
    /// The model answered.
    Reply(AssistantMessage),
    /// The model answered as far as this cap could pay for.
    Cut(AssistantMessage, Limit),
    /// This cap forbade the call, or a further attempt at it.
    Stopped(Limit),
}

/// What a turn's model calls have taken, by what they were for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Spend {
    /// The replies in the conversation.
    pub replies: Calls,
    /// Summaries and digests.
    pub summaries: Calls,
    /// Attempts that failed or were given up. Providers report nothing for these, so one that may have been billed
    /// stands at its worst case.
    pub failed: Calls,
    /// All the calls of the turns that it delegated.
    #[serde(skip_serializing_if = "Calls::is_empty")]
    pub delegated: Calls,
}

impl Spend {
    /// All of them together.
    pub fn total(&self) -> Calls {
        let mut total = self.replies;
        for calls in [self.summaries, self.failed, self.delegated] {
            total.add(calls.count, Some(calls.usage), Some(calls.cost_usd));
        }
        total
    }
}

/// Some model calls, summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Calls {
    /// How many.
    pub count: u32,
    /// Their tokens, as far as they are known.
    pub usage: Usage,
    /// Their cost, as far as it is known.
    pub cost_usd: Usd,
}

impl Calls {
    fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn add(&mut self, count: u32, usage: Option<Usage>, cost: Option<Usd>) {
        self.count = self.count.saturating_add(count);
        self.usage = self.usage + usage.unwrap_or_default();
        self.cost_usd = self.cost_usd + cost.unwrap_or_default();
    }
}

/// The meter of a turn that has no [`Budget`]. It records summaries and stops nothing, so it fails a turn that asks
/// for a cap with `budget.missing`.
#[derive(Clone, Debug)]
pub struct Unmetered(Turn);

impl Unmetered {
    /// The meter for `turn`.
    pub fn new(turn: &Turn) -> Self {
        Self(turn.clone())
    }
}

#[async_trait]
impl Meter for Unmetered {
    async fn run(&self, work: BoxFuture<'_, Result<Ending>>) -> Result<Ending> {
        let chosen = &self.0.info().started.settings;
        if chosen.max_cost_usd.is_some() || chosen.max_prompt_tokens.is_some() || chosen.max_time_ms.is_some() {
            let message = "the turn has a budget cap, but no plugin enforces it; add the plugin `budget`";
            return Err(Error::new("budget.missing", message));
        }
        work.await
    }

    async fn generate(&self, call: ModelCall<'_>, observer: &mut dyn ModelObserver) -> Result<Metered> {
        let reply = call.model.generate(call.request, observer).await?;
        if call.purpose != Purpose::Reply {
            self.0.append(EventBody::ModelCharged(ModelCharged::new(call.purpose, reply.usage, reply.cost_usd)))?;
        }
        Ok(Metered::Reply(reply))
    }
}
