//! Which turn, if any, a caller gets.

use std::sync::Arc;

use keelwork_core::event::{EventBody, Origin, TurnResumed, TurnStarted, TurnStatus};
use keelwork_core::message::{ToolCall, UserMessage};
use keelwork_core::sessions::{Input, NewTurn, Start};
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{CallId, Digest, Error, Principal, Result, Role, SessionKey, Timestamp, TurnNumber, json};
use serde_json::json;

use super::queue::Caller;
use super::{
    Draft, can_answer_inbox, check_message, close, continues_at, inbox, live_turns, own_turn, queue, redo, standing,
    unfinished_turn, waits,
};
use crate::lease::{Holding, busy};
use crate::left_out::LeftOut;

/// What the rules need to know besides the state.
pub(crate) struct Situation<'a> {
    pub(crate) session: &'a SessionKey,
    pub(crate) holding: Holding,
    pub(crate) now: Timestamp,
    pub(crate) max_crashes: u32,
}

/// What to do once the draft is committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    /// Hold the turn that is now open.
    Take,
    /// Give this turn's outcome.
    Report(TurnNumber),
    /// Wait for the holder, which is running this turn for us.
    Attach(TurnNumber),
    /// Wait for the holder, which is stopping or only continues a pending call, and ask again.
    Wait,
    Idle,
}

/// `left_out` are the calls of the turns that `start` would withdraw.
pub(crate) fn plan(
    draft: &mut Draft<'_>,
    start: &Start,
    role: Role,
    agent: &Caller<'_>,
    left_out: LeftOut,
    at: &Situation<'_>,
) -> Result<Plan> {
    match start {
        Start::New(turn) => new_turn(draft, turn, agent, left_out, at),
        Start::Resume => resume(draft, role, at),
        Start::Follow(number) => follow(draft, *number, at),
        Start::Due => due(draft, agent, at),
    }
}

fn new_turn(
    draft: &mut Draft<'_>,
    turn: &NewTurn,
    agent: &Caller<'_>,
    left_out: LeftOut,
    at: &Situation<'_>,
) -> Result<Plan> {
    let input_hash = turn.key.as_ref().map(|_| hash(turn));
    if let Some((key, first)) = turn.key.as_ref().and_then(|key| Some((key, draft.state().keyed_turn(key)?))) {
        if first.started.input_hash != input_hash {
            let message = format!(
                "the idempotency key `{key}` was already used for turn {} with different input; use a new key",
                first.number
            );
            return Err(Error::new("turn.key_conflict", message));
        }
        let number = first.number;
        if at.holding == Holding::Free
            && own_turn(draft.state()).is_some_and(|last| last.number == number && may_pass_next_time(last))
        {
            // An earlier turn's pending call may have lost its holder since.
            close::recover(draft)?;
            return reopen(draft, number);
        }
        return follow(draft, number, at);
    }
    let principal = turn.principal.clone().unwrap_or_else(|| Principal::owner(&at.session.owner));
    let redone =
        turn.redo.map(|asked| redo::check(draft.state(), asked.turn, principal.role, at.session)).transpose()?;
    let named_agent = redone.map_or(draft.state().agent(), |first| first.started.settings.agent.as_ref()).cloned();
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
        return if is_letting_go(draft, at) { Ok(Plan::Wait) } else { Err(busy(at.session)) };
    }
    close::recover(draft)?;
    // A user's message says that the conversation has moved on. A host's call says no such thing.
    let is_wanted =
        |turn: &TurnState| turn.started.origin != Origin::Host || turn.status() == Some(TurnStatus::Suspended);
    if origin == Origin::Host && unfinished_turn(draft.state()).is_some_and(is_wanted) {
        let message = format!(
            "session `{}` has an unfinished turn; answer what the turn is waiting for, resume it or cancel it",
            at.session.id
        );
        return Err(Error::new("turn.unfinished", message));
    }
    let mut started = TurnStarted::new(principal);
    standing::check_waits(started.principal.role, draft.state(), at.now)?;
    started.key = turn.key.clone();
    started.input_hash = input_hash;
    started.origin = origin;
    started.grants = turn.grants.clone();
    started.settings = turn.settings.clone();
    if started.settings.agent.is_none() && !turn.returns_to_root {
        started.settings.agent = named_agent;
    }
    started.agent = Some(agent.name.clone());
    started.depth = turn.depth;
    let withdrawal = turn.redo.map(|asked| redo::withdraw(draft, asked, left_out, at.session)).transpose()?;
    open(draft, started, withdrawal.into_iter().flatten().chain([input]))
}

fn resume(draft: &mut Draft<'_>, role: Role, at: &Situation<'_>) -> Result<Plan> {
    let Some(turn) = own_turn(draft.state()) else {
        let message = format!("session `{}` has no turn of its own to resume; send it a message", at.session.id);
        return Err(Error::new("turn.nothing_to_resume", message));
    };
    standing::check(role, turn, "resume it")?;
    let number = turn.number;
    if at.holding != Holding::Free {
        return Ok(if is_letting_go(draft, at) { Plan::Wait } else { Plan::Attach(number) });
    }
    close::recover(draft)?;
    let Some(turn) = draft.state().last_turn() else { return Ok(Plan::Idle) };
    match turn.status() {
        Some(TurnStatus::Interrupted | TurnStatus::Cancelled | TurnStatus::Failed) => reopen(draft, number),
        Some(TurnStatus::Suspended) if turn.retry().is_some() => reopen(draft, number),
        None | Some(TurnStatus::Completed | TurnStatus::Partial | TurnStatus::Suspended) => follow(draft, number, at),
    }
}

fn follow(draft: &mut Draft<'_>, number: TurnNumber, at: &Situation<'_>) -> Result<Plan> {
    if draft.state().turn(number).is_none() {
        return Err(no_turn(at.session, number));
    }
    let state = draft.state();
    let is_last = own_turn(state).is_some_and(|last| last.number == number);
    let is_open = state.open_turn().is_some_and(|open| open.number == number);
    if !is_last && !is_open && state.calls_of(number).next().is_none() {
        return Ok(Plan::Report(number));
    }
    if at.holding != Holding::Free {
        let is_over = !is_open && !live_turns(state).any(|turn| turn.number == number);
        return Ok(if is_over { Plan::Report(number) } else { Plan::Attach(number) });
    }
    catch_up(draft, at)?;
    // A caller who asks for an interrupted turn need not sit out its back-off.
    let goes_on =
        |turn: &TurnState| turn.status() == Some(TurnStatus::Interrupted) || is_ready(draft.state(), turn, at);
    if live_turns(draft.state()).any(|turn| turn.number == number && goes_on(turn)) {
        return carry_on(draft, number, at);
    }
    Ok(Plan::Report(number))
}

fn due(draft: &mut Draft<'_>, agent: &Caller<'_>, at: &Situation<'_>) -> Result<Plan> {
    let is_ours = |turn: &TurnState| queue::may_continue(agent, turn);
    if at.holding != Holding::Free || !draft.state().open_turn().is_none_or(is_ours) {
        return Ok(Plan::Idle);
    }
    catch_up(draft, at)?;
    let state = draft.state();
    let ready = live_turns(state).find(|turn| is_ours(turn) && is_ready(state, turn, at)).map(|turn| turn.number);
    if let Some(number) = ready {
        return carry_on(draft, number, at);
    }
    let Some(entry) =
        state.inbox().first().filter(|entry| can_answer_inbox(state) && queue::may_answer(agent, entry, state))
    else {
        return Ok(Plan::Idle);
    };
    let inbox::Opening { mut started, message, spent } = inbox::opening(state, entry)?;
    started.agent = Some(agent.name.clone());
    let plan = open(draft, started, [message])?;
    let number = draft.state().last_turn().map(|turn| turn.number);
    spent.map_or(Ok(()), |spent| draft.push(number, spent)).map(|()| plan)
}

/// Stores what has happened while nobody held the session: a holder that vanished, and waits that are over.
fn catch_up(draft: &mut Draft<'_>, at: &Situation<'_>) -> Result<()> {
    close::recover(draft)?;
    waits::end_those_due(draft, at.now)
}

fn is_ready(state: &SessionState, turn: &TurnState, at: &Situation<'_>) -> bool {
    continues_at(state, turn, at.now).is_some_and(|from| from <= at.now)
}

/// Whether `turn` failed for a reason that a repeat of its key may not meet.
fn may_pass_next_time(turn: &TurnState) -> bool {
    let failure = turn.ended.as_ref().filter(|ended| ended.outcome == TurnStatus::Failed);
    failure.and_then(|ended| ended.error.as_ref()).is_some_and(Error::is_retryable)
}

/// Resumes a turn unasked, unless it keeps killing its process.
fn carry_on(draft: &mut Draft<'_>, number: TurnNumber, at: &Situation<'_>) -> Result<Plan> {
    let crashes = draft.state().turn(number).map_or(0, |turn| turn.crashes);
    if crashes < at.max_crashes {
        return reopen(draft, number);
    }
    let message = format!(
        "turn {number} of session `{}` lost its process {crashes} times in a row, so it is no longer resumed \
         automatically; find what kills the process, then resume the turn or send a new message",
        at.session.id
    );
    close::fail(draft, number, Error::new("session.parked", message))?;
    Ok(Plan::Report(number))
}

/// Whether the holder will soon let go: it was told to stop, or it runs one stretch of a pending call.
fn is_letting_go(draft: &Draft<'_>, at: &Situation<'_>) -> bool {
    let will = draft.state().open_turn().is_some_and(|turn| turn.cancel_requested || turn.is_overtaken);
    will || matches!(at.holding, Holding::Held { stopping: true, .. })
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

fn open(draft: &mut Draft<'_>, started: TurnStarted, events: impl IntoIterator<Item = EventBody>) -> Result<Plan> {
    close::supersede(draft)?;
    let number = Some(next_number(draft));
    draft.push(number, EventBody::TurnStarted(Arc::new(started)))?;
    events.into_iter().try_for_each(|event| draft.push(number, event))?;
    Ok(Plan::Take)
}

fn reopen(draft: &mut Draft<'_>, number: TurnNumber) -> Result<Plan> {
    draft.push(Some(number), EventBody::TurnResumed(TurnResumed::default())).map(|()| Plan::Take)
}

pub(super) fn no_turn(session: &SessionKey, number: TurnNumber) -> Error {
    Error::new("turn.not_found", format!("session `{}` has no turn {number}", session.id))
}

fn hash(turn: &NewTurn) -> Digest {
    let mut input = match &turn.input {
        Input::Message(parts) => json!({ "parts": parts.map_media(keelwork_core::message::Media::without_size) }),
        Input::Call(call) => json!({ "tool": call.name, "arguments": call.arguments }),
    };
    if let Some(redo) = turn.redo {
        input["redo"] = redo.turn.0.into();
    }
    json::digest(input)
}
