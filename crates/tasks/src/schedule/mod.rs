//! Schedules, as their callers see them.

mod control;
mod fire;
mod policy;
mod record;
mod when;

pub(crate) use fire::ScheduleHandler;
use keelwork_core::{Grants, Owner, Principal, SessionId, SessionKey, Timestamp};
pub use policy::{SchedulePolicy, ScheduleVerdict};
pub(crate) use record::{ScheduleRecord, key_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use when::When;

use crate::Work;

/// What becomes of an instant at which the schedule's last run has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Overlap {
    /// It is skipped.
    #[default]
    Skip,
    /// It runs too, as soon as the session's limit of unfinished tasks lets it.
    Allow,
}

/// What becomes of instants that passed while no process was working. All but the latest are always skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Missed {
    /// The latest runs, however late.
    #[default]
    RunLatest,
    /// The latest is skipped too, if it is older than the option `tasks.grace_seconds`.
    Skip,
}

/// A schedule that has not been stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewSchedule {
    /// The session, which must exist. Each run is a task of it, and the schedule is removed with it.
    pub session: SessionKey,
    /// Its name among the owner's schedules: up to 64 ASCII letters, digits and `._-:@`.
    pub id: String,
    /// When it is due.
    pub when: When,
    /// What each run is to do.
    pub work: Work,
    /// What to do while the last run has not ended.
    pub overlap: Overlap,
    /// What to do about instants that were missed.
    pub missed: Missed,
    /// A model asks for it, so it is refused unless a [`SchedulePolicy`] allows it.
    pub by_model: bool,
}

impl NewSchedule {
    /// The host's schedule, which skips overlaps and runs the latest of the instants that it missed.
    pub fn new(session: &SessionKey, id: impl Into<String>, when: When, work: impl Into<Work>) -> Self {
        Self {
            session: session.clone(),
            id: id.into(),
            when,
            work: work.into(),
            overlap: Overlap::default(),
            missed: Missed::default(),
            by_model: false,
        }
    }
}

/// Asks for a page of an owner's schedules.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListSchedules {
    /// Whose.
    pub owner: Owner,
    /// Only ids after this one.
    pub after: Option<String>,
    /// The most to return, up to 1,000.
    pub limit: usize,
}

impl ListSchedules {
    /// The first 100 of the owner's schedules.
    pub fn new(owner: Owner) -> Self {
        Self { owner, after: None, limit: 100 }
    }
}

/// Work that is started as a task at set instants.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Schedule {
    /// Its name among the owner's schedules.
    pub id: String,
    /// The session that its runs are tasks of.
    #[schemars(with = "String")]
    pub session: SessionId,
    /// When it is due.
    #[serde(flatten)]
    pub when: When,
    /// What each run is asked.
    pub prompt: String,
    /// On whose behalf it runs.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub principal: Principal,
    /// The most that a run's tools may do.
    pub grants: Grants,
    /// What it does while the last run has not ended.
    pub overlap: Overlap,
    /// What it does about instants that were missed.
    pub missed: Missed,
    /// Whether a model made it.
    pub by_model: bool,
    /// The next instant that has not run. There is none once it is over.
    #[schemars(with = "Option<String>")]
    pub next: Option<Timestamp>,
    /// How many runs it has started.
    pub runs: u64,
    /// The id of the latest run's task: the schedule's id, `@` and the instant.
    pub last_run: Option<String>,
    /// The latest instant that it passed over.
    pub last_skip: Option<Skip>,
}

impl Schedule {
    /// `new` before its first run, for an implementer of [`Tasks`](crate::Tasks) to fill in further.
    pub fn new(new: NewSchedule, next: Option<Timestamp>) -> Self {
        let NewSchedule { session, id, when, work, overlap, missed, by_model } = new;
        Self {
            id,
            when,
            prompt: work.prompt,
            principal: work.principal.unwrap_or_else(|| Principal::owner(&session.owner)),
            session: session.id,
            grants: work.grants,
            overlap,
            missed,
            by_model,
            next,
            runs: 0,
            last_run: None,
            last_skip: None,
        }
    }
}

/// An instant at which a schedule did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Skip {
    /// The instant.
    #[schemars(with = "String")]
    pub due: Timestamp,
    /// `schedule.overlap`, `schedule.missed`, or the code of the error with which its task was refused.
    pub reason: String,
}

impl Skip {
    /// The instant `due` was passed over, for the reason with this code.
    pub fn new(due: Timestamp, reason: impl Into<String>) -> Self {
        Self { due, reason: reason.into() }
    }
}

fn to_the_second(at: Timestamp) -> String {
    format!("{:.19}Z", at.to_string())
}
