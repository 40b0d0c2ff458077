//! A file of format 1.

use example_redb_store::RedbLog;
use keelwork_core::log::{Due, List, SessionLog};
use keelwork_core::{Owner, Revision, Timestamp, Unique, label, serde_json::json};
use redb::{Database, TableDefinition};

type Row<'a> = (&'a str, &'a [u8]);

#[tokio::test]
async fn file_of_format_1_is_indexed_and_converted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sessions.redb");
    let [created, updated, wake] = [1000, 2000, 3000].map(Timestamp::from_millis);
    let head = json!({
        "incarnation": Unique::random(), "kind": "conversation", "parent": null, "metadata": {"topic": "tea"},
        "revision": Revision(1), "last_seq": 1, "wake_at": wake, "created_at": created, "updated_at": updated,
    });
    let record = json!({"at": updated, "turn": 1, "kind": "turn.started", "version": 1, "critical": true, "blobs": []});
    {
        let db = Database::create(&path).unwrap();
        let write = db.begin_write().unwrap();
        write.open_table(TableDefinition::<(), u32>::new("format")).unwrap().insert((), 1).unwrap();
        let heads = TableDefinition::<(&str, &str), Row>::new("heads");
        write.open_table(heads).unwrap().insert(("ann", "s"), (head.to_string().as_str(), &b""[..])).unwrap();
        let records = TableDefinition::<(&str, &str, u64), Row>::new("records");
        let payload = &br#"{"key":null,"origin":"user","principal":{"id":"ann","role":"owner"},"grants":[]}"#[..];
        write.open_table(records).unwrap().insert(("ann", "s", 1), (record.to_string().as_str(), payload)).unwrap();
        write.commit().unwrap();
    }

    let log = RedbLog::open(&path).await.unwrap();
    let list = List::new(Owner::new("ann").unwrap()).label("topic", "tea").label(label::STATUS, label::RUNNING);
    let [head] = &log.list(list.recent()).await.unwrap().items[..] else { panic!("the session is found") };
    assert_eq!(head.active_at, updated);
    assert_eq!(log.due(Due::default()).await.unwrap().map(|due| due.at).items, [wake]);
}
