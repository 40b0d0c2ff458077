//! Instants on a wall clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, ops::Add, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The last millisecond of the year 9999, the latest that RFC 3339 can write.
const MAX_MILLIS: u64 = 253_402_300_799_999;

/// Milliseconds since 1970, UTC. As text and as JSON it is RFC 3339. Arithmetic saturates at 1970 and 9999.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub struct Timestamp(u64);

impl Timestamp {
    /// This machine's clock. Leases and expiry use the store's clock instead.
    pub fn now() -> Self {
        Self::default() + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// The instant that many milliseconds after 1970.
    pub fn from_millis(millis: u64) -> Self {
        Self(millis.min(MAX_MILLIS))
    }

    /// Milliseconds since 1970. The value fits in an `i64`.
    pub fn as_millis(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this instant, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(at: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(at.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis((*self).into()).fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Timestamp> for String {
    fn from(at: Timestamp) -> Self {
        at.to_string()
    }
}

impl TryFrom<String> for Timestamp {
    type Error = crate::Error;

    fn try_from(text: String) -> crate::Result<Self> {
        text.parse()
    }
}

impl FromStr for Timestamp {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let at = humantime::parse_rfc3339(text).map_err(|cause| {
            crate::Error::new("input.invalid_time", format!("{text:?} is not an RFC 3339 time in UTC: {cause}"))
        })?;
        Ok(Self::default() + at.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}
