//! Sessions that hold a delegated turn, and their parents.
//!
//! A child's turn runs only inside its parent's call, under the parent's lease. While the child waits, so does the call.
//! No commit spans the two, so each side stores what it owes and stays due until [`sync`] has paid it:
//!
//! | Stored | Owed |
//! | --- | --- |
//! | The child can go on, or has ended | The end of the parent's `agent` wait |
//! | The parent's call has ended, or was cancelled | The child's cancellation, and then its final report |

mod lineage;
mod requests;
mod shown;
mod sync;

use keelwork_core::state::SessionState;
use keelwork_core::{Error, Result, SessionKey};

pub(crate) use shown::has_work_below;

/// Whether a request to this session may concern another.
fn takes_part(state: &SessionState) -> bool {
    state.is_delegated() || state.delegations().next().is_some()
}

/// Whether `error` says that a child will never run again, so that its parent must go on without it.
fn is_lost(error: &Error) -> bool {
    matches!(error.code(), "session.not_found" | "session.read_only" | "store.corrupt")
}

/// `None` if `result` is of a child that [is lost](is_lost).
fn unless_lost<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_lost(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// The error for a message, or a turn of its own, in the delegated `session`.
pub(crate) fn belongs_to_parent(session: &SessionKey) -> Error {
    let message = format!(
        "session `{}` holds a delegated turn, which only its parent can run; send this to the root session",
        session.id
    );
    Error::new("turn.delegated", message)
}
