//! Finding and labelling sessions, and what it costs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::log::{Read, Record, SessionLog};
use keelwork_core::{Result, async_trait};
use keelwork_server::{Action, Caller};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

use crate::site::{Site, agent, mail};

fn ids(page: &Value) -> Vec<&str> {
    page["sessions"].as_array().unwrap().iter().map(|session| session["id"].as_str().unwrap()).collect()
}

async fn patch(site: &Site, id: &str, body: Value, status: u16) -> Value {
    site.call("PATCH", &format!("/sessions/{id}")).body(body.to_string()).expect(status).await
}

#[tokio::test]
async fn sessions_are_found_by_recency_status_and_label() {
    let log = MemoryLog::new();
    let model = ScriptedModel::new([Step::text("Hi"), Step::call("pay", json!({}))]);
    let site = Site::start(agent(&model).plugin(log.clone()), |server| server).await;
    site.agent.session("bob", "bobs").await.unwrap();
    for id in ["z", "a"] {
        log.advance(std::time::Duration::from_secs(1));
        site.post("/sessions", json!({ "id": id })).expect(201).await;
        site.post(&format!("/sessions/{id}/turns"), json!({ "text": "Go" })).expect(200).await;
    }
    patch(&site, "s", json!({ "title": "Refund", "labels": { "url": "https://x", "team": "red" } }), 200).await;

    assert_eq!(ids(&site.get("/sessions").expect(200).await), ["a", "s", "z"]);
    let first = site.get("/sessions?order=recent&limit=2").expect(200).await;
    assert_eq!((ids(&first), &first["has_more"]), (vec!["a", "z"], &json!(true)));
    let rest = format!("/sessions?order=recent&after={}", first["cursor"].as_str().unwrap());
    let rest = site.get(&rest).expect(200).await;
    assert_eq!(ids(&rest), ["s"]);
    assert_eq!((&rest["sessions"][0]["title"], &rest["sessions"][0]["status"]), (&json!("Refund"), &Value::Null));
    assert_eq!((&first["sessions"][0]["status"], &first["sessions"][0]["labels"]), (&json!("suspended"), &json!({})));

    assert_eq!(ids(&site.get("/sessions?status=completed").expect(200).await), ["z"]);
    assert_eq!(ids(&site.get("/sessions?label=url:https://x").expect(200).await), ["s"]);
    assert_eq!(ids(&site.get("/sessions?label=team:red&status=completed").expect(200).await), [""; 0]);
    for query in ["order=oldest", "status=done", "label=team", "order=recent&after=s"] {
        site.get(&format!("/sessions?{query}")).expect(400).await;
    }
}

#[tokio::test]
async fn patch_changes_only_what_it_names_and_only_what_the_host_allows() {
    let hook = |_: &Caller, action: &Action| action.label.as_deref() != Some("plan");
    let site = Site::start(agent(&ScriptedModel::new([])), |server| server.authorize(hook)).await;
    patch(&site, "s", json!({ "title": "Refund", "labels": { "a": "1", "b": "2" } }), 200).await;
    let changed = patch(&site, "s", json!({ "labels": { "a": null, "c": "3" } }), 200).await;
    assert_eq!((&changed["title"], &changed["labels"]), (&json!("Refund"), &json!({ "b": "2", "c": "3" })));

    patch(&site, "s", json!({ "title": "No", "labels": { "keelwork.status": "failed" } }), 400).await;
    patch(&site, "s", json!({ "title": "No", "labels": { "plan": "gold" } }), 403).await;
    patch(&site, "s", json!({ "labels": { "plan": null } }), 403).await;
    patch(&site, "s", json!({ "status": "failed" }), 400).await;
    assert_eq!(site.get("/sessions/s").expect(200).await["title"], "Refund");
    assert_eq!(patch(&site, "s", json!({ "title": null }), 200).await["title"], Value::Null);

    let bobs = site.agent.session("bob", "bobs").await.unwrap();
    patch(&site, "bobs", json!({ "title": "Mine" }), 404).await;
    assert_eq!(bobs.summary().await.unwrap().title, None);
}

fn mail_then_pay() -> ScriptedModel {
    ScriptedModel::by_history([Step::call("mail", json!({})), Step::call("pay", json!({ "iban": "DE89" }))])
}

#[tokio::test]
async fn pending_is_the_callers_own_and_is_paged() {
    let site = Site::start(agent(&mail_then_pay()).tool(mail()), |server| server).await;
    for (owner, id) in [("ada", "s"), ("ada", "t"), ("bob", "bobs")] {
        site.agent.session(owner, id).await.unwrap().turn("Go").await.unwrap();
    }
    let kinds = |page: &Value| -> Vec<Value> {
        page["pending"].as_array().unwrap().iter().map(|item| json!([item["session"], item["kind"]])).collect()
    };
    let first = site.get("/pending?limit=1").expect(200).await;
    assert_eq!(kinds(&first), [json!(["s", "approval"]), json!(["s", "unknown"])]);
    assert_eq!((&first["pending"][0]["arguments"]["iban"], &first["has_more"]), (&json!("DE89"), &json!(true)));
    let rest = site.get(&format!("/pending?after={}", first["cursor"].as_str().unwrap())).expect(200).await;
    assert_eq!(kinds(&rest), [json!(["t", "approval"]), json!(["t", "unknown"])]);
    assert_eq!(rest["has_more"], false);
}

#[tokio::test]
async fn pending_quotes_nothing_that_a_projection_may_hide() {
    let site = Site::start(agent(&mail_then_pay()).tool(mail()), |server| server.projection(|_, _| None)).await;
    let approval = site.say("Go").expect(200).await["approvals"][0].clone();
    let page = site.get("/pending").expect(200).await;
    assert_eq!(page["pending"][0]["approval"], approval);
    assert!(!page.to_string().contains("DE89"), "{page}");
}

struct CountRecords(Arc<AtomicUsize>);

#[async_trait]
impl Intercept for CountRecords {
    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        log.read(read).await.inspect(|records| _ = self.0.fetch_add(records.len(), Ordering::Relaxed))
    }
}

#[tokio::test]
async fn turns_and_the_consoles_routes_read_no_earlier_record() {
    let read = Arc::new(AtomicUsize::new(0));
    let log: Arc<dyn SessionLog> = Arc::new(Intercepted::new(Arc::new(MemoryLog::new()), CountRecords(read.clone())));
    let model = ScriptedModel::from_fn(|_| Step::text("Hi"));
    let site = Site::start(agent(&model).provide("store", log), |server| server).await;
    for turn in 0..20 {
        site.say("Hello").expect(200).await;
        site.say("Hello").header("idempotency-key", &format!("k{turn}")).stream().await.until("result").await;
        let message = json!({ "id": format!("m{turn}"), "role": "user", "content": "Hello" });
        let earlier = json!({ "id": format!("k{turn}"), "role": "user", "content": "Hello" });
        let run = json!({ "threadId": "s", "runId": "r", "messages": [earlier, message] });
        site.post("/agui", run).stream().await.until("RUN_FINISHED").await;
        let message =
            json!({ "id": format!("u{turn}"), "role": "user", "parts": [{ "type": "text", "text": "Hello" }] });
        site.post("/chat", json!({ "id": "s", "messages": [message] })).stream().await.until("finish").await;
        for path in ["/sessions?order=recent", "/sessions/s", "/sessions/s/surfaces", "/sessions/s/pending", "/pending"]
        {
            site.get(path).expect(200).await;
        }
        patch(&site, "s", json!({ "title": format!("Turn {turn}") }), 200).await;
    }
    assert_eq!(read.load(Ordering::Relaxed), 0);
    site.get("/sessions/s/events?limit=4").expect(200).await;
    assert_eq!(read.load(Ordering::Relaxed), 4);
}
