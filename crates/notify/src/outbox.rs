//! Remembering which of a session's notices have been delivered, and delivering the rest.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use keelwork_core::log::{Head, SessionLog};
use keelwork_core::{Queue, Result, SessionId, SessionKey, Timestamp, async_trait, sessions::Sessions};
use keelwork_durable::{Document, Documents, Draft, Handler, Job, Wake, Worker};
use serde::{Deserialize, Serialize};

use crate::notice::Notice;
use crate::webhook::{Receiver, TIMEOUT};

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(15 * 60);

/// A document for each session that has had a notice.
#[derive(Clone, Serialize, Deserialize)]
struct Outbox {
    session: SessionId,
    queue: Queue,
    /// The ids of the notices that the session had when it was last looked at, and that are not yet delivered.
    unsent: BTreeSet<String>,
    /// Those that are.
    sent: BTreeSet<String>,
    /// While a process sends, this is later than its request can last, which keeps other processes away.
    next_attempt: Timestamp,
    /// How many attempts in a row have failed.
    failures: u32,
}

impl Document for Outbox {
    fn wake(&self) -> Option<Wake> {
        (!self.unsent.is_empty()).then(|| Wake { queue: self.queue.clone(), at: self.next_attempt })
    }

    fn parent(&self) -> Option<SessionId> {
        Some(self.session.clone())
    }
}

pub(crate) struct Outboxes {
    documents: Documents<Outbox>,
    sessions: Arc<dyn Sessions>,
    worker: Worker,
    queue: Queue,
    receiver: Receiver,
}

impl Outboxes {
    pub(crate) fn new(
        log: Arc<dyn SessionLog>,
        sessions: Arc<dyn Sessions>,
        worker: Worker,
        queue: Queue,
        receiver: Receiver,
    ) -> Self {
        Self { documents: Documents::new(log), sessions, worker, queue, receiver }
    }

    /// Stores that the session's new notices are owed.
    pub(crate) async fn record(&self, head: &Head) -> Result<()> {
        let session = &head.header.key;
        let notices = self.notices(session).await?;
        if notices.is_empty() {
            return Ok(());
        }
        let key = SessionKey::new(&session.owner, format!("keelwork:notify:{}", head.header.incarnation.0))?;
        let add = |draft: &mut Draft<Outbox>| {
            let outbox = draft.value.get_or_insert_with(|| Outbox {
                session: session.id.clone(),
                queue: self.queue.clone(),
                unsent: BTreeSet::new(),
                sent: BTreeSet::new(),
                next_attempt: head.now,
                failures: 0,
            });
            let ids = notices.iter().map(|notice| notice.id.clone());
            outbox.unsent.extend(ids.filter(|id| !outbox.sent.contains(id)));
            Ok(!outbox.unsent.is_empty())
        };
        if self.documents.change(&key, add).await? {
            self.worker.hint(&self.queue, &key);
        }
        Ok(())
    }

    /// A session that is gone, or that nobody can read, has none.
    async fn notices(&self, session: &SessionKey) -> Result<Vec<Notice>> {
        let read =
            async { Ok(Notice::all_of(&self.sessions.head(session).await?, &*self.sessions.state(session).await?)) };
        read.await.or_else(|error: keelwork_core::Error| match error.code() {
            "session.not_found" | "store.corrupt" => Ok(Vec::new()),
            _ => Err(error),
        })
    }

    /// Tries one notice, and says whether another is due.
    async fn send_next(&self, key: &SessionKey) -> Result<bool> {
        let Some(claimed) = self.documents.change(key, |draft| Ok(claim(draft))).await? else { return Ok(false) };
        let notices = self.notices(&SessionKey::new(&key.owner, &claimed.session)?).await?;
        let is_current = |id: &String| notices.iter().any(|notice| notice.id == *id);
        let mut delivered = None;
        let mut has_failed = false;
        if let Some(notice) = notices.iter().find(|notice| claimed.unsent.contains(&notice.id)) {
            match self.receiver.post(notice).await {
                Ok(()) => delivered = Some(&notice.id),
                Err(cause) => {
                    has_failed = true;
                    tracing::warn!(session = %claimed.session, cause, "a notice was not delivered; it will be sent again");
                }
            }
        }
        let finish = |draft: &mut Draft<Outbox>| {
            let now = draft.now();
            let Some(outbox) = &mut draft.value else { return Ok(false) };
            outbox.sent.retain(|id| is_current(id) || !claimed.sent.contains(id));
            outbox.sent.extend(delivered.cloned());
            // One that was recorded after the claim may be newer than the reading of the session.
            outbox.unsent.retain(|id| !outbox.sent.contains(id) && (is_current(id) || !claimed.unsent.contains(id)));
            outbox.failures = if has_failed { outbox.failures.saturating_add(1) } else { 0 };
            outbox.next_attempt = now + pause_after(outbox.failures);
            Ok(!has_failed && !outbox.unsent.is_empty())
        };
        self.documents.change(key, finish).await
    }
}

#[async_trait]
impl Handler for Outboxes {
    async fn handle(&self, job: Job) -> Result<()> {
        while self.send_next(&job.session).await? {}
        Ok(())
    }
}

/// The outbox, if it is due. It then is not due for as long as one request may take.
fn claim(draft: &mut Draft<Outbox>) -> Option<Outbox> {
    let now = draft.now();
    let outbox = draft.value.as_mut().filter(|outbox| outbox.wake().is_some_and(|wake| wake.at <= now))?;
    outbox.next_attempt = now + TIMEOUT + MIN_PAUSE;
    Some(outbox.clone())
}

fn pause_after(failures: u32) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    MIN_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(MAX_PAUSE)
}
