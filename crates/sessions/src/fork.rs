//! Copying a session up to a closed turn, while remembering the effects of the turns that are left out.

use std::sync::Arc;

use keelwork_core::event::{ChildUnknown, EventBody, SessionForked, ToolRemembered};
use keelwork_core::log::{Create, Head, Record};
use keelwork_core::{
    Error, Result, Seq, Timestamp, TurnNumber, label, sessions::Fork, state::SessionState, tool::Effect,
};

use crate::change::{Shared, read_only};
use crate::journal::Replay;
use crate::left_out::{self, LeftOut};
use crate::rules::{Draft, close};
use crate::store::check_id;

pub(crate) async fn fork(shared: &Shared, fork: Fork) -> Result<Head> {
    let source = &fork.session;
    let copy = source.sibling(fork.id.clone());
    check_id(&copy)?;
    let (head, folded) = shared.load(&shared.slots.slot(source)).await?;
    if let Some(kind) = folded.state.unreadable(&shared.options.known_events) {
        return Err(read_only(source, kind));
    }
    let first_left_out = match fork.turn {
        Some(TurnNumber(0)) => Some(TurnNumber::FIRST),
        Some(number) if folded.state.turn(number).is_some_and(|turn| turn.ended.is_some()) => Some(number.next()),
        Some(number) => {
            let message = format!(
                "session `{}` has no closed turn {number}; fork at a turn that has ended, or at 0 to copy no turns",
                source.id
            );
            return Err(Error::new("turn.not_closed", message));
        }
        None => folded.state.last_turn().filter(|turn| turn.ended.is_none()).map(|turn| turn.number),
    };

    let Split { mut records, mut kept, kept_until, mut left_out } = split(shared, &head, first_left_out).await?;
    left_out.add_waiting(&kept);
    let mut left_out = left_out.calls;
    if fork.parent.as_ref() == Some(&source.id) {
        // This is the call that starts the child, such as `start_task`, or another that its turn can still finish.
        let is_under_way = |call: &ToolRemembered| folded.state.open_calls().any(|open| open.call.id == call.call);
        left_out.retain(|call| call.effect == Effect::Once || !is_under_way(call));
    } else if first_left_out.is_some_and(|number| folded.state.turn(number).is_some()) {
        left_out.extend(left_out::of_descendants(shared, source, kept_until).await?);
    }
    left_out.extend(left_out::of_open_delegations(shared, source, &kept).await?);
    let mut draft = Draft::new(&mut kept);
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
    // A plugin's labels, such as a task's queue, say what the original is, and the copy is none of that.
    let mut labels = label::of_host(&head.header.labels);
    if let Some(title) = head.header.labels.get(label::TITLE).filter(|_| fork.parent.is_none()) {
        labels.insert(label::TITLE.to_owned(), title.clone());
    }
    labels.extend(fork.labels);
    create.header.labels = label::derive(&kept, &labels).unwrap_or(labels);
    create.header.parent = fork.parent;
    shared.store.create_new(&create, shared.give_up_at()).await
}

/// A journal, cut in two.
struct Split {
    /// The records before the cut.
    records: Vec<Record>,
    /// Their fold.
    kept: Arc<SessionState>,
    /// When the last turn before the cut ended.
    kept_until: Option<Timestamp>,
    /// The calls after the cut that had their effect, or may have.
    left_out: LeftOut,
}

async fn split(shared: &Shared, head: &Head, first_left_out: Option<TurnNumber>) -> Result<Split> {
    let mut replay = Replay::new(&shared.store, head);
    let mut records = Vec::new();
    let mut kept_until = None;
    let is_kept = |record: &Record| first_left_out.is_none() || record.entry.turn < first_left_out;
    while let Some((record, event)) = replay.next_if(is_kept).await? {
        if matches!(event.body, EventBody::TurnEnded(_)) {
            kept_until = Some(record.at);
        }
        records.push(record);
    }
    let kept = replay.folded.state.clone();
    let mut left_out = LeftOut::default();
    while let Some((_, event)) = replay.next().await? {
        left_out.observe(&event.body, &replay.folded.state);
    }
    Ok(Split { records, kept, kept_until, left_out })
}
