//! The migration from format 1, when things go wrong.

use std::{fs, path::Path};

use futures_util::FutureExt;
use keelwork_core::log::{Create, List, Read, RemoveOutcome, SessionLog};
use keelwork_core::{Owner, Seq, SessionKey, label};
use keelwork_sqlite::{SqliteLog, rusqlite::Connection};

use crate::erasure::{mark, marks_in};
use crate::fixture::Site;

/// A copy of the store that release 0.1.0 wrote.
pub(crate) fn released() -> Site {
    let site = Site::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../xtask/reference/fixtures/format-1.db");
    fs::write(&site.path, fs::read(fixture).unwrap()).unwrap();
    site
}

/// Every session as a line of text, without what the time of a migration decides. It finds each in its lists too.
pub(crate) async fn contents(log: &SqliteLog) -> Vec<String> {
    let mut list = List::all_owners();
    list.kind = None;
    let page = log.list_all_owners(list.clone()).await.unwrap();
    assert!(!page.has_more && page.damaged.is_empty());
    assert_eq!(log.list_all_owners(list.recent()).await.unwrap().items.len(), page.items.len());
    let mut lines = Vec::new();
    for head in page.items {
        let header = head.header;
        let records = log.read(Read::new(header.key.clone(), Seq(0))).await.unwrap();
        let mut blobs = Vec::new();
        for id in records.iter().flat_map(|record| &record.entry.blobs) {
            blobs.push(log.blob(&header.key.owner, *id).await.unwrap().unwrap());
        }
        let wake = (head.queue, head.wake_at.is_some());
        let entries: Vec<_> = records.into_iter().map(|record| record.entry).collect();
        // This document holds only the time of the migration.
        let state = Some(head.state).filter(|_| header.key.id.as_str() != "keelwork:costs-from");
        lines.push(format!("{:?}", (header.key, header.kind, header.labels, state, wake, entries, blobs)));
    }
    lines
}

/// What a migration that nothing disturbs gives.
pub(crate) async fn expected() -> Vec<String> {
    let site = released();
    contents(&site.open().await).await
}

/// The format's version, and whether anything is still to be converted.
pub(crate) fn progress(site: &Site) -> (i64, bool) {
    let select = "SELECT * FROM keelwork_format";
    site.sql().query_row(select, [], |row| Ok((row.get(0)?, row.get(1).unwrap_or(false)))).unwrap()
}

/// Opens the store again after an attempt that did not finish, and requires it to be whole.
pub(crate) async fn assert_recovers(site: &Site, expected: &[String], when: &str) {
    let log = site.open().await;
    assert!(contents(&log).await == expected, "the contents differ after {when}");
    log.close().await.unwrap();
    assert_eq!(progress(site), (2, true), "{when}");
    assert_eq!(site.sql().pragma_query_value(None, "integrity_check", |row| row.get(0)), Ok("ok".to_owned()));
}

fn rows(db: &Connection, select: &str) -> Vec<String> {
    db.prepare(select).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[tokio::test]
async fn every_record_is_copied_and_conversations_get_their_labels() {
    // The query that the manual of 0.1.0 gave, for every session at once.
    let records = "SELECT json_array(owner, id, place & 0xffffffff, at, turn, r.kind, CAST(payload AS TEXT))
        FROM keelwork_records r JOIN keelwork_sessions s ON number = place >> 32
        WHERE id NOT LIKE 'keelwork:%' ORDER BY place";
    let site = released();
    let before = rows(&site.sql(), records);
    let log = site.open().await;
    assert!(before.len() > 200 && rows(&site.sql(), records) == before);

    let waiting = List::new(Owner::new("ada").unwrap()).label(label::STATUS, "suspended");
    let waiting = log.list(waiting).await.unwrap().items;
    assert!(waiting.iter().any(|head| head.header.key.id.as_str() == "approval"), "{waiting:?}");
    assert_eq!(progress(&site), (2, true));
}

#[test]
fn migration_needs_no_tokio_runtime() {
    let site = released();
    let mut opening = Box::pin(SqliteLog::open(&site.path));
    while opening.as_mut().now_or_never().map(Result::unwrap).is_none() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!(progress(&site), (2, true));
}

#[tokio::test]
async fn migration_that_runs_out_of_room_at_any_page_leaves_format_1() {
    let site = Site::new();
    site.sql().execute_batch(include_str!("format-1.sql")).unwrap();
    let before = site.files();
    let first: u32 = site.sql().pragma_query_value(None, "page_count", |row| row.get(0)).unwrap();
    for pages in first.. {
        let db = site.sql();
        db.pragma_update(None, "max_page_count", pages).unwrap();
        let Err(error) = SqliteLog::from_connection(db).await else { return assert!(pages > first + 10) };
        assert_eq!(error.code(), "store.full");
        assert!(site.files() == before, "the file changed with room for {pages} pages");
    }
}

#[tokio::test]
async fn migration_whose_commits_fail_from_any_one_on_is_finished_by_the_next_opening() {
    let expected = expected().await;
    for allowed in 0.. {
        let site = released();
        let mut db = site.sql();
        let mut commits = 0;
        let refuse = move || {
            commits += 1;
            commits > allowed
        };
        db.commit_hook(Some(refuse)).unwrap();
        if SqliteLog::from_connection(db).await.is_ok() {
            // The tables, the contents and the note.
            return assert!(allowed >= 3);
        }
        assert_eq!(progress(&site), (if allowed == 0 { 1 } else { 2 }, false));
        assert_recovers(&site, &expected, &format!("{allowed} commits")).await;
    }
}

#[tokio::test]
async fn damaged_row_stays_damaged_and_keeps_no_other_out() {
    let expected = expected().await;
    let edits = [
        ("UPDATE keelwork_sessions SET state = x'00' WHERE number = 4", "inbox"),
        ("UPDATE keelwork_sessions SET wake_at = 1 WHERE number = 4", "inbox"),
        ("UPDATE keelwork_sessions SET incarnation = x'00' WHERE number = 4", "inbox"),
        ("UPDATE keelwork_sessions SET kind = 'other' WHERE number = 4", "inbox"),
        ("UPDATE keelwork_sessions SET metadata = CAST(x'ff' AS TEXT) WHERE number = 4", "inbox"),
        ("UPDATE keelwork_sessions SET id = char(10) WHERE number = 4", "damaged-4"),
        ("UPDATE keelwork_commits SET at = -1 WHERE place >> 32 = 4", "inbox"),
        ("DELETE FROM keelwork_commits WHERE place >> 32 = 4", "inbox"),
    ];
    let others: Vec<_> = expected.into_iter().filter(|line| !line.contains("SessionId(\"inbox\")")).collect();
    for (edit, id) in edits {
        let site = released();
        site.sql().execute_batch(edit).unwrap();
        let log = site.open().await;
        let key = SessionKey::new("ada", id).unwrap();
        assert_eq!(log.head(&key).await.unwrap_err().code(), "store.corrupt", "{edit}");
        assert_eq!(log.list(List::new(key.owner.clone())).await.unwrap().damaged, std::slice::from_ref(&key), "{edit}");
        assert_eq!(log.remove_damaged(&key).await, Ok(RemoveOutcome::Removed));
        assert!(contents(&log).await == others, "{edit}");
    }
}

#[tokio::test]
async fn damaged_record_stays_damaged_and_those_before_it_are_read() {
    for edit in ["UPDATE keelwork_records SET payload = x'7b7d'", "DELETE FROM keelwork_records"] {
        let site = released();
        site.sql().execute_batch(&format!("{edit} WHERE place = (4 << 32) + 3")).unwrap();
        let log = site.open().await;
        let mut read = Read::new(SessionKey::new("ada", "inbox").unwrap(), Seq(0));
        let error = log.read(read.clone()).await.unwrap_err();
        assert!(error.code() == "store.corrupt" && error.message().contains("record 3"), "{error}");
        read.limit = 2;
        assert_eq!(log.read(read).await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn what_release_0_1_deleted_without_zeroing_leaves_the_file() {
    let site = released();
    let insert = "INSERT INTO keelwork_blobs VALUES (99, 'ada', x'00', CAST(? AS BLOB))";
    site.sql().execute(insert, [mark(1).repeat(300_000)]).unwrap();
    site.sql().execute_batch("PRAGMA secure_delete = OFF; DELETE FROM keelwork_blobs WHERE number = 99").unwrap();
    assert_eq!(marks_in(&site), [1].into());
    site.open().await.close().await.unwrap();
    assert_eq!(marks_in(&site), [].into());
}

#[tokio::test]
async fn hosts_tables_and_views_outlive_the_migration() {
    let site = released();
    let setup = "CREATE TABLE own (x); INSERT INTO own (rowid) VALUES (7);
                 CREATE VIEW ids AS SELECT id FROM keelwork_sessions WHERE id LIKE 'new%'";
    site.sql().execute_batch(setup).unwrap();
    let log = SqliteLog::from_connection(site.sql()).await.unwrap();
    log.create(Create::new(SessionKey::new("ada", "new").unwrap().into())).await.unwrap();
    assert_eq!(rows(&site.sql(), "SELECT id || own.rowid FROM ids, own"), ["new7"]);
}

#[tokio::test]
async fn connection_of_format_1_that_is_still_open_sees_the_new_version_and_can_write_nothing() {
    let site = released();
    let old = site.sql();
    // Format 1 asked this in each transaction, and gave `store.newer_format` for any other answer than 1.
    let mut version = old.prepare("SELECT version FROM keelwork_format").unwrap();
    let mut append = old.prepare("INSERT INTO keelwork_records VALUES (1, 1, 1, 'note', 1, 0, x'', x'', 0)").unwrap();
    assert_eq!(version.query_row([], |row| row.get(0)), Ok(1));
    let _log = site.open().await;
    assert_eq!(version.query_row([], |row| row.get(0)), Ok(2));
    append.execute([]).unwrap_err();
}
