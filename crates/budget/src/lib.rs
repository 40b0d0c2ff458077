//! Spending limits. [`Caps`] stops a turn before it exceeds a limit on tokens, money or time. The [`Ledger`] tracks
//! what an owner, or a group of owners, has spent.
//!
//! `keelwork::standard()` includes it as the plugin `budget`; set the limits with [`BudgetOptions`]. Without an agent,
//! pass a `Caps` to `Loop::with_budget`.
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_budget::{Ledger, Period};
//! use keelwork_core::{Owner, Timestamp, Usd};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let ledger = Ledger::new(Arc::new(keelwork_sessions::MemoryLog::new()), Period::Month);
//! let owner = Owner::new("user-1")?;
//! let now = Timestamp::now();
//! ledger.credit(&owner, now, Usd::from_cents(500), "invoice-42").await?;
//! assert_eq!(ledger.balance(&owner, now).await?.credited, Usd::from_cents(500));
//! # Ok(())
//! # }
//! ```

mod account;
mod ledger;
mod meter;
mod payer;
mod reservation;
mod spend;

use std::{fmt, sync::Arc};

use keelwork_core::budget::{Allowance, Budget, Meter};
use keelwork_core::hook::{OwnerCap, SpendGroup};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, Usd, async_trait, log::SessionLog, model::Rates, turn::Turn};
pub use ledger::{Ledger, Period};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use spend::Balance;

/// The options of the plugin `budget`. A turn's own settings take the place of the first three.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BudgetOptions {
    /// The maximum number of prompt tokens in a turn, summed over its model calls.
    #[schemars(range(min = 1))]
    pub max_prompt_tokens: u64,
    /// The maximum cost of a turn's model calls, in US dollars.
    pub max_cost_usd: Option<Usd>,
    /// The maximum time that a turn may spend working, in seconds.
    #[schemars(range(min = 1))]
    pub max_seconds: Option<u32>,
    /// The maximum cost of one owner's turns in a period, in US dollars, across sessions and processes. The host's
    /// `owner-cap` hook can set a different cap for an owner.
    pub owner_max_cost_usd: Option<Usd>,
    /// The period over which owners' and groups' caps and balances are counted.
    pub owner_period: Period,
    /// The output limit for requests that set none, when there is a cost cap. It bounds what a reply can cost. The
    /// default is a quarter of the model's own limit, but at least 8,192 and at most 32,768.
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<u32>,
    /// The prices to use for a model that has none, in US dollars per million tokens.
    pub price: Option<Rates>,
}

impl Default for BudgetOptions {
    fn default() -> Self {
        Self {
            max_prompt_tokens: 1_500_000,
            max_cost_usd: None,
            max_seconds: None,
            owner_max_cost_usd: None,
            owner_period: Period::Month,
            max_output_tokens: None,
            price: None,
        }
    }
}

/// The standard [`Budget`]. It needs a Tokio runtime with the time driver.
///
/// # The worst case
///
/// Each attempt, retries and the fallback model included, is checked against its worst case before it is made:
///
/// - **The prompt** counts as the provider's last figure plus a token for each byte since then and for each byte of the
///   system prompt and tools, at the dearest input price. Opaque data counts by its bytes, plus its reply's reasoning
///   tokens. An image counts four times its estimate.
/// - **The reply** counts at its `max_output_tokens`. Under a cap on money, a reply with no limit gets
///   `budget.max_output_tokens`, or as much as the turn can still afford if that is at least 256.
///
/// # What a call counts as
///
/// A call that gives no `assistant.message` is stored as `model.charged`.
///
/// | Call | Counts as |
/// | --- | --- |
/// | Reported its usage | That usage |
/// | Reported none | Its estimated prompt, and its worst-case cost |
/// | Never accepted: no connection, any HTTP error status, or an error in place of the reply | Nothing |
/// | Accepted, or perhaps accepted: a broken stream, a silent server, a cancelled call | Its estimated prompt, and its worst-case cost |
/// | Under way when its process died | One more call like the next |
///
/// # Caps
///
/// A turn's own cap replaces the option and is stored, so both the cap and the spend hold on resume. Time counts while
/// the turn works. Time spent waiting for approval, and time before a crash, is not counted. A provider that bills more
/// than the worst case passes the cap by that much, and the true figure is recorded.
///
/// `outcome.spend` has the count, tokens and cost of `replies`, `summaries` and `failed` attempts. `outcome.usage` and
/// `outcome.cost_usd` hold only what providers reported. A model with no price adds nothing to the ledger. For a
/// `Model` of your own, implement `Model::profile` or set `budget.price`.
#[derive(Clone)]
pub struct Caps {
    options: Arc<BudgetOptions>,
    ledger: Ledger,
    owner_cap: Option<Arc<dyn OwnerCap>>,
    spend_group: Option<Arc<dyn SpendGroup>>,
}

impl Caps {
    /// A budget of these options. `log` holds the owners' ledgers, and is not touched unless an owner has a cap.
    ///
    /// An [`OwnerCap`] among a turn's ports may give that turn's owner another cap, and a [`SpendGroup`] there may
    /// name its group.
    pub fn new(log: Arc<dyn SessionLog>, options: BudgetOptions) -> Self {
        Self {
            ledger: Ledger::new(log, options.owner_period),
            options: Arc::new(options),
            owner_cap: None,
            spend_group: None,
        }
    }
}

impl fmt::Debug for Caps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caps").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Budget for Caps {
    fn meter(&self, turn: &Turn) -> Box<dyn Meter> {
        Box::new(meter::TurnMeter::new(self.clone(), turn.clone()))
    }

    fn allowance(&self) -> Allowance {
        Allowance::new(Some(self.options.max_prompt_tokens), self.options.max_cost_usd)
    }
}

/// The plugin `budget`: provides [`Budget`] with [`Caps`], and the [`Ledger`].
#[derive(Clone, Debug, Default)]
pub struct BudgetPlugin {
    options: BudgetOptions,
}

impl BudgetPlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: BudgetOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for BudgetPlugin {
    type Options = BudgetOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("budget")
            .uses::<dyn SessionLog>()
            .uses::<dyn OwnerCap>()
            .uses::<dyn SpendGroup>()
            .provides::<dyn Budget>()
            .provides::<Ledger>()
    }

    fn defaults(&self) -> BudgetOptions {
        self.options.clone()
    }

    async fn activate(&self, options: BudgetOptions, wiring: &mut Wiring) -> Result<()> {
        let ledger = Ledger::in_graph(wiring.optional()?, options.owner_period);
        let caps =
            Caps { options: Arc::new(options), ledger, owner_cap: wiring.optional()?, spend_group: wiring.optional()? };
        if caps.options.owner_max_cost_usd.is_some() || caps.owner_cap.is_some() || caps.spend_group.is_some() {
            caps.ledger.documents()?;
        }
        wiring.provide(Arc::new(caps.ledger.clone()))?;
        wiring.provide::<dyn Budget>(Arc::new(caps))
    }
}
