//! What all the processes of a run share, and what outlives them.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use keelwork_conformance::explorer::Monitor;
use parking_lot::Mutex;

use crate::{bank::Bank, model, report::Report, store::Store};

pub(crate) struct World {
    pub(crate) store: Store,
    pub(crate) monitor: Monitor,
    pub(crate) bank: Mutex<Bank>,
    pub(crate) conditions: Mutex<Conditions>,
    pub(crate) report: Mutex<Report>,
    /// The ids of the processes that have ended.
    pub(crate) ended: Mutex<Vec<u32>>,
    /// The only tools that the model calls in this run.
    pub(crate) tools_in_use: Vec<&'static str>,
    random: Mutex<Rng>,
    now: Mutex<Duration>,
    is_traced: bool,
}

/// What is wrong with the outside world at present. Rates are in thousandths of all calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conditions {
    pub(crate) store_full_until: Duration,
    pub(crate) store_down_until: Duration,
    pub(crate) provider_down_until: Duration,
    pub(crate) failed_calls: u32,
    pub(crate) slow_calls: u32,
    pub(crate) lost_acknowledgements: u32,
    pub(crate) late_commits: u32,
    pub(crate) model_errors: u32,
    pub(crate) bank_errors: u32,
}

impl World {
    pub(crate) fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            tools_in_use: model::choose_tools(&mut random),
            store: Store::new(),
            monitor: Monitor::new(),
            bank: Mutex::default(),
            conditions: Mutex::default(),
            report: Mutex::default(),
            ended: Mutex::default(),
            random: Mutex::new(random),
            now: Mutex::default(),
            is_traced,
        }
    }

    /// The time since the run began.
    pub(crate) fn now(&self) -> Duration {
        *self.now.lock()
    }

    pub(crate) fn advance_to(&self, time: Duration) {
        let mut now = self.now.lock();
        if time > *now {
            self.store.advance(time - *now);
            *now = time;
        }
    }

    pub(crate) fn conditions(&self) -> Conditions {
        *self.conditions.lock()
    }

    pub(crate) fn number(&self, range: RangeInclusive<u32>) -> u32 {
        self.random.lock().u32(range)
    }

    pub(crate) fn millis(&self, range: RangeInclusive<u32>) -> Duration {
        Duration::from_millis(self.number(range).into())
    }

    pub(crate) fn one_in(&self, count: u32) -> bool {
        self.number(1..=count) == 1
    }

    pub(crate) fn pick<'a, T>(&self, items: &'a [T]) -> Option<&'a T> {
        self.random.lock().choice(items)
    }

    /// One of `choices`, each as likely as its weight says.
    pub(crate) fn weighted<T: Copy>(&self, choices: &[(u32, T)]) -> T {
        let mut left = self.number(1..=choices.iter().map(|(weight, _)| weight).sum());
        for (weight, choice) in choices {
            if left <= *weight {
                return *choice;
            }
            left -= weight;
        }
        unreachable!("the number is at most the sum of the weights")
    }

    /// Whether the fault `name`, which has this rate, strikes now. If so it is counted.
    pub(crate) fn strikes(&self, rate: u32, name: &str) -> bool {
        let strikes = rate > 0 && self.number(1..=1000) <= rate;
        if strikes {
            self.count("fault", name);
        }
        strikes
    }

    pub(crate) fn count(&self, group: &str, name: &str) {
        self.report.lock().count(group, name, 1);
    }

    pub(crate) fn broken(&self, promise: impl ToString, seen: String) {
        self.report.lock().broken.push((promise.to_string(), seen));
    }

    pub(crate) fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            eprintln!("{:9.3} {}", self.now().as_secs_f64(), line());
        }
    }
}
