//! Checks of erasing an owner.

use keelwork_core::log::{Commit, CommitOutcome, List, SessionKind};
use keelwork_core::{Owner, Queue, SessionId};

use super::sessions::is_missing;
use crate::Checked;
use crate::store::Store;
use crate::store::pages::{all_due, all_owners, listed, listed_across};
use crate::store::probe::{Log, Probe, draft};

/// A conversation, its child and an internal session, with all that a commit can store. They share a blob.
async fn furnish(log: &Log, owner: &str) -> Checked<Vec<(Probe, Commit)>> {
    let mut child = draft(owner, "child")?;
    child.header.parent = Some(SessionId::new("s")?);
    let mut internal = draft(owner, "ledger")?;
    internal.header.kind = SessionKind::Internal;
    let mut sessions = Vec::new();
    for create in [draft(owner, "s")?, child, internal] {
        let probe = Probe::create(log, create).await?;
        let commit = probe.full_commit(0, 1);
        probe.apply(commit.clone()).await?;
        sessions.push((probe, commit));
    }
    Ok(sessions)
}

pub(super) async fn erasure_leaves_nothing(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let owner = Owner::new("ann")?;
    let sessions = furnish(&log, "ann").await?;
    // More than a page, or a batch, is likely to hold.
    for n in 0..260 {
        Probe::new(&log, "ann", &format!("s{n}")).await?;
    }
    log.erase_owner(&owner).await?;

    for (probe, _) in &sessions {
        ensure!(log.head(&probe.key).await?.is_none(), "{probe} outlived the erasure");
    }
    for (probe, commit) in &sessions {
        ensure_eq!(probe.blob(&commit.blobs[0]).await?, None, "an erased owner's blob");
        ensure_eq!(log.commit(commit.clone()).await, CommitOutcome::Conflict, "a repeat of an erased owner's commit");
        is_missing(probe, 1).await?;
    }
    let mut list = List::all_owners();
    list.kind = None;
    ensure_eq!(listed_across(&log, list).await?.len(), 0, "the number of sessions after the erasure");
    ensure_eq!(all_owners(&log, 10).await?.len(), 0, "the number of owners after the erasure");
    ensure_eq!(all_due(&log, 10).await?, [], "the list of due sessions after the erasure");
    ensure_eq!(log.queues().await?, [], "the list of queues after the erasure");

    log.erase_owner(&owner).await?;
    Probe::new(&log, "ann", "s").await?.holds(&[]).await?;
    ensure_eq!(listed(&log, List::new(owner).label("n", "1")).await?.len(), 0, "the number found by an erased label");
    Ok(())
}

pub(super) async fn erasure_spares_other_owners(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let others = ["Ann", "an", "ann ", "ann/s", "anna", "bob"];
    let mut kept = Vec::new();
    for owner in others {
        kept.extend(furnish(&log, owner).await?);
    }
    furnish(&log, "ann").await?;
    for erased in ["ann", "%", "nobody"] {
        log.erase_owner(&Owner::new(erased)?).await?;
    }

    ensure_eq!(all_owners(&log, 10).await?, others, "the list of the other owners");
    ensure_eq!(all_due(&log, 100).await?.len(), kept.len(), "the number of the other owners' due sessions");
    let queues: Vec<_> = log.queues().await?.into_iter().map(|head| head.queue).collect();
    ensure_eq!(queues, [Queue::default()], "the list of the other owners' queues");
    let mut list = List::all_owners().label("n", "1");
    list.kind = None;
    ensure_eq!(listed_across(&log, list).await?.len(), kept.len(), "the number of the other owners' labelled sessions");
    for (probe, commit) in kept {
        probe.holds(&[commit]).await?;
    }
    Ok(())
}

pub(super) async fn changed_notices_an_erasure(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    probe.notices(0, async { Ok(probe.log.erase_owner(&probe.key.owner).await?) }).await
}
