//! The life of a payment: prepared, checked, put on record, sent and settled.

use std::{collections::BTreeMap, sync::Arc};

use keelwork_core::event::Settlement;
use keelwork_core::{Digest, Error, Owner, Result};
use stellar_xdr::{Memo, MuxedAccount};

use crate::network::{Network, NetworkStatus};
use crate::options::Mandate;
use crate::payment::{Envelope, Payment, instant};
use crate::records::{Lookup, Reading, Records};
use crate::state::{Change, Fate, Sent, Settled};
use crate::{SignRequest, Signer, StellarOptions};
use crate::{address, amount::Stroops, asset::Asset, memo, proof, stale};

/// How often a wallet's state is read again because another process changed it first.
const ROUNDS: usize = 16;

pub(crate) struct Payments {
    pub(crate) options: StellarOptions,
    pub(crate) mandates: BTreeMap<String, Mandate>,
    pub(crate) signers: BTreeMap<String, Arc<dyn Signer>>,
    pub(crate) network: Arc<dyn Network>,
    pub(crate) records: Records,
}

/// What is asked for.
pub(crate) struct Order {
    pub(crate) destination: MuxedAccount,
    pub(crate) asset: Asset,
    pub(crate) amount: Stroops,
    pub(crate) memo: Memo,
}

/// How a payment leaves.
#[derive(Clone, Copy)]
pub(crate) enum Route<'a> {
    /// Signed and submitted by the call with this idempotency key.
    Call(&'a str, &'a dyn Signer),
    /// As a SEP-7 URI, for another wallet to sign and submit.
    HandOff,
}

impl Payments {
    /// Another owner's wallet is indistinguishable from a missing one.
    pub(crate) fn wallet(&self, owner: &Owner, id: &str) -> Result<&Mandate> {
        self.mandates.get(id).filter(|mandate| mandate.is_open_to(owner)).ok_or_else(|| {
            let open = self.mandates.iter().filter(|(_, mandate)| mandate.is_open_to(owner));
            let open: Vec<_> = open.take(20).map(|(id, _)| format!("`{id}`")).collect();
            let open = if open.is_empty() { "none".to_owned() } else { open.join(", ") };
            Error::new("stellar.unknown_wallet", format!("there is no such wallet; this user has {open}"))
        })
    }

    pub(crate) fn signer(&self, wallet: &str) -> Result<&dyn Signer> {
        self.signers.get(wallet).map(|signer| &**signer).ok_or_else(|| {
            Error::new(
                "stellar.no_signer",
                "the host has no signer for this wallet; whoever holds the secret key must sign the payment",
            )
        })
    }

    /// Builds the envelope for `order`, and writes nothing. If a payment that was in doubt has been decided meanwhile,
    /// that is returned too: the caller may be about to repeat it.
    pub(crate) async fn prepare(&self, wallet: &Mandate, order: Order) -> Result<(Envelope, Option<Settled>)> {
        let Order { destination, asset, amount, memo } = order;
        wallet.allow(&asset, amount, Stroops::default())?;
        let Reading { mut state, now, .. } = self.records.read(&wallet.address).await?;
        let mut earlier = None;
        if let Some(sent) = &state.pending {
            let settled = self.prove(&wallet.address, sent).await?.ok_or_else(|| blocked(sent))?;
            state.apply(&Change::Settled(settled.clone()), now);
            earlier = Some(settled);
        }
        wallet.allow(&asset, amount, state.spent(&asset, now))?;
        let (status, shown) = self.look_at(wallet).await?;
        let payment = Payment {
            source: wallet.key,
            sequence: state.next_sequence(shown, &status),
            fee: self.options.fee_stroops,
            min_time: 0,
            max_time: status.seconds() + u64::from(self.options.valid_seconds),
            destination,
            asset,
            amount,
            memo,
        };
        self.check_destination(&payment).await?;
        Ok((Envelope::new(payment, self.options.passphrase())?, earlier))
    }

    /// Decodes `envelope`, provided that it has `hash` on this network.
    pub(crate) fn decode(&self, envelope: &str, hash: &str) -> Result<Envelope> {
        let envelope = Envelope::decode(envelope, self.options.passphrase())?;
        if hash.parse::<Digest>().ok() != Some(envelope.hash()) {
            let message = "the hash is not this envelope's; pass both exactly as they were prepared";
            return Err(Error::new("stellar.hash_mismatch", message));
        }
        Ok(envelope)
    }

    /// The checks that need neither the store nor the network. Anyone may have written the envelope.
    pub(crate) fn admit(&self, owner: &Owner, wallet: &str, envelope: &Envelope) -> Result<&Mandate> {
        let wallet = self.wallet(owner, wallet)?;
        let payment = envelope.payment();
        let most = self.options.fee_stroops;
        if payment.source != wallet.key {
            let message = "the envelope pays from another account than this wallet's; prepare it for this wallet";
            return Err(Error::new("stellar.invalid_envelope", message));
        }
        if payment.fee > most {
            let message = format!("the envelope bids a fee of more than {most} stroops; prepare the payment again");
            return Err(Error::new("stellar.invalid_fee", message));
        }
        wallet.allow(&payment.asset, payment.amount, Stroops::default()).map(|()| wallet)
    }

    /// Makes every check, signs, and puts the payment on record as the account's one payment in flight. Nothing has
    /// left the process if it fails.
    pub(crate) async fn claim(
        &self,
        owner: &Owner,
        wallet: &str,
        envelope: &Envelope,
        route: Route<'_>,
    ) -> Result<Sent> {
        let wallet = self.admit(owner, wallet, envelope)?;
        let payment = envelope.payment();
        for _ in 0..ROUNDS {
            let reading = self.catch_up(&wallet.address).await?;
            if let Some(sent) = &reading.state.pending {
                return Err(blocked(sent));
            }
            if matches!(route, Route::Call(call, _) if reading.state.is_withdrawn(call)) {
                return Err(Error::new(
                    "stellar.withdrawn",
                    "this call stalled and was treated as lost, so it may no longer submit the payment",
                ));
            }
            let (status, shown) = self.look_at(wallet).await?;
            let next = reading.state.next_sequence(shown, &status);
            if let Some(cause) = stale::cause(payment, next, &status, self.options.valid_seconds) {
                let refusal = stale::refusal(self, &reading, envelope, cause).await?;
                // Another call may have sent this very envelope since the state was read.
                if self.records.is_current(&reading).await? {
                    return Err(refusal);
                }
                continue;
            }
            wallet.allow(&payment.asset, payment.amount, reading.state.spent(&payment.asset, reading.now))?;
            self.check_destination(payment).await?;

            let (call, bytes) = match route {
                Route::Call(call, signer) => {
                    let request = SignRequest::new(envelope.hash(), envelope.unsigned(), self.options.passphrase());
                    (Some(call.to_owned()), envelope.signed(signer.sign(request).await?)?)
                }
                Route::HandOff => (None, envelope.unsigned().to_owned()),
            };
            let sent = Sent {
                owner: owner.clone(),
                call,
                hash: envelope.hash(),
                envelope: bytes,
                sequence: payment.sequence,
                max_time: payment.max_time,
                ledger: status.latest_ledger,
                asset: payment.asset.to_string(),
                stroops: payment.amount,
            };
            if self.records.write(reading, Change::Sent(sent.clone())).await? {
                return Ok(sent);
            }
        }
        Err(contended())
    }

    /// Submits what was claimed, once. An error means that its fate is unknown.
    pub(crate) async fn send(&self, account: &str, sent: &Sent) -> Result<Settled> {
        let settled = match self.network.submit(&sent.envelope).await {
            Ok(applied) => sent.settled_by(applied).ok_or_else(|| {
                Error::new("stellar.network", "the server answered the submission with another transaction")
            })?,
            // No refusal proves that these bytes cannot land, or have not. Only the ledger does.
            Err(error) => match self.prove(account, sent).await {
                Ok(Some(settled)) if settled.fate == Fate::Paid => settled,
                Ok(Some(settled)) => {
                    Settled { evidence: format!("{} {}", settled.evidence, error.message()), ..settled }
                }
                Ok(None) | Err(_) => return Err(error),
            },
        };
        // If this cannot be stored, the payment stays pending, and the next one looks it up again.
        let _ = self.close(account, &settled).await;
        Ok(settled)
    }

    /// What became of the `call` that was to submit `envelope`.
    pub(crate) async fn reconcile(&self, call: &str, envelope: &Envelope) -> Result<Option<Settlement>> {
        let account = envelope.account();
        let is_own = |by: &Option<String>| by.as_deref() == Some(call);
        for _ in 0..ROUNDS {
            let mut reading = self.records.read(&account).await?;
            if reading.state.pending.as_ref().is_some_and(|sent| is_own(&sent.call)) {
                reading = self.catch_up(&account).await?;
            }
            if reading.state.pending.as_ref().is_some_and(|sent| is_own(&sent.call)) {
                return Ok(None);
            }
            if let Some(settled) = self.records.find(&reading, Lookup::Call(call)).await? {
                return Ok(Some(settled.into()));
            }
            // It has sent nothing so far. Its process may only be frozen, so it is barred before that is declared.
            if reading.state.is_withdrawn(call)
                || self.records.write(reading, Change::Withdrawn { call: call.into() }).await?
            {
                let evidence = "This call stopped before it sent anything. To go on, submit the same envelope again, \
                                which cannot pay twice.";
                return Ok(Some(Settlement::did_not_happen(evidence)));
            }
        }
        Err(contended())
    }

    /// The account's state, with its pending payment settled if the ledger decides it.
    pub(crate) async fn catch_up(&self, account: &str) -> Result<Reading> {
        let reading = self.records.read(account).await?;
        let Some(sent) = &reading.state.pending else { return Ok(reading) };
        let Some(settled) = self.prove(account, sent).await? else { return Ok(reading) };
        self.close(account, &settled).await?;
        self.records.read(account).await
    }

    /// Stores `settled`, and says whether its payment was still pending.
    pub(crate) async fn close(&self, account: &str, settled: &Settled) -> Result<bool> {
        for _ in 0..ROUNDS {
            let reading = self.records.read(account).await?;
            if reading
                .state
                .pending
                .as_ref()
                .is_none_or(|sent| (sent.hash, &sent.call) != (settled.hash, &settled.call))
            {
                return Ok(false);
            }
            if self.records.write(reading, Change::Settled(settled.clone())).await? {
                return Ok(true);
            }
        }
        Err(contended())
    }

    pub(crate) async fn prove(&self, account: &str, sent: &Sent) -> Result<Option<Settled>> {
        proof::prove(&*self.network, self.options.passphrase(), account, sent).await
    }

    /// The network's status, and the wallet's sequence number as it shows it.
    async fn look_at(&self, wallet: &Mandate) -> Result<(NetworkStatus, i64)> {
        let status = proof::status_of(&*self.network, self.options.passphrase()).await?;
        let account = self.network.account(&wallet.address).await?.ok_or_else(|| {
            let message = format!("the wallet's account {} is not on this network; fund it first", wallet.address);
            Error::new("stellar.no_account", message)
        })?;
        Ok((status, account.sequence))
    }

    /// SEP-29, from which muxed addresses are exempt.
    async fn check_destination(&self, payment: &Payment) -> Result<()> {
        let address = address::id_of(address::key_of(&payment.destination)).to_string();
        let Some(account) = self.network.account(&address).await? else {
            let message = format!("the account {address} is not on this network; check the destination");
            return Err(Error::new("stellar.no_account", message));
        };
        let is_muxed = matches!(payment.destination, MuxedAccount::MuxedEd25519(_));
        if account.memo_required && !is_muxed && memo::is_blank(&payment.memo) {
            let message = "the destination requires a memo to tell its customers apart; ask the recipient for theirs";
            return Err(Error::new("stellar.memo_required", message));
        }
        Ok(())
    }
}

fn blocked(sent: &Sent) -> Error {
    let message = format!(
        "this wallet is blocked while the outcome of transaction {} is unknown; it may be paid until {}, so wait, \
         and do not make that payment another way. If the block lasts well past that time, the host must settle it",
        sent.hash,
        instant(sent.max_time)
    );
    Error::new("stellar.blocked", message).with_retryable(true)
}

fn contended() -> Error {
    Error::new("stellar.blocked", "other payments keep changing this wallet; try again").with_retryable(true)
}
