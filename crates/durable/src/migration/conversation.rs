//! The engine's labels, which format 1 did not have.

use keelwork_core::event::Event;
use keelwork_core::log::{Commit, Head, Read, SessionLog};
use keelwork_core::state::SessionState;
use keelwork_core::{Error, Result, Seq, label};

use crate::retry;

pub(super) async fn plan(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let Some(labels) = label::derive(&fold(log, head).await?, &head.header.labels) else { return Ok(None) };
    let mut commit = Commit::on(head);
    commit.labels = Some(labels);
    Ok(Some(commit))
}

/// The state at `head`, or at a later revision, on which a commit on `head` cannot apply.
async fn fold(log: &dyn SessionLog, head: &Head) -> Result<SessionState> {
    let session = &head.header.key;
    let mut state = SessionState::default();
    let mut read = Read::new(session.clone(), Seq(0));
    read.incarnation = Some(head.header.incarnation);
    while read.after < head.last_seq {
        let records = retry::call(retry::deadline(), || log.read(read.clone())).await?;
        let Some(last) = records.last().filter(|last| last.seq.0 == read.after.0 + records.len() as u64) else {
            let message = format!("session `{}` lacks an event; restore it from a backup", session.id);
            return Err(Error::new("store.corrupt", message));
        };
        read.after = last.seq;
        for record in &records {
            let event = Event::decode(&session.id, record)?;
            state.apply(event.turn, &event.body);
        }
    }
    Ok(state)
}
