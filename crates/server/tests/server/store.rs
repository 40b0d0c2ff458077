//! A store that is away or damaged.

use std::sync::Arc;

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::log::{Create, Head, SessionLog};
use keelwork_core::{Error, Result, SessionKey, async_trait};
use keelwork_sessions::MemoryLog;
use keelwork_sqlite::{Sqlite, SqliteLog, rusqlite::Connection};
use serde_json::json;
use tokio::sync::watch;

use crate::site::{Site, agent};

#[derive(Clone, Copy)]
enum Condition {
    Working,
    Failing,
    Silent,
}

struct Outage(watch::Receiver<Condition>);

#[async_trait]
impl Intercept for Outage {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        let condition = *self.0.borrow();
        match condition {
            Condition::Working => log.head(session).await,
            Condition::Failing => Err(Error::new("store.failed", "db.internal refused the login")),
            Condition::Silent => std::future::pending().await,
        }
    }
}

#[tokio::test]
async fn readiness_follows_the_store_while_ping_does_not() {
    let (condition, seen) = watch::channel(Condition::Working);
    let log: Arc<dyn SessionLog> = Arc::new(Intercepted::new(Arc::new(MemoryLog::new()), Outage(seen)));
    let site = Site::start(agent(&ScriptedModel::new([])).provide("store", log), |server| server).await;
    for outage in [Condition::Failing, Condition::Silent] {
        condition.send_replace(outage);
        let refusal = site.get("/ready").anonymous().expect(503).await;
        assert_eq!(refusal["error"]["code"], "store.unavailable");
        assert!(!refusal.to_string().contains("db.internal"), "{refusal}");
        site.get("/ping").expect(200).await;
        condition.send_replace(Condition::Working);
        assert_eq!(site.get("/ready").anonymous().expect(200).await["status"], "ok");
    }
}

#[tokio::test]
async fn damaged_session_is_named_by_the_list_and_can_be_removed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sessions.db");
    let site = Site::start(agent(&ScriptedModel::new([Step::text("Hi")])).plugin(Sqlite::at(&path)), |s| s).await;
    site.say("Hello").expect(200).await;
    site.post("/sessions", json!({ "id": "t" })).expect(201).await;
    Connection::open(&path).unwrap().execute("UPDATE keelwork_sessions SET created_at = 1 WHERE id = 's'", []).unwrap();

    let page = site.get("/sessions").expect(200).await;
    assert_eq!((&page["sessions"][0]["id"], &page["damaged"]), (&json!("t"), &json!(["s"])));
    site.get("/sessions/s").refused(500, "store.corrupt").await;
    site.call("DELETE", "/sessions/s").expect(204).await;
    assert_eq!(site.get("/sessions").expect(200).await["damaged"], json!([]));
}

#[tokio::test]
async fn session_can_be_removed_from_a_full_store_and_its_cursors_still_go_stale() {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch("PRAGMA max_page_count = 40").unwrap();
    let log = SqliteLog::from_connection(db).await.unwrap();
    let builder = agent(&ScriptedModel::from_fn(|_| Step::text("Hi"))).plugin(log.clone());
    let site = Site::start(builder, |server| server).await;
    site.say(&"long ".repeat(10_000)).expect(200).await;
    // They sort beside the row that a removal adds, and are of its size.
    for filler in 0.. {
        let key = SessionKey::new("ada", format!("keelwork:removed:{filler:064}")).unwrap();
        if let Err(error) = log.create(Create::internal(key)).await {
            assert_eq!(error.code(), "store.full");
            break;
        }
    }
    site.call("DELETE", "/sessions/s").expect(204).await;
    site.post("/sessions", json!({ "id": "s" })).expect(201).await;
    site.get("/sessions/s/events?after=1").refused(409, "feed.stale_cursor").await;
}
