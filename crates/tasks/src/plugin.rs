//! The plugin `tasks`.

use std::{fmt, sync::Arc};

use keelwork_core::guardrail::Guardrail;
use keelwork_core::hook::{HookError, OwnerModel};
use keelwork_core::log::{Labels, SessionLog};
use keelwork_core::plugin::{Manifest, Plugin, Port, Wiring};
use keelwork_core::{Result, SecretSource, async_trait, budget::Budget, sessions::Sessions, tool::Tool};
use keelwork_durable::Worker;

use crate::{NewSchedule, SchedulePolicy, ScheduleVerdict, TaskManager, TaskRunner, TaskTool, Tasks, TasksOptions};

/// The plugin `tasks`: provides [`Tasks`], and works on them for as long as the agent runs.
///
/// Tasks and schedules belong to the agent's name. An agent of another name on the same store does not run them.
///
/// # Results
///
/// The result enters the parent's inbox once, as the entry `keelwork:task:ID`. Its text has the source `task:ID`, names
/// the task, and holds the reply in a fence as data. The parent answers it in a turn of its own, after any turn in
/// flight. That turn may spend what the task left of its caps. If that is too little it ends `partial`, and the
/// parent's next turn reads the result.
///
/// The result of a task that completed or met a limit is the first 32 KiB of its last reply. That of one that failed,
/// as it does if an admission hook refuses it, is the error. A suspension is `task.waiting` in the parent's journal.
///
/// # Authority
///
/// - **Grants.** A task gets those of its `grants` that the parent's latest turn had too. A turn that only answered a
///   result does not count, and if the parent has had no turn the host's word stands. The process that runs the task
///   adds none of its own. The turn that answers the result has the task's grants, narrowed again in the same way.
/// - **Untrusted content.** A task of a session that holds some starts with that mark. A task that reads some marks its
///   parent when its result is delivered.
/// - **Hooks.** The task's turn passes the guardrails and admission hooks, and its calls the gate, of the agent that runs it. A
///   service that was given to one turn with `with` does not reach its tasks.
/// - **Spend.** Every model call is charged to the owner's ledger. A task that a model starts takes a third of the
///   tokens and money that its turn has left, recorded as `budget.shared`. The task and the turn that answers it share
///   that third. So a turn, its tasks and whatever their results lead to stay within that one turn's caps. A task of
///   the host's has the caps in its `settings`, else the agent's.
///
/// # Limits
///
/// - If tasks may nest, each reports to its own parent only. `task_status` shows the model none of a task's text.
/// - `max_schedules` counts the schedules that are over, too.
/// - A schedule's run waits while its session has its limit of unfinished tasks, and may start up to a minute after
///   there is room. Instants that pass meanwhile count as missed.
///
/// # Running
///
/// A task is `suspended` while it waits for a person, and stays `running` while it waits for a time, a signal or its
/// provider. A waiting task costs no memory and no reads, and its turn may continue in any process. The result, the
/// deadline and a cancellation can race, and the first to be stored stands. The turn that answers a result has the
/// model, tools and limits of the parent's latest message.
///
/// After a crash, the worker starts the tasks that never ran, resumes the interrupted ones, and delivers stranded
/// results. Only a working process enforces a deadline. A runner that fails to begin a turn is tried again after pauses
/// that grow to a minute.
///
/// Removing a session removes even the tasks and schedules of a higher role. It is refused while a task's turn runs,
/// while a higher role's task waits on an approval, and without force while a task has an unknown call.
///
/// # Schedules
///
/// Each run is a task with the id `SCHEDULE@INSTANT`. One commit advances the schedule and stores the intent to run, so
/// an instant runs once wherever a process dies. A run may start up to `tasks.poll_ms` late. Every schedule policy is
/// asked, and one refusal or error settles it. An unknown call in one run makes later runs wait for approval of that
/// tool.
///
/// `unschedule` leaves the runs. Old runs do not slow a start, a poll or a page. `keelwork tasks list` and `cancel`
/// read them all, and each reported result lengthens its parent.
#[derive(Clone, Default)]
pub struct TasksPlugin {
    options: TasksOptions,
    policies: Vec<Arc<dyn SchedulePolicy>>,
    labels: Labels,
    is_idle: bool,
}

impl TasksPlugin {
    /// The plugin with its default options, which give the model no tool.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: TasksOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Gives the model `start_task` and `task_status`.
    #[must_use]
    pub fn with_tools(mut self) -> Self {
        self.options.tools.extend([TaskTool::StartTask, TaskTool::TaskStatus]);
        self
    }

    /// Adds a [`SchedulePolicy`]. Other plugins may contribute more.
    #[must_use]
    pub fn schedule_policy<F>(mut self, policy: impl Fn(NewSchedule) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ScheduleVerdict, HookError>> + Send,
    {
        self.policies.push(Arc::new(policy));
        self
    }

    /// Labels the session of each task that is made here. See [`TaskManager::with_label`].
    #[must_use]
    pub fn with_label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Leaves the running of tasks and schedules to another process, or to the host's own call of [`Tasks::work`].
    #[must_use]
    pub fn without_worker(self) -> Self {
        Self { is_idle: true, ..self }
    }
}

#[async_trait]
impl Plugin for TasksPlugin {
    type Options = TasksOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("tasks")
            .requires::<dyn SessionLog>()
            .requires::<dyn Sessions>()
            .uses::<Worker>()
            .uses::<dyn Budget>()
            .uses::<dyn TaskRunner>()
            .uses::<dyn OwnerModel>()
            .collects::<dyn SchedulePolicy>()
            .collects::<dyn SecretSource>()
            .collects::<Guardrail>()
            .provides::<dyn Tasks>()
            .contributes::<Tool>()
    }

    fn defaults(&self) -> TasksOptions {
        self.options.clone()
    }

    async fn activate(&self, options: TasksOptions, wiring: &mut Wiring) -> Result<()> {
        let mut manager = TaskManager::with_options(wiring.require()?, wiring.require()?, options.clone());
        manager.worker = Worker::of(wiring)?;
        manager.runner = wiring.optional()?.unwrap_or(manager.runner);
        manager.policies = self.policies.iter().cloned().chain(wiring.collect()?).collect();
        manager.labels = self.labels.clone();
        manager.secrets = wiring.collect()?;
        manager.owner_model = wiring.optional()?;
        manager.guardrails.extend_port(wiring.inputs(), Guardrail::NAME);
        let tasks: Arc<dyn Tasks> = Arc::new(manager);
        for tool in options.tools {
            let tool = tool.build(tasks.clone(), wiring.optional()?);
            wiring.contribute(Arc::new(tool))?;
        }
        wiring.provide(tasks.clone())?;
        if !self.is_idle {
            wiring.on_run(|turns, stop| async move {
                tasks.work(turns, &stop).await;
                Ok(())
            });
        }
        Ok(())
    }
}

impl fmt::Debug for TasksPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TasksPlugin").field("options", &self.options).finish_non_exhaustive()
    }
}
