//! What the host can do with its wallets.

use std::{collections::BTreeMap, fmt, sync::Arc};

use keelwork_core::{Digest, Error, Owner, Result, event::Settlement, tool::Tool};

use crate::payments::{Payments, Route};
use crate::{payment::Envelope, records::Reading, state::Fate, tools};

/// The wallets of a [`Stellar`](crate::Stellar) plugin, which provides it as the port `stellar-wallets`. Clones are
/// cheap. No model can reach these methods.
///
/// A `wallet` that the options do not name is the error `stellar.unknown_wallet`.
///
/// # One payment at a time
///
/// Each account has a record in the agent's store, which belongs to no owner. All owners, sessions and processes on that
/// store share it, as do two wallet ids for one account, and it outlives conversations.
///
/// 1. The payment is checked against the record and the network, and signed.
/// 2. One compare-and-swap stores its hash, signed bytes, sequence number, expiry and the current ledger. Of several
///    payments that race, one gets here. From now on the wallet refuses others with `stellar.blocked`.
/// 3. It is submitted, once. Nothing ever resends it.
/// 4. Its fate is stored, which frees the wallet and, if it was paid, counts it against the day.
///
/// Payments that were prepared side by side have the same sequence number, so all but the first are `stellar.stale` and
/// must be prepared again. An envelope that has been paid is `stellar.already_paid`. One whose sequence number is used,
/// by a transaction that neither the record nor the server shows, is `stellar.maybe_paid`: submit it later to learn
/// which.
///
/// # Unknown outcomes
///
/// After a timeout, a dropped connection or a crash, the wallet stays blocked. The same goes for a refusal that reached
/// no ledger, such as `tx_bad_seq` or `tx_insufficient_fee`: an envelope that has landed can draw a refusal too, and
/// one that is refused now can be valid later.
///
/// | Evidence | Outcome |
/// | --- | --- |
/// | The transaction is in a ledger, also inside a fee bump | Paid or failed, as the ledger says |
/// | The server is on the right network, its latest ledger closed after the expiry, and its history reaches back to the stored ledger. *Then* the transaction is not found. The account's sequence number is still lower as of that ledger, or another transaction took it | Not paid |
/// | The call never reached step 2. It is barred in the record first, in case its process is only frozen | Not paid |
/// | Anything else | Still unknown |
///
/// No local clock is used. So with a healthy server, a block ends `valid_seconds` after the payment was prepared. It
/// lasts until the host settles it if the server has dropped the stored ledger, if the account is gone, or if the
/// sequence number is used and none of the account's last 1,000 transactions has it.
#[derive(Clone)]
pub struct Wallets(pub(crate) Arc<Payments>);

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
    fn of(Reading { state, now, .. }: Reading) -> Self {
        let spent = state.spending(now).into_iter().map(|(asset, amount)| (asset.to_owned(), amount.to_string()));
        Self { spent: spent.collect(), pending: state.pending.as_ref().map(|sent| sent.hash) }
    }
}

impl Wallets {
    /// `wallet.prepare_payment` and `wallet.submit_payment`, for use with no plugin.
    pub fn tools(&self) -> Vec<Tool> {
        vec![tools::prepare_payment(self.0.clone()), tools::submit_payment(self.0.clone())]
    }

    /// Reads the store, and asks no network.
    pub async fn status(&self, wallet: &str) -> Result<WalletStatus> {
        self.0.records.read(self.account(wallet)?).await.map(WalletStatus::of)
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
        let pending = self.0.records.read(account).await?.state.pending;
        let sent = pending.filter(|sent| sent.hash == hash).ok_or_else(not_pending)?;
        let happened = settlement.has_happened();
        let word = sent.settled(if happened { Fate::Paid } else { Fate::Void }, settlement.evidence);
        // A server that is gone for good is one reason to be here.
        let settled = self.0.prove(account, &sent).await.ok().flatten().unwrap_or(word);
        if !self.0.close(account, &settled).await? {
            return Err(not_pending());
        }
        if happened != (settled.fate == Fate::Paid) {
            let message = format!(
                "the ledger contradicts this settlement, so the ledger's outcome was recorded instead. {}",
                settled.evidence
            );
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
