//! What the host configures, and the same once it is checked.

use std::collections::{BTreeMap, BTreeSet};

use keelwork_core::{Error, Owner, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::payment::MIN_FEE;
use crate::{address, amount::Stroops, asset::Asset, network::Horizon};

pub(crate) const TEST: &str = "Test SDF Network ; September 2015";
pub(crate) const PUBLIC: &str = "Public Global Stellar Network ; September 2015";
const TEST_HORIZON: &str = "https://horizon-testnet.stellar.org";

/// The options of the plugin `stellar`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StellarOptions {
    /// `test`, `public`, or the passphrase of another network.
    pub network: String,
    /// The Horizon server, which must be `https` unless it is on loopback. Only the test network has a default.
    pub horizon_url: Option<String>,
    /// The fee that a payment bids, and the most that an envelope may bid. At least 100.
    pub fee_stroops: u32,
    /// How long a payment is valid once it is prepared, from 30 to 86,400. It must be approved within this time, and a
    /// lost submission blocks its wallet until it expires.
    pub valid_seconds: u32,
    /// The wallets, by the id that tools are given.
    pub wallets: BTreeMap<String, Wallet>,
}

impl Default for StellarOptions {
    fn default() -> Self {
        let wallets = BTreeMap::new();
        Self { network: "test".into(), horizon_url: None, fee_stroops: 1000, valid_seconds: 300, wallets }
    }
}

/// An account, who may pay from it, and how much.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Wallet {
    /// The account's G address.
    pub address: String,
    /// The owners whose sessions may use it. Other owners cannot see it.
    pub owners: BTreeSet<String>,
    /// Every owner may use it. A policy hook can then decide call by call.
    pub any_owner: bool,
    /// The limits by asset, which is `XLM` or `CODE:ISSUER`. An asset with no limit cannot be paid.
    pub limits: BTreeMap<String, AssetLimit>,
}

/// How much of one asset a wallet may pay, as decimals in strings. Fees are not counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AssetLimit {
    /// The limit per payment, as a decimal in a string, such as `"12.5"`.
    pub per_payment: String,
    /// The limit for any 24 hours, across all owners, as a decimal in a string.
    pub per_day: String,
}

impl AssetLimit {
    /// A limit of these amounts, such as `"12.5"`.
    pub fn new(per_payment: impl Into<String>, per_day: impl Into<String>) -> Self {
        Self { per_payment: per_payment.into(), per_day: per_day.into() }
    }
}

impl Wallet {
    /// The account at this G address. Nobody may use it yet, and it may pay nothing.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), ..Self::default() }
    }

    /// Lets the sessions of `owner` use it.
    #[must_use]
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owners.insert(owner.into());
        self
    }

    /// Lets every owner use it.
    #[must_use]
    pub fn any_owner(self) -> Self {
        Self { any_owner: true, ..self }
    }

    /// Lets it pay `asset`, which is `XLM` or `CODE:ISSUER`, within `limit`.
    #[must_use]
    pub fn limit(mut self, asset: impl Into<String>, limit: AssetLimit) -> Self {
        self.limits.insert(asset.into(), limit);
        self
    }
}

impl StellarOptions {
    pub(crate) fn passphrase(&self) -> &str {
        match self.network.as_str() {
            "test" => TEST,
            "public" => PUBLIC,
            passphrase => passphrase,
        }
    }

    pub(crate) fn horizon(&self) -> Result<Horizon> {
        let url = self.horizon_url.as_deref().or((self.passphrase() == TEST).then_some(TEST_HORIZON));
        Horizon::new(url.ok_or_else(|| {
            Error::new("config.invalid", "only the `test` network has a default Horizon server; set `horizon_url`")
        })?)
    }

    /// The wallets that are sound, and a sentence for each fault. None quotes a value.
    pub(crate) fn mandates(&self) -> (BTreeMap<String, Mandate>, Vec<String>) {
        let (mut mandates, mut faults) = (BTreeMap::new(), Vec::new());
        if self.fee_stroops < MIN_FEE {
            faults.push(format!("`fee_stroops` must be at least {MIN_FEE}"));
        }
        if !(30..=86_400).contains(&self.valid_seconds) {
            faults.push("`valid_seconds` must be from 30 to 86400".into());
        }
        for (id, wallet) in &self.wallets {
            match Mandate::new(wallet) {
                Ok(mandate) => drop(mandates.insert(id.clone(), mandate)),
                Err(found) => faults.extend(found.iter().map(|fault| format!("`wallets.{id}`: {fault}"))),
            }
        }
        (mandates, faults)
    }
}

/// A [`Wallet`] that has been checked.
#[derive(Debug)]
pub(crate) struct Mandate {
    pub(crate) key: [u8; 32],
    pub(crate) address: String,
    /// `None` lets every owner in.
    owners: Option<BTreeSet<String>>,
    limits: BTreeMap<Asset, Caps>,
}

#[derive(Clone, Copy, Debug)]
struct Caps {
    per_payment: Stroops,
    per_day: Stroops,
}

impl Mandate {
    fn new(wallet: &Wallet) -> Result<Self, Vec<String>> {
        let (mut limits, mut faults) = (BTreeMap::new(), Vec::new());
        let key = address::account(&wallet.address).map_err(|cause| faults.push(format!("`address` {cause}")));
        if wallet.owners.is_empty() && !wallet.any_owner {
            faults.push("nobody may use this wallet; list its `owners`, or set `any_owner`".into());
        }
        if wallet.limits.is_empty() {
            faults.push("this wallet cannot pay any asset; give it `limits` for `XLM` or another asset".into());
        }
        for (asset, AssetLimit { per_payment, per_day }) in &wallet.limits {
            let read = || Ok((asset.parse()?, Caps { per_payment: per_payment.parse()?, per_day: per_day.parse()? }));
            match read().map_err(|error: Error| format!("in `limits`, {}", error.message())) {
                Ok((asset, caps)) => drop(limits.insert(asset, caps)),
                Err(fault) => faults.push(fault),
            }
        }
        let owners = (!wallet.any_owner).then(|| wallet.owners.clone());
        match key {
            Ok(key) if faults.is_empty() => Ok(Self { key, address: wallet.address.clone(), owners, limits }),
            _ => Err(faults),
        }
    }

    pub(crate) fn is_open_to(&self, owner: &Owner) -> bool {
        self.owners.as_ref().is_none_or(|owners| owners.contains(owner.as_str()))
    }

    /// Whether it may pay `amount` of `asset`, having `spent` that much of it in the last day.
    pub(crate) fn allow(&self, asset: &Asset, amount: Stroops, spent: Stroops) -> Result<()> {
        let message = match self.limits.get(asset) {
            None => {
                let assets: Vec<_> = self.limits.keys().map(Asset::to_string).collect();
                format!("this wallet may not pay {asset}; it may pay {}", assets.join(", "))
            }
            Some(Caps { per_payment, .. }) if amount > *per_payment => {
                format!("{amount} {asset} is over this wallet's limit of {per_payment} for one payment")
            }
            Some(Caps { per_day, .. }) if spent.plus(amount) > *per_day => format!(
                "{amount} {asset} would pass this wallet's limit of {per_day} a day, of which {spent} is spent; \
                 wait, or ask the host to raise it"
            ),
            Some(_) => return Ok(()),
        };
        Err(Error::new("stellar.over_limit", message))
    }
}
