//! The port for language models.

mod account;
mod attempt;
mod options;

use std::{fmt, sync::Arc, time::Duration};

pub use account::ModelAccount;
use async_trait::async_trait;
pub use attempt::{Attempt, AttemptWrapper, ReplyFuture, Server};
pub use options::{CacheLifetime, ProviderOptions, ServiceTier};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hosted::{HostedCall, HostedSupport, HostedTools};
use crate::message::{AssistantMessage, History, MediaSupport, Message};
use crate::{Error, Owner, Result, Usage, Usd, tool::ToolDefinition};

/// Answers a conversation with one reply.
///
/// # What an implementer promises
///
/// - Text is given to the observer as it arrives. The deltas since the last retry, joined, are the reply's text.
/// - Each call in a reply is whole and has a distinct, non-empty id. A call cut off by a limit is left out.
/// - If it tells the observer of a call's arguments, it does so under the id that the call has in the reply.
/// - A reply that fails anywhere is an error as a whole, with a code from [`ModelErrorKind`].
/// - Opaque data goes back only to the provider that it names.
/// - A reply that a hosted tool had a part in is marked [`untrusted`](AssistantMessage::untrusted).
/// - Dropping the future abandons the request.
/// - Before each attempt but the first it tells the observer. Unless it implements
///   [`generate_wrapped`](Self::generate_wrapped), it then yields to the runtime, as any sleep does, so that a
///   [budget](crate::budget) can pay for the attempt or drop the future.
/// - An error for a request that the provider never began to work on says so with [`Error::with_accepted`], and a
///   budget then charges nothing for it.
///
/// # Encode history once
///
/// Each step of a turn sends the same messages again. Keep a message's encoding in [`Message::memo`], and a tool's in
/// [`ToolDefinition::memo`].
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// Asks for the next reply. Pass `&mut ()` to ignore progress.
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage>;

    /// Asks for the next reply, with `wrapper` around each attempt. This is how an agent's budget and tracing see every
    /// attempt.
    ///
    /// The default calls [`generate`](Self::generate), and takes each retry that it announces as the start of another
    /// attempt. Implement it in a model that retries or queues, so that its pauses belong to no attempt.
    fn generate_wrapped<'a>(
        &'a self,
        request: ModelRequest,
        observer: &'a mut dyn ModelObserver,
        wrapper: &'a dyn AttemptWrapper,
    ) -> ReplyFuture<'a> {
        Box::pin(attempt::wrap_announced(self, request, observer, wrapper))
    }

    /// What is known of the model that `choice` names. It is called at each step, so it asks no server. A wrapper
    /// passes on the answer of the model that it wraps.
    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        let _ = choice;
        ModelProfile::default()
    }

    /// A model that sends every request to the models of `account`, with its key, and shares this one's connections. It
    /// is called at each step, so it asks no server. A wrapper wraps the answer of the model that it wraps.
    ///
    /// # Errors
    ///
    /// `config.invalid` if the account cannot be served. The default serves none.
    fn for_account(&self, account: &ModelAccount) -> Result<Arc<dyn Model>> {
        let _ = account;
        let message = "the agent's model does not support `ModelAccount`; use the plugin `models`, or make the \
                       owner-model hook return a `ChosenModel::Custom`";
        Err(Error::new("config.invalid", message))
    }
}

crate::port!(dyn Model, "model");

/// What memory and budgets need to know of a model. Anything may be unknown.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ModelProfile {
    /// Its name, as its replies give it.
    pub name: Option<Arc<str>>,
    /// How many tokens it can attend to, the reply included.
    pub context_window: Option<u32>,
    /// The most tokens that it can write in one reply.
    pub max_output_tokens: Option<u32>,
    /// The limit that its configuration puts on a reply whose request sets none.
    pub default_output_tokens: Option<u32>,
    /// The most that its tokens cost.
    pub rates: Option<Rates>,
    /// Its earlier reasoning is lost when the system prompt or the tools change, so they should stay as they are.
    pub binds_reasoning: bool,
    /// It decides for itself when an output schema can be enforced, so it is given one at every step. Any other model
    /// is given only the schema of an object, and only while no tool can be called.
    pub takes_any_schema: bool,
    /// The images, documents and audio that it takes.
    pub media: MediaSupport,
    /// The tools that its provider can run.
    pub hosted: HostedSupport,
}

/// US dollars for a million tokens, at the dearest price that applies to each side of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rates {
    /// Prompt tokens.
    pub input: Usd,
    /// Reply tokens.
    pub output: Usd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    long_prompt: Option<LongPrompt>,
}

/// The prices of a call whose prompt has more than `above` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct LongPrompt {
    above: u64,
    input: Usd,
    output: Usd,
}

impl Rates {
    /// These prices for a million tokens.
    pub fn new(input: Usd, output: Usd) -> Self {
        Self { input, output, long_prompt: None }
    }

    /// Adds `rates` for a call whose prompt has more than `above` tokens. If there are several such tiers, the dearest
    /// counts from the lowest threshold.
    #[must_use]
    pub fn with_long_prompt(self, above: u64, rates: Self) -> Self {
        let dearest = self.for_prompt(u64::MAX);
        let long_prompt = LongPrompt {
            above: self.long_prompt.map_or(above, |earlier| earlier.above.min(above)),
            input: dearest.input.max(rates.input),
            output: dearest.output.max(rates.output),
        };
        Self { long_prompt: Some(long_prompt), ..self }
    }

    /// The most that these rates become under `options`. The priority tier counts at twice the price, and so does a
    /// prompt that is cached for long.
    #[must_use]
    pub fn under(self, options: &ProviderOptions) -> Self {
        let doubled_if = |applies: bool, rate: Usd| if applies { rate + rate } else { rate };
        let output = |rate| doubled_if(options.service_tier == Some(ServiceTier::Priority), rate);
        let input = |rate| doubled_if(options.cache_lifetime == Some(CacheLifetime::Long), output(rate));
        let long_prompt =
            self.long_prompt.map(|long| LongPrompt { input: input(long.input), output: output(long.output), ..long });
        Self { input: input(self.input), output: output(self.output), long_prompt }
    }

    /// The rates of a call whose prompt has this many tokens.
    #[must_use]
    pub fn for_prompt(self, tokens: u64) -> Self {
        self.long_prompt.filter(|long| tokens > long.above).map_or(self, |long| Self::new(long.input, long.output))
    }

    /// The most that `usage` costs, rounded up to a billionth of a dollar.
    pub fn cost(&self, usage: Usage) -> Usd {
        let rates = self.for_prompt(usage.input);
        let side = |tokens: u64, price: Usd| u128::from(tokens) * u128::from(price.as_nanos());
        let millionths = side(usage.input, rates.input).saturating_add(side(usage.output, rates.output));
        Usd::from_nanos(millionths.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }
}

/// Hears of a reply while it is written. Its methods must not block.
pub trait ModelObserver: Send {
    /// More text or reasoning has arrived.
    fn delta(&mut self, kind: DeltaKind, text: &str);

    /// More of the JSON text of a call's arguments has arrived. A call that is then cut off is not in the reply.
    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        let _ = (call, tool, text);
    }

    /// The provider has started or finished a call of a hosted tool.
    fn hosted(&mut self, call: &HostedCall) {
        let _ = call;
    }

    /// An attempt failed and another follows. The deltas so far are void.
    fn retry(&mut self, retry: ModelRetry) {
        let _ = retry;
    }
}

impl ModelObserver for () {
    fn delta(&mut self, _: DeltaKind, _: &str) {}
}

/// What a delta adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeltaKind {
    /// The visible text.
    Text,
    /// The reasoning.
    Reasoning,
}

/// `model.retry`: an attempt failed and another follows, so clients discard the step's partial text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelRetry {
    /// The attempt that failed, from 1.
    pub attempt: u32,
    /// Why it failed.
    pub error: Error,
    /// The pause before the next.
    pub wait_ms: u64,
    /// The model that is tried next, if it is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Arc<str>>,
}

impl ModelRetry {
    /// A retry of the same model after `wait`.
    pub fn new(attempt: u32, error: Error, wait: Duration) -> Self {
        Self { attempt, error, wait_ms: wait.as_millis().try_into().unwrap_or(u64::MAX), fallback: None }
    }
}

/// Everything that a model is given for one reply. Clones are cheap.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The system prompt. Empty means none.
    pub system: Arc<str>,
    /// The tools on offer.
    pub tools: Arc<[ToolDefinition]>,
    /// The tools that the provider may run itself.
    pub hosted_tools: HostedTools,
    /// The conversation. A message with calls is followed at once by their results, in call order.
    pub messages: History,
    /// Which model, and how it should answer.
    pub settings: ModelSettings,
    /// A JSON Schema to constrain the reply's text with, where the provider can. The caller still validates.
    pub output_schema: Option<Arc<Value>>,
    /// The messages state the output schema, so a model that cannot enforce it need not state it again.
    pub states_output_schema: bool,
    /// Whose session it is for. A provider is told only under [`ProviderOptions::identify_owner`].
    pub owner: Option<Owner>,
}

impl ModelRequest {
    /// A request of `messages` alone.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: messages.into_iter().collect(), ..Self::default() }
    }
}

/// Which model answers, and how. What is unset is left to the configuration, then to the provider.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelSettings {
    /// A role or a named model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelChoice>,
    /// How hard to reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The sampling temperature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// The most tokens in the reply, reasoning included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// Whether the model may, must or must not call a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<ToolChoice>,
    /// What else the provider is asked for. Each option that is set takes precedence over the model's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<Arc<ProviderOptions>>,
}

/// A model, by its role or its name. As text it is `general`, `code`, `fast` or `provider:id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(inline)]
pub enum ModelChoice {
    /// The default model.
    General,
    /// The model for code, else the default.
    Code,
    /// The model for small jobs, else the default.
    Fast,
    /// `provider:id`. The id may contain colons.
    Named(Arc<str>),
}

impl From<&str> for ModelChoice {
    fn from(text: &str) -> Self {
        match text {
            "general" => Self::General,
            "code" => Self::Code,
            "fast" => Self::Fast,
            name => Self::Named(name.into()),
        }
    }
}

impl From<String> for ModelChoice {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<ModelChoice> for String {
    fn from(choice: ModelChoice) -> Self {
        choice.to_string()
    }
}

impl fmt::Display for ModelChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::General => "general",
            Self::Code => "code",
            Self::Fast => "fast",
            Self::Named(name) => name,
        })
    }
}

/// How hard a model reasons before it answers. A model that lacks a level is given the nearest that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    /// As little as the model allows.
    None,
    /// Barely.
    Minimal,
    /// A little.
    Low,
    /// A fair amount.
    Medium,
    /// A lot.
    High,
    /// More still.
    #[serde(rename = "xhigh")]
    XHigh,
    /// As much as the model can.
    Max,
}

impl Effort {
    /// Every level, from the least to the most.
    pub const ALL: [Self; 7] = [Self::None, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::XHigh, Self::Max];

    /// Its name in configuration, which is also what providers call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::XHigh => "xhigh",
            Self::Max => "max",
        }
    }
}

/// Whether a model may, must or must not call a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoice {
    /// It decides.
    Auto,
    /// It must answer in text.
    None,
    /// It must call some tool.
    Required,
    /// It must call the tool of this name.
    Tool(Arc<str>),
}

/// The ways in which a model call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// A short-term limit.
    RateLimited,
    /// The provider has no capacity now.
    Overloaded,
    /// Any other fault on the far side, or on the way there.
    Server,
    /// The body ended with no sign of completion.
    TruncatedStream,
    /// The prompt does not fit.
    ContextOverflow,
    /// Credit or a long-term allowance is spent.
    Quota,
    /// The key is missing, wrong or not permitted.
    Auth,
    /// A content policy rejected the prompt before generation.
    Blocked,
    /// The provider rejected one of the request's images, documents or recordings. The loop omits some and asks again.
    ImageRejected,
    /// Any other rejected request.
    InvalidRequest,
}

impl ModelErrorKind {
    /// The error code, such as `model.rate_limited`.
    pub fn code(self) -> &'static str {
        match self {
            Self::RateLimited => "model.rate_limited",
            Self::Overloaded => "model.overloaded",
            Self::Server => "model.server",
            Self::TruncatedStream => "model.truncated_stream",
            Self::ContextOverflow => "model.context_overflow",
            Self::Quota => "model.quota",
            Self::Auth => "model.auth",
            Self::Blocked => "model.blocked",
            Self::ImageRejected => "model.image_rejected",
            Self::InvalidRequest => "model.invalid_request",
        }
    }

    /// An error of this kind, retryable if the kind is.
    pub fn error(self, message: impl Into<String>) -> Error {
        let retryable = matches!(self, Self::RateLimited | Self::Overloaded | Self::Server | Self::TruncatedStream);
        Error::new(self.code(), message).with_retryable(retryable)
    }
}
