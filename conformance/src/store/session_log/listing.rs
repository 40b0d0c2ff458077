//! Checks of paging, and of how names are compared and ordered.

use keelwork_core::log::{List, Read, SessionKind};
use keelwork_core::{Owner, Seq, SessionId, SessionKey, Timestamp};

use crate::Checked;
use crate::store::Store;
use crate::store::pages::{all_due, all_owners, listed, listed_across};
use crate::store::probe::{Probe, draft, note, timeless};

/// Names that a collation, a pattern, a number, a path or an unquoted statement would confuse.
fn odd_names() -> Vec<String> {
    let names = "a|A|a | a|ab|a%|%|a_|*|B|z|é|e\u{301}|É|ß|ss|\u{ff5e}|😀|\
                 '|\"|\\|'; --|a/b|a:b|..|1|01|1.0|10|9|null";
    names.split('|').map(str::to_owned).chain(["x".repeat(255), "x".repeat(256)]).collect()
}

pub(super) async fn read_pages_in_order(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    for revision in 0..3 {
        probe.apply(probe.commit(revision, (1..=4).map(|n| note(4 * revision + n)))).await?;
    }
    let next = Probe::new(&probe.log, "ann", "t").await?;
    next.apply(next.commit(0, [note(99)])).await?;
    for after in (0..=13).chain([1 << 32, u64::MAX]) {
        for limit in [1, 5, usize::MAX] {
            let mut read = Read::new(probe.key.clone(), Seq(after));
            read.limit = limit;
            let page: Vec<_> = probe.log.read(read).await?.into_iter().map(|r| (r.seq.0, r.entry)).collect();
            let all: Vec<_> = (1..=12).filter(|n| *n > after).map(|n| (n, note(n))).take(limit).collect();
            let is_right = all.starts_with(&page) && page.is_empty() == all.is_empty();
            ensure!(is_right, "a read of up to {limit} after {after} of 12 gave {page:?}");
        }
    }
    Ok(())
}

pub(super) async fn list_pages_in_order(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let mut list = List::new(Owner::new("ann")?);
    ensure_eq!(listed(&log, list.clone()).await?.len(), 0, "the number of sessions in an empty store");
    for (id, n) in ["d", "a", "f", "c", "g", "b"].into_iter().zip(0..) {
        let probe = Probe::new(&log, "ann", id).await?;
        probe.apply(probe.full_commit(0, n)).await?;
    }
    for limit in [1, 2, 4, 6, 7, usize::MAX] {
        list.limit = limit;
        ensure_eq!(listed(&log, list.clone()).await?, ["a", "b", "c", "d", "f", "g"], "the list, {limit} at a time");
    }
    for head in log.list(list.clone()).await?.items {
        let stored = Probe::of(&log, &head.header).head().await?;
        ensure_eq!(timeless(head), timeless(stored), "a listed head");
    }
    list.after = Some(SessionKey::new(&list.owner, "e")?.into());
    ensure_eq!(listed(&log, list).await?, ["f", "g"], "the list after an id that no session has");
    Ok(())
}

pub(super) async fn list_filters_by_kind_and_parent(store: &dyn Store) -> Checked {
    use SessionKind::{Conversation, Internal};
    let log = store.open().await?;
    let sessions = [
        ("a", Conversation, None),
        ("b", Internal, None),
        ("c", Conversation, Some("b")),
        ("d", Internal, Some("a")),
        ("e", Conversation, Some("a")),
        ("f", Conversation, Some("e")),
    ];
    for (id, kind, parent) in sessions {
        let mut create = draft("ann", id)?;
        create.header.kind = kind;
        create.header.parent = parent.map(SessionId::new).transpose()?;
        Probe::create(&log, create).await?;
    }
    let cases = [
        (None, None, "abcdef"),
        (Some(Conversation), None, "acef"),
        (Some(Internal), None, "bd"),
        (None, Some("a"), "de"),
        (Some(Conversation), Some("a"), "e"),
        (None, Some("f"), ""),
    ];
    for (kind, parent, expected) in cases {
        let mut list = List::new(Owner::new("ann")?);
        list.kind = kind;
        list.parent = parent.map(SessionId::new).transpose()?;
        list.limit = 1;
        ensure_eq!(listed(&log, list).await?.concat(), expected, "the list of kind {kind:?} and parent {parent:?}");
    }
    Ok(())
}

pub(super) async fn names_are_compared_by_bytes(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let names = odd_names();
    let mut pairs: Vec<_> = names.iter().flat_map(|name| [("ann", &**name), (&**name, "s")]).collect();
    // These collide if owner and id are joined.
    pairs.extend([("p", "q/r"), ("p/q", "r"), ("p", "q:r"), ("p:q", "r"), ("p", "qr"), ("pq", "r")]);
    let mut written = Vec::new();
    for ((owner, id), n) in pairs.into_iter().zip(0..) {
        let probe = Probe::new(&log, owner, id).await?;
        let commit = probe.commit(0, [note(n)]);
        probe.apply(commit.clone()).await?;
        written.push((probe, commit));
    }
    for (probe, commit) in written {
        ensure_eq!(probe.head().await?.header.key, probe.key, "a session's name");
        probe.holds(&[commit]).await?;
    }
    for owner in names {
        ensure_eq!(listed(&log, List::new(Owner::new(&owner)?)).await?, ["s"], "the list of the owner {owner:?}");
    }
    Ok(())
}

pub(super) async fn names_are_ordered_by_bytes(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let mut names = odd_names();
    let mut keys = Vec::new();
    for (owner, id) in names.iter().flat_map(|name| [("ann", &**name), (&**name, "s")]) {
        let mut create = draft(owner, id)?;
        create.wake_at = Some(Timestamp::from_millis(1));
        keys.push(Probe::create(&log, create).await?.key);
    }
    names.sort();
    keys.sort();
    let mut owners: Vec<_> = keys.iter().map(|key| key.owner.to_string()).collect();
    owners.dedup();
    for limit in [3, 100] {
        let mut list = List::new(Owner::new("ann")?);
        list.limit = limit;
        ensure_eq!(listed(&log, list).await?, names, "the list, {limit} at a time");
        ensure_eq!(all_due(&log, limit).await?, keys, "the list of due sessions, {limit} at a time");
        let mut list = List::all_owners();
        list.limit = limit;
        ensure_eq!(listed_across(&log, list).await?, keys, "the list across owners, {limit} at a time");
        ensure_eq!(all_owners(&log, limit).await?, owners, "the list of owners, {limit} at a time");
    }
    Ok(())
}
