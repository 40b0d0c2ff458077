//! The checks at the end of a run: the monitor's, and those that need the bank or a store at rest.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use keelwork::event::WaitEnd;
use keelwork::log::{Head, Read, SessionLog};
use keelwork::sessions::Pending;
use keelwork::state::SessionState;
use keelwork::{Event, EventBody, Seq, SessionKey};
use keelwork_conformance::explorer::Promise;
use keelwork_core::label;

use crate::{family, world::World};

const WORK_ENDS: &str = "all work ends once the faults stop";

type Journals = [(SessionKey, Vec<Event>)];

pub(crate) fn check(world: &World) {
    let (violations, journals) = world.store.call(world.monitor.check_and_read(&world.store.log));
    violations.into_iter().for_each(|violation| world.broken(violation.promise, violation.seen));
    for (key, events) in &journals {
        let own = own_events(events);
        check_keys(world, key, own);
        check_deadlines(world, key, own);
        count(world, own);
    }
    check_bank(world, &journals);
    let heads = world.store.heads();
    let remaining = heads.iter().filter_map(|head| journals.iter().rfind(|(key, _)| *key == head.header.key));
    family::check_repeats(world, remaining.map(|(key, events)| (&key.id, own_events(events))));
    for head in &heads {
        // Of several incarnations of a name, the one that is left is the last.
        match journals.iter().rfind(|(key, _)| *key == head.header.key) {
            Some((_, events)) => check_at_rest(world, head, events, &heads),
            None => world.broken(Promise::ReadsNeverWrite, format!("nobody created session `{}`", head.header.key.id)),
        }
    }
    world.report.lock().digest = digest(world, &heads);
}

/// Those that no fork copied.
fn own_events(events: &[Event]) -> &[Event] {
    let fork = events.iter().rposition(|event| matches!(event.body, EventBody::SessionForked(_)));
    &events[fork.unwrap_or(0)..]
}

fn check_keys(world: &World, session: &SessionKey, events: &[Event]) {
    let mut keys = HashSet::new();
    for event in events {
        if let EventBody::TurnStarted(started) = &event.body
            && let Some(key) = started.key.as_ref().filter(|key| !keys.insert(*key))
        {
            world.broken("a key begins one turn", format!("`{key}` began two in session `{}`", session.id));
        }
    }
}

fn check_deadlines(world: &World, session: &SessionKey, events: &[Event]) {
    let mut deadlines = HashMap::new();
    for event in events {
        match &event.body {
            EventBody::WaitOpened(wait) => _ = deadlines.insert(wait.wait.as_str(), wait.expires_at),
            EventBody::ApprovalRequested(it) => _ = deadlines.insert(it.approval.as_str(), Some(it.expires_at)),
            EventBody::WaitEnded(ended) if ended.end == WaitEnd::Expired => {
                let deadline = deadlines.get(ended.wait.as_str()).copied().flatten();
                if deadline.is_none() || event.at < deadline {
                    let seen = format!("`{}` in session `{}` expired before its time", ended.wait, session.id);
                    world.broken(Promise::OneEnding, seen);
                }
            }
            _ => {}
        }
    }
}

/// A call has one once-only effect, and one more for each step that a person approved after a careless rename.
fn check_bank(world: &World, journals: &Journals) {
    let effects = world.bank.lock().effects.clone();
    let mut counts = HashMap::<&str, usize>::new();
    for effect in effects.iter().filter(|effect| effect.is_once) {
        world.count("effect", "once-only");
        let count = counts.entry(&effect.call_key).or_default();
        *count += 1;
        if *count == 1 {
            continue;
        }
        let events = journals.iter().filter(|(key, _)| *key == effect.session).flat_map(|(_, events)| events);
        let mut for_steps = HashSet::new();
        let mut approved = 0;
        for event in events {
            match &event.body {
                EventBody::ApprovalRequested(it) if it.call == effect.call && it.step.is_some() => {
                    for_steps.insert(&it.approval);
                }
                EventBody::ApprovalDecided(it) if it.approved && for_steps.contains(&it.approval) => approved += 1,
                _ => {}
            }
        }
        if *count > 1 + approved {
            let seen = format!("the call `{}` in session `{}` paid {count} times", effect.call, effect.session.id);
            world.broken("the bank pays once for a call", seen);
        }
    }
}

fn check_at_rest(world: &World, head: &Head, events: &[Event], heads: &[Head]) {
    let key = &head.header.key;
    let id = &key.id;
    let mut state = SessionState::default();
    events.iter().for_each(|event| state.apply(event.turn, &event.body));
    if head.wake_at.is_some() {
        world.broken(WORK_ENDS, format!("session `{id}` is still due"));
    }
    if let Some(pending) = Pending::of(&state).next() {
        world.broken(WORK_ENDS, format!("session `{id}` is left with {}", serde_json::json!(pending)));
    }
    if let Some(entry) = state.inbox().first() {
        world.broken(WORK_ENDS, format!("session `{id}` has not read `{}`", entry.entry));
    }
    if let Some(labels) = label::derive(&state, &head.header.labels).filter(|_| !events.is_empty()) {
        let seen = format!("session `{id}` has {:?}, and not {labels:?}", head.header.labels);
        world.broken("labels agree with the journal", seen);
    }
    let parent = head.header.parent.clone().map(|parent| key.sibling(parent));
    if parent.is_some_and(|parent| heads.iter().all(|head| head.header.key != parent)) && !events.is_empty() {
        world.broken("a removal takes the children too", format!("session `{id}` has outlived its parent"));
    }
}

fn count(world: &World, events: &[Event]) {
    let mut report = world.report.lock();
    for event in events {
        report.count("event", event.kind(), 1);
        match &event.body {
            EventBody::TurnStarted(_) => report.turns += 1,
            EventBody::TurnEnded(ended) => {
                let cause = ended.error.as_ref().map(|error| format!(" by {}", error.code())).unwrap_or_default();
                report.count("turn", &format!("{}{cause}", ended.outcome), 1);
            }
            EventBody::ToolResult(result) => report.count("result", &format!("{:?}", result.status).to_lowercase(), 1),
            EventBody::WaitOpened(wait) => report.count("wait", wait.kind.name(), 1),
            EventBody::WaitEnded(ended) if ended.end == WaitEnd::Expired => report.count("wait", "expired", 1),
            EventBody::ApprovalRequested(it) if it.step.is_some() => {
                report.count("wait", "approval of a renamed step", 1)
            }
            _ => {}
        }
    }
}

fn digest(world: &World, heads: &[Head]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for head in heads {
        let mut read = Read::new(head.header.key.clone(), Seq(0));
        read.limit = usize::MAX;
        for record in world.store.call(world.store.log.read(read)).expect("the session has just been listed") {
            (record.at.as_millis(), &record.entry.kind, &record.entry.payload).hash(&mut hasher);
        }
    }
    hasher.finish()
}
