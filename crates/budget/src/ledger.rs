//! Spending in a store: a document for each owner or group and period, and the journals for what had no cap.

use std::hash::{BuildHasher, RandomState};
use std::{fmt, ops::Range, sync::Arc, time::Duration};

use keelwork_core::log::{Entry, List, SessionLog};
use keelwork_core::{Digest, Error, Key, Owner, Result, SessionId, SessionKey, Timestamp, Unique, Usd};
use keelwork_durable::{Documents, Draft, costs, names};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::Mutex, time::timeout};

use crate::spend::{Balance, SpendState};

/// How long one change may take, its conflicts and retries included.
const PATIENCE: Duration = Duration::from_secs(30);
const HOUR: Duration = Duration::from_secs(3600);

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

impl Period {
    /// The name of the period that holds `at`: the start of its time as text, such as `2026-12`.
    fn name(self, at: Timestamp) -> String {
        let example = match self {
            Self::Hour => "2000-01-01T00",
            Self::Day => "2000-01-01",
            Self::Month => "2000-01",
        };
        at.to_string()[..example.len()].to_owned()
    }

    fn start(self, at: Timestamp) -> Result<Timestamp> {
        let name = self.name(at);
        format!("{name}{}", &"2000-01-01T00:00:00Z"[name.len()..]).parse()
    }

    fn around(self, at: Timestamp) -> Result<Range<Timestamp>> {
        let longest = match self {
            Self::Hour => HOUR,
            Self::Day => 24 * HOUR,
            Self::Month => 31 * 24 * HOUR,
        };
        let start = self.start(at)?;
        Ok(start..self.start(start + longest)?)
    }
}

/// What owners have spent, with a cap or without. It outlives their conversations. The plugin `budget` provides it as a
/// port.
///
/// # Under a cap
///
/// The owner has a document for each period, such as `keelwork:spend:2026-12`. A turn reserves up to four worst cases
/// at a time and settles when it stops; these are the only waits for the disk that a budget adds. A turn stops if
/// others' reservations leave too little, even if they would later give some back. What a dead process had reserved
/// stays counted, and after two hours it is spent. If the ledger cannot be written, no call is made.
///
/// # Without a cap
///
/// A turn writes nothing here. Its costs are [read from its journal](keelwork_durable::costs).
///
/// # Groups
///
/// A [group](keelwork_core::hook::Group) has such a document too, with a cap or without. It belongs to no owner and
/// holds only amounts, so erasing an owner leaves what it spent counted against its group.
#[derive(Clone)]
pub struct Ledger(Arc<Inner>);

keelwork_core::port!(Ledger, "ledger");

struct Inner {
    /// `None` in a graph that has no store.
    documents: Option<Documents<SpendState>>,
    period: Period,
    /// The turns of this process change a document one at a time, so that only processes conflict.
    locks: [Mutex<()>; 64],
    hasher: RandomState,
}

impl Ledger {
    /// The ledger that a budget with this `period` keeps in `log`.
    pub fn new(log: Arc<dyn SessionLog>, period: Period) -> Self {
        Self::in_graph(Some(log), period)
    }

    pub(crate) fn in_graph(log: Option<Arc<dyn SessionLog>>, period: Period) -> Self {
        let documents = log.map(|log| Documents::new(log).with_patience(PATIENCE));
        let locks = std::array::from_fn(|_| Mutex::default());
        Self(Arc::new(Inner { documents, period, locks, hasher: RandomState::new() }))
    }

    /// What `owner` has used of the period that holds `at`. It writes nothing.
    ///
    /// It reads the journals of the owner's conversations that have changed since the period began. To see only what
    /// counts against the cap, [`capped_balance`](Self::capped_balance) takes a single read.
    ///
    /// # Errors
    ///
    /// The store's, or `store.corrupt` or `store.newer_format` if the ledger cannot be read.
    pub async fn balance(&self, owner: &Owner, at: Timestamp) -> Result<Balance> {
        let capped = self.capped_balance(owner, at).await?;
        let uncapped = costs::uncapped(self.documents()?.log(), owner, self.0.period.around(at)?).await?;
        Ok(Balance { spent: capped.spent + uncapped, uncapped, ..capped })
    }

    /// As [`balance`](Self::balance), without what the owner spent while it had no cap.
    pub async fn capped_balance(&self, owner: &Owner, at: Timestamp) -> Result<Balance> {
        self.read(&self.key(owner, at)?).await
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
        self.add_credit(&self.key(owner, at)?, amount, key).await
    }

    /// What the owners in `group` have used together of the period that holds `at`. It takes a single read.
    ///
    /// # Errors
    ///
    /// `input.invalid_id` for a name that no group can have, and those of [`balance`](Self::balance).
    pub async fn group_balance(&self, group: &str, at: Timestamp) -> Result<Balance> {
        self.read(&self.group_key(group, at)?).await
    }

    /// As [`credit`](Self::credit), for a group. It changes no owner's own cap.
    pub async fn credit_group(&self, group: &str, at: Timestamp, amount: Usd, key: &str) -> Result<()> {
        self.add_credit(&self.group_key(group, at)?, amount, key).await
    }

    /// Removes the balances of `group`, for every period. Its cap then starts afresh. It removes nothing of its owners'.
    pub async fn erase_group(&self, group: &str) -> Result<()> {
        let documents = self.documents()?;
        let mut list = List::new(Owner::new(Owner::RESERVED)?);
        list.prefix = group_prefix(group)?;
        loop {
            let page = documents.page(list.clone()).await?;
            if page.items.is_empty() {
                return Ok(());
            }
            for stored in page.items {
                documents.remove(&stored.head).await?;
            }
        }
    }

    async fn read(&self, document: &SessionKey) -> Result<Balance> {
        let stored = self.documents()?.get(document).await?;
        Ok(stored.map(|mut stored| stored.value.expire(stored.head.now)).unwrap_or_default())
    }

    async fn add_credit(&self, document: &SessionKey, amount: Usd, key: &str) -> Result<()> {
        let key = Key::new(key)?;
        let credit = |draft: &mut Draft<SpendState>| {
            if draft.value.get_or_insert_default().credit(&key, amount)? {
                draft.append(Entry::new("budget.credited", json!({ "key": key, "usd": amount }).to_string()));
            }
            Ok(())
        };
        self.change(document, credit).await
    }

    pub(crate) fn key(&self, owner: &Owner, at: Timestamp) -> Result<SessionKey> {
        SessionKey::new(owner, format!("{}{}", names::LEDGER_PREFIX, self.0.period.name(at)))
    }

    pub(crate) fn group_key(&self, group: &str, at: Timestamp) -> Result<SessionKey> {
        SessionKey::new(Owner::RESERVED, group_prefix(group)? + &self.0.period.name(at))
    }

    pub(crate) async fn reserve(&self, key: &SessionKey, id: Unique, needed: Usd, cap: Usd) -> Result<Option<Usd>> {
        let reserve = |draft: &mut Draft<SpendState>| {
            let now = draft.now();
            Ok(draft.value.get_or_insert_default().reserve(id, needed, cap, now))
        };
        self.change(key, reserve).await
    }

    pub(crate) async fn settle(&self, key: &SessionKey, id: Unique, used: Usd) -> Result<()> {
        let settle = |draft: &mut Draft<SpendState>| {
            if let Some(state) = &mut draft.value {
                state.settle(id, used);
            }
            Ok(())
        };
        self.change(key, settle).await
    }

    pub(crate) fn documents(&self) -> Result<&Documents<SpendState>> {
        let message =
            "tracking what an owner or a group spends needs a store for the ledger; add a `session-log` plugin";
        self.0.documents.as_ref().ok_or_else(|| Error::new("config.invalid", message))
    }

    async fn change<R>(&self, key: &SessionKey, rule: impl Fn(&mut Draft<SpendState>) -> Result<R>) -> Result<R> {
        let Inner { locks, hasher, .. } = &*self.0;
        let change = async {
            let _lock = locks[hasher.hash_one((&key.owner, &key.id)) as usize % locks.len()].lock().await;
            self.documents()?.change(key, rule).await
        };
        timeout(PATIENCE, change).await.unwrap_or_else(|_| {
            let message = "the spend ledger could not be written in time; check that the store is running";
            Err(Error::new("store.unavailable", message).with_retryable(true))
        })
    }
}

/// What the ids of a group's documents begin with. The digest keeps one name from being the start of another.
fn group_prefix(group: &str) -> Result<String> {
    let invalid = |_| Error::new("input.invalid_id", "a group's name must be 1 to 256 bytes of plain text");
    let name = Key::new(group).map_err(invalid)?;
    Ok(format!("{}group-spend:{}:", SessionId::RESERVED_PREFIX, Digest::of(name.as_str().as_bytes())))
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("period", &self.0.period).finish_non_exhaustive()
    }
}
