//! Holding an owner to the limit on schedules, among any number of processes.

use std::collections::BTreeSet;

use keelwork_core::{Error, Owner, Result, SessionKey, Timestamp, Unique};
use serde::{Deserialize, Serialize};

use super::record::{PREFIX, ScheduleRecord};
use crate::TaskManager;
use crate::shelf::{Document, HOLD, contended};

/// An owner's schedules that are about to be stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Arrivals {
    arriving: Vec<Arrival>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Arrival {
    request: Unique,
    schedule: String,
    until: Timestamp,
}

impl Document for Arrivals {
    fn wake_at(&self) -> Option<Timestamp> {
        None
    }
}

impl TaskManager {
    /// Runs `store` if the owner has room for the schedule `id`. It must store nothing from the time that it is given.
    ///
    /// A request signs in, counts, stores and signs out. So each that came earlier is either signed in or counted.
    pub(super) async fn within_quota<T, F: Future<Output = Result<T>>>(
        &self,
        owner: &Owner,
        id: &str,
        store: impl FnOnce(Timestamp) -> F,
    ) -> Result<T> {
        let (key, request) = (SessionKey::new(owner, "keelwork:places:schedules")?, Unique::random());
        self.shelf.make_room(&key, None).await?;
        let sign_in = |arrivals: &mut Option<Arrivals>, now: Timestamp| {
            let arriving = &mut arrivals.get_or_insert_default().arriving;
            arriving.retain(|arrival| now < arrival.until);
            arriving.push(Arrival { request, schedule: id.to_owned(), until: now + HOLD });
            Ok(())
        };
        let arriving = self.shelf.change(&key, sign_in).await?.unwrap_or_default().arriving;
        let until = arriving.last().ok_or_else(|| contended(&key))?.until;
        let stored = match self.check_quota(owner, id, arriving).await {
            Ok(()) => store(until).await,
            Err(error) => Err(error),
        };
        let sign_out = |arrivals: &mut Option<Arrivals>, _: Timestamp| {
            arrivals.get_or_insert_default().arriving.retain(|arrival| arrival.request != request);
            Ok(())
        };
        // If this fails, the entry runs out by itself.
        let _ = self.shelf.change(&key, sign_out).await;
        stored
    }

    async fn check_quota(&self, owner: &Owner, id: &str, arriving: Vec<Arrival>) -> Result<()> {
        let limit = self.options.max_schedules;
        let stored = self.shelf.page::<ScheduleRecord>(owner, PREFIX, None, limit).await?.items;
        let mut others: BTreeSet<_> = stored.into_iter().map(|record| record.id).collect();
        others.extend(arriving.into_iter().map(|arrival| arrival.schedule));
        others.remove(id);
        if others.len() < limit {
            return Ok(());
        }
        let message = format!("there are {limit} schedules, which is the limit; cancel one, even if it is over");
        Err(Error::new("schedule.too_many", message))
    }
}
