//! A ledger that applies payments by Stellar's rules. It shares no code with the wallets, so that it can check them.

use std::collections::BTreeMap;

use ed25519_dalek::{Signature, VerifyingKey};
use keelwork_core::Digest;
use stellar_xdr::{
    Asset, Limits, MuxedAccount, OperationBody, Preconditions, ReadXdr, TransactionEnvelope, TransactionV1Envelope,
    WriteXdr,
};

/// The passphrase that a simulated network starts with, which is the test network's.
pub const PASSPHRASE: &str = "Test SDF Network ; September 2015";

/// An account on the ledger.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    /// The sequence number of its last transaction.
    pub sequence: i64,
    /// Stroops of lumens. Issued assets are not counted.
    pub balance: i64,
    /// Whether it asks for a memo with each payment.
    pub memo_required: bool,
}

/// A transaction in a ledger.
#[derive(Clone, Debug)]
pub struct Included {
    /// Its hash, in hexadecimal.
    pub hash: String,
    /// The ledger's number.
    pub ledger: u32,
    /// The account that sent it.
    pub source: String,
    /// The sequence number that it used up.
    pub sequence: i64,
    /// Whether the payment was made. A failed one still costs its fee.
    pub successful: bool,
    /// The hash of the fee bump that someone wrapped it in.
    pub bumped_as: Option<String>,
}

/// The accounts and their history. Its clock moves only with a transaction or with [`advance`](Self::advance).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chain {
    /// The network's passphrase.
    pub passphrase: String,
    /// The oldest ledger whose transactions can be looked up.
    pub oldest: u32,
    /// The latest ledger.
    pub ledger: u32,
    /// When that closed, in Unix seconds.
    pub closed_at: u64,
    /// The accounts, by address.
    pub accounts: BTreeMap<String, Holding>,
    /// The transactions, oldest first.
    pub history: Vec<Included>,
}

impl Default for Chain {
    fn default() -> Self {
        Self {
            passphrase: PASSPHRASE.into(),
            oldest: 2,
            ledger: 1000,
            closed_at: 1_700_000_000,
            accounts: BTreeMap::new(),
            history: Vec::new(),
        }
    }
}

fn account_of(address: &MuxedAccount) -> (String, [u8; 32]) {
    let key = match address {
        MuxedAccount::Ed25519(key) => key,
        MuxedAccount::MuxedEd25519(muxed) => &muxed.ed25519,
    };
    (MuxedAccount::Ed25519(key.clone()).to_string(), key.0)
}

impl Chain {
    /// Lets `seconds` pass, and closes a ledger for every five of them.
    pub fn advance(&mut self, seconds: u32) {
        self.ledger += seconds.div_ceil(5);
        self.closed_at += u64::from(seconds);
    }

    /// Applies `envelope` in a new ledger, or gives the code that it is rejected with.
    pub fn apply(&mut self, envelope: &str) -> Result<Included, &'static str> {
        let Ok(TransactionEnvelope::Tx(TransactionV1Envelope { tx, signatures })) =
            TransactionEnvelope::from_xdr_base64(envelope, Limits::none())
        else {
            return Err("tx_malformed");
        };
        let only = tx.operations.first().filter(|_| tx.operations.len() == 1).map(|operation| &operation.body);
        let (Preconditions::Time(bounds), Some(OperationBody::Payment(payment))) = (&tx.cond, only) else {
            return Err("tx_not_supported");
        };
        if payment.amount <= 0 {
            return Err("tx_malformed");
        }
        let encoded = tx.to_xdr(Limits::none()).map_err(|_| "tx_malformed")?;
        let network = Digest::of(self.passphrase.as_bytes()).to_bytes();
        let hash = Digest::of(&[&network[..], &[0, 0, 0, 2], &encoded].concat());
        let (source, key) = account_of(&tx.source_account);
        let (destination, _) = account_of(&payment.destination);
        let is_signed = signatures.iter().any(|signed| {
            let signature = Signature::from_slice(&signed.signature.0);
            let verified =
                signature.and_then(|it| VerifyingKey::from_bytes(&key)?.verify_strict(&hash.to_bytes(), &it));
            signed.hint.0 == key[28..] && verified.is_ok()
        });

        // In the order of stellar-core: expiry and fee come before the sequence number.
        let has_destination = self.accounts.contains_key(&destination);
        let payer = self.accounts.get_mut(&source).ok_or("tx_no_source_account")?;
        let faults = [
            (bounds.min_time.0 > self.closed_at, "tx_too_early"),
            (bounds.max_time.0 < self.closed_at + 5, "tx_too_late"),
            (tx.fee < 100, "tx_insufficient_fee"),
            (tx.seq_num.0 != payer.sequence + 1, "tx_bad_seq"),
            (!is_signed, "tx_bad_auth"),
        ];
        if let Some((_, code)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(code);
        }
        let lumens = if payment.asset == Asset::Native { payment.amount } else { 0 };
        payer.sequence = tx.seq_num.0;
        payer.balance -= 100;
        let successful = has_destination && lumens <= payer.balance;
        if successful {
            payer.balance -= lumens;
            self.accounts.entry(destination).or_default().balance += lumens;
        }
        self.advance(5);
        let included = Included {
            hash: hash.to_string(),
            ledger: self.ledger,
            source,
            sequence: tx.seq_num.0,
            successful,
            bumped_as: None,
        };
        self.history.push(included.clone());
        Ok(included)
    }
}
