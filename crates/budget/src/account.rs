//! What one turn has left: each attempt is admitted against its worst case, and then charged.

use keelwork_core::budget::{Allowance, Budget};
use keelwork_core::event::{Custom, EventBody, Limit, ModelCharged, Purpose};
use keelwork_core::hook::{self, Cap, Group, OwnerCap, SpendGroup};
use keelwork_core::hosted::HostedSupport;
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{ModelChoice, ModelProfile, ProviderOptions, Rates};
use keelwork_core::{Error, Result, Usage, Usd, memory::PromptSize, turn::Turn};
use keelwork_durable::costs;
use keelwork_support::trace::{name, provider_and_model};
use serde_json::json;

use crate::Caps;
use crate::reservation::{Cover, Reservation};

/// The most that one attempt can take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WorstCase {
    pub(crate) prompt: PromptSize,
    pub(crate) output: u64,
    /// Set if money is capped.
    pub(crate) rates: Option<Rates>,
    /// What its hosted tools may cost beside their tokens.
    pub(crate) fees: Usd,
}

impl WorstCase {
    fn cost(&self) -> Option<Usd> {
        self.rates.map(|rates| rates.cost(Usage::new(self.prompt.most, self.output)) + self.fees)
    }

    fn charge(&self, purpose: Purpose) -> ModelCharged {
        // The journal's fold counts a reply that reported nothing, and `Account::spent` gives it its tokens.
        let usage = (purpose != Purpose::Reply).then(|| Usage::new(self.prompt.estimate, 0));
        let mut charge = ModelCharged::new(purpose, usage, self.cost());
        charge.estimated = true;
        charge
    }
}

pub(crate) struct Account {
    pub(crate) caps: Caps,
    pub(crate) turn: Turn,
    /// What the owner may spend in a period.
    owner_cap: Option<Usd>,
    group: Option<Group>,
    /// Whether the host's hooks have answered.
    knows_caps: bool,
    owner_reservation: Reservation,
    group_reservation: Reservation,
}

impl Account {
    pub(crate) fn new(caps: Caps, turn: Turn) -> Self {
        Self {
            owner_cap: caps.options.owner_max_cost_usd,
            caps,
            turn,
            group: None,
            knows_caps: false,
            owner_reservation: Reservation::default(),
            group_reservation: Reservation::default(),
        }
    }

    /// Asks the host for the owner's cap and its group, unless it has answered already.
    pub(crate) async fn learn_caps(&mut self) -> Result<()> {
        if self.knows_caps {
            return Ok(());
        }
        let ports = self.turn.ports();
        let info = self.turn.info();
        if let Some(hook) = ports.get::<dyn OwnerCap>().or(self.caps.owner_cap.as_ref()) {
            match hook::attempt("owner cap", async { hook.cap(info.clone()).await }).await? {
                Cap::Configured => {}
                Cap::AtMost(cap) => self.owner_cap = Some(cap),
                Cap::Unlimited => self.owner_cap = None,
            }
        }
        if let Some(hook) = ports.get::<dyn SpendGroup>().or(self.caps.spend_group.as_ref()) {
            self.group = hook::attempt("spend group", async { hook.group(info.clone()).await }).await?;
        }
        self.knows_caps = true;
        Ok(())
    }

    pub(crate) fn has_reservation(&self) -> bool {
        self.owner_reservation.is_held() || self.group_reservation.is_held()
    }

    pub(crate) fn caps_money(&self) -> bool {
        self.cost_cap().is_some() || self.owner_cap.is_some() || self.group.is_some()
    }

    /// The prices of the model `choice`, which has this `profile`, for a request with these `options`.
    pub(crate) fn rates(
        &self,
        profile: &ModelProfile,
        choice: &ModelChoice,
        options: Option<&ProviderOptions>,
    ) -> Result<Rates> {
        let rates = profile.rates.or(self.caps.options.price);
        rates.map(|rates| options.map_or(rates, |options| rates.under(options))).ok_or_else(|| {
            let model = profile.name.clone().map_or_else(|| choice.clone(), ModelChoice::Named);
            let message = format!(
                "the model `{model}` has no price, so a cost cap cannot be enforced; add its price to \
                 `models.prices`, or set `budget.price`"
            );
            Error::new("budget.unpriced", message)
        })
    }

    /// The most reply tokens that the turn's cap can still pay for, after the prompt of `next`.
    pub(crate) fn affordable_output(&self, next: WorstCase) -> Option<u64> {
        let (cap, rates) = self.cost_cap().zip(next.rates)?;
        let committed = self.spent(next).1 + WorstCase { output: 0, ..next }.cost()?;
        let left = u128::from(cap.as_nanos().saturating_sub(committed.as_nanos()));
        (left * 1_000_000).checked_div(rates.for_prompt(next.prompt.most).output.as_nanos().into())?.try_into().ok()
    }

    /// The cap that `next` could pass. If there is none, the attempt is paid for.
    pub(crate) async fn admit(&mut self, next: WorstCase) -> Result<Option<Limit>> {
        let (tokens, money) = self.spent(next);
        if tokens.saturating_add(next.prompt.most) > self.turn_caps().prompt_tokens.unwrap_or(u64::MAX) {
            return Ok(Some(Limit::Tokens));
        }
        let Some(cost) = next.cost() else { return Ok(None) };
        if self.cost_cap().is_some_and(|cap| money + cost > cap) {
            return Ok(Some(Limit::Cost));
        }
        Box::pin(self.reserve(cost)).await
    }

    /// Charges an attempt that gave `reply`, and prices the reply if its model did not.
    pub(crate) fn answered(
        &mut self,
        worst: WorstCase,
        hosted: HostedSupport,
        purpose: Purpose,
        reply: &mut AssistantMessage,
    ) -> Result<()> {
        let rates = worst.rates.or(self.caps.options.price);
        if let (None, Some(rates), Some(usage)) = (reply.cost_usd, rates, reply.usage) {
            let cost = *reply.cost_usd.insert(rates.cost(usage) + hosted.fees(usage.web_searches, usage.containers));
            // The attempt's span has closed with no cost, so exporters count this, which they find by its target.
            tracing::info!(
                target: name::BUDGET,
                message = "reply.priced",
                gen_ai.provider.name = provider_and_model(&reply.model).0,
                gen_ai.request.model = provider_and_model(&reply.model).1,
                keelwork.purpose = %purpose,
                keelwork.cost_usd = f64::from(cost),
            );
        }
        let is_unknown = reply.cost_usd.is_none() && worst.rates.is_some();
        match purpose {
            Purpose::Reply if !is_unknown => {
                self.draw(reply.cost_usd);
                Ok(())
            }
            Purpose::Reply | Purpose::Summary | Purpose::Digest | Purpose::Failed => {
                if reply.usage.is_none() && reply.cost_usd.is_none() {
                    self.record(worst.charge(purpose))
                } else {
                    self.record(ModelCharged::new(purpose, reply.usage, reply.cost_usd))
                }
            }
        }
    }

    /// Charges an attempt that gave nothing: its worst case, if the provider may have `billed` it.
    pub(crate) fn failed(&mut self, worst: WorstCase, billed: bool) -> Result<()> {
        self.record(if billed { worst.charge(Purpose::Failed) } else { ModelCharged::new(Purpose::Failed, None, None) })
    }

    /// Gives back what is left of the reservations. All of one that cannot be settled stays counted.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        let owners = self.owner_reservation.settle(&self.caps.ledger).await;
        let groups = self.group_reservation.settle(&self.caps.ledger).await;
        owners.and(groups)
    }

    /// The cap that leaves less than `needed`, if one does. The owner's comes first, so that an owner who has nothing
    /// left holds none of the group's money.
    async fn reserve(&mut self, needed: Usd) -> Result<Option<Limit>> {
        if needed == Usd::default() {
            return Ok(None);
        }
        let ledger = &self.caps.ledger;
        if let Some(cap) = self.owner_cap {
            let document = ledger.key(&self.turn.info().session.owner, self.turn.now())?;
            match self.owner_reservation.cover(ledger, document, needed, cap).await? {
                Cover::Earlier => {}
                // It comes before the calls that it pays for, so they are not also counted from the journal.
                Cover::New { id, amount } => {
                    let reserved = Custom::new(costs::RESERVED, &json!({ "reservation": id, "usd": amount }))?;
                    self.turn.append(reserved.into())?;
                }
                Cover::Refused => return Ok(Some(Limit::OwnerCost)),
            }
        }
        let Some(group) = &self.group else { return Ok(None) };
        let document = ledger.group_key(&group.name, self.turn.now())?;
        let cap = group.cap.unwrap_or(Usd::from_nanos(u64::MAX));
        Ok(match self.group_reservation.cover(ledger, document, needed, cap).await? {
            Cover::Earlier | Cover::New { .. } => None,
            Cover::Refused => Some(Limit::GroupCost),
        })
    }

    fn record(&mut self, charge: ModelCharged) -> Result<()> {
        self.draw(charge.cost_usd);
        self.turn.append(EventBody::ModelCharged(charge))
    }

    fn draw(&mut self, cost: Option<Usd>) {
        self.owner_reservation.draw(cost.unwrap_or_default());
        self.group_reservation.draw(cost.unwrap_or_default());
    }

    fn cost_cap(&self) -> Option<Usd> {
        self.turn_caps().cost_usd
    }

    fn turn_caps(&self) -> Allowance {
        self.turn.caps(self.caps.allowance())
    }

    /// The turn's prompt tokens and cost, from its journal. A call of which that has no figures, because its provider
    /// gave none or its process died, counts as `next` does.
    fn spent(&self, next: WorstCase) -> (u64, Usd) {
        self.turn.with_state(|state| {
            let Some(turn) = state.last_turn() else { return Default::default() };
            let (taken_tokens, taken_cost) = turn.taken();
            let lost = u64::from(turn.abandonments);
            let tokens = next.prompt.estimate.saturating_mul(lost + u64::from(turn.unreported));
            let cost = Usd::from_nanos(next.cost().unwrap_or_default().as_nanos().saturating_mul(lost));
            (taken_tokens.saturating_add(tokens), taken_cost + cost)
        })
    }
}
