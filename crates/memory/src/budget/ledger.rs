//! Owners' books in a store: an internal session for each owner and period, changed by compare-and-swap.

use std::hash::{BuildHasher, RandomState};
use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::event::{Custom, EventBody};
use keelwork_core::log::{Commit, CommitOutcome, Create, Head, Header, SessionKind, SessionLog};
use keelwork_core::{Error, Incarnation, Owner, Result, SessionId, SessionKey, Timestamp, Unique, Usd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::book::{Balance, Book};

/// How long one change may take, its conflicts and retries included.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often a commit is sent whose failure is not known to pass.
const ATTEMPTS: u32 = 3;

/// A calendar period, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Period {
    /// From one full hour to the next.
    Hour,
    /// From midnight to midnight.
    Day,
    /// From the first of one month to the first of the next.
    Month,
}

/// What owners have spent while they had a cap. It outlives their conversations.
#[derive(Clone)]
pub struct Ledger(Arc<Inner>);

struct Inner {
    log: Arc<dyn SessionLog>,
    period: Period,
    /// An owner's turns in this process take turns, so that only processes conflict.
    queues: [Mutex<()>; 64],
    hasher: RandomState,
}

impl Ledger {
    /// The ledger that a budget with this `period` keeps in `log`.
    pub fn new(log: Arc<dyn SessionLog>, period: Period) -> Self {
        let queues = std::array::from_fn(|_| Mutex::default());
        Self(Arc::new(Inner { log, period, queues, hasher: RandomState::new() }))
    }

    /// What `owner` has used of the period that holds `at`. It writes nothing.
    pub async fn balance(&self, owner: &Owner, at: Timestamp) -> Result<Balance> {
        match self.0.log.head(&self.session(owner, at)?).await? {
            Some(head) => Ok(book_of(&head)?.expire(head.now)),
            None => Ok(Balance::default()),
        }
    }

    /// `Sessions` lets no application open an id with this prefix.
    pub(super) fn session(&self, owner: &Owner, at: Timestamp) -> Result<SessionKey> {
        let length = match self.0.period {
            Period::Hour => "2000-01-01T00".len(),
            Period::Day => "2000-01-01".len(),
            Period::Month => "2000-01".len(),
        };
        Ok((owner.clone(), SessionId::new(format!("keelwork:spend:{}", &at.to_string()[..length]))?).into())
    }

    pub(super) async fn reserve(&self, session: &SessionKey, id: Unique, needed: Usd, cap: Usd) -> Result<Option<Usd>> {
        self.change(session, "budget.reserved", id, |book, now| book.reserve(id, needed, cap, now)).await
    }

    pub(super) async fn settle(&self, session: &SessionKey, id: Unique, used: Usd) -> Result<()> {
        self.change(session, "budget.settled", id, |book, _| book.settle(id, used)).await.map(drop)
    }

    /// Applies `rule` to the latest book. If it gives an amount, the book is stored with an event of `kind`.
    async fn change(
        &self,
        session: &SessionKey,
        kind: &str,
        reservation: Unique,
        rule: impl Fn(&mut Book, Timestamp) -> Option<Usd>,
    ) -> Result<Option<Usd>> {
        let Inner { queues, hasher, .. } = &*self.0;
        let change = async {
            let _queue = queues[hasher.hash_one(&session.owner) as usize % queues.len()].lock().await;
            loop {
                let head = self.open(session).await?;
                let mut book = book_of(&head)?;
                let Some(amount) = rule(&mut book, head.now) else { return Ok(None) };
                let event = EventBody::from(Custom::new(kind, &json!({ "reservation": reservation, "usd": amount }))?);
                let mut commit = Commit::new(session.clone(), head.header.incarnation, head.revision);
                (commit.entries, commit.state) = (vec![event.encode(None)?.0], Some(json!(book).to_string().into()));
                if self.commit(commit).await? {
                    return Ok(Some(amount));
                }
                sleep(Duration::from_millis(fastrand::u64(1..8))).await;
            }
        };
        timeout(PATIENCE, change).await.unwrap_or_else(|_| {
            let message = "the spend ledger could not be written in time; check that the store is running";
            Err(Error::new("store.unavailable", message).with_retryable(true))
        })
    }

    async fn open(&self, session: &SessionKey) -> Result<Head> {
        if let Some(head) = self.0.log.head(session).await? {
            return Ok(head);
        }
        let mut header = Header::new(session.clone(), Incarnation::random());
        header.kind = SessionKind::Internal;
        self.0.log.create(Create::new(header)).await
    }

    /// Sends `commit`, under the same id each time, until it is known whether it applied.
    async fn commit(&self, commit: Commit) -> Result<bool> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.0.log.commit(commit.clone()).await {
                CommitOutcome::Committed(_) => return Ok(true),
                CommitOutcome::Conflict | CommitOutcome::Expired => return Ok(false),
                CommitOutcome::Failed(error) | CommitOutcome::Indeterminate(error) => {
                    if attempts >= ATTEMPTS && !error.is_retryable() {
                        return Err(error);
                    }
                    sleep(Duration::from_millis(5 << attempts.min(7))).await;
                }
            }
        }
    }
}

/// A book that cannot be read is never taken for an empty one.
fn book_of(head: &Head) -> Result<Book> {
    let book = if head.state.is_empty() { Some(Book::default()) } else { serde_json::from_slice(&head.state).ok() };
    book.filter(|_| head.header.kind == SessionKind::Internal).ok_or_else(|| {
        let message = format!("session `{}` is not a spend ledger; restore it from a backup", head.header.key.id);
        Error::new("store.corrupt", message)
    })
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("period", &self.0.period).finish_non_exhaustive()
    }
}
