//! Which turn, if any, a caller gets.

use std::sync::Arc;

use keelwork_core::event::{EventBody, Origin, TurnResumed, TurnStarted, TurnStatus};
use keelwork_core::message::{ToolCall, UserMessage};
use keelwork_core::sessions::{Input, NewTurn, Start};
use keelwork_core::state::TurnState;
use keelwork_core::{
    CallId, Digest, Error, Principal, Result, Role, SessionKey, Timestamp, TurnNumber, json, turn::Ending,
};
use serde_json::json;

use super::{Draft, PARKED, check_message, close, continues_at, own_turn, standing, unfinished_turn};
use crate::lease::{Holding, busy};

/// What the rules need to know besides the state.
pub(crate) struct Situation<'a> {
    pub(crate) session: &'a SessionKey,
    pub(crate) holding: Holding,
    pub(crate) now: Timestamp,
    /// When a worker was told to look again.
    pub(crate) wake_at: Option<Timestamp>,
    pub(crate) max_crashes: u32,
}

/// What to do once the draft is committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    /// Hold the last turn.
    Take,
    /// Give this turn's outcome.
    Report(TurnNumber),
    /// Wait for the holder, which is running this turn for us.
    Attach(TurnNumber),
    /// Wait for the holder, which is stopping, and ask again.
    Wait,
    Idle,
}

pub(crate) fn plan(draft: &mut Draft<'_>, start: &Start, role: Role, at: &Situation<'_>) -> Result<Plan> {
    match start {
        Start::New(turn) => new_turn(draft, turn, at),
        Start::Resume => resume(draft, role, at),
        Start::Follow(number) => follow(draft, *number, at),
        Start::Due => due(draft, at),
    }
}

fn new_turn(draft: &mut Draft<'_>, turn: &NewTurn, at: &Situation<'_>) -> Result<Plan> {
    let input_hash = turn.key.as_ref().map(|_| hash(&turn.input));
    if let Some((key, first)) = turn.key.as_ref().and_then(|key| Some((key, draft.state().keyed_turn(key)?))) {
        if first.started.input_hash != input_hash {
            let message = format!("the key `{key}` began turn {} with other input; use a new key", first.number);
            return Err(Error::new("turn.key_conflict", message));
        }
        return follow(draft, first.number, at);
    }
    let (origin, input) = match &turn.input {
        Input::Message(parts) => {
            check_message(parts)?;
            let mut message = UserMessage::new(parts.clone());
            message.untrusted = turn.untrusted;
            (Origin::User, EventBody::UserMessage(message))
        }
        Input::Call(call) => {
            let mut call: ToolCall = call.clone();
            call.id = host_call_id(draft);
            (Origin::Host, EventBody::ToolRequested(call.into()))
        }
    };
    if at.holding != Holding::Free {
        return if is_stopping(draft, at) { Ok(Plan::Wait) } else { Err(busy(at.session)) };
    }
    close::recover(draft)?;
    // A user's message says that the conversation has moved on. A host's call says no such thing.
    let is_wanted =
        |turn: &TurnState| turn.started.origin != Origin::Host || turn.status() == Some(TurnStatus::Suspended);
    if origin == Origin::Host && unfinished_turn(draft.state()).is_some_and(is_wanted) {
        let message =
            format!("session `{}` has an unfinished turn; decide its approval, resume it or cancel it", at.session.id);
        return Err(Error::new("turn.unfinished", message));
    }
    let mut started = TurnStarted::new(turn.principal.clone().unwrap_or_else(|| Principal::owner(&at.session.owner)));
    standing::check_approvals(started.principal.role, draft.state(), at.now)?;
    (started.key, started.input_hash, started.origin) = (turn.key.clone(), input_hash, origin);
    (started.grants, started.settings) = (turn.grants.clone(), turn.settings.clone());
    open(draft, started, input)
}

fn resume(draft: &mut Draft<'_>, role: Role, at: &Situation<'_>) -> Result<Plan> {
    let Some(turn) = own_turn(draft.state()) else {
        let message = format!("session `{}` has no turn of its own to resume; send it a message", at.session.id);
        return Err(Error::new("turn.nothing_to_resume", message));
    };
    standing::check(role, turn, "resume it")?;
    let number = turn.number;
    if at.holding != Holding::Free {
        return Ok(if is_stopping(draft, at) { Plan::Wait } else { Plan::Attach(number) });
    }
    close::recover(draft)?;
    match draft.state().last_turn().and_then(|turn| turn.status()) {
        Some(TurnStatus::Interrupted | TurnStatus::Cancelled | TurnStatus::Failed) => reopen(draft, number),
        None | Some(TurnStatus::Completed | TurnStatus::Partial | TurnStatus::Suspended) => follow(draft, number, at),
    }
}

fn follow(draft: &mut Draft<'_>, number: TurnNumber, at: &Situation<'_>) -> Result<Plan> {
    if draft.state().turn(number).is_none() {
        return Err(Error::new("turn.not_found", format!("session `{}` has no turn {number}", at.session.id)));
    }
    if own_turn(draft.state()).is_none_or(|last| last.number != number) {
        return Ok(Plan::Report(number));
    }
    if at.holding != Holding::Free {
        return Ok(Plan::Attach(number));
    }
    Ok(carry_on(draft, at)?.unwrap_or(Plan::Report(number)))
}

fn due(draft: &mut Draft<'_>, at: &Situation<'_>) -> Result<Plan> {
    let backs_off = own_turn(draft.state()).is_some_and(TurnState::waits_out_outage) && at.wake_at > Some(at.now);
    if at.holding != Holding::Free || backs_off {
        return Ok(Plan::Idle);
    }
    if let Some(plan) = carry_on(draft, at)? {
        return Ok(plan);
    }
    let suspended = continues_at(draft.state(), at.now).is_some();
    let Some(entry) = draft.state().inbox().first().filter(|_| !suspended) else { return Ok(Plan::Idle) };
    let mut started = TurnStarted::new(entry.principal.clone());
    (started.origin, started.grants, started.settings) = (Origin::Inbox, entry.grants.clone(), entry.settings.clone());
    let mut message = UserMessage::new(entry.parts.clone());
    message.entry = Some(entry.entry.clone());
    open(draft, started, EventBody::UserMessage(message))
}

/// Resumes the last turn if it can go on without being asked to.
fn carry_on(draft: &mut Draft<'_>, at: &Situation<'_>) -> Result<Option<Plan>> {
    close::recover(draft)?;
    let ready = continues_at(draft.state(), at.now).is_some_and(|from| from <= at.now);
    let Some(turn) = own_turn(draft.state()).filter(|_| ready) else { return Ok(None) };
    let (number, crashes) = (turn.number, turn.crashes);
    if crashes < at.max_crashes {
        return reopen(draft, number).map(Some);
    }
    let message = format!(
        "turn {number} of session `{}` lost its process {crashes} times in a row, so it is no longer resumed \
         unasked; find what kills the process, then resume the turn or send a new message",
        at.session.id
    );
    close::end(draft, Ending::Failed(Error::new(PARKED, message)))?;
    Ok(Some(Plan::Report(number)))
}

fn is_stopping(draft: &Draft<'_>, at: &Situation<'_>) -> bool {
    let asked = draft.state().last_turn().is_some_and(|turn| turn.cancel_requested);
    asked || matches!(at.holding, Holding::Held { stopping: true, .. })
}

fn next_number(draft: &Draft<'_>) -> TurnNumber {
    draft.state().last_turn().map_or(TurnNumber::FIRST, |last| last.number.next())
}

/// The turn's number makes it unique, unless a fork remembers a call from a left-out turn of that number.
fn host_call_id(draft: &Draft<'_>) -> CallId {
    let mut id = CallId::from(format!("host_{}", next_number(draft)));
    while draft.state().has_call(&id) {
        id = format!("{id}_again").into();
    }
    id
}

fn open(draft: &mut Draft<'_>, started: TurnStarted, input: EventBody) -> Result<Plan> {
    close::supersede(draft)?;
    let number = Some(next_number(draft));
    draft.push(number, EventBody::TurnStarted(Arc::new(started)))?;
    draft.push(number, input)?;
    Ok(Plan::Take)
}

fn reopen(draft: &mut Draft<'_>, number: TurnNumber) -> Result<Plan> {
    draft.push(Some(number), EventBody::TurnResumed(TurnResumed::default())).map(|()| Plan::Take)
}

fn hash(input: &Input) -> Digest {
    json::digest(match input {
        Input::Message(parts) => json!({ "parts": parts }),
        Input::Call(call) => json!({ "tool": call.name, "arguments": call.arguments }),
    })
}
