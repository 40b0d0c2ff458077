//! A store that is listened to.

use keelwork_core::log::{
    Commit, CommitOutcome, Create, Due, Durability, Head, List, Page, Presence, Read, Record, Remove, RemoveOutcome,
    SessionLog, Watch,
};
use keelwork_core::{BlobId, Bytes, Owner, Result, Revision, Seq, SessionKey, async_trait};

use super::seen::Ack;
use super::{Monitor, storage};

pub(super) struct WatchedLog<L> {
    pub(super) monitor: Monitor,
    pub(super) handle: usize,
    pub(super) log: L,
}

#[async_trait]
impl<L: SessionLog> SessionLog for WatchedLog<L> {
    fn durability(&self) -> Durability {
        self.log.durability()
    }

    async fn create(&self, create: Create) -> Result<Head> {
        let entries: Vec<_> = create.records.iter().map(|record| record.entry.clone()).collect();
        let (incarnation, head) = (create.header.incarnation, self.log.create(create).await?);
        let mut seen = self.monitor.0.lock();
        seen.head(&head);
        // If the name was taken, nothing of this incarnation is known and the acknowledgement is passed over.
        seen.ack(
            incarnation,
            Ack { handle: None, revision: Revision(0), last_seq: Seq(entries.len() as u64), entries },
        );
        Ok(head)
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        Ok(self.log.head(session).await?.inspect(|head| self.monitor.0.lock().head(head)))
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        let page = self.log.list(list).await?;
        page.items.iter().for_each(|head| self.monitor.0.lock().head(head));
        Ok(page)
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        self.log.read(read).await
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        let (incarnation, entries) = (commit.incarnation, commit.entries.clone());
        if let Some(traffic) = self.monitor.0.lock().traffic(incarnation) {
            traffic.reachable = traffic.reachable.max(commit.expected.next());
        }
        let outcome = self.log.commit(commit).await;
        if let CommitOutcome::Committed(receipt) = &outcome {
            let (handle, revision, last_seq) = (Some(self.handle), receipt.revision, receipt.last_seq);
            self.monitor.0.lock().ack(incarnation, Ack { handle, revision, last_seq, entries });
        }
        outcome
    }

    /// The records are read first, so that a session which is removed can still be checked.
    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        let (incarnation, expected) = (remove.incarnation, remove.expected);
        let remains = storage::read(&self.log, &remove.session, incarnation).await?;
        let remains = remains.filter(|stored| stored.head.revision == expected);
        if let (Some(traffic), Some(remains)) = (self.monitor.0.lock().traffic(incarnation), remains) {
            traffic.remains = Some(remains);
        }
        let outcome = self.log.remove(remove).await?;
        if let Some(traffic) = self.monitor.0.lock().traffic(incarnation) {
            match outcome {
                RemoveOutcome::Removed => traffic.removed = true,
                RemoveOutcome::Conflict => _ = traffic.remains.take_if(|stored| stored.head.revision == expected),
            }
        }
        Ok(outcome)
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.log.blob(owner, id).await
    }

    async fn due(&self, due: Due) -> Result<Page<SessionKey>> {
        self.log.due(due).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        self.log.changed(watch).await
    }

    async fn presence(&self) -> Result<Option<Presence>> {
        self.log.presence().await
    }

    async fn is_gone(&self, presence: Presence) -> Result<bool> {
        self.log.is_gone(presence).await
    }
}
