//! Where calls and their approvals stand.

use std::sync::Arc;

use serde_json::Value;

use super::TurnState;
use crate::event::{ApprovalDecided, ApprovalRequested, ToolDispatched, ToolRemembered};
use crate::message::{ToolCall, ToolResult};
use crate::{ApprovalId, CallId, Incarnation, Role, Timestamp, TurnNumber, tool::Effect};

/// A call that has no result yet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OpenCall {
    /// As it was asked for.
    pub call: ToolCall,
    /// Its latest dispatch.
    pub dispatch: Option<ToolDispatched>,
    turn: TurnNumber,
    role: Role,
    place: u32,
    pub(super) by_model: bool,
    pub(super) approval: Option<ApprovalId>,
    pub(super) result: Option<ToolResult>,
}

impl OpenCall {
    pub(super) fn new(call: ToolCall, turn: &TurnState, place: u32, by_model: bool) -> Self {
        let role = turn.started.principal.role;
        Self { call, dispatch: None, turn: turn.number, role, place, by_model, approval: None, result: None }
    }

    /// The key that its tool is given. It comes from the call's place in the journal, since providers' ids repeat.
    pub fn idempotency_key(&self, incarnation: Incarnation) -> Arc<str> {
        format!("{}-{}-{}", incarnation.0, self.turn, self.place).into()
    }

    /// Whether its effect may have happened.
    pub fn may_have_acted(&self) -> bool {
        self.dispatch.as_ref().is_some_and(|dispatch| dispatch.effect != Effect::ReadOnly)
    }

    /// Whether the model asked for it, and not the host.
    pub fn is_by_model(&self) -> bool {
        self.by_model
    }

    /// Whether it may still be run: it is not a `once` call that was dispatched.
    pub fn may_run(&self) -> bool {
        self.dispatch.as_ref().is_none_or(|dispatch| dispatch.effect != Effect::Once)
    }

    /// Its result if it is given up now because of `cause`: unknown if it may have acted, otherwise cancelled.
    pub fn abandoned(&self, cause: &str) -> ToolResult {
        if self.may_have_acted() { ToolResult::unknown(&self.call, cause) } else { ToolResult::cancelled(&self.call) }
    }

    pub(super) fn doubt(&self) -> Option<UnknownCall> {
        let dispatch = self.dispatch.as_ref()?;
        Some(UnknownCall {
            call: self.call.id.clone(),
            tool: self.call.name.clone(),
            arguments: dispatch.arguments.clone().unwrap_or_else(|| self.call.arguments.clone()),
            requested: self.call.arguments.clone(),
            key: dispatch.key.clone(),
            effect: dispatch.effect,
            turn: self.turn,
            role: self.role,
            by_model: self.by_model,
        })
    }

    /// The call as a fork remembers it while it runs. `None` unless it may have acted.
    pub(super) fn to_remember(&self, untrusted: bool) -> Option<ToolRemembered> {
        let dispatch = self.dispatch.as_ref().filter(|_| self.may_have_acted())?;
        Some(ToolRemembered {
            call: self.call.id.clone(),
            tool: self.call.name.clone(),
            effect: dispatch.effect,
            key: dispatch.key.clone(),
            arguments: dispatch.arguments.clone().unwrap_or_else(|| self.call.arguments.clone()),
            requested: dispatch.arguments.is_some().then(|| self.call.arguments.clone()),
            role: self.role,
            unknown: true,
            by_model: self.by_model,
            untrusted,
        })
    }
}

/// A call that was dispatched, of which nobody knows whether its effect happened.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UnknownCall {
    /// The call's id.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
    /// What the tool was given.
    pub arguments: Arc<Value>,
    /// What was asked for, before any hook changed it.
    pub requested: Arc<Value>,
    /// The idempotency key that the tool was given.
    pub key: Arc<str>,
    /// The effect that the tool declared.
    pub effect: Effect,
    /// The turn that made the call. If a fork left that turn out, it is the last turn that the fork copied, or 0.
    pub turn: TurnNumber,
    /// The role of the turn that made the call. A lesser role cannot settle it.
    pub role: Role,
    pub(super) by_model: bool,
}

impl UnknownCall {
    pub(super) fn remembered(call: &ToolRemembered, turn: TurnNumber) -> Self {
        Self {
            call: call.call.clone(),
            tool: call.tool.clone(),
            arguments: call.arguments.clone(),
            requested: call.requested.clone().unwrap_or_else(|| call.arguments.clone()),
            key: call.key.clone(),
            effect: call.effect,
            turn,
            role: call.role,
            by_model: call.by_model,
        }
    }
}

/// Where an approval stands. Expiry is a matter of the clock: see [`Approval::is_expired`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalStatus {
    /// Nobody has decided.
    Pending,
    /// The call may run.
    Approved,
    /// The call may not run.
    Denied,
    /// It is void.
    Cancelled,
}

/// A request for a decision on one call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Approval {
    /// What was asked.
    pub request: Arc<ApprovalRequested>,
    /// The turn that asked.
    pub turn: TurnNumber,
    /// Where it stands.
    pub status: ApprovalStatus,
    /// The first decision.
    pub decision: Option<ApprovalDecided>,
}

impl Approval {
    /// Whether it can no longer be decided or used at `now`, on the store's clock.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        now >= self.request.expires_at
    }

    pub(super) fn pending(turn: TurnNumber, request: Arc<ApprovalRequested>) -> Self {
        Self { request, turn, status: ApprovalStatus::Pending, decision: None }
    }

    pub(super) fn decide(&mut self, decision: &ApprovalDecided) {
        self.decision.get_or_insert_with(|| decision.clone());
        if self.status == ApprovalStatus::Pending {
            self.status = if decision.approved { ApprovalStatus::Approved } else { ApprovalStatus::Denied };
        }
    }

    pub(super) fn cancel(&mut self) {
        self.status = ApprovalStatus::Cancelled;
    }
}
