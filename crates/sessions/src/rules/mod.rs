//! The rules of a session, as pure functions from its state to the events that should follow.

pub(crate) mod begin;
pub(crate) mod close;
pub(crate) mod control;
pub(crate) mod standing;

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, Origin, TurnStatus};
use keelwork_core::log::Entry;
use keelwork_core::message::{Image, Part, Parts};
use keelwork_core::state::{ApprovalStatus, SessionState, TurnState};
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

/// The last turn, if it is open, suspended or interrupted, or will be tried again.
pub(crate) fn unfinished_turn(state: &SessionState) -> Option<&TurnState> {
    own_turn(state).filter(|turn| {
        matches!(turn.status(), None | Some(TurnStatus::Suspended | TurnStatus::Interrupted)) || is_owed_a_retry(turn)
    })
}

/// The error code of a turn that is no longer resumed unasked.
const PARKED: &str = "session.parked";

/// The longest pause between two attempts at a turn that outages interrupt.
const MAX_OUTAGE_PAUSE: Duration = Duration::from_secs(60);
/// How often in a row outages may interrupt a turn before it fails. With the pauses, that is about an hour.
const MAX_OUTAGES: u32 = 64;

/// Whether an inbox entry's turn has failed and is owed a second attempt.
fn is_owed_a_retry(turn: &TurnState) -> bool {
    let failure = turn.ended.as_ref().filter(|ended| ended.outcome == TurnStatus::Failed);
    let parked = failure.and_then(|ended| ended.error.as_ref()).is_some_and(|error| error.code() == PARKED);
    turn.started.origin == Origin::Inbox && failure.is_some() && turn.failures < 2 && !parked
}

/// When the last turn can go on without being asked to. Calls run in order, so only the next one's approval matters.
fn continues_at(state: &SessionState, now: Timestamp) -> Option<Timestamp> {
    let turn = own_turn(state)?;
    match turn.status() {
        None | Some(TurnStatus::Interrupted) => Some(now),
        Some(TurnStatus::Suspended) => {
            let next = state.open_calls().next().and_then(|call| state.approval_of(call));
            let pending = next.filter(|approval| approval.status == ApprovalStatus::Pending);
            Some(pending.map_or(now, |approval| approval.request.expires_at))
        }
        Some(TurnStatus::Completed | TurnStatus::Partial | TurnStatus::Failed | TurnStatus::Cancelled) => {
            is_owed_a_retry(turn).then_some(now)
        }
    }
}

/// When a worker should look at a session that nobody holds.
pub(crate) fn wake_at(state: &SessionState, now: Timestamp) -> Option<Timestamp> {
    if let Some(turn) = own_turn(state).filter(|turn| turn.waits_out_outage()) {
        let seconds = 2_u64.saturating_pow(turn.outages.saturating_sub(1));
        return Some(now + Duration::from_secs(seconds).min(MAX_OUTAGE_PAUSE));
    }
    continues_at(state, now).or_else(|| (!state.inbox().is_empty()).then_some(now))
}

/// Refuses a message that a provider would refuse, since once stored it would be sent with every later request.
fn check_message(parts: &Parts) -> Result<()> {
    let images = parts.images().count();
    if images > Image::max_per_message() {
        let message =
            format!("the message has {images} images and the limit is {}; send fewer", Image::max_per_message());
        return Err(Error::new("image.too_many", message));
    }
    if parts.iter().any(|part| !matches!(part, Part::Text(_) | Part::Image(_))) {
        return Err(Error::new("input.invalid_part", "a user's message can hold only text and images"));
    }
    if images == 0 && parts.text().trim().is_empty() {
        return Err(Error::new("input.empty", "the message is empty; give it some text or an image"));
    }
    Ok(())
}
