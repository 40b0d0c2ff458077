//! Learning from the ledger what became of a payment. It only reads, and never looks at a local clock.

use keelwork_core::{Error, Result};

use crate::network::{Network, NetworkStatus};
use crate::payment::instant;
use crate::state::{Fate, Sent, Settled};

/// The status of `network`, provided that it is the one with `passphrase`.
pub(crate) async fn status_of(network: &dyn Network, passphrase: &str) -> Result<NetworkStatus> {
    Some(network.status().await?).filter(|status| status.passphrase == passphrase).ok_or_else(|| {
        let message = format!("the server is not on the network {passphrase:?}; check `network` and `horizon_url`");
        Error::new("stellar.wrong_network", message)
    })
}

/// The fate of what `account` has `sent`, or `None` while nothing is proved.
pub(crate) async fn prove(
    network: &dyn Network,
    passphrase: &str,
    account: &str,
    sent: &Sent,
) -> Result<Option<Settled>> {
    // The status comes first: an absence counts only in a history that was already complete when it was searched.
    let status = status_of(network, passphrase).await?;
    if let Some(applied) = network.transaction(sent.hash).await? {
        return Ok(sent.settled_by(applied));
    }
    if status.seconds() <= sent.max_time || status.oldest_ledger > sent.ledger {
        return Ok(None);
    }

    // History can be filtered and replicas can lag, so the sequence number must tell the same story.
    let Some(state) = network.account(account).await? else { return Ok(None) };
    let witness = if state.sequence < sent.sequence {
        if state.as_of.is_some_and(|ledger| ledger < status.latest_ledger) {
            return Ok(None);
        }
        "its sequence number is unused".to_owned()
    } else {
        match network.transaction_by_sequence(account, sent.sequence).await? {
            None => return Ok(None),
            Some(own) if own.hash == sent.hash => return Ok(sent.settled_by(own)),
            Some(other) => format!("transaction {} took its sequence number", other.hash),
        }
    };
    let (hash, expiry, ledger) = (sent.hash, instant(sent.max_time), status.latest_ledger);
    let evidence =
        format!("Not paid: transaction {hash} expired at {expiry}, is in no ledger up to {ledger}, and {witness}.");
    Ok(Some(sent.settled(Fate::Void, evidence)))
}
