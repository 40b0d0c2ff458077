//! Opening and closing: what is created, what is refused, and what is left behind.

use std::fs;

use futures_util::future::join_all;
use keelwork_core::log::{CommitOutcome, Due, Durability, List, SessionLog, Watch};
use keelwork_sqlite::rusqlite::config::DbConfig;
use keelwork_sqlite::{SqliteLog, SqliteOptions, Synchronous};

use crate::fixture::{Site, apply, commit, count_notes, create, key, queue};

#[cfg(unix)]
#[tokio::test]
async fn files_and_new_folders_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let site = Site::new();
    fs::set_permissions(&site.folder, fs::Permissions::from_mode(0o755)).unwrap();
    let log = SqliteLog::open(site.folder.path().join("a/b/s.db")).await.unwrap();
    create(&log, "s").await;
    log.presence().await.unwrap().unwrap();

    let mode = |name: &str| fs::metadata(site.folder.path().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "a", "a/b", "a/b/s.db-presence"].map(mode), [0o755, 0o700, 0o700, 0o700]);
    assert_eq!(["a/b/s.db", "a/b/s.db-wal", "a/b/s.db-shm", "a/b/s.db-presence/0"].map(mode), [0o600; 4]);
}

#[tokio::test]
async fn durability_follows_the_option() {
    let site = Site::new();
    assert_eq!(site.open().await.durability(), Durability::Synced);
    let mut options = SqliteOptions::new(&site.path);
    options.synchronous = Synchronous::Normal;
    assert_eq!(SqliteLog::open_with(options).await.unwrap().durability(), Durability::Buffered);
    assert_eq!(site.sql().pragma_query_value(None, "journal_mode", |row| row.get(0)), Ok("wal".to_owned()));
}

#[tokio::test]
async fn log_of_a_deleted_database_is_not_replayed_onto_a_new_one() {
    let killed = Site::new();
    let site = Site::new();
    let log = killed.open().await;
    create(&log, "old").await;
    fs::copy(killed.path.with_extension("db-wal"), site.path.with_extension("db-wal")).unwrap();

    let log = site.open().await;
    assert!(log.head(&key("old")).await.unwrap().is_none());
    apply(&log, commit(&create(&log, "new").await, 0, 10)).await;
    assert_eq!(site.sql().pragma_query_value(None, "integrity_check", |row| row.get(0)), Ok("ok".to_owned()));
}

#[tokio::test]
async fn handles_that_create_the_file_at_once_share_it() {
    for _ in 0..5 {
        let site = Site::new();
        let logs = join_all((0..6).map(|_| site.open())).await;
        let heads = join_all(logs.iter().map(|log| create(log, "s"))).await;
        assert!(heads.iter().all(|head| head.header == heads[0].header));
        for log in logs {
            log.close().await.unwrap();
        }
        assert_eq!(site.names(), ["sessions.db"]);
    }
}

#[tokio::test]
async fn open_existing_creates_nothing() {
    let site = Site::new();
    assert!(SqliteLog::open_existing(site.folder.path().join("no/such.db")).await.unwrap().is_none());
    assert!(site.names().is_empty());
    fs::write(&site.path, "").unwrap();
    assert!(SqliteLog::open_existing(&site.path).await.unwrap().is_none());
    assert_eq!(site.files(), [("sessions.db".to_owned(), Vec::new())].into());
}

#[tokio::test]
async fn reading_changes_no_byte() {
    let site = Site::new();
    let log = site.open().await;
    let head = create(&log, "s").await;
    apply(&log, commit(&head, 0, 10)).await;
    log.close().await.unwrap();
    let before = site.files();

    let log = SqliteLog::open_existing(&site.path).await.unwrap().unwrap();
    assert_eq!(count_notes(&log, "s", 10).await, 1);
    assert_eq!(log.list(List::new(key("s").owner)).await.unwrap().items.len(), 1);
    log.due(Due::default()).await.unwrap();
    log.changed(Watch::new(key("s"), head.header.incarnation, head.revision)).await.unwrap();
    log.close().await.unwrap();
    assert!(site.files() == before);
}

/// Requires that both ways of opening by path refuse the file and change nothing. Returns the message.
async fn refused(site: &Site, code: &str) -> String {
    // SQLite rebuilds the -shm file on opening. It holds no data.
    let files = || site.files().into_iter().filter(|(name, _)| !name.ends_with("-shm")).collect::<Vec<_>>();
    let names = site.names();
    let before = files();
    let error = SqliteLog::open(&site.path).await.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
    assert_eq!(SqliteLog::open_existing(&site.path).await.unwrap_err(), error);
    assert_eq!(site.names(), names);
    assert!(files() == before);
    assert!(error.message().contains("sessions.db"), "{error}");
    error.message().to_owned()
}

#[tokio::test]
async fn another_programs_database_is_refused_untouched() {
    for setup in ["CREATE TABLE t (x)", "PRAGMA journal_mode = WAL; CREATE TABLE t (x)", "PRAGMA application_id = 7"] {
        let site = Site::new();
        site.sql().execute_batch(setup).unwrap();
        assert!(refused(&site, "store.failed").await.contains("belongs to another program"));
    }
}

#[tokio::test]
async fn newer_format_is_refused_untouched_even_with_a_log_left_over() {
    for left_over in [false, true] {
        let site = Site::new();
        site.open().await.close().await.unwrap();
        let newer = site.sql();
        newer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, left_over).unwrap();
        newer.execute_batch("UPDATE keelwork_format SET version = 99").unwrap();
        drop(newer);
        assert_eq!(site.names().len(), if left_over { 3 } else { 1 });
        assert!(refused(&site, "store.newer_format").await.contains("format 99"));
    }
}

#[tokio::test]
async fn file_that_is_no_database_is_refused_untouched() {
    let site = Site::new();
    fs::write(&site.path, "\u{feff}name;amount\r\nrefund;12\r\n").unwrap();
    assert!(refused(&site, "store.corrupt").await.contains("not a SQLite file"));
}

#[tokio::test]
async fn open_handle_stops_when_another_process_upgrades_the_format() {
    let site = Site::new();
    let log = site.open().await;
    let head = create(&log, "s").await;
    site.sql().execute_batch("UPDATE keelwork_format SET version = version + 1").unwrap();
    assert_eq!(log.head(&key("s")).await.unwrap_err().code(), "store.newer_format");
    let outcome = log.commit(commit(&head, 0, 1)).await;
    assert!(matches!(outcome, CommitOutcome::Failed(error) if error.code() == "store.newer_format"));
}

#[tokio::test]
async fn unusable_paths_say_why() {
    let site = Site::new();
    fs::write(&site.path, "").unwrap();
    let cases = [
        ("".into(), "is empty"),
        (":memory:".into(), "MemoryLog"),
        (site.folder.path().to_owned(), "is not a file"),
        (site.path.join("below.db"), "check the path"),
    ];
    for (path, hint) in cases {
        let error = SqliteLog::open(path).await.unwrap_err();
        assert!(error.code() == "store.failed" && error.message().contains(hint), "{error}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn odd_file_names_are_only_names() {
    let site = Site::new();
    let name = "file:é 'x'?mode=memory#%41";
    let log = SqliteLog::open(site.folder.path().join(name)).await.unwrap();
    assert_eq!(log.durability(), Durability::Synced);
    log.close().await.unwrap();
    assert_eq!(site.names(), [name]);
}

#[tokio::test]
async fn close_finishes_queued_writes_and_then_refuses_clearly() {
    let site = Site::new();
    let log = site.open().await;
    let head = create(&log, "s").await;
    let idle = create(&log, "idle").await;
    let watch = Watch::new(key("idle"), idle.header.incarnation, idle.revision);
    let lock = site.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut writes: Vec<_> = (0..50).map(|revision| log.commit(commit(&head, revision, 10))).collect();
    queue(&mut writes).await;
    drop(writes);

    let (watched, closed, ()) = tokio::join!(biased; log.changed(watch.clone()), log.close(), async { drop(lock) });
    assert_eq!((watched, closed, log.close().await), (Ok(()), Ok(()), Ok(())));
    assert!(log.changed(watch).await.unwrap_err().message().contains("has been closed"));
    assert!(matches!(log.commit(commit(&head, 50, 10)).await, CommitOutcome::Failed(_)));
    assert_eq!(count_notes(&site.open().await, "s", 10).await, 50);
}
