//! A run as it is kept on disk.

pub(crate) mod context;
pub(crate) mod file_store;
pub(crate) mod folder;
mod verdict;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use keelwork_core::{Digest, Error, Result, Timestamp, event::TurnStatus};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use verdict::Verdict;

use crate::{Gate, Grade, Output};

/// The trials of one suite, with their grades. It needs neither the suite nor a model to be read.
///
/// # Limits
///
/// There may be 100,000 trials in a run, all held in memory; 64 MiB in a suite, task or label file; 20,000 entries and
/// 256 MiB in a workspace. A reply is cut at 1 MiB and a tool's result at 64 KiB. A final workspace past its limit is
/// not kept, so graders that need it give errors.
///
/// # The folder
///
/// | File | Holds |
/// | --- | --- |
/// | `run.json` | The plan: tasks with their references, graders, candidates and gates. Its `format` is 1 |
/// | `trials.jsonl`, `files/` | Each execution, synced as it ends, and its final workspace |
/// | `grades.jsonl` | The verdicts. A trial's last line counts |
/// | `summary.json`, `junit.xml`, `report.html` | Written at the end of `run` and `grade` |
///
/// A kill loses only the trials in flight. They start afresh, so their effects outside the workspace may repeat. A run
/// can grow by tasks, repetitions and candidates. Grading again calls no candidate, and asks a judge only where its
/// rubric, its model or the reference has changed, or it gave no verdict.
///
/// A trial that times out or overflows its context is graded, unless its time ran out while a failed request was being
/// retried. A judge's `unsure` is an error.
///
/// # Exports
///
/// | `--format` | Gives |
/// | --- | --- |
/// | `html` | One page with charts and transcripts, which runs no script and loads nothing |
/// | `json` | The summary, the tasks and every trial |
/// | `junit` | A test case for each trial and gate. A trial with no verdict is an `error` |
/// | `csv`, `labels` | A row for each trial. A cell that would be a formula starts with `'` |
/// | `langfuse` | An experiment for each candidate, with traces and scores |
/// | `langsmith` | An experiment for each candidate and repetition |
///
/// An upload fails if any part is refused.
#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) folder: PathBuf,
    pub(crate) manifest: Manifest,
    pub(crate) trials: Vec<Trial>,
}

/// `run.json`: what was planned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    pub(crate) id: String,
    pub(crate) created: Timestamp,
    pub(crate) suite: String,
    pub(crate) suite_file: Option<String>,
    pub(crate) repetitions: u32,
    pub(crate) candidates: Vec<CandidateRecord>,
    pub(crate) gates: Vec<Gate>,
    pub(crate) tasks: Vec<TaskRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CandidateRecord {
    pub(crate) name: String,
    pub(crate) settings: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TaskRecord {
    pub(crate) id: String,
    pub(crate) input: String,
    pub(crate) reference: Option<Value>,
    /// Stands for all that a candidate is given: the input and the workspace.
    pub(crate) setup: Digest,
    pub(crate) graders: Vec<GraderRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct GraderRecord {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) required: bool,
    /// Stands for all that a verdict rests on, but for the trial.
    pub(crate) basis: Digest,
}

/// One candidate's one try at one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// Names this execution and no other.
    pub id: String,
    /// The task's id.
    pub task: String,
    /// The candidate's name.
    pub candidate: String,
    /// Which try it is, from 1.
    pub repetition: u32,
    /// When it began.
    pub started: Timestamp,
    /// What the candidate did, unless it could not be run.
    pub output: Option<Output>,
    /// Why it could not be run.
    pub error: Option<Error>,
    /// The first 1,000 paths of the workspace that it changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<String, Change>,
    /// What each grader made of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gradings: Vec<Grading>,
    /// Whether it fulfilled the request: every required grader passed it. `None` if one of them has no verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed: Option<bool>,
    pub(crate) setup: Digest,
    pub(crate) workspace: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) workspace_error: Option<Error>,
}

/// What a trial did to a path of its workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// It was not there before.
    Added,
    /// It is another now.
    Changed,
    /// It is gone.
    Removed,
}

/// What one grader made of one trial: a grade, or an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grading {
    /// The grader's name.
    pub grader: String,
    /// Its verdict.
    pub grade: Option<Grade>,
    /// Why there is none.
    pub error: Option<Error>,
    pub(crate) basis: Digest,
}

impl Trial {
    /// Whether its turn completed, which says nothing of whether it [passed](Self::passed).
    pub fn is_completed(&self) -> bool {
        self.output.as_ref().is_some_and(|output| output.status == TurnStatus::Completed)
    }

    /// What became of it.
    pub fn verdict(&self) -> Verdict {
        match self.passed {
            Some(true) => Verdict::Pass,
            Some(false) => Verdict::Fail,
            None if self.output.is_some() => Verdict::Ungraded,
            None => Verdict::Error,
        }
    }

    /// Why it did not pass: its error, or what each grader that did not pass it said. Those that could not decide are first.
    pub fn faults(&self) -> Vec<String> {
        let undecided = self.gradings.iter().filter(|it| it.verdict() == Verdict::Error);
        let failed = self.gradings.iter().filter(|it| it.verdict() == Verdict::Fail);
        let against = undecided.chain(failed).map(|grading| format!("{}: {}", grading.grader, grading.reason()));
        self.error.iter().map(ToString::to_string).chain(against).collect()
    }

    /// The verdict of the grader called `name`.
    pub fn grade(&self, name: &str) -> Option<&Grade> {
        self.gradings.iter().find(|grading| grading.grader == name)?.grade.as_ref()
    }

    /// Keeps the gradings that `task` still stands behind, and decides by them.
    pub(crate) fn conclude(&mut self, task: &TaskRecord) {
        self.gradings
            .retain(|it| task.graders.iter().any(|grader| grader.name == it.grader && grader.basis == it.basis));
        let required = task.graders.iter().filter(|grader| grader.required);
        let verdicts: Option<Vec<_>> = required.map(|grader| Some(self.grade(&grader.name)?.passed)).collect();
        self.passed = verdicts.filter(|_| self.output.is_some()).map(|verdicts| !verdicts.contains(&false));
    }
}

impl Grading {
    /// Whether it passed the trial, failed it, or could not decide.
    pub fn verdict(&self) -> Verdict {
        self.grade.as_ref().map_or(Verdict::Error, |grade| if grade.passed { Verdict::Pass } else { Verdict::Fail })
    }

    /// The grade's reason, or the error's message.
    pub fn reason(&self) -> &str {
        let reason = self.grade.as_ref().map(|grade| grade.reason.as_str());
        reason.or(self.error.as_ref().map(Error::message)).unwrap_or_default()
    }
}

impl Run {
    /// Reads the run in `folder` as it stands, even while it is written. It writes nothing.
    ///
    /// # Errors
    ///
    /// `input.no_run` if the folder holds no run, `eval.newer_format` if a later version wrote it, `eval.damaged` if a
    /// file does not parse, and `eval.storage` if the disk fails.
    pub async fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref().to_owned();
        crate::blocking(move || {
            let manifest = folder::manifest(&folder)?.ok_or_else(|| folder::no_run(&folder))?;
            Ok(Self::new(folder.clone(), manifest, folder::trials(&folder)?))
        })
        .await
    }

    /// The trials of `stored` that `manifest` plans, settled and in its order.
    pub(crate) fn new(folder: PathBuf, manifest: Manifest, stored: Vec<Trial>) -> Self {
        let tasks: HashMap<_, _> = manifest.tasks.iter().enumerate().map(|(at, task)| (&task.id, at)).collect();
        let placed = stored.into_iter().filter_map(|mut trial| {
            let candidate = manifest.candidates.iter().position(|candidate| candidate.name == trial.candidate)?;
            let task = *tasks.get(&trial.task).filter(|_| (1..=manifest.repetitions).contains(&trial.repetition))?;
            trial.conclude(&manifest.tasks[task]);
            Some(((task, candidate, trial.repetition), trial))
        });
        // A later trial replaces an earlier one that could not be run.
        let mut latest = BTreeMap::new();
        latest.extend(placed);
        let trials = latest.into_values().collect();
        Self { folder, manifest, trials }
    }

    /// Where it is kept.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The file of the suite that it was last run or graded by.
    pub fn suite_file(&self) -> Option<&Path> {
        self.manifest.suite_file.as_ref().map(Path::new)
    }

    /// The names of its candidates.
    pub fn candidates(&self) -> Vec<&str> {
        self.manifest.candidates.iter().map(|candidate| candidate.name.as_str()).collect()
    }

    /// Its trials so far, by task, candidate and repetition.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// Its tasks, each with its id, input and reference.
    pub fn tasks(&self) -> Vec<crate::Task> {
        let task =
            |it: &TaskRecord| crate::Task { reference: it.reference.clone(), ..crate::Task::new(&it.id, &it.input) };
        self.manifest.tasks.iter().map(task).collect()
    }

    /// Each task with its trials.
    pub(crate) fn by_task(&self) -> impl Iterator<Item = (&TaskRecord, &[Trial])> {
        let mut groups = self.trials.chunk_by(|a, b| a.task == b.task).peekable();
        let tasks = self.manifest.tasks.iter();
        tasks.map(move |task| (task, groups.next_if(|group| group[0].task == task.id).unwrap_or_default()))
    }
}
