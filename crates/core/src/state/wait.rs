//! Where waits stand, approvals among them, and the signals that are kept for them.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{OpenCall, SessionState, TurnState};
use crate::event::{
    ApprovalDecided, ApprovalRequested, Settlement, Signal, StepOutcome, TurnStatus, Wait, WaitEnd, WaitKind,
};
use crate::{ApprovalId, CallId, Digest, Key, Timestamp, TurnNumber, WaitId, json};

/// A call's wait, open or not.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct WaitState {
    /// What it waits for.
    pub wait: Arc<Wait>,
    /// The turn that made the call.
    pub turn: TurnNumber,
    /// How it ended. The first ending stands.
    pub end: Option<WaitEnd>,
    /// It is an approval that was withdrawn, decided or not.
    pub is_void: bool,
    is_call_closed: bool,
    request: Option<Arc<ApprovalRequested>>,
}

impl WaitState {
    /// Whether its call still waits for it. Its time may have passed.
    pub fn is_open(&self) -> bool {
        self.end.is_none() && !self.is_void && !self.is_call_closed
    }

    /// The answer that ended it, if one did.
    pub fn answer(&self) -> Option<&Arc<Value>> {
        if let Some(WaitEnd::Answered { value, .. }) = &self.end { Some(value) } else { None }
    }

    /// It as an approval, if it is one.
    pub fn approval(&self) -> Option<Approval> {
        let decision = match &self.end {
            Some(WaitEnd::Decided(decision)) => Some(decision.clone()),
            _ => None,
        };
        let status = match (&self.end, &decision) {
            _ if self.is_void => ApprovalStatus::Cancelled,
            (None, _) if self.is_call_closed => ApprovalStatus::Cancelled,
            (None, _) => ApprovalStatus::Pending,
            (Some(WaitEnd::Expired), _) => ApprovalStatus::Expired,
            (_, Some(decision)) if decision.approved => ApprovalStatus::Approved,
            (_, Some(_)) => ApprovalStatus::Denied,
            (Some(_), None) => ApprovalStatus::Cancelled,
        };
        Some(Approval { request: self.request.clone()?, turn: self.turn, status, decision })
    }
}

/// Where an approval stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalStatus {
    /// Nobody has decided. Its time may have passed: see [`Approval::is_expired`].
    Pending,
    /// The call may run.
    Approved,
    /// The call may not run.
    Denied,
    /// Nobody decided in time.
    Expired,
    /// It is void, or someone cancelled its call.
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
    /// Whether it can no longer be decided at `now`, on the store's clock.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        now >= self.request.expires_at
    }

    /// Whether its call may still use it: it is pending or approved.
    pub fn is_usable(&self) -> bool {
        matches!(self.status, ApprovalStatus::Pending | ApprovalStatus::Approved)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Waits {
    by_id: HashMap<WaitId, WaitState>,
    by_signal: HashMap<Arc<str>, WaitId>,
    /// The waits of each call under each name, oldest first.
    by_name: HashMap<(CallId, Arc<str>), Vec<WaitId>>,
    /// The signals that no wait has taken, oldest first.
    kept: Vec<Arc<Signal>>,
    /// The digest of each signal's name and payload, by its id.
    received: HashMap<Key, Digest>,
}

fn digest(signal: &Signal) -> Digest {
    json::digest(json!([signal.name, signal.value]))
}

impl TurnState {
    /// The turn's own `retry` wait, if it is suspended because its provider is away.
    pub(crate) fn wait_for_provider(&self) -> Option<Arc<Wait>> {
        let ended = self.ended.as_ref().filter(|ended| ended.outcome == TurnStatus::Suspended && !self.inherited)?;
        let retry = ended.retry?;
        let mut wait = Wait::new(WaitKind::Retry { cause: ended.error.as_ref()?.message().to_owned() });
        wait.wait = format!("retry_{}", self.number).into();
        wait.expires_at = Some(retry.at);
        Some(Arc::new(wait))
    }
}

impl SessionState {
    /// All that the session waits for: the [open waits](Self::open_waits) of its calls, and then its last turn's own.
    pub fn waits(&self) -> impl Iterator<Item = Arc<Wait>> {
        let of_turn = self.last_turn().and_then(TurnState::wait_for_provider);
        self.open_waits().map(|open| open.wait.clone()).chain(of_turn)
    }

    /// A wait of one of this session's calls.
    pub fn wait(&self, id: &WaitId) -> Option<&WaitState> {
        self.waits.by_id.get(id)
    }

    /// The wait for the question that `call` last [asked](crate::tool::ToolError::ask).
    pub fn last_question(&self, call: &OpenCall) -> Option<&WaitState> {
        self.wait(&call.asked.as_ref()?.wait)
    }

    /// All the waits that `call` has had, oldest first.
    pub fn waits_of<'a>(&'a self, call: &'a OpenCall) -> impl DoubleEndedIterator<Item = &'a WaitState> {
        call.waits.iter().filter_map(|id| self.wait(id))
    }

    /// Those of them that have this name. A durable tool asks this for each of its waits, every time that it runs.
    pub fn waits_named(&self, call: &OpenCall, name: &str) -> impl DoubleEndedIterator<Item = &WaitState> {
        let ids = self.waits.by_name.get(&(call.call.id.clone(), name.into()));
        ids.into_iter().flatten().filter_map(|id| self.wait(id))
    }

    /// How the steps of the call with this id were settled, whether or not it has ended.
    pub fn step_settlements<'a>(&'a self, call: &'a CallId) -> impl Iterator<Item = &'a Settlement> {
        let of_call = self.waits.by_id.values().filter(move |it| it.wait.call.as_ref() == Some(call));
        of_call.filter_map(|it| if let Some(WaitEnd::Settled(settlement)) = &it.end { Some(settlement) } else { None })
    }

    /// The wait that holds `call` up. A call has at most one open.
    pub fn open_wait<'a>(&'a self, call: &'a OpenCall) -> Option<&'a WaitState> {
        self.waits_of(call).next_back().filter(|wait| wait.is_open())
    }

    /// The open waits of all calls: first those of pending calls, and then in call order.
    pub fn open_waits(&self) -> impl Iterator<Item = &WaitState> {
        self.unfinished_calls().filter_map(|call| self.open_wait(call))
    }

    /// Whether `call` must wait: it has an open wait, and no signal is kept for that.
    pub fn is_held_up(&self, call: &OpenCall) -> bool {
        self.open_wait(call).is_some_and(|open| self.signals_for(&open.wait).next().is_none())
    }

    /// An approval of this session.
    pub fn approval(&self, id: &ApprovalId) -> Option<Approval> {
        self.wait(&id.as_str().into())?.approval()
    }

    /// The approval that `call` has asked for, unless it is void. One for a single step does not count.
    pub fn approval_of(&self, call: &OpenCall) -> Option<Approval> {
        let latest = self.waits_of(call).rfind(|it| it.request.as_ref().is_some_and(|request| request.step.is_none()));
        latest.filter(|wait| !wait.is_void)?.approval()
    }

    /// The approvals that nobody has decided, in the order of [`open_waits`](Self::open_waits). Some may have expired.
    pub fn pending_approvals(&self) -> impl Iterator<Item = Approval> {
        self.open_waits().filter_map(WaitState::approval)
    }

    /// The one wait of this session that the signal `name` serves.
    pub fn signal_wait(&self, name: &str) -> Option<&WaitState> {
        self.wait(self.waits.by_signal.get(name)?)
    }

    /// The signals that no wait has taken, oldest first.
    pub fn kept_signals(&self) -> &[Arc<Signal>] {
        &self.waits.kept
    }

    /// Those of them that are for `wait`.
    pub fn signals_for<'a>(&'a self, wait: &'a Wait) -> impl Iterator<Item = &'a Arc<Signal>> {
        let name = wait.name.as_deref().filter(|_| matches!(wait.kind, WaitKind::Signal { .. }));
        self.waits.kept.iter().filter(move |signal| Some(signal.name.as_str()) == name)
    }

    /// If a signal with the id of `signal` was received before: whether it had the same name and payload.
    pub fn has_received(&self, signal: &Signal) -> Option<bool> {
        self.waits.received.get(&signal.key).map(|earlier| *earlier == digest(signal))
    }

    pub(super) fn begin_wait(&mut self, wait: Arc<Wait>, request: Option<Arc<ApprovalRequested>>) {
        let Some(call) = wait.call.as_ref().and_then(|id| self.unfinished_call_mut(id)) else { return };
        call.waits.push(wait.wait.clone());
        call.is_with_client |= matches!(wait.kind, WaitKind::Client { .. });
        if let Some(request) = request.as_ref().filter(|request| request.step.is_none()) {
            call.approver = request.approver;
            call.put_to_a_person = Some(request.arguments.clone());
        }
        let turn = call.turn;
        if let (WaitKind::Signal { .. }, Some(name)) = (&wait.kind, &wait.name) {
            self.waits.by_signal.insert(name.clone(), wait.wait.clone());
        }
        if let Some(named) = wait.call.clone().zip(wait.name.clone()) {
            self.waits.by_name.entry(named).or_default().push(wait.wait.clone());
        }
        self.waits.by_id.insert(
            wait.wait.clone(),
            WaitState { wait, turn, end: None, is_void: false, is_call_closed: false, request },
        );
    }

    /// A void wait takes its ending too, so that the fold is the same whether an answer or the holder came first.
    pub(super) fn end_wait(&mut self, id: &WaitId, end: WaitEnd) {
        let Some(state) = self.waits.by_id.get_mut(id).filter(|state| state.end.is_none()) else { return };
        let wait = state.wait.clone();
        state.end = Some(end.clone());
        if matches!(wait.kind, WaitKind::Signal { .. }) {
            self.waits.kept.retain(|signal| Some(signal.name.as_str()) != wait.name.as_deref());
        }
        if let (WaitEnd::Settled(settlement), Some(call), Some(step)) = (end, &wait.call, &wait.name) {
            self.finish_step(call, step, settlement.step_outcome());
        }
    }

    pub(super) fn void_wait(&mut self, id: &WaitId) {
        if let Some(state) = self.waits.by_id.get_mut(id) {
            state.is_void = true;
        }
    }

    pub(super) fn close_wait(&mut self, id: &WaitId) {
        if let Some(state) = self.waits.by_id.get_mut(id) {
            state.is_call_closed = true;
        }
    }

    pub(super) fn keep_signal(&mut self, signal: &Arc<Signal>) {
        self.waits.received.insert(signal.key.clone(), digest(signal));
        self.waits.kept.push(signal.clone());
    }

    pub(super) fn drop_signal(&mut self, key: &Key) {
        self.waits.kept.retain(|signal| signal.key != *key);
    }
}

impl Settlement {
    /// What the step that this settles returns from now on.
    pub fn step_outcome(&self) -> StepOutcome {
        if self.has_happened() {
            StepOutcome::Done { value: self.value.clone().unwrap_or_default() }
        } else {
            StepOutcome::Failed { message: format!("it did not happen: {}", self.evidence) }
        }
    }
}
