//! A store that is listened to.

use keelwork_core::log::{Commit, CommitOutcome, Create, Head, List, Page, Remove, RemoveOutcome, SessionLog};
use keelwork_core::{Result, Revision, Seq, SessionKey, async_trait};

use super::seen::Ack;
use super::{Monitor, storage};
use crate::store::Intercept;

pub(super) struct Listener {
    pub(super) monitor: Monitor,
    pub(super) handle: usize,
}

#[async_trait]
impl Intercept for Listener {
    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        let entries: Vec<_> = create.records.iter().map(|record| record.entry.clone()).collect();
        let (incarnation, head) = (create.header.incarnation, log.create(create).await?);
        let mut seen = self.monitor.0.lock();
        seen.head(&head);
        // If the name was taken, nothing of this incarnation is known and the acknowledgement is passed over.
        seen.ack(
            incarnation,
            Ack { handle: None, revision: Revision(0), last_seq: Seq(entries.len() as u64), entries },
        );
        Ok(head)
    }

    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        Ok(log.head(session).await?.inspect(|head| self.monitor.0.lock().head(head)))
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        let page = log.list(list).await?;
        page.items.iter().for_each(|head| self.monitor.0.lock().head(head));
        Ok(page)
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let (incarnation, entries) = (commit.incarnation, commit.entries.clone());
        if let Some(traffic) = self.monitor.0.lock().traffic(incarnation) {
            traffic.reachable = traffic.reachable.max(commit.expected.next());
        }
        let outcome = log.commit(commit).await;
        if let CommitOutcome::Committed(receipt) = &outcome {
            let (handle, revision, last_seq) = (Some(self.handle), receipt.revision, receipt.last_seq);
            self.monitor.0.lock().ack(incarnation, Ack { handle, revision, last_seq, entries });
        }
        outcome
    }

    /// The records are read first, so that a session which is removed can still be checked.
    async fn remove(&self, log: &dyn SessionLog, remove: Remove) -> Result<RemoveOutcome> {
        let (incarnation, expected) = (remove.incarnation, remove.expected);
        let remains = storage::read(log, &remove.session, incarnation).await?;
        let remains = remains.filter(|stored| stored.head.revision == expected);
        if let (Some(traffic), Some(remains)) = (self.monitor.0.lock().traffic(incarnation), remains) {
            traffic.remains = Some(remains);
        }
        let outcome = log.remove(remove).await?;
        if let Some(traffic) = self.monitor.0.lock().traffic(incarnation) {
            match outcome {
                RemoveOutcome::Removed => traffic.removed = true,
                RemoveOutcome::Conflict => _ = traffic.remains.take_if(|stored| stored.head.revision == expected),
            }
        }
        Ok(outcome)
    }
}
