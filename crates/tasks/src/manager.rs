//! The `Tasks` port over a store.

use std::{collections::BTreeMap, fmt, sync::Arc};

use keelwork_core::log::{Page, SessionLog};
use keelwork_core::{Cancellation, Owner, Result, SessionKey, async_trait, sessions::Sessions, turn::TurnRunner};
use keelwork_core::{SecretSource, redact};

use crate::{ListSchedules, ListTasks, NewSchedule, NewTask, Schedule, Task};
use crate::{SchedulePolicy, TaskRunner, Tasks, TasksOptions};
use crate::{runner::InProcess, shelf::Shelf, worker::Hints};

/// The most items in a page.
pub(crate) const MAX_PAGE: usize = 1000;

pub(crate) type Labels = BTreeMap<String, String>;

/// The standard [`Tasks`]. Any number of managers, in any number of processes, may share a store. It needs a Tokio
/// runtime with the time driver.
#[derive(Clone)]
pub struct TaskManager {
    pub(crate) shelf: Shelf,
    pub(crate) sessions: Arc<dyn Sessions>,
    pub(crate) options: Arc<TasksOptions>,
    pub(crate) runner: Arc<dyn TaskRunner>,
    pub(crate) policies: Vec<Arc<dyn SchedulePolicy>>,
    pub(crate) labels: Labels,
    pub(crate) secrets: Vec<Arc<dyn SecretSource>>,
    pub(crate) hints: Arc<Hints>,
}

impl TaskManager {
    /// A manager that keeps its records in `log`, which must be the store of `sessions`. It runs nothing until it is
    /// told to [work](Tasks::work).
    pub fn new(log: Arc<dyn SessionLog>, sessions: Arc<dyn Sessions>) -> Self {
        Self::with_options(log, sessions, TasksOptions::default())
    }

    /// As [`new`](Self::new), with `options` in place of the defaults. It gives no model a tool; see
    /// [`TaskTool::build`](crate::TaskTool::build).
    pub fn with_options(log: Arc<dyn SessionLog>, sessions: Arc<dyn Sessions>, options: TasksOptions) -> Self {
        let (policies, labels, hints) = Default::default();
        Self {
            shelf: Shelf(log),
            sessions,
            options: options.into(),
            runner: Arc::new(InProcess),
            policies,
            labels,
            secrets: Vec::new(),
            hints,
        }
    }

    /// Has `runner` run the tasks' turns.
    #[must_use]
    pub fn with_runner(self, runner: Arc<dyn TaskRunner>) -> Self {
        Self { runner, ..self }
    }

    /// Adds a [`SchedulePolicy`].
    #[must_use]
    pub fn with_schedule_policy(mut self, policy: Arc<dyn SchedulePolicy>) -> Self {
        self.policies.push(policy);
        self
    }

    /// Has the secrets of `source` redacted from prompts before they are stored.
    #[must_use]
    pub fn with_secrets(mut self, source: Arc<dyn SecretSource>) -> Self {
        self.secrets.push(source);
        self
    }

    /// Labels the session of each task that is made here, or by a schedule that is made here, over its parent's
    /// metadata.
    #[must_use]
    pub fn with_label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }
}

#[async_trait]
impl Tasks for TaskManager {
    async fn start(&self, mut task: NewTask) -> Result<Task> {
        task.work.prompt = redact(&self.secrets, task.work.prompt);
        let record = self.store_task(&task, &self.labels, None).await?;
        self.describe(&task.parent.owner, record).await
    }

    async fn status(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        self.describe(&parent.owner, self.find_task(parent, id).await?.1).await
    }

    async fn wait(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        self.wait_for_task(parent, id).await
    }

    async fn list(&self, list: ListTasks) -> Result<Page<Task>> {
        self.list_tasks(list).await
    }

    async fn cancel(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        self.cancel_task(parent, id).await
    }

    async fn schedule(&self, mut schedule: NewSchedule) -> Result<Schedule> {
        schedule.work.prompt = redact(&self.secrets, schedule.work.prompt);
        self.store_schedule(schedule).await
    }

    async fn find_schedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        Ok(self.schedule_record(owner, id).await?.1.into_schedule(owner))
    }

    async fn schedules(&self, list: ListSchedules) -> Result<Page<Schedule>> {
        self.list_schedules(list).await
    }

    async fn unschedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        self.remove_schedule(owner, id).await
    }

    async fn work(&self, turns: Arc<dyn TurnRunner>, stop: &Cancellation) {
        let _ = stop.guard(crate::worker::work(self.clone(), turns)).await;
    }
}

impl fmt::Debug for TaskManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskManager").field("options", &self.options).finish_non_exhaustive()
    }
}
