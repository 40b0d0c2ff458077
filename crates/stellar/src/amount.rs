//! Amounts, in whole stroops.

use std::{fmt, str::FromStr};

use keelwork_core::{Error, Result};

const DECIMALS: usize = 7;
const UNIT: u64 = 10_000_000;

/// Ten-millionths of a unit of any asset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stroops(pub(crate) u64);

impl Stroops {
    /// An amount that a payment can move.
    pub(crate) fn payable(stroops: i64) -> Result<Self> {
        u64::try_from(stroops).ok().filter(|stroops| *stroops > 0).map(Self).ok_or_else(out_of_range)
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

fn invalid(cause: &str) -> Error {
    Error::new("stellar.invalid_amount", format!("the amount {cause}"))
}

fn out_of_range() -> Error {
    invalid("must be from 0.0000001 to 922337203685.4775807")
}

impl FromStr for Stroops {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        if ![whole, fraction].into_iter().all(is_digits) {
            return Err(invalid("is not a plain decimal; write it as in `12.5`, with no sign, separator or exponent"));
        }
        if fraction.len() > DECIMALS {
            return Err(invalid("has more than 7 decimals, and is never rounded; give at most 7"));
        }
        Self::payable(format!("{whole}{fraction:0<DECIMALS$}").parse().map_err(|_| out_of_range())?)
    }
}

/// Whether `text` is a number with nothing but digits. Rust's own parser also takes a sign.
pub(crate) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl fmt::Display for Stroops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = format!("{}.{:0DECIMALS$}", self.0 / UNIT, self.0 % UNIT);
        f.write_str(exact.trim_end_matches('0').trim_end_matches('.'))
    }
}
