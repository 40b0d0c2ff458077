//! The calls that a fork leaves out: finding them, and passing them on to the fork's children.

use std::sync::Arc;

use keelwork_core::event::{EventBody, ToolRemembered};
use keelwork_core::log::{Head, Header, Record};
use keelwork_core::message::ToolStatus;
use keelwork_core::{CallId, Result, Seq, SessionKey, Timestamp, state::SessionState};

use crate::change::Shared;
use crate::journal::Replay;
use crate::rules::Staged;
use crate::tree::Family;

/// The calls that have had their effect so far, or may have.
#[derive(Default)]
pub(crate) struct LeftOut(pub(crate) Vec<ToolRemembered>);

impl LeftOut {
    /// `state` already holds `event`.
    pub(crate) fn observe(&mut self, event: &EventBody, state: &SessionState) {
        match event {
            // An idempotent call is dispatched again after a crash, with no other call in between.
            EventBody::ToolDispatched(dispatch) if self.0.last().is_none_or(|last| last.call != dispatch.call) => {
                self.0.extend(state.to_remember(&dispatch.call));
            }
            EventBody::ToolRemembered(call) => self.0.push(ToolRemembered::clone(call)),
            EventBody::ToolResult(result) if result.status != ToolStatus::Unknown && self.is_last(&result.call) => {
                self.settle(&result.call, result.status == ToolStatus::Ok);
            }
            EventBody::ToolReconciled(settled) => self.settle(&settled.call, settled.settlement.has_happened()),
            _ => {}
        }
    }

    /// Calls with effects run one at a time, so a result can only be for the last of them.
    fn is_last(&self, call: &CallId) -> bool {
        self.0.last().is_some_and(|last| last.call == *call)
    }

    fn settle(&mut self, call: &CallId, has_happened: bool) {
        let Some(index) = self.0.iter().rposition(|remembered| remembered.call == *call) else { return };
        if has_happened {
            self.0[index].unknown = false;
        } else {
            self.0.remove(index);
        }
    }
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

/// The calls that a session made itself. Each id starts with `SESSION/`, since ids are unique only within a session.
async fn own_calls(shared: &Shared, head: &Head) -> Result<Vec<ToolRemembered>> {
    let session = &head.header.key.id;
    let mut calls = LeftOut::default();
    let mut replay = Replay::new(&shared.store, head);
    while let Some((_, event)) = replay.next().await? {
        match &event.body {
            EventBody::SessionForked(_) => calls.0.clear(),
            EventBody::ToolRemembered(_) => {}
            own => calls.observe(own, &replay.folded.state),
        }
    }
    for remembered in &mut calls.0 {
        remembered.call = format!("{session}/{}", remembered.call).into();
    }
    Ok(calls.0)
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
