//! The parts of Horizon's JSON that are read.

use keelwork_core::{Digest, Timestamp};
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::network::{Applied, NetworkStatus};

#[derive(Deserialize)]
pub(super) struct Root {
    network_passphrase: String,
    history_elder_ledger: u32,
    history_latest_ledger: u32,
    history_latest_ledger_closed_at: Timestamp,
}

impl From<Root> for NetworkStatus {
    fn from(root: Root) -> Self {
        let ledgers = root.history_elder_ledger..=root.history_latest_ledger;
        Self::new(root.network_passphrase, ledgers, root.history_latest_ledger_closed_at)
    }
}

#[derive(Deserialize)]
pub(super) struct AccountRecord {
    #[serde(deserialize_with = "quoted")]
    pub(super) sequence: i64,
    pub(super) data: Data,
}

/// An account's data entries, in base64.
#[derive(Deserialize)]
pub(super) struct Data {
    #[serde(rename = "config.memo_required")]
    pub(super) memo_required: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct TransactionRecord {
    hash: Digest,
    ledger: u32,
    successful: bool,
    inner_transaction: Option<Inner>,
    pub(super) paging_token: String,
    pub(super) source_account: String,
    #[serde(deserialize_with = "quoted")]
    pub(super) source_account_sequence: i64,
}

#[derive(Deserialize)]
struct Inner {
    hash: Digest,
}

impl From<TransactionRecord> for Applied {
    fn from(record: TransactionRecord) -> Self {
        // Anyone can wrap our envelope in a fee bump. It then lands under another hash, and is still ours.
        Self::new(record.inner_transaction.map_or(record.hash, |inner| inner.hash), record.ledger, record.successful)
    }
}

#[derive(Deserialize)]
pub(super) struct Page {
    #[serde(rename = "_embedded")]
    pub(super) embedded: Records,
}

#[derive(Deserialize)]
pub(super) struct Records {
    pub(super) records: Vec<TransactionRecord>,
}

/// The body of an error.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Problem {
    #[serde(rename = "type")]
    kind: String,
    extras: Extras,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Extras {
    result_codes: ResultCodes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResultCodes {
    transaction: String,
    operations: Vec<String>,
}

impl Problem {
    /// Whether Horizon itself says so. A proxy's 404 is no evidence.
    pub(super) fn is_not_found(&self) -> bool {
        self.kind.rsplit('/').next() == Some("not_found")
    }

    /// Its result codes, or else its type. A model reads them, so only what has the shape of a code is passed on.
    pub(super) fn codes(&self) -> Vec<&str> {
        let is_code = |code: &&str| {
            (1..=48).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        let ResultCodes { transaction, operations } = &self.extras.result_codes;
        let first = if transaction.is_empty() { self.kind.rsplit('/').next() } else { Some(transaction.as_str()) };
        first.into_iter().chain(operations.first().map(String::as_str)).filter(is_code).collect()
    }
}

fn quoted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}
