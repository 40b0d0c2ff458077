//! Where a task's turn is run.

use std::{fmt, sync::Arc};

use keelwork_core::{Result, SessionId, async_trait, sessions::Begin, turn::TurnRunner};

/// Runs a task's turn: in this process, on a pool, or on another machine that has the same store.
///
/// Without one, each job is given to its [`local`](Job::local) agent. A runner keeps no records.
/// The journal says how the turn ended, and a job that was lost is asked for again.
///
/// The plugin `worker` leaves a task's session alone until the task has ended. An approval that is decided through an
/// agent continues the turn in that agent; to leave it to the runner, store the decision with `Sessions::decide`.
///
/// # What an implementer promises
///
/// - An agent on the same store is given the job's [`Begin`] as it is: key, principal, grants, settings and mark.
/// - It returns once that turn has ended, is suspended, or turns out to have nothing to do.
/// - The agent's error keeps its code. A failure of the runner's own is retried, with pauses, until the task ends. Unless
///   it is an [outage](keelwork_core::Error::is_outage), it starts the task's deadline.
/// - One job does not wait for another to end.
#[async_trait]
pub trait TaskRunner: Send + Sync + 'static {
    /// Runs `job`. The future may be dropped; a turn that is no longer wanted is cancelled through its session.
    async fn run(&self, job: Job) -> Result<()>;
}

keelwork_core::port!(dyn TaskRunner, "task-runner");

/// A task's turn, to be begun or carried on.
#[derive(Clone)]
#[non_exhaustive]
pub struct Job {
    /// The task's id.
    pub task: String,
    /// The session that it belongs to.
    pub parent: SessionId,
    /// Its turn.
    pub begin: Begin,
    /// The agent of this process.
    pub local: Arc<dyn TurnRunner>,
}

impl Job {
    /// A job of these values.
    pub fn new(task: impl Into<String>, parent: SessionId, begin: Begin, local: Arc<dyn TurnRunner>) -> Self {
        Self { task: task.into(), parent, begin, local }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("task", &self.task).field("parent", &self.parent).finish_non_exhaustive()
    }
}

/// The standard [`TaskRunner`]: the agent of this process runs the turn.
pub(crate) struct InProcess;

#[async_trait]
impl TaskRunner for InProcess {
    async fn run(&self, job: Job) -> Result<()> {
        job.local.run(job.begin).await.map(drop)
    }
}
