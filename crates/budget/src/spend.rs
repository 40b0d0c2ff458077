//! The spend of one owner under a cap, or of one group, in one period, and the rules by which it changes. It is the
//! ledger's document.

use std::{collections::BTreeMap, time::Duration};

use keelwork_core::{Error, Key, Result, Timestamp, Unique, Usd};
use keelwork_durable::Document;
use serde::{Deserialize, Serialize};

/// After this long a reservation that nobody has settled is spent for good.
const EXPIRY: Duration = Duration::from_secs(2 * 60 * 60);
/// A reservation covers up to this many worst cases, so that most calls do not wait for the store,
const CHUNK_CALLS: u64 = 4;
/// but beyond the first it takes no more than this part of what is left, so that it does not starve other turns.
const CHUNK_SHARE: u64 = 64;
/// The document is rewritten whole for each reservation, so it must stay small.
const MAX_CREDITS: usize = 1000;

/// Amounts are billionths of a dollar.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SpendState {
    spent: u64,
    reservations: Vec<Reservation>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    credits: BTreeMap<Key, u64>,
}

impl Document for SpendState {
    const FORMAT: u32 = 3;
}

#[derive(Debug, Serialize, Deserialize)]
struct Reservation {
    id: Unique,
    amount: u64,
    expires_at: Timestamp,
}

/// What an owner or a group has used of one period. `spent` and `reserved`, less `uncapped`, count against the cap plus
/// `credited`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Balance {
    /// What its model calls have cost, and the reservations that have expired.
    pub spent: Usd,
    /// The part of `spent` from turns that had no cap on their owner.
    pub uncapped: Usd,
    /// What is set aside for turns under way, which includes what they have used of it so far.
    pub reserved: Usd,
    /// What the host has given back or added.
    pub credited: Usd,
}

impl SpendState {
    /// Sets aside at least `needed` and returns how much, unless that would pass `cap`.
    pub(crate) fn reserve(&mut self, id: Unique, needed: Usd, cap: Usd, now: Timestamp) -> Option<Usd> {
        let Balance { spent, reserved, credited, .. } = self.expire(now);
        let left = (cap + credited).as_nanos().checked_sub((spent + reserved).as_nanos())?;
        let needed = needed.as_nanos();
        let amount = needed.saturating_mul(CHUNK_CALLS).min(left / CHUNK_SHARE).max(needed);
        (amount <= left).then(|| {
            self.reservations.push(Reservation { id, amount, expires_at: now + EXPIRY });
            Usd::from_nanos(amount)
        })
    }

    /// Replaces a reservation by what was `used` of it, unless it is settled already, has expired or was never made.
    pub(crate) fn settle(&mut self, id: Unique, used: Usd) {
        if let Some(place) = self.reservations.iter().position(|reservation| reservation.id == id) {
            self.reservations.remove(place);
            self.spent = self.spent.saturating_add(used.as_nanos());
        }
    }

    /// Adds a credit. `false` if `key` has added this very one already.
    pub(crate) fn credit(&mut self, key: &Key, amount: Usd) -> Result<bool> {
        match self.credits.get(key).copied().map(Usd::from_nanos) {
            Some(earlier) if earlier == amount => Ok(false),
            Some(earlier) => {
                let message =
                    format!("the key `{key}` was already used for a credit of {earlier}; use another key for {amount}");
                Err(Error::new("budget.credit_conflict", message))
            }
            None if self.credits.len() >= MAX_CREDITS => {
                let message = format!(
                    "there have been {MAX_CREDITS} credits in this period, which is the limit; raise the cap instead"
                );
                Err(Error::new("budget.too_many_credits", message))
            }
            None => {
                self.credits.insert(key.clone(), amount.as_nanos());
                Ok(true)
            }
        }
    }

    pub(crate) fn expire(&mut self, now: Timestamp) -> Balance {
        let expired = self.reservations.extract_if(.., |reservation| reservation.expires_at <= now);
        self.spent = expired.map(|reservation| reservation.amount).fold(self.spent, u64::saturating_add);
        let reserved = self.reservations.iter().map(|reservation| reservation.amount).fold(0, u64::saturating_add);
        let credited = self.credits.values().copied().fold(0, u64::saturating_add);
        Balance {
            spent: Usd::from_nanos(self.spent),
            uncapped: Usd::default(),
            reserved: Usd::from_nanos(reserved),
            credited: Usd::from_nanos(credited),
        }
    }
}
