//! Refusing an envelope that cannot be the account's next payment.
//!
//! One that has been paid is among them, so the advice to prepare it again needs evidence that it was not.

use keelwork_core::{Error, Result};

use crate::payment::{Envelope, Payment};
use crate::records::{Lookup, Reading};
use crate::{network::NetworkStatus, payments::Payments};

/// How far, in seconds, the server that checks a payment may be behind the one that prepared it.
const SKEW: u64 = 60;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    SequenceUsed,
    SequenceAhead,
    Expired,
    TooLong,
}

/// Why `payment` cannot be sent when the account's `next` sequence number is due, if it cannot.
pub(crate) fn cause(payment: &Payment, next: i64, status: &NetworkStatus, valid_seconds: u32) -> Option<Cause> {
    let now = status.seconds();
    if payment.sequence < next {
        Some(Cause::SequenceUsed)
    } else if payment.sequence > next {
        Some(Cause::SequenceAhead)
    } else if payment.max_time <= now {
        Some(Cause::Expired)
    } else if payment.min_time > now || payment.max_time > now + u64::from(valid_seconds) + SKEW {
        Some(Cause::TooLong)
    } else {
        None
    }
}

/// What to tell whoever submitted `envelope`. It holds only while the state is as in `reading`.
pub(crate) async fn refusal(
    payments: &Payments,
    reading: &Reading,
    envelope: &Envelope,
    cause: Cause,
) -> Result<Error> {
    let hash = envelope.hash();
    let sequence = envelope.payment().sequence;
    let paid =
        Error::new("stellar.already_paid", format!("transaction {hash} has been paid already; do not pay it again"));
    if payments.records.find(reading, Lookup::Paid(hash)).await?.is_some() {
        return Ok(paid);
    }
    // The key's holder may have sent it from a wallet of their own.
    let mut applied = payments.network.transaction(hash).await?;
    if applied.is_none() && cause == Cause::SequenceUsed && !reading.state.has_consumed(sequence) {
        applied = payments.network.transaction_by_sequence(&envelope.account(), sequence).await?;
        if applied.is_none() {
            let message = format!(
                "the envelope's sequence number is used, and the server does not show by which transaction, so \
                 {hash} may have been paid; submit it again later to learn that, and do not prepare it again"
            );
            return Ok(Error::new("stellar.maybe_paid", message).with_retryable(true));
        }
    }
    if applied.is_some_and(|applied| applied.hash == hash && applied.successful) {
        return Ok(paid);
    }
    let fault = match cause {
        Cause::SequenceUsed => "has a sequence number that is used, as when another payment went first",
        Cause::SequenceAhead => "does not have the wallet's next sequence number",
        Cause::Expired => "has expired",
        Cause::TooLong => "has time bounds that reach further than this host allows",
    };
    Ok(Error::new("stellar.stale", format!("the envelope {fault}; prepare the payment again")))
}
