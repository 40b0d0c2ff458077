//! The engine's labels, which format 1 did not have.

use keelwork_core::log::{Commit, Head, SessionLog};
use keelwork_core::state::SessionState;
use keelwork_core::{Result, label};

use super::tasks;
use crate::journal;

pub(super) async fn plan(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let mut commit = Commit::on(head);
    commit.labels = label::derive(&fold(log, head).await?, &head.header.labels);
    tasks::plan_session(log, head, &mut commit).await?;
    Ok(commit.labels.is_some().then_some(commit))
}

/// The state at `head`.
pub(super) async fn fold(log: &dyn SessionLog, head: &Head) -> Result<SessionState> {
    let mut state = SessionState::default();
    journal::replay(log, head, |_, event| state.apply(event.turn, &event.body)).await?;
    Ok(state)
}
