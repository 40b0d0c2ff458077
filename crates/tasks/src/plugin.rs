//! The plugin `tasks`.

use std::{fmt, sync::Arc};

use keelwork_core::hook::HookError;
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, async_trait, budget::Budget, log::SessionLog, sessions::Sessions, tool::Tool};

use crate::{NewSchedule, SchedulePolicy, ScheduleVerdict, TaskManager, TaskRunner, TaskTool, Tasks, TasksOptions};

/// The plugin `tasks`: provides [`Tasks`], and works on them for as long as the agent runs.
#[derive(Clone, Default)]
pub struct TasksPlugin {
    options: TasksOptions,
    policies: Vec<Arc<dyn SchedulePolicy>>,
    labels: crate::manager::Labels,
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
            .uses::<dyn Budget>()
            .uses::<dyn TaskRunner>()
            .collects::<dyn SchedulePolicy>()
            .provides::<dyn Tasks>()
            .contributes::<Tool>()
    }

    fn defaults(&self) -> TasksOptions {
        self.options.clone()
    }

    async fn activate(&self, options: TasksOptions, wiring: &mut Wiring) -> Result<()> {
        let mut manager = TaskManager::with_options(wiring.require()?, wiring.require()?, options.clone());
        manager.runner = wiring.optional()?.unwrap_or(manager.runner);
        manager.policies = self.policies.iter().cloned().chain(wiring.collect()?).collect();
        manager.labels = self.labels.clone();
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
