//! A run's results in figures.

use std::collections::BTreeMap;

use keelwork_core::{Timestamp, Usage, Usd};
use serde::Serialize;
use serde_json::Value;

use crate::run::{CandidateRecord, folder::FORMAT};
use crate::stats::{self, Estimate, Tally};
use crate::{GateResult, Run, Trial};

/// A run's results. As JSON it is `summary.json`.
///
/// Repetitions of one task are not independent, so the task is the unit of every figure.
///
/// | Figure | Method |
/// | --- | --- |
/// | Pass rate, completion rate, agreement | The mean of the tasks' rates |
/// | Their 95% interval | Wilson's, at Korn and Graubard's effective sample size, held between the number of tasks and of trials. With one repetition it is plain Wilson |
/// | pass@k, pass^k | The unbiased estimates `1 - C(n-c,k)/C(n,k)` and `C(c,k)/C(n,k)` for `c` passes in `n` trials, averaged over tasks |
/// | Latency | Nearest-rank percentiles. For an agent it is the turn alone |
/// | Cost | The sum over stored trials, or unknown if any one's is. A judge's is apart. Attempts with no output are not counted |
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The version of this shape.
    pub format: u32,
    /// The run's id.
    pub run: String,
    /// The suite's name.
    pub suite: String,
    /// When the run began.
    pub created: Timestamp,
    /// How many tasks there are.
    pub tasks: usize,
    /// How often each is tried.
    pub repetitions: u32,
    /// Each candidate's figures.
    pub candidates: Vec<CandidateSummary>,
    /// How each candidate fared at each of its gates.
    pub gates: Vec<GateResult>,
    /// Every planned trial has a verdict.
    pub complete: bool,
    /// It is complete, and every gate holds.
    pub passed: bool,
}

/// One candidate's figures. Trials with no verdict are in no pass rate.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CandidateSummary {
    /// Its name.
    pub name: String,
    /// Its adapter's settings.
    pub settings: Value,
    /// What became of its trials.
    pub trials: Counts,
    /// How often it fulfilled the request: the mean over tasks.
    pub pass_rate: Option<Estimate>,
    /// How often its turn completed: the mean over tasks.
    pub completion_rate: Option<Estimate>,
    /// pass@k and pass^k: for each k up to 10, for the number of repetitions, and for those that gates name.
    pub tries: Vec<Tries>,
    /// The cost of all its trials. `None` if any one's is unknown.
    pub cost_usd: Option<Usd>,
    /// The tokens of those that reported any.
    pub usage: Option<Usage>,
    /// The median latency.
    pub latency_p50_ms: Option<u64>,
    /// The latency that 95% of its trials stayed within.
    pub latency_p95_ms: Option<u64>,
    /// Each grader's figures.
    pub graders: Vec<GraderSummary>,
}

/// What became of a candidate's trials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Tasks times repetitions. It is the sum of the next five.
    pub planned: usize,
    /// They fulfilled the request.
    pub passed: usize,
    /// They did not.
    pub failed: usize,
    /// They ran, and a required grader has no verdict.
    pub ungraded: usize,
    /// They could not be run.
    pub errors: usize,
    /// They have not been run yet.
    pub missing: usize,
    /// Of those that failed, the ones whose turn completed all the same.
    pub completed_but_failed: usize,
    /// Of those that passed, the ones whose turn did not complete.
    pub passed_but_not_completed: usize,
}

/// What `k` tries at a task come to, as the mean over tasks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tries {
    /// How many tries.
    pub k: u32,
    /// pass@k: the chance that at least one passes.
    pub pass_at_k: f64,
    /// pass^k: the chance that all pass.
    pub pass_all_k: f64,
}

/// One grader's figures for one candidate.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GraderSummary {
    /// Its name.
    pub name: String,
    /// How often it passed a trial: the mean over tasks.
    pub pass_rate: Option<Estimate>,
    /// The trials on which it has no verdict.
    pub errors: usize,
    /// The mean of each of its metrics over trials.
    pub metrics: BTreeMap<String, f64>,
    /// What its verdicts cost, as far as that is known.
    pub cost_usd: Option<Usd>,
}

impl Counts {
    /// Why some trials have no verdict, if some have none.
    pub fn gaps(&self) -> Option<String> {
        let kinds = [(self.missing, "not yet run"), (self.errors, "could not be run"), (self.ungraded, "not graded")];
        let gaps: Vec<_> =
            kinds.iter().filter(|(count, _)| *count > 0).map(|(n, what)| format!("{n} {what}")).collect();
        (!gaps.is_empty()).then(|| format!("of {} trials, {}", self.planned, gaps.join(", ")))
    }
}

/// How many of `trials` `verdict` says yes to, of those on which it says anything.
pub(crate) fn tally<'a>(
    trials: impl IntoIterator<Item = &'a Trial>,
    verdict: impl Fn(&Trial) -> Option<bool>,
) -> Tally {
    let mut tally = Tally::default();
    trials.into_iter().filter_map(verdict).for_each(|passed| tally.add(passed));
    tally
}

impl Run {
    /// Its results in figures.
    pub fn summary(&self) -> Summary {
        let manifest = &self.manifest;
        let candidates: Vec<_> = manifest.candidates.iter().map(|candidate| self.summary_of(candidate)).collect();
        let gates = manifest.gates.iter().flat_map(|gate| {
            let held = candidates.iter().filter(|it| gate.candidate.as_ref().is_none_or(|name| *name == it.name));
            held.map(|candidate| gate.judge(candidate))
        });
        let gates: Vec<_> = gates.collect();
        let complete = !candidates.is_empty() && candidates.iter().all(|it| it.trials.gaps().is_none());
        Summary {
            format: FORMAT,
            run: manifest.id.clone(),
            suite: manifest.suite.clone(),
            created: manifest.created,
            tasks: manifest.tasks.len(),
            repetitions: manifest.repetitions,
            passed: complete && gates.iter().all(|gate| gate.passed),
            candidates,
            gates,
            complete,
        }
    }

    fn summary_of(&self, CandidateRecord { name, settings }: &CandidateRecord) -> CandidateSummary {
        let own = |trial: &&Trial| trial.candidate == *name;
        let by_task = |verdict: &dyn Fn(&Trial) -> Option<bool>| -> Vec<_> {
            self.by_task().map(|(_, trials)| tally(trials.iter().filter(own), verdict)).collect()
        };
        let trials: Vec<_> = self.trials.iter().filter(own).collect();
        let outputs = || trials.iter().filter_map(|trial| trial.output.as_ref());
        let count = |is: &dyn Fn(&Trial) -> bool| trials.iter().filter(|trial| is(trial)).count();
        let repetitions = self.manifest.repetitions;
        let passes = by_task(&|trial| trial.passed);
        let planned = self.manifest.tasks.len() * repetitions as usize;

        let gated = self.manifest.gates.iter().filter_map(|gate| gate.k());
        let ks = std::collections::BTreeSet::from_iter((1..=repetitions.min(10)).chain([repetitions]).chain(gated));
        let tries = |k| stats::at_k(&passes, k).map(|(pass_at_k, pass_all_k)| Tries { k, pass_at_k, pass_all_k });
        let mut latencies: Vec<_> = outputs().filter_map(|output| output.latency_ms).collect();
        latencies.sort_unstable();

        CandidateSummary {
            name: name.clone(),
            settings: settings.clone(),
            trials: Counts {
                planned,
                passed: count(&|trial| trial.passed == Some(true)),
                failed: count(&|trial| trial.passed == Some(false)),
                ungraded: count(&|trial| trial.passed.is_none() && trial.output.is_some()),
                errors: count(&|trial| trial.output.is_none()),
                missing: planned - trials.len(),
                completed_but_failed: count(&|trial| trial.passed == Some(false) && trial.is_completed()),
                passed_but_not_completed: count(&|trial| trial.passed == Some(true) && !trial.is_completed()),
            },
            pass_rate: stats::rate(passes.iter().copied()),
            completion_rate: stats::rate(by_task(&|trial| trial.output.as_ref().map(|_| trial.is_completed()))),
            tries: ks.into_iter().filter_map(tries).collect(),
            cost_usd: outputs().map(|output| output.cost_usd).reduce(|a, b| Some(a? + b?)).flatten(),
            usage: outputs().filter_map(|output| output.usage).reduce(|a, b| a + b),
            latency_p50_ms: stats::percentile(&latencies, 50),
            latency_p95_ms: stats::percentile(&latencies, 95),
            graders: self.graders_of(name),
        }
    }

    fn graders_of(&self, candidate: &str) -> Vec<GraderSummary> {
        #[derive(Default)]
        struct Sums<'a> {
            order: usize,
            tasks: Vec<Tally>,
            errors: usize,
            metrics: BTreeMap<&'a String, Vec<f64>>,
            cost_usd: Option<Usd>,
        }
        let mut graders = BTreeMap::<&String, Sums<'_>>::new();
        for (task, trials) in self.by_task() {
            let ran = || trials.iter().filter(|trial| trial.candidate == candidate && trial.output.is_some());
            for name in task.graders.iter().map(|grader| &grader.name) {
                let order = graders.len();
                let sums = graders.entry(name).or_insert_with(|| Sums { order, ..Sums::default() });
                sums.tasks.push(tally(ran(), |trial| Some(trial.grade(name)?.passed)));
                sums.errors += ran().filter(|trial| trial.grade(name).is_none()).count();
                for grade in ran().filter_map(|trial| trial.grade(name)) {
                    grade
                        .metrics
                        .iter()
                        .for_each(|(metric, value)| sums.metrics.entry(metric).or_default().push(*value));
                    sums.cost_usd = sums.cost_usd.into_iter().chain(grade.cost_usd).reduce(|a, b| a + b);
                }
            }
        }
        let mut graders = Vec::from_iter(graders);
        graders.sort_by_key(|(_, sums)| sums.order);
        let summary = |(name, sums): (&String, Sums<'_>)| GraderSummary {
            name: name.clone(),
            pass_rate: stats::rate(sums.tasks),
            errors: sums.errors,
            metrics: sums
                .metrics
                .into_iter()
                .filter_map(|(name, all)| Some((name.clone(), stats::mean(all)?)))
                .collect(),
            cost_usd: sums.cost_usd,
        };
        graders.into_iter().map(summary).collect()
    }
}
