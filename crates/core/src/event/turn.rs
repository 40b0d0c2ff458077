//! Events in the life of a turn and of a session.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Retry;
use crate::hosted::HostedTool;
use crate::message::omission_code;
use crate::model::ModelSettings;
use crate::tool::{ClientTool, ToolDefinition};
use crate::turn::TurnContext;
use crate::{BlobId, Digest, Error, Grants, Key, Principal, Queue, SessionId, TurnNumber, Usage, Usd};

/// What began a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// A user's message.
    User,
    /// An entry of the inbox.
    Inbox,
    /// The host's own call of a tool, with no model.
    Host,
}

/// What a caller chose for one turn. It is stored, so that whoever resumes the turn does the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnSettings {
    /// Which model answers, and how. A choice that forces a tool call holds for the first step only.
    #[serde(flatten)]
    pub model: ModelSettings,
    /// The named agent that takes its first step. A new turn that names none goes to the one that the conversation is
    /// with. In a stored turn, `None` is the root agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Arc<str>>,
    /// The most model requests, in place of the loop's limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<u32>,
    /// The only tools that are active. `None` means all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// Further tools, which run in the caller's program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
    /// Tools that the provider runs, beside the agent's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosted_tools: Vec<HostedTool>,
    /// The JSON Schema that the reply must fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Arc<Value>>,
    /// The most prompt tokens of all its model calls together, in place of the budget's cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_prompt_tokens: Option<u64>,
    /// The most that its model calls may cost, in place of the budget's cap for a turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_usd: Option<Usd>,
    /// The most milliseconds that it may work for, in place of the budget's cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_time_ms: Option<u64>,
    /// The host's own value, for tools and hooks.
    #[serde(default, skip_serializing_if = "TurnContext::is_none")]
    pub context: TurnContext,
    /// Its model is the one that the host's hook gives for its owner, so an agent with no such hook does not continue it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_owner_model: bool,
}

impl TurnSettings {
    /// What a turn that this one delegates starts from: its model settings, its active tools, its time and its context.
    #[must_use]
    pub fn for_child(&self) -> Self {
        let mut model = self.model.clone();
        model.tool_choice = None;
        Self {
            model,
            tools: self.tools.clone(),
            max_time_ms: self.max_time_ms,
            context: self.context.clone(),
            needs_owner_model: self.needs_owner_model,
            ..Self::default()
        }
    }

    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A turn began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnStarted {
    /// The caller's idempotency key.
    pub key: Option<Key>,
    /// The digest of the input, stored with a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_hash: Option<Digest>,
    /// The name of the agent that runs it, which is also its queue. A turn stored with none waits in the queue `default`,
    /// and any agent may continue it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Queue>,
    /// How many delegations lie between it and a turn that nobody delegated.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub depth: u32,
    /// What began it.
    pub origin: Origin,
    /// On whose behalf it runs.
    pub principal: Principal,
    /// What its tools may do.
    pub grants: Grants,
    /// What the caller chose.
    #[serde(default, skip_serializing_if = "TurnSettings::is_default")]
    pub settings: TurnSettings,
}

impl TurnStarted {
    /// A user's turn with no key and no grants.
    pub fn new(principal: Principal) -> Self {
        Self {
            key: None,
            input_hash: None,
            agent: None,
            depth: 0,
            origin: Origin::User,
            principal,
            grants: Grants::new(),
            settings: TurnSettings::default(),
        }
    }
}

fn is_zero(depth: &u32) -> bool {
    *depth == 0
}

/// A turn that had ended goes on, under the same number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnResumed {}

/// Someone asked the turn's holder to stop.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CancelRequested {}

/// This turn is a redo, and takes the place of the turns from `from` up to itself. They stay in the journal, and the model
/// no longer sees them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnsWithdrawn {
    /// The first turn that is withdrawn.
    pub from: TurnNumber,
}

impl TurnsWithdrawn {
    /// A record that `from` and the turns after it are withdrawn.
    pub fn new(from: TurnNumber) -> Self {
        Self { from }
    }
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnStatus {
    /// It finished.
    Completed,
    /// A [`Limit`] stopped it, or it is the host's own call and that did not succeed.
    Partial,
    /// It waits: for a person, a signal or a time.
    Suspended,
    /// An error stopped it.
    Failed,
    /// Someone stopped it.
    Cancelled,
    /// Its process died or shut down, or it met an outage. It can be resumed.
    Interrupted,
}

/// The limit that made a turn partial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// The most model requests in a turn.
    Steps,
    /// The most tool calls in a turn.
    Calls,
    /// Too many replies in a row held only malformed calls.
    InvalidCalls,
    /// The same call kept giving the same result.
    RepeatedCalls,
    /// The reply was cut off by the model's output limit.
    Output,
    /// The turn's time ran out.
    Deadline,
    /// The next model call could have passed the turn's cap on prompt tokens.
    Tokens,
    /// The next model call could have passed the turn's cap on money.
    Cost,
    /// The next model call could have passed the owner's cap on money for this period.
    OwnerCost,
    /// The next model call could have passed the cap on money of the owner's group for this period.
    GroupCost,
}

/// A turn ended. If it is resumed it ends again, and the last ending counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnEnded {
    /// How.
    pub outcome: TurnStatus,
    /// The tokens of the whole turn so far, and of the turns that it delegated. `None` if no reply reported any.
    pub usage: Option<Usage>,
    /// The cost of the whole turn so far. `None` if any reply's is unknown.
    pub cost_usd: Option<Usd>,
    /// Why it failed or was interrupted, or why the host's own call did not succeed.
    pub error: Option<Error>,
    /// What made it partial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// When it is tried again, if an outage stopped it. The error says which.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
}

impl TurnEnded {
    /// The kind that it is stored as.
    pub const KIND: &str = "turn.ended";

    /// An ending with no usage, error or limit.
    pub fn new(outcome: TurnStatus) -> Self {
        Self { outcome, usage: None, cost_usd: None, error: None, limit: None, retry: None }
    }
}

/// What a model call was for, or that it came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The next reply in the conversation.
    Reply,
    /// A summary of old turns.
    Summary,
    /// A digest of a tool's result.
    Digest,
    /// An attempt that failed or was given up.
    Failed,
}

/// A model call took something that no `assistant.message` shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelCharged {
    /// What it was for.
    pub purpose: Purpose,
    /// Its tokens, if they are known.
    pub usage: Option<Usage>,
    /// Its cost, if that is known.
    pub cost_usd: Option<Usd>,
    /// The provider reported nothing, so the figures are what was set aside for the call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

impl ModelCharged {
    /// A charge as the provider reported it.
    pub fn new(purpose: Purpose, usage: Option<Usage>, cost_usd: Option<Usd>) -> Self {
        Self { purpose, usage, cost_usd, estimated: false }
    }
}

/// The system prompt and the tools changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestConfigured {
    /// The system prompt.
    pub system: Arc<str>,
    /// The tools on offer.
    pub tools: Arc<[ToolDefinition]>,
}

impl RequestConfigured {
    /// A record of this prompt and these tools.
    pub fn new(system: Arc<str>, tools: Arc<[ToolDefinition]>) -> Self {
        Self { system, tools }
    }
}

/// A provider rejected images or files, so those in the history so far are replaced by their labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ImagesOmitted {
    /// The images and files.
    pub blobs: Vec<BlobId>,
    /// Some of them are documents or recordings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_files: bool,
    /// The messages from this place in the history on keep their copies of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<usize>,
    /// What the provider said.
    pub error: Error,
}

impl ImagesOmitted {
    /// A record that `blobs` are omitted because of `error`.
    pub fn new(blobs: Vec<BlobId>, error: Error) -> Self {
        Self { blobs, has_files: false, before: None, error }
    }

    /// What the turn's caller is told, once the turn has omitted `total` images and files.
    pub fn warning(&self, total: usize) -> Error {
        let media = counted(total, if self.has_files { "file" } else { "image" });
        Error::new(omission_code(self.has_files), format!("the model no longer sees {media}: {}", self.error.message()))
    }
}

/// A provider refused the conversation for its content, so notes replace these messages of the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MessagesOmitted {
    /// Their places in the history, from 0.
    pub messages: Vec<usize>,
}

impl MessagesOmitted {
    /// A record that the messages at these places are omitted.
    pub fn new(messages: Vec<usize>) -> Self {
        Self { messages }
    }

    /// What the turn's caller is told.
    pub(crate) fn warning(&self) -> Error {
        let messages = counted(self.messages.len(), "earlier message");
        let message = format!("the model no longer sees {messages}, because the provider refused the conversation");
        Error::new("omitted.messages", message)
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `loop.output`: the JSON that a turn accepted as its typed output, where that is not the reply's whole text. It takes
/// the place of that text in the turn's outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AcceptedOutput {
    /// The JSON, as text.
    pub json: String,
}

impl AcceptedOutput {
    /// The event's `type`.
    pub const KIND: &str = "loop.output";

    /// A record that `json` is the output.
    pub fn new(json: String) -> Self {
        Self { json }
    }
}

/// The events before this one are a copy. Their keys, inbox entries, approvals and charges belong to the original.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionForked {
    /// The original.
    pub from: SessionId,
}

impl SessionForked {
    /// The mark of a fork of `from`.
    pub fn new(from: SessionId) -> Self {
        Self { from }
    }
}
