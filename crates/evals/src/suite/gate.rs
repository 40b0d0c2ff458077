//! Bounds that results must keep.

use std::fmt;

use keelwork_core::{Result, json};
use keelwork_support::spelling::suggestion;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CandidateSummary, files::Location};

const RATES: [&str; 3] = ["pass_rate", "pass_rate_low", "completion_rate"];
const AMOUNTS: [&str; 3] = ["cost_usd", "latency_p50_ms", "latency_p95_ms"];

/// A bound on one figure of each candidate. A figure that is not known fails it.
///
/// A gate for a candidate that is not in the run is left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Gate {
    /// `pass_rate`, `pass_rate_low`, `completion_rate`, `pass@K`, `pass^K`, `cost_usd`, `latency_p50_ms`,
    /// `latency_p95_ms`, or `GRADER.METRIC` for a grader's `pass_rate` or the mean of one of its metrics.
    pub metric: String,
    /// The least that it may be.
    pub min: Option<f64>,
    /// The most that it may be.
    pub max: Option<f64>,
    /// The one candidate that it holds for.
    pub candidate: Option<String>,
}

/// How one candidate fared at one gate.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GateResult {
    /// The gate.
    pub gate: Gate,
    /// The candidate.
    pub candidate: String,
    /// Its figure, if that is known.
    pub value: Option<f64>,
    /// Whether the figure is known and within the bounds.
    pub passed: bool,
}

impl Gate {
    /// `metric` must be `min` or more.
    pub fn at_least(metric: impl Into<String>, min: f64) -> Self {
        Self { metric: metric.into(), min: Some(min), max: None, candidate: None }
    }

    /// `metric` must be `max` or less.
    pub fn at_most(metric: impl Into<String>, max: f64) -> Self {
        Self { metric: metric.into(), min: None, max: Some(max), candidate: None }
    }

    pub(super) fn read(location: &Location, table: &Value) -> Result<Self> {
        let gate: Self = json::read(table).map_err(|cause| location.refuse(format_args!("in the gate, {cause}")))?;
        gate.fault().map_or(Ok(gate), |fault| Err(location.refuse(fault)))
    }

    /// The `K` of `pass@K` or `pass^K`.
    pub(crate) fn k(&self) -> Option<u32> {
        self.metric.strip_prefix("pass")?.strip_prefix(['@', '^'])?.parse().ok().filter(|k| *k > 0)
    }

    /// The two parts of `GRADER.METRIC`.
    pub(crate) fn of_grader(&self) -> Option<(&str, &str)> {
        self.metric.split_once('.')
    }

    pub(crate) fn fault(&self) -> Option<String> {
        let metric = self.metric.as_str();
        let bounds = || self.min.iter().chain(&self.max);
        let is_rate = RATES.contains(&metric) || self.k().is_some() || metric.ends_with(".pass_rate");
        if !is_rate && !AMOUNTS.contains(&metric) && self.of_grader().is_none() {
            let known = RATES.into_iter().chain(AMOUNTS).chain(["pass@K", "pass^K", "GRADER.METRIC"]);
            Some(format!("there is no metric `{metric}`; {}", suggestion(metric, known)))
        } else if bounds().next().is_none() || !bounds().all(|bound| bound.is_finite()) {
            Some(format!("the gate on `{metric}` has no bound; give it a number as `min` or `max`"))
        } else if is_rate && !bounds().all(|bound| (0.0..=1.0).contains(bound)) {
            Some(format!("`{metric}` must be between 0 and 1; write 80% as 0.8"))
        } else if self.min.zip(self.max).is_some_and(|(min, max)| min > max) {
            Some(format!("the gate on `{metric}` has a `min` above its `max`; swap them"))
        } else {
            None
        }
    }

    pub(crate) fn judge(&self, results: &CandidateSummary) -> GateResult {
        // A mean of fractions may miss an equal bound by a rounding error.
        const SLACK: f64 = 1e-12;
        let value = self.value(results);
        let within = |value: f64| {
            self.min.is_none_or(|min| value >= min - SLACK) && self.max.is_none_or(|max| value <= max + SLACK)
        };
        GateResult { gate: self.clone(), candidate: results.name.clone(), value, passed: value.is_some_and(within) }
    }

    fn value(&self, results: &CandidateSummary) -> Option<f64> {
        if let Some(k) = self.k() {
            let tries = results.tries.iter().find(|tries| tries.k == k)?;
            return Some(if self.metric.contains('@') { tries.pass_at_k } else { tries.pass_all_k });
        }
        if let Some((grader, metric)) = self.of_grader() {
            let grader = results.graders.iter().find(|summary| summary.name == grader).filter(|it| it.errors == 0)?;
            let rate = grader.pass_rate.filter(|_| metric == "pass_rate").map(|rate| rate.value);
            return rate.or(grader.metrics.get(metric).copied());
        }
        match self.metric.as_str() {
            "pass_rate" => results.pass_rate.map(|rate| rate.value),
            "pass_rate_low" => results.pass_rate.map(|rate| rate.low),
            "completion_rate" => results.completion_rate.map(|rate| rate.value),
            "cost_usd" => results.cost_usd.map(f64::from),
            "latency_p50_ms" => results.latency_p50_ms.map(|ms| ms as f64),
            "latency_p95_ms" => results.latency_p95_ms.map(|ms| ms as f64),
            _ => None,
        }
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.metric)?;
        self.min.iter().try_for_each(|min| write!(f, " >= {min}"))?;
        self.max.iter().try_for_each(|max| write!(f, " <= {max}"))
    }
}

impl fmt::Display for GateResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            Some(value) => write!(f, "{}: {} has {}", self.gate, self.candidate, (value * 1e6).round() / 1e6),
            None => write!(f, "{}: not known for {}", self.gate, self.candidate),
        }
    }
}
