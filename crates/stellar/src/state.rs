//! What is on record of one account: the payment in flight and the last day's spending. It does no I/O.

use std::{collections::BTreeMap, time::Duration};

use keelwork_core::event::Settlement;
use keelwork_core::{Digest, Owner, Timestamp};
use serde::{Deserialize, Serialize};

use crate::network::{Applied, NetworkStatus};
use crate::{amount::Stroops, asset::Asset};

const HOUR_MILLIS: u64 = 3_600_000;
const DAY: Duration = Duration::from_secs(86_400);
const MAX_WITHDRAWN: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WalletState {
    /// While there is one, no other payment is sent.
    pub(crate) pending: Option<Sent>,
    /// One entry for each asset and hour, so that the state stays small.
    spent: Vec<Spent>,
    /// The last transaction that reached a ledger, which a lagging server may not show yet.
    consumed: Option<Consumed>,
    /// The latest calls that were declared not to have happened. One that was only frozen finds itself here.
    withdrawn: Vec<String>,
    /// The one settlement that may not be in the index yet. A state without this field has no index, and is refused.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) last_settled: Option<Settled>,
}

/// A payment that may reach the network from now on, with all that is needed to learn its fate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub(crate) owner: Owner,
    /// The call's idempotency key. A payment that was handed off has none.
    pub(crate) call: Option<String>,
    pub(crate) hash: Digest,
    /// Signed, unless it was handed off.
    pub(crate) envelope: String,
    pub(crate) sequence: i64,
    pub(crate) max_time: u64,
    /// The latest ledger that was known before it left.
    pub(crate) ledger: u32,
    pub(crate) asset: String,
    pub(crate) stroops: Stroops,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Spent {
    asset: String,
    stroops: Stroops,
    until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Consumed {
    sequence: i64,
    max_time: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Paid,
    /// It reached a ledger and failed there.
    Failed,
    /// It is in no ledger, and never will be.
    Void,
}

/// What became of a payment that was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settled {
    pub(crate) call: Option<String>,
    pub(crate) hash: Digest,
    pub(crate) fate: Fate,
    pub(crate) evidence: String,
}

/// A change to the state, which is also stored as an event.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Change {
    Sent(Sent),
    Settled(Settled),
    Withdrawn { call: String },
}

impl Change {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Sent(_) => "stellar.sent",
            Self::Settled(_) => "stellar.settled",
            Self::Withdrawn { .. } => "stellar.withdrawn",
        }
    }
}

impl Sent {
    pub(crate) fn settled(&self, fate: Fate, evidence: String) -> Settled {
        Settled { call: self.call.clone(), hash: self.hash, fate, evidence }
    }

    /// What `applied` shows, if it is this transaction.
    pub(crate) fn settled_by(&self, applied: Applied) -> Option<Settled> {
        let Applied { hash, ledger, successful } = applied;
        let (fate, evidence) = if successful {
            (Fate::Paid, format!("Paid {} {}: transaction {hash} is in ledger {ledger}.", self.stroops, self.asset))
        } else {
            (Fate::Failed, format!("Not paid: transaction {hash} failed in ledger {ledger}. Only its fee is spent."))
        };
        (hash == self.hash).then(|| self.settled(fate, evidence))
    }
}

impl From<Settled> for Settlement {
    fn from(Settled { fate, evidence, .. }: Settled) -> Self {
        if fate == Fate::Paid { Self::happened(evidence) } else { Self::did_not_happen(evidence) }
    }
}

impl WalletState {
    /// `now` is the store's clock.
    pub(crate) fn apply(&mut self, change: &Change, now: Timestamp) {
        self.spent.retain(|spent| spent.until > now);
        match change {
            Change::Sent(sent) => self.pending = Some(sent.clone()),
            Change::Settled(settled @ Settled { hash, fate, .. }) => {
                let Some(sent) = self.pending.take_if(|sent| sent.hash == *hash) else { return };
                self.last_settled = Some(settled.clone());
                if *fate != Fate::Void {
                    self.consumed = Some(Consumed { sequence: sent.sequence, max_time: sent.max_time });
                }
                if *fate == Fate::Paid {
                    self.charge(sent.asset, sent.stroops, now);
                }
            }
            Change::Withdrawn { call } => {
                self.withdrawn.drain(..(self.withdrawn.len() + 1).saturating_sub(MAX_WITHDRAWN));
                self.withdrawn.push(call.clone());
            }
        }
    }

    /// A payment counts from when it is known, which is no earlier than when it was made, to the full hour after a day.
    fn charge(&mut self, asset: String, stroops: Stroops, now: Timestamp) {
        let until = Timestamp::from_millis(now.as_millis().next_multiple_of(HOUR_MILLIS)) + DAY;
        match self.spent.iter_mut().find(|spent| spent.asset == asset && spent.until == until) {
            Some(spent) => spent.stroops = spent.stroops.plus(stroops),
            None => self.spent.push(Spent { asset, stroops, until }),
        }
    }

    /// What counts against the daily limits, by asset.
    pub(crate) fn spending(&self, now: Timestamp) -> BTreeMap<&str, Stroops> {
        let mut totals = BTreeMap::<_, Stroops>::new();
        for spent in self.spent.iter().filter(|spent| spent.until > now) {
            let total = totals.entry(spent.asset.as_str()).or_default();
            *total = total.plus(spent.stroops);
        }
        totals
    }

    pub(crate) fn spent(&self, asset: &Asset, now: Timestamp) -> Stroops {
        self.spending(now).get(asset.to_string().as_str()).copied().unwrap_or_default()
    }

    /// The sequence number of the next payment, given the account's as a server at `status` shows it.
    pub(crate) fn next_sequence(&self, shown: i64, status: &NetworkStatus) -> i64 {
        // A server that is past the transaction's expiry has seen it. From then on it is believed, which also lets an
        // account start again after the test network is reset.
        let unseen = self.consumed.filter(|consumed| status.seconds() <= consumed.max_time);
        unseen.map_or(shown, |consumed| consumed.sequence.max(shown)).saturating_add(1)
    }

    /// Whether the last payment on record that reached a ledger had this sequence number.
    pub(crate) fn has_consumed(&self, sequence: i64) -> bool {
        self.consumed.is_some_and(|consumed| consumed.sequence == sequence)
    }

    pub(crate) fn is_withdrawn(&self, call: &str) -> bool {
        self.withdrawn.iter().any(|withdrawn| withdrawn == call)
    }
}
