//! What a user, a model and a tool say to each other.

mod fence;
mod image;
mod media;
mod media_type;
mod memo;
mod part;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

pub use fence::fence;
pub(crate) use fence::fence_parts;
pub use image::Image;
pub use media::{Extent, Media};
pub(crate) use media_type::omission_code;
pub use media_type::{MediaKind, MediaSupport, MediaType};
pub use memo::Memo;
pub use part::{Opaque, Part, Parts, Text, ToolCall};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::event::{Wait, WaitKind};
use crate::hosted::HostedCall;
use crate::{CallId, Error, Key, Usage, Usd};

/// The source of the note that stands in for an omitted message.
pub(crate) const OMITTED: &str = "omitted";

/// Input for the model: from a person, or from the host or a plugin, whose parts then name their source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UserMessage {
    /// Text and media.
    pub parts: Parts,
    /// The inbox entry that this message consumes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<Key>,
    /// It was written under the influence of untrusted content, so the session now holds some too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
}

impl UserMessage {
    /// A message of `parts`, which may be plain text.
    pub fn new(parts: impl Into<Parts>) -> Self {
        Self { parts: parts.into(), entry: None, untrusted: false }
    }

    /// Whether it came through the inbox and tells of something, such as a task's result, with no word of a person's.
    pub(crate) fn is_report(&self) -> bool {
        let mut texts = self.parts.iter().filter(|part| matches!(part, Part::Text(_))).peekable();
        self.entry.is_some() && texts.peek().is_some() && texts.all(Part::is_note)
    }

    /// Whether the host or a plugin wrote all of it.
    pub fn is_note(&self) -> bool {
        self.parts.iter().all(Part::is_note)
    }
}

/// Why a model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// It had finished.
    Stop,
    /// It waits for the results of its calls.
    ToolCalls,
    /// It was stopped unfinished.
    Length,
    /// It, or a filter, declined.
    Refusal,
}

/// A model's whole reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AssistantMessage {
    /// Text, reasoning and calls, in the model's order.
    pub parts: Parts,
    /// Why it stopped.
    pub finish: Finish,
    /// The provider paused the reply, and goes on with it when the conversation is sent again. Its finish is `length`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Its turn was cancelled while it was being written, and this is the text that had been shown. Its finish is `length`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_short: bool,
    /// `None` if the provider reported none.
    pub usage: Option<Usage>,
    /// What the provider reported, or else the usage at the model's price. `None` if neither is known.
    pub cost_usd: Option<Usd>,
    /// The model that was asked and gave this reply, as `provider:id`.
    pub model: Arc<str>,
    /// The provider's id of the model that really answered, if that is another: a snapshot, or a router's choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response_model: Option<Arc<str>>,
    /// The provider's id of the request, or else of the reply, by which its logs and its support know the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<Arc<str>>,
    /// What of the request the model was not given. The turn's outcome repeats these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Error>,
    /// The tools that the provider ran for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosted_calls: Vec<HostedCall>,
    /// The model has read what a hosted tool brought back, so the session now holds untrusted content.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
}

impl AssistantMessage {
    /// A finished reply of `model`, with no usage.
    pub fn new(model: impl Into<Arc<str>>, parts: impl Into<Parts>) -> Self {
        let parts = parts.into();
        let finish = if parts.calls().next().is_some() { Finish::ToolCalls } else { Finish::Stop };
        Self {
            parts,
            finish,
            paused: false,
            cut_short: false,
            usage: None,
            cost_usd: None,
            model: model.into(),
            response_model: None,
            request_id: None,
            warnings: Vec::new(),
            hosted_calls: Vec::new(),
            untrusted: false,
        }
    }

    /// The `text` that `model` had written when its turn was cancelled.
    pub fn cut_short(model: impl Into<Arc<str>>, text: String) -> Self {
        Self { finish: Finish::Length, cut_short: true, ..Self::new(model, text) }
    }
}

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    /// It ran and succeeded.
    Ok,
    /// It failed, or the call was malformed.
    Error,
    /// The gate did not let it run.
    Refused,
    /// It was given up before it could have an effect.
    Cancelled,
    /// It was dispatched, and nobody knows whether its effect happened.
    Unknown,
    /// It still waited when the conversation went on. Its real result follows as `tool.finished`.
    Pending,
}

/// Why the gate refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Refusal {
    /// The tool exists but is not enabled in this turn.
    Inactive,
    /// A grant or the role is missing.
    Forbidden,
    /// A hook or a person said no, a hook failed, or the approval expired.
    Denied,
    /// The turn has made as many calls as it may.
    CallLimit,
    /// The turn has called this tool as often as it may.
    ToolCallLimit,
}

/// What a tool asks of the memory that compacts its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    /// The call and its result outlive compaction.
    Pinned,
    /// If the result is large, a digest stands in for it, provided that it holds each of these identifiers.
    Digest(Vec<String>),
}

/// The one answer to a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call answered.
    pub call: CallId,
    /// The name that was called.
    pub tool: Arc<str>,
    /// How it ended.
    pub status: ToolStatus,
    /// What the model reads. Unless the status is `Ok`, the text says what went wrong.
    pub parts: Parts,
    /// Set if the status is `Refused`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Refusal>,
    /// The call named no known tool, or its arguments did not fit. Nothing ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub invalid: bool,
    /// Someone whom the host does not trust wrote it. In the history its text is [fenced](fence).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    /// A [guardrail](crate::guardrail) refused what the tool gave, so the text only says how the call ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// What the tool asks of memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    /// Data for the host, such as a diff. The model never sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Arc<Value>>,
}

impl ToolResult {
    /// An answer to `call`.
    pub fn new(call: &ToolCall, status: ToolStatus, parts: impl Into<Parts>) -> Self {
        Self {
            call: call.id.clone(),
            tool: call.name.clone(),
            status,
            parts: parts.into(),
            reason: None,
            invalid: false,
            untrusted: false,
            withheld: false,
            keep: None,
            details: None,
        }
    }

    /// The answer to a call that may or may not have had its effect, because of `cause`.
    pub fn unknown(call: &ToolCall, cause: &str) -> Self {
        let text = format!("Outcome unknown: {cause}. The action may have happened; do not assume that it did not.");
        Self::new(call, ToolStatus::Unknown, text)
    }

    /// What the model is told of a call that goes on while the conversation does. It may be held up by `wait`.
    pub fn pending(call: &ToolCall, wait: Option<&Wait>) -> Self {
        let doing = match wait.map(|wait| &wait.kind) {
            Some(WaitKind::Approval { .. }) => "waits for someone else's approval",
            Some(WaitKind::Signal { .. }) => "waits for word from another system",
            Some(WaitKind::Agent { .. }) => "is with another agent, which waits for someone or something",
            Some(WaitKind::Timer) => "waits for a set time",
            Some(WaitKind::Settlement { .. }) => "waits for someone to confirm whether one of its steps happened",
            Some(WaitKind::Retry { .. }) => "waits to try one of its steps again",
            Some(WaitKind::Question { .. } | WaitKind::Client { .. }) => "waits for an answer from the user",
            None => "is about to continue",
        };
        let until = wait.and_then(|wait| wait.expires_at).map(|at| format!(", until {at} at the latest"));
        let text = format!(
            "Pending: the call {doing}{}. It goes on by itself, and you will be told its result. Do not call it again.",
            until.unwrap_or_default()
        );
        Self::new(call, ToolStatus::Pending, text)
    }

    /// The answer to a call that the gate refused.
    pub fn refused(call: &ToolCall, reason: Refusal, cause: &str) -> Self {
        Self { reason: Some(reason), ..Self::new(call, ToolStatus::Refused, format!("Refused: {cause}")) }
    }

    /// The answer to a call that was given up before it had an effect.
    pub fn cancelled(call: &ToolCall) -> Self {
        Self::new(call, ToolStatus::Cancelled, "Cancelled: the call had no effect.")
    }
}

/// The three kinds of message. Protocols know no other, so this can be matched exhaustively.
#[derive(Clone, Debug, PartialEq)]
pub enum MessageBody {
    /// Input for the model.
    User(UserMessage),
    /// The model's reply.
    Assistant(AssistantMessage),
    /// The answer to one of the model's calls.
    Tool(ToolResult),
}

/// One message of a conversation. It never changes, and clones share it and its [`Memo`].
#[derive(Clone, Debug, PartialEq)]
pub struct Message(Arc<(MessageBody, Memo)>);

impl Message {
    /// A user's message of `parts`, which may be plain text.
    pub fn user(parts: impl Into<Parts>) -> Self {
        UserMessage::new(parts).into()
    }

    /// Who speaks, and what they say.
    pub fn body(&self) -> &MessageBody {
        &self.0.0
    }

    /// What is said.
    pub fn parts(&self) -> &Parts {
        match self.body() {
            MessageBody::User(message) => &message.parts,
            MessageBody::Assistant(message) => &message.parts,
            MessageBody::Tool(result) => &result.parts,
        }
    }

    /// Whether a note stands in for what was said, which was omitted after a provider refused it.
    pub fn is_omitted(&self) -> bool {
        matches!(self.parts().first(), Some(Part::Text(text)) if text.source.as_deref() == Some(OMITTED))
    }

    /// Where to keep what is worked out from this message, such as its size in tokens.
    pub fn memo(&self) -> &Memo {
        &self.0.1
    }
}

impl From<MessageBody> for Message {
    fn from(body: MessageBody) -> Self {
        Self(Arc::new((body, Memo::default())))
    }
}

impl From<UserMessage> for Message {
    fn from(message: UserMessage) -> Self {
        MessageBody::User(message).into()
    }
}

impl From<AssistantMessage> for Message {
    fn from(message: AssistantMessage) -> Self {
        MessageBody::Assistant(message).into()
    }
}

impl From<ToolResult> for Message {
    fn from(result: ToolResult) -> Self {
        MessageBody::Tool(result).into()
    }
}

/// Messages in order. A clone costs one reference count.
#[derive(Clone, Default)]
pub struct History(Arc<(Vec<Message>, OnceLock<Arc<Memo>>)>);

impl History {
    /// Adds a message. If a clone is alive, the list of references is copied first.
    pub fn push(&mut self, message: impl Into<Message>) {
        Arc::make_mut(&mut self.0).0.push(message.into());
    }

    /// Where a protocol keeps its encoding of these messages, so that each is encoded once.
    ///
    /// It outlasts [`push`](Self::push), and clones that have gone different ways share it, so check what was kept
    /// against the messages.
    pub fn memo(&self) -> &Memo {
        self.0.1.get_or_init(Arc::default)
    }
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl std::fmt::Debug for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (**self).fmt(f)
    }
}

impl Deref for History {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        &self.0.0
    }
}

impl<'a> IntoIterator for &'a History {
    type Item = &'a Message;
    type IntoIter = std::slice::Iter<'a, Message>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl FromIterator<Message> for History {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        Self(Arc::new((messages.into_iter().collect(), OnceLock::new())))
    }
}
