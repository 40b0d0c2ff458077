//! The options of the plugin `tasks`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The options of the plugin `tasks`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TasksOptions {
    /// The tools that the model is given. None by default.
    pub tools: BTreeSet<TaskTool>,
    /// How deep tasks may nest. With 1, a task starts no task.
    #[schemars(range(min = 1))]
    pub max_depth: u32,
    /// How many unfinished tasks a session may have.
    #[schemars(range(min = 1))]
    pub max_per_parent: usize,
    /// The seconds from a task's first run to its deadline, unless it has its own. Its waits count.
    #[schemars(range(min = 1))]
    pub timeout_seconds: u32,
    /// How many tasks this process runs at once. Others wait, and one owner's backlog does not go before other owners' tasks.
    #[schemars(range(min = 1, max = 512))]
    pub concurrency: usize,
    /// The pause between two searches of the store for work.
    #[schemars(range(min = 1))]
    pub poll_ms: u32,
    /// How late an instant of a schedule may be noticed before it counts as missed.
    #[schemars(range(min = 1))]
    pub grace_seconds: u32,
    /// How many schedules an owner may have.
    #[schemars(range(max = 10_000))]
    pub max_schedules: usize,
}

impl Default for TasksOptions {
    fn default() -> Self {
        Self {
            tools: BTreeSet::new(),
            max_depth: 1,
            max_per_parent: 2,
            timeout_seconds: 1800,
            concurrency: 16,
            poll_ms: 1000,
            grace_seconds: 300,
            max_schedules: 100,
        }
    }
}

/// A tool that a model can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskTool {
    /// `start_task`: starts a background task, on a third of what its turn has left to spend.
    StartTask,
    /// `task_status`: says where the session's tasks stand.
    TaskStatus,
    /// `schedule_task`: makes a schedule, if a schedule policy allows it.
    ScheduleTask,
}
