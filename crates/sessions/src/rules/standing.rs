//! A turn works with the authority that it began with, so a lesser role may not direct it.

use keelwork_core::state::{ApprovalStatus, SessionState, TurnState};
use keelwork_core::{Error, Result, Role, Timestamp};

use super::unfinished_turn;

/// `turn.forbidden` if `turn` is a greater role's than `role`. `action` completes "you cannot".
pub(crate) fn check(role: Role, turn: &TurnState, action: &str) -> Result<()> {
    check_role(role, turn.started.principal.role, action)
}

/// As [`check`], for a turn that was started with the role `needed`.
pub(crate) fn check_role(role: Role, needed: Role, action: &str) -> Result<()> {
    if role < needed {
        let message =
            format!("this turn was started with the role {needed}, and your role is {role}, so you cannot {action}");
        return Err(Error::new("turn.forbidden", message));
    }
    Ok(())
}

/// Refuses to void an approval that a greater role's turn can still use. Approvals expire, so this locks nobody out for
/// ever, as shielding each turn that could be resumed would.
pub(crate) fn check_approvals(role: Role, state: &SessionState, now: Timestamp) -> Result<()> {
    let mut unused = state.open_calls().filter(|call| call.dispatch.is_none()).filter_map(|it| state.approval_of(it));
    let usable = unused.find(|approval| approval.status != ApprovalStatus::Denied && !approval.is_expired(now));
    let Some((turn, approval)) = unfinished_turn(state).zip(usable) else { return Ok(()) };
    let until = approval.request.expires_at;
    check(
        role,
        turn,
        &format!("end it while it waits on an approval; try again once that is decided, or after {until}"),
    )
}
