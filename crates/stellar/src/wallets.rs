//! What the host can do with its wallets.

use std::{collections::BTreeMap, fmt, sync::Arc};

use keelwork_core::{Digest, Error, Owner, Result, event::Settlement, message::ToolStatus, tool::Tool};

use crate::desk::{Desk, Route};
use crate::{book::Fate, payment::Envelope, shelf::Reading, tools};

/// The wallets of a [`Stellar`](crate::Stellar) plugin, which provides it as the port `stellar-wallets`. Clones are
/// cheap. No model can reach these methods.
///
/// A `wallet` that the options do not name is the error `stellar.unknown_wallet`.
#[derive(Clone)]
pub struct Wallets(pub(crate) Arc<Desk>);

keelwork_core::port!(Wallets, "stellar-wallets");

/// What is on record of a wallet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WalletStatus {
    /// The hash of the payment that is in flight or in doubt. It blocks every other.
    pub pending: Option<Digest>,
    /// What counts against the daily limits: decimals, by asset.
    pub spent: BTreeMap<String, String>,
}

impl WalletStatus {
    fn of(Reading { book, now, .. }: Reading) -> Self {
        let spent = book.spending(now).into_iter().map(|(asset, amount)| (asset.to_owned(), amount.to_string()));
        Self { spent: spent.collect(), pending: book.pending.as_ref().map(|sent| sent.hash) }
    }
}

impl Wallets {
    /// `wallet.prepare_payment` and `wallet.submit_payment`, for use with no plugin.
    pub fn tools(&self) -> Vec<Tool> {
        vec![tools::prepare_payment(self.0.clone()), tools::submit_payment(self.0.clone())]
    }

    /// Reads the store, and asks no network.
    pub async fn status(&self, wallet: &str) -> Result<WalletStatus> {
        self.0.shelf.read(self.account(wallet)?).await.map(WalletStatus::of)
    }

    /// Settles the pending payment if the ledger decides it, as the next payment would. It sends nothing.
    pub async fn reconcile(&self, wallet: &str) -> Result<WalletStatus> {
        self.0.catch_up(self.account(wallet)?).await.map(WalletStatus::of)
    }

    /// Settles the pending payment `hash` on the host's word, where the network can prove nothing: its server has
    /// dropped that part of history, say. A wrong [`did_not_happen`](Settlement::did_not_happen) can pay twice.
    ///
    /// # Errors
    ///
    /// `stellar.not_pending` unless that payment is the one that blocks the wallet. The ledger is asked first. If
    /// it proves the opposite, that is stored, and the error is `stellar.contradicted`.
    pub async fn settle(&self, wallet: &str, hash: Digest, settlement: Settlement) -> Result<()> {
        let account = self.account(wallet)?;
        let not_pending = || {
            Error::new("stellar.not_pending", format!("transaction {hash} is not pending; read the wallet's status"))
        };
        let pending = self.0.shelf.read(account).await?.book.pending;
        let sent = pending.filter(|sent| sent.hash == hash).ok_or_else(not_pending)?;
        let happened = settlement.status == ToolStatus::Ok;
        let word = sent.settled(if happened { Fate::Paid } else { Fate::Void }, settlement.evidence);
        // A server that is gone for good is one reason to be here.
        let settled = self.0.prove(account, &sent).await.ok().flatten().unwrap_or(word);
        if !self.0.close(account, &settled).await? {
            return Err(not_pending());
        }
        if happened != (settled.fate == Fate::Paid) {
            let message = format!("the ledger proves the opposite, which is now on record. {}", settled.evidence);
            return Err(Error::new("stellar.contradicted", message));
        }
        Ok(())
    }

    /// Puts a prepared `envelope` on record as sent, and returns its SEP-7 URI. Call it before you give that URI to
    /// whoever holds the key.
    ///
    /// It makes the checks of a submission, but for approval. The payment then blocks the wallet until the ledger
    /// decides it, and counts against the limits if it is paid.
    pub async fn hand_off(&self, owner: &Owner, wallet: &str, envelope: &str) -> Result<String> {
        let envelope = Envelope::decode(envelope, self.0.options.passphrase())?;
        self.0.claim(owner, wallet, &envelope, Route::HandOff).await.map(|_| envelope.uri())
    }

    fn account(&self, wallet: &str) -> Result<&str> {
        self.0.mandates.get(wallet).map(|mandate| mandate.address.as_str()).ok_or_else(|| {
            Error::new("stellar.unknown_wallet", format!("there is no wallet {wallet:?}; add it to `stellar.wallets`"))
        })
    }
}

impl fmt::Debug for Wallets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.mandates.keys()).finish()
    }
}
