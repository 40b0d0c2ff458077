//! Tokens and money.

use std::{fmt, ops::Add};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Tokens and uses of hosted tools, as counted by a provider. A count that it did not report is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt, both cache counts included.
    pub input: u64,
    /// The part of `input` that came from the provider's cache.
    pub cache_read: u64,
    /// The part of `input` that was written to the provider's cache.
    pub cache_write: u64,
    /// The whole reply, reasoning included.
    pub output: u64,
    /// The part of `output` spent on reasoning.
    pub reasoning: u64,
    /// The provider's web searches that are billed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub web_searches: u32,
    /// The containers that the provider started to run code in, where it bills by the container.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub containers: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Usage {
    /// Usage with no cache and no reasoning.
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output, ..Self::default() }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
            reasoning: self.reasoning.saturating_add(other.reasoning),
            web_searches: self.web_searches.saturating_add(other.web_searches),
            containers: self.containers.saturating_add(other.containers),
        }
    }
}

/// US dollars, counted in billionths so that sums are exact. As JSON it is a number of dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(inline)]
pub struct Usd(u64);

impl Usd {
    /// That many cents. For a number of dollars with a fraction, use [`try_from`](Self::try_from).
    pub const fn from_cents(cents: u64) -> Self {
        Self(cents.saturating_mul(10_000_000))
    }

    /// That many billionths of a dollar.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The amount in billionths of a dollar.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.0 as f64 / 1e9
    }
}

impl TryFrom<f64> for Usd {
    type Error = crate::Error;

    fn try_from(dollars: f64) -> crate::Result<Self> {
        if dollars.is_finite() && dollars >= 0.0 {
            return Ok(Self((dollars * 1e9).round() as u64));
        }
        Err(crate::Error::new(
            "input.invalid_amount",
            format!("{dollars} is not a valid amount; use 0 or more dollars"),
        ))
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("$")?;
        f64::from(*self).fmt(f)
    }
}
