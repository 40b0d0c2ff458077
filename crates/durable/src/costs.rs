//! What an owner's model calls have cost outside any cap, worked out from the journals.
//!
//! Each call's cost is in its turn's journal already. So counting takes no write, and a crash can neither lose a count nor
//! double it. Only the [removal](crate::removal) of a conversation writes its costs down, by the hour.

use std::collections::{BTreeMap, HashSet};
use std::{ops::Range, sync::Arc};

use keelwork_core::event::EventBody;
use keelwork_core::log::{Head, List, Position, SessionLog};
use keelwork_core::{Owner, Result, Seq, SessionKey, Timestamp, Usd};
use serde::{Deserialize, Serialize};

use crate::{Document, Documents, journal, retry};

/// The kind of the event by which a turn says that a ledger counts its calls, from there until its next ending.
pub const RESERVED: &str = "budget.reserved";

const REMOVED_PREFIX: &str = "keelwork:removed-costs:";
const HOUR_MILLIS: u64 = 3_600_000;
const PAGE: usize = 1000;

/// What the owner's calls in `hours` have cost, apart from those that a [ledger](RESERVED) counts. Both ends must be
/// full hours.
///
/// It reads the head of each of the owner's conversations, and the journals of those that changed since `hours` began.
/// Of a damaged conversation it counts what can be read, and logs a warning.
pub async fn uncapped(log: &Arc<dyn SessionLog>, owner: &Owner, hours: Range<Timestamp>) -> Result<Usd> {
    let from = CountedFrom::read(log, owner).await?;
    let mut total = Usd::default();
    // A conversation's costs are written down before it is removed, and the removal may not follow.
    let mut counted = HashSet::new();
    let mut conversations = List::new(owner.clone());
    conversations.limit = PAGE;
    loop {
        let page = retry::call(retry::deadline(), || log.list(conversations.clone())).await?;
        conversations.after = page.items.last().map(Position::from);
        page.damaged.iter().for_each(warn_of_damage);
        for head in page.items.iter().filter(|head| head.updated_at >= hours.start) {
            if let Some(costs) = Costs::of(&**log, head, from).await? {
                total = total + costs.within(&hours);
                counted.insert(Costs::key(head)?);
            }
        }
        if !page.has_more {
            break;
        }
    }
    let mut removed = List::new(owner.clone());
    removed.prefix = REMOVED_PREFIX.to_owned();
    removed.limit = PAGE;
    loop {
        let page = Documents::<Costs>::new(log.clone()).page(removed.clone()).await?;
        removed.after = page.items.last().map(|stored| Position::from(&stored.head));
        page.damaged.iter().for_each(warn_of_damage);
        let uncounted = page.items.iter().filter(|stored| !counted.contains(&stored.head.header.key));
        total = uncounted.fold(total, |total, stored| total + stored.value.within(&hours));
        if !page.has_more {
            return Ok(total);
        }
    }
}

/// What one conversation has cost outside any cap.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Costs {
    /// The last event that is counted.
    through: Seq,
    /// Billionths of a dollar, by the start of the hour.
    by_hour: BTreeMap<Timestamp, u64>,
}

impl Document for Costs {}

impl Costs {
    /// The costs up to `head`, of the calls made at or after `from`. `None` if the conversation has been removed.
    pub(crate) async fn of(log: &dyn SessionLog, head: &Head, from: Timestamp) -> Result<Option<Self>> {
        let mut costs = Self { through: head.last_seq, by_hour: BTreeMap::new() };
        let mut is_in_ledger = false;
        let replayed = journal::replay(log, head, |record, event| {
            match &event.body {
                // What comes before was copied, and is the original's.
                EventBody::SessionForked(_) => costs.by_hour.clear(),
                EventBody::TurnEnded(_) => is_in_ledger = false,
                EventBody::Custom(custom) if custom.kind() == RESERVED => is_in_ledger = true,
                _ if is_in_ledger || record.at < from => {}
                EventBody::AssistantMessage(reply) => costs.add(record.at, reply.cost_usd),
                EventBody::ModelCharged(charge) => costs.add(record.at, charge.cost_usd),
                _ => {}
            }
        });
        match replayed.await {
            Ok(()) => {}
            Err(error) if error.code() == "session.not_found" => return Ok(None),
            Err(error) if error.code() == "store.corrupt" => warn_of_damage(&head.header.key),
            Err(error) => return Err(error),
        }
        Ok(Some(costs))
    }

    /// Writes them down as those of the conversation at `head`, which is about to be removed.
    pub(crate) async fn preserve(&self, log: &Arc<dyn SessionLog>, head: &Head) -> Result<()> {
        if self.by_hour.is_empty() {
            return Ok(());
        }
        let keep_the_later = |draft: &mut crate::Draft<Self>| {
            if draft.value.as_ref().is_none_or(|stored| stored.through < self.through) {
                draft.value = Some(self.clone());
            }
            Ok(())
        };
        Documents::new(log.clone()).change(&Self::key(head)?, keep_the_later).await
    }

    fn key(head: &Head) -> Result<SessionKey> {
        SessionKey::new(&head.header.key.owner, format!("{REMOVED_PREFIX}{}", head.header.incarnation.0))
    }

    fn add(&mut self, at: Timestamp, cost: Option<Usd>) {
        let Some(nanos) = cost.map(Usd::as_nanos).filter(|nanos| *nanos > 0) else { return };
        let hour = Timestamp::from_millis(at.as_millis() - at.as_millis() % HOUR_MILLIS);
        let sum = self.by_hour.entry(hour).or_default();
        *sum = sum.saturating_add(nanos);
    }

    fn within(&self, hours: &Range<Timestamp>) -> Usd {
        let amounts = self.by_hour.iter().filter(|(hour, _)| hours.contains(hour)).map(|(_, nanos)| *nanos);
        Usd::from_nanos(amounts.fold(0, u64::saturating_add))
    }
}

/// The instant before which an owner's calls are not counted here, since a ledger may have counted them with no mark.
#[derive(Serialize, Deserialize)]
pub(crate) struct CountedFrom {
    pub(crate) at: Timestamp,
}

impl Document for CountedFrom {}

impl CountedFrom {
    pub(crate) fn key(owner: &Owner) -> Result<SessionKey> {
        SessionKey::new(owner, "keelwork:costs-from")
    }

    pub(crate) async fn read(log: &Arc<dyn SessionLog>, owner: &Owner) -> Result<Timestamp> {
        let stored = Documents::<Self>::new(log.clone()).get(&Self::key(owner)?).await?;
        Ok(stored.map(|stored| stored.value.at).unwrap_or_default())
    }
}

fn warn_of_damage(session: &SessionKey) {
    tracing::warn!(
        owner = %session.owner, session = %session.id,
        "a session is damaged, so some of its costs are not counted"
    );
}
