//! Reading one session's events for the rules that they must keep.
//!
//! It does not use `SessionState`: that fold is under test, and passes over the very events that are looked for here.

use std::{collections::HashSet, sync::Arc};

use keelwork_core::event::{
    ApprovalRequested, Event, EventBody, InboxDelivered, Origin, ToolDispatched, ToolRemembered, TurnStatus,
};
use keelwork_core::message::ToolStatus;
use keelwork_core::{
    ApprovalId, CallId, Seq, SessionId, TurnNumber,
    tool::{Effect, TOOL_MISSING},
};
use serde_json::Value;

use super::Promise;
use super::seen::Traffic;
use super::violation::Violations;

pub(super) struct Journal<'a> {
    pub(super) traffic: &'a Traffic,
    pub(super) events: &'a [Event],
    pub(super) calls: Vec<Call<'a>>,
    turns: Vec<Turn>,
    delivered: HashSet<&'a str>,
    /// The ids of the inbox's entries.
    waiting: Vec<String>,
    /// Those that were taken back. A turn that was reading one just then still stores it.
    withdrawn: Vec<String>,
    /// The ids of the entries that stand for results, each with the turn of its call.
    results: Vec<(TurnNumber, String)>,
}

#[derive(Clone, Copy)]
struct Turn {
    number: TurnNumber,
    is_hosts: bool,
    /// It has ended to wait for its provider, or for a deploy that has its tool.
    waits_for_outside: bool,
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
    /// How many questions its tool returned. Each allows one more dispatch.
    pub(super) questions: usize,
    turn: Option<TurnNumber>,
    /// Where each start of a step is.
    pub(super) steps_started: Vec<Seq>,
    /// The id and the deadline of its open wait.
    open_wait: Option<&'a str>,
    pub(super) result: Option<ToolStatus>,
    /// Whether it happened, once it is settled.
    pub(super) settled: Option<bool>,
    /// It was copied by a fork.
    pub(super) inherited: bool,
    /// A fork left its turn out, a redo withdrew it, or a delegated turn made it and gave no account of it.
    left_out: bool,
    /// It was pending when a fork copied it, and the fork has a remembered call that stands for it.
    is_replaced: bool,
    /// The session that it delegated to.
    child: Option<&'a SessionId>,
}

pub(super) struct Approval<'a> {
    /// Where it was requested.
    seq: Seq,
    request: &'a ApprovalRequested,
    /// Those of the request, or those that the decider gave.
    pub(super) arguments: &'a Value,
    pub(super) approved: Option<bool>,
    /// Where it was withdrawn.
    cancelled: Option<Seq>,
}

impl Approval<'_> {
    /// Whether a dispatch at `seq` had to wait for it. A call whose approval was withdrawn is judged afresh, and what
    /// made it need one may have passed.
    pub(super) fn binds(&self, seq: Seq) -> bool {
        self.seq < seq && (self.approved == Some(false) || self.cancelled.is_none_or(|cancelled| cancelled > seq))
    }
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
            questions: 0,
            turn: None,
            steps_started: Vec::new(),
            open_wait: None,
            result: None,
            settled: None,
            inherited: false,
            left_out: false,
            is_replaced: false,
            child: None,
        }
    }

    fn is_unfinished(&self) -> bool {
        matches!(self.result, None | Some(ToolStatus::Pending)) && !self.inherited
    }

    /// Whether repeating it needs approval.
    fn is_guarded(&self) -> bool {
        match self.settled {
            _ if self.is_replaced => false,
            None => self.left_out || matches!(self.result, Some(ToolStatus::Unknown | ToolStatus::Pending)),
            Some(has_happened) => self.left_out && has_happened,
        }
    }
}

fn take(ids: &mut Vec<String>, id: &str) -> Option<String> {
    let place = ids.iter().position(|it| it == id)?;
    Some(ids.remove(place))
}

/// A promise, and how the event that is being read breaks it.
type Fault = (Promise, String);

impl<'a> Journal<'a> {
    pub(super) fn read(traffic: &'a Traffic, events: &'a [Event], found: &mut Violations) -> Self {
        let mut journal = Self {
            traffic,
            events,
            calls: Vec::new(),
            turns: Vec::new(),
            delivered: HashSet::new(),
            waiting: Vec::new(),
            withdrawn: Vec::new(),
            results: Vec::new(),
        };
        for event in events {
            let (id, seq) = (&traffic.key.id, event.seq.unwrap_or_default());
            let faults =
                [journal.turns(event, seq), journal.calls(event, seq), journal.waits(event), journal.inbox(event)];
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
        let writer = self.traffic.writer_of(seq);
        let number = event.turn.unwrap_or_default();
        let last = self.turns.last().map(|turn| turn.number).unwrap_or_default();
        let is_any_open = self.turns.iter().any(|turn| turn.ended.is_none() && !turn.inherited);
        let has_pending_call = self.calls.iter().any(|call| call.turn == event.turn && call.is_unfinished());
        if matches!(event.body, SessionForked(_)) {
            self.turns.iter_mut().for_each(|turn| turn.inherited = true);
        }
        if let TurnStarted(started) = &event.body {
            let is_hosts = started.origin == Origin::Host;
            self.turns.push(Turn {
                number,
                is_hosts,
                waits_for_outside: false,
                ended: None,
                holder: writer,
                cancel_requested: false,
                inherited: false,
            });
        }
        let own = self.turns.iter_mut().rfind(|turn| turn.number == number);
        let fault = match (&event.body, own) {
            (TurnStarted(_) | TurnResumed(_), Some(turn)) => {
                *turn = Turn { ended: None, holder: writer, cancel_requested: false, ..*turn };
                let is_next = if matches!(event.body, TurnStarted(_)) {
                    number == last.next()
                } else {
                    number == last || has_pending_call
                };
                match (is_any_open, is_next) {
                    (true, _) => "comes while a turn is open",
                    (false, false) => "has the wrong turn's number",
                    (false, true) => return Ok(()),
                }
            }
            (TurnResumed(_), None) => "has the wrong turn's number",
            (TurnEnded(_), None) => "ends a turn that never began",
            (TurnEnded(ended), Some(turn)) => {
                let lacks_tool = ended.error.as_ref().is_some_and(|error| error.code() == TOOL_MISSING);
                turn.waits_for_outside =
                    lacks_tool || (ended.outcome == TurnStatus::Suspended && ended.retry.is_some());
                match turn.ended.replace(ended.outcome) {
                    Some(TurnStatus::Completed | TurnStatus::Partial) => "ends a turn that was over",
                    _ => return Ok(()),
                }
            }
            (
                AssistantMessage(_) | UserMessage(_) | ToolRequested(_) | ToolDispatched(_) | ApprovalRequested(_)
                | ToolAsked(_) | FlowStepStarted(_) | FlowStepFinished(_) | WaitOpened(_) | Delegated(_) | HandedOff(_),
                own,
            ) => match own.filter(|turn| turn.ended.is_none()) {
                None => "is outside any open turn",
                Some(turn) if turn.holder.zip(writer).is_some_and(|(holder, writer)| holder != writer) => {
                    "was written by a process that does not hold the turn"
                }
                Some(_) => return Ok(()),
            },
            (CancelRequested(_), Some(turn)) => {
                turn.cancel_requested = true;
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
                reply.parts.calls().for_each(|call| self.open(event, &call.id, &call.name, &call.arguments));
                answered?;
            }
            EventBody::ToolRequested(call) => self.open(event, &call.call, &call.tool, &call.arguments),
            EventBody::TurnStarted(_) => self.all_answered()?,
            EventBody::TurnEnded(ended) if matches!(ended.outcome, TurnStatus::Completed | TurnStatus::Partial) => {
                if let Some(call) = self.calls.iter().find(|call| call.turn == event.turn && call.is_unfinished()) {
                    return Err((Promise::OneResult, format!("comes while `{}` has no result", call.id)));
                }
            }
            EventBody::SessionForked(_) => {
                self.calls.iter_mut().for_each(|call| call.inherited = true);
                self.all_answered()?;
            }
            EventBody::ToolDispatched(record) => {
                let after_cancel =
                    self.turns.iter().any(|turn| Some(turn.number) == event.turn && turn.cancel_requested);
                let guarded = (0..self.calls.len())
                    .filter(|index| self.calls[*index].is_guarded() && *self.calls[*index].id != record.call)
                    .collect();
                let call = self.open_call(&record.call)?;
                let arguments = record.arguments.as_deref().unwrap_or(call.arguments);
                let stands = |it: &Approval| it.approved == Some(true) && it.cancelled.is_none();
                let approved = call.approvals.last().is_some_and(|it| stands(it) && *it.arguments == *arguments);
                call.dispatches.push(Dispatch { seq, record, arguments, approved, after_cancel, guarded });
            }
            EventBody::TurnsWithdrawn(withdrawn) => {
                self.all_answered()?;
                for call in self.calls.iter_mut().filter(|call| call.turn >= Some(withdrawn.from)) {
                    if call.is_unfinished() {
                        return Err((Promise::OneResult, format!("comes while `{}` is pending", call.id)));
                    }
                    let has_effects = call.dispatches.iter().any(|it| it.record.effect != Effect::ReadOnly);
                    call.left_out |= has_effects && matches!(call.result, Some(ToolStatus::Ok | ToolStatus::Unknown));
                }
            }
            // The withdrawal itself says which calls are guarded.
            EventBody::ToolRemembered(remembered) if remembered.withdrawn => {}
            EventBody::ToolRemembered(remembered) => self.remember(remembered),
            EventBody::ChildReported(report) => report.effects.iter().for_each(|effect| self.remember(effect)),
            EventBody::Delegated(delegated) => {
                let earlier = self.open_call(&delegated.call)?.child.replace(&delegated.child);
                if earlier.is_some() {
                    return Err((Promise::OneResult, format!("delegates `{}` a second time", delegated.call)));
                }
            }
            EventBody::ToolAsked(asked) => self.open_call(&asked.call)?.questions += 1,
            EventBody::FlowStepStarted(step) => self.open_call(&step.call)?.steps_started.push(seq),
            EventBody::ToolResult(result) | EventBody::ToolFinished(result) => {
                let is_late = matches!(event.body, EventBody::ToolFinished(_));
                if self.open_call(&result.call)?.result.replace(result.status).is_some() != is_late {
                    return Err((Promise::OneResult, format!("is the wrong kind of result for `{}`", result.call)));
                }
            }
            EventBody::ToolReconciled(reconciled) => {
                let is_unknown = |call: &Call| call.result == Some(ToolStatus::Unknown) && call.settled.is_none();
                let call = self.calls.iter_mut().find(|call| *call.id == reconciled.call && is_unknown(call));
                let fault = || (Promise::OneResult, format!("settles `{}`, which is not unknown", reconciled.call));
                call.ok_or_else(fault)?.settled = Some(reconciled.settlement.has_happened());
            }
            EventBody::ApprovalRequested(request) if request.step.is_none() => {
                let approval =
                    Approval { seq, request, arguments: &request.arguments, approved: None, cancelled: None };
                self.open_call(&request.call)?.approvals.push(approval);
            }
            EventBody::ApprovalDecided(decision) if !self.is_for_a_step(&decision.approval) => {
                let approval = self.approval(&decision.approval)?;
                approval.arguments = decision.arguments.as_deref().unwrap_or(approval.arguments);
                if *approval.approved.get_or_insert(decision.approved) != decision.approved {
                    return Err((Promise::ApprovalFirst, "reverses the first decision".into()));
                }
                let request = approval.request;
                if request.approver.is_some() && (decision.by == request.requester || decision.role < request.approver)
                {
                    return Err((Promise::ApprovalFirst, "is not by a second person of the role that it needs".into()));
                }
            }
            EventBody::ApprovalCancelled(cancelled) => self.approval(&cancelled.approval)?.cancelled = Some(seq),
            _ => {}
        }
        Ok(())
    }

    fn waits(&mut self, event: &'a Event) -> Result<(), Fault> {
        match &event.body {
            EventBody::ApprovalRequested(request) => {
                self.open_call(&request.call)?.open_wait = Some(request.approval.as_str());
            }
            EventBody::WaitOpened(wait) => {
                let call = wait.call.as_ref().ok_or((Promise::OneEnding, "names no call".into()))?;
                self.open_call(call)?.open_wait = Some(wait.wait.as_str());
            }
            // The holder may withdraw an approval on either side of its decision.
            EventBody::ApprovalDecided(decision) => drop(self.end_wait(decision.approval.as_str())),
            EventBody::ApprovalCancelled(cancelled) => drop(self.end_wait(cancelled.approval.as_str())),
            EventBody::WaitEnded(ended) => {
                self.end_wait(ended.wait.as_str())
                    .ok_or((Promise::OneEnding, "ends a wait that is not open".into()))?;
            }
            EventBody::FlowStepStarted(step) if self.open_call(&step.call)?.open_wait.is_some() => {
                return Err((Promise::OneEnding, "comes while its call has an open wait".into()));
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` if the wait was not open.
    fn end_wait(&mut self, id: &str) -> Option<&'a str> {
        self.calls.iter_mut().find_map(|call| call.open_wait.take_if(|open| *open == id))
    }

    fn is_for_a_step(&self, id: &ApprovalId) -> bool {
        let is_it = |request: &ApprovalRequested| request.approval == *id && request.step.is_some();
        self.events.iter().any(|event| matches!(&event.body, EventBody::ApprovalRequested(request) if is_it(request)))
    }

    fn inbox(&mut self, event: &'a Event) -> Result<(), Fault> {
        match &event.body {
            EventBody::InboxDelivered(entry) if !self.delivered.insert(entry.entry.as_str()) => {
                return Err((Promise::InboxOnce, "repeats an earlier entry".into()));
            }
            EventBody::InboxDelivered(entry) => self.waiting.push(entry.entry.to_string()),
            EventBody::ToolFinished(result) => {
                let child = self.calls.iter().find(|call| *call.id == result.call).and_then(|call| call.child);
                let turn = self.turns.iter().find(|turn| Some(turn.number) == event.turn && !turn.is_hosts);
                if let Some(turn) = turn {
                    let id = InboxDelivered::id_of_result(turn.number, child).to_string();
                    self.results.push((turn.number, id.clone()));
                    self.waiting.push(id);
                }
            }
            EventBody::UserMessage(message) => {
                let Some(id) = message.entry.as_ref().map(|id| id.as_str()) else { return Ok(()) };
                let read = take(&mut self.waiting, id).or_else(|| take(&mut self.withdrawn, id));
                read.ok_or((Promise::InboxOnce, "reads an entry that is not waiting".into()))?;
            }
            EventBody::InboxDropped(dropped) => self.withdrawn.extend(take(&mut self.waiting, dropped.entry.as_str())),
            EventBody::TurnsWithdrawn(withdrawn) => {
                for (_, id) in self.results.iter().filter(|(turn, _)| *turn >= withdrawn.from) {
                    take(&mut self.waiting, id);
                }
            }
            EventBody::SessionForked(_) => {
                self.delivered.clear();
                self.waiting.clear();
            }
            _ => {}
        }
        Ok(())
    }

    /// The work that somebody should still do, unasked.
    fn unfinished(&self) -> Option<String> {
        let last = self.turns.last().filter(|turn| !turn.inherited);
        for turn in self.turns.iter().filter(|turn| !turn.inherited && !turn.waits_for_outside) {
            let number = turn.number;
            let next = self.calls.iter().find(|call| call.turn == Some(number) && call.is_unfinished());
            let is_live = next.is_some() || last.is_some_and(|last| last.number == number);
            let waits = next.is_some_and(|call| call.open_wait.is_some());
            match turn.ended {
                None => return Some(format!("turn {number} open")),
                Some(TurnStatus::Interrupted) if is_live => return Some(format!("turn {number} interrupted")),
                Some(TurnStatus::Suspended) if is_live && !waits => {
                    return Some(format!("turn {number} suspended, with nothing to wait for"));
                }
                Some(_) => {}
            }
        }
        let is_held_up = last.is_some_and(|turn| turn.ended == Some(TurnStatus::Suspended) || turn.waits_for_outside);
        (!is_held_up && !self.waiting.is_empty()).then(|| "a message in its inbox".to_owned())
    }

    fn open(&mut self, event: &Event, id: &'a CallId, tool: &'a Arc<str>, arguments: &'a Value) {
        self.calls.push(Call { turn: event.turn, ..Call::new(id, tool, arguments) });
    }

    fn remember(&mut self, remembered: &'a ToolRemembered) {
        for copy in self.calls.iter_mut().filter(|call| *call.id == remembered.call) {
            copy.is_replaced |= copy.result == Some(ToolStatus::Pending);
        }
        let mut call = Call::new(&remembered.call, &remembered.tool, &remembered.arguments);
        call.result = Some(if remembered.unknown { ToolStatus::Unknown } else { ToolStatus::Ok });
        call.left_out = true;
        self.calls.push(call);
    }

    fn open_call(&mut self, id: &CallId) -> Result<&mut Call<'a>, Fault> {
        let call = self.calls.iter_mut().find(|call| call.id == id && call.is_unfinished());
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
