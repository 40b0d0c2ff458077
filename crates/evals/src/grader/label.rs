//! People's verdicts, imported from a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keelwork_core::{Error, Result, async_trait};
use serde::Deserialize;

use super::{Case, Grade, Grader, undecided};
use crate::Trial;
use crate::files::Location;
use crate::files::table::{Columns, Row};

const COLUMNS: Columns = Columns {
    list: "labels",
    known: &[
        &["label", "verdict"],
        &["trial", "trial_id"],
        &["task", "task_id"],
        &["candidate"],
        &["repetition"],
        &["comment", "note", "notes", "reason"],
        &["by", "labeller", "labeler"],
    ],
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    pub(super) file: PathBuf,
}

/// Which trial a label is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Trial(String),
    Slot { task: String, candidate: Option<String>, repetition: u32 },
}

#[derive(Debug)]
pub(crate) struct Label {
    pub(crate) location: Location,
    pub(crate) passed: bool,
    reason: String,
}

#[derive(Debug, Default)]
pub(crate) struct Labels(pub(crate) BTreeMap<Subject, Label>);

impl Labels {
    /// Rows with no label yet are passed over.
    pub(crate) fn read(file: &Path) -> Result<Self> {
        let read = || {
            let mut labels = BTreeMap::<_, Label>::new();
            for row in COLUMNS.read(file)? {
                let Some((subject, label)) = label(row)? else { continue };
                if let Some(first) = labels.get(&subject).filter(|first| first.passed != label.passed) {
                    let line = first.location.line;
                    return Err(label
                        .location
                        .refuse(format_args!("line {line} gives this trial a different label; keep only one")));
                }
                labels.insert(subject, label);
            }
            Ok(Self(labels))
        };
        read().map_err(|error: Error| match error.code() {
            "input.invalid_suite" => Error::new("input.invalid_labels", error.message()),
            _ => error,
        })
    }

    /// The ways in which a row can name `trial`, the most exact first. A row may leave out the candidate only if the
    /// run has one, since a verdict on one reply says nothing of another.
    pub(crate) fn subjects(trial: &Trial, is_only_candidate: bool) -> Vec<Subject> {
        let slot = |candidate| Subject::Slot { task: trial.task.clone(), candidate, repetition: trial.repetition };
        let exact = [Subject::Trial(trial.id.clone()), slot(Some(trial.candidate.clone()))];
        exact.into_iter().chain(is_only_candidate.then(|| slot(None))).collect()
    }

    pub(crate) fn of(&self, trial: &Trial, is_only_candidate: bool) -> Option<&Label> {
        Self::subjects(trial, is_only_candidate).iter().find_map(|subject| self.0.get(subject))
    }
}

fn label(mut row: Row) -> Result<Option<(Subject, Label)>> {
    let mut take = |column| row.text(column).map(|text| text.map(|text| text.trim().to_owned()));
    let Some(word) = take("label")?.filter(|word| !word.is_empty()) else { return Ok(None) };
    let trial = take("trial")?;
    let task = take("task")?;
    let candidate = take("candidate")?;
    let repetition = take("repetition")?;
    let comment = take("comment")?;
    let by = take("by")?;
    let location = row.location;
    let passed = match word.to_lowercase().as_str() {
        "pass" | "passed" | "yes" | "y" | "true" | "1" | "1.0" | "correct" => true,
        "fail" | "failed" | "no" | "n" | "false" | "0" | "0.0" | "incorrect" => false,
        _ => return Err(location.refuse(format_args!("{word:?} is not a valid label; write `pass` or `fail`"))),
    };
    let repetition = repetition.map_or(Some(1), |text| {
        let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text.as_str(), ""));
        whole.parse().ok().filter(|number| *number > 0 && ["", "0", "00"].contains(&fraction))
    });
    let subject = match (trial, task, repetition) {
        (Some(trial), ..) => Subject::Trial(trial),
        (_, Some(task), Some(repetition)) => Subject::Slot { task, candidate, repetition },
        (_, Some(_), None) => return Err(location.refuse("`repetition` must be a whole number from 1")),
        (_, None, _) => return Err(location.refuse("the label names no `trial` and no `task`; add one")),
    };
    let [by, comment] = [(" by ", by), (": ", comment)].map(|(lead, it)| it.map(|it| lead.to_owned() + &it));
    let reason = format!("labelled {word}{}{}", by.unwrap_or_default(), comment.unwrap_or_default());
    Ok(Some((subject, Label { location, passed, reason })))
}

/// The grader whose verdict is a trial's label.
pub(super) struct Labelled {
    file: PathBuf,
    labels: Labels,
}

impl Labelled {
    /// The file need not exist, since trials are labelled after they have run. `tasks` is sorted.
    pub(super) fn new(file: PathBuf, tasks: &[&str]) -> Result<Self> {
        let labels = if file.exists() { Labels::read(&file)? } else { Labels::default() };
        for (subject, label) in &labels.0 {
            if let Subject::Slot { task, .. } = subject
                && tasks.binary_search(&task.as_str()).is_err()
            {
                return Err(label.location.refuse(format_args!("the suite has no task `{task}`; correct the row")));
            }
        }
        Ok(Self { file, labels })
    }
}

#[async_trait]
impl Grader for Labelled {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        let label = self.labels.of(case.trial(), case.context.has_one_candidate).ok_or_else(|| {
            undecided(format!("{} has no label for this trial; add one, then grade the run", self.file.display()))
        })?;
        Ok(Grade::new(label.passed, &label.reason))
    }
}
