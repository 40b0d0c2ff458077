//! The statistics. The task is the unit throughout, since the repetitions of one task are not independent.

use std::fmt;

use serde::Serialize;

/// The normal quantile for a two-sided interval of 95%.
const Z: f64 = 1.959_963_984_540_054;

/// A figure with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The figure.
    pub value: f64,
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// As percentages: `70% (40% to 89%)`.
impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} to {})", percent(self.value), percent(self.low), percent(self.high))
    }
}

/// A share to one decimal of a percent. What is not all or nothing is never shown as that.
pub(crate) fn percent(share: f64) -> String {
    let inside = share > 1e-9 && share < 1.0 - 1e-9;
    let tenths = (share * 1000.0).round();
    format!("{}%", if inside { tenths.clamp(1.0, 999.0) } else { tenths + 0.0 } / 10.0)
}

/// How many of one task's trials passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// The trials that passed.
    pub passed: u32,
    /// The trials that count.
    pub total: u32,
}

impl Tally {
    pub(crate) fn add(&mut self, passed: bool) {
        self.passed += u32::from(passed);
        self.total += 1;
    }

    pub(crate) fn share(self) -> f64 {
        f64::from(self.passed) / f64::from(self.total)
    }

    /// The chance that `k` of these trials, drawn without replacement, are all among a given `count` of them.
    fn all_among(self, count: u32, k: u32) -> f64 {
        (0..k).map(|drawn| f64::from(count.saturating_sub(drawn)) / f64::from(self.total - drawn)).product()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.passed, self.total)
    }
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The mean of the tasks' rates, with Wilson's interval at Korn and Graubard's effective sample size.
///
/// That size comes from the variance between tasks. It is held between the number of tasks, where each task's
/// repetitions all agree, and the number of trials, where they are independent.
pub(crate) fn rate(tasks: impl IntoIterator<Item = Tally>) -> Option<Estimate> {
    let tasks: Vec<_> = tasks.into_iter().filter(|task| task.total > 0).collect();
    let value = mean(tasks.iter().map(|task| task.share()))?;
    let count = tasks.len() as f64;
    // The number of trials, if every task has as many.
    let most = count * count / tasks.iter().map(|task| 1.0 / f64::from(task.total)).sum::<f64>();
    let spread = value * (1.0 - value);
    let size = if tasks.len() < 2 || spread == 0.0 {
        count
    } else {
        let variance = tasks.iter().map(|task| (task.share() - value).powi(2)).sum::<f64>() / (count - 1.0) / count;
        (spread / variance * (Z / student(tasks.len() - 1)).powi(2)).min(most).max(count)
    };
    let pull = Z * Z / size;
    let centre = (value + pull / 2.0) / (1.0 + pull);
    let reach = Z * ((spread + pull / 4.0) / size).sqrt() / (1.0 + pull);
    Some(Estimate { value, low: (centre - reach).clamp(0.0, value), high: (centre + reach).clamp(value, 1.0) })
}

/// The 97.5th percentile of Student's t. Past the table, Fisher's expansion is right to four decimals.
fn student(freedom: usize) -> f64 {
    const FIRST: [f64; 9] = [12.7062, 4.30265, 3.18245, 2.77645, 2.57058, 2.44691, 2.36462, 2.30600, 2.26216];
    FIRST.get(freedom - 1).copied().unwrap_or_else(|| {
        let n = freedom as f64;
        let [z3, z5, z7] = [3, 5, 7].map(|power| Z.powi(power));
        Z + (z3 + Z) / (4.0 * n)
            + (5.0 * z5 + 16.0 * z3 + 3.0 * Z) / (96.0 * n * n)
            + (3.0 * z7 + 19.0 * z5 + 17.0 * z3 - 15.0 * Z) / (384.0 * n * n * n)
    })
}

/// The unbiased estimates of pass@k and pass^k, over the tasks that have `k` trials or more.
pub(crate) fn at_k(tasks: &[Tally], k: u32) -> Option<(f64, f64)> {
    let enough = || tasks.iter().filter(|task| task.total >= k);
    let any = mean(enough().map(|task| 1.0 - task.all_among(task.total - task.passed, k)))?;
    Some((any, mean(enough().map(|task| task.all_among(task.passed, k)))?))
}

/// The mean of paired differences between -1 and 1, with Bonett and Price's interval: Wald's, after one pair is added
/// at each extreme. So a few tasks that all agree do not give an interval of no width.
pub(crate) fn difference(pairs: &[f64]) -> Option<Estimate> {
    let value = mean(pairs.iter().copied())?;
    let count = pairs.len() as f64 + 2.0;
    let centre = pairs.iter().sum::<f64>() / count;
    let variance = (pairs.iter().map(|pair| pair * pair).sum::<f64>() + 2.0) / count - centre * centre;
    let reach = Z * (variance / count).sqrt();
    Some(Estimate { value, low: (centre - reach).clamp(-1.0, value), high: (centre + reach).clamp(value, 1.0) })
}

/// The two-sided p-value of the exact sign test. With one trial a task, it is McNemar's exact test.
pub(crate) fn sign_test(better: usize, worse: usize) -> f64 {
    let count = (better + worse) as f64;
    // In logarithms, since 2^-n is too small for a float.
    let mut term = -count * 2f64.ln();
    let mut tail = 0.0;
    for taken in 0..=better.min(worse) {
        tail += term.exp();
        term += ((count - taken as f64) / (taken as f64 + 1.0)).ln();
    }
    (2.0 * tail).min(1.0)
}

/// Cohen's kappa of `counts[first rater][second rater]`. There is none if both always give the same one verdict.
pub(crate) fn kappa(counts: [[usize; 2]; 2]) -> Option<f64> {
    let [[a, b], [c, d]] = counts.map(|row| row.map(|count| count as f64));
    let by_chance = (a + b) * (b + d) + (a + c) * (c + d);
    (by_chance > 0.0).then(|| 2.0 * (a * d - b * c) / by_chance)
}

/// The least of `sorted` that `percent` of them do not exceed.
pub(crate) fn percentile(sorted: &[u64], percent: usize) -> Option<u64> {
    sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}
