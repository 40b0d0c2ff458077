//! Sending a run to a service.

mod http;
#[cfg(feature = "langfuse")]
mod langfuse;
#[cfg(feature = "langsmith")]
mod langsmith;

use std::time::Duration;

use keelwork_core::{Digest, Timestamp};
#[cfg(feature = "langfuse")]
pub use langfuse::Langfuse;
#[cfg(feature = "langsmith")]
pub use langsmith::LangSmith;
use serde::Serialize;

use crate::Trial;

/// What a service accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The experiments.
    pub experiments: usize,
    /// The trials in them.
    pub trials: usize,
    /// The scores of those trials.
    pub scores: usize,
}

struct Score<'a> {
    name: String,
    value: f64,
    /// It is a verdict, and not a metric.
    #[cfg_attr(not(feature = "langfuse"), expect(dead_code))]
    is_boolean: bool,
    comment: Option<&'a str>,
}

/// The scores of `trial`. A grader's error is none.
fn scores(trial: &Trial) -> Vec<Score<'_>> {
    let verdict = |name, passed, comment| Score { name, value: f64::from(u8::from(passed)), is_boolean: true, comment };
    let mut scores = Vec::new();
    scores.extend(trial.passed.map(|passed| verdict("trial.fulfilled".into(), passed, None)));
    scores.extend(trial.output.as_ref().map(|_| verdict("trial.completed".into(), trial.is_completed(), None)));
    for (name, grade) in trial.gradings.iter().filter_map(|it| Some((&it.grader, it.grade.as_ref()?))) {
        scores.push(verdict(name.clone(), grade.passed, Some(grade.reason.as_str())));
        for (metric, value) in &grade.metrics {
            scores.push(Score { name: format!("{name}.{metric}"), value: *value, is_boolean: false, comment: None });
        }
    }
    scores
}

/// 64 hex digits that the same `parts` always give, so that a repeated export names the same things.
fn id(parts: &[&str]) -> String {
    Digest::of(parts.join("\0").as_bytes()).to_string()
}

/// When `trial` ended.
fn end(trial: &Trial) -> Timestamp {
    trial.started + Duration::from_millis(trial.output.as_ref().and_then(|output| output.latency_ms).unwrap_or(0))
}

/// Why the turn of `trial` did not complete.
fn failure_reason(trial: &Trial) -> Option<String> {
    let stopped = trial.output.as_ref().filter(|_| !trial.is_completed());
    let stopped = stopped.map(|output| output.detail.clone().unwrap_or_else(|| output.status.to_string()));
    trial.error.as_ref().map(ToString::to_string).or(stopped)
}
