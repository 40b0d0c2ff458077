//! Deciding whether a trial fulfilled its request.

mod command;
pub(crate) mod judge;
pub(crate) mod label;
mod ranking;
pub(crate) mod spec;
mod text;
mod trajectory;

use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, sync::Arc, sync::OnceLock};

use keelwork_core::{Cancellation, Error, Result, Usd, async_trait};
use serde::{Deserialize, Serialize};
pub use spec::GraderSpec;
use tempfile::TempDir;

use crate::run::context::RunContext;
use crate::{Output, Task, Trial};

/// Judges one trial. Any function from a `&Case` to a `Result<Grade>` is one.
///
/// An error is never a score: the trial stays ungraded, and the run incomplete. So is a panic, or a timeout.
#[async_trait]
pub trait Grader: Send + Sync + 'static {
    /// Grades `case`.
    async fn grade(&self, case: &Case) -> Result<Grade>;
}

#[async_trait]
impl<F: Fn(&Case) -> Result<Grade> + Send + Sync + 'static> Grader for F {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        self(case)
    }
}

/// What a grader is given.
#[derive(Debug)]
pub struct Case {
    task: Arc<Task>,
    trial: Arc<Trial>,
    context: Arc<RunContext>,
    cancellation: Cancellation,
    copy: OnceLock<TempDir>,
}

impl Case {
    /// `trial` must have an output.
    pub(crate) fn new(task: Arc<Task>, trial: Arc<Trial>, context: Arc<RunContext>) -> Self {
        Self { task, trial, context, cancellation: Cancellation::new(), copy: OnceLock::new() }
    }

    /// The task, with its reference.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The trial, without its grades.
    pub fn trial(&self) -> &Trial {
        &self.trial
    }

    /// What the candidate did.
    pub fn output(&self) -> &Output {
        self.trial.output.as_ref().expect("only a trial with an output is graded")
    }

    /// Fires when the time is up or the run is stopped.
    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// This grader's own copy of the final workspace. A model wrote it, so its links may lead anywhere.
    ///
    /// # Errors
    ///
    /// `eval.no_workspace` if the workspace was not kept, as when it was past its limits.
    pub async fn workspace(&self) -> Result<&Path> {
        if let Some(copy) = self.copy.get() {
            return Ok(copy.path());
        }
        let tree = self.trial.workspace.ok_or_else(|| {
            let cause = self.trial.workspace_error.as_ref().map_or("it was not kept", Error::message);
            Error::new("eval.no_workspace", format!("the trial's workspace was not saved: {cause}"))
        })?;
        let context = self.context.clone();
        let copy = crate::blocking(move || context.unpack(&context.store.load(tree)?)).await?;
        Ok(self.copy.get_or_init(|| copy).path())
    }

    fn hidden(&self) -> &[PathBuf] {
        &self.context.hidden
    }

    /// Removes the copy, off the runtime.
    pub(crate) async fn close(self) {
        if let Some(copy) = self.copy.into_inner() {
            let _ = tokio::task::spawn_blocking(move || drop(copy)).await;
        }
    }
}

/// One grader's verdict on one trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grade {
    /// Whether the trial passed.
    pub passed: bool,
    /// The evidence.
    pub reason: String,
    /// Figures, whose means are reported.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
    /// What grading cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Usd>,
}

impl Grade {
    /// A verdict, and the reason for it.
    pub fn new(passed: bool, reason: impl Into<String>) -> Self {
        Self { passed, reason: reason.into(), metrics: BTreeMap::new(), cost_usd: None }
    }

    /// Adds a figure, which must be finite.
    #[must_use]
    pub fn metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.insert(name.into(), value);
        self
    }
}

/// The error of a grader that could not decide.
pub(crate) fn undecided(cause: impl Into<String>) -> Error {
    Error::new("eval.grader_failed", cause)
}

/// `text` in quotes, shortened for a reason.
fn brief(text: &str) -> String {
    let mut text = text.to_owned();
    crate::output::cut(&mut text, 200);
    format!("\"{text}\"")
}
