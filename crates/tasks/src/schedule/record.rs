//! What is stored of a schedule, and the rules by which it advances. Nothing here does I/O.

use std::time::Duration;

use keelwork_core::{Digest, Error, Owner, Queue, Result, SessionId, SessionKey, Timestamp, Unique, log::Labels};
use keelwork_durable::{Document, Wake, debt::Debtor, names};
use serde::{Deserialize, Serialize};

use super::{Missed, NewSchedule, Overlap, Schedule, Skip, When, to_the_second};
use crate::Work;

pub(super) const PREFIX: &str = names::SCHEDULE_PREFIX;

pub(crate) fn key_of(owner: &Owner, id: &str) -> Result<SessionKey> {
    crate::work::check_id(id, 64)?;
    SessionKey::new(owner, format!("{PREFIX}{id}"))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScheduleRecord {
    pub(super) id: String,
    pub(super) parent: SessionId,
    pub(super) parent_incarnation: Unique,
    /// That of the agent that made it, which alone runs it.
    pub(super) queue: Queue,
    /// Of the schedule as it was asked for.
    pub(super) digest: Digest,
    pub(super) when: When,
    pub(super) work: Work,
    pub(super) labels: Labels,
    pub(super) overlap: Overlap,
    pub(super) missed: Missed,
    pub(super) by_model: bool,
    pub(super) next: Option<Timestamp>,
    /// An instant that is to run, and whose task may not be stored yet.
    pub(super) intent: Option<Timestamp>,
    pub(super) runs: u64,
    pub(super) last_run: Option<String>,
    pub(super) last_skip: Option<Skip>,
}

impl Document for ScheduleRecord {
    const FORMAT: u32 = 2;

    fn wake(&self) -> Option<Wake> {
        self.intent.or(self.next).map(|at| Wake { queue: self.queue.clone(), at })
    }

    fn parent(&self) -> Option<SessionId> {
        Some(self.parent.clone())
    }
}

impl Debtor for ScheduleRecord {
    /// The instant whose task it is to start.
    type Debt = Timestamp;
    /// The error with which that task was refused, if it was.
    type Receipt = Option<Error>;

    fn debt(&self) -> Option<Timestamp> {
        self.intent
    }

    fn clear(&mut self, due: &Timestamp, refusal: &Option<Error>, _: Timestamp) {
        self.intent = None;
        match refusal {
            Some(error) => self.last_skip = Some(Skip::new(*due, error.code())),
            None => {
                self.runs += 1;
                self.last_run = Some(self.run_id(*due));
            }
        }
    }
}

impl ScheduleRecord {
    pub(super) fn run_id(&self, due: Timestamp) -> String {
        format!("{}@{}", self.id, to_the_second(due))
    }

    /// Moves past the instants that have come, and makes the latest its intent unless a policy skips it.
    pub(super) fn advance(&mut self, now: Timestamp, is_busy: bool, grace: Duration) -> Result<()> {
        let Some(first) = self.next.filter(|first| *first <= now && self.intent.is_none()) else { return Ok(()) };
        let due = self.when.latest(first, now)?;
        self.next = self.when.next_after(now)?;
        if self.missed == Missed::Skip && now.since(due) > grace {
            self.last_skip = Some(Skip::new(due, "schedule.missed"));
        } else if self.overlap == Overlap::Skip && is_busy {
            self.last_skip = Some(Skip::new(due, "schedule.overlap"));
        } else {
            self.intent = Some(due);
        }
        Ok(())
    }

    pub(crate) fn into_schedule(self, owner: &Owner) -> Schedule {
        let next = self.intent.or(self.next);
        let Self { id, parent, when, work, overlap, missed, by_model, runs, last_run, last_skip, .. } = self;
        let new = NewSchedule { session: (owner.clone(), parent).into(), id, when, work, overlap, missed, by_model };
        Schedule { runs, last_run, last_skip, ..Schedule::new(new, next) }
    }
}
