//! Background tasks and schedules, over HTTP and in the console.

use std::sync::Arc;

use axum::http::request::Parts;
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Event, EventBody};
use keelwork_core::message::UserMessage;
use keelwork_core::{Owner, Principal, Role, SessionKey};
use keelwork_sdk::AgentBuilder;
use keelwork_server::{Caller, Server};
use keelwork_tasks::{Tasks, TasksPlugin};
use serde_json::{Value, json};

use crate::site::{Site, agent};

fn builder() -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| match &*request.messages.last().unwrap().parts().text() {
        "Check every invoice" => Step::text("Three invoices are overdue."),
        "Refund the double charge" => Step::call("pay", json!({"charge": "ch_82"})),
        "Fail" => Step::fail(keelwork_core::Error::new("model.refused", "no")),
        text if text.starts_with("Read") => Step::hang(),
        _ => Step::text("Noted."),
    });
    agent(&model).plugin(TasksPlugin::new()).grant("fs.write")
}

async fn run(site: &Site, id: &str, prompt: &str) -> Value {
    site.post("/sessions/s/tasks", json!({"id": id, "prompt": prompt})).expect(202).await;
    let tasks: Arc<dyn Tasks> = site.agent.port().unwrap();
    tasks.wait(&SessionKey::new("ada", "s").unwrap(), id).await.unwrap();
    site.get(&format!("/sessions/s/tasks/{id}")).expect(200).await
}

fn nightly() -> Value {
    let task = json!({"id": "nightly", "prompt": "Check last night's backup"});
    json!({"session": "s", "task": task, "cron": "30 2 * * *", "zone": "Europe/Oslo"})
}

#[tokio::test]
async fn schedule_has_a_pattern_or_an_instant_and_not_both() {
    let site = Site::start(builder(), |server| server).await;
    let mut both = nightly();
    both["at"] = json!("2999-01-01T00:00:00Z");
    site.post("/schedules", both).refused(400, "input.invalid_schedule").await;
}

#[tokio::test]
async fn task_runs_with_the_servers_grants_and_refusals_have_their_statuses() {
    let site = Site::start(builder(), |server| server).await;
    let task = run(&site, "a", "Check every invoice").await;
    assert_eq!((&task["reply"], &task["grants"]), (&json!("Three invoices are overdue."), &json!(["fs.write"])));
    let start = |id: &str| site.post("/sessions/s/tasks", json!({"id": id, "prompt": "Read on"}));
    start("a").refused(409, "task.conflict").await;
    start("a/b").refused(400, "input.invalid_id").await;
    for id in ["b", "c"] {
        start(id).expect(202).await;
    }
    start("d").refused(429, "task.too_many").await;
    assert_eq!(site.call("POST", "/sessions/s/tasks/b/cancel").expect(200).await["status"], "cancelled");
    site.get("/sessions/s/tasks/d").refused(404, "task.not_found").await;
    let page = site.get("/sessions/s/tasks?after=a&limit=1").expect(200).await;
    assert_eq!((&page["cursor"], &page["has_more"]), (&json!("b"), &json!(true)));
}

#[tokio::test]
async fn lesser_role_stops_no_greater_ones_work_and_a_guest_starts_none() {
    let by_header = |request: &Parts| {
        let role = serde_json::from_value(json!(request.headers.get("role")?.to_str().ok()?)).unwrap_or(Role::Guest);
        Some(Caller::new(Owner::new("ada").ok()?, Principal::new("someone", role)))
    };
    let agent = builder().build().await.unwrap();
    let site = Site::start(builder(), |_| Server::new(agent, by_header).unwrap()).await;
    site.post("/sessions", json!({"id": "s"})).header("role", "admin").expect(201).await;
    let start = || site.post("/sessions/s/tasks", json!({"id": "a", "prompt": "Read on"}));
    for call in [start(), site.post("/schedules", nightly())] {
        call.header("role", "guest").refused(403, "auth.forbidden").await;
    }
    start().header("role", "admin").expect(202).await;
    site.post("/schedules", nightly()).header("role", "admin").expect(201).await;
    for (method, path, status) in [("POST", "/sessions/s/tasks/a/cancel", 200), ("DELETE", "/schedules/nightly", 204)] {
        site.call(method, path).header("role", "user").refused(403, "auth.forbidden").await;
        site.call(method, path).header("role", "admin").expect(status).await;
    }
}

#[tokio::test]
async fn projection_decides_what_is_seen_of_tasks_and_schedules() {
    let project = |_: &Caller, event: &Event| {
        matches!(event.body, EventBody::UserMessage(_)).then(|| EventBody::UserMessage(UserMessage::new("masked")))
    };
    let site = Site::start(builder(), |server| server.projection(project)).await;
    let mut seen = Vec::new();
    for (id, prompt) in [("a", "Check every invoice"), ("b", "Fail"), ("c", "Refund the double charge")] {
        seen.push(run(&site, id, prompt).await);
    }
    assert_eq!(seen.iter().map(|task| &task["status"]).collect::<Vec<_>>(), ["completed", "failed", "suspended"]);
    seen.push(site.post("/sessions/s/tasks", json!({"id": "a", "prompt": "Check every invoice"})).expect(202).await);
    seen.push(site.call("POST", "/sessions/s/tasks/a/cancel").expect(200).await);
    let recent = site.get("/sessions/s/tasks?recent=true").expect(200).await["tasks"].as_array().unwrap().clone();
    assert_eq!(recent.iter().map(|task| &task["id"]).collect::<Vec<_>>(), ["c", "b", "a"]);
    for task in seen.iter().chain(&recent) {
        let texts = json!([task["prompt"], task["reply"], task["error"], task["approvals"]]);
        assert_eq!(texts, json!(["masked", "", null, []]));
    }
    assert_eq!(site.post("/schedules", nightly()).expect(201).await["prompt"], "masked");
    assert_eq!(site.get("/schedules").expect(200).await["schedules"][0]["prompt"], "masked");
}

#[tokio::test]
async fn agent_without_the_plugin_lists_nothing_and_says_what_it_lacks() {
    let site = Site::scripted([]).await;
    assert_eq!(site.get("/schedules").expect(200).await["schedules"], json!([]));
    site.post("/schedules", nightly()).refused(404, "route.not_found").await;
}

mod browser {
    use super::*;

    #[tokio::test]
    async fn console_shows_tasks_and_schedules_and_approves_cancels_and_removes_them() {
        let site = Site::start(builder(), |server| server).await;
        site.say("Look after the billing while I am away").expect(200).await;
        run(&site, "audit", "Check every invoice").await;
        run(&site, "refund", "Refund the double charge").await;
        site.post("/sessions/s/tasks", json!({"id": "crawl", "prompt": "Read <img src=x>"})).expect(202).await;
        site.post("/schedules", nightly()).expect(201).await;
        crate::node::run("console/tasks.js", &site, || {}).await;
        assert_eq!(site.get("/schedules").expect(200).await["schedules"], json!([]));
    }
}
