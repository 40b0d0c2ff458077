//! Any store, on the run's paused clock in place of its own, so that leases and schedules cost no real time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keelwork_core::log::{Commit, CommitOutcome, Create, Due, Head, List, Page, Read, Record, SessionLog};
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
        let mut page = log.list(list).await?;
        page.items = page.items.into_iter().map(|head| self.clock.restamp(head)).collect();
        Ok(page)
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

    async fn due(&self, log: &dyn SessionLog, mut due: Due) -> Result<Page<SessionKey>> {
        let (horizon, limit, mut found) = (self.clock.now() + due.within, due.limit, Vec::new());
        due.within = CENTURY;
        loop {
            let page = log.due(due.clone()).await?;
            due.after = page.items.last().cloned();
            for session in page.items {
                let wake_at = log.head(&session).await?.and_then(|head| head.wake_at);
                found.extend(wake_at.filter(|at| *at <= horizon).map(|_| session));
            }
            if !page.has_more || due.after.is_none() || found.len() > limit {
                return Ok(Page::take(found, limit));
            }
        }
    }
}
