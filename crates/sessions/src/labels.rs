//! What counts as activity, and a host's changes to a session's title and labels.

use keelwork_core::event::EventBody;
use keelwork_core::log::{Commit, Head};
use keelwork_core::{Result, SessionKey, label, sessions::Relabel};
use keelwork_durable::retry::{Conflicts, Settled};

use crate::change::{Shared, read_only};
use crate::lease::Document;

/// Whether a commit that holds `event` moves its session to the top of the recent ones.
pub(crate) fn is_activity(event: &EventBody) -> bool {
    matches!(
        event,
        EventBody::TurnStarted(_) | EventBody::TurnResumed(_) | EventBody::TurnEnded(_) | EventBody::InboxDelivered(_)
    )
}

/// A turn's holder meets this commit as a conflict, and takes the new labels from the head that it then reads.
pub(crate) async fn relabel(shared: &Shared, session: &SessionKey, change: &Relabel) -> Result<Head> {
    let mut conflicts = Conflicts::default();
    loop {
        let (mut head, derived) = if change.rebuild {
            let (head, folded) = shared.load(&shared.slots.slot(session)).await?;
            if let Some(kind) = folded.state.unreadable(&shared.options.known_events) {
                return Err(read_only(session, kind));
            }
            let derived = label::derive(&folded.state, &head.header.labels);
            (head, derived)
        } else {
            (shared.store.head(session).await?, None)
        };
        let labels = change.apply(derived.as_ref().unwrap_or(&head.header.labels))?;
        if labels == head.header.labels {
            return Ok(head);
        }
        Document::of(&head).unwrap_or_default().check_not_being_removed(&head)?;
        let mut commit = Commit::on(&head);
        commit.labels = Some(labels.clone());
        if let Settled::Committed(receipt) = shared.store.commit(&commit, shared.give_up_at()).await? {
            head.header.labels = labels;
            head.revision = receipt.revision;
            head.updated_at = receipt.at;
            head.now = receipt.at;
            return Ok(head);
        }
        conflicts.lost(session).await?;
    }
}
