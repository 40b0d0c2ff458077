//! Correcting estimates by what a provider reported.

use serde::{Deserialize, Serialize};

/// A template's fixed tokens dominate a small prompt, so this many are added to both sides before a ratio is taken.
const DAMPING: u64 = 1000;

/// One prompt, as it was estimated and as it was counted. The default corrects nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gauge {
    estimated: u64,
    reported: u64,
}

impl Gauge {
    /// `None` if the report cannot be of the whole prompt. Some servers count only what they had not cached.
    pub(crate) fn new(estimated: u64, reported: u64) -> Option<Self> {
        (estimated / 2..=estimated * 4 + DAMPING).contains(&reported).then_some(Self { estimated, reported })
    }

    /// What the provider will count for a prompt of this estimate.
    pub(crate) fn count(self, estimate: u64) -> u64 {
        let (counted, estimated) = self.slope();
        match estimate.checked_sub(self.estimated) {
            Some(more) => self.reported.saturating_add(scale(more, counted, estimated)),
            None => scale(estimate, self.reported, self.estimated),
        }
    }

    /// The greatest estimate for which the provider will count no more than `tokens`.
    pub(crate) fn capacity(self, tokens: u64) -> u64 {
        let (counted, estimated) = self.slope();
        match tokens.checked_sub(self.reported) {
            Some(more) => self.estimated.saturating_add(scale(more, estimated, counted)),
            None => scale(tokens, self.estimated, self.reported),
        }
    }

    /// Text that the provider has not seen may be denser than what it has, so it never counts below its estimate.
    fn slope(self) -> (u64, u64) {
        (self.reported.max(self.estimated).saturating_add(DAMPING), self.estimated.saturating_add(DAMPING))
    }
}

fn scale(value: u64, times: u64, over: u64) -> u64 {
    (u128::from(value) * u128::from(times) / u128::from(over.max(1))).try_into().unwrap_or(u64::MAX)
}
