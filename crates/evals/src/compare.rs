//! Two candidates, task by task.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use keelwork_core::{Error, Result};
use keelwork_support::spelling::suggestion;
use serde::Serialize;

use crate::run::TaskRecord;
use crate::stats::{self, Estimate, Tally};
use crate::{Run, Trial, summary::tally};

/// How a candidate did against a baseline, on the tasks that were the same for both.
///
/// A task whose input, workspace, reference or required graders differ is flagged and left out. The mean difference has
/// Bonett and Price's paired interval. The sign test on the tasks that moved is exact, and with one repetition is
/// McNemar's.
///
/// `keelwork eval compare` pairs candidates of the same name in two runs, or else each with the first. It exits with 1
/// if no task pairs, and under `--fail-if-worse` if a candidate is worse or a task lacks a verdict.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The baseline's name.
    pub baseline: String,
    /// The candidate's name.
    pub candidate: String,
    /// The baseline's pass rate on the paired tasks.
    pub baseline_rate: Option<Estimate>,
    /// The candidate's pass rate on them.
    pub candidate_rate: Option<Estimate>,
    /// The candidate's rate less the baseline's, with Bonett and Price's interval for paired data.
    pub difference: Option<Estimate>,
    /// The paired tasks that the candidate passed more often.
    pub better: usize,
    /// Those that it passed less often.
    pub worse: usize,
    /// The two-sided p-value of the exact sign test on those two counts.
    pub p_value: f64,
    /// What that comes to.
    pub conclusion: Conclusion,
    /// The paired tasks.
    pub pairs: Vec<Pair>,
    /// The tasks that were left out.
    pub unpaired: Vec<Unpaired>,
}

/// What a comparison shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    /// The interval is above 0, and the sign test agrees at 5%.
    Better,
    /// The interval is below 0, and the sign test agrees at 5%.
    Worse,
    /// These tasks cannot tell the two apart, which does not show that they are alike.
    Unclear,
}

/// One task's results on both sides.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pair {
    /// The task's id.
    pub task: String,
    /// The baseline's trials.
    pub baseline: Tally,
    /// The candidate's trials.
    pub candidate: Tally,
}

/// A task that says nothing of the difference.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unpaired {
    /// The task's id.
    pub task: String,
    /// Why.
    pub reason: Mismatch,
}

/// Why a task is not paired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mismatch {
    /// Only the baseline's run has it.
    Removed,
    /// Only the candidate's run has it.
    Added,
    /// Its input or its workspace differs.
    TaskChanged,
    /// Its reference differs.
    ReferenceChanged,
    /// Its required graders differ.
    GradersChanged,
    /// One side has no verdict on it.
    Ungraded,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Removed => "it is only in the baseline's run",
            Self::Added => "it is only in the candidate's run",
            Self::TaskChanged => "its input or workspace changed",
            Self::ReferenceChanged => "its reference changed",
            Self::GradersChanged => "its graders changed",
            Self::Ungraded => "one side has no verdict",
        })
    }
}

impl Pair {
    /// The candidate's pass rate less the baseline's.
    pub fn difference(&self) -> f64 {
        self.candidate.share() - self.baseline.share()
    }
}

impl Comparison {
    /// Compares two candidates, each given as its run and its name. The runs may be the same.
    ///
    /// # Errors
    ///
    /// `input.unknown_candidate` if a run has none of that name.
    pub fn new(baseline: (&Run, &str), candidate: (&Run, &str)) -> Result<Self> {
        let before = side(baseline)?;
        let after = side(candidate)?;
        let mut others: HashMap<_, _> = after.iter().map(|(task, tally)| (&task.id, (*task, *tally))).collect();
        let mut pairs = Vec::new();
        let mut unpaired = Vec::new();
        for (old, baseline) in before {
            let reason = match others.remove(&old.id) {
                None => Mismatch::Removed,
                Some((new, _)) if new.setup != old.setup => Mismatch::TaskChanged,
                Some((new, _)) if new.reference != old.reference => Mismatch::ReferenceChanged,
                Some((new, _)) if deciding(new) != deciding(old) => Mismatch::GradersChanged,
                Some((_, candidate)) if baseline.total == 0 || candidate.total == 0 => Mismatch::Ungraded,
                Some((_, candidate)) => {
                    pairs.push(Pair { task: old.id.clone(), baseline, candidate });
                    continue;
                }
            };
            unpaired.push(Unpaired { task: old.id.clone(), reason });
        }
        let added = after.iter().filter(|(task, _)| others.contains_key(&task.id));
        unpaired.extend(added.map(|(task, _)| Unpaired { task: task.id.clone(), reason: Mismatch::Added }));

        let differences: Vec<_> = pairs.iter().map(Pair::difference).collect();
        let [better, worse] = [1.0, -1.0].map(|sign| differences.iter().filter(|it| **it * sign > 0.0).count());
        let difference = stats::difference(&differences);
        let p_value = stats::sign_test(better, worse);
        let conclusion = match difference.filter(|_| p_value < 0.05) {
            Some(difference) if difference.low > 0.0 && better > worse => Conclusion::Better,
            Some(difference) if difference.high < 0.0 && worse > better => Conclusion::Worse,
            _ => Conclusion::Unclear,
        };
        Ok(Self {
            baseline: baseline.1.into(),
            candidate: candidate.1.into(),
            baseline_rate: stats::rate(pairs.iter().map(|pair| pair.baseline)),
            candidate_rate: stats::rate(pairs.iter().map(|pair| pair.candidate)),
            difference,
            better,
            worse,
            p_value,
            conclusion,
            pairs,
            unpaired,
        })
    }
}

/// The finding, in a sentence or two.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Estimate { value, low, high }) = self.difference else {
            return f.write_str("No task can be compared between the two candidates.");
        };
        let [value, low, high] = [value, low, high].map(|share| share * 100.0);
        let better = self.better;
        let worse = self.worse;
        let tasks = self.pairs.len();
        let p = if self.p_value < 0.001 { "p < 0.001".into() } else { format!("p = {:.3}", self.p_value) };
        write!(f, "{value:+.1} points (95% interval {low:+.1} to {high:+.1}); ")?;
        write!(f, "better on {better} and worse on {worse} of {tasks} tasks (sign test, {p}). ")?;
        f.write_str(match self.conclusion {
            Conclusion::Better => "The candidate is better.",
            Conclusion::Worse => "The candidate is worse.",
            Conclusion::Unclear => "The difference could be due to chance.",
        })
    }
}

fn side<'a>((run, name): (&'a Run, &str)) -> Result<Vec<(&'a TaskRecord, Tally)>> {
    if !run.candidates().contains(&name) {
        let folder = run.folder.display();
        let advice = suggestion(name, run.candidates());
        return Err(Error::new("input.unknown_candidate", format!("{folder} has no candidate `{name}`; {advice}")));
    }
    let verdict = |trial: &Trial| trial.passed.filter(|_| trial.candidate == name);
    Ok(run.by_task().map(|(task, trials)| (task, tally(trials, verdict))).collect())
}

/// What decides whether a trial of `task` passes.
fn deciding(task: &TaskRecord) -> BTreeSet<keelwork_core::Digest> {
    task.graders.iter().filter(|grader| grader.required).map(|grader| grader.basis).collect()
}
