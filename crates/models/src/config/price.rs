//! What tokens cost.

use keelwork_core::{Usage, Usd, model::Rates};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// US dollars for a million tokens of each billed kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Price {
    /// Prompt tokens that the cache had no part in.
    pub input: Usd,
    /// Reply tokens other than reasoning.
    pub output: Usd,
    /// Prompt tokens read from the cache. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<Usd>,
    /// Prompt tokens written to the cache. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Usd>,
    /// Reasoning tokens. The default is `output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Usd>,
}

impl Price {
    /// Dollars for a million tokens in and out. A negative amount is `input.invalid_amount`.
    pub fn new(input: f64, output: f64) -> keelwork_core::Result<Self> {
        let (input, output) = (input.try_into()?, output.try_into()?);
        Ok(Self { input, output, cache_read: None, cache_write: None, reasoning: None })
    }

    pub(crate) fn dearest(&self) -> Rates {
        let input = self.input.max(self.cache_read.max(self.cache_write).unwrap_or_default());
        Rates::new(input, self.output.max(self.reasoning.unwrap_or_default()))
    }

    /// What `usage` costs, rounded up to a billionth of a dollar.
    pub fn cost(&self, usage: Usage) -> Usd {
        let billed = [
            (usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write), self.input),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
            (usage.output.saturating_sub(usage.reasoning), self.output),
            (usage.reasoning, self.reasoning.unwrap_or(self.output)),
        ];
        let amounts = billed.into_iter().map(|(tokens, price)| u128::from(tokens) * u128::from(price.as_nanos()));
        Usd::from_nanos(amounts.fold(0, u128::saturating_add).div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }
}
