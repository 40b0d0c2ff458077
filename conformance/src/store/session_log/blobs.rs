//! Checks of how long blobs live, and for whom.

use keelwork_core::log::{Commit, CommitOutcome, blob_missing};
use keelwork_core::{Blob, Timestamp};

use crate::Checked;
use crate::store::Store;
use crate::store::probe::{Probe, committed, draft, naming, note, numbered, race};

/// A commit that names `blob` and brings its bytes.
fn supplying(probe: &Probe, expected: u64, blob: &Blob) -> Commit {
    let mut commit = probe.commit(expected, [naming(&[blob])]);
    commit.blobs.push(blob.clone());
    commit
}

async fn is_kept(probe: &Probe, blob: &Blob, kept: bool, when: &str) -> Checked {
    ensure_eq!(probe.blob(blob).await?.as_ref(), kept.then(|| blob.bytes()), "the blob {when}");
    Ok(())
}

pub(super) async fn blobs_are_kept(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let binary = Blob::new((0..=255).collect::<Vec<u8>>());
    let empty = Blob::new("");
    let mut create = draft("ann", "s")?;
    create.records = numbered([naming(&[&binary])]);
    create.blobs = vec![binary.clone(), binary.clone()];
    let probe = Probe::create(&log, create).await?;
    is_kept(&probe, &binary, true, "that came with a create").await?;
    is_kept(&probe, &empty, false, "that was never stored").await?;
    probe.apply(supplying(&probe, 0, &empty)).await?;
    is_kept(&probe, &empty, true, "of no bytes").await?;

    probe.apply(probe.commit(1, [naming(&[&binary, &empty])])).await?;
    let mut fork = draft("ann", "fork")?;
    fork.records = numbered([naming(&[&binary, &empty])]);
    Probe::create(&log, fork).await.map(drop)
}

pub(super) async fn missing_blob_fails_the_write(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let probe = Probe::new(&log, "ann", "s").await?;
    let present = Blob::new("present");
    let missing = Blob::new("missing");
    let mut commit = supplying(&probe, 0, &present);
    commit.entries.push(naming(&[&missing]));
    commit.state = Some(note(1).payload);
    probe.idle(commit.clone(), CommitOutcome::Failed(blob_missing(missing.id())), "naming a missing blob").await?;

    let mut create = draft("ann", "fork")?;
    create.records = numbered(commit.entries.clone());
    create.blobs = commit.blobs.clone();
    ensure_eq!(log.create(create.clone()).await, Err(blob_missing(missing.id())), "a create with a missing blob");
    ensure_eq!(log.head(&create.header.key).await?, None, "the head after a failed create");
    is_kept(&probe, &present, false, "that came with failed writes").await?;

    commit.blobs.push(missing);
    probe.apply(commit.clone()).await?;
    probe.holds(&[commit]).await
}

pub(super) async fn unreferenced_blob_is_not_kept(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let blob = Blob::new("spare");
    let mut create = draft("ann", "s")?;
    create.blobs.push(blob.clone());
    let probe = Probe::create(&log, create.clone()).await?;
    let mut commit = probe.commit(0, [note(1)]);
    commit.blobs.push(blob.clone());
    probe.apply(commit).await?;
    is_kept(&probe, &blob, false, "that no entry names").await?;

    create.records = numbered([naming(&[&blob])]);
    log.create(create).await?;
    is_kept(&probe, &blob, false, "of a create whose name was taken").await?;
    probe.idle(supplying(&probe, 0, &blob), CommitOutcome::Conflict, "a stale commit").await?;
    let mut late = supplying(&probe, 1, &blob);
    late.deadline = Some(Timestamp::from_millis(1));
    probe.idle(late, CommitOutcome::Expired, "a late commit").await?;
    is_kept(&probe, &blob, false, "of refused commits").await
}

pub(super) async fn blob_dies_with_its_last_reference(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let shared = Blob::new("shared");
    let own = Blob::new("own");
    let first = Probe::new(&log, "ann", "first").await?;
    let second = Probe::new(&log, "ann", "second").await?;
    // Neither naming it twice nor repeating a commit may upset a count.
    let commit = supplying(&first, 0, &shared);
    for commit in [commit.clone(), commit, supplying(&first, 1, &shared), supplying(&first, 2, &own)] {
        first.apply(commit).await?;
    }
    second.apply(second.commit(0, [naming(&[&shared, &shared])])).await?;
    let mut fork = draft("ann", "fork")?;
    fork.records = numbered([naming(&[&shared])]);
    let fork = Probe::create(&log, fork).await?;

    first.remove(3).await?;
    first.remove(3).await?;
    is_kept(&first, &own, false, "whose only session is removed").await?;
    second.remove(1).await?;
    is_kept(&first, &shared, true, "that a fork still names").await?;
    fork.remove(0).await?;
    is_kept(&first, &shared, false, "whose last session is removed").await
}

pub(super) async fn blobs_belong_to_one_owner(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let blob = Blob::new("private");
    let anns = Probe::new(&log, "ann", "s").await?;
    let bobs = Probe::new(&log, "bob", "s").await?;
    anns.apply(supplying(&anns, 0, &blob)).await?;
    is_kept(&bobs, &blob, false, "of another owner").await?;
    let guess = bobs.commit(0, [naming(&[&blob])]);
    bobs.idle(guess, CommitOutcome::Failed(blob_missing(blob.id())), "naming another owner's blob").await?;

    bobs.apply(supplying(&bobs, 0, &blob)).await?;
    anns.remove(1).await?;
    is_kept(&anns, &blob, false, "that only another owner still has").await?;
    is_kept(&bobs, &blob, true, "whose twin another owner removed").await
}

pub(super) async fn reference_never_dangles(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    for round in 0..20 {
        let blob = Blob::new(format!("blob {round}"));
        let last = Probe::new(&log, "ann", "last").await?;
        last.apply(supplying(&last, 0, &blob)).await?;
        let next = Probe::new(&log, "ann", &format!("next {round}")).await?;
        let commit = next.commit(0, [naming(&[&blob])]);

        let removal = race([async move { last.remove(1).await }]);
        if round % 2 == 0 {
            tokio::task::yield_now().await;
        }
        let outcome = log.commit(commit).await;
        removal.await?;
        let applied = outcome != CommitOutcome::Failed(blob_missing(blob.id()));
        is_kept(&next, &blob, applied, &format!("after a commit that ended as {outcome:?}")).await?;
        if applied {
            committed(outcome)?;
        }
    }
    Ok(())
}
