//! Named agents over HTTP.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Event, EventBody};
use keelwork_sdk::{AgentBuilder, NamedAgent};
use keelwork_server::Caller;
use keelwork_tasks::TasksPlugin;
use serde_json::json;

use crate::site::{Site, agent, mail};

/// The root gives its message to the clerk, which calls the tool of that name.
fn office() -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| {
        let text = request.messages.last().unwrap().parts().text();
        match (&*request.system, request.messages.len()) {
            ("You are the clerk.", 1) => Step::call(&text, json!({ "account": "SE-77" })),
            (_, 1) => Step::call("clerk", json!({ "task": text })),
            _ => Step::text("Done"),
        }
    });
    agent(&model).agent(NamedAgent::new("clerk", "Works").system("You are the clerk.").tools(["pay"]).tool(mail()))
}

#[tokio::test]
async fn childs_approval_is_shown_and_decided_at_the_root() {
    let site = Site::start(office(), |server| server).await;
    let approval = site.say("pay").expect(200).await["approvals"][0].take();
    assert_eq!(site.get("/sessions/s").expect(200).await["approvals"], json!([approval]));
    let decide =
        site.post(&format!("/sessions/s/approvals/{}", approval.as_str().unwrap()), json!({ "approved": true }));
    assert_eq!(decide.expect(200).await["reply"], "Done");
}

#[tokio::test]
async fn childs_unknown_call_is_settled_at_the_root() {
    let site = Site::start(office(), |server| server).await;
    let call = site.say("mail").expect(200).await["unknown"][0].take();
    let path = format!("/sessions/s/calls/{}/settle", call.as_str().unwrap().replace('/', "%2F"));
    let settled = site.post(&path, json!({ "happened": true, "evidence": "It arrived" })).send().await;
    assert!((200..300).contains(&settled.status), "{}", settled.status);
    assert_eq!(site.get("/sessions/s").expect(200).await["unknown"], json!([]));
}

#[tokio::test]
async fn projection_that_hides_calls_hides_a_childs_too() {
    let hide = |_: &Caller, event: &Event| match &event.body {
        EventBody::AssistantMessage(_) | EventBody::Delta(_) => None,
        body => Some(body.clone()),
    };
    let site = Site::start(office(), |server| server.projection(hide)).await;
    let frames = site.say("mail").header("accept", "text/event-stream").stream().await.until("result").await;
    let shown = json!(frames).to_string();
    assert!(shown.contains("tool.child_event") && shown.contains("tool.child_reported"), "{shown}");
    assert!(!shown.contains("SE-77"), "{shown}");
}

#[tokio::test]
async fn task_names_its_agent() {
    let site = Site::start(office().plugin(TasksPlugin::new()), |server| server).await;
    let task = |agent| site.post("/sessions/s/tasks", json!({ "id": "t", "prompt": "pay", "agent": agent }));
    task("nobody").refused(400, "input.unknown_agent").await;
    let session = task("clerk").expect(202).await["session"].take();
    let path = format!("/sessions/{}", session.as_str().unwrap());
    site.get(&format!("{path}/events")).header("accept", "text/event-stream").stream().await.until("turn.ended").await;
    assert_eq!(site.get(&path).expect(200).await["agent"], "clerk");
}
