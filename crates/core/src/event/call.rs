//! Events in the life of a tool call, between the request and the result.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::ToolCall;
use crate::{ApprovalId, CallId, Role, Timestamp, WaitId, tool::Effect};

/// The host called a tool itself. Neither the call nor its result is shown to a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolRequested {
    /// The call's id.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
    /// The arguments.
    pub arguments: Arc<Value>,
}

impl From<ToolCall> for ToolRequested {
    fn from(call: ToolCall) -> Self {
        Self { call: call.id, tool: call.name, arguments: call.arguments }
    }
}

/// A call passed the gate. A tool with effects runs only once this is committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolDispatched {
    /// The call's id.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
    /// The effect that the tool declared.
    pub effect: Effect,
    /// The idempotency key that the tool is given.
    pub key: Arc<str>,
    /// The arguments, if a hook changed them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arc<Value>>,
    /// The tool is durable, so its effects are those of its steps, and the call can be continued.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub durable: bool,
}

impl ToolDispatched {
    /// The dispatch of `call` with its own arguments.
    pub fn new(call: &ToolCall, effect: Effect, key: Arc<str>) -> Self {
        Self { call: call.id.clone(), tool: call.name.clone(), effect, key, arguments: None, durable: false }
    }
}

/// A tool that is not durable returned a question in place of a result. It is dispatched again once that wait has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolAsked {
    /// The call's id.
    pub call: CallId,
    /// The question's wait, which opens in the same commit.
    pub wait: WaitId,
    /// What the tool is given back with the answer.
    pub state: Arc<Value>,
    /// The call's effect may be under way, so the call is unknown if it is given up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_begun: bool,
}

impl ToolAsked {
    /// A record that `call` waits for `wait`, and has had no effect.
    pub fn new(call: CallId, wait: WaitId, state: Value) -> Self {
        Self { call, wait, state: Arc::new(state), has_begun: false }
    }
}

/// What became of a call whose outcome was unknown, and how that is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Settlement {
    /// `Ok` if the effect happened, `Error` if it did not and no longer can.
    status: SettledStatus,
    /// How that is known. The model reads it.
    pub evidence: String,
    /// The evidence comes from an untrusted tool, and is treated as its results are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    /// For a durable tool's step that happened, the value that the step returns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Arc<Value>>,
    /// The id of the principal who said so. `None` if the tool's own `reconcile` did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Arc<str>>,
}

/// The only two statuses that a settled call can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SettledStatus {
    Ok,
    Error,
}

impl Settlement {
    /// The effect happened.
    pub fn happened(evidence: impl Into<String>) -> Self {
        Self { status: SettledStatus::Ok, evidence: evidence.into(), untrusted: false, value: None, by: None }
    }

    /// The effect did not happen, and no longer can. A request that may still be on its way is not this.
    pub fn did_not_happen(evidence: impl Into<String>) -> Self {
        Self { status: SettledStatus::Error, ..Self::happened(evidence) }
    }

    /// Gives the value that a step which happened returns.
    #[must_use]
    pub fn with_value(self, value: impl Into<Value>) -> Self {
        Self { value: Some(Arc::new(value.into())), ..self }
    }

    /// Whether the effect happened. If not, it no longer can.
    pub fn has_happened(&self) -> bool {
        self.status == SettledStatus::Ok
    }
}

/// An unknown call was settled, by its tool's `reconcile` or by the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolReconciled {
    /// The call's id.
    pub call: CallId,
    /// What became of it.
    #[serde(flatten)]
    pub settlement: Settlement,
}

impl ToolReconciled {
    /// A record that `call` is settled.
    pub fn new(call: CallId, settlement: Settlement) -> Self {
        Self { call, settlement }
    }
}

/// A call waits for a decision, which holds for this call, these arguments and this workspace alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalRequested {
    /// What a decision names.
    pub approval: ApprovalId,
    /// The call's id.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
    /// Exactly what the tool will be given.
    pub arguments: Arc<Value>,
    /// Why a decision is needed.
    pub reason: String,
    /// What the call would change as things stood when it was asked for, if its tool says: text, or a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// The id of the turn's principal.
    pub requester: Arc<str>,
    /// A second person must decide: one with this role or a greater one, who is not the requester.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<Role>,
    /// The one step of a durable tool that it is for. `None` if it is for the whole call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Arc<str>>,
    /// Where the tool acts, if it says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Arc<str>>,
    /// The earlier calls whose effect this one may repeat, with `SESSION/` before the id of another session's. If
    /// another call joins them, the approval must be asked for again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<CallId>,
    /// When it was asked for, on the store's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_at: Option<Timestamp>,
    /// From this instant, on the store's clock, it cannot be decided. Nor can the requester's own
    /// approval be used, unless its call is pending.
    pub expires_at: Timestamp,
}

impl ApprovalRequested {
    /// A request, under a new id, to run `call` with its own arguments.
    pub fn new(call: &ToolCall, reason: impl Into<String>, requester: Arc<str>, expires_at: Timestamp) -> Self {
        Self {
            approval: ApprovalId::random(),
            call: call.id.clone(),
            tool: call.name.clone(),
            arguments: call.arguments.clone(),
            reason: reason.into(),
            preview: None,
            requester,
            approver: None,
            step: None,
            workspace: None,
            repeats: Vec::new(),
            requested_at: None,
            expires_at,
        }
    }
}

/// A decision on an approval. The first one stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalDecided {
    /// The approval.
    pub approval: ApprovalId,
    /// Whether the call may run.
    pub approved: bool,
    /// Who decided: a principal's id, or `reviewer` for the host's hook.
    pub by: Arc<str>,
    /// The role of the person who decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// What the tool is to be given in place of the request's arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arc<Value>>,
    /// What the model is told of a denial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

impl ApprovalDecided {
    /// A decision with no comment.
    pub fn new(approval: ApprovalId, approved: bool, by: impl Into<Arc<str>>) -> Self {
        Self { approval, approved, by: by.into(), role: None, arguments: None, comment: None }
    }
}

/// An approval that was not used is void.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalCancelled {
    /// The approval.
    pub approval: ApprovalId,
}

impl ApprovalCancelled {
    /// A record that `approval` is void.
    pub fn new(approval: ApprovalId) -> Self {
        Self { approval }
    }
}
