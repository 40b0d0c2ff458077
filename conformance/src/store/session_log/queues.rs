//! Checks of the queues that wake times are in.

use keelwork_core::log::{Due, Position};
use keelwork_core::{Queue, SessionKey, Timestamp};

use crate::Checked;
use crate::store::Store;
use crate::store::pages::due_places;
use crate::store::probe::{HOUR, Log, Probe, draft};

async fn waking(log: &Log, key: (&str, &str), queue: &str, wake_at: Option<u64>) -> Checked<Probe> {
    let mut create = draft(key.0, key.1)?;
    create.queue = Queue::new(queue)?;
    create.wake_at = wake_at.map(Timestamp::from_millis);
    Probe::create(log, create).await
}

/// The ids that are due in `queue`, end to end.
async fn due_in(log: &Log, queue: &str) -> Checked<String> {
    let mut due = Due::new(Queue::new(queue)?);
    due.limit = 1;
    Ok(due_places(log, due).await?.iter().map(|place| place.session.id.as_str()).collect())
}

pub(super) async fn due_is_oldest_first(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let mut places = Vec::new();
    // The times have different numbers of digits and of bytes, and three are equal.
    let sessions = [
        ("ann", "a", 1000),
        ("bob", "b", 256),
        ("cy", "z", 9),
        ("ann", "z", 256),
        ("bob", "a", 256),
        ("ann", "m", 255),
    ];
    for (owner, id, at) in sessions {
        let probe = waking(&log, (owner, id), "work", Some(at)).await?;
        places.push(Position { at: Timestamp::from_millis(at), session: probe.key });
    }
    places.sort();
    let mut due = Due::new(Queue::new("work")?);
    for limit in [usize::MAX, 3, 2, 1] {
        due.limit = limit;
        ensure_eq!(due_places(&log, due.clone()).await?, places, "the queue, {limit} at a time,");
    }
    due.after = Some(Position { at: Timestamp::from_millis(256), session: SessionKey::new("b", "z")? });
    ensure_eq!(due_places(&log, due).await?, places[3..], "the queue after a place that no session has");
    Ok(())
}

pub(super) async fn due_serves_one_queue(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let sessions = [("a", "work"), ("b", "Work"), ("c", "work:2"), ("d", "default"), ("e", "work"), ("f", "%")];
    for ((id, queue), at) in sessions.into_iter().zip(1..) {
        waking(&log, ("ann", id), queue, Some(at)).await?;
    }
    for (queue, expected) in [("work", "ae"), ("Work", "b"), ("default", "d"), ("%", "f"), ("idle", "")] {
        ensure_eq!(due_in(&log, queue).await?, expected, "what is due in `{queue}`");
    }
    Ok(())
}

pub(super) async fn queue_lasts_until_moved(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let probe = waking(&log, ("ann", "s"), "first", None).await?;
    let steps = [
        ("a commit that sets only a wake time", Some(1), None, "first"),
        ("a commit that sets only the queue", Some(1), Some("second"), "second"),
        ("a commit that clears the wake time", None, None, "second"),
        ("a move with no wake time", None, Some("first"), "first"),
        ("a commit that wakes it again", Some(2), None, "first"),
    ];
    for (what, wake_at, moved_to, expected) in steps {
        let mut commit = probe.commit(probe.head().await?.revision.0, []);
        commit.wake_at = wake_at.map(Timestamp::from_millis);
        commit.queue = moved_to.map(Queue::new).transpose()?;
        probe.apply(commit).await?;
        ensure_eq!(probe.head().await?.queue.as_str(), expected, "the queue after {what}");
        for queue in ["first", "second", "default"] {
            let due = if wake_at.is_some() && queue == expected { "s" } else { "" };
            ensure_eq!(due_in(&log, queue).await?, due, "what is due in `{queue}` after {what}");
        }
    }
    Ok(())
}

pub(super) async fn queues_give_their_earliest_wake(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let asleep = waking(&log, ("ann", "asleep"), "idle", None).await?;
    let has_queues = async |expected: &[(&str, u64)], when: &str| -> Checked {
        let before = asleep.head().await?.now;
        let queues = log.queues().await?;
        let after = asleep.head().await?.now;
        ensure!(queues.iter().all(|head| (before..=after).contains(&head.now)), "a queue's clock is not the store's");
        let seen: Vec<_> = queues.iter().map(|head| (head.queue.as_str(), head.wake_at.as_millis())).collect();
        ensure_eq!(seen, expected, "the list of queues {when}");
        Ok(())
    };
    has_queues(&[], "with no wake time").await?;

    let later = (asleep.head().await?.now + HOUR).as_millis();
    waking(&log, ("ann", "a"), "b", Some(300)).await?;
    let earliest = waking(&log, ("bob", "b"), "b", Some(20)).await?;
    let alone = waking(&log, ("ann", "c"), "a", Some(later)).await?;
    waking(&log, ("ann", "d"), "C", Some(50)).await?;
    has_queues(&[("C", 50), ("a", later), ("b", 20)], "at first").await?;

    earliest.change(|commit| commit.wake_at = None).await?;
    alone.remove(0).await?;
    has_queues(&[("C", 50), ("b", 300)], "after a wake time is cleared and a session removed").await
}
