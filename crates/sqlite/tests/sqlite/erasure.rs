//! What is left in the files after a removal.

use std::time::Duration;

use keelwork_core::log::{Commit, Entry, Remove, RemoveOutcome, SessionLog};
use keelwork_core::{Blob, Digest, Revision};
use keelwork_sqlite::SqliteLog;

use crate::fixture::{Site, apply, create, key, read_all};

fn mark(session: usize) -> String {
    format!("<secret {session:02}>")
}

/// The files that hold any text of this session.
fn holders(site: &Site, session: usize) -> Vec<String> {
    let files = site.files().into_iter();
    files.filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(&mark(session))).map(|(name, _)| name).collect()
}

/// Writes to the sessions in a shuffled order, so that SQLite moves their rows about.
async fn interleave(log: &SqliteLog, sessions: usize, commits: u32) {
    let mut heads = Vec::new();
    for session in 0..sessions {
        heads.push(create(log, &session.to_string()).await);
    }
    for round in 0..commits {
        let [pick, size, ..] = Digest::of(&round.to_be_bytes()).to_bytes().map(usize::from);
        let head = &mut heads[pick % sessions];
        let text = mark(pick % sessions).repeat([3, 6, 12, 25, 60, 160, 500][size % 7]);
        let mut commit = Commit::on(head);
        commit.entries.push(Entry::new("note", text.clone()));
        commit.state = Some(mark(pick % sessions).into());
        if round % 10 == 0 {
            commit.blobs.push(Blob::new(text));
            commit.entries[0].blobs.push(commit.blobs[0].id());
        }
        apply(log, commit).await;
        head.revision = Revision(head.revision.0 + 1);
    }
}

async fn remove(log: &SqliteLog, session: usize) {
    let head = log.head(&key(&session.to_string())).await.unwrap().unwrap();
    let removal = Remove::new(head.header.key, head.header.incarnation, head.revision);
    assert_eq!(log.remove(removal).await, Ok(RemoveOutcome::Removed));
}

#[tokio::test]
async fn removed_text_and_blobs_are_in_no_file_while_the_database_is_open() {
    let site = Site::new();
    let log = site.open().await;
    let other = site.open().await;
    interleave(&log, 30, 900).await;
    let kept = read_all(&other, "29").await.unwrap();
    for session in 0..29 {
        remove(&log, session).await;
        assert_eq!(holders(&site, session), [""; 0], "session {session}");
    }
    assert_eq!(holders(&site, 29), ["sessions.db"]);
    assert_eq!(read_all(&other, "29").await.unwrap(), kept);
}

#[tokio::test]
async fn removed_text_leaves_the_log_once_a_reader_that_needs_it_has_finished() {
    let site = Site::new();
    let log = site.open().await;
    interleave(&log, 2, 20).await;
    let backup = site.sql();
    backup.execute_batch("BEGIN; SELECT count(*) FROM keelwork_records").unwrap();
    remove(&log, 0).await;
    assert!(!holders(&site, 0).is_empty());

    backup.execute_batch("COMMIT").unwrap();
    let erased = async {
        while !holders(&site, 0).is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), erased).await.expect("the log is emptied");
}

#[tokio::test]
async fn removed_rows_are_zeroed_in_a_hosts_database_and_its_row_ids_stay() {
    let site = Site::new();
    let db = site.sql();
    db.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE own (x); INSERT INTO own (rowid) VALUES (7)").unwrap();
    let log = SqliteLog::from_connection(db).await.unwrap();
    interleave(&log, 1, 20).await;
    remove(&log, 0).await;
    assert_eq!(holders(&site, 0), [""; 0]);
    assert_eq!(site.sql().query_row("SELECT rowid FROM own", [], |row| row.get(0)), Ok(7));
}
