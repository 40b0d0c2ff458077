//! Checks of labels, and of the lists that find sessions by them.

use keelwork_core::log::{CommitOutcome, List};
use keelwork_core::{Digest, Owner, Timestamp};

use crate::Checked;
use crate::store::Store;
use crate::store::pages::listed;
use crate::store::probe::{Log, Probe, draft, labels};

async fn labelled(log: &Log, id: &str, pairs: &[(&str, &str)]) -> Checked<Probe> {
    let mut create = draft("ann", id)?;
    create.header.labels = labels(pairs);
    Probe::create(log, create).await
}

/// The ids of the sessions with all of `pairs`, end to end.
async fn found_by(log: &Log, pairs: &[(&str, &str)]) -> Checked<String> {
    let mut list = List::new(Owner::new("ann")?);
    list.limit = 1;
    let list = pairs.iter().fold(list, |list, &(name, value)| list.label(name, value));
    Ok(listed(log, list).await?.concat())
}

pub(super) async fn labels_last_until_replaced(store: &dyn Store) -> Checked {
    let probe = labelled(&store.open().await?, "s", &[("a", "1"), ("b", "2")]).await?;
    let steps = [
        ("a commit that sets none", None, labels(&[("a", "1"), ("b", "2")])),
        ("a commit that sets others", Some(labels(&[("b", "3"), ("c", "")])), labels(&[("b", "3"), ("c", "")])),
        ("a commit that sets an empty map", Some(labels(&[])), labels(&[])),
    ];
    for (what, set, expected) in steps {
        probe.change(|commit| commit.labels = set).await?;
        ensure_eq!(probe.head().await?.header.labels, expected, "the map of labels after {what}");
    }
    Ok(())
}

pub(super) async fn list_filters_by_labels(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    labelled(&log, "a", &[("colour", "red")]).await?;
    labelled(&log, "b", &[("colour", "red"), ("size", "big")]).await?;
    labelled(&log, "c", &[]).await?;
    labelled(&log, "d", &[("colour", "blue"), ("size", "big")]).await?;
    labelled(&log, "e", &[("colour", "red"), ("size", "small")]).await?;
    labelled(&log, "f", &[("colour", "red"), ("shape", "round"), ("size", "big")]).await?;
    let cases: [(&[_], _); 8] = [
        (&[("colour", "red")], "abef"),
        (&[("colour", "green")], ""),
        (&[("size", "red")], ""),
        (&[("colour", "red"), ("size", "big")], "bf"),
        (&[("size", "big"), ("colour", "red")], "bf"),
        (&[("size", "big"), ("colour", "red"), ("shape", "round")], "f"),
        (&[("size", "big"), ("size", "big")], "bdf"),
        (&[("size", "big"), ("size", "small")], ""),
    ];
    for (pairs, expected) in cases {
        ensure_eq!(found_by(&log, pairs).await?, expected, "the list by {} labels, {pairs:?},", pairs.len());
    }
    Ok(())
}

pub(super) async fn any_label_is_found_by_its_bytes(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    // Too long for a key of an index, even if it is compressed.
    let long: String = (0..300_u32).map(|n| Digest::of(&n.to_be_bytes()).to_string()).collect();
    let longer = format!("{long}0");
    // Neighbours collide if name and value are joined, folded, cut short, or taken for a pattern, a number or JSON.
    let pairs = [
        ("a", "bc"),
        ("ab", "c"),
        ("a", "b=c"),
        ("a=b", "c"),
        ("a", "b\0c"),
        ("a\0b", "c"),
        ("a", "b"),
        ("a", "B"),
        ("a", "%"),
        ("a", ""),
        ("", "a"),
        ("", ""),
        ("a", "1"),
        ("a", "1.0"),
        ("a", "é"),
        ("a", "e\u{301}"),
        ("x", r#"y","a":"b"#),
        (r#"x":"y","a"#, "b"),
        ("a\\", "\\u0000\\"),
        ("a", &long),
        ("a", &longer),
        (&long, "a"),
    ];
    for (pair, n) in pairs.into_iter().zip(10..) {
        labelled(&log, &format!("created {n}"), &[pair, ("z", "last")]).await?;
        let probe = labelled(&log, &format!("set {n}"), &[]).await?;
        probe.change(|commit| commit.labels = Some(labels(&[pair]))).await?;
        ensure!(probe.head().await?.header.labels == labels(&[pair]), "label {n} is not kept as it was given");
    }
    for ((name, value), n) in pairs.into_iter().zip(10..) {
        let found = found_by(&log, &[(name, value)]).await?;
        ensure_eq!(found, format!("created {n}set {n}"), "the list by the label `{name:.20}`, `{value:.20}`");
    }
    Ok(())
}

pub(super) async fn lists_follow_the_labels(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let probe = labelled(&log, "s", &[("status", "open"), ("team", "x")]).await?;
    let has_status = async |expected: &[&str], when: &str| -> Checked {
        let mut found = Vec::new();
        for status in ["open", "closed"] {
            if !found_by(&log, &[("status", status)]).await?.is_empty() {
                found.push(status);
            }
        }
        ensure_eq!(found, expected, "the set of values that find the session {when}");
        Ok(())
    };
    has_status(&["open"], "at first").await?;

    let mut late = probe.commit(0, []);
    late.labels = Some(labels(&[("status", "closed")]));
    late.deadline = Some(Timestamp::from_millis(1));
    probe.idle(late, CommitOutcome::Expired, "a late commit").await?;
    has_status(&["open"], "after a refused commit").await?;

    probe.change(|commit| commit.labels = Some(labels(&[("status", "closed"), ("team", "x")]))).await?;
    has_status(&["closed"], "after its label has changed").await?;
    ensure_eq!(found_by(&log, &[("team", "x")]).await?, "s", "the list by a label that stayed");

    probe.remove(1).await?;
    labelled(&log, "s", &[]).await?;
    has_status(&[], "that took a removed one's name").await
}
