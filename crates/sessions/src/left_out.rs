//! The calls that a fork or a redo leaves out: finding them, and passing them on to children.

use std::{collections::HashSet, sync::Arc};

use keelwork_core::event::{EventBody, ToolRemembered};
use keelwork_core::log::{Head, Header, Record};
use keelwork_core::message::ToolStatus;
use keelwork_core::{CallId, Result, Seq, SessionKey, Timestamp, TurnNumber, state::SessionState};

use crate::change::Shared;
use crate::journal::Replay;
use crate::rules::Staged;
use crate::tree::Family;

/// The calls that have had their effect so far, may have, or may yet.
#[derive(Default)]
pub(crate) struct LeftOut {
    pub(crate) calls: Vec<ToolRemembered>,
    /// Every call that has been among them.
    seen: HashSet<CallId>,
}

impl LeftOut {
    /// `state` already holds `event`.
    pub(crate) fn observe(&mut self, event: &EventBody, state: &SessionState) {
        match event {
            EventBody::ToolDispatched(dispatch) => self.update(state.to_remember(&dispatch.call)),
            EventBody::FlowStepStarted(step) => self.update(state.to_remember(&step.call)),
            EventBody::WaitOpened(wait) => self.update(wait.call.as_ref().and_then(|call| state.to_remember(call))),
            EventBody::ApprovalRequested(request) if request.approver.is_some() || state.is_delegated() => {
                self.update(state.to_remember(&request.call));
            }
            EventBody::ToolRemembered(call) => {
                let mut call = ToolRemembered::clone(call);
                call.withdrawn = false;
                self.update(Some(call));
            }
            EventBody::ToolResult(result) | EventBody::ToolFinished(result) => self.end(&result.call, result.status),
            EventBody::ToolReconciled(settled) => {
                let status = if settled.settlement.has_happened() { ToolStatus::Ok } else { ToolStatus::Error };
                self.end(&settled.call, status);
            }
            _ => {}
        }
    }

    /// Adds the calls of the turns that a fork keeps, which go on in the original alone.
    pub(crate) fn add_waiting(&mut self, kept: &SessionState) {
        // One that is with a client becomes unknown as it is closed.
        let asking = kept.open_calls().next().filter(|call| call.resumes_after_waits() && !call.may_have_acted());
        for call in kept.waiting_calls().chain(asking) {
            if !self.seen.contains(&call.call.id) {
                self.update(kept.to_remember(&call.call.id));
            }
        }
    }

    fn update(&mut self, call: Option<ToolRemembered>) {
        let Some(call) = call else { return };
        match self.place_of(&call.call) {
            Some(index) => self.calls[index] = call,
            None => {
                self.seen.insert(call.call.clone());
                self.calls.push(call);
            }
        }
    }

    fn end(&mut self, call: &CallId, status: ToolStatus) {
        let Some(index) = self.place_of(call) else { return };
        self.calls[index].waiting = status == ToolStatus::Pending;
        match status {
            ToolStatus::Ok => self.calls[index].unknown = false,
            ToolStatus::Error | ToolStatus::Refused | ToolStatus::Cancelled => drop(self.calls.remove(index)),
            ToolStatus::Unknown | ToolStatus::Pending => {}
        }
    }

    fn place_of(&self, call: &CallId) -> Option<usize> {
        self.seen.contains(call).then(|| self.calls.iter().rposition(|remembered| remembered.call == *call))?
    }
}

/// The calls of the turn `from` and the later ones, and of the sessions that were made below since. `state` is the fold at
/// `head`.
pub(crate) async fn of_turns(shared: &Shared, head: &Head, state: &SessionState, from: TurnNumber) -> Result<LeftOut> {
    let mut left_out = LeftOut::default();
    let mut turns = state.turns().rev().take_while(|turn| turn.number >= from);
    // Most redos follow plain replies, and need not read the journal.
    if turns.all(|turn| turn.result.is_none()) && state.open_calls().next().is_none() {
        return Ok(left_out);
    }
    let mut began_at = None;
    let mut replay = Replay::new(&shared.store, head);
    while let Some((record, event)) = replay.next().await? {
        let is_withdrawn = event.turn >= Some(from);
        began_at = began_at.or(is_withdrawn.then_some(record.at));
        if is_withdrawn || matches!(event.body, EventBody::ToolReconciled(_)) {
            left_out.observe(&event.body, &replay.folded.state);
        }
    }
    left_out.calls.extend(of_descendants(shared, &head.header.key, began_at).await?);
    Ok(left_out)
}

/// The calls of the sessions, such as tasks', that were made below `source` at `since` or later.
pub(crate) async fn of_descendants(
    shared: &Shared,
    source: &SessionKey,
    since: Option<Timestamp>,
) -> Result<Vec<ToolRemembered>> {
    let family = Family::chosen_below(shared, source, |head| Some(head.created_at) >= since).await?;
    let mut calls = Vec::new();
    for head in &family.readable {
        match own_calls(shared, head).await {
            Ok(own) => calls.extend(own),
            Err(error) if error.code() == "session.not_found" => {}
            Err(error) => return Err(error),
        }
    }
    Ok(calls)
}

/// The calls of a delegated session and of those below it.
pub(crate) async fn of_delegated(shared: &Shared, session: &SessionKey) -> Result<Vec<ToolRemembered>> {
    let mut calls = own_calls(shared, &shared.store.head(session).await?).await?;
    calls.extend(of_descendants(shared, session, None).await?);
    calls.iter_mut().for_each(|call| call.delegated = true);
    Ok(calls)
}

/// The calls of the delegations that go on in `source`, whose fold up to a fork's cut is `kept`.
pub(crate) async fn of_open_delegations(
    shared: &Shared,
    source: &SessionKey,
    kept: &SessionState,
) -> Result<Vec<ToolRemembered>> {
    let mut calls = Vec::new();
    for delegation in kept.open_delegations() {
        match of_delegated(shared, &source.sibling(delegation.started.child.clone())).await {
            Ok(found) => calls.extend(found),
            Err(error) if error.code() == "session.not_found" => {}
            Err(error) => return Err(error),
        }
    }
    Ok(calls)
}

/// The calls that a session made itself. Each id starts with `SESSION/`, since ids are unique only within a session.
async fn own_calls(shared: &Shared, head: &Head) -> Result<Vec<ToolRemembered>> {
    let session = &head.header.key.id;
    let mut calls = LeftOut::default();
    let mut replay = Replay::new(&shared.store, head);
    while let Some((_, event)) = replay.next().await? {
        match &event.body {
            EventBody::SessionForked(_) => calls = LeftOut::default(),
            EventBody::ToolRemembered(_) => {}
            own => calls.observe(own, &replay.folded.state),
        }
    }
    for remembered in &mut calls.calls {
        remembered.call = remembered.call.in_session(session);
    }
    Ok(calls.calls)
}

/// The first records of a new session: the calls that its parent remembers as having had their effect. The unknown ones
/// are not copied, because they guard the whole family from where they are.
pub(crate) async fn inherited_records(shared: &Shared, child: &Header) -> Result<Vec<Record>> {
    let Some(parent) = &child.parent else { return Ok(Vec::new()) };
    let (head, folded) = match shared.load(&shared.slots.slot(&child.key.sibling(parent.clone()))).await {
        Err(error) if error.code() == "session.not_found" => return Ok(Vec::new()),
        loaded => loaded?,
    };
    let mut records = Vec::new();
    for remembered in folded.state.remembered_calls() {
        if folded.state.unknown_calls().iter().any(|unknown| unknown.key == remembered.key) {
            continue;
        }
        let mut call = ToolRemembered::clone(remembered);
        call.unknown = false;
        let staged = Staged::new(None, EventBody::ToolRemembered(Arc::new(call)))?;
        records.push(Record::new(Seq(records.len() as u64 + 1), head.now, staged.entry));
    }
    Ok(records)
}
