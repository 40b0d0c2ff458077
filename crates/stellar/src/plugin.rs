//! The plugin, which is also the builder of [`Wallets`].

use std::{collections::BTreeMap, fmt, sync::Arc};

use keelwork_core::log::{Durability, SessionLog};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Error, Result, Secret, SecretSource, async_trait, hook::Policy, manifest, tool::Tool};

use crate::network::Network;
use crate::{Signer, StellarOptions, Wallet, Wallets, options, payments::Payments, records::Records, tools::Screening};

/// The plugin `stellar`. It contributes the tools `wallet.prepare_payment` and `wallet.submit_payment`, provides
/// [`Wallets`], and keeps its records in the agent's store.
///
/// # The arguments of a payment
///
/// | Argument | Rule |
/// | --- | --- |
/// | `destination` | A G or M address of an account that exists. A G account that requires a memo (SEP-29) is not paid without one |
/// | `amount` | A plain decimal in a string, with at most 7 decimals. It is never rounded, and never a float |
/// | `asset` | `XLM`, the default, or `CODE:ISSUER` |
/// | `memo` | By `memo_type`: `text` (the default) of up to 28 bytes, a 64-bit `id`, or a `hash` or `return` of 64 hex digits |
///
/// # The tools
///
/// `wallet.prepare_payment` gives the unsigned `envelope`, its `hash`, a SEP-7 `uri` and a `summary`. It sends and
/// reserves nothing. `wallet.submit_payment` takes `wallet`, `envelope` and `hash`. A model could write an envelope of
/// its own, so submission checks everything again, and refuses one that holds anything but a single payment. The
/// approval holds for that hash alone.
///
/// The network `public` refuses a store that ends with the process. A payment counts against `per_day` for 24 hours,
/// rounded up to the full hour; fees do not count. Keys are given in code only: implement `Signer` for a key service or
/// a device. Encodings and signatures match those of Python's `stellar-sdk`.
///
/// An unknown payment is looked up as each turn begins, on `session.reconcile()`, and at the wallet's next payment.
/// `session.settle` does not lift a block; `Wallets::settle` does. Erasing an owner leaves the account's record, with
/// the name of each payment's owner.
///
/// # Limits
///
/// - The record knows only what goes through its store. Payments made with the same key elsewhere are not counted. That
///   includes a prepared `uri` that someone signs in their own wallet, unless the host called `Wallets::hand_off`
///   first.
/// - A second payment of the same amount, prepared and approved anew, is a second payment.
/// - A `reviewer` hook that approves `wallet.submit_payment` takes the person's place.
/// - A crash or a cancel just after the payment is stored blocks the wallet until the expiry, although nothing was
///   sent.
/// - The Horizon server is trusted to tell the truth about what it has seen. A replica that lags is known by its
///   `Latest-Ledger` header, so a proxy in front of several must pass that on.
/// - Every payment stays on record. Finding an earlier one takes the same few reads however many there are.
/// - Only an account's own key can sign: there is no multi-signature, path payment or account creation.
/// - A model's arguments are stored, so a secret key that it gives as an address is in the journal. No error repeats
///   it.
#[derive(Clone, Default)]
#[must_use]
pub struct Stellar {
    options: StellarOptions,
    signers: BTreeMap<String, Arc<dyn Signer>>,
    network: Option<Arc<dyn Network>>,
}

impl Stellar {
    /// No wallets, on the test network.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from `options`.
    pub fn with_options(options: StellarOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut StellarOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Adds a wallet.
    pub fn wallet(mut self, id: impl Into<String>, wallet: Wallet) -> Self {
        self.options.wallets.insert(id.into(), wallet);
        self
    }

    /// Signs the payments of `wallet` with `signer`. A wallet with none can only prepare payments.
    pub fn signer(mut self, wallet: impl Into<String>, signer: impl Signer) -> Self {
        self.signers.insert(wallet.into(), Arc::new(signer));
        self
    }

    /// Reaches the ledger through `network`, in place of the Horizon server of the options.
    pub fn backend(self, network: impl Network) -> Self {
        Self { network: Some(Arc::new(network)), ..self }
    }

    /// The wallets with no graph, keeping their records in `log`. It asks no server.
    ///
    /// # Errors
    ///
    /// `config.invalid` for faulty options, and for the public network on a store that ends with the process.
    pub fn build(self, log: Arc<dyn SessionLog>) -> Result<Wallets> {
        let mut faults = self.check(&self.options);
        if self.options.passphrase() == options::PUBLIC && log.durability() == Durability::Volatile {
            faults.push(
                "the public network cannot be used with an in-memory store, because a restart would forget pending \
                 payments and the day's spending; use a store on disk, such as SQLite"
                    .into(),
            );
        }
        if !faults.is_empty() {
            return Err(Error::new("config.invalid", faults.join("\n")));
        }
        let Self { options, signers, network } = self;
        let network = match network {
            Some(network) => network,
            None => Arc::new(options.horizon()?),
        };
        let mandates = options.mandates().0;
        let records = Records::new(log, options.passphrase());
        Ok(Wallets(Arc::new(Payments { options, mandates, signers, network, records })))
    }
}

#[async_trait]
impl Plugin for Stellar {
    type Options = StellarOptions;

    fn manifest(&self) -> Manifest {
        manifest!("stellar")
            .requires::<dyn SessionLog>()
            .provides::<Wallets>()
            .contributes::<Tool>()
            .contributes::<dyn Policy>()
            .contributes::<dyn SecretSource>()
    }

    fn defaults(&self) -> StellarOptions {
        self.options.clone()
    }

    fn check(&self, options: &StellarOptions) -> Vec<String> {
        let mut faults = options.mandates().1;
        if self.network.is_none() {
            faults.extend(options.horizon().err().map(|error| error.message().to_owned()));
        }
        let strays = self.signers.keys().filter(|id| !options.wallets.contains_key(*id));
        faults
            .extend(strays.map(|id| format!("there is a signer for `{id}`, which is not in `wallets`; add it there")));
        faults
    }

    async fn activate(&self, options: StellarOptions, wiring: &mut Wiring) -> Result<()> {
        let wallets = Self { options, ..self.clone() }.build(wiring.require()?)?;
        wallets.tools().into_iter().try_for_each(|tool| wiring.contribute(Arc::new(tool)))?;
        wiring.contribute::<dyn Policy>(Arc::new(Screening(wallets.0.clone())))?;
        wiring.contribute::<dyn SecretSource>(wallets.0.clone())?;
        wiring.provide(Arc::new(wallets))
    }
}

impl SecretSource for Payments {
    fn secrets(&self) -> Vec<Secret> {
        self.signers.values().flat_map(|signer| signer.secrets()).collect()
    }
}

impl fmt::Debug for Stellar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StellarOptions { network, wallets, .. } = &self.options;
        f.debug_struct("Stellar").field("network", network).field("wallets", &wallets.keys()).finish_non_exhaustive()
    }
}
