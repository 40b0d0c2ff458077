//! A transaction of one payment, and its encodings.

use std::fmt;

use ed25519_dalek::VerifyingKey;
use keelwork_core::{Digest, Error, Result, Timestamp};
use stellar_xdr::{
    DecoratedSignature, Limits, Memo, MuxedAccount, Operation, OperationBody, PaymentOp, Preconditions, ReadXdr,
    SequenceNumber, Signature, SignatureHint, TimeBounds, TimePoint, Transaction, TransactionEnvelope, TransactionExt,
    TransactionV1Envelope, Uint256, WriteXdr,
};
use url::form_urlencoded::byte_serialize;

use crate::{address, amount::Stroops, asset::Asset, memo};

/// The least that the network takes for one operation, in stroops.
pub(crate) const MIN_FEE: u32 = 100;
/// Well above the largest envelope of one payment, in bytes.
const MAX_ENVELOPE: usize = 1024;

/// Everything that a transaction says.
#[derive(Clone, Debug)]
pub(crate) struct Payment {
    pub(crate) source: [u8; 32],
    pub(crate) sequence: i64,
    pub(crate) fee: u32,
    /// Unix seconds on the ledger's clock, inclusive, as is `max_time`.
    pub(crate) min_time: u64,
    pub(crate) max_time: u64,
    pub(crate) destination: MuxedAccount,
    pub(crate) asset: Asset,
    pub(crate) amount: Stroops,
    pub(crate) memo: Memo,
}

/// A valid payment on one network. What is shown, what is hashed and what is signed all come from this one value.
#[derive(Clone, Debug)]
pub(crate) struct Envelope {
    payment: Payment,
    passphrase: String,
    transaction: Transaction,
    hash: Digest,
    unsigned: String,
}

fn malformed(cause: impl fmt::Display) -> Error {
    Error::new("stellar.invalid_envelope", format!("the envelope {cause}; pass it exactly as it was prepared"))
}

fn encode(tx: Transaction, signatures: Vec<DecoratedSignature>) -> Result<String, stellar_xdr::Error> {
    let envelope = TransactionV1Envelope { tx, signatures: signatures.try_into()? };
    TransactionEnvelope::Tx(envelope).to_xdr_base64(Limits::none())
}

impl Envelope {
    pub(crate) fn new(payment: Payment, passphrase: &str) -> Result<Self> {
        if payment.fee < MIN_FEE {
            return Err(Error::new("stellar.invalid_fee", format!("the fee must be at least {MIN_FEE} stroops")));
        }
        // With no expiry, waiting could never show that a lost submission is dead.
        if payment.max_time == 0 || payment.min_time > payment.max_time {
            let message = "the transaction must expire, and not before it becomes valid";
            return Err(Error::new("stellar.invalid_time_bounds", message));
        }
        let body = OperationBody::Payment(PaymentOp {
            destination: payment.destination.clone(),
            asset: payment.asset.to_xdr(),
            amount: payment.amount.0.try_into().map_err(malformed)?,
        });
        let bounds = TimeBounds { min_time: TimePoint(payment.min_time), max_time: TimePoint(payment.max_time) };
        let transaction = Transaction {
            source_account: MuxedAccount::Ed25519(Uint256(payment.source)),
            fee: payment.fee,
            seq_num: SequenceNumber(payment.sequence),
            cond: Preconditions::Time(bounds),
            memo: payment.memo.clone(),
            operations: vec![Operation { source_account: None, body }].try_into().map_err(malformed)?,
            ext: TransactionExt::V0,
        };
        let hash = transaction.hash(Digest::of(passphrase.as_bytes()).to_bytes()).map_err(malformed)?;
        let unsigned = encode(transaction.clone(), Vec::new()).map_err(malformed)?;
        Ok(Self { payment, passphrase: passphrase.into(), transaction, hash: Digest::from_bytes(hash), unsigned })
    }

    /// Reads an unsigned envelope. It must be byte for byte what its payment encodes to, so it hides nothing.
    pub(crate) fn decode(base64: &str, passphrase: &str) -> Result<Self> {
        let other = || malformed("is not an unsigned transaction of one payment with time bounds");
        if base64.len() > 2 * MAX_ENVELOPE {
            return Err(other());
        }
        let read = TransactionEnvelope::from_xdr_base64(base64, Limits { depth: 32, len: MAX_ENVELOPE });
        let TransactionEnvelope::Tx(TransactionV1Envelope { tx, .. }) =
            read.map_err(|_| malformed("is not a transaction in base64 XDR"))?
        else {
            return Err(other());
        };
        let (Preconditions::Time(bounds), [Operation { body: OperationBody::Payment(operation), .. }]) =
            (&tx.cond, tx.operations.as_slice())
        else {
            return Err(other());
        };
        let payment = Payment {
            source: address::key_of(&tx.source_account),
            sequence: tx.seq_num.0,
            fee: tx.fee,
            min_time: bounds.min_time.0,
            max_time: bounds.max_time.0,
            destination: operation.destination.clone(),
            asset: Asset::from_xdr(&operation.asset)?,
            amount: Stroops::payable(operation.amount)?,
            memo: tx.memo.clone(),
        };
        Some(Self::new(payment, passphrase)?).filter(|rebuilt| rebuilt.unsigned == base64).ok_or_else(other)
    }

    pub(crate) fn payment(&self) -> &Payment {
        &self.payment
    }

    pub(crate) fn hash(&self) -> Digest {
        self.hash
    }

    pub(crate) fn unsigned(&self) -> &str {
        &self.unsigned
    }

    /// The G address that pays.
    pub(crate) fn account(&self) -> String {
        address::id_of(self.payment.source).to_string()
    }

    /// The envelope with `signature`, which must be the paying account's own.
    pub(crate) fn signed(&self, signature: [u8; 64]) -> Result<String> {
        let (source, hash) = (self.payment.source, self.hash.to_bytes());
        let check = |key: VerifyingKey| key.verify_strict(&hash, &ed25519_dalek::Signature::from_bytes(&signature));
        VerifyingKey::from_bytes(&source).and_then(check).map_err(|_| {
            let message = format!(
                "the signature does not match the account {}; give the wallet that account's signer",
                self.account()
            );
            Error::new("stellar.wrong_signer", message)
        })?;
        let [.., a, b, c, d] = source;
        let signature = Signature(signature.to_vec().try_into().map_err(malformed)?);
        let signature = DecoratedSignature { hint: SignatureHint([a, b, c, d]), signature };
        encode(self.transaction.clone(), vec![signature]).map_err(malformed)
    }

    /// The SEP-7 request to sign it. It always names the network, since a wallet takes silence for the public one.
    pub(crate) fn uri(&self) -> String {
        // A literal `+` is escaped by now, so those that are left stand for spaces, which only forms write so.
        let escape = |text: &str| byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20");
        format!("web+stellar:tx?xdr={}&network_passphrase={}", escape(&self.unsigned), escape(&self.passphrase))
    }
}

/// The instant that a transaction's time bound names.
pub(crate) fn instant(seconds: u64) -> Timestamp {
    Timestamp::from_millis(seconds.saturating_mul(1000))
}

/// What a person approves.
impl fmt::Display for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Payment { amount, asset, destination, fee, max_time, memo, .. } = &self.payment;
        match asset {
            Asset::Native => write!(f, "Pay {amount} XLM")?,
            Asset::Issued { code, issuer } => {
                write!(f, "Pay {amount} of the asset {code} issued by {}", address::id_of(*issuer))?;
            }
        }
        write!(f, " from {} to {destination} on ", self.account())?;
        match self.passphrase.as_str() {
            crate::options::TEST => f.write_str("the test network")?,
            crate::options::PUBLIC => f.write_str("the PUBLIC network")?,
            other => write!(f, "the network {other:?}")?,
        }
        let (fee, expiry, memo) = (Stroops((*fee).into()), instant(*max_time), memo::describe(memo));
        write!(f, ". Fee at most {fee} XLM, valid until {expiry}, hash {}, {memo}", self.hash)
    }
}
