//! What an operator does with an agent's sessions: finding, labelling, watching, exporting and erasing them.

use keelwork_core::log::{AllOwners, Head, List, Owners, Page};
use keelwork_core::plugin::Ports;
use keelwork_core::sessions::{
    EraseOwner, Export, ExportStream, ListPending, Observations, PendingPage, Prune, Pruned, Relabel, SessionSummary,
};
use keelwork_core::{Owner, Result};
use keelwork_support::redaction::redact;

use crate::{Agent, Session};

impl Agent {
    /// A page of one owner's sessions, by id or by last activity, and by status or label. It reads no journal.
    ///
    /// With one filter, a page costs the same however many sessions there are. With more, the store searches by the
    /// first, so put the rarest first.
    ///
    /// Activity is a turn's start, resumption or end, or a delivered message. The status is `running`, or the last
    /// turn's outcome. A turn whose process died is `running` until another process takes it over.
    pub async fn sessions(&self, list: List) -> Result<Page<SessionSummary>> {
        Ok(self.list(list).await?.map(|head| SessionSummary::from(&head)))
    }

    /// As [`sessions`](Self::sessions), across owners. Show it to operators only.
    pub async fn sessions_of_all_owners(&self, list: List<AllOwners>) -> Result<Page<SessionSummary>> {
        Ok(self.steps().sessions().list_all_owners(list).await?.map(|head| SessionSummary::from(&head)))
    }

    /// As [`sessions`](Self::sessions), but each as the store has it.
    pub async fn list(&self, list: List) -> Result<Page<Head>> {
        self.steps().sessions().list(list).await
    }

    /// A page of the owners who have anything stored, in order of name.
    pub async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        self.steps().sessions().owners(owners).await
    }

    /// A page of what needs attention: approvals, unknown calls and overdue queues, each with its session.
    ///
    /// A page covers up to 100 sessions, and reads only their journals. An overdue queue is on the first page, with the
    /// session that has waited longest. One owner's list shows it only if one of the queue's 100 longest waits is
    /// theirs.
    ///
    /// A call that a crash cut off is `unknown` once its turn has been taken over. Until then, its session is overdue
    /// work. A durable or idempotent call that a failed or parked turn left half done is `unknown` too: resume the turn
    /// to finish the call, or settle the call to end it.
    pub async fn pending(&self, list: ListPending) -> Result<PendingPage> {
        self.steps().sessions().pending(list).await
    }

    /// Follows the events of all that this agent does, in every session of every owner, from now on.
    ///
    /// It never slows a turn. A subscriber that falls behind loses the oldest events, and is told how many. The stream
    /// ends once the agent and all its clones are dropped.
    ///
    /// A subscriber may fall 4,096 events behind. For a record with no gaps, read each session's events by `seq`.
    pub fn subscribe(&self) -> Observations {
        self.steps().sessions().subscribe_all()
    }

    /// All that is stored for `owner`: sessions with their labels, events, blobs and plugins' documents.
    pub fn export_owner(&self, owner: &Owner) -> ExportStream {
        self.steps().sessions().export(Export::Owner(owner.clone()))
    }

    /// Removes all that is stored for `owner`, and runs the [removal hooks](keelwork_core::hook::Removal) for each of
    /// their sessions. After an error or a crash, call it again.
    ///
    /// It also removes the markers of removed session ids, and resets the owner's spending. A guided task is in use
    /// while a runtime holds it, while it awaits a cleanup, or while it has an unknown operation that is not
    /// acknowledged. A plugin protects a document in the same way with the label `keelwork_durable::removal::IN_USE`.
    ///
    /// The owner `keelwork` holds records that all owners share. If an older store has conversations under that owner,
    /// export and erasure cover them and their children, but none of its other documents.
    ///
    /// # Errors
    ///
    /// `turn.busy` while one of their turns runs, `session.unknown_calls` while one of their calls is unknown, and
    /// `hook.failed`. A guided task that is in use refuses likewise.
    pub async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        self.steps().sessions().erase_owner(EraseOwner::new(owner.clone())).await
    }

    /// As [`erase_owner`](Self::erase_owner), even if that loses the only record of a call whose outcome is unknown.
    pub async fn force_erase_owner(&self, owner: &Owner) -> Result<()> {
        let mut erase = EraseOwner::new(owner.clone());
        erase.force = true;
        self.steps().sessions().erase_owner(erase).await
    }

    /// Removes a page of the sessions that have been inactive for long, and reports those that are still in use.
    ///
    /// A session goes together with its children, and is kept if a child was active more recently. So the old runs of a
    /// live schedule stay.
    ///
    /// A session that is used before its removal begins is kept whole, and reported as running. Once the removal has
    /// begun, a change gets `turn.busy`, and then `session.not_found`. The children go first. If the process dies among
    /// them, the session can be used again after one lease, and the next call removes what is left.
    pub async fn prune(&self, prune: Prune) -> Result<Pruned> {
        self.steps().sessions().prune(prune).await
    }
}

impl Session {
    /// Its title, status, labels and times. It does not read the journal.
    pub async fn summary(&self) -> Result<SessionSummary> {
        Ok(SessionSummary::from(&self.sessions().head(self.key()).await?))
    }

    /// Changes its title and labels in one commit, also while a turn runs. That does not count as activity.
    ///
    /// A label's name has no colon or control character. A fork starts with the original's title and labels. The status
    /// and the rest of a summary are reserved labels; if a store has been edited by hand, `Relabel::new().rebuild()`
    /// derives them from the journal again.
    ///
    /// # Errors
    ///
    /// `input.invalid_label` for a name that starts with `keelwork.`, or past a [limit](keelwork_core::label).
    /// A title is redacted and passes the guardrails as a message does, so also `turn.refused`.
    pub async fn relabel(&self, mut change: Relabel) -> Result<SessionSummary> {
        if let Some(title) = change.title.take() {
            let title = redact(&self.recipient_of_answer().await?.secrets, title);
            change.title = Some(self.guard_text(title, &Ports::new()).await?);
        }
        Ok(SessionSummary::from(&self.sessions().relabel(self.key(), change).await?))
    }

    /// Sets its title, or removes it if `title` is blank. See [`relabel`](Self::relabel).
    pub async fn set_title(&self, title: impl Into<String>) -> Result<()> {
        self.relabel(Relabel::new().title(title)).await.map(drop)
    }

    /// All that is stored for it and its children. See [`Agent::export_owner`].
    pub fn export(&self) -> ExportStream {
        self.sessions().export(Export::Session(self.key().clone()))
    }
}
