//! One owner's spend in one period, and the rules by which it changes. It is the ledger's state document.

use std::{collections::BTreeMap, time::Duration};

use keelwork_core::{Error, Key, Result, Timestamp, Unique, Usd};
use serde::{Deserialize, Serialize};

/// After this long a reservation that nobody has settled is spent for good.
const EXPIRY: Duration = Duration::from_secs(2 * 60 * 60);
/// A reservation covers up to this many worst cases, so that most calls do not wait for the store,
const CHUNK_CALLS: u64 = 4;
/// but beyond the first it takes no more than this part of what is left, so that it does not starve other turns.
const CHUNK_SHARE: u64 = 64;
/// A book is rewritten whole for each reservation, so it must stay small.
const MAX_CREDITS: usize = 1000;
/// The format of a book that has never been credited. A version that knows no credits can still share such a book.
const FORMAT_WITHOUT_CREDITS: u32 = 1;

/// Amounts are billionths of a dollar.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Book {
    format: u32,
    spent: u64,
    reservations: Vec<Reservation>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    credits: BTreeMap<Key, u64>,
}

impl Default for Book {
    fn default() -> Self {
        Self { format: FORMAT_WITHOUT_CREDITS, spent: 0, reservations: Vec::new(), credits: BTreeMap::new() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Reservation {
    id: Unique,
    amount: u64,
    expires_at: Timestamp,
}

/// What an owner has used of one period. `spent` and `reserved` count against the cap plus `credited`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Balance {
    /// What is settled, and the reservations that have expired.
    pub spent: Usd,
    /// What is set aside for turns under way.
    pub reserved: Usd,
    /// What the host has given back or added.
    pub credited: Usd,
}

impl Book {
    /// A book is rewritten whole, so one of a later format must be left alone.
    pub(super) const FORMAT: u32 = 2;

    /// Sets aside at least `needed` and returns how much, unless that would pass `cap`.
    pub(super) fn reserve(&mut self, id: Unique, needed: Usd, cap: Usd, now: Timestamp) -> Option<Usd> {
        let Balance { spent, reserved, credited } = self.expire(now);
        let left = (cap + credited).as_nanos().checked_sub((spent + reserved).as_nanos())?;
        let needed = needed.as_nanos();
        let amount = needed.saturating_mul(CHUNK_CALLS).min(left / CHUNK_SHARE).max(needed);
        (amount <= left).then(|| {
            self.reservations.push(Reservation { id, amount, expires_at: now + EXPIRY });
            Usd::from_nanos(amount)
        })
    }

    /// Replaces a reservation by what was `used` of it. `None` if it is settled already, has expired or was never made.
    pub(super) fn settle(&mut self, id: Unique, used: Usd) -> Option<Usd> {
        self.reservations.remove(self.reservations.iter().position(|reservation| reservation.id == id)?);
        self.spent = self.spent.saturating_add(used.as_nanos());
        Some(used)
    }

    /// Adds a credit. `None` if `key` has added this very one already.
    pub(super) fn credit(&mut self, key: &Key, amount: Usd) -> Result<Option<Usd>> {
        match self.credits.get(key).copied().map(Usd::from_nanos) {
            Some(earlier) if earlier == amount => Ok(None),
            Some(earlier) => {
                let message = format!("the key `{key}` has already credited {earlier}; use another key for {amount}");
                Err(Error::new("budget.credit_conflict", message))
            }
            None if self.credits.len() >= MAX_CREDITS => {
                let message = format!("the owner has had {MAX_CREDITS} credits in this period; raise its cap instead");
                Err(Error::new("budget.too_many_credits", message))
            }
            None => {
                self.format = Self::FORMAT;
                self.credits.insert(key.clone(), amount.as_nanos());
                Ok(Some(amount))
            }
        }
    }

    pub(super) fn expire(&mut self, now: Timestamp) -> Balance {
        let expired = self.reservations.extract_if(.., |reservation| reservation.expires_at <= now);
        self.spent = expired.map(|reservation| reservation.amount).fold(self.spent, u64::saturating_add);
        let reserved = self.reservations.iter().map(|reservation| reservation.amount).fold(0, u64::saturating_add);
        let credited = self.credits.values().copied().fold(0, u64::saturating_add);
        Balance {
            spent: Usd::from_nanos(self.spent),
            reserved: Usd::from_nanos(reserved),
            credited: Usd::from_nanos(credited),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAP: u64 = 100;

    fn reserve(book: &mut Book, needed: u64, now: Timestamp) -> Option<Unique> {
        let id = Unique::random();
        book.reserve(id, Usd::from_nanos(needed), Usd::from_nanos(CAP), now).map(|_| id)
    }

    #[test]
    fn settling_twice_charges_once() {
        let (mut book, now) = (Book::default(), Timestamp::default());
        let id = reserve(&mut book, 60, now).unwrap();
        assert_eq!(reserve(&mut book, 60, now), None);
        assert!(book.settle(id, Usd::from_nanos(10)).is_some());
        assert!(book.settle(id, Usd::from_nanos(10)).is_none());
        assert_eq!(book.expire(now), Balance { spent: Usd::from_nanos(10), ..Balance::default() });
        assert!(reserve(&mut book, 90, now).is_some());
    }

    #[test]
    fn an_expired_reservation_is_spent() {
        let (mut book, now) = (Book::default(), Timestamp::default());
        let id = reserve(&mut book, 60, now).unwrap();
        assert_eq!(reserve(&mut book, 60, now + EXPIRY), None);
        assert!(book.settle(id, Usd::from_nanos(10)).is_none());
        assert_eq!(book.expire(now + EXPIRY), Balance { spent: Usd::from_nanos(60), ..Balance::default() });
    }
}
