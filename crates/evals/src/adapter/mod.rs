//! The thing under test.

mod agent;
mod command;

use std::path::PathBuf;

pub use agent::AgentAdapter;
pub use command::CommandAdapter;
use keelwork_core::{Cancellation, Result, async_trait, event::TurnStatus};
use serde_json::Value;

use crate::Output;

/// Does one task. Any async function from an [`Assignment`] to a `Result` of a string or an [`Output`] is one.
///
/// # What an implementer promises
///
/// - Nothing is carried from one call to the next.
/// - An error means that the trial says nothing of the candidate, as when a provider is down. It gets no score, and
///   is tried again when the run is resumed. The candidate's own failure is an [`Output`] with that status.
/// - When the signal fires it returns what it has. Five seconds later its future is dropped. A trial whose time ran
///   out is graded, unless it then returns a `model.*` error to say that the time went on an outage.
#[async_trait]
pub trait Adapter: Send + Sync + 'static {
    /// Runs one trial.
    async fn run(&self, assignment: Assignment) -> Result<Output>;

    /// Its settings, for reports. A run is not resumed once they have changed. They must hold no secret.
    fn settings(&self) -> Value {
        Value::Null
    }
}

/// All that a candidate is told.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Assignment {
    /// The task's id.
    pub task: String,
    /// Which try this is, from 1.
    pub repetition: u32,
    /// The request.
    pub input: String,
    /// A fresh folder with the task's files. What is in it at the end is saved for graders.
    pub workspace: PathBuf,
    /// What tools must not reach: the suite's files and their Git history, the run and the other trials.
    pub hidden: Vec<PathBuf>,
    /// Fires when the time is up or the run is stopped.
    pub cancellation: Cancellation,
}

#[async_trait]
impl<F, W, T> Adapter for F
where
    F: Fn(Assignment) -> W + Send + Sync + 'static,
    W: Future<Output = Result<T>> + Send,
    T: Into<Output>,
{
    async fn run(&self, assignment: Assignment) -> Result<Output> {
        let signal = assignment.cancellation.clone();
        match signal.guard(self(assignment)).await {
            Ok(result) => result.map(Into::into),
            Err(_) => Ok(Output { status: TurnStatus::Cancelled, ..Output::new("") }),
        }
    }
}
