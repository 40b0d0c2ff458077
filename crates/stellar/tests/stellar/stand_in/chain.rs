//! A ledger that applies payments by Stellar's rules. It shares no code with the crate under test.

use std::collections::BTreeMap;

use ed25519_dalek::{Signature, VerifyingKey};
use keelwork_core::Digest;
use stellar_xdr::{
    Asset, Limits, MuxedAccount, OperationBody, Preconditions, ReadXdr, TransactionEnvelope, TransactionV1Envelope,
    WriteXdr,
};

pub(crate) const PASSPHRASE: &str = "Test SDF Network ; September 2015";

#[derive(Clone, Default)]
pub(crate) struct Holding {
    pub(crate) sequence: i64,
    /// Stroops of lumens. Issued assets are not counted.
    pub(crate) balance: i64,
    pub(crate) memo_required: bool,
}

#[derive(Clone)]
pub(crate) struct Included {
    pub(crate) hash: String,
    pub(crate) ledger: u32,
    pub(crate) source: String,
    pub(crate) sequence: i64,
    pub(crate) successful: bool,
    /// The hash of the fee bump that someone wrapped it in.
    pub(crate) bumped_as: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Chain {
    pub(crate) passphrase: String,
    pub(crate) oldest: u32,
    pub(crate) ledger: u32,
    /// Unix seconds.
    pub(crate) closed_at: u64,
    pub(crate) accounts: BTreeMap<String, Holding>,
    pub(crate) history: Vec<Included>,
}

impl Default for Chain {
    fn default() -> Self {
        let (accounts, history) = Default::default();
        Self { passphrase: PASSPHRASE.into(), oldest: 2, ledger: 1000, closed_at: 1_700_000_000, accounts, history }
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
    /// Closes a ledger every five seconds.
    pub(crate) fn advance(&mut self, seconds: u32) {
        self.ledger += seconds.div_ceil(5);
        self.closed_at += u64::from(seconds);
    }

    /// Applies `envelope` in a new ledger, or gives the code that it is rejected with.
    pub(crate) fn apply(&mut self, envelope: &str) -> Result<Included, &'static str> {
        let Ok(TransactionEnvelope::Tx(TransactionV1Envelope { tx, signatures })) =
            TransactionEnvelope::from_xdr_base64(envelope, Limits::none())
        else {
            return Err("tx_malformed");
        };
        let (Preconditions::Time(bounds), OperationBody::Payment(payment)) = (&tx.cond, &tx.operations[0].body) else {
            return Err("tx_not_supported");
        };
        let network = Digest::of(self.passphrase.as_bytes()).to_bytes();
        let hash = Digest::of(&[&network[..], &[0, 0, 0, 2], &tx.to_xdr(Limits::none()).unwrap()].concat());
        let ((source, key), (destination, _)) = (account_of(&tx.source_account), account_of(&payment.destination));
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
        (payer.sequence, payer.balance) = (tx.seq_num.0, payer.balance - 100);
        let successful = has_destination && lumens <= payer.balance;
        if successful {
            payer.balance -= lumens;
            self.accounts.entry(destination).or_default().balance += lumens;
        }
        self.advance(5);
        let (hash, ledger, sequence) = (hash.to_string(), self.ledger, tx.seq_num.0);
        let included = Included { hash, ledger, source, sequence, successful, bumped_as: None };
        self.history.push(included.clone());
        Ok(included)
    }
}
