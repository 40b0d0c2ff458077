//! Runs many seeds, each in a child process of its own.
//!
//! Tokio seeds each runtime from a counter that belongs to the process, so only a fresh process repeats a run.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{collections::BTreeMap, path::Path, thread};

use parking_lot::Mutex;

use crate::report::Report;

pub(crate) struct Campaign<'a> {
    pub(crate) program: &'a Path,
    /// The bug to turn on, if `program` has them planted.
    pub(crate) bug: Option<&'a str>,
    pub(crate) first_seed: u64,
    pub(crate) turns: u64,
    /// It stops once this many seeds have failed.
    pub(crate) max_failures: usize,
    pub(crate) jobs: usize,
}

#[derive(Default)]
pub(crate) struct Results {
    pub(crate) seeds: u64,
    pub(crate) total: Report,
    /// The first broken promise of each seed that failed, with what was seen.
    pub(crate) failures: BTreeMap<u64, (String, String)>,
    /// Seeds that ended before an earlier one. They are counted in order, so the number of jobs changes no result.
    ahead: BTreeMap<u64, Report>,
}

impl Campaign<'_> {
    pub(crate) fn run(&self) -> Results {
        let results = Mutex::new(Results::default());
        let next = AtomicU64::new(self.first_seed);
        let work = || {
            while !self.is_over(&results.lock()) {
                let seed = next.fetch_add(1, Relaxed);
                let report = self.run_seed(seed);
                self.record(&mut results.lock(), seed, report);
            }
        };
        thread::scope(|scope| (0..self.jobs).for_each(|_| _ = scope.spawn(work)));
        results.into_inner()
    }

    fn is_over(&self, results: &Results) -> bool {
        results.total.turns >= self.turns || results.failures.len() >= self.max_failures
    }

    fn record(&self, results: &mut Results, seed: u64, report: Report) {
        const PROGRESS_EVERY: u64 = 100_000;
        results.ahead.insert(seed, report);
        while !self.is_over(results) {
            let seed = self.first_seed + results.seeds;
            let Some(report) = results.ahead.remove(&seed) else { return };
            let before = results.total.turns;
            results.seeds += 1;
            results.total.add(&report);
            results.failures.extend(report.broken.into_iter().next().map(|broken| (seed, broken)));
            if before / PROGRESS_EVERY < results.total.turns / PROGRESS_EVERY {
                eprintln!("{} turns by seed {seed}; failed seeds: {:?}", results.total.turns, results.failures.keys());
            }
        }
    }

    fn run_seed(&self, seed: u64) -> Report {
        let mut command = Command::new(self.program);
        command.args(["--seed", &seed.to_string(), "--json"]);
        command.envs(self.bug.map(|bug| (crate::planted::VARIABLE, bug)));
        let read = command.output().map_err(|error| error.to_string()).and_then(|output| {
            let complaint = || format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
            serde_json::from_slice(&output.stdout).map_err(|_| complaint())
        });
        read.unwrap_or_else(|seen| {
            let mut report = Report::default();
            report.broken.push(("nothing panics or spins".into(), seen));
            report
        })
    }
}
