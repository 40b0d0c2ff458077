//! The port through which hosts reach tasks and schedules.

use std::sync::Arc;

use keelwork_core::{Cancellation, Owner, Result, SessionKey, async_trait, log::Page, turn::TurnRunner};

use crate::{ListSchedules, ListTasks, NewSchedule, NewTask, Schedule, Task};

/// Background tasks and schedules.
///
/// # What an implementer promises
///
/// - What a method has acknowledged is stored, and any process that [works](Self::work) on the store carries it on.
/// - A task has no grant that its parent lacks, and untrusted content marks both the task and, through its result, the
///   parent.
/// - A task ends once. Its result reaches the parent's inbox once, unless a cancellation came first.
/// - Each instant of a schedule starts at most one task, however many processes work.
/// - Another owner's task or schedule is indistinguishable from a missing one.
#[async_trait]
pub trait Tasks: Send + Sync + 'static {
    /// Stores a task, and returns without waiting for it. A repeat gives the task as it stands.
    ///
    /// # Errors
    ///
    /// `task.conflict` for the same id with other work. The limits are `task.too_deep` and `task.too_many`.
    async fn start(&self, task: NewTask) -> Result<Task>;

    /// Where a task stands, or `task.not_found`.
    async fn status(&self, parent: &SessionKey, id: &str) -> Result<Task>;

    /// Waits until a task has ended or needs an approval.
    async fn wait(&self, parent: &SessionKey, id: &str) -> Result<Task>;

    /// A page of a session's tasks in order of id, or its [recent](ListTasks::recent()) ones.
    async fn list(&self, list: ListTasks) -> Result<Page<Task>>;

    /// Stops a task, wherever it runs. One that has ended is left as it is: the status says which came first.
    async fn cancel(&self, parent: &SessionKey, id: &str) -> Result<Task>;

    /// Stores a schedule. A repeat gives the schedule as it stands.
    ///
    /// # Errors
    ///
    /// `schedule.conflict` for the same id with other content, `schedule.refused`, `schedule.too_many` and
    /// `input.invalid_schedule`.
    async fn schedule(&self, schedule: NewSchedule) -> Result<Schedule>;

    /// One of an owner's schedules, or `schedule.not_found`.
    async fn find_schedule(&self, owner: &Owner, id: &str) -> Result<Schedule>;

    /// A page of an owner's schedules, in order of id.
    async fn schedules(&self, list: ListSchedules) -> Result<Page<Schedule>>;

    /// Removes a schedule and gives it as it stood, or `schedule.not_found`. Its runs stay, and one under way goes on.
    async fn unschedule(&self, owner: &Owner, id: &str) -> Result<Schedule>;

    /// Runs tasks, delivers results and fires schedules, for every owner in the store, until `stop` fires. It takes
    /// only those that an agent of this name made. The plugin does this unless it is
    /// [told not to](crate::TasksPlugin::without_worker).
    async fn work(&self, turns: Arc<dyn TurnRunner>, stop: &Cancellation);
}

keelwork_core::port!(dyn Tasks, "tasks");
