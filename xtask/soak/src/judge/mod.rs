//! Whether the promises were kept, and whether the run put them to the test. It does no I/O.

mod story;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::event::{Event, text_of};
use crate::journal::{Turn, turns_by_job};
use crate::{cron, evidence::Evidence, faults, job};
use story::Story;

/// How many turns one server must have run at once.
pub(crate) const CONCURRENCY: usize = 32;

type Turns<'a> = BTreeMap<String, Vec<Turn<'a>>>;

/// A sentence for each thing that went wrong.
pub(crate) fn breaches(run: &Evidence) -> Vec<String> {
    let turns = turns_by_job(&run.journals);
    let mut found = Vec::new();
    for (key, job) in &run.jobs {
        let story = Story { run, key, job, turns: turns.get(key).map_or(&[], Vec::as_slice) };
        found.extend(story.breach());
    }
    for (session, feed) in &run.feeds {
        let journal = run.journals.get(session).map_or(&[][..], Vec::as_slice);
        found.extend(feed_breach(feed, journal).map(|breach| format!("the feed of {session} {breach}")));
    }
    found.extend(run.cron_runs.iter().filter_map(|id| cron_breach(run, id)));
    found.extend(strays(run, &turns));
    found.extend(run.pending.iter().map(|item| format!("this is still pending: {item}")));
    found.extend(run.panics.iter().map(|line| format!("a server panicked: {line}")));
    found.extend(omissions(run, &turns));
    found
}

fn feed_breach(feed: &[Event], journal: &[Event]) -> Option<String> {
    if let Some((event, due)) = feed.iter().zip(1..).find(|(event, due)| event.seq() != Some(*due)) {
        return Some(format!("has a gap or a repeat: event {} came in place of {due}", event.0["seq"]));
    }
    if let Some((sent, stored)) = feed.iter().zip(journal).find(|(sent, stored)| sent != stored) {
        return Some(format!("sent {}, but the journal has {}", sent.0, stored.0));
    }
    (feed.len() != journal.len()).then(|| format!("has {} events, and its journal {}", feed.len(), journal.len()))
}

fn cron_breach(run: &Evidence, id: &str) -> Option<String> {
    let Some(task) = cron::completed_run(&run.tasks, id) else {
        return Some(format!("the scheduled run {id} did not complete"));
    };
    let journal = run.journals.get(text_of(task, "session")).into_iter().flatten();
    let turns = journal.filter(|event| event.is("turn.started")).count();
    (turns != 1).then(|| format!("the scheduled run {id} began {turns} turns"))
}

/// Work that belongs to no job.
fn strays(run: &Evidence, turns: &Turns<'_>) -> Vec<String> {
    let effects = run.effects.iter().filter(|key| !run.jobs.contains_key(*key));
    let mut found: Vec<_> = effects.map(|key| format!("nobody asked for the effect {key:?}")).collect();
    let unasked = turns.iter().filter(|(key, _)| !run.jobs.contains_key(*key) && *key != cron::KEY);
    for turn in unasked.flat_map(|(_, turns)| turns) {
        found.push(format!("nobody asked for turn {} of {}", turn.number, turn.session));
    }
    found
}

/// What the run should have tried, and did not.
fn omissions(run: &Evidence, turns: &Turns<'_>) -> Vec<String> {
    let mut found = Vec::new();
    for kind in job::Kind::ALL.into_iter().filter(|kind| run.jobs.values().all(|job| job.kind != *kind)) {
        found.push(format!("no job was of the kind {kind:?}"));
    }
    for kind in faults::Kind::ALL.into_iter().filter(|kind| run.hits(*kind, turns) == 0) {
        found.push(format!("no job in flight was hit by this fault: {}", kind.name()));
    }
    if run.faults.len() != run.planned_faults {
        found.push(format!("jobs stopped ending after {} of {} faults", run.faults.len(), run.planned_faults));
    }
    if run.unknown_calls() == 0 {
        found.push("no fault fell between a dispatch and its result".into());
    }
    if run.guarded_repeats() == 0 {
        found.push("the guard against repeats was never asked".into());
    }
    if run.peak_turns < CONCURRENCY {
        found.push(format!("one server ran at most {} turns at once, not {CONCURRENCY}", run.peak_turns));
    }
    found
}
