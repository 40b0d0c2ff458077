//! Copying a session up to a closed turn, while remembering the effects of the turns that are left out.

use std::sync::Arc;

use keelwork_core::event::{ChildUnknown, Event, EventBody, SessionForked, ToolRemembered};
use keelwork_core::log::{Create, Head, Record};
use keelwork_core::message::ToolStatus;
use keelwork_core::{CallId, Error, Result, Seq, TurnNumber, sessions::Fork, state::SessionState};

use crate::change::{Shared, read_only};
use crate::rules::{Draft, close};
use crate::store::{check_id, persist};

pub(crate) async fn fork(shared: &Shared, fork: Fork) -> Result<Head> {
    let source = &fork.session;
    let copy = source.sibling(fork.id.clone());
    check_id(&copy)?;
    let (head, folded) = shared.load(&shared.slots.slot(source)).await?;
    if let Some(kind) = folded.state.unreadable() {
        return Err(read_only(source, kind));
    }
    let first_left_out = match fork.turn {
        Some(number) if folded.state.turn(number).is_some_and(|turn| turn.ended.is_some()) => Some(number.next()),
        Some(number) => {
            let message = format!("session `{}` has no closed turn {number}; choose one that has ended", source.id);
            return Err(Error::new("turn.not_closed", message));
        }
        None => folded.state.last_turn().filter(|turn| turn.ended.is_none()).map(|turn| turn.number),
    };

    let Split { mut records, kept, left_out } = split(shared, &head, first_left_out).await?;
    let mut state = Arc::new(kept);
    let mut draft = Draft::new(&mut state);
    close::supersede(&mut draft)?;
    for call in left_out {
        draft.push(None, EventBody::ToolRemembered(Arc::new(call)))?;
    }
    // The original's tasks stay the original's, but what they may have done counts for the copy too.
    for child in folded.state.children_with_unknown_calls() {
        if !draft.state().children_with_unknown_calls().contains(child) {
            draft.push(None, EventBody::ChildUnknown(ChildUnknown::new(child.clone())))?;
        }
    }
    draft.push(None, EventBody::SessionForked(SessionForked::new(source.id.clone())))?;
    for staged in draft.events {
        records.push(Record::new(Seq(records.len() as u64 + 1), head.now, staged.entry));
    }

    let mut create = Create::new(copy.into());
    create.records = records;
    create.header.kind = head.header.kind;
    create.header.parent = fork.parent;
    create.header.metadata = head.header.metadata;
    create.header.metadata.extend(fork.metadata);
    let created = persist(shared.give_up_at(), || shared.store.0.create(create.clone())).await?;
    if created.header.incarnation != create.header.incarnation {
        let message = format!("there is already a session `{}`; choose another id", fork.id);
        return Err(Error::new("session.exists", message));
    }
    Ok(created)
}

/// A journal, cut in two.
struct Split {
    /// The records before the cut.
    records: Vec<Record>,
    /// Their fold.
    kept: SessionState,
    /// The calls after the cut that had their effect, or may have.
    left_out: Vec<ToolRemembered>,
}

async fn split(shared: &Shared, head: &Head, first_left_out: Option<TurnNumber>) -> Result<Split> {
    let mut records = Vec::new();
    let mut kept = None;
    let mut left_out = LeftOut::default();
    let mut state = SessionState::default();
    let mut read = Seq(0);
    while read < head.last_seq {
        for record in shared.store.page(head, read).await? {
            read = record.seq;
            if kept.is_none() && first_left_out.is_some() && record.entry.turn >= first_left_out {
                kept = Some(state.clone());
            }
            let event = Event::decode(&head.header.key.id, &record)?;
            state.apply(event.turn, &event.body);
            match kept {
                Some(_) => left_out.observe(&event.body, &state),
                None => records.push(record),
            }
        }
    }
    Ok(Split { records, kept: kept.unwrap_or(state), left_out: left_out.0 })
}

/// The calls that have had their effect so far, or may have.
#[derive(Default)]
struct LeftOut(Vec<ToolRemembered>);

impl LeftOut {
    /// `state` already holds `event`.
    fn observe(&mut self, event: &EventBody, state: &SessionState) {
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
