//! The rules between a call and the child session that it delegated to.

use std::sync::Arc;

use keelwork_core::event::{Delegated, WaitEnd, WaitKind};
use keelwork_core::state::SessionState;
use keelwork_core::{Result, Timestamp};

use super::{Draft, unfinished_turn, waits, wake_at};

/// Whether the turn of a child with this `state` is unfinished, and cannot go on yet.
pub(crate) fn is_held_up(state: &SessionState, now: Timestamp) -> bool {
    unfinished_turn(state).is_some() && wake_at(state, now).is_none_or(|at| at > now)
}

/// Whether the session owes a child its cancellation, or has not stored that child's final report.
pub(crate) fn has_abandoned_child(state: &SessionState) -> bool {
    state.open_delegations().any(|delegation| {
        let is_stopping = state.turn(delegation.turn).is_some_and(|turn| turn.cancel_requested && turn.ended.is_none());
        is_stopping || state.unfinished_call(&delegation.started.call).is_none()
    })
}

/// Ends the wait of the call that `delegated`, if it has one, so that the call looks at its child again.
pub(crate) fn end_wait(draft: &mut Draft<'_>, delegated: &Delegated) -> Result<()> {
    let state = draft.state();
    let open = state.unfinished_call(&delegated.call).and_then(|call| state.open_wait(call));
    let Some(wait) = open.filter(|open| matches!(open.wait.kind, WaitKind::Agent { .. })).cloned() else {
        return Ok(());
    };
    waits::end(draft, &wait, WaitEnd::Answered { value: Arc::default(), by: delegated.agent.clone() })
}
