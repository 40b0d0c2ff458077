//! A turn works with the authority that it began with, so a lesser role may not direct it.

use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Error, Principal, Result, Role, Timestamp};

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

/// Refuses, with `code`, anyone but a second person of the role `approver`. `action` completes "you cannot".
pub(crate) fn check_second_person(
    who: &Principal,
    approver: Role,
    requester: &str,
    code: &'static str,
    action: &str,
) -> Result<()> {
    let cause = if *who.id == *requester {
        "you began the turn".to_owned()
    } else if who.role < approver {
        format!("your role is {}", who.role)
    } else {
        return Ok(());
    };
    let message = format!("this needs a second person with the role {approver}, and {cause}, so you cannot {action}");
    Err(Error::new(code, message))
}

/// Refuses to cancel a wait, or an unused approval, of a greater role's turn. Those expire, so this locks nobody out for
/// ever, as shielding each turn that could be resumed would.
pub(crate) fn check_waits(role: Role, state: &SessionState, now: Timestamp) -> Result<()> {
    let Some(turn) = unfinished_turn(state) else { return Ok(()) };
    let going_on: Vec<_> = state.calls_that_outlast().map(|call| &call.call.id).collect();
    let deadlines = state.open_calls().filter(|call| !going_on.contains(&&call.call.id)).filter_map(|call| {
        let unused = state.approval_of(call).filter(|approval| call.dispatch.is_none() && approval.is_usable());
        unused.map(|approval| approval.request.expires_at).or_else(|| state.open_wait(call)?.wait.expires_at)
    });
    let Some(until) = deadlines.filter(|deadline| now < *deadline).max() else { return Ok(()) };
    check(
        role,
        turn,
        &format!(
            "end the turn while it waits for an approval or an answer; try again once that is given, or after {until}"
        ),
    )
}
