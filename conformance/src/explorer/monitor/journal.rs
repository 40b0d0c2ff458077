//! Reading one session's events for the rules that they must keep.
//!
//! It does not use `SessionState`: that fold is under test, and passes over the very events that are looked for here.

use std::{collections::HashSet, sync::Arc};

use keelwork_core::event::{ApprovalRequested, Event, EventBody, ToolDispatched, TurnStatus};
use keelwork_core::message::ToolStatus;
use keelwork_core::{ApprovalId, CallId, Key, Seq, TurnNumber};
use serde_json::Value;

use super::Promise;
use super::seen::Traffic;
use super::violation::Violations;

pub(super) struct Journal<'a> {
    pub(super) traffic: &'a Traffic,
    pub(super) events: &'a [Event],
    pub(super) calls: Vec<Call<'a>>,
    turn: Option<Turn>,
    delivered: HashSet<&'a Key>,
    waiting: Vec<&'a Key>,
}

/// The latest turn.
#[derive(Clone, Copy)]
struct Turn {
    number: TurnNumber,
    ended: Option<TurnStatus>,
    holder: Option<usize>,
    cancel_requested: bool,
    inherited: bool,
}

pub(super) struct Call<'a> {
    pub(super) id: &'a CallId,
    pub(super) tool: &'a str,
    pub(super) arguments: &'a Value,
    pub(super) approvals: Vec<Approval<'a>>,
    pub(super) dispatches: Vec<Dispatch<'a>>,
    pub(super) result: Option<ToolStatus>,
    /// Whether it happened, once it is settled.
    pub(super) settled: Option<bool>,
    /// It was copied by a fork.
    pub(super) inherited: bool,
    /// A fork left its turn out.
    left_out: bool,
}

pub(super) struct Approval<'a> {
    pub(super) request: &'a ApprovalRequested,
    pub(super) approved: Option<bool>,
    cancelled: bool,
}

pub(super) struct Dispatch<'a> {
    pub(super) seq: Seq,
    pub(super) record: &'a ToolDispatched,
    pub(super) arguments: &'a Value,
    /// An approval of these arguments stood when it was written.
    pub(super) approved: bool,
    pub(super) after_cancel: bool,
    /// The places of the calls whose effects were not to be repeated unasked when it was written.
    pub(super) guarded: Vec<usize>,
}

impl<'a> Call<'a> {
    fn new(id: &'a CallId, tool: &'a str, arguments: &'a Value) -> Self {
        Self {
            id,
            tool,
            arguments,
            approvals: Vec::new(),
            dispatches: Vec::new(),
            result: None,
            settled: None,
            inherited: false,
            left_out: false,
        }
    }

    /// Whether repeating it needs approval.
    fn is_guarded(&self) -> bool {
        match self.settled {
            None => self.left_out || self.result == Some(ToolStatus::Unknown),
            Some(has_happened) => self.left_out && has_happened,
        }
    }
}

/// A promise, and how the event that is being read breaks it.
type Fault = (Promise, String);

impl<'a> Journal<'a> {
    pub(super) fn read(traffic: &'a Traffic, events: &'a [Event], found: &mut Violations) -> Self {
        let (calls, turn, delivered, waiting) = Default::default();
        let mut journal = Self { traffic, events, calls, turn, delivered, waiting };
        for event in events {
            let (id, seq) = (&traffic.key.id, event.seq.unwrap_or_default());
            let faults = [journal.turns(event, seq), journal.calls(event, seq), journal.inbox(event)];
            for (promise, fault) in faults.into_iter().filter_map(Result::err) {
                found.add(promise, format!("event {seq} of session `{id}`, `{}`, {fault}", event.kind()));
            }
        }
        if let Some(left) = journal.unfinished().filter(|_| traffic.remains.is_none()) {
            found.add(Promise::RecoveryFinishes, format!("session `{}` is left with {left}", traffic.key.id));
        }
        journal
    }

    fn turns(&mut self, event: &Event, seq: Seq) -> Result<(), Fault> {
        use EventBody::*;
        let (before, writer) = (self.turn, self.traffic.writer_of(seq));
        let own = before.filter(|turn| Some(turn.number) == event.turn);
        let fault = match &event.body {
            TurnStarted(_) | TurnResumed(_) => {
                let number = event.turn.unwrap_or_default();
                self.turn =
                    Some(Turn { number, ended: None, holder: writer, cancel_requested: false, inherited: false });
                let last = before.map(|turn| turn.number).unwrap_or_default();
                let expected = if matches!(event.body, TurnStarted(_)) { last.next() } else { last };
                match before {
                    Some(turn) if turn.ended.is_none() => "comes while a turn is open",
                    _ if number != expected => "has the wrong turn's number",
                    _ => return Ok(()),
                }
            }
            TurnEnded(ended) => {
                self.turn = own.map(|turn| Turn { ended: Some(ended.outcome), ..turn }).or(before);
                match own.map(|turn| turn.ended) {
                    None => "ends a turn that is not the latest",
                    Some(Some(TurnStatus::Completed | TurnStatus::Partial)) => "ends a turn that was over",
                    Some(_) => return Ok(()),
                }
            }
            AssistantMessage(_) | UserMessage(_) | ToolRequested(_) | ToolDispatched(_) | ApprovalRequested(_) => {
                match own.filter(|turn| turn.ended.is_none()) {
                    None => "is outside any open turn",
                    Some(turn) if turn.holder.zip(writer).is_some_and(|(holder, writer)| holder != writer) => {
                        "was written by a process that does not hold the turn"
                    }
                    Some(_) => return Ok(()),
                }
            }
            CancelRequested(_) | SessionForked(_) => {
                if let Some(turn) = &mut self.turn {
                    let is_fork = matches!(event.body, SessionForked(_));
                    *(if is_fork { &mut turn.inherited } else { &mut turn.cancel_requested }) = true;
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        Err((Promise::OneOpenTurn, fault.into()))
    }

    fn calls(&mut self, event: &'a Event, seq: Seq) -> Result<(), Fault> {
        match &event.body {
            EventBody::AssistantMessage(reply) => {
                let answered = self.all_answered();
                reply.parts.calls().for_each(|call| self.open(&call.id, &call.name, &call.arguments));
                answered?;
            }
            EventBody::ToolRequested(call) => self.open(&call.call, &call.tool, &call.arguments),
            EventBody::TurnStarted(_) => self.all_answered()?,
            EventBody::TurnEnded(ended) if matches!(ended.outcome, TurnStatus::Completed | TurnStatus::Partial) => {
                self.all_answered()?;
            }
            EventBody::SessionForked(_) => {
                self.calls.iter_mut().for_each(|call| call.inherited = true);
                self.all_answered()?;
            }
            EventBody::ToolDispatched(record) => {
                let after_cancel = self.turn.is_some_and(|turn| turn.cancel_requested);
                let guarded = (0..self.calls.len()).filter(|index| self.calls[*index].is_guarded()).collect();
                let call = self.open_call(&record.call)?;
                let arguments = record.arguments.as_deref().unwrap_or(call.arguments);
                let stands = |it: &Approval| it.approved == Some(true) && !it.cancelled;
                let approved =
                    call.approvals.last().is_some_and(|it| stands(it) && *it.request.arguments == *arguments);
                call.dispatches.push(Dispatch { seq, record, arguments, approved, after_cancel, guarded });
            }
            EventBody::ToolRemembered(remembered) => {
                let mut call = Call::new(&remembered.call, &remembered.tool, &remembered.arguments);
                call.result = Some(if remembered.unknown { ToolStatus::Unknown } else { ToolStatus::Ok });
                call.left_out = true;
                self.calls.push(call);
            }
            EventBody::ToolResult(result) => self.open_call(&result.call)?.result = Some(result.status),
            EventBody::ToolReconciled(reconciled) => {
                let is_unknown = |call: &Call| call.result == Some(ToolStatus::Unknown) && call.settled.is_none();
                let call = self.calls.iter_mut().find(|call| *call.id == reconciled.call && is_unknown(call));
                let fault = || (Promise::OneResult, format!("settles `{}`, which is not unknown", reconciled.call));
                call.ok_or_else(fault)?.settled = Some(reconciled.settlement.has_happened());
            }
            EventBody::ApprovalRequested(request) => {
                self.open_call(&request.call)?.approvals.push(Approval { request, approved: None, cancelled: false });
            }
            EventBody::ApprovalDecided(decision) => {
                let first = *self.approval(&decision.approval)?.approved.get_or_insert(decision.approved);
                if first != decision.approved {
                    return Err((Promise::ApprovalFirst, "reverses the first decision".into()));
                }
            }
            EventBody::ApprovalCancelled(cancelled) => self.approval(&cancelled.approval)?.cancelled = true,
            _ => {}
        }
        Ok(())
    }

    fn inbox(&mut self, event: &'a Event) -> Result<(), Fault> {
        match &event.body {
            EventBody::InboxDelivered(entry) if !self.delivered.insert(&entry.entry) => {
                return Err((Promise::InboxOnce, "repeats an earlier entry".into()));
            }
            EventBody::InboxDelivered(entry) => self.waiting.push(&entry.entry),
            EventBody::UserMessage(message) if message.entry.is_some() => {
                let place = self.waiting.iter().position(|waiting| Some(*waiting) == message.entry.as_ref());
                self.waiting.remove(place.ok_or((Promise::InboxOnce, "reads an entry that is not waiting".into()))?);
            }
            EventBody::SessionForked(_) => (self.delivered, self.waiting) = Default::default(),
            _ => {}
        }
        Ok(())
    }

    /// The work that somebody should still do, unasked.
    fn unfinished(&self) -> Option<String> {
        let waiting = || (!self.waiting.is_empty()).then(|| "a message in its inbox".to_owned());
        let Some(Turn { number, ended, .. }) = self.turn.filter(|turn| !turn.inherited) else { return waiting() };
        match ended {
            None => Some(format!("turn {number} open")),
            Some(TurnStatus::Interrupted) => Some(format!("turn {number} interrupted")),
            Some(TurnStatus::Suspended) => {
                let next = self.calls.iter().find(|call| call.result.is_none()).and_then(|call| call.approvals.last());
                let waits = next.is_some_and(|approval| approval.approved.is_none() && !approval.cancelled);
                (!waits).then(|| format!("turn {number} suspended, with no decision to wait for"))
            }
            Some(_) => waiting(),
        }
    }

    fn open(&mut self, id: &'a CallId, tool: &'a Arc<str>, arguments: &'a Value) {
        self.calls.push(Call::new(id, tool, arguments));
    }

    fn open_call(&mut self, id: &CallId) -> Result<&mut Call<'a>, Fault> {
        let call = self.calls.iter_mut().find(|call| call.id == id && call.result.is_none());
        call.ok_or_else(|| (Promise::OneResult, format!("is for `{id}`, which has its result or was never called")))
    }

    fn approval(&mut self, id: &ApprovalId) -> Result<&mut Approval<'a>, Fault> {
        let approval = self.calls.iter_mut().flat_map(|call| &mut call.approvals).find(|it| it.request.approval == *id);
        approval.ok_or_else(|| (Promise::ApprovalFirst, "is for an approval that was never requested".into()))
    }

    fn all_answered(&self) -> Result<(), Fault> {
        match self.calls.iter().find(|call| call.result.is_none()) {
            Some(call) => Err((Promise::OneResult, format!("comes while `{}` has no result", call.id))),
            None => Ok(()),
        }
    }
}
