//! The `Tasks` port over a store.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use keelwork_core::guardrail::{GuardRequest, Guardrail, Subject};
use keelwork_core::hook::{OwnerModel, OwnerModelRequest};
use keelwork_core::log::{Labels, List, Page, SessionLog};
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::{Cancellation, Owner, Result, SessionKey, async_trait, sessions::Sessions, turn::TurnRunner};
use keelwork_core::{Principal, Queue, SecretSource, Unique, state::SessionState};
use keelwork_durable::{Documents, Limits, Worker, names, plugin_queue};
use keelwork_support::redaction::{redact, redact_error};
use keelwork_support::{guardrail::Guardrails, owner_model::ModelChooser};

use crate::background::{TaskHandler, TaskRecord, narrow};
use crate::schedule::{ScheduleHandler, ScheduleRecord};
use crate::{ListSchedules, ListTasks, NewSchedule, NewTask, Schedule, Task, Work};
use crate::{SchedulePolicy, TaskRunner, Tasks, TasksOptions, runner::InProcess};

/// The most items in a page.
const MAX_PAGE: usize = 1000;

/// Asks for up to `limit` of the documents whose ids are `prefix` and then something greater than `after`.
pub(crate) fn page_of(owner: &Owner, prefix: &str, after: Option<&str>, limit: usize) -> Result<List> {
    let mut list = List::new(owner.clone());
    list.prefix = prefix.to_owned();
    list.after = after.map(|id| SessionKey::new(owner, format!("{prefix}{id}"))).transpose()?.map(Into::into);
    list.limit = limit.min(MAX_PAGE);
    Ok(list)
}

/// The standard [`Tasks`]. Any number of managers, in any number of processes, may share a store. It needs a Tokio
/// runtime with the time driver.
#[derive(Clone)]
pub struct TaskManager {
    pub(crate) log: Arc<dyn SessionLog>,
    pub(crate) tasks: Documents<TaskRecord>,
    pub(crate) schedules: Documents<ScheduleRecord>,
    pub(crate) sessions: Arc<dyn Sessions>,
    pub(crate) options: Arc<TasksOptions>,
    pub(crate) runner: Arc<dyn TaskRunner>,
    pub(crate) policies: Vec<Arc<dyn SchedulePolicy>>,
    pub(crate) labels: Labels,
    pub(crate) secrets: Vec<Arc<dyn SecretSource>>,
    pub(crate) guardrails: Ports,
    pub(crate) owner_model: Option<Arc<dyn OwnerModel>>,
    pub(crate) worker: Worker,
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
        Self {
            tasks: Documents::new(log.clone()),
            schedules: Documents::new(log.clone()),
            log,
            sessions,
            options: options.into(),
            runner: Arc::new(InProcess),
            policies: Vec::new(),
            labels: Labels::new(),
            secrets: Vec::new(),
            guardrails: Ports::new(),
            owner_model: None,
            worker: Worker::default(),
        }
    }

    /// Makes tasks and schedules for the agent whose `worker` this is, and works on no others. Without one, they are
    /// for an agent with the default name.
    #[must_use]
    pub fn with_worker(self, worker: Worker) -> Self {
        Self { worker, ..self }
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

    /// Has `guardrail` check prompts before they are stored.
    #[must_use]
    pub fn with_guardrail(mut self, guardrail: Guardrail) -> Self {
        self.guardrails.insert(Arc::new(guardrail));
        self
    }

    /// Has the keys that `hook` gives redacted from prompts, and keeps the work from any agent without such a hook.
    #[must_use]
    pub fn with_owner_model(self, hook: Arc<dyn OwnerModel>) -> Self {
        Self { owner_model: Some(hook), ..self }
    }

    /// Labels the session of each task that is made here, or by a schedule that is made here, over its parent's
    /// labels.
    #[must_use]
    pub fn with_label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// `work` with its prompt redacted, and as the guardrails leave it.
    async fn storable(&self, parent: &SessionKey, mut work: Work) -> Result<Work> {
        work.prompt = redact(&self.secrets, work.prompt);
        if !self.guardrails.contains(Guardrail::NAME) && self.owner_model.is_none() {
            return Ok(work);
        }
        work.check()?;
        let mut settings = work.settings.clone();
        self.sessions.state(parent).await?.carry_over(&mut settings);
        if let Some(hook) = &self.owner_model {
            let agent = settings.agent.as_deref().map_or_else(|| Ok(self.worker.agent().clone()), Queue::new)?;
            let mut request = OwnerModelRequest::new(parent.clone(), settings.context.clone(), agent);
            request.model = settings.model.model.clone();
            let chooser = Arc::new(ModelChooser::new(hook.clone()));
            chooser.choose(request).await.map_err(|error| redact_error(&self.secrets, error))?;
            work.prompt = redact(&[chooser], work.prompt);
        }
        let principal = work.principal.clone().unwrap_or_else(|| Principal::owner(&parent.owner));
        let mut request = GuardRequest::new(Subject::Message, parent.clone(), principal);
        request.context = settings.context;
        if let Some(guardrails) = Guardrails::new(&self.guardrails, request) {
            work.prompt = guardrails.text(work.prompt).await?;
        }
        Ok(work)
    }

    /// Gives `work` what it inherits from `parent`, and from the agent that stores it.
    pub(crate) fn inherit(&self, work: &mut Work, parent: &SessionState) {
        narrow(&mut work.grants, parent);
        parent.carry_over(&mut work.settings);
        work.settings.needs_owner_model |= self.owner_model.is_some();
    }

    /// The queue of the records and the sessions of this agent's tasks.
    pub(crate) fn task_queue(&self) -> Result<Queue> {
        plugin_queue(names::TASK_QUEUE, self.worker.agent())
    }

    pub(crate) fn schedule_queue(&self) -> Result<Queue> {
        plugin_queue(names::SCHEDULE_QUEUE, self.worker.agent())
    }

    async fn serve(&self, turns: Arc<dyn TurnRunner>) -> Result<Infallible> {
        let mut limits = Limits::default();
        limits.poll = Duration::from_millis(self.options.poll_ms.into());
        let tasks = Arc::new(TaskHandler::new(self.clone(), turns, self.task_queue()?));
        let tasks = self.worker.serve(self.log.clone(), self.task_queue()?, tasks, limits);
        let schedules = Arc::new(ScheduleHandler(self.clone()));
        let schedules = self.worker.serve(self.log.clone(), self.schedule_queue()?, schedules, limits);
        Ok(tokio::join!(biased; tasks, schedules).0)
    }

    /// Whether `session` is there, and is not a later one of the same name.
    pub(crate) async fn exists(&self, session: &SessionKey, incarnation: Unique) -> Result<bool> {
        Ok(self.log.head(session).await?.is_some_and(|head| head.header.incarnation.0 == incarnation))
    }
}

#[async_trait]
impl Tasks for TaskManager {
    async fn start(&self, mut task: NewTask) -> Result<Task> {
        task.work = self.storable(&task.parent, task.work).await?;
        let record = self.store_task(&task, &self.labels, None).await?;
        self.describe(&task.parent.owner, record).await
    }

    async fn status(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        self.describe(&parent.owner, self.find_task(parent, id).await?.value).await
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
        schedule.work = self.storable(&schedule.session, schedule.work).await?;
        self.store_schedule(schedule).await
    }

    async fn find_schedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        Ok(self.schedule_record(owner, id).await?.value.into_schedule(owner))
    }

    async fn schedules(&self, list: ListSchedules) -> Result<Page<Schedule>> {
        self.list_schedules(list).await
    }

    async fn unschedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        self.remove_schedule(owner, id).await
    }

    async fn work(&self, turns: Arc<dyn TurnRunner>, stop: &Cancellation) {
        if let Ok(Err(error)) = stop.guard(self.serve(turns)).await {
            tracing::error!(%error, "this agent cannot work on tasks");
        }
    }
}

impl fmt::Debug for TaskManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskManager").field("options", &self.options).finish_non_exhaustive()
    }
}
