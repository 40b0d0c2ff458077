//! What tokens cost.

use keelwork_core::{Usage, Usd, model::Rates};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// US dollars for a million tokens of each billed kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Price {
    /// Uncached prompt tokens.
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
    /// US dollars for one of the provider's web searches. The default is the list price of the protocol's maker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub web_search: Option<Usd>,
    /// US dollars for one container that `openai-responses` starts to run code in. The default is OpenAI's list price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Usd>,
    /// Prices for long prompts. The highest tier that a prompt reaches applies to the whole call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<PriceTier>,
}

/// US dollars for a million tokens, in a call whose prompt is long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PriceTier {
    /// The tier applies to prompts with more tokens than this, cached ones included.
    pub above: u64,
    /// Uncached prompt tokens.
    pub input: Usd,
    /// Reply tokens, reasoning included.
    pub output: Usd,
    /// Prompt tokens read from the cache. The default is this tier's `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<Usd>,
    /// Prompt tokens written to the cache. The default is this tier's `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Usd>,
}

impl Price {
    /// Dollars for a million tokens in and out. A negative amount is `input.invalid_amount`.
    pub fn new(input: f64, output: f64) -> keelwork_core::Result<Self> {
        let input = input.try_into()?;
        let output = output.try_into()?;
        Ok(Self {
            input,
            output,
            cache_read: None,
            cache_write: None,
            reasoning: None,
            web_search: None,
            container: None,
            tiers: Vec::new(),
        })
    }

    pub(crate) fn dearest(&self) -> Rates {
        let input = self.input.max(self.cache_read.max(self.cache_write).unwrap_or_default());
        let rates = Rates::new(input, self.output.max(self.reasoning.unwrap_or_default()));
        self.tiers.iter().fold(rates, |rates, tier| rates.with_long_prompt(tier.above, tier.price().dearest()))
    }

    /// What the tokens of `usage` cost, rounded up to a billionth of a dollar.
    pub fn cost(&self, usage: Usage) -> Usd {
        if let Some(tier) = self.tiers.iter().filter(|tier| usage.input > tier.above).max_by_key(|tier| tier.above) {
            return tier.price().cost(usage);
        }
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

impl PriceTier {
    fn price(self) -> Price {
        let Self { input, output, cache_read, cache_write, .. } = self;
        Price {
            input,
            output,
            cache_read,
            cache_write,
            reasoning: None,
            web_search: None,
            container: None,
            tiers: Vec::new(),
        }
    }
}
