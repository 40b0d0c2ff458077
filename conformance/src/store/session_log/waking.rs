//! Checks of wake times, and of waiting for changes.

use std::time::Duration;

use keelwork_core::Timestamp;
use keelwork_core::log::{Due, SessionKind};
use tokio::time::{Instant, timeout_at};

use crate::Checked;
use crate::store::Store;
use crate::store::pages::all_due;
use crate::store::probe::{HOUR, Probe, clock_reaches, draft, soon};

pub(super) async fn due_follows_the_wake_time(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    ensure_eq!(all_due(&probe.log, 10).await?, [], "the list of due sessions, with no wake time set,");
    let now = probe.head().await?.now;
    let epoch = Timestamp::default();
    let steps = [Some(now), Some(now), Some(now + HOUR), Some(epoch), None, Some(now + Duration::from_millis(50))];
    for (wake_at, revision) in steps.into_iter().zip(0..) {
        let mut commit = probe.commit(revision, []);
        commit.wake_at = wake_at;
        probe.apply(commit).await?;
        ensure_eq!(probe.head().await?.wake_at, wake_at, "the head's wake time");
        let comes = wake_at.filter(|at| *at < now + HOUR);
        clock_reaches(&probe, comes.unwrap_or(now)).await?;
        let expected = Vec::from_iter(comes.map(|_| probe.key.clone()));
        ensure_eq!(all_due(&probe.log, 10).await?, expected, "the list of due sessions, with wake time {wake_at:?},");
    }
    Ok(())
}

pub(super) async fn due_looks_ahead(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let now = Probe::new(&log, "ann", "never").await?.head().await?.now;
    let mut keys = Vec::new();
    for (id, hours) in [("a", 1), ("b", 3)] {
        let mut create = draft("ann", id)?;
        create.wake_at = Some(now + HOUR * hours);
        keys.push(Probe::create(&log, create).await?.key);
    }
    for (within, count) in [(HOUR / 2, 0), (HOUR, 1), (HOUR * 2, 1), (HOUR * 24, 2)] {
        let mut due = Due::default();
        due.within = within;
        ensure_eq!(
            log.due(due).await?.map(|due| due.session).items,
            keys[..count],
            "the list of sessions due within {within:?}"
        );
    }
    Ok(())
}

pub(super) async fn due_pages_across_owners(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let mut keys = Vec::new();
    let names = [("bob", "a"), ("ann", "z"), ("cy", "m"), ("ann", "b"), ("bob", "y"), ("ann", "m")];
    for ((owner, id), n) in names.into_iter().zip(1..) {
        let mut create = draft(owner, id)?;
        create.wake_at = Some(Timestamp::from_millis(n));
        create.header.kind = if n % 2 == 0 { SessionKind::Internal } else { SessionKind::Conversation };
        keys.push(Probe::create(&log, create).await?.key);
        Probe::new(&log, owner, &format!("{id} asleep")).await?;
    }
    for limit in [1, 2, 4, 6, usize::MAX] {
        ensure_eq!(all_due(&log, limit).await?, keys, "the list of due sessions, {limit} at a time");
    }
    Ok(())
}

pub(super) async fn changed_returns_if_already_so(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let probe = Probe::new(&log, "ann", "s").await?;
    probe.apply(probe.commit(0, [])).await?;
    soon("a wait for an earlier revision", log.changed(probe.watch(0))).await??;
    soon("a wait for a later revision", log.changed(probe.watch(2))).await??;
    probe.remove(1).await?;
    soon("a wait for a removed session", log.changed(probe.watch(1))).await??;
    Probe::new(&log, "ann", "s").await?;
    Ok(soon("a wait for a replaced session", log.changed(probe.watch(0))).await??)
}

pub(super) async fn changed_notices_a_commit(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    for commit in [probe.full_commit(0, 1), probe.commit(1, [])] {
        probe.notices(commit.expected.0, async { probe.apply(commit.clone()).await.map(drop) }).await?;
    }
    Ok(())
}

pub(super) async fn changed_notices_a_removal(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    probe.notices(0, probe.remove(0)).await
}

pub(super) async fn changed_does_not_spin(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    probe.apply(probe.commit(0, [])).await?;
    let end = Instant::now() + Duration::from_millis(300);
    for returns in 1.. {
        let Ok(changed) = timeout_at(end, probe.log.changed(probe.watch(1))).await else { break };
        changed?;
        ensure!(returns <= 30, "a wait returned {returns} times in 300 ms, though nothing changed");
    }
    Ok(())
}
