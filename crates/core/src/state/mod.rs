//! A session as the fold of its events. Nothing here reads a clock or a store.
//!
//! A turn's holder applies its own events before they are committed, and others' control events (a cancel, a decision,
//! an inbox entry) when it learns of them. So a control event must give the same state on either side of any event
//! that a holder writes.

mod call;
mod calls;
mod carry;
mod delegation;
mod omit;
mod remembered;
mod step;
mod turn;
mod wait;
mod withdraw;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use call::{OpenCall, UnknownCall};
use delegation::Delegations;
pub use delegation::{Delegation, Totals};
use remembered::Remembered;
pub use step::FlowStep;
pub use turn::TurnState;
use wait::Waits;
pub use wait::{Approval, ApprovalStatus, WaitState};
use withdraw::Aside;

use crate::event::{Custom, EventBody, InboxDelivered, KnownEvents, RequestConfigured, ToolRemembered, WaitEnd};
use crate::message::{History, Memo, Message, MessageBody, Part, ToolCall};
use crate::{CallId, Key, SessionId, TurnNumber};

/// All that a session's events amount to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionState {
    history: History,
    has_media: bool,
    holds_untrusted: bool,
    /// A reply with calls, and whatever came after it, held back until each call has its result.
    held: Vec<Message>,
    /// The notes in the history that tell of something outside the turn that they are in.
    asides: Vec<Aside>,
    calls: Vec<OpenCall>,
    /// The calls that go on although the conversation has moved past them, oldest first.
    pending: Vec<OpenCall>,
    call_ids: HashSet<CallId>,
    unknown: Vec<UnknownCall>,
    withheld: Vec<UnknownCall>,
    remembered: Remembered,
    children_with_unknown_calls: Vec<SessionId>,
    delegations: Delegations,
    waits: Waits,
    turns: Vec<TurnState>,
    /// The turn that began or resumed last, and is the only one that can be open.
    latest_run: TurnNumber,
    keys: HashMap<Key, TurnNumber>,
    inbox: Vec<Arc<InboxDelivered>>,
    delivered: HashSet<Key>,
    configured: RequestConfigured,
    plugin_events: Vec<Arc<Custom>>,
    /// Those and the events of withdrawn turns, each with its turn.
    all_plugin_events: Vec<(Option<TurnNumber>, Arc<Custom>)>,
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

    /// Whether any event so far has held an image or a file.
    pub fn has_media(&self) -> bool {
        self.has_media
    }

    /// Whether the conversation has ever taken in an untrusted result, message or reply. Nothing clears this.
    pub fn holds_untrusted(&self) -> bool {
        self.holds_untrusted
    }

    /// Whether a call of this session has had this id.
    pub fn has_call(&self, id: &CallId) -> bool {
        self.call_ids.contains(id)
    }

    /// The calls whose outcome is unknown and not settled, oldest first.
    pub fn unknown_calls(&self) -> &[UnknownCall] {
        &self.unknown
    }

    /// The once-only calls that succeeded, and whose results a guardrail [withheld](crate::message::ToolResult::withheld).
    pub fn withheld_calls(&self) -> &[UnknownCall] {
        &self.withheld
    }

    /// The calls of the turns that a fork left out or a redo withdrew, other than those known not to have happened, and
    /// those that delegated turns gave no account of. A fork's that are still unknown are among the
    /// [`unknown_calls`](Self::unknown_calls) too.
    pub fn remembered_calls(&self) -> &[Arc<ToolRemembered>] {
        &self.remembered.calls
    }

    /// The sessions below this one that may have a call which must not be repeated. Their own states say whether they do.
    pub fn children_with_unknown_calls(&self) -> &[SessionId] {
        &self.children_with_unknown_calls
    }

    /// Its turns, oldest first, with those that were [withdrawn](TurnState::is_withdrawn).
    pub fn turns(&self) -> impl DoubleEndedIterator<Item = &TurnState> {
        self.turns.iter()
    }

    /// The latest turn.
    pub fn last_turn(&self) -> Option<&TurnState> {
        self.turns.last()
    }

    /// The turn that has not ended. It is the last, or an earlier one that goes on for its pending call.
    pub fn open_turn(&self) -> Option<&TurnState> {
        self.turn(self.latest_run).filter(|turn| turn.ended.is_none() && !turn.inherited)
    }

    /// The turn of this number.
    pub fn turn(&self, number: TurnNumber) -> Option<&TurnState> {
        self.index_of(number).map(|index| &self.turns[index])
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

    /// The events of plugins, in order, for their own folds. The host's are left out, and so are those of withdrawn turns.
    pub fn plugin_events(&self) -> &[Arc<Custom>] {
        &self.plugin_events
    }

    /// As [`plugin_events`](Self::plugin_events), with those of withdrawn turns. It is for what a redo does not undo.
    pub fn all_plugin_events(&self) -> impl Iterator<Item = &Arc<Custom>> {
        self.all_plugin_events.iter().map(|(_, event)| event)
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
        if let Some(index) = turn.and_then(|number| self.index_of(number)) {
            self.turns[index].apply(body);
        }
        self.has_media |= body.parts().is_some_and(|parts| parts.media().next().is_some());
        match body {
            EventBody::TurnStarted(started) => {
                let Some(number) = turn else { return };
                self.keys.extend(started.key.clone().map(|key| (key, number)));
                self.turns.push(TurnState::new(number, started.clone(), self.history.len()));
                self.latest_run = number;
            }
            EventBody::TurnResumed(_) => self.resume(turn.unwrap_or(self.latest_run)),
            EventBody::TurnsWithdrawn(withdrawn) => self.withdraw(withdrawn.from),
            EventBody::RequestConfigured(configured) => self.configured = configured.clone(),
            EventBody::ImagesOmitted(omitted) => {
                self.history = omit::media(&self.history, omitted);
                self.memo = Arc::default();
            }
            EventBody::MessagesOmitted(omitted) => {
                self.history = omit::messages(&self.history, omitted);
                self.memo = Arc::default();
            }
            EventBody::UserMessage(message) => {
                let entry = message.entry.as_ref().and_then(|entry| self.take_from_inbox(entry));
                let message = message.fenced();
                self.holds_untrusted |= message.untrusted;
                if message.is_report() {
                    self.add_aside(message.into(), entry.and_then(|entry| entry.result_of));
                } else {
                    self.add(message.into());
                }
            }
            EventBody::AssistantMessage(message) if self.calls.is_empty() => {
                self.holds_untrusted |= message.untrusted;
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
                if let Some(call) = self.unfinished_call_mut(&dispatch.call) {
                    call.dispatch = Some(dispatch.clone());
                    call.is_asking = false;
                }
            }
            EventBody::ToolAsked(asked) => {
                if let Some(call) = self.unfinished_call_mut(&asked.call) {
                    call.asked = Some(asked.clone());
                    call.is_asking = true;
                }
            }
            EventBody::ToolResult(result) => self.answer(result),
            EventBody::ToolFinished(result) => self.finish(result),
            EventBody::FlowStepStarted(started) => self.start_step(started),
            EventBody::FlowStepFinished(step) => self.finish_step(&step.call, &step.step, step.outcome.clone()),
            EventBody::WaitOpened(wait) => self.begin_wait(wait.clone(), None),
            EventBody::WaitEnded(ended) => self.end_wait(&ended.wait, ended.end.clone()),
            EventBody::Signal(signal) => self.keep_signal(signal),
            EventBody::SignalRejected(rejected) => self.drop_signal(&rejected.key),
            EventBody::Delegated(started) => self.delegate(started),
            EventBody::ChildReported(report) => self.take_report(report),
            EventBody::ToolReconciled(reconciled) => self.settle(reconciled),
            EventBody::ToolRemembered(call) => self.remember(call),
            EventBody::ChildUnknown(told) => self.note_child(told),
            EventBody::ApprovalRequested(request) => {
                self.begin_wait(Arc::new((&**request).into()), Some(request.clone()))
            }
            EventBody::ApprovalDecided(decision) => {
                self.end_wait(&decision.approval.as_str().into(), WaitEnd::Decided(decision.clone()));
            }
            EventBody::ApprovalCancelled(cancelled) => self.void_wait(&cancelled.approval.as_str().into()),
            EventBody::InboxDelivered(entry) if self.delivered.insert(entry.entry.clone()) => {
                self.holds_untrusted |= entry.untrusted;
                self.inbox.push(entry.clone());
            }
            EventBody::InboxDropped(dropped) => drop(self.take_from_inbox(&dropped.entry)),
            EventBody::SessionForked(_) => self.become_a_fork(),
            EventBody::Custom(custom) => {
                if custom.is_critical() {
                    self.critical_events.insert(custom.kind(), custom.version());
                }
                if let Some(note) = custom.note() {
                    self.add_aside(Message::user(Part::note(custom.kind(), note)), turn);
                }
                if !custom.kind().starts_with("host.") {
                    let event = Arc::new(custom.without_blobs());
                    self.plugin_events.push(event.clone());
                    self.all_plugin_events.push((turn, event));
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, message: Message) {
        if self.calls.is_empty() { self.history.push(message) } else { self.held.push(message) }
    }

    fn take_from_inbox(&mut self, entry: &Key) -> Option<Arc<InboxDelivered>> {
        let place = self.inbox.iter().position(|waiting| waiting.entry == *entry)?;
        Some(self.inbox.remove(place))
    }

    /// A reply that was cut short is written anew. A host's call has no messages, so the last may be an earlier turn's.
    fn resume(&mut self, turn: TurnNumber) {
        self.latest_run = turn;
        if let Some((last, earlier)) = self.history.split_last()
            && matches!(last.body(), MessageBody::Assistant(reply) if reply.cut_short)
            && let Some(resumed) = self.turns.last_mut().filter(|last| last.number == turn)
            && resumed.first_message <= earlier.len()
        {
            resumed.reply = Default::default();
            self.history = earlier.iter().cloned().collect();
            self.memo = Arc::default();
        }
    }

    fn index_of(&self, number: TurnNumber) -> Option<usize> {
        match self.turns.last() {
            Some(last) if last.number == number => Some(self.turns.len() - 1),
            _ => self.turns.binary_search_by_key(&number, |turn| turn.number).ok(),
        }
    }

    /// Keys, messages that wait, waits, pending calls and delegations all stay with the original.
    fn become_a_fork(&mut self) {
        for entry in std::mem::take(&mut self.inbox).into_iter().filter(|entry| entry.result_of.is_some()) {
            self.add_aside(Message::user(entry.parts.clone()), entry.result_of);
        }
        self.keys.clear();
        self.delivered.clear();
        self.pending.clear();
        self.waits = Waits::default();
        self.delegations = Delegations::default();
        self.turns.iter_mut().for_each(|turn| turn.inherited = true);
        if let Some(note) = self.remembered.take_note("fork", "Later turns of this conversation are not shown here") {
            self.add_aside(note, None);
        }
    }
}
