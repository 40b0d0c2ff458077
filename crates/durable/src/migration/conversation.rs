//! The engine's labels, which format 1 did not have.

use keelwork_core::event::Event;
use keelwork_core::log::{Commit, Head, SessionLog};
use keelwork_core::state::SessionState;
use keelwork_core::{Result, Seq, label};

use super::stored;

pub(super) async fn plan(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let Some(labels) = label::derive(&fold(log, head).await?, &head.header.labels) else { return Ok(None) };
    let mut commit = Commit::on(head);
    commit.labels = Some(labels);
    Ok(Some(commit))
}

/// The state at `head`, or at a later revision, on which a commit on `head` cannot apply.
pub(super) async fn fold(log: &dyn SessionLog, head: &Head) -> Result<SessionState> {
    let mut state = SessionState::default();
    let mut read = Seq(0);
    while read < head.last_seq {
        for record in stored::records_after(log, head, read).await? {
            read = record.seq;
            let event = Event::decode(&head.header.key.id, &record)?;
            state.apply(event.turn, &event.body);
        }
    }
    Ok(state)
}
