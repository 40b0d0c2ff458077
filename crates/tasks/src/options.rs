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
    /// How deep tasks may nest. With 1, a task cannot start another task.
    #[schemars(range(min = 1))]
    pub max_depth: u32,
    /// How many unfinished tasks a session may have.
    #[schemars(range(min = 1))]
    pub max_per_parent: usize,
    /// The default time limit of a task, counted from its first run. Time spent waiting counts.
    #[schemars(range(min = 1))]
    pub timeout_seconds: u32,
    /// How many tasks this process runs at once. The rest wait, and one owner's backlog does not get ahead of other
    /// owners' tasks.
    #[schemars(range(min = 1, max = 512))]
    pub concurrency: usize,
    /// How often to poll the store for work, in milliseconds.
    #[schemars(range(min = 1))]
    pub poll_ms: u32,
    /// How late a scheduled run may be picked up before it counts as missed.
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
    /// `start_task`: starts a background task, with a third of the turn's remaining budget.
    StartTask,
    /// `task_status`: reports the status of the session's tasks.
    TaskStatus,
    /// `schedule_task`: makes a schedule, if a schedule policy allows it.
    ScheduleTask,
}
