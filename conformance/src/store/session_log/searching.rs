//! Checks of prefixes, of filters together, and of what crosses owners.

use std::cmp::Reverse;

use keelwork_core::log::{AllOwners, List, Order, Owners, Position, SessionKind};
use keelwork_core::{Blob, Owner, SessionId, SessionKey};

use crate::Checked;
use crate::store::Store;
use crate::store::pages::{all_owners, listed, listed_across};
use crate::store::probe::{Probe, draft, labels, naming, numbered, timeless};

pub(super) async fn list_filters_by_prefix(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    // Each trips a pattern, or one way to reckon where a prefix's range ends.
    let mut ids = [
        "A",
        "a",
        "a%",
        "a%b",
        "a\\",
        "a_",
        "aB",
        "ab",
        "abc",
        "a~",
        "aÿ",
        "a\u{d7ff}",
        "a\u{e000}",
        "a\u{ffff}z",
        "a😀",
        "a\u{10ffff}",
        "a\u{10ffff}z",
        "b",
        "\u{10ffff}z",
    ];
    ids.sort_unstable();
    for id in ids {
        Probe::new(&log, "ann", id).await?;
    }
    for prefix in ids.into_iter().chain(["", "%", "abcd", "c", "\u{10ffff}", "a\0"]) {
        let mut list = List::new(Owner::new("ann")?);
        list.prefix = prefix.to_owned();
        list.limit = 2;
        let expected: Vec<_> = ids.into_iter().filter(|id| id.starts_with(prefix)).collect();
        ensure_eq!(listed(&log, list).await?, expected, "the list with the prefix {prefix:?}");
    }
    for (cursor, expected) in [("A", &["ab", "abc"][..]), ("ab", &["abc"]), ("b", &[])] {
        let mut list = List::new(Owner::new("ann")?);
        list.prefix = "ab".to_owned();
        list.after = Some(SessionKey::new("ann", cursor)?.into());
        ensure_eq!(listed(&log, list).await?, expected, "the list with a prefix, after `{cursor}`,");
    }
    Ok(())
}

pub(super) async fn list_crosses_owners_when_asked(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let mut keys = Vec::new();
    for (owner, id) in [("bob", "a"), ("ann", "z"), ("cy", "m"), ("ann", "m"), ("bob", "y"), ("an", "nz")] {
        let probe = Probe::new(&log, owner, id).await?;
        probe.apply(probe.full_commit(0, 1)).await?;
        keys.push(probe.key);
    }
    keys.sort();
    for limit in [1, 2, 6, usize::MAX] {
        let mut list = List::all_owners();
        list.limit = limit;
        ensure_eq!(listed_across(&log, list).await?, keys, "the list across owners, {limit} at a time");
    }
    for head in log.list_all_owners(List::all_owners()).await?.items {
        let stored = Probe::of(&log, &head.header).head().await?;
        ensure_eq!(timeless(head), timeless(stored), "a head listed across owners");
    }
    for other in ["ann", "cy"] {
        let mut list = List::new(Owner::new("bob")?);
        list.after = Some(SessionKey::new(other, "b")?.into());
        ensure_eq!(listed(&log, list).await?, ["y"], "`bob`'s list after a cursor that names `{other}`");
    }
    Ok(())
}

pub(super) async fn filters_apply_together_in_every_list(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let parent = SessionId::new("p")?;
    let mut heads = Vec::new();
    // Each bit of `n` is one trait of a session, and the order of creation is that of none of them.
    for n in (0..32).map(|n| n * 13 % 32) {
        let has = |bit: u32| n >> bit & 1 == 1;
        let mut create = draft(if has(0) { "ann" } else { "bob" }, &format!("{}{n}", if has(1) { "x" } else { "y" }))?;
        create.header.kind = if has(2) { SessionKind::Internal } else { SessionKind::Conversation };
        create.header.parent = has(3).then(|| parent.clone());
        create.header.labels = labels(&[("team", if has(4) { "red" } else { "blue" })]);
        let probe = Probe::create(&log, create).await?;
        probe.tick().await?;
        heads.push(probe.head().await?);
    }
    let lately = heads[24].active_at;

    for kind in [None, Some(SessionKind::Conversation), Some(SessionKind::Internal)] {
        for choices in 0..32 {
            let has = |bit: u32| choices >> bit & 1 == 1;
            let mut list: List<AllOwners> = List::all_owners();
            list.kind = kind;
            list.order = if has(0) { Order::Recent } else { Order::Id };
            list.prefix = if has(1) { "x" } else { "" }.to_owned();
            list.parent = has(2).then(|| parent.clone());
            list.labels.extend(has(3).then(|| ("team".to_owned(), "red".to_owned())));
            list.active_before = has(4).then_some(lately);
            list.limit = 3;

            match list.order {
                Order::Id => heads.sort_by_key(|head| head.header.key.clone()),
                Order::Recent => heads.sort_by_key(|head| Reverse(Position::from(head))),
            }
            let keys: Vec<_> =
                heads.iter().filter(|head| list.matches(head)).map(|head| head.header.key.clone()).collect();
            ensure_eq!(listed_across(&log, list.clone()).await?, keys, "the answer across owners to {list:?}");
            let list = list.with_owner(Owner::new("ann")?);
            let ids: Vec<_> = keys.iter().filter(|key| key.owner == list.owner).map(|key| key.id.as_str()).collect();
            ensure_eq!(listed(&log, list.clone()).await?, ids, "the answer for one owner to {list:?}");
        }
    }
    Ok(())
}

pub(super) async fn owners_are_those_with_a_session(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    ensure_eq!(all_owners(&log, 10).await?.len(), 0, "the number of owners in an empty store");
    let first = Probe::new(&log, "cy", "a").await?;
    let second = Probe::new(&log, "cy", "b").await?;
    Probe::new(&log, "ann", "a").await?;
    let mut internal = draft("bob", "a")?;
    internal.header.kind = SessionKind::Internal;
    Probe::create(&log, internal).await?;
    let mut refused = draft("dee", "a")?;
    refused.records = numbered([naming(&[&Blob::new("missing")])]);
    ensure!(log.create(refused).await.is_err(), "a create with a missing blob succeeded");

    for limit in [usize::MAX, 3, 2, 1] {
        ensure_eq!(all_owners(&log, limit).await?, ["ann", "bob", "cy"], "the list of owners, {limit} at a time");
    }
    let mut owners = Owners::default();
    owners.after = Some(Owner::new("bz")?);
    ensure_eq!(log.owners(owners).await?.items, [Owner::new("cy")?], "the list after a name that no owner has");

    first.remove(0).await?;
    ensure_eq!(all_owners(&log, 10).await?, ["ann", "bob", "cy"], "the list of owners, with a session of `cy` left,");
    second.remove(0).await?;
    ensure_eq!(all_owners(&log, 10).await?, ["ann", "bob"], "the list of owners, with no session of `cy` left,");
    Ok(())
}
