//! Any store, on the run's paused clock in place of its own, so that leases and schedules cost no real time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Head, List, Page, Position, QueueHead, Read, Record, SessionLog,
};
use keelwork_core::{Incarnation, Result, Revision, Seq, SessionKey, Timestamp, async_trait};
use parking_lot::Mutex;

use crate::store::Intercept;

/// 2030-01-01T00:00:00Z.
const START: Duration = Duration::from_secs(1_893_456_000);
/// Further than the two clocks are apart.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The time, and when by it each write was made.
#[derive(Default)]
pub(super) struct Clock {
    now: Mutex<Timestamp>,
    revisions: Mutex<HashMap<(Incarnation, Revision), Timestamp>>,
    records: Mutex<HashMap<(SessionKey, Seq), Timestamp>>,
}

impl Clock {
    pub(super) fn now(&self) -> Timestamp {
        (*self.now.lock()).max(Timestamp::default() + START)
    }

    pub(super) fn set(&self, now: Timestamp) {
        *self.now.lock() = now;
    }

    /// When `revision` was first seen.
    fn time_of(&self, incarnation: Incarnation, revision: Revision) -> Timestamp {
        *self.revisions.lock().entry((incarnation, revision)).or_insert_with(|| self.now())
    }

    fn restamp(&self, mut head: Head) -> Head {
        let time_of = |revision| self.time_of(head.header.incarnation, revision);
        (head.created_at, head.updated_at, head.now) = (time_of(Revision(0)), time_of(head.revision), self.now());
        head
    }
}

pub(super) struct Clocked {
    pub(super) clock: Arc<Clock>,
}

#[async_trait]
impl Intercept for Clocked {
    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        let (incarnation, head) = (create.header.incarnation, log.create(create).await?);
        if (head.header.incarnation, head.revision) == (incarnation, Revision(0)) {
            self.clock.records.lock().retain(|(session, _), _| *session != head.header.key);
        }
        Ok(self.clock.restamp(head))
    }

    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        Ok(log.head(session).await?.map(|head| self.clock.restamp(head)))
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        Ok(log.list(list).await?.map(|head| self.clock.restamp(head)))
    }

    async fn list_all_owners(&self, log: &dyn SessionLog, list: List<AllOwners>) -> Result<Page<Head>> {
        Ok(log.list_all_owners(list).await?.map(|head| self.clock.restamp(head)))
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        let (session, mut records) = (read.session.clone(), log.read(read).await?);
        let times = self.clock.records.lock();
        for record in &mut records {
            record.at = times.get(&(session.clone(), record.seq)).copied().unwrap_or(record.at);
        }
        Ok(records)
    }

    async fn commit(&self, log: &dyn SessionLog, mut commit: Commit) -> CommitOutcome {
        // The store still decides between an expiry, a conflict and a repeat.
        commit.deadline = commit.deadline.filter(|at| *at <= self.clock.now()).map(|_| Timestamp::default());
        let (session, incarnation, count) = (commit.session.clone(), commit.incarnation, commit.entries.len());
        let mut outcome = log.commit(commit).await;
        if let CommitOutcome::Committed(receipt) = &mut outcome {
            receipt.at = self.clock.time_of(incarnation, receipt.revision);
            let written = (1..=receipt.last_seq.0).rev().take(count);
            self.clock.records.lock().extend(written.map(|seq| ((session.clone(), Seq(seq)), receipt.at)));
        }
        outcome
    }

    async fn due(&self, log: &dyn SessionLog, mut due: Due) -> Result<Page<Position>> {
        let horizon = self.clock.now() + due.within;
        due.within = CENTURY;
        let mut page = log.due(due).await?;
        let come = page.items.partition_point(|due| due.at <= horizon);
        page.has_more &= come == page.items.len();
        page.items.truncate(come);
        Ok(page)
    }

    async fn queues(&self, log: &dyn SessionLog) -> Result<Vec<QueueHead>> {
        let mut queues = log.queues().await?;
        queues.iter_mut().for_each(|queue| queue.now = self.clock.now());
        Ok(queues)
    }
}
