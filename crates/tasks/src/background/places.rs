//! What a session's tasks share: their places, the list of the latest, and claims to announce an approval.

use std::collections::{BTreeMap, VecDeque};

use keelwork_core::{Error, Result, SessionId, SessionKey, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::{TaskRecord, key_of, prefix_of};
use crate::TaskManager;
use crate::shelf::{Document, HOLD, contended};

/// How many of a session's latest tasks count as recent.
const RECENT: usize = 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Places {
    /// The tasks that may be unfinished, with when each took its place.
    taken: BTreeMap<String, Timestamp>,
    /// The last to have taken one, the latest first.
    recent: VecDeque<String>,
    /// The approvals that some process has set out to tell the parent of, and when.
    announcing: BTreeMap<String, Timestamp>,
}

impl Document for Places {
    fn wake_at(&self) -> Option<Timestamp> {
        None
    }
}

fn places_of(parent: &SessionKey) -> Result<SessionKey> {
    Ok(parent.sibling(SessionId::new(prefix_of(parent).replacen("task", "places", 1))?))
}

impl TaskManager {
    /// Returns when the place was taken. The places of tasks that have ended, or never came to be, are freed first.
    pub(super) async fn take_place(&self, parent: &SessionKey, id: &str) -> Result<Timestamp> {
        let (key, mut freed) = (places_of(parent)?, Vec::new());
        match self.shelf.get::<Places>(&key).await? {
            None => self.shelf.make_room(&key, Some(&parent.id)).await?,
            Some((head, places)) => {
                for (holder, since) in places.taken {
                    let record = self.shelf.get::<TaskRecord>(&key_of(parent, &holder)?).await?;
                    if record.map_or(head.now >= since + HOLD, |(_, record)| record.end.is_some()) {
                        freed.push((holder, since));
                    }
                }
            }
        }
        let limit = self.options.max_per_parent;
        let places = self.shelf.change(&key, |places: &mut Option<Places>, now| {
            let Places { taken, recent, .. } = places.get_or_insert_default();
            taken.retain(|holder, since| {
                holder != id && !freed.iter().any(|gone| (&gone.0, gone.1) == (holder, *since))
            });
            if taken.len() >= limit {
                let message =
                    format!("the session has {limit} unfinished tasks, which is the limit; wait for one to end");
                return Err(Error::new("task.too_many", message).with_retryable(true));
            }
            taken.insert(id.to_owned(), now);
            recent.retain(|earlier| earlier != id);
            recent.push_front(id.to_owned());
            recent.truncate(RECENT);
            Ok(())
        });
        places.await?.and_then(|places| places.taken.get(id).copied()).ok_or_else(|| contended(&key))
    }

    /// The unfinished tasks and then the latest others, each the latest first. No other task's record is read.
    pub(super) async fn recent_tasks(&self, parent: &SessionKey) -> Result<Vec<TaskRecord>> {
        let Some((_, places)) = self.shelf.get::<Places>(&places_of(parent)?).await? else { return Ok(Vec::new()) };
        let mut older: Vec<_> = places.taken.iter().filter(|(id, _)| !places.recent.contains(id)).collect();
        older.sort_by_key(|(_, since)| std::cmp::Reverse(**since));
        let mut records = Vec::new();
        for id in places.recent.iter().chain(older.into_iter().map(|(id, _)| id)).cloned().collect::<Vec<_>>() {
            records.extend(self.shelf.get::<TaskRecord>(&key_of(parent, &id)?).await?.map(|(_, record)| record));
        }
        records.sort_by_key(|record| record.end.is_some());
        Ok(records)
    }

    /// Makes this process the one that announces `approval`. The error is retryable if another is.
    pub(super) async fn claim_announcement(&self, parent: &SessionKey, approval: &str) -> Result<()> {
        let key = places_of(parent)?;
        let claim = |places: &mut Option<Places>, now: Timestamp| {
            let announcing = &mut places.get_or_insert_default().announcing;
            announcing.retain(|_, since| now < *since + HOLD);
            match announcing.insert(approval.to_owned(), now) {
                None => Ok(()),
                Some(_) => Err(contended(&key)),
            }
        };
        self.shelf.change(&key, claim).await.map(drop)
    }
}
