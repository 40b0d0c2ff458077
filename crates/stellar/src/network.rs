//! What payments need of a Stellar network.
//!
//! The options alone reach a Horizon server. To use anything else, or to wrap [`Horizon`] for the crash explorer,
//! implement [`Network`] and give it to [`Stellar::backend`](crate::Stellar::backend).

use keelwork_core::{Digest, Result, Timestamp, async_trait};

pub use crate::horizon::Horizon;

/// A view of the ledger, and a way to submit to it. [`Horizon`] is one.
///
/// # What an implementer promises
///
/// - `None` means that the server looked and found nothing. Any other failure is an error.
/// - An [`Applied`] is a transaction in a closed ledger, never one that is merely accepted or queued.
/// - Nothing is cached: the proof of non-payment depends on the order of its reads.
/// - An [`Account`] has its [`as_of`](Account::as_of), or else is no older than any status that was read before it.
///   Otherwise a replica that lags can make a payment look unpaid.
///
/// A view may lag behind the network, and may have forgotten old ledgers. [`status`](Self::status) says by how much.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Which network this is, and which of its ledgers can be seen.
    async fn status(&self) -> Result<NetworkStatus>;

    /// The account with this G address.
    async fn account(&self, address: &str) -> Result<Option<Account>>;

    /// The transaction with this hash, whether it succeeded or failed.
    async fn transaction(&self, hash: Digest) -> Result<Option<Applied>>;

    /// The transaction that consumed `sequence` of the account with this G address, if it can be found.
    async fn transaction_by_sequence(&self, address: &str, sequence: i64) -> Result<Option<Applied>>;

    /// Submits a signed envelope in base64 XDR, and waits for its ledger. No error is taken to mean that it cannot
    /// still be applied.
    async fn submit(&self, envelope: &str) -> Result<Applied>;
}

/// The ledgers that a [`Network`] can see.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkStatus {
    /// The network's passphrase.
    pub passphrase: String,
    /// The first ledger whose transactions can be looked up.
    pub oldest_ledger: u32,
    /// The last such ledger.
    pub latest_ledger: u32,
    /// When that one closed.
    pub closed_at: Timestamp,
}

impl NetworkStatus {
    /// A view of `ledgers`, the last of which closed at `closed_at`.
    pub fn new(passphrase: impl Into<String>, ledgers: std::ops::RangeInclusive<u32>, closed_at: Timestamp) -> Self {
        let (oldest_ledger, latest_ledger) = ledgers.into_inner();
        Self { passphrase: passphrase.into(), oldest_ledger, latest_ledger, closed_at }
    }

    /// The ledger's clock, in the Unix seconds of time bounds.
    pub(crate) fn seconds(&self) -> u64 {
        self.closed_at.as_millis() / 1000
    }
}

/// What payments need to know of an account.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// The sequence number of its last transaction.
    pub sequence: i64,
    /// Its data entry `config.memo_required` is `1` (SEP-29).
    pub memo_required: bool,
    /// The ledger as of which this is so, if the server says.
    pub as_of: Option<u32>,
}

impl Account {
    /// An account that needs no memo.
    pub fn new(sequence: i64) -> Self {
        Self { sequence, memo_required: false, as_of: None }
    }
}

/// A transaction in a closed ledger. It has consumed its sequence number and its fee.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// Its hash. Of a fee bump, the inner transaction's.
    pub hash: Digest,
    /// The ledger's number.
    pub ledger: u32,
    /// Whether its operations took effect.
    pub successful: bool,
}

impl Applied {
    /// A transaction of these values.
    pub fn new(hash: Digest, ledger: u32, successful: bool) -> Self {
        Self { hash, ledger, successful }
    }
}
