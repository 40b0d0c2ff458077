//! Events of waiting: for a person, for a webhook or for a time.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApprovalDecided, ApprovalRequested, Settlement};
use crate::{CallId, Key, Role, SessionId, Timestamp, WaitId};

/// A call, or a turn itself, cannot go on until an answer comes or a time passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Wait {
    /// What an answer names. An approval's is the approval's own id.
    pub wait: WaitId,
    /// What it waits for.
    #[serde(flatten)]
    pub kind: WaitKind,
    /// The call that waits. `None` if the turn itself does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    /// That call's tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Arc<str>>,
    /// The name that a durable tool gave it: that of its signal, question, timer or step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    /// The JSON Schema that its answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Arc<Value>>,
    /// When it ends without an answer, on the store's clock. Only a settlement, or an agent that waits for one, never does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

impl Wait {
    /// A turn's own wait, under a new id, with no deadline.
    pub fn new(kind: WaitKind) -> Self {
        Self { wait: WaitId::random(), kind, call: None, tool: None, name: None, schema: None, expires_at: None }
    }

    /// Whether its time has passed at `now`, on the store's clock.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|deadline| now >= deadline)
    }
}

impl From<&ApprovalRequested> for Wait {
    fn from(request: &ApprovalRequested) -> Self {
        Self {
            wait: request.approval.as_str().into(),
            kind: WaitKind::Approval { reason: request.reason.clone(), approver: request.approver },
            call: Some(request.call.clone()),
            tool: Some(request.tool.clone()),
            name: request.step.clone(),
            schema: None,
            expires_at: Some(request.expires_at),
        }
    }
}

/// What a [`Wait`] waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WaitKind {
    /// A decision. It is stored as `approval.requested`.
    Approval {
        /// Why a decision is needed.
        reason: String,
        /// The role of the second person who must decide, if one must.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approver: Option<Role>,
    },
    /// An answer from whoever began the turn.
    Question {
        /// What they are asked.
        question: String,
        /// The only answers that they may give, if there is such a list.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        options: Vec<String>,
        /// A page that they must open first, such as a sign-in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        url: Option<String>,
    },
    /// The result of a tool that runs in the caller's program.
    Client {
        /// What that tool is to be given.
        arguments: Arc<Value>,
    },
    /// The signal that has the wait's name.
    Signal {
        /// Its payload is not untrusted content.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        trusted: bool,
    },
    /// Its deadline.
    Timer,
    /// A delegated turn, which itself waits. This wait ends whenever that turn can go on.
    Agent {
        /// The named agent.
        agent: Arc<str>,
        /// The session of its turn.
        child: SessionId,
    },
    /// Evidence of whether the once-only step that has the wait's name happened.
    Settlement {
        /// The key that the step was given.
        key: Arc<str>,
        /// Why nobody knows.
        cause: String,
        /// The role of the second person who must settle it, if one must.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approver: Option<Role>,
    },
    /// The time for another attempt: at a step, or at a turn whose provider is away.
    Retry {
        /// Why the last one failed.
        cause: String,
    },
}

impl WaitKind {
    /// Its `kind`, such as `question`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Approval { .. } => "approval",
            Self::Question { .. } => "question",
            Self::Client { .. } => "client",
            Self::Signal { .. } => "signal",
            Self::Timer => "timer",
            Self::Agent { .. } => "agent",
            Self::Settlement { .. } => "settlement",
            Self::Retry { .. } => "retry",
        }
    }

    /// Whether a person, or a person's program, must end it.
    pub fn needs_a_person(&self) -> bool {
        match self {
            Self::Approval { .. } | Self::Question { .. } | Self::Client { .. } | Self::Settlement { .. } => true,
            Self::Signal { .. } | Self::Timer | Self::Agent { .. } | Self::Retry { .. } => false,
        }
    }

    /// Whether it waits for whoever began the turn. A new message then shows that they have moved on.
    pub fn is_for_the_requester(&self) -> bool {
        match self {
            Self::Approval { approver, .. } => approver.is_none(),
            Self::Question { .. } | Self::Client { .. } => true,
            Self::Signal { .. } | Self::Timer | Self::Agent { .. } | Self::Settlement { .. } | Self::Retry { .. } => {
                false
            }
        }
    }
}

/// A wait ended. It is written only by a commit that saw the wait open, never by the turn's holder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WaitEnded {
    /// The wait.
    pub wait: WaitId,
    /// How.
    #[serde(flatten)]
    pub end: WaitEnd,
}

impl WaitEnded {
    /// A record that `wait` has ended.
    pub fn new(wait: WaitId, end: WaitEnd) -> Self {
        Self { wait, end }
    }
}

/// How a wait ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum WaitEnd {
    /// An approval was decided. It is stored as `approval.decided`.
    Decided(ApprovalDecided),
    /// A question, a client's tool or a signal was answered, or a delegated turn can go on.
    Answered {
        /// The answer, which fits the wait's schema.
        value: Arc<Value>,
        /// The id of the principal who gave it.
        by: Arc<str>,
    },
    /// Someone said what became of a step.
    Settled(Settlement),
    /// Its time passed.
    Expired,
    /// Someone cancelled its call.
    Cancelled {
        /// The id of that principal.
        by: Arc<str>,
    },
}

/// The host sent a signal. It is kept until the wait that has its name takes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Signal {
    /// The name of the wait that it is for.
    pub name: Key,
    /// Its id. A session takes each id once.
    pub key: Key,
    /// The payload.
    pub value: Arc<Value>,
    /// The id of the principal who sent it.
    pub by: Arc<str>,
}

impl Signal {
    /// A signal under a new id.
    pub fn new(name: Key, value: Value, by: Arc<str>) -> Self {
        Self { name, key: Key::random(), value: Arc::new(value), by }
    }
}

/// A signal that was kept will not be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SignalRejected {
    /// The signal's id.
    pub key: Key,
    /// Why not.
    pub reason: String,
}

impl SignalRejected {
    /// A record that the signal `key` is rejected.
    pub fn new(key: Key, reason: String) -> Self {
        Self { key, reason }
    }
}

/// When a turn that an outage stopped is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Retry {
    /// When, on the store's clock.
    pub at: Timestamp,
    /// The first failure since the turn last made progress.
    pub since: Timestamp,
}

impl Retry {
    /// A retry of these values.
    pub fn new(at: Timestamp, since: Timestamp) -> Self {
        Self { at, since }
    }
}
