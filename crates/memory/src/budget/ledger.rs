//! Owners' books in a store: an internal session for each owner and period, changed by compare-and-swap.

use std::hash::{BuildHasher, RandomState};
use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::event::{Custom, EventBody};
use keelwork_core::log::{Commit, Create, Head, SessionKind, SessionLog};
use keelwork_core::{Error, Key, Owner, Result, SessionId, SessionKey, Timestamp, Unique, Usd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::book::{Balance, Book};

/// How long one change may take, its conflicts and retries included.
const PATIENCE: Duration = Duration::from_secs(30);
/// The first pauses between the attempts at opening a ledger.
const PAUSES_MS: [u64; 4] = [20, 100, 500, 2000];
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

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
///
/// Each owner has an internal session for each period, such as `keelwork:spend:2026-12`. Applications cannot open an id
/// with that prefix, and removing conversations leaves it alone. A turn reserves up to four worst cases at a time and
/// settles when it stops; these are the only waits for the disk that a budget adds. A turn stops if others'
/// reservations leave too little, even if they would later give some back. What a dead process had reserved stays
/// counted, and after two hours it is spent. If the ledger cannot be written, no call is made.
#[derive(Clone)]
pub struct Ledger(Arc<Inner>);

struct Inner {
    log: Arc<dyn SessionLog>,
    period: Period,
    /// An owner's turns in this process take turns, so that only processes conflict.
    queues: [Mutex<()>; 64],
    hasher: RandomState,
}

/// The event that records a change to a book, but for its amount.
struct Change {
    kind: &'static str,
    /// The name under which `id` is stored.
    field: &'static str,
    id: Value,
}

impl Ledger {
    /// The ledger that a budget with this `period` keeps in `log`.
    pub fn new(log: Arc<dyn SessionLog>, period: Period) -> Self {
        let queues = std::array::from_fn(|_| Mutex::default());
        Self(Arc::new(Inner { log, period, queues, hasher: RandomState::new() }))
    }

    /// What `owner` has used of the period that holds `at`. It writes nothing.
    ///
    /// # Errors
    ///
    /// The store's, or `store.corrupt` or `store.newer_format` if the ledger cannot be read.
    pub async fn balance(&self, owner: &Owner, at: Timestamp) -> Result<Balance> {
        match self.0.log.head(&self.session(owner, at)?).await? {
            Some(head) => Ok(book_of(&head)?.expire(head.now)),
            None => Ok(Balance::default()),
        }
    }

    /// Lets `owner` spend `amount` more in the period that holds `at`, as a refund or a top-up. What is left of it
    /// lapses with the period.
    ///
    /// `key` names the credit within that owner and period, so the same call again, from any process, changes nothing.
    /// Repeat it with the same `at` if its outcome is in doubt.
    ///
    /// # Errors
    ///
    /// `budget.credit_conflict` if the key has credited another amount, `budget.too_many_credits` after 1,000 in one
    /// period, `input.*` for an invalid key, and those of [`balance`](Self::balance).
    pub async fn credit(&self, owner: &Owner, at: Timestamp, amount: Usd, key: &str) -> Result<()> {
        let key = Key::new(key)?;
        let event = Change { kind: "budget.credited", field: "key", id: json!(key) };
        self.change(&self.session(owner, at)?, event, &|book, _| book.credit(&key, amount)).await.map(drop)
    }

    /// `Sessions` lets no application open an id with this prefix.
    pub(super) fn session(&self, owner: &Owner, at: Timestamp) -> Result<SessionKey> {
        let length = match self.0.period {
            Period::Hour => "2000-01-01T00".len(),
            Period::Day => "2000-01-01".len(),
            Period::Month => "2000-01".len(),
        };
        SessionKey::new(owner, format!("{}spend:{}", SessionId::RESERVED_PREFIX, &at.to_string()[..length]))
    }

    pub(super) async fn reserve(&self, session: &SessionKey, id: Unique, needed: Usd, cap: Usd) -> Result<Option<Usd>> {
        let event = Change { kind: "budget.reserved", field: "reservation", id: json!(id) };
        self.change(session, event, &|book, now| Ok(book.reserve(id, needed, cap, now))).await
    }

    pub(super) async fn settle(&self, session: &SessionKey, id: Unique, used: Usd) -> Result<()> {
        let event = Change { kind: "budget.settled", field: "reservation", id: json!(id) };
        self.change(session, event, &|book, _| Ok(book.settle(id, used))).await.map(drop)
    }

    /// Applies `rule` to the latest book. If it gives an amount, the book is stored with the event.
    async fn change(
        &self,
        session: &SessionKey,
        Change { kind, field, id }: Change,
        rule: &(dyn Fn(&mut Book, Timestamp) -> Result<Option<Usd>> + Sync),
    ) -> Result<Option<Usd>> {
        let Inner { queues, hasher, .. } = &*self.0;
        let change = async {
            let _queue = queues[hasher.hash_one(&session.owner) as usize % queues.len()].lock().await;
            loop {
                let head = self.open(session).await?;
                let mut book = book_of(&head)?;
                let Some(amount) = rule(&mut book, head.now)? else { return Ok(None) };
                let event = EventBody::from(Custom::new(kind, &json!({ field: id, "usd": amount }))?);
                let mut commit = Commit::on(&head);
                (commit.entries, commit.state) = (vec![event.encode(None)?.0], Some(json!(book).to_string().into()));
                if self.send(commit).await? {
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

    /// Whether `commit` applied. An attempt that failed may have applied it, so only the very same one is sent again.
    async fn send(&self, commit: Commit) -> Result<bool> {
        loop {
            match commit.clone().send(&*self.0.log, sleep).await {
                Err(error) if error.is_retryable() => {}
                sent => return sent.map(|receipt| receipt.is_some()),
            }
        }
    }

    /// An error here would fail the turn, so one that may pass is waited out.
    async fn open(&self, session: &SessionKey) -> Result<Head> {
        let mut pauses = PAUSES_MS.into_iter().map(Duration::from_millis);
        loop {
            match self.try_open(session).await {
                Err(error) if error.is_retryable() => sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await,
                opened => return opened,
            }
        }
    }

    async fn try_open(&self, session: &SessionKey) -> Result<Head> {
        match self.0.log.head(session).await? {
            Some(head) => Ok(head),
            None => self.0.log.create(Create::internal(session.clone())).await,
        }
    }
}

/// A book that cannot be read is never taken for an empty one.
fn book_of(head: &Head) -> Result<Book> {
    let id = &head.header.key.id;
    let stored: Value = serde_json::from_slice(&head.state).unwrap_or_default();
    if stored["format"].as_u64().is_some_and(|format| format > Book::FORMAT.into()) {
        let message = format!("the spend ledger `{id}` was written by a later Keelwork; upgrade this one");
        return Err(Error::new("store.newer_format", message));
    }
    let book = if head.state.is_empty() { Some(Book::default()) } else { Book::deserialize(&stored).ok() };
    book.filter(|_| head.header.kind == SessionKind::Internal).ok_or_else(|| {
        Error::new("store.corrupt", format!("session `{id}` is not a spend ledger; restore it from a backup"))
    })
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("period", &self.0.period).finish_non_exhaustive()
    }
}
