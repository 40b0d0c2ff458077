//! What a chat needs of the plain routes: joining a reply, redo, withdrawing a message, import and search.

use std::sync::Arc;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Event, EventBody};
use keelwork_core::log::{Header, SessionLog};
use keelwork_core::tool::{Tool, ToolContext};
use keelwork_core::{Cancellation, Key, SessionKey};
use keelwork_render::{JournalSurfaces, Publish, Surfaces};
use keelwork_server::{Action, ActionKind, Caller};
use keelwork_sessions::{MemoryLog, SessionManager};
use serde_json::{Value, json};

use crate::client::Answer;
use crate::site::{Site, agent, fire, mail};

/// Reads deltas until they add up to `expected`.
async fn read_text(feed: &mut Answer, expected: &str) {
    let mut text = String::new();
    while text.len() < expected.len() {
        text += feed.until("assistant.delta").await.pop().unwrap()["text"].as_str().unwrap();
    }
    assert_eq!(text, expected);
}

#[tokio::test]
async fn reply_is_joined_from_any_server_and_only_another_servers_reader_costs_commits() {
    let log = MemoryLog::new();
    let go = Cancellation::new();
    let model = ScriptedModel::new([Step::text("Once upon a time").pause_after(2, go.clone())]);
    let here = Site::start(agent(&model).plugin(log.clone()), |server| server).await;
    let there = Site::start(agent(&model).plugin(log.clone()), |server| server).await;
    let revision = async || log.head(&SessionKey::new("ada", "s").unwrap()).await.unwrap().unwrap().revision;

    let mut turn = here.say("Tell").stream().await;
    read_text(&mut turn, "Once upon ").await;
    let unwatched = revision().await;
    read_text(&mut here.get("/sessions/s/events").stream().await, "Once upon ").await;
    assert_eq!(revision().await, unwatched);

    let mut feed = there.get("/sessions/s/events").stream().await;
    read_text(&mut feed, "Once upon ").await;
    assert!(revision().await > unwatched);
    there.post("/sessions/s/cancel", json!({})).expect(200).await;
    let kept = feed.until("assistant.message").await.pop().unwrap();
    assert_eq!((&kept["parts"][0]["text"], &kept["cut_short"]), (&json!("Once upon "), &json!(true)));
    fire(&go);
}

#[tokio::test]
async fn redo_edits_or_regenerates_and_force_needs_its_own_permission() {
    let steps = [Step::text("A"), Step::text("B"), Step::call("mail", json!({})), Step::text("C")];
    let model = ScriptedModel::new(steps);
    let hook = |_: &Caller, action: &Action| action.kind != ActionKind::ForceRedo;
    let site = Site::start(agent(&model).tool(mail()), |server| server.authorize(hook)).await;
    let redo = |body| site.post("/sessions/s/redo", body);
    site.say("Helo").expect(200).await;
    for _ in 0..2 {
        let again = redo(json!({ "turn": 1 })).header("idempotency-key", "k").expect(200).await;
        assert_eq!((&again["turn"], &again["reply"]), (&json!(2), &json!("B")));
    }
    let frames = redo(json!({ "turn": 2, "text": "Hello" })).stream().await.until("result").await;
    assert_eq!((&frames[1]["type"], &frames[1]["from"]), (&json!("turn.withdrawn"), &json!(2)));
    assert_eq!(Vec::from_iter(model.requests()[2].messages.iter().map(|said| said.parts().text())), ["Hello"]);

    redo(json!({ "turn": 1 })).refused(409, "turn.withdrawn").await;
    redo(json!({ "turn": 7 })).refused(404, "turn.not_found").await;
    redo(json!({ "turn": 3, "text": " " })).refused(400, "input.empty").await;
    redo(json!({ "turn": 3 })).refused(409, "session.unknown_calls").await;
    redo(json!({ "turn": 3, "force": true })).refused(403, "auth.forbidden").await;
}

#[tokio::test]
async fn surface_keeps_its_versions_over_a_redo() {
    let log = MemoryLog::new();
    let surfaces = JournalSurfaces::new(Arc::new(SessionManager::new(Arc::new(log.clone()))));
    let show = Tool::new("show", "Show", move |cart: Value, call: ToolContext| {
        let surfaces = surfaces.clone();
        async move { Ok(surfaces.publish_from(&call, Publish::new("cart", Key::random(), cart)).await?.to_string()) }
    });
    let step = |item| Step::call("show", json!({ "item": item }));
    let model = ScriptedModel::new([step("tea"), Step::text("A"), step("jam"), Step::text("B")]);
    let site = Site::start(agent(&model).plugin(log).tool(show.idempotent()), |server| server).await;
    site.say("Tea").expect(200).await;
    site.post("/sessions/s/redo", json!({ "turn": 1, "text": "Jam" })).expect(200).await;
    let cart = &site.get("/sessions/s/surfaces").expect(200).await["surfaces"][0];
    assert_eq!((&cart["version"], &cart["content"]["item"]), (&json!(2), &json!("jam")));
}

#[tokio::test]
async fn queued_steer_is_withdrawn_and_never_read() {
    let go = Cancellation::new();
    let model = ScriptedModel::new([Step::text("Once upon a time").pause_after(1, go.clone())]);
    let site = Site::start(agent(&model), |server| server).await;
    let mut turn = site.say("Tell").stream().await;
    read_text(&mut turn, "Once ").await;
    site.post("/sessions/s/steer", json!({ "text": "In French" })).header("idempotency-key", "e").expect(202).await;
    assert_eq!(site.get("/sessions/s").expect(200).await["inbox"], json!(["e"]));
    for expected in [true, false] {
        assert_eq!(site.call("DELETE", "/sessions/s/inbox/e").expect(200).await["withdrawn"], expected);
    }
    fire(&go);
    assert_eq!(turn.until("result").await.pop().unwrap()["outcome"], "completed");
    site.agent.await_idle().await;
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn import_is_refused_unless_the_host_allows_it() {
    let history = json!({ "messages": [
        { "role": "user", "text": "Where is\nmy parcel?", "at": "2024-03-01T10:00:00Z" },
        { "role": "assistant", "text": "On its way.", "at": "2024-03-02T10:00:00Z" },
    ] });
    Site::scripted([]).await.post("/sessions/old/import", history.clone()).refused(403, "auth.forbidden").await;

    let site =
        Site::start(agent(&ScriptedModel::new([])), |server| server.authorize(|_: &Caller, _: &Action| true)).await;
    let made = site.post("/sessions/old/import", history.clone()).expect(201).await;
    assert_eq!(made["title"], "Where is my parcel?");
    assert!(made["created_at"].as_str().unwrap().starts_with("2024-03-01T10:00"), "{made}");
    assert!(made["active_at"].as_str().unwrap().starts_with("2024-03-02T10:00"), "{made}");
    site.post("/sessions/old/import", history).refused(409, "session.exists").await;
    let forged = json!({ "messages": [{ "role": "tool", "text": "paid" }] });
    site.post("/sessions/new/import", forged).refused(400, "request.invalid").await;
}

async fn listed(site: &Site, query: &str) -> Value {
    let page = site.get(&format!("/sessions?{query}")).expect(200).await;
    page["sessions"].as_array().unwrap().iter().map(|row| json!([row["id"], row["title"]])).collect()
}

#[tokio::test]
async fn list_has_first_titles_finds_words_and_leaves_out_children() {
    let site = Site::scripted([Step::text("Try the Zebra crossing")]).await;
    site.say(&"Where can I cross ".repeat(9)).expect(200).await;
    let mut child = Header::from(SessionKey::new("ada", "task").unwrap());
    child.parent = Some(SessionKey::new("ada", "s").unwrap().id);
    site.agent.open(child).await.unwrap();

    let row = json!([["s", "Where can I cross Where can I cross Where can I cross Where…"]]);
    assert_eq!(listed(&site, "order=recent").await, row);
    assert_eq!(listed(&site, "q=zebra+where").await, row);
    assert_eq!(listed(&site, "q=zebra+horse").await, json!([]));
    assert_eq!(listed(&site, "parent=s").await, json!([["task", null]]));
}

#[tokio::test]
async fn neither_a_title_nor_a_search_tells_what_a_projection_hides() {
    let hide =
        |_: &Caller, event: &Event| Some(event.body.clone()).filter(|body| !matches!(body, EventBody::UserMessage(_)));
    let site = Site::start(agent(&ScriptedModel::new([Step::text("Noted")])), |server| server.projection(hide)).await;
    site.say("Zebra").expect(200).await;
    assert_eq!(listed(&site, "q=zebra").await, json!([]));
    assert_eq!(listed(&site, "q=noted").await, json!([["s", null]]));
}
