//! Withdrawing turns, so that a new one takes their place.

use std::collections::HashSet;
use std::sync::Arc;

use keelwork_core::event::{EventBody, TurnsWithdrawn};
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{CallId, Error, Result, Role, SessionKey, TurnNumber, sessions::Redo};

use super::{Draft, begin::no_turn, close, standing};
use crate::left_out::LeftOut;

/// The turn `from`, if `role` may redo it.
pub(super) fn check<'a>(
    state: &'a SessionState,
    from: TurnNumber,
    role: Role,
    session: &SessionKey,
) -> Result<&'a TurnState> {
    let first = state.turn(from).ok_or_else(|| no_turn(session, from))?;
    let turn = format!("turn {from} of session `{}`", session.id);
    if first.is_withdrawn {
        return Err(Error::new(
            "turn.withdrawn",
            format!("{turn} was already withdrawn by a redo; redo the turn that replaced it"),
        ));
    }
    if first.message.is_none() {
        let message = format!("{turn} did not begin with a person's message; redo an earlier turn, or send a message");
        return Err(Error::new("turn.not_redoable", message));
    }
    standing_turns(state, from).try_for_each(|turn| standing::check(role, turn, "withdraw it"))?;
    Ok(first)
}

/// Ends all that the turns of `redo` still wait for, and gives the events with which the new turn withdraws them.
/// `left_out` are their calls before this draft.
pub(super) fn withdraw(
    draft: &mut Draft<'_>,
    redo: Redo,
    mut left_out: LeftOut,
    session: &SessionKey,
) -> Result<Vec<EventBody>> {
    if let Some(open) = draft.state().waiting_calls().find(|call| call.turn() >= redo.turn && !redo.force) {
        return Err(in_doubt(&open.call.name, &open.call.id, session));
    }
    let turns: Vec<_> = standing_turns(draft.state(), redo.turn).map(|turn| turn.number).collect();
    for number in turns {
        close::give_up(draft, number)?;
    }
    let state = draft.state();
    for staged in &draft.events {
        left_out.observe(&staged.body, state);
    }
    let known: HashSet<_> = state.remembered_calls().iter().map(|remembered| &remembered.call).collect();
    let mut events = Vec::new();
    for mut call in left_out.calls.into_iter().filter(|call| !known.contains(&call.call)) {
        if call.unknown && !redo.force {
            return Err(in_doubt(&call.tool, &call.call, session));
        }
        call.withdrawn = true;
        events.push(EventBody::ToolRemembered(Arc::new(call)));
    }
    events.push(EventBody::TurnsWithdrawn(TurnsWithdrawn::new(redo.turn)));
    Ok(events)
}

/// The turns from `from` on that are not yet withdrawn, latest first.
fn standing_turns(state: &SessionState, from: TurnNumber) -> impl Iterator<Item = &TurnState> {
    state.turns().rev().take_while(move |turn| turn.number >= from).filter(|turn| !turn.is_withdrawn)
}

fn in_doubt(tool: &str, call: &CallId, session: &SessionKey) -> Error {
    let message = format!(
        "the outcome of the `{tool}` call {call} in session `{}` is pending or unknown, and the redo would withdraw its \
         turn; cancel or settle the call first, or force the redo",
        session.id
    );
    Error::new("session.unknown_calls", message)
}
