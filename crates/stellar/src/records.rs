//! What the store holds for an account: its state, and an index of its earlier settlements.
//!
//! No commit spans two documents. So the state keeps its last settlement, and that one is put in the index before the
//! next replaces it. Every settlement is therefore in one of the two.

use std::sync::Arc;

use keelwork_core::log::{Entry, Head, SessionLog};
use keelwork_core::{Digest, Incarnation, Owner, Result, Revision, SessionKey, Timestamp};
use keelwork_durable::{Document, Documents, names};
use serde_json::json;

use crate::state::{Change, Fate, Settled, WalletState};

impl Document for WalletState {
    const FORMAT: u32 = 2;
}

impl Document for Settled {}

pub(crate) struct Records {
    states: Documents<WalletState>,
    settlements: Documents<Settled>,
    /// Tells one network's accounts from another's.
    network: String,
}

/// An account's state as it stood at one revision.
pub(crate) struct Reading {
    key: SessionKey,
    version: Option<(Incarnation, Revision)>,
    pub(crate) state: WalletState,
    /// The store's clock. It is not known while nothing is stored, and then nothing depends on it.
    pub(crate) now: Timestamp,
}

/// What a settlement can be found by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lookup<'a> {
    /// The idempotency key of the call that sent the payment.
    Call(&'a str),
    /// The hash of a transaction that was paid.
    Paid(Digest),
}

impl<'a> Lookup<'a> {
    fn all_of(settled: &'a Settled) -> impl Iterator<Item = Self> {
        let paid = (settled.fate == Fate::Paid).then_some(Self::Paid(settled.hash));
        settled.call.as_deref().map(Self::Call).into_iter().chain(paid)
    }

    fn key(self, wallet: &SessionKey) -> Result<SessionKey> {
        let id = match self {
            Self::Call(call) => names::wallet_call_id(&wallet.id, call),
            Self::Paid(hash) => names::wallet_payment_id(&wallet.id, &hash),
        };
        SessionKey::new(&wallet.owner, id)
    }
}

fn version(head: &Head) -> (Incarnation, Revision) {
    (head.header.incarnation, head.revision)
}

impl Records {
    pub(crate) fn new(log: Arc<dyn SessionLog>, passphrase: &str) -> Self {
        let network = Digest::of(passphrase.as_bytes()).to_string()[..16].to_owned();
        Self { states: Documents::new(log.clone()), settlements: Documents::new(log), network }
    }

    /// The state of the account with this G address. It writes nothing.
    pub(crate) async fn read(&self, account: &str) -> Result<Reading> {
        let id = format!("{}{}:{account}", names::WALLET_PREFIX, self.network);
        // Every owner who may use the account shares its state, so it belongs to none of them.
        let key = SessionKey::new(Owner::RESERVED, id)?;
        Ok(match self.states.get(&key).await? {
            Some(stored) => {
                Reading { key, version: Some(version(&stored.head)), state: stored.value, now: stored.head.now }
            }
            None => Reading { key, version: None, state: WalletState::default(), now: Timestamp::default() },
        })
    }

    /// Whether the state is still as in `reading`.
    pub(crate) async fn is_current(&self, reading: &Reading) -> Result<bool> {
        Ok(self.states.get(&reading.key).await?.map(|stored| version(&stored.head)) == reading.version)
    }

    /// Stores `change`, unless the state has moved on since `reading`. After an error it may be stored or not.
    pub(crate) async fn write(&self, reading: Reading, change: Change) -> Result<bool> {
        if let (Change::Settled(_), Some(replaced)) = (&change, &reading.state.last_settled) {
            self.index(&reading.key, replaced).await?;
        }
        let written = self.states.change(&reading.key, |draft| {
            if draft.value.as_ref().and(draft.head()).map(version) != reading.version {
                return Ok(false);
            }
            let now = draft.now();
            draft.value.get_or_insert_default().apply(&change, now);
            draft.append(Entry::new(change.kind(), json!(change).to_string()));
            Ok(true)
        });
        written.await
    }

    /// The settlement that `lookup` names. It is found if it was stored by the time of `reading`.
    pub(crate) async fn find(&self, reading: &Reading, lookup: Lookup<'_>) -> Result<Option<Settled>> {
        if let Some(last) = &reading.state.last_settled
            && Lookup::all_of(last).any(|other| other == lookup)
        {
            return Ok(Some(last.clone()));
        }
        Ok(self.settlements.get(&lookup.key(&reading.key)?).await?.map(|stored| stored.value))
    }

    async fn index(&self, wallet: &SessionKey, settled: &Settled) -> Result<()> {
        for lookup in Lookup::all_of(settled) {
            let key = lookup.key(wallet)?;
            let indexed = self.settlements.change(&key, |draft| {
                draft.value.get_or_insert_with(|| settled.clone());
                Ok(())
            });
            indexed.await?;
        }
        Ok(())
    }
}
