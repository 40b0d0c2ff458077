//! Background and scheduled tasks.
//!
//! A background task is a turn that runs in a child session. Its result arrives in the parent session's inbox. A
//! schedule starts such a task at set times. Both are kept in the store, so any process that shares the store can
//! continue them.
//!
//! Turn on the `tasks` feature of `keelwork`, add [`TasksPlugin`] to the agent, and use its [`Tasks`] port. To work
//! without plugins, create a [`TaskManager`] on a store.
//!
//! ```
//! use keelwork_conformance::{ScriptedModel, Step};
//! use keelwork_tasks::{NewTask, Tasks, TasksPlugin, Work};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork::Result<()> {
//! let model = ScriptedModel::new([Step::text("Three are overdue")]);
//! let agent = keelwork::standard().plugin(model).plugin(TasksPlugin::new()).build().await?;
//! let tasks = agent.port::<dyn Tasks>().expect("the plugin provides it");
//!
//! let session = agent.session("user-1", "billing").await?;
//! tasks.start(NewTask::new(session.key(), "audit", Work::new("Check the invoices").quiet())).await?;
//! assert_eq!(tasks.wait(session.key(), "audit").await?.reply, "Three are overdue");
//! # Ok(())
//! # }
//! ```

mod background;
mod manager;
mod options;
mod plugin;
mod port;
mod quota;
mod runner;
mod schedule;
mod tools;
mod work;

pub use background::{ListTasks, NewTask, Task, TaskStatus, TaskWaiting};
pub use manager::TaskManager;
pub use options::{TaskTool, TasksOptions};
pub use plugin::TasksPlugin;
pub use port::Tasks;
pub use runner::{Job, TaskRunner};
pub use schedule::{
    ListSchedules, Missed, NewSchedule, Overlap, Schedule, SchedulePolicy, ScheduleVerdict, Skip, When,
};
pub use work::Work;
