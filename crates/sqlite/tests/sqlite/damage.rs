//! A full disk and a damaged file.

use std::fs;

use futures_util::future::join_all;
use keelwork_core::log::{CommitOutcome, Create, Head, List, RemoveOutcome, SessionLog};
use keelwork_core::{Blob, Error, Result, Timestamp};
use keelwork_sqlite::SqliteLog;

use crate::fixture::{Site, apply, commit, count_notes, create, key, queue, read_all};

async fn with_room_for(site: &Site, pages: u32) -> SqliteLog {
    let db = site.sql();
    db.execute_batch(&format!("PRAGMA journal_mode = WAL; PRAGMA max_page_count = {pages}")).unwrap();
    SqliteLog::from_connection(db).await.unwrap()
}

#[tokio::test]
async fn full_database_fails_clearly_and_loses_nothing() {
    let site = Site::new();
    let log = with_room_for(&site, 40).await;
    let head = create(&log, "s").await;
    let mut acknowledged = 0;
    let (refused, error) = loop {
        let commit = commit(&head, acknowledged, 1000);
        match log.commit(commit.clone()).await {
            CommitOutcome::Committed(_) => acknowledged += 1,
            CommitOutcome::Failed(error) => break (commit, error),
            other => panic!("{other:?}"),
        }
    };
    assert!(error.code() == "store.full" && error.message().contains("make room"), "{error}");
    assert!(acknowledged > 10);
    assert_eq!(count_notes(&log, "s", 1000).await, acknowledged);
    log.close().await.unwrap();

    let log = with_room_for(&site, 1000).await;
    apply(&log, refused).await;
    assert_eq!(count_notes(&log, "s", 1000).await, acknowledged + 1);
}

#[tokio::test]
async fn commit_that_does_not_fit_leaves_the_rest_of_its_group_alone() {
    let site = Site::new();
    let log = with_room_for(&site, 40).await;
    let ids = ["a", "b", "huge", "c"];
    let sizes = [10, 10, 500_000, 10];
    let heads = join_all(ids.map(|id| create(&log, id))).await;
    let lock = site.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut writes: Vec<_> = heads.iter().zip(sizes).map(|(head, size)| log.commit(commit(head, 0, size))).collect();
    queue(&mut writes).await;
    drop(lock);

    for (outcome, id) in join_all(writes).await.into_iter().zip(ids) {
        match (outcome, count_notes(&log, id, 10).await) {
            (CommitOutcome::Failed(error), 0) => assert_eq!((id, error.code()), ("huge", "store.full")),
            (CommitOutcome::Committed(_), 1) => assert_ne!(id, "huge"),
            other => panic!("{id}: {other:?}"),
        }
    }
}

const DAMAGE_STATE: &str = "UPDATE keelwork_pieces SET used = 257 WHERE session = (1 << 32) + 2 AND slot >> 40 & 1";

fn blob() -> Blob {
    Blob::new("the bytes of a blob")
}

/// A closed database with a small session `intact` and a session `s` of several pages.
async fn populated() -> (Site, Head) {
    let site = Site::new();
    let log = site.open().await;
    apply(&log, commit(&create(&log, "intact").await, 0, 3)).await;
    let head = create(&log, "s").await;
    for revision in 0..20 {
        let mut commit = commit(&head, revision, if revision == 10 { 10_000 } else { 600 });
        commit.state = Some("the state document".into());
        commit.entries[0].blobs = vec![blob().id()];
        commit.blobs = vec![blob()];
        apply(&log, commit).await;
    }
    log.close().await.unwrap();
    (site, head)
}

/// All that can be read of `s`, as text.
async fn contents(log: &SqliteLog) -> Result<String> {
    let head = log.head(&key("s")).await?.map(|head| (head.header, head.revision, head.last_seq, head.state));
    Ok(format!("{head:?} {:?} {:?}", read_all(log, "s").await?, log.blob(&key("s").owner, blob().id()).await?))
}

fn assert_corrupt(error: &Error) {
    assert!(error.code() == "store.corrupt" && error.message().contains("restore a backup"), "{error}");
}

#[tokio::test]
async fn overwritten_page_is_reported_or_harmless_but_never_misread() {
    let (site, _) = populated().await;
    let log = site.open().await;
    let bytes = fs::read(&site.path).unwrap();
    let expected = contents(&log).await.unwrap();
    let mut reported = 0;
    for (page, filler) in (0..bytes.len() / 4096).flat_map(|page| [(page, 0), (page, 0xa5)]) {
        let copy = Site::new();
        let mut bytes = bytes.clone();
        bytes[page * 4096..][..4096].fill(filler);
        fs::write(&copy.path, bytes).unwrap();
        match async { contents(&SqliteLog::open(&copy.path).await?).await }.await {
            Ok(found) => assert!(found == expected, "page {page} was misread"),
            Err(error) => {
                assert_corrupt(&error);
                reported += 1;
            }
        }
    }
    assert!(reported >= 20, "only {reported} were reported");
}

#[tokio::test]
async fn truncated_file_is_reported() {
    let (site, _) = populated().await;
    let bytes = fs::read(&site.path).unwrap();
    fs::write(&site.path, &bytes[..bytes.len() - 8192]).unwrap();
    assert_corrupt(&async { contents(&SqliteLog::open(&site.path).await?).await }.await.unwrap_err());
}

#[tokio::test]
async fn flipped_bit_inside_a_value_is_reported_and_spares_other_sessions() {
    let cases =
        [("note 000007", "record 8 of session `s`"), ("state document", "the state of"), ("a blob", "the blob")];
    for (text, part) in cases {
        let (site, _) = populated().await;
        let mut bytes = fs::read(&site.path).unwrap();
        // Free space may hold stale copies, so every copy is changed.
        while let Some(at) = bytes.windows(text.len()).position(|window| window == text.as_bytes()) {
            bytes[at] ^= 1;
        }
        fs::write(&site.path, bytes).unwrap();
        assert_eq!(site.sql().pragma_query_value(None, "integrity_check", |row| row.get(0)), Ok("ok".to_owned()));

        let log = site.open().await;
        let error = contents(&log).await.unwrap_err();
        assert_corrupt(&error);
        assert!(error.message().contains(part), "{error}");
        assert_eq!(count_notes(&log, "intact", 3).await, 1);
    }
}

#[tokio::test]
async fn changed_or_missing_rows_are_reported() {
    let edits = [
        "DELETE FROM keelwork_pieces WHERE slot = (1 << 46) + (5 << 8) + 1",
        "DELETE FROM keelwork_pieces WHERE slot >> 8 = (1 << 38) + 20",
        "UPDATE keelwork_pieces SET used = used - 1",
        "UPDATE keelwork_pieces SET used = -1",
        "UPDATE keelwork_pieces SET used = 9000",
        "DELETE FROM keelwork_commits",
        "UPDATE keelwork_commits SET last_seq = 3",
        "DELETE FROM keelwork_sessions",
        "DELETE FROM keelwork_blobs",
        "UPDATE keelwork_keys_64 SET target = target - 1",
        DAMAGE_STATE,
        "DELETE FROM keelwork_format",
    ];
    let (site, _) = populated().await;
    for edit in edits {
        let copy = Site::new();
        fs::copy(&site.path, &copy.path).unwrap();
        let log = copy.open().await;
        copy.sql().execute_batch(edit).unwrap();
        assert_corrupt(&contents(&log).await.expect_err(edit));
    }
}

#[tokio::test]
async fn commit_to_a_damaged_session_certainly_fails() {
    for edit in [DAMAGE_STATE, "DELETE FROM keelwork_commits WHERE last_seq = 20"] {
        let (site, head) = populated().await;
        site.sql().execute_batch(edit).unwrap();
        let outcome = site.open().await.commit(commit(&head, 19, 1)).await;
        let CommitOutcome::Failed(error) = outcome else { panic!("{edit}: {outcome:?}") };
        assert_corrupt(&error);
    }
}

#[tokio::test]
async fn session_with_a_damaged_head_is_reported_by_the_list_and_can_be_removed() {
    let edits = [
        "UPDATE keelwork_sessions SET created_at = 1 WHERE id = 's'",
        "DELETE FROM keelwork_sessions WHERE id = 's'",
        "UPDATE keelwork_sessions SET incarnation = x'00' WHERE id = 's'",
        DAMAGE_STATE,
        "UPDATE keelwork_commits SET at = 1 WHERE place >> 32 = 2",
        "DELETE FROM keelwork_commits WHERE place >> 32 = 2",
    ];
    let (site, _) = populated().await;
    for edit in edits {
        let copy = Site::new();
        fs::copy(&site.path, &copy.path).unwrap();
        copy.sql().execute_batch(edit).unwrap();
        let log = copy.open().await;
        create(&log, "t").await;

        let mut list = List::new(key("s").owner);
        list.limit = 1;
        let first = log.list(list.clone()).await.unwrap();
        assert!(first.items[0].header.key == key("intact") && first.has_more && first.damaged.is_empty(), "{edit}");
        list.after = Some(key("intact").into());
        let second = log.list(list.clone()).await.unwrap();
        assert!(second.items[0].header.key == key("t") && !second.has_more, "{edit}");
        assert_eq!(second.damaged, [key("s")], "{edit}");

        assert_eq!(log.remove_damaged(&key("intact")).await, Ok(RemoveOutcome::Conflict));
        for _ in 0..2 {
            assert_eq!(log.remove_damaged(&key("s")).await, Ok(RemoveOutcome::Removed), "{edit}");
        }
        assert_eq!(log.list(list).await.unwrap().damaged, []);
        assert_eq!(log.list_all_owners(List::all_owners().recent()).await.unwrap().damaged, []);
        assert_eq!(log.blob(&key("s").owner, blob().id()).await, Ok(None));
        assert_eq!(count_notes(&log, "intact", 3).await, 1);
    }
}

#[tokio::test]
async fn row_with_a_damaged_name_breaks_neither_the_list_nor_the_search_for_due_work() {
    let site = Site::new();
    let log = site.open().await;
    for id in ["broken", "intact"] {
        let mut create = Create::new(key(id).into());
        create.wake_at = Some(Timestamp::from_millis(1));
        log.create(create).await.unwrap();
    }
    log.close().await.unwrap();
    let mut bytes = fs::read(&site.path).unwrap();
    while let Some(at) = bytes.windows(6).position(|window| window == b"broken") {
        bytes[at] = b'\n';
    }
    fs::write(&site.path, bytes).unwrap();

    let log = site.open().await;
    assert_eq!(
        log.list(List::new(key("intact").owner)).await.unwrap().map(|head| head.header.key).items,
        [key("intact")]
    );
    assert_eq!(log.due(Default::default()).await.unwrap().map(|due| due.session).items, [key("intact")]);
}
