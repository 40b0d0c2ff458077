//! Connections that a host has opened.

use keelwork_core::log::{Durability, SessionLog};
use keelwork_sqlite::{SqliteLog, rusqlite::Connection};

use crate::fixture::{Site, apply, commit, count_notes, create};

async fn adopt(db: Connection, setup: &str) -> keelwork_core::Result<SqliteLog> {
    db.execute_batch(setup).unwrap();
    SqliteLog::from_connection(db).await
}

#[tokio::test]
async fn durability_is_what_the_hosts_settings_give() {
    let cases = [
        ("WAL", "FULL", Durability::Synced),
        ("WAL", "NORMAL", Durability::Buffered),
        ("WAL", "OFF", Durability::Buffered),
        ("DELETE", "FULL", Durability::Buffered),
        ("DELETE", "EXTRA", Durability::Synced),
        ("TRUNCATE", "FULL", Durability::Synced),
    ];
    for (journal, synchronous, expected) in cases {
        let site = Site::new();
        let setup = format!("PRAGMA journal_mode={journal}; PRAGMA synchronous={synchronous}; PRAGMA fullfsync=ON");
        assert_eq!(adopt(site.sql(), &setup).await.unwrap().durability(), expected, "{setup}");
    }
    for name in [":memory:", "", "file:/keelwork-test?vfs=memdb"] {
        let log = adopt(Connection::open(name).unwrap(), "").await.unwrap();
        assert_eq!((log.durability(), log.presence().await), (Durability::Volatile, Ok(None)), "{name}");
    }
}

#[tokio::test]
async fn connection_that_cannot_keep_the_promises_is_refused() {
    let cases = [
        ("PRAGMA journal_mode = OFF", "not atomic"),
        ("PRAGMA journal_mode = MEMORY", "not atomic"),
        ("PRAGMA encoding = 'UTF-16'", "UTF-16"),
        ("BEGIN", "inside a transaction"),
    ];
    for (setup, hint) in cases {
        let error = adopt(Site::new().sql(), setup).await.unwrap_err();
        assert!(error.code() == "store.failed" && error.message().contains(hint), "{error}");
    }
}

#[tokio::test]
async fn hosts_tables_and_settings_are_left_alone() {
    let site = Site::new();
    let setup = "PRAGMA application_id = 7; PRAGMA user_version = 42; CREATE TABLE sessions AS SELECT 'mine' AS x";
    let log = adopt(site.sql(), setup).await.unwrap();
    apply(&log, commit(&create(&log, "s").await, 0, 5)).await;
    log.close().await.unwrap();

    // Once it holds a store, it can be opened by path too.
    let log = site.open().await;
    assert_eq!((count_notes(&log, "s", 5).await, log.durability()), (1, Durability::Synced));
    let facts = "SELECT * FROM pragma_application_id, pragma_user_version, pragma_journal_mode, sessions";
    let facts = site.sql().query_row(facts, [], |row| row.try_into());
    assert_eq!(facts, Ok((7, 42, "delete".to_owned(), "mine".to_owned())));
}

#[tokio::test]
async fn newer_format_is_refused_on_a_hosts_connection() {
    let site = Site::new();
    site.open().await.close().await.unwrap();
    let error = adopt(site.sql(), "UPDATE keelwork_format SET version = 99").await.unwrap_err();
    assert_eq!(error.code(), "store.newer_format");
}
