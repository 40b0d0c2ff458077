//! All that a run leaves behind, and the figures that sum it up.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::faults::{self, Fault};
use crate::journal::{Journals, Turn, turns_by_job};
use crate::{client::Job, event::Event, job};

#[derive(Default)]
pub(crate) struct Evidence {
    pub(crate) jobs: BTreeMap<String, Job>,
    /// The key of each payment that the bank made.
    pub(crate) effects: Vec<String>,
    /// What each follower was sent.
    pub(crate) feeds: Journals,
    pub(crate) feed_connections: usize,
    pub(crate) journals: Journals,
    /// The tasks, the schedules and what is pending, as a server lists them at the end.
    pub(crate) tasks: Vec<Value>,
    pub(crate) schedules: Vec<Value>,
    pub(crate) pending: Vec<Value>,
    /// The runs that the cron schedule owes.
    pub(crate) cron_runs: Vec<String>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) planned_faults: usize,
    /// The most requests that one server had open at the model.
    pub(crate) peak_turns: usize,
    pub(crate) panics: Vec<String>,
}

impl Evidence {
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Event> {
        self.journals.values().flatten()
    }

    pub(crate) fn unknown_calls(&self) -> usize {
        self.stored().filter(|event| event.is("tool.result") && event.field("status") == "unknown").count()
    }

    /// How often the guard against repeats asked for approval.
    pub(crate) fn guarded_repeats(&self) -> usize {
        self.stored().filter(|event| event.is("approval.requested") && !event.0["repeats"].is_null()).count()
    }

    /// How many jobs the journals show to have been hit by faults of this kind.
    pub(crate) fn hits(&self, kind: faults::Kind, turns: &BTreeMap<String, Vec<Turn<'_>>>) -> usize {
        use faults::Kind::{Crash, Kill, Outage, Partition, Pause, Restart};
        let is_proof = |event: &Event| match kind {
            Kill | Pause | Partition => event.has_outcome("interrupted"),
            Crash | Restart => event.is("turn.ended"),
            Outage => event.is("turn.ended") && !event.0["retry"].is_null(),
        };
        let hits_of = |fault: &Fault| {
            let was_hit = |turn: &Turn<'_>| turn.events.iter().any(|at| is_proof(at) && at.field("at") > &*fault.at);
            fault.aimed_at.iter().filter_map(|key| turns.get(key)).filter(|turns| turns.iter().any(was_hit)).count()
        };
        self.faults.iter().filter(|fault| fault.kind == kind).map(hits_of).sum()
    }

    pub(crate) fn figures(&self) -> String {
        let turns = turns_by_job(&self.journals);
        let count = |kind| self.stored().filter(|event| event.is(kind)).count();
        let endings = |outcome| self.stored().filter(|event| event.has_outcome(outcome)).count();
        let of_kind = |kind| format!("{kind:?} {}", self.jobs.values().filter(|job| job.kind == kind).count());
        let mut lines = vec![
            format!("jobs: {} ({})", self.jobs.len(), job::Kind::ALL.map(of_kind).join(", ")),
            format!("requests to begin them: {}", self.jobs.values().map(|job| job.requests).sum::<usize>()),
            format!("turns completed: {} of {}", endings("completed"), count("turn.started")),
            format!("most turns at once on one server: {}", self.peak_turns),
            format!("interruptions: {}", endings("interrupted")),
            format!("failures that a client repeated: {}", endings("failed")),
            format!("tasks: {}", self.tasks.len()),
            format!("runs of the cron schedule: {}", self.cron_runs.len()),
            format!("delegations: {}", count("tool.delegated")),
            format!("answers acknowledged: {}", self.jobs.values().map(|job| job.answered.len()).sum::<usize>()),
            format!("effects: {}", self.effects.len()),
            format!("calls left unknown: {}", self.unknown_calls()),
            format!("repeats stopped by the guard: {}", self.guarded_repeats()),
            format!("events stored: {}", self.stored().count()),
            format!("events followed: {}", self.feeds.values().flatten().count()),
            format!("feeds: {}, over {} connections", self.feeds.len(), self.feed_connections),
        ];
        lines.extend(faults::Kind::ALL.map(|kind| {
            let times = self.faults.iter().filter(|fault| fault.kind == kind).count();
            format!("{}: {times} times, hitting {} jobs", kind.name(), self.hits(kind, &turns))
        }));
        lines.join("\n")
    }
}
