//! A turn works with the authority that it began with, so a lesser role may not direct it.

use keelwork_core::event::TurnStatus;
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Error, Result, Role};

/// `turn.forbidden`, with the `remedy`, if `turn` is a greater role's than `role`.
pub(crate) fn check(role: Role, turn: Option<&TurnState>, remedy: &str) -> Result<()> {
    if turn.is_some_and(|turn| role < turn.started.principal.role) {
        return Err(Error::new("turn.forbidden", format!("the turn is a greater role's; {remedy}")));
    }
    Ok(())
}

/// The last turn, if it is running or can go on.
pub(crate) fn resumable(state: &SessionState) -> Option<&TurnState> {
    let is_over = |turn: &TurnState| matches!(turn.status(), Some(TurnStatus::Completed | TurnStatus::Partial));
    state.last_turn().filter(|turn| !turn.inherited && !is_over(turn))
}
