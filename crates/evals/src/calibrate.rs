//! How well a grader agrees with labels.

use std::collections::BTreeSet;
use std::path::Path;

use keelwork_core::{Error, Result};
use keelwork_support::spelling::suggestion;
use serde::Serialize;

use crate::grader::label::{Labels, Subject};
use crate::stats::{self, Estimate};
use crate::{Run, Trial, summary::tally};

/// One grader's verdicts against labels, on the trials that have both.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Calibration {
    /// The grader's name.
    pub grader: String,
    /// How often the two agree: the mean over tasks.
    pub agreement: Option<Estimate>,
    /// Cohen's kappa: 1 is full agreement, and 0 is what chance gives. `None` if both always give one verdict.
    pub kappa: Option<f64>,
    /// Both passed the trial.
    pub both_passed: usize,
    /// Both failed it.
    pub both_failed: usize,
    /// The ids of the trials that the grader passed and the label failed.
    pub false_passes: Vec<String>,
    /// The ids of those that the grader failed and the label passed.
    pub false_fails: Vec<String>,
    /// The labelled trials on which the grader has no verdict. They are in none of the other figures.
    pub ungraded: usize,
    /// The trials that have no label.
    pub unlabelled: usize,
}

impl Run {
    /// The names of its graders of the type `judge`.
    pub fn judges(&self) -> Vec<&str> {
        let graders = self.manifest.tasks.iter().flat_map(|task| &task.graders);
        let judges = graders.filter(|grader| grader.kind == "judge").map(|grader| grader.name.as_str());
        BTreeSet::from_iter(judges).into_iter().collect()
    }

    /// Measures the stored verdicts of `grader` against the file `labels`. It calls no model.
    ///
    /// # Errors
    ///
    /// `input.unknown_grader` if the run has no such grader. `input.invalid_labels` if a row names a trial that this
    /// run could not have, or if none names one that it has.
    pub async fn calibrate(&self, grader: &str, labels: impl AsRef<Path>) -> Result<Calibration> {
        let names: BTreeSet<_> = self.manifest.tasks.iter().flat_map(|it| &it.graders).map(|it| &*it.name).collect();
        if !names.contains(grader) {
            let message = format!("the run has no grader `{grader}`; {}", suggestion(grader, names.iter().copied()));
            return Err(Error::new("input.unknown_grader", message));
        }
        let file = labels.as_ref().to_owned();
        let alone = self.manifest.candidates.len() == 1;
        let shown = file.display().to_string();
        let labels = crate::blocking(move || Labels::read(&file)).await?;
        let known: BTreeSet<_> = self.trials.iter().flat_map(|trial| Labels::subjects(trial, alone)).collect();
        // One file may hold the labels of several runs, by the ids of their trials.
        let strays = labels.0.iter().filter(|(it, _)| matches!(it, Subject::Slot { .. }) && !known.contains(it));
        if let Some(location) = strays.map(|(_, label)| &label.location).min_by_key(|location| location.line) {
            let message = format!("{location}: the run has no such trial; check `task`, `candidate` and `repetition`");
            return Err(Error::new("input.invalid_labels", message));
        }
        let label = |trial: &Trial| labels.of(trial, alone).map(|label| label.passed);
        if self.trials.iter().all(|trial| label(trial).is_none()) {
            let message = format!("{shown} has no label for any trial of this run; fill in its `label` column");
            return Err(Error::new("input.invalid_labels", message));
        }

        let both = |trial: &Trial| Some((trial.grade(grader)?.passed, label(trial)?));
        let cell = |verdicts| self.trials.iter().filter(move |trial| both(trial) == Some(verdicts));
        let counts = [true, false].map(|graded| [true, false].map(|labelled| cell((graded, labelled)).count()));
        let agrees = |trial: &Trial| both(trial).map(|(graded, labelled)| graded == labelled);
        Ok(Calibration {
            grader: grader.into(),
            agreement: stats::rate(self.by_task().map(|(_, trials)| tally(trials, agrees))),
            kappa: stats::kappa(counts),
            both_passed: counts[0][0],
            both_failed: counts[1][1],
            false_passes: cell((true, false)).map(|trial| trial.id.clone()).collect(),
            false_fails: cell((false, true)).map(|trial| trial.id.clone()).collect(),
            ungraded: self.trials.iter().filter(|trial| label(trial).is_some() && both(trial).is_none()).count(),
            unlabelled: self.trials.iter().filter(|trial| label(trial).is_none()).count(),
        })
    }
}
