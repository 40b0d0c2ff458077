//! One trial: run it, store it, grade it, store the grades.

use std::{pin::pin, sync::Arc, time::Duration};

use keelwork_core::{CancelReason, Cancellation, Error, Result, Timestamp, Unique, catch_panic, event::TurnStatus};
use tokio::time::{Instant, timeout};

use super::prepare::PreparedTask;
use crate::grader::undecided;
use crate::output::cut;
use crate::run::context::RunContext;
use crate::{Adapter, Assignment, Case, Grade, Grader, Grading, Output, Trial, blocking};

/// How long work that was told to stop has to hand over what it did.
const GRACE: Duration = Duration::from_secs(5);

pub(super) enum Start {
    New { candidate: String, adapter: Arc<dyn Adapter>, repetition: u32 },
    Stored(Box<Trial>),
}

pub(super) struct Job {
    pub(super) context: Arc<RunContext>,
    pub(super) task: Arc<PreparedTask>,
    /// The types of grader whose stored verdict stands if nothing that it rests on has changed.
    pub(super) reusable: &'static [&'static str],
}

impl Job {
    /// The trial as it is now stored, or `None` if the run was stopped before there was one.
    pub(super) async fn work(self, start: Start) -> Result<Option<Trial>> {
        let mut trial = match start {
            Start::Stored(trial) => *trial,
            Start::New { candidate, adapter, repetition } => {
                match self.execute(candidate, &*adapter, repetition).await? {
                    Some(trial) => trial,
                    None => return Ok(None),
                }
            }
        };
        if trial.output.is_some() {
            trial = self.grade(trial).await?;
        }
        trial.conclude(&self.task.record);
        Ok(Some(trial))
    }

    async fn execute(&self, candidate: String, adapter: &dyn Adapter, repetition: u32) -> Result<Option<Trial>> {
        let context = self.context.clone();
        let prepared = self.task.clone();
        let (before, folder) = blocking(move || {
            let tree = context.store.overlay((*prepared.seed).clone(), &prepared.planned.task.files)?;
            context.unpack(&tree).map(|folder| (tree, folder))
        })
        .await?;
        let task = &self.task.record;
        let signal = Cancellation::new();
        let assignment = Assignment {
            task: task.id.clone(),
            repetition,
            input: task.input.clone(),
            workspace: folder.path().to_owned(),
            hidden: self.context.hidden.clone(),
            cancellation: signal.clone(),
        };
        let started = Timestamp::now();
        let clock = Instant::now();
        let result = self.with_timeout("the candidate", &signal, async { adapter.run(assignment).await }).await;
        let result = match (signal.reason(), result) {
            (None, Some(result)) => result,
            (Some(CancelReason::Deadline), Some(Err(error))) if error.code().starts_with("model.") => Err(error),
            (Some(CancelReason::Deadline), result) => {
                let status = TurnStatus::Partial;
                let detail = format!("it timed out after {:?}", self.context.timeout);
                let so_far = result.and_then(Result::ok).unwrap_or_else(|| Output::new(""));
                Ok(Output { status, detail: Some(detail), ..so_far })
            }
            _ => return Ok(None),
        };
        let result = result.map(|mut output| {
            output.latency_ms = output.latency_ms.or(clock.elapsed().as_millis().try_into().ok());
            output.bound();
            output
        });

        let mut trial = Trial {
            id: format!("trial-{:.16}", Unique::random().to_string()),
            task: task.id.clone(),
            error: result.as_ref().err().cloned(),
            output: result.ok(),
            setup: task.setup,
            candidate,
            repetition,
            started,
            changes: Default::default(),
            gradings: Vec::new(),
            passed: None,
            workspace: None,
            workspace_error: None,
        };
        let context = self.context.clone();
        blocking(move || {
            match context.store.pack(folder.path()) {
                Ok(after) => {
                    trial.changes = before.changes(&after);
                    trial.workspace = Some(context.store.save(&after)?);
                }
                // What the candidate left behind must not cost the reply.
                Err(error) if error.code() == "input.invalid_workspace" => trial.workspace_error = Some(error),
                Err(error) => return Err(error),
            }
            drop(folder);
            context.writer.add_trial(&trial).map(|()| Some(trial))
        })
        .await
    }

    async fn grade(&self, mut trial: Trial) -> Result<Trial> {
        let before = std::mem::take(&mut trial.gradings);
        let mut gradings = Vec::new();
        trial.passed = None;
        let trial = Arc::new(trial);
        for (record, grader) in &self.task.planned.graders {
            let stored = before.iter().find(|grading| grading.grader == record.name).cloned();
            let stands = stored.as_ref().is_some_and(|it| it.grade.is_some() && self.reusable.contains(&&*record.kind));
            let result = if stands { None } else { self.ask(&**grader, &trial).await };
            let fresh = result.map(|result| Grading {
                grader: record.name.clone(),
                error: result.as_ref().err().cloned(),
                grade: result.ok(),
                basis: record.basis,
            });
            gradings.extend(fresh.or(stored));
        }
        if gradings != before {
            let context = self.context.clone();
            let id = trial.id.clone();
            let gradings = gradings.clone();
            blocking(move || context.writer.add_gradings(id, gradings)).await?;
        }
        Ok(Trial { gradings, ..Arc::unwrap_or_clone(trial) })
    }

    /// `None` if the run was stopped.
    async fn ask(&self, grader: &dyn Grader, trial: &Arc<Trial>) -> Option<Result<Grade>> {
        let case = Case::new(self.task.planned.task.clone(), trial.clone(), self.context.clone());
        let result = self.with_timeout("the grader", case.cancellation(), async { grader.grade(&case).await }).await;
        let reason = case.cancellation().reason();
        case.close().await;
        match (reason, result) {
            (Some(CancelReason::Deadline), _) => {
                Some(Err(undecided(format!("it timed out after {:?}; raise the timeout", self.context.timeout))))
            }
            (None, Some(Ok(grade))) if grade.metrics.values().any(|value| !value.is_finite()) => {
                Some(Err(undecided("one of its metrics is not a finite number; correct the grader")))
            }
            (None, Some(mut result)) => {
                result.iter_mut().for_each(|grade| cut(&mut grade.reason, 16 << 10));
                Some(result)
            }
            _ => None,
        }
    }

    /// Runs `work`. If the time runs out or the run is stopped, it fires `signal`, and soon gives up with `None`.
    async fn with_timeout<T>(
        &self,
        what: &str,
        signal: &Cancellation,
        work: impl Future<Output = Result<T>>,
    ) -> Option<Result<T>> {
        if self.context.stop.is_cancelled() {
            signal.cancel(CancelReason::Shutdown);
            return None;
        }
        let mut work =
            pin!(async { catch_panic(work).await.unwrap_or_else(|| Err(Error::panicked("eval.panicked", what))) });
        match timeout(self.context.timeout, self.context.stop.guard(&mut work)).await {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(_)) => signal.cancel(CancelReason::Shutdown),
            Err(_) => signal.cancel(CancelReason::Deadline),
        }
        timeout(GRACE, work).await.ok()
    }
}
