//! How good a ranked list of documents is.

use std::collections::{BTreeMap, BTreeSet};

/// The metrics of one query at one cut-off, as `trec_eval` defines them. Each lies between 0 and 1.
#[derive(Default)]
pub(crate) struct RetrievalMetrics {
    /// 1 if any of the first `k` is relevant.
    hit_rate: f64,
    /// The relevant among the first `k`, over `k`, even if fewer were retrieved.
    precision: f64,
    /// The relevant among the first `k`, over all that are relevant.
    recall: f64,
    /// One over the rank of the first that is relevant, or 0 if it is not among the first `k`.
    mrr: f64,
    /// Discounted gain over the best possible, with the relevance as the gain and `log2(rank + 1)` as the discount.
    ndcg: f64,
}

impl RetrievalMetrics {
    pub(crate) const NAMES: [&str; 5] = ["hit_rate", "precision", "recall", "mrr", "ndcg"];

    /// Measures the first `k` of `ranked`. A document is relevant if its `relevance` is above 0. One that is listed
    /// again takes a place and earns nothing. If none is relevant, every metric is 0.
    pub(crate) fn at(k: usize, ranked: &[String], relevance: &BTreeMap<String, f64>) -> Self {
        let mut seen = BTreeSet::new();
        let gain = |id: &str| relevance.get(id).map_or(0.0, |grade| grade.max(0.0));
        let ids = ranked.iter().take(k).map(String::as_str);
        let gains: Vec<_> = ids.map(|id: &str| if seen.insert(id) { gain(id) } else { 0.0 }).collect();
        let Some(first) = gains.iter().position(|gain| *gain > 0.0) else { return Self::default() };

        let mut best: Vec<_> = relevance.values().copied().filter(|grade| *grade > 0.0).collect();
        best.sort_by(|a, b| b.total_cmp(a));
        let discounted = |gains: &[f64]| -> f64 {
            gains.iter().take(k).enumerate().map(|(index, gain)| gain / (index as f64 + 2.0).log2()).sum()
        };
        let found = gains.iter().filter(|gain| **gain > 0.0).count() as f64;
        Self {
            hit_rate: 1.0,
            precision: found / k as f64,
            recall: found / best.len() as f64,
            mrr: 1.0 / (first as f64 + 1.0),
            ndcg: discounted(&gains) / discounted(&best),
        }
    }

    pub(crate) fn named(self) -> impl Iterator<Item = (&'static str, f64)> {
        Self::NAMES.into_iter().zip([self.hit_rate, self.precision, self.recall, self.mrr, self.ndcg])
    }
}
