//! A session as the fold of its events. Nothing here reads a clock or a store.
//!
//! A turn's holder applies its own events before they are committed, and others' control events (a cancel, a decision,
//! an inbox entry) when it learns of them. So a control event must give the same state on either side of any event
//! that a holder writes.

mod call;
mod omit;
mod remembered;
mod turn;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use call::{Approval, ApprovalStatus, OpenCall, UnknownCall};
use remembered::Remembered;
pub use turn::TurnState;

use crate::event::{Custom, EventBody, InboxDelivered, KnownEvents, RequestConfigured, ToolReconciled, ToolRemembered};
use crate::message::{History, Memo, Message, Part, ToolCall, ToolResult, ToolStatus, fence, fence_parts};
use crate::{ApprovalId, CallId, Key, SessionId, TurnNumber};

/// All that a session's events amount to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionState {
    history: History,
    has_images: bool,
    holds_untrusted: bool,
    /// A reply with calls, and whatever came after it, held back until each call has its result.
    held: Vec<Message>,
    calls: Vec<OpenCall>,
    call_ids: HashSet<CallId>,
    unknown: Vec<UnknownCall>,
    remembered: Remembered,
    children_with_unknown_calls: Vec<SessionId>,
    approvals: HashMap<ApprovalId, Approval>,
    turns: Vec<TurnState>,
    keys: HashMap<Key, TurnNumber>,
    inbox: Vec<Arc<InboxDelivered>>,
    delivered: HashSet<Key>,
    configured: RequestConfigured,
    plugin_events: Vec<Arc<Custom>>,
    /// What an agent must know in order to change the session.
    critical_events: KnownEvents,
    memo: Arc<Memo>,
}

impl SessionState {
    /// The conversation, as a provider accepts it: a reply with calls appears only together with all their results,
    /// in call order.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Whether any event so far has held an image.
    pub fn has_images(&self) -> bool {
        self.has_images
    }

    /// Whether the conversation has ever taken in an untrusted result or message. Nothing clears this.
    pub fn holds_untrusted(&self) -> bool {
        self.holds_untrusted
    }

    /// The calls that have no result yet, in call order.
    pub fn open_calls(&self) -> impl Iterator<Item = &OpenCall> {
        self.calls.iter().filter(|call| call.result.is_none())
    }

    /// Whether a call of this session has had this id.
    pub fn has_call(&self, id: &CallId) -> bool {
        self.call_ids.contains(id)
    }

    /// The calls whose outcome is unknown and not settled, oldest first.
    pub fn unknown_calls(&self) -> &[UnknownCall] {
        &self.unknown
    }

    /// The calls of the turns that a fork left out, other than those known not to have happened. The ones that are
    /// still unknown are among the [`unknown_calls`](Self::unknown_calls) too.
    pub fn remembered_calls(&self) -> &[Arc<ToolRemembered>] {
        &self.remembered.calls
    }

    /// What a fork that left out the open call `id` would remember of it now. `None` unless it may have acted.
    pub fn to_remember(&self, id: &CallId) -> Option<ToolRemembered> {
        self.open_calls().find(|open| open.call.id == *id)?.to_remember(self.holds_untrusted)
    }

    /// The sessions below this one that have had an unknown call. Their own states say whether they still do.
    pub fn children_with_unknown_calls(&self) -> &[SessionId] {
        &self.children_with_unknown_calls
    }

    /// An approval of this session.
    pub fn approval(&self, id: &ApprovalId) -> Option<&Approval> {
        self.approvals.get(id)
    }

    /// The approval that `call` has asked for, unless it was cancelled.
    pub fn approval_of(&self, call: &OpenCall) -> Option<&Approval> {
        self.approval(call.approval.as_ref()?).filter(|approval| approval.status != ApprovalStatus::Cancelled)
    }

    /// The approvals that nobody has decided, in call order. Some may have expired.
    pub fn pending_approvals(&self) -> impl Iterator<Item = &Approval> {
        let approvals = self.open_calls().filter_map(|call| self.approval_of(call));
        approvals.filter(|approval| approval.status == ApprovalStatus::Pending)
    }

    /// The latest turn.
    pub fn last_turn(&self) -> Option<&TurnState> {
        self.turns.last()
    }

    /// The turn of this number.
    pub fn turn(&self, number: TurnNumber) -> Option<&TurnState> {
        self.turns.binary_search_by_key(&number, |turn| turn.number).ok().map(|index| &self.turns[index])
    }

    /// The turn that was started with this key.
    pub fn keyed_turn(&self, key: &Key) -> Option<&TurnState> {
        self.turn(*self.keys.get(key)?)
    }

    /// The inbox and steering entries that wait, oldest first.
    pub fn inbox(&self) -> &[Arc<InboxDelivered>] {
        &self.inbox
    }

    /// Whether an entry of this id was ever delivered.
    pub fn was_delivered(&self, entry: &Key) -> bool {
        self.delivered.contains(entry)
    }

    /// The system prompt and tools last recorded.
    pub fn configured(&self) -> &RequestConfigured {
        &self.configured
    }

    /// The events of plugins, in order, for their own folds. The host's are left out.
    pub fn plugin_events(&self) -> &[Arc<Custom>] {
        &self.plugin_events
    }

    /// Where a plugin keeps a fold of its own, for as long as this state is cached. Clones share it, so check what was
    /// kept against the state. It is emptied whenever a message of the history is replaced.
    pub fn memo(&self) -> &Memo {
        &self.memo
    }

    /// The kind of a critical event here that is not `known`. To whoever knows only those, the session is read-only.
    pub fn unreadable(&self, known: &KnownEvents) -> Option<&str> {
        known.missing(&self.critical_events)
    }

    /// Folds in the next event. One that makes no sense here, such as a second result for a call, changes nothing.
    pub fn apply(&mut self, turn: Option<TurnNumber>, body: &EventBody) {
        if let Some(last) = self.turns.last_mut().filter(|last| Some(last.number) == turn) {
            last.apply(body);
        }
        self.has_images |= body.parts().is_some_and(|parts| parts.images().next().is_some());
        match body {
            EventBody::TurnStarted(started) => {
                let Some(number) = turn else { return };
                self.keys.extend(started.key.clone().map(|key| (key, number)));
                self.turns.push(TurnState::new(number, started.clone(), self.history.len()));
            }
            EventBody::RequestConfigured(configured) => self.configured = configured.clone(),
            EventBody::ImagesOmitted(omitted) => {
                self.history = omit::images(&self.history, omitted);
                self.memo = Arc::default();
            }
            EventBody::MessagesOmitted(omitted) => {
                self.history = omit::messages(&self.history, omitted);
                self.memo = Arc::default();
            }
            EventBody::UserMessage(message) => {
                self.inbox.retain(|waiting| Some(&waiting.entry) != message.entry.as_ref());
                let message = message.fenced();
                self.holds_untrusted |= message.untrusted;
                self.add(message.into());
            }
            EventBody::AssistantMessage(message) if self.calls.is_empty() => {
                message.parts.calls().for_each(|call| self.open(call.clone(), true));
                self.add(message.clone().into());
            }
            EventBody::ToolRequested(request) if self.calls.is_empty() => {
                let call = ToolCall {
                    id: request.call.clone(),
                    name: request.tool.clone(),
                    arguments: request.arguments.clone(),
                    opaque: None,
                };
                self.open(call, false);
            }
            EventBody::ToolDispatched(dispatch) => {
                if let Some(call) = self.open_call(&dispatch.call) {
                    call.dispatch = Some(dispatch.clone());
                }
            }
            EventBody::ToolResult(result) => self.answer(result),
            EventBody::ToolReconciled(reconciled) => self.settle(reconciled),
            EventBody::ToolRemembered(call) => self.remember(call),
            EventBody::ChildUnknown(told) => self.children_with_unknown_calls.push(told.child.clone()),
            EventBody::ApprovalRequested(request) => {
                let (Some(turn), Some(call)) = (turn, self.open_call(&request.call)) else { return };
                call.approval = Some(request.approval.clone());
                self.approvals.insert(request.approval.clone(), Approval::pending(turn, request.clone()));
            }
            EventBody::ApprovalDecided(decision) => {
                if let Some(approval) = self.approvals.get_mut(&decision.approval) {
                    approval.decide(decision);
                }
            }
            EventBody::ApprovalCancelled(cancelled) => {
                if let Some(approval) = self.approvals.get_mut(&cancelled.approval) {
                    approval.cancel();
                }
            }
            EventBody::InboxDelivered(entry) if self.delivered.insert(entry.entry.clone()) => {
                self.holds_untrusted |= entry.untrusted;
                self.inbox.push(entry.clone());
            }
            EventBody::SessionForked(_) => {
                self.keys.clear();
                self.inbox.clear();
                self.delivered.clear();
                self.approvals.clear();
                self.turns.iter_mut().for_each(|turn| turn.inherited = true);
                if let Some(note) = self.remembered.take_note() {
                    self.add(note);
                }
            }
            EventBody::Custom(custom) => {
                if custom.is_critical() {
                    self.critical_events.insert(custom.kind(), custom.version());
                }
                if let Some(note) = custom.note() {
                    self.add(Message::user(Part::note(custom.kind(), note)));
                }
                if !custom.kind().starts_with("host.") {
                    self.plugin_events.push(Arc::new(custom.without_blobs()));
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, message: Message) {
        if self.calls.is_empty() { self.history.push(message) } else { self.held.push(message) }
    }

    fn open(&mut self, call: ToolCall, by_model: bool) {
        let Some(turn) = self.turns.last_mut() else { return };
        self.call_ids.insert(call.id.clone());
        let place = turn.next_call();
        self.calls.push(OpenCall::new(call, turn, place, by_model));
    }

    fn remember(&mut self, call: &Arc<ToolRemembered>) {
        self.call_ids.insert(call.call.clone());
        self.remembered.add(call);
        if call.unknown {
            let last_copied = self.last_turn().map(|turn| turn.number).unwrap_or_default();
            self.unknown.push(UnknownCall::remembered(call, last_copied));
        }
    }

    fn open_call(&mut self, id: &CallId) -> Option<&mut OpenCall> {
        self.calls.iter_mut().find(|open| open.call.id == *id && open.result.is_none())
    }

    fn answer(&mut self, result: &ToolResult) {
        let Some(call) = self.open_call(&result.call) else { return };
        let untrusted = result.untrusted && call.by_model;
        let parts = if untrusted { fence_parts(&result.parts) } else { result.parts.clone() };
        call.result = Some(ToolResult { parts, ..result.clone() });
        let unknown = call.doubt().filter(|_| result.status == ToolStatus::Unknown);
        self.holds_untrusted |= untrusted;
        self.unknown.extend(unknown);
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

    /// The result stays as the model saw it, so that the prompt's prefix is stable, and a note follows.
    fn settle(&mut self, ToolReconciled { call, settlement }: &ToolReconciled) {
        let Some(index) = self.unknown.iter().position(|unknown| unknown.call == *call) else { return };
        let unknown = self.unknown.remove(index);
        if !settlement.has_happened() {
            self.remembered.calls.retain(|remembered| remembered.call != *call);
        }
        if unknown.by_model {
            let verdict = if settlement.has_happened() { "did happen" } else { "did not happen" };
            let evidence = if settlement.untrusted { &fence(&settlement.evidence) } else { &settlement.evidence };
            let tool = &unknown.tool;
            self.holds_untrusted |= settlement.untrusted;
            let note =
                format!("Update on the `{tool}` call {call}, whose outcome was unknown: it {verdict}. {evidence}");
            self.add(Message::user(Part::note("reconcile", note)));
        }
    }
}
