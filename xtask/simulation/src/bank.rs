//! What the tools act on. It repeats whatever it is asked to repeat, so only the engine stands between it and a double payment.

use std::collections::HashSet;

use keelwork::{CallId, SessionKey, Settlement, ToolContext, ToolError};

use crate::host::Host;

#[derive(Default)]
pub(crate) struct Bank {
    pub(crate) effects: Vec<Effect>,
    /// The keys that it has declined or denied knowing. It refuses them from then on, as a late request needs.
    closed: HashSet<String>,
}

#[derive(Clone)]
pub(crate) struct Effect {
    pub(crate) session: SessionKey,
    pub(crate) call: CallId,
    pub(crate) call_key: String,
    /// The call's key, or a step's.
    pub(crate) key: String,
    pub(crate) is_once: bool,
}

/// Also the name of the signal that confirms the effect at `place`.
pub(crate) fn receipt(place: usize) -> String {
    format!("receipt-{place}")
}

impl Bank {
    /// The truth about a call's key or a step's.
    pub(crate) fn settle(&mut self, key: &str) -> Settlement {
        match self.effects.iter().position(|effect| effect.key == key || effect.call_key == key) {
            Some(place) => Settlement::happened(format!("The bank has {key}.")).with_value(receipt(place)),
            None => {
                self.closed.insert(key.into());
                Settlement::did_not_happen(format!("The bank has closed {key}."))
            }
        }
    }

    fn apply(&mut self, effect: Effect, declines: bool) -> Result<String, ToolError> {
        let earlier = self.effects.iter().position(|earlier| earlier.key == effect.key);
        if let Some(place) = earlier.filter(|_| !effect.is_once) {
            return Ok(receipt(place));
        }
        if declines || self.closed.contains(&effect.key) {
            self.closed.insert(effect.key);
            return Err(ToolError::failed("the bank declined"));
        }
        self.effects.push(effect);
        Ok(receipt(self.effects.len() - 1))
    }
}

/// Asks the bank for an effect under `key`, and returns its receipt.
pub(crate) async fn request(host: &Host, call: &ToolContext, key: &str, is_once: bool) -> Result<String, ToolError> {
    let world = &host.world;
    host.fault_point().await;
    host.after(world.millis(1..=30)).await;
    let rate = world.conditions().bank_errors;
    if world.strikes(rate, "request to the bank lost") {
        return Err(ToolError::unknown("the bank did not answer"));
    }
    let effect = Effect {
        session: call.session().clone(),
        call: call.call().clone(),
        call_key: call.idempotency_key().into(),
        key: key.into(),
        is_once,
    };
    let answer = world.bank.lock().apply(effect, world.one_in(20));
    world.trace(|| format!("{host} asks the bank for {} {}: {answer:?}", call.session().id, call.call()));
    host.fault_point().await;
    let is_slow = world.strikes(rate / 4, "slow bank");
    host.after(world.millis(if is_slow { 1000..=12_000 } else { 1..=30 })).await;
    if world.strikes(rate, "answer from the bank lost") {
        return Err(if is_once { "the bank did not answer".into() } else { ToolError::unknown("no answer") });
    }
    answer
}

/// What a tool's `reconcile` learns. Sometimes the bank cannot say.
pub(crate) async fn look_up(host: &Host, key: &str) -> Result<Option<Settlement>, ToolError> {
    let world = &host.world;
    host.after(world.millis(1..=10)).await;
    Ok((!world.one_in(3)).then(|| world.bank.lock().settle(key)))
}
