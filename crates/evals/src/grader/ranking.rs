//! The grader of what was retrieved.

use std::collections::BTreeMap;

use keelwork_core::{Result, async_trait};
use keelwork_support::reply::find_json;
use keelwork_support::spelling::suggestion;
use serde::Deserialize;
use serde_json::Value;

use super::{Case, Grade, Grader};
use crate::{files::table::scalar, retrieval::RetrievalMetrics};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// The task's reference.
    relevant: Value,
    k: Option<usize>,
    metric: Option<String>,
    min: Option<f64>,
}

/// Reports every metric at `k`, and passes if one of them reaches `min`.
pub(super) struct Ranking {
    relevance: BTreeMap<String, f64>,
    k: usize,
    metric: String,
    min: f64,
}

impl Ranking {
    pub(super) fn new(options: Options) -> Result<Self, String> {
        let k = options.k.unwrap_or(10);
        let min = options.min.unwrap_or(1.0);
        let metric = options.metric.unwrap_or("hit_rate".into());
        let known = RetrievalMetrics::NAMES;
        if !known.contains(&metric.as_str()) {
            return Err(format!("there is no metric `{metric}`; {}", suggestion(&metric, known)));
        }
        if k == 0 || !(0.0..=1.0).contains(&min) {
            return Err("`k` must be 1 or more, and `min` between 0 and 1".into());
        }
        let relevance = relevance(&options.relevant).filter(|relevance| relevance.values().any(|grade| *grade > 0.0));
        let relevance = relevance.ok_or("the reference must list the relevant ids, or map each id to its relevance")?;
        Ok(Self { relevance, k, metric, min })
    }
}

fn relevance(reference: &Value) -> Option<BTreeMap<String, f64>> {
    let equal = |ids: Vec<String>| ids.into_iter().map(|id| (id, 1.0)).collect();
    match reference {
        Value::String(text) if text.starts_with(['[', '{']) => relevance(&serde_json::from_str(text).ok()?),
        Value::Object(grades) => grades.iter().map(|(id, grade)| Some((id.clone(), grade.as_f64()?))).collect(),
        Value::Array(ids) => ids.iter().map(scalar).collect::<Option<_>>().map(equal),
        one => Some(equal(split(&scalar(one)?))),
    }
}

fn split(text: &str) -> Vec<String> {
    text.split([',', ';', '\n']).map(str::trim).filter(|id| !id.is_empty()).map(Into::into).collect()
}

#[async_trait]
impl Grader for Ranking {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        let output = case.output();
        let k = self.k;
        let listed = || find_json(&output.reply).ok()?.as_array()?.iter().map(scalar).collect::<Option<Vec<_>>>();
        let ranked = output.retrieved.clone().or_else(listed).unwrap_or_else(|| split(&output.reply));
        let mut grade = Grade::new(false, "");
        for (name, value) in RetrievalMetrics::at(k, &ranked, &self.relevance).named() {
            grade.metrics.insert(format!("{name}@{k}"), value);
            if name == self.metric {
                grade.passed = value >= self.min - 1e-12;
                grade.reason = format!("{name}@{k} is {value:.3}, and must be at least {}", self.min);
            }
        }
        Ok(grade)
    }
}
