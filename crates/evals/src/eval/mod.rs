//! Running a suite, and grading a run.

mod job;
mod plan;
mod prepare;

use std::collections::HashSet;
use std::{fmt, path::Path, sync::Arc};

use job::{Job, Start};
use keelwork_core::{CancelReason, Cancellation, Error, Result, model::Model};
use plan::{HostGraders, Plan};
use prepare::PreparedTask;
use tokio::task::JoinSet;

use crate::files::invalid;
use crate::run::{CandidateRecord, folder};
use crate::{Adapter, Grader, GraderSpec, Run, Suite, Trial, blocking};

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The trials that have been dealt with, those of an earlier start included.
    pub done: usize,
    /// The trials that there are to deal with.
    pub total: usize,
    /// The trial that was just run or graded, and is stored. `None` at the start, and for one of an earlier start.
    pub trial: Option<&'a Trial>,
}

type Observer<'a> = Box<dyn FnMut(Progress<'_>) + Send + 'a>;

/// A suite with the code that it needs: candidates, custom graders and a judge's model.
///
/// # Resuming
///
/// A candidate that never gave an output is dropped once nothing names it. A run is refused with `input.run_changed` if
/// one of these has changed under its stored trials:
///
/// | Of | What counts |
/// | --- | --- |
/// | A task | Its input and workspace |
/// | An agent | Its options; `AGENTS.md` and the text of skills; in `keelwork.toml`, the tables `agent`, `budget`, `local`, `loop`, `memory`, `skills`, `tools`, `web` and `workspace`, the model settings and catalog, and the names under `mcp.servers`. Keys, endpoints and retries may change |
/// | A command | Its options and the files in its mounts, but for a mount that holds the suite or a run, or is past a workspace's limits |
/// | Your `Adapter` | Its `settings`. A change in code is not noticed |
///
/// A command grader's mounts count in the same way: after an edit there, a resume grades again and `compare` flags the
/// task.
///
/// # What is hidden from a trial
///
/// The suite, its task and label files, any `.git` above them, the run and the other trials stay hidden even inside a
/// mount. A command candidate also cannot see other runs, down to four folders deep in its mounts. A `workspace` that
/// holds one of the suite's files or the run is refused.
///
/// # Candidates
///
/// It runs only the candidates that it is given; those of a suite's file are in `Suite::candidates`. Under
/// `keelwork eval`, an agent's sandbox is on whatever `keelwork.toml` says, unless you pass `--sandbox off`. A copy of
/// the references, such as an export, is readable if you mount it. If a command grader runs what the model wrote, that
/// code can read the grader's stdin and mounts.
#[must_use]
pub struct Eval<'a> {
    suite: Arc<Suite>,
    candidates: Vec<(String, Arc<dyn Adapter>)>,
    host_graders: HostGraders,
    stop: Cancellation,
    observer: Observer<'a>,
}

impl Eval<'_> {
    /// An evaluation with no candidates yet.
    pub fn new(suite: Suite) -> Self {
        Self {
            suite: Arc::new(suite),
            candidates: Vec::new(),
            host_graders: HostGraders::default(),
            stop: Cancellation::new(),
            observer: Box::new(|_| {}),
        }
    }

    /// Adds a candidate.
    pub fn candidate(mut self, name: impl Into<String>, adapter: impl Adapter) -> Self {
        self.candidates.push((name.into(), Arc::new(adapter)));
        self
    }

    /// Gives the code of the `custom` grader called `name`. If the suite has none of that name, it grades every task.
    pub fn grader(mut self, name: impl Into<String>, grader: impl Grader) -> Self {
        let name = name.into();
        let suite = Arc::make_mut(&mut self.suite);
        let mut specs = suite.graders.iter().chain(suite.tasks.iter().flat_map(|task| &task.graders));
        if !specs.any(|spec| spec.kind() == "custom" && spec.name() == name) {
            suite.graders.push(GraderSpec::new("custom").option("name", name.as_str()));
        }
        self.host_graders.custom.insert(name, Arc::new(grader));
        self
    }

    /// Gives the model that `judge` graders ask.
    pub fn judge(mut self, model: Arc<dyn Model>) -> Self {
        self.host_graders.judge = Some(model);
        self
    }

    /// Stops the run when `signal` fires. Trials in flight are given up, and the run is returned as it stands.
    pub fn cancellation(mut self, signal: Cancellation) -> Self {
        self.stop = signal;
        self
    }

    /// Tells `observer` of the start, and of each trial.
    pub fn on_progress<'b>(self, observer: impl FnMut(Progress<'_>) + Send + 'b) -> Eval<'b> {
        let Self { suite, candidates, host_graders, stop, .. } = self;
        Eval { suite, candidates, host_graders, stop, observer: Box::new(observer) }
    }

    /// Finds what is wrong with the suite. It runs nothing and writes nothing.
    ///
    /// # Errors
    ///
    /// `input.invalid_suite`, which lists up to 20 mistakes.
    pub fn check(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let plan = self.plan(Vec::new());
        async { plan.await.map(drop) }
    }

    fn plan(&self, stored: Vec<String>) -> impl Future<Output = Result<Plan>> + Send + use<> {
        let suite = self.suite.clone();
        let host_graders = self.host_graders.clone();
        let mut names: Vec<_> = self.candidates.iter().map(|(name, _)| name.clone()).collect();
        names.extend(stored.into_iter().filter(|name| self.candidates.iter().all(|(given, _)| given != name)));
        blocking(move || plan::plan(&suite, &names, &host_graders))
    }

    /// Runs and grades every trial that `folder` lacks, storing each as it ends. So the same call resumes a run.
    ///
    /// # Errors
    ///
    /// A failed trial, grader or gate is no error: see [`Run::summary`]. The errors are those of [`check`](Self::check)
    /// and [`Run::open`]; `input.run_changed` if a task or a candidate that has trials there has changed; and
    /// `eval.busy` if another process has the folder.
    pub async fn run(self, folder: impl AsRef<Path>) -> Result<Run> {
        if self.candidates.is_empty() {
            return Err(invalid("there is no candidate; add one"));
        }
        self.work(folder.as_ref(), &["judge", "command", "custom"]).await
    }

    /// Grades the trials in `folder` by the suite as it is now, and runs no candidate. A judge is asked only where it
    /// has no verdict on the same rubric, reference and model.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn grade(mut self, folder: impl AsRef<Path>) -> Result<Run> {
        self.candidates.clear();
        self.work(folder.as_ref(), &["judge"]).await
    }

    async fn work(mut self, folder: &Path, reusable: &'static [&'static str]) -> Result<Run> {
        let path = folder.to_owned();
        let only_grades = self.candidates.is_empty();
        let stored = blocking(move || folder::manifest(&path)).await?;
        if let Some(stored) = stored.as_ref().filter(|_| only_grades) {
            Arc::make_mut(&mut self.suite).repetitions = stored.repetitions;
        }
        let plan = self.plan(stored.into_iter().flat_map(|it| it.candidates).map(|it| it.name).collect()).await?;
        let records =
            self.candidates.iter().map(|(name, it)| CandidateRecord { name: name.clone(), settings: it.settings() });
        let records: Vec<_> = records.collect();
        let suite = self.suite.clone();
        let path = folder.to_owned();
        // Its own signal, since a failed write stops the run too and the caller's may be shared.
        let stop = Cancellation::new();
        let (context, tasks, mut run) = blocking(move || prepare::open(&path, &suite, plan, records, stop)).await?;
        let context = Arc::new(context);
        let tasks: Vec<_> = tasks.into_iter().map(Arc::new).collect();

        let starts = self.starts(&tasks, &run);
        let mut progress = Progress { done: 0, total: starts.len(), trial: None };
        (self.observer)(progress);
        let mut waiting = starts.into_iter();
        let mut running = JoinSet::new();
        let mut failure = None;
        loop {
            if self.stop.is_cancelled() || failure.is_some() {
                context.stop.cancel(CancelReason::Shutdown);
            }
            while running.len() < self.suite.concurrency
                && !context.stop.is_cancelled()
                && let Some((task, start)) = waiting.next()
            {
                let is_fresh = only_grades || matches!(start, Start::New { .. });
                let job = Job { context: context.clone(), task, reusable };
                running.spawn(async move { (job.work(start).await, is_fresh) });
            }
            let ended = tokio::select! {
                ended = running.join_next() => ended,
                _ = self.stop.cancelled(), if !context.stop.is_cancelled() => continue,
            };
            match ended {
                None => break,
                Some(Ok((Ok(Some(trial)), is_fresh))) => {
                    progress.done += 1;
                    (self.observer)(Progress { trial: Some(&trial).filter(|_| is_fresh), ..progress });
                    run.trials.push(trial);
                }
                Some(Ok((Ok(None), _))) => {}
                Some(Ok((Err(error), _))) => failure = failure.or(Some(error)),
                Some(Err(_)) => failure = Some(Error::panicked("eval.panicked", "a trial")),
            }
        }
        failure.map_or(Ok(()), Err)?;
        blocking(move || {
            let run = Run::new(run.folder, run.manifest, run.trials);
            let written = run.write_reports(&context.writer.folder);
            drop(context);
            written.map(|()| run)
        })
        .await
    }

    /// What there is to do: the stored trials, then the new ones. Candidates take turns, so that a provider's bad
    /// hour falls on all alike, and every task is tried once before any is tried twice.
    fn starts(&self, tasks: &[Arc<PreparedTask>], run: &Run) -> Vec<(Arc<PreparedTask>, Start)> {
        let mut starts = Vec::new();
        let mut stored = HashSet::new();
        for (task, (_, trials)) in tasks.iter().zip(run.by_task()) {
            for trial in trials.iter().filter(|trial| trial.output.is_some()) {
                stored.insert((&trial.task, &trial.candidate, trial.repetition));
                starts.push((task.clone(), Start::Stored(Box::new(trial.clone()))));
            }
        }
        for repetition in 1..=run.manifest.repetitions {
            for task in tasks {
                for (name, adapter) in &self.candidates {
                    if !stored.contains(&(&task.record.id, name, repetition)) {
                        let start = Start::New { candidate: name.clone(), adapter: adapter.clone(), repetition };
                        starts.push((task.clone(), start));
                    }
                }
            }
        }
        starts
    }
}

impl fmt::Debug for Eval<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Eval").field("suite", &self.suite.name).finish_non_exhaustive()
    }
}
