//! Where one call stands.

use std::sync::Arc;

use serde_json::Value;

use super::{FlowStep, TurnState};
use crate::event::{Delegated, EventBody, ToolAsked, ToolDispatched, ToolRemembered};
use crate::message::{ToolCall, ToolResult, ToolStatus};
use crate::{CallId, Incarnation, Role, SessionId, TurnNumber, WaitId, tool::Effect};

/// A call that has not ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OpenCall {
    /// As it was asked for.
    pub call: ToolCall,
    /// Its latest dispatch.
    pub dispatch: Option<ToolDispatched>,
    /// The steps that it has reached, if its tool is durable.
    pub steps: Vec<FlowStep>,
    /// The named agent that made it. `None` is the root agent, or the host.
    pub agent: Option<Arc<str>>,
    /// The delegation that it has begun.
    pub delegated: Option<Arc<Delegated>>,
    /// The latest question that its tool returned.
    pub asked: Option<Arc<ToolAsked>>,
    pub(super) is_asking: bool,
    pub(super) turn: TurnNumber,
    role: Role,
    place: u32,
    pub(super) by_model: bool,
    pub(super) waits: Vec<WaitId>,
    pub(super) approver: Option<Role>,
    /// The arguments of its latest approval.
    pub(super) put_to_a_person: Option<Arc<Value>>,
    pub(super) is_with_client: bool,
    pub(super) is_pending: bool,
    pub(super) result: Option<ToolResult>,
}

impl OpenCall {
    pub(super) fn new(call: ToolCall, turn: &TurnState, place: u32, by_model: bool) -> Self {
        Self {
            call,
            dispatch: None,
            steps: Vec::new(),
            agent: turn.agent.clone().filter(|_| by_model),
            delegated: None,
            asked: None,
            is_asking: false,
            turn: turn.number,
            role: turn.started.principal.role,
            place,
            by_model,
            waits: Vec::new(),
            approver: None,
            put_to_a_person: None,
            is_with_client: false,
            is_pending: false,
            result: None,
        }
    }

    /// The turn that made it.
    pub fn turn(&self) -> TurnNumber {
        self.turn
    }

    /// The key that its tool is given. It comes from the call's place in the journal, since providers' ids repeat.
    pub fn idempotency_key(&self, incarnation: Incarnation) -> Arc<str> {
        format!("{}-{}-{}", incarnation.0, self.turn, self.place).into()
    }

    /// Whether its effect, or that of one of its steps, may have happened.
    pub fn may_have_acted(&self) -> bool {
        let has_effects = self.dispatch.as_ref().is_some_and(|dispatch| dispatch.effect != Effect::ReadOnly);
        if let Some(asked) = self.asked.as_ref().filter(|_| self.is_asking) {
            return has_effects && asked.has_begun;
        }
        has_effects && (!self.is_durable() || self.is_with_client || self.steps.iter().any(FlowStep::may_have_acted))
    }

    /// Whether one of its once-only steps is unknown.
    pub fn has_unknown_step(&self) -> bool {
        self.steps.iter().any(|step| step.effect == Effect::Once && step.is_unknown())
    }

    /// Whether its tool returned a question, and it has not been dispatched since.
    pub fn is_asking(&self) -> bool {
        self.is_asking
    }

    /// Whether it goes on by itself when a wait of its own ends: it is durable, or its tool returned a question.
    pub fn resumes_after_waits(&self) -> bool {
        self.is_durable() || self.is_asking
    }

    /// Whether the model asked for it, and not the host.
    pub fn is_by_model(&self) -> bool {
        self.by_model
    }

    /// Whether it was dispatched to a durable tool.
    pub fn is_durable(&self) -> bool {
        self.dispatch.as_ref().is_some_and(|dispatch| dispatch.durable)
    }

    /// Whether the conversation has gone on without it, having been told that it is `pending`.
    pub fn is_pending(&self) -> bool {
        self.is_pending
    }

    /// The role of the second person who had to approve it, if one had to.
    pub fn approver(&self) -> Option<Role> {
        self.approver
    }

    /// Whether it may still be run: it is not a `once` call that was dispatched, unless it is durable or has asked.
    pub fn may_run(&self) -> bool {
        self.is_asking
            || self.dispatch.as_ref().is_none_or(|dispatch| dispatch.effect != Effect::Once || dispatch.durable)
    }

    /// Its result if it is given up now because of `cause`: unknown if it may have acted, otherwise cancelled.
    pub fn abandoned(&self, cause: &str) -> ToolResult {
        if self.delegated.is_some() {
            let text =
                "Cancelled: the agent was stopped before it had answered. What it had already done is not undone.";
            return ToolResult::new(&self.call, ToolStatus::Cancelled, text);
        }
        if self.may_have_acted() { self.unknown(cause) } else { ToolResult::cancelled(&self.call) }
    }

    /// The result that says that its outcome is unknown because of `cause`, and lists its steps.
    pub fn unknown(&self, cause: &str) -> ToolResult {
        let mut result = ToolResult::unknown(&self.call, cause);
        result.parts = format!("{}{}", result.parts.text(), self.list_of_steps()).into();
        result
    }

    /// A line that says what became of each step with effects. It is empty if there are none.
    pub fn list_of_steps(&self) -> String {
        let steps: Vec<_> =
            self.steps.iter().filter(|it| it.effect != Effect::ReadOnly).map(FlowStep::describe).collect();
        if steps.is_empty() { String::new() } else { format!("\nIts steps: {}.", steps.join(", ")) }
    }

    /// The event that ends it with `result`.
    pub fn ending_with(&self, result: ToolResult) -> EventBody {
        if self.is_pending { EventBody::ToolFinished(result) } else { EventBody::ToolResult(result) }
    }

    /// It as the guard against repeats sees it. Before its dispatch it counts as once-only, and its key is a stand-in.
    pub fn as_unknown(&self) -> UnknownCall {
        let dispatch = self.dispatch.as_ref();
        let changed = dispatch.map_or(&self.put_to_a_person, |dispatch| &dispatch.arguments);
        let stand_in = || self.waits.first().map_or(self.call.id.as_str(), WaitId::as_str).into();
        UnknownCall {
            call: self.call.id.clone(),
            tool: self.call.name.clone(),
            arguments: changed.as_ref().unwrap_or(&self.call.arguments).clone(),
            requested: self.call.arguments.clone(),
            key: dispatch.map_or_else(stand_in, |dispatch| dispatch.key.clone()),
            effect: dispatch.map_or(Effect::Once, |dispatch| dispatch.effect),
            turn: self.turn,
            role: self.role,
            approver: self.approver,
            waited_in_original: false,
            session: None,
            by_model: self.by_model,
        }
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
    /// The role of the second person who had to approve it. Such a person must settle it too.
    pub approver: Option<Role>,
    /// It still waited in the session that this one is a fork of. It may yet act there, so no evidence can settle it.
    pub waited_in_original: bool,
    /// The delegated session that made it, if it is shown by one above that. Its id is then `SESSION/CALL`.
    pub session: Option<SessionId>,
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
            approver: call.approver,
            waited_in_original: call.waiting,
            session: None,
            by_model: call.by_model,
        }
    }
}
