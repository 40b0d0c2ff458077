//! The stored format, which must stay readable for good.

use std::collections::BTreeMap;

use keelwork_core::log::{Commit, CommitOutcome, Due, Entry, Receipt, Record, SessionKind, SessionLog};
use keelwork_core::{Blob, Incarnation, Revision, Seq, SessionId, Timestamp, TurnNumber, Unique};
use keelwork_sqlite::SqliteLog;

use crate::fixture::{Site, apply, commit, count_notes, create, key, read_all};

#[tokio::test]
async fn database_of_format_1_is_read_and_continued() {
    let site = Site::new();
    site.sql().execute_batch(include_str!("format-1.sql")).unwrap();
    let log = site.open().await;
    let at = Timestamp::from_millis;

    let head = log.head(&key("s")).await.unwrap().unwrap();
    let incarnation = Incarnation(Unique::from_bytes([1; 16]));
    assert_eq!((head.header.incarnation, head.header.kind), (incarnation, SessionKind::Internal));
    assert_eq!(head.header.parent, Some(SessionId::new("p").unwrap()));
    assert_eq!(head.header.labels, BTreeMap::from([("title".into(), "Café".into())]));
    assert_eq!((head.revision, head.last_seq, &*head.state), (Revision(1), Seq(2), &b"{}"[..]));
    assert_eq!((head.created_at, head.updated_at, head.wake_at), (at(1000), at(2000), Some(at(3000))));
    assert_eq!((head.active_at, &head.queue), (at(2000), &Default::default()));
    assert_eq!(log.due(Due::default()).await.unwrap().map(|due| due.session).items, [key("s")]);

    let blob = Blob::new("png");
    let mut image = Entry::new("image", "[1.0]");
    image.turn = Some(TurnNumber(3));
    image.version = 2;
    image.critical = true;
    image.blobs = vec![blob.id()];
    let records = [Record::new(Seq(1), at(500), Entry::new("note", "{ }")), Record::new(Seq(2), at(2000), image)];
    assert_eq!(read_all(&log, "s").await.unwrap(), records);
    assert_eq!(log.blob(&key("s").owner, blob.id()).await.unwrap().as_ref(), Some(blob.bytes()));

    let mut repeat = Commit::new(key("s"), incarnation, Revision(0));
    repeat.id = Unique::from_bytes([2; 16]);
    assert_eq!(log.commit(repeat).await, CommitOutcome::Committed(Receipt::new(Revision(1), Seq(2), at(2000))));
    apply(&log, commit(&head, 1, 1)).await;
}

#[tokio::test]
async fn new_database_has_the_tables_that_migration_gives() {
    let new = Site::new();
    let old = Site::new();
    old.sql().execute_batch(include_str!("format-1.sql")).unwrap();
    let mut shapes = Vec::new();
    for site in [new, old] {
        site.open().await.close().await.unwrap();
        let sql =
            "SELECT group_concat(sql, ';' ORDER BY name), (SELECT * FROM pragma_application_id) FROM sqlite_schema";
        shapes.push(site.sql().query_row(sql, [], |row| <(String, i32)>::try_from(row)).unwrap());
    }
    assert_eq!(shapes[0], shapes[1]);
}

#[tokio::test]
async fn views_show_records_and_heads_as_text() {
    let site = Site::new();
    let log = site.open().await;
    let mut commit = Commit::on(&create(&log, "s").await);
    // Pieces end in the middle of these characters, and the second text is too long for pieces.
    let texts = ["€".repeat(500), "€".repeat(9000)];
    commit.entries = texts.iter().map(|text| Entry::new("note", text.clone())).collect();
    commit.labels = Some([("title".into(), "Café".into())].into());
    apply(&log, commit).await;

    let db = site.sql();
    let select = "SELECT payload FROM keelwork_records
        WHERE session = (SELECT number FROM keelwork_sessions WHERE owner = 'ann' AND id = 's') ORDER BY seq";
    let found: Result<Vec<String>, _> = db.prepare(select).unwrap().query_map([], |row| row.get(0)).unwrap().collect();
    assert!(found.unwrap() == texts);
    let title = "SELECT json_extract(fields, '$.labels.title') FROM keelwork_heads";
    assert_eq!(db.query_row(title, [], |row| row.get(0)), Ok("Café".to_owned()));
}

#[tokio::test]
async fn backup_of_a_live_database_is_a_whole_store() {
    let site = Site::new();
    let backup = Site::new();
    let log = site.open().await;
    let head = create(&log, "s").await;
    apply(&log, commit(&head, 0, 1)).await;
    site.sql().execute("VACUUM INTO ?", [backup.path.to_str()]).unwrap();

    let before = backup.files();
    let looking = SqliteLog::open_existing(&backup.path).await.unwrap().unwrap();
    assert_eq!(count_notes(&looking, "s", 1).await, 1);
    assert!(backup.files() == before, "looking at a backup changed it");

    let restored = backup.open().await;
    apply(&restored, commit(&head, 1, 1)).await;
    assert_eq!(count_notes(&restored, "s", 1).await, 2);
    assert!(backup.names().contains(&"sessions.db-wal".to_owned()));
}
