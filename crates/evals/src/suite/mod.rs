//! What is to be measured: tasks, candidates, graders and gates.

mod candidate;
mod gate;
mod load;
mod task;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use candidate::{AgentSpec, CandidateKind, CandidateSpec};
pub use gate::{Gate, GateResult};
use keelwork_core::Result;
pub use task::Task;

use crate::GraderSpec;

/// Tasks, and how their trials are run and judged. Read one from TOML with [`Suite::load`], or build one.
///
/// # Task files
///
/// CSV may have commas, semicolons, tabs, `|` or a `sep=` line; up to 50 title rows; blank rows; and line breaks in
/// quoted cells. Case and spacing in column names do not matter. Cells are trimmed and stay text, so `007` stays `007`.
/// A stray quote, a row with too many cells, a repeated id or a missing input is refused with its line.
///
/// The column `input` may also be named `prompt` or `question`; `id` may be `task_id`; `graders` may be `grader`; and
/// `reference` may be `references`, `expected`, `expected_output`, `expected_answer`, `answer` or `target`.
///
/// # What some graders read
///
/// A judge gets the rubric as its instructions. The request, the reference, the tool calls with their results (4 KiB
/// each, 128 KiB in all) and the reply are fenced as data, and the candidate's name is left out.
///
/// `retrieval` takes the ranking from `Output::retrieved`, else from a reply that is a JSON list or ids between commas
/// or lines. The reference lists the relevant ids, or maps ids to graded relevance. It reports `hit_rate`, `precision`,
/// `recall`, `mrr` and `ndcg` at k, as `trec_eval` defines them; the tests hold figures from `pytrec_eval`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Suite {
    /// Its name in reports.
    pub name: String,
    /// What each candidate is asked to do.
    pub tasks: Vec<Task>,
    /// The candidates that its file describes. The host makes an [`Adapter`](crate::Adapter) of each.
    pub candidates: Vec<CandidateSpec>,
    /// The graders of every task.
    pub graders: Vec<GraderSpec>,
    /// What the results must reach.
    pub gates: Vec<Gate>,
    /// How often each candidate tries each task: 1 by default, 1,000 at most.
    pub repetitions: u32,
    /// How many trials run at once: 4 by default, 256 at most.
    pub concurrency: usize,
    /// How long a trial may take, and each grader after it: 300 seconds by default.
    pub timeout: Duration,
    /// The folder that a trial's workspace is a copy of, unless its task names another.
    pub workspace: Option<PathBuf>,
    /// Where its relative paths start: the folder of its file, else the current one.
    pub folder: PathBuf,
    pub(crate) file: Option<PathBuf>,
    pub(crate) task_files: Vec<PathBuf>,
}

impl Suite {
    /// A suite with nothing in it.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            tasks: Vec::new(),
            candidates: Vec::new(),
            graders: Vec::new(),
            gates: Vec::new(),
            repetitions: 1,
            concurrency: 4,
            timeout: Duration::from_secs(300),
            workspace: None,
            folder: ".".into(),
            file: None,
            task_files: Vec::new(),
        }
    }

    /// Reads a suite's TOML file, and the task files that it names.
    ///
    /// # Errors
    ///
    /// `input.unreadable` or `input.too_large` for a file that cannot be read, and `input.invalid_suite`, with its file
    /// and line, for a mistake in one. [`Eval::check`](crate::Eval::check) finds the other mistakes.
    pub async fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        crate::blocking(move || load::suite(&path)).await
    }

    /// Adds a task.
    #[must_use]
    pub fn task(mut self, task: Task) -> Self {
        self.tasks.push(task);
        self
    }

    /// Adds a grader of every task.
    #[must_use]
    pub fn grader(mut self, grader: GraderSpec) -> Self {
        self.graders.push(grader);
        self
    }

    /// Adds a gate.
    #[must_use]
    pub fn gate(mut self, gate: Gate) -> Self {
        self.gates.push(gate);
        self
    }
}

/// Why `name` cannot name a task, a candidate or a grader, if it cannot.
pub(crate) fn name_fault(what: &str, name: &str) -> Option<String> {
    let fits = !name.trim().is_empty() && name.len() <= 200 && !name.contains(char::is_control);
    (!fits).then(|| format!("{what} must be one line of 1 to 200 bytes"))
}
