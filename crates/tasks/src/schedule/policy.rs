//! The hook through which a host decides which schedules there may be.

use std::sync::Arc;

use keelwork_core::hook::{self, HookError};
use keelwork_core::{Error, Result, async_trait};

use super::NewSchedule;

/// Decides whether a new schedule is stored. An async closure of the same shape is one.
///
/// Every policy is asked, and one that refuses, fails or panics settles it. If all defer, the host's schedule is stored
/// and a model's is refused.
#[async_trait]
pub trait SchedulePolicy: Send + Sync + 'static {
    /// Gives the policy's answer.
    async fn check(&self, schedule: NewSchedule) -> Result<ScheduleVerdict, HookError>;
}

#[async_trait]
impl<H, F> SchedulePolicy for H
where
    H: Fn(NewSchedule) -> F + Send + Sync + 'static,
    F: Future<Output = Result<ScheduleVerdict, HookError>> + Send,
{
    async fn check(&self, schedule: NewSchedule) -> Result<ScheduleVerdict, HookError> {
        self(schedule).await
    }
}

keelwork_core::port!(dyn SchedulePolicy, "schedule-policy");

/// A [`SchedulePolicy`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScheduleVerdict {
    /// It may be stored, even if a model made it.
    Allow,
    /// The caller gets `schedule.refused` with this reason.
    Refuse(String),
    /// No opinion.
    Defer,
}

pub(super) async fn decide(policies: &[Arc<dyn SchedulePolicy>], schedule: &NewSchedule) -> Result<()> {
    let mut is_allowed = !schedule.by_model;
    for policy in policies {
        match hook::attempt("schedule policy", async { policy.check(schedule.clone()).await }).await? {
            ScheduleVerdict::Allow => is_allowed = true,
            ScheduleVerdict::Refuse(reason) => return Err(Error::new("schedule.refused", reason)),
            ScheduleVerdict::Defer => {}
        }
    }
    let reason = "the host's schedule policy does not allow a model to make this schedule; ask the user to make it";
    if is_allowed { Ok(()) } else { Err(Error::new("schedule.refused", reason)) }
}
