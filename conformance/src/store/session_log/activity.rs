//! Checks of a session's last activity, and of the lists that are ordered or cut by it.

use std::time::Duration;

use keelwork_core::log::{CommitOutcome, List, Order, Position};
use keelwork_core::{Owner, SessionKey, Timestamp};

use crate::Checked;
use crate::store::Store;
use crate::store::pages::{listed, listed_across};
use crate::store::probe::{Log, Probe, draft, labels, note, race};

/// Sessions with the label `team`, each created in a later millisecond than the one before.
async fn one_after_another(log: &Log, ids: &[&str]) -> Checked<Vec<Probe>> {
    let mut probes = Vec::new();
    for id in ids {
        let mut create = draft("ann", id)?;
        create.header.labels = labels(&[("team", "x")]);
        let probe = Probe::create(log, create).await?;
        probe.tick().await?;
        probes.push(probe);
    }
    Ok(probes)
}

pub(super) async fn create_keeps_its_dates(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    Probe::new(&log, "ann", "new").await?;
    let dates = (Timestamp::from_millis(1_600_000_000_000), Timestamp::from_millis(1_700_000_000_000));
    let mut create = draft("ann", "old")?;
    create.dates = Some(dates.0..=dates.1);
    for head in [log.create(create.clone()).await?, Probe::of(&log, &create.header).head().await?] {
        ensure_eq!((head.created_at, head.active_at), dates, "an imported session's creation and last activity");
    }
    ensure_eq!(listed(&log, List::new(Owner::new("ann")?).recent()).await?, ["new", "old"], "the recent list");
    Ok(())
}

pub(super) async fn only_an_active_commit_is_activity(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    let created = probe.head().await?.created_at;
    probe.change(|commit| commit.entries.push(note(1))).await?;
    ensure_eq!(probe.head().await?.active_at, created, "the last activity after an ordinary commit");
    probe.change(|commit| commit.labels = Some(labels(&[("a", "1")]))).await?;
    ensure_eq!(probe.head().await?.active_at, created, "the last activity after a change of labels");

    let mut active = probe.commit(2, []);
    active.active = true;
    let receipt = probe.apply(active.clone()).await?;
    ensure_eq!(probe.head().await?.active_at, receipt.at, "the last activity after an active commit");
    probe.tick().await?;
    probe.idle(active, CommitOutcome::Committed(receipt), "a repeat of an active commit").await
}

pub(super) async fn recent_list_follows_activity(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let probes = one_after_another(&log, &["b", "d", "a", "c"]).await?;
    let has_order = async |expected: &str, when: &str| -> Checked {
        for limit in [1, 3, usize::MAX] {
            let mut list = List::new(Owner::new("ann")?).recent();
            list.limit = limit;
            ensure_eq!(listed(&log, list.clone()).await?.concat(), expected, "the recent list {when}");
            let by_label = listed(&log, list.label("team", "x")).await?;
            ensure_eq!(by_label.concat(), expected, "the recent list by a label {when}");
        }
        Ok(())
    };
    has_order("cadb", "of new sessions").await?;
    probes[0].change(|commit| commit.entries.push(note(1))).await?;
    probes[1].change(|commit| commit.labels = Some(labels(&[("team", "x"), ("title", "Tea")]))).await?;
    has_order("cadb", "after commits that are no activity").await?;
    probes[1].change(|commit| commit.active = true).await?;
    has_order("dcab", "after an active commit").await
}

pub(super) async fn recent_list_breaks_ties_by_name(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let head = Probe::new(&log, "bob", "m").await?.head().await?;
    // A real clock may give no two sessions one time, but a cursor can be given any.
    let cursors = [("bob", "n", 1), ("bob", "m", 0), ("bob", "l", 0), ("cy", "a", 1), ("ann", "z", 0)];
    for (owner, id, expected) in cursors {
        let mut list = List::all_owners().recent();
        list.after = Some(Position { at: head.active_at, session: SessionKey::new(owner, id)? });
        let found = listed_across(&log, list).await?.len();
        ensure_eq!(found, expected, "the number of sessions after `{id}` of `{owner}` at the time of `m` of `bob`");
    }
    for (owner, id, expected) in [("bob", "n", 1), ("bob", "m", 0), ("ann", "n", 1), ("cy", "l", 0)] {
        let mut list = List::new(Owner::new("bob")?).recent();
        list.after = Some(Position { at: head.active_at, session: SessionKey::new(owner, id)? });
        let found = listed(&log, list).await?.len();
        ensure_eq!(found, expected, "the number of `bob`'s sessions after `{id}` of `{owner}` at the time of `m`");
    }

    let create = |n: usize| {
        let log = log.clone();
        async move { Ok(Position::from(&log.create(draft(["cy", "ann"][n % 2], &format!("s{}", n * 7 % 30))?).await?)) }
    };
    let mut places = race((0..30).map(create)).await?;
    places.push(Position::from(&head));
    places.sort();
    let expected: Vec<_> = places.into_iter().rev().map(|place| place.session).collect();
    for limit in [1, 4, 100] {
        let mut list = List::all_owners().recent();
        list.limit = limit;
        ensure_eq!(listed_across(&log, list).await?, expected, "the list of sessions made at once, {limit} at a time");
    }
    Ok(())
}

pub(super) async fn list_filters_by_activity(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let probes = one_after_another(&log, &["c", "a", "b", "d"]).await?;
    probes[0].change(|commit| commit.entries.push(note(1))).await?;
    let at = probes[2].head().await?.active_at;
    let just_after = at + Duration::from_millis(1);
    let cases = [
        (Order::Id, at, "`b`'s", "ac"),
        (Order::Id, just_after, "just after `b`'s", "abc"),
        (Order::Recent, at, "`b`'s", "ac"),
        (Order::Recent, just_after, "just after `b`'s", "bac"),
    ];
    for (order, before, what, expected) in cases {
        let mut list = List::new(Owner::new("ann")?);
        list.order = order;
        list.active_before = Some(before);
        list.limit = 1;
        ensure_eq!(listed(&log, list).await?.concat(), expected, "the list by {order:?} of activity before {what}");
    }

    let mut list = List::new(Owner::new("ann")?).recent();
    list.active_before = Some(at);
    list.after = Some(Position::from(&probes[3].head().await?));
    ensure_eq!(listed(&log, list).await?.concat(), "ac", "the list after a cursor that is later than its limit");
    Ok(())
}
