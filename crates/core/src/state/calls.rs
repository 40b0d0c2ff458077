//! How the session's calls are opened, take steps, become pending and end.

use std::sync::Arc;

use super::{FlowStep, OpenCall, SessionState, UnknownCall};
use crate::event::{FlowStepStarted, InboxDelivered, StepOutcome, ToolReconciled, ToolRemembered, TurnStatus, WaitEnd};
use crate::message::{Message, Part, ToolCall, ToolResult, ToolStatus, fence, fence_parts};
use crate::{CallId, Key, SessionId, TurnNumber, tool::Effect};

impl SessionState {
    /// The last turn's calls that have no result yet, in call order.
    pub fn open_calls(&self) -> impl Iterator<Item = &OpenCall> {
        self.calls.iter().filter(|call| call.result.is_none())
    }

    /// The calls that have not ended: the [pending](OpenCall::is_pending) ones, oldest first, and then the open ones.
    pub fn unfinished_calls(&self) -> impl Iterator<Item = &OpenCall> {
        self.pending.iter().chain(self.open_calls())
    }

    /// The one of them that has this id.
    pub fn unfinished_call(&self, id: &CallId) -> Option<&OpenCall> {
        self.unfinished_calls().find(|open| open.call.id == *id)
    }

    /// Those of them that `turn` made. Any turn but the last has at most one, unless they are delegations.
    pub fn calls_of(&self, turn: TurnNumber) -> impl Iterator<Item = &OpenCall> {
        self.unfinished_calls().filter(move |call| call.turn == turn)
    }

    /// Those of them that can run next. Calls run in order, but a delegation that has begun waits for no other call.
    pub fn next_calls(&self, turn: TurnNumber) -> impl Iterator<Item = &OpenCall> {
        next_among(self.calls_of(turn))
    }

    /// The open calls of a failed turn that may have acted and wait for nothing. No worker will continue them.
    pub fn stranded_calls(&self) -> impl Iterator<Item = &OpenCall> {
        let has_failed = self.last_turn().is_some_and(|turn| turn.status() == Some(TurnStatus::Failed));
        self.open_calls().filter(move |call| {
            has_failed && call.may_have_acted() && call.delegated.is_none() && self.open_wait(call).is_none()
        })
    }

    /// The last turn's calls that a new message would make pending.
    pub fn calls_that_outlast(&self) -> impl Iterator<Item = &OpenCall> {
        next_among(self.open_calls()).filter(|call| self.outlasts_a_message(call))
    }

    /// The calls that go on whatever is said in the conversation.
    pub fn waiting_calls(&self) -> impl Iterator<Item = &OpenCall> {
        self.pending.iter().chain(self.calls_that_outlast())
    }

    /// Whether a new message makes `call` pending, rather than cancelling it. That is so once a step of it has had an
    /// effect, while it waits for someone other than the requester, and when it has an answer that it has not yet used.
    /// A delegation always goes on, and no message reaches the calls that have begun inside it.
    pub fn outlasts_a_message(&self, call: &OpenCall) -> bool {
        let has_performed = call.steps.iter().any(FlowStep::may_have_acted);
        let has_waited = match self.open_wait(call) {
            Some(open) => !open.wait.kind.is_for_the_requester(),
            None => self
                .waits_of(call)
                .filter(|it| !it.is_void)
                .any(|it| !it.wait.kind.is_for_the_requester() || matches!(it.end, Some(WaitEnd::Answered { .. }))),
        };
        let has_begun = !call.waits.is_empty() || call.may_have_acted();
        let is_beyond_reach = call.delegated.is_some() || (self.is_delegated() && has_begun);
        call.may_run() && (has_performed || has_waited || is_beyond_reach)
    }

    /// The suspended turns whose next call has had a wait, and is no longer held up.
    pub fn turns_just_answered(&self) -> impl Iterator<Item = TurnNumber> {
        let next_calls = self.pending.iter().chain(next_among(self.open_calls()));
        let answered = next_calls.filter(|call| !call.waits.is_empty() && !self.is_held_up(call));
        let is_suspended =
            |number: &TurnNumber| self.turn(*number).and_then(|turn| turn.status()) == Some(TurnStatus::Suspended);
        answered.map(|call| call.turn).filter(is_suspended)
    }

    /// What a fork that left out `call` would remember of it now. `None` unless it may have acted, or will go on.
    pub fn to_remember(&self, call: &CallId) -> Option<ToolRemembered> {
        let call = self.unfinished_call(call)?;
        let waiting = call.is_pending || self.outlasts_a_message(call);
        let has_effects = call.dispatch.as_ref().map_or(waiting, |dispatch| dispatch.effect != Effect::ReadOnly);
        let UnknownCall { call: id, tool, arguments, requested, key, effect, role, approver, by_model, .. } =
            call.as_unknown();
        has_effects.then(|| ToolRemembered {
            call: id,
            tool,
            effect,
            key,
            requested: (requested != arguments).then_some(requested),
            arguments,
            role,
            unknown: true,
            approver,
            waiting,
            by_model,
            untrusted: self.holds_untrusted,
            delegated: false,
            withdrawn: false,
        })
    }

    pub(super) fn open(&mut self, call: ToolCall, by_model: bool) {
        let Some(turn) = self.turns.last_mut() else { return };
        self.call_ids.insert(call.id.clone());
        let place = turn.next_call();
        self.calls.push(OpenCall::new(call, turn, place, by_model));
    }

    pub(super) fn remember(&mut self, call: &Arc<ToolRemembered>) {
        self.call_ids.insert(call.call.clone());
        self.remembered.add(call);
        // A withdrawn call is still among the unknown ones of the session that made it.
        if call.unknown && !call.withdrawn {
            let last_copied = self.last_turn().map(|turn| turn.number).unwrap_or_default();
            self.unknown.push(UnknownCall::remembered(call, last_copied));
        }
    }

    pub(super) fn unfinished_call_mut(&mut self, id: &CallId) -> Option<&mut OpenCall> {
        self.pending.iter_mut().chain(&mut self.calls).find(|open| open.call.id == *id && open.result.is_none())
    }

    pub(super) fn start_step(&mut self, started: &FlowStepStarted) {
        if let Some(step) = self.step_mut(&started.call, &started.step) {
            step.effect = started.effect;
            step.outcome = None;
        }
    }

    pub(super) fn finish_step(&mut self, call: &CallId, name: &Arc<str>, outcome: StepOutcome) {
        if let Some(step) = self.step_mut(call, name) {
            step.finish(outcome);
        }
    }

    /// A step that is new here is a read, since any other is started first.
    fn step_mut(&mut self, call: &CallId, name: &Arc<str>) -> Option<&mut FlowStep> {
        let steps = &mut self.unfinished_call_mut(call)?.steps;
        let index = steps.iter().rposition(|step| step.name == *name).unwrap_or(steps.len());
        if index == steps.len() {
            steps.push(FlowStep::new(name.clone(), Effect::ReadOnly));
        }
        steps.get_mut(index)
    }

    /// Gives a call of the open batch the one result that the model sees.
    pub(super) fn answer(&mut self, result: &ToolResult) {
        let Some(call) = self.calls.iter_mut().find(|open| open.call.id == result.call && open.result.is_none()) else {
            return;
        };
        let untrusted = result.untrusted && call.by_model;
        let parts = if untrusted { fence_parts(&result.parts) } else { result.parts.clone() };
        let is_unsettled = matches!(result.status, ToolStatus::Pending | ToolStatus::Unknown);
        let needs_more = is_unsettled || result.withheld || !call.waits.is_empty();
        let before = needs_more.then(|| call.clone());
        call.result = Some(ToolResult { parts, ..result.clone() });
        self.holds_untrusted |= untrusted;
        match before {
            Some(mut call) if result.status == ToolStatus::Pending => {
                call.is_pending = true;
                self.pending.push(call);
            }
            Some(call) => self.close(&call, result),
            None => {}
        }
        if let Some(turn) = self.turns.last_mut() {
            turn.count(result);
        }
        if self.calls.iter().rev().all(|call| call.result.is_some()) {
            let mut held = self.held.drain(..);
            let results: Vec<_> = self.calls.drain(..).filter(|call| call.by_model).flat_map(|c| c.result).collect();
            let reply = if results.is_empty() { None } else { held.next() };
            for message in reply.into_iter().chain(results.into_iter().map(Message::from)).chain(held) {
                self.history.push(message);
            }
        }
    }

    /// Ends a pending call. Its result waits in the inbox for the model's next step.
    pub(super) fn finish(&mut self, result: &ToolResult) {
        let Some(index) = self.pending.iter().position(|open| open.call.id == result.call) else { return };
        let call = self.pending.remove(index);
        self.close(&call, result);
        let Some(turn) = self.turn(call.turn).filter(|_| call.by_model) else { return };
        let note = format!(
            "The pending `{}` call {} has ended with status {}. This is its result, and not a message from the user:\n{}",
            result.tool,
            result.call,
            result.status,
            fence(&result.parts.text())
        );
        let media = result.parts.media().cloned().map(|media| if result.untrusted { media.untrusted() } else { media });
        let parts: Vec<_> = [Part::note("pending", note)].into_iter().chain(media.map(Part::Media)).collect();
        let id = InboxDelivered::id_of_result(call.turn, call.delegated.as_ref().map(|delegated| &delegated.child));
        let mut entry = InboxDelivered::new(id, parts, turn.started.principal.clone());
        entry.grants = turn.started.grants.clone();
        entry.settings = turn.started.settings.clone();
        entry.untrusted = result.untrusted;
        entry.result_of = Some(call.turn);
        self.holds_untrusted |= result.untrusted;
        self.inbox.push(Arc::new(entry));
    }

    /// Whether its last wait has ended plays no part, since an answer may be stored on either side of `result`.
    fn close(&mut self, call: &OpenCall, result: &ToolResult) {
        if let Some(last) = call.waits.last() {
            self.close_wait(last);
        }
        if result.status == ToolStatus::Unknown && call.dispatch.is_some() {
            self.unknown.push(call.as_unknown());
        }
        let is_once = call.dispatch.as_ref().is_some_and(|dispatch| dispatch.effect == Effect::Once);
        if result.withheld && result.status == ToolStatus::Ok && is_once {
            self.withheld.push(call.as_unknown());
        }
    }

    /// The result stays as the model saw it, so that the prompt's prefix is stable, and a note follows.
    pub(super) fn settle(&mut self, ToolReconciled { call, settlement }: &ToolReconciled) {
        let own = self.unknown.iter().position(|unknown| unknown.call == *call).map(|index| self.unknown.remove(index));
        let is_remembered = self.remembered.calls.iter().any(|remembered| remembered.call == *call);
        let about = own.as_ref().map(|unknown| unknown.turn).filter(|_| !is_remembered);
        let own = own.map(|unknown| (unknown.tool, unknown.by_model));
        let Some((tool, is_known_to_model)) = own.or_else(|| self.settle_delegated(call)) else { return };
        if !settlement.has_happened() {
            self.remembered.calls.retain(|remembered| remembered.call != *call);
        }
        if is_known_to_model {
            let verdict = if settlement.has_happened() { "did happen" } else { "did not happen" };
            let evidence = if settlement.untrusted { &fence(&settlement.evidence) } else { &settlement.evidence };
            self.holds_untrusted |= settlement.untrusted;
            let note =
                format!("Update on the `{tool}` call {call}, whose outcome was unknown: it {verdict}. {evidence}");
            self.add_aside(Message::user(Part::note("reconcile", note)), about);
        }
    }
}

fn next_among<'a>(calls: impl Iterator<Item = &'a OpenCall>) -> impl Iterator<Item = &'a OpenCall> {
    calls.enumerate().filter(|(place, call)| *place == 0 || call.delegated.is_some()).map(|(_, call)| call)
}

impl InboxDelivered {
    /// The id of the entry that stands for the result of `turn`'s pending call, which may have delegated to `child`.
    pub fn id_of_result(turn: TurnNumber, child: Option<&SessionId>) -> Key {
        let child = child.map(|child| format!(":{:.32}", child.as_str())).unwrap_or_default();
        Key::new(format!("keelwork:result:{turn}{child}")).expect("it is a valid key")
    }
}
