//! The rules of a session, as pure functions from its state to the events that should follow.

pub(crate) mod begin;
pub(crate) mod close;
pub(crate) mod control;
pub(crate) mod delegation;
mod inbox;
pub(crate) mod queue;
mod redo;
pub(crate) mod signals;
pub(crate) mod standing;
pub(crate) mod waits;

use std::sync::Arc;

use begin::Situation;

use keelwork_core::event::{EventBody, InboxDelivered, TurnStatus};
use keelwork_core::log::Entry;
use keelwork_core::message::{Media, Part, Parts};
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Blob, Error, Result, Timestamp, TurnNumber};

/// An event that is encoded and not yet committed.
pub(crate) struct Staged {
    pub(crate) body: EventBody,
    pub(crate) entry: Entry,
    pub(crate) blobs: Vec<Blob>,
}

impl Staged {
    pub(crate) fn new(turn: Option<TurnNumber>, body: EventBody) -> Result<Self> {
        body.encode(turn).map(|(entry, blobs)| Self { body, entry, blobs })
    }

    pub(crate) fn size(&self) -> usize {
        self.entry.payload.len() + self.blobs.iter().map(|blob| blob.bytes().len()).sum::<usize>()
    }
}

/// Events to commit together, and the state that they lead to.
pub(crate) struct Draft<'a> {
    state: &'a mut Arc<SessionState>,
    pub(crate) events: Vec<Staged>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(state: &'a mut Arc<SessionState>) -> Self {
        Self { state, events: Vec::new() }
    }

    pub(crate) fn state(&self) -> &SessionState {
        self.state
    }

    pub(crate) fn shared_state(&self) -> Arc<SessionState> {
        self.state.clone()
    }

    pub(crate) fn push(&mut self, turn: Option<TurnNumber>, body: EventBody) -> Result<()> {
        Staged::new(turn, body).map(|staged| self.add(staged))
    }

    pub(crate) fn add(&mut self, staged: Staged) {
        Arc::make_mut(self.state).apply(staged.entry.turn, &staged.body);
        self.events.push(staged);
    }
}

/// The last turn, unless a fork copied it.
pub(crate) fn own_turn(state: &SessionState) -> Option<&TurnState> {
    state.last_turn().filter(|turn| !turn.inherited)
}

/// The last turn, if it is open, suspended or interrupted.
pub(crate) fn unfinished_turn(state: &SessionState) -> Option<&TurnState> {
    own_turn(state).filter(|turn| matches!(turn.status(), None | Some(TurnStatus::Suspended | TurnStatus::Interrupted)))
}

/// The turns that go on by themselves: those of pending calls, oldest first, and then the last if it is unfinished.
fn live_turns(state: &SessionState) -> impl Iterator<Item = &TurnState> {
    let pending = state.unfinished_calls().filter(|call| call.is_pending());
    pending.filter_map(|call| state.turn(call.turn())).chain(unfinished_turn(state))
}

/// When a [live](live_turns) turn can go on. Only the waits of its next calls matter. `None` if only an answer can
/// end those.
fn continues_at(state: &SessionState, turn: &TurnState, now: Timestamp) -> Option<Timestamp> {
    if let Some(retry) = turn.retry() {
        return Some(retry.at);
    }
    let has_stopped = turn.status() == Some(TurnStatus::Suspended) || turn.is_overtaken;
    if !has_stopped || state.next_calls(turn.number).next().is_none() {
        return Some(now);
    }
    let continues_at = |call| match state.open_wait(call).filter(|_| state.is_held_up(call)) {
        Some(open) => open.wait.expires_at,
        None => Some(now),
    };
    state.next_calls(turn.number).filter_map(continues_at).min()
}

/// Whether an entry waits that can have a turn now. None may cancel what the last turn waits for.
fn can_answer_inbox(state: &SessionState) -> bool {
    let Some(turn) = unfinished_turn(state) else { return !state.inbox().is_empty() };
    let going_on = state.calls_that_outlast().count();
    // The other calls are cancelled. Only a message may do that, and not one of a lesser role.
    let is_alone = state.open_calls().count() == going_on;
    let may_cancel =
        |entry: &InboxDelivered| entry.result_of.is_none() && entry.principal.role >= turn.started.principal.role;
    going_on > 0 && state.inbox().iter().any(|entry| is_alone || may_cancel(entry))
}

/// When a worker should look at a session that nobody holds.
pub(crate) fn wake_at(state: &SessionState, now: Timestamp) -> Option<Timestamp> {
    let turns = live_turns(state).filter_map(|turn| continues_at(state, turn, now));
    turns.chain((can_answer_inbox(state) || delegation::has_abandoned_child(state)).then_some(now)).min()
}

/// Refuses a message that a provider would refuse, since once stored it would be sent with every later request.
pub(crate) fn check_message(parts: &Parts) -> Result<()> {
    let files = parts.media().count();
    if files > Media::MAX_PER_MESSAGE {
        let limit = Media::MAX_PER_MESSAGE;
        let message = format!("the message has {files} images and files, and the limit is {limit}; send fewer");
        return Err(Error::new("image.too_many", message));
    }
    if parts.iter().any(|part| !matches!(part, Part::Text(_) | Part::Media(_))) {
        return Err(Error::new("input.invalid_part", "a user's message can hold only text, images and files"));
    }
    if files == 0 && parts.text().trim().is_empty() {
        return Err(Error::new("input.empty", "the message is empty; give it some text, an image or a file"));
    }
    Ok(())
}
