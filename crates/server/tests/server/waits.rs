//! Questions, clients' tools, signals and edited approvals.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Event, EventBody};
use keelwork_core::tool::{Flow, Tool, ToolError};
use keelwork_server::{Action, ActionKind, Caller};
use serde_json::{Value, json};

use crate::site::{Site, agent};

/// Calls `tool`, and then repeats what it is told.
fn calling(tool: &'static str, arguments: Value) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| match request.messages.len() {
        1 => Step::call(tool, arguments.clone()),
        _ => Step::text(request.messages.last().unwrap().parts().text()),
    })
}

fn path_of(wait: &Value) -> String {
    format!("/sessions/s/waits/{}", wait["wait"].as_str().unwrap())
}

fn transfer() -> Tool {
    Tool::durable("transfer", "Transfer", |_: Value, mut flow: Flow| async move {
        let reference = flow.signal::<String>("paid").await?;
        Ok::<_, ToolError>(format!("confirmed as {reference:?}"))
    })
}

#[tokio::test]
async fn question_stays_open_until_an_answer_fits_and_the_first_answer_stands() {
    let model = calling("ask_user", json!({ "question": "Which size?", "options": ["small", "large"] }));
    let site = Site::start(agent(&model).tool(Tool::ask_user()), |server| server).await;
    let result = site.say("Order one").expect(200).await;
    let wait = &result["waits"][0];
    assert_eq!((&result["outcome"], &wait["kind"]), (&json!("suspended"), &json!("question")));
    assert_eq!((&wait["question"], &wait["options"]), (&json!("Which size?"), &json!(["small", "large"])));

    site.post(&path_of(wait), json!({})).refused(400, "request.invalid").await;
    site.post(&path_of(wait), json!({ "value": "huge" })).refused(400, "wait.invalid_answer").await;
    site.post("/sessions/s/waits/other", json!({ "value": "large" })).refused(404, "wait.not_found").await;
    assert_eq!(site.get("/sessions/s").expect(200).await["waits"], result["waits"]);
    assert_eq!(site.get("/pending").expect(200).await["pending"][0]["wait"], wait["wait"]);

    for _ in 0..2 {
        let done = site.post(&path_of(wait), json!({ "value": "large" })).expect(200).await;
        assert!(done["reply"].as_str().unwrap().contains("large"), "{done}");
    }
    let other = site.post(&path_of(wait), json!({ "value": "small" })).header("accept", "text/event-stream");
    other.refused(409, "wait.conflict").await;
}

#[tokio::test]
async fn client_runs_a_tool_that_it_gave_with_the_turn() {
    let site = Site::start(agent(&calling("locate", json!({ "exact": true }))), |server| server).await;
    let turn = |name| {
        let tool = json!({ "name": name, "description": "Where the user is", "parameters": { "type": "object" } });
        site.post("/sessions/s/turns", json!({ "text": "Where am I?", "tools": [tool] }))
    };
    turn("pay").refused(400, "tool.invalid").await;
    let wait = turn("locate").expect(200).await["waits"][0].take();
    assert_eq!(json!([wait["kind"], wait["tool"], wait["arguments"]]), json!(["client", "locate", { "exact": true }]));
    let done = site.post(&path_of(&wait), json!({ "value": { "city": "Oslo" } })).expect(200).await;
    assert!(done["reply"].as_str().unwrap().contains("Oslo"), "{done}");
}

#[tokio::test]
async fn server_without_a_hook_takes_no_signal() {
    let site = Site::start(agent(&calling("transfer", json!({}))).tool(transfer()), |server| server).await;
    site.say("Pay").expect(200).await;
    site.post("/sessions/s/signals/paid", json!({ "value": "R1" })).refused(403, "auth.forbidden").await;
    assert_eq!(site.get("/sessions/s").expect(200).await["waits"][0]["kind"], "signal");
}

#[tokio::test]
async fn allowed_signal_is_taken_once_and_the_call_goes_on() {
    let hook = |_: &Caller, action: &Action| action.kind != ActionKind::RemoveSession;
    let builder = agent(&calling("transfer", json!({}))).tool(transfer());
    let site = Site::start(builder, |server| server.authorize(hook)).await;
    site.say("Pay").expect(200).await;
    let send = |value| site.post("/sessions/s/signals/paid", json!({ "value": value })).header("idempotency-key", "e1");
    send(json!(7)).refused(400, "wait.invalid_answer").await;
    assert_eq!(send(json!("R1")).expect(202).await["is_new"], true);
    assert_eq!(send(json!("R1")).expect(202).await["is_new"], false);
    send(json!("R2")).refused(409, "wait.key_conflict").await;
    let done = site.post("/sessions/s/resume", json!({})).expect(200).await;
    assert!(done["reply"].as_str().unwrap().contains("R1"), "{done}");
}

#[tokio::test]
async fn approval_can_change_the_arguments() {
    let refund = Tool::new("refund", "Refund", |arguments: Value, _| async move { Ok(format!("paid {arguments}")) });
    let builder = agent(&calling("refund", json!({ "dollars": 900 }))).tool(refund.needs_approval());
    let site = Site::start(builder, |server| server).await;
    let approval = site.say("Refund").expect(200).await["approvals"][0].take();
    let path = format!("/sessions/s/approvals/{}", approval.as_str().unwrap());
    let decide = |approved| site.post(&path, json!({ "approved": approved, "arguments": { "dollars": 90 } }));
    decide(false).refused(400, "request.invalid").await;
    let done = decide(true).expect(200).await;
    assert!(done["reply"].as_str().unwrap().contains(r#"paid {"dollars":90}"#), "{done}");
}

#[tokio::test]
async fn unknown_step_is_settled_with_its_value() {
    let book = Tool::durable("book", "Book", |_: Value, mut flow: Flow| async move {
        let cut_off = |_| async { Err::<u32, _>(ToolError::unknown("the line went dead")) };
        let seat = flow.once("reserve", cut_off).await?;
        Ok::<_, ToolError>(format!("seat {seat}"))
    });
    let site = Site::start(agent(&calling("book", json!({}))).tool(book), |server| server).await;
    let wait = site.say("Book").expect(200).await["waits"][0].take();
    assert_eq!(wait["kind"], "settlement");
    let path = format!("/sessions/s/calls/{}/settle", wait["call"].as_str().unwrap());
    let settle = |value| site.post(&path, json!({ "happened": true, "evidence": "It is listed", "value": value }));
    settle(json!("front")).refused(400, "wait.invalid_answer").await;
    settle(json!(14)).expect(200).await;
    let done = site.post("/sessions/s/resume", json!({})).expect(200).await;
    assert!(done["reply"].as_str().unwrap().contains("seat 14"), "{done}");
}

#[tokio::test]
async fn wait_whose_event_is_hidden_shows_only_its_id_and_kind() {
    let hide =
        |_: &Caller, event: &Event| Some(event.body.clone()).filter(|it| !matches!(it, EventBody::WaitOpened(_)));
    let builder = agent(&calling("transfer", json!({}))).tool(transfer());
    let site = Site::start(builder, |server| server.projection(hide)).await;
    let wait = site.say("Pay").expect(200).await["waits"][0].take();
    assert_eq!(wait, json!({ "wait": wait["wait"], "kind": "signal" }));
}

#[tokio::test]
async fn ag_ui_client_is_told_that_the_turn_waits() {
    let site = Site::start(agent(&calling("transfer", json!({}))).tool(transfer()), |server| server).await;
    let run = json!({ "threadId": "t", "runId": "r", "messages": [{ "id": "m", "role": "user", "content": "Pay" }] });
    let told = site.post("/agui", run).stream().await.until("CUSTOM").await.pop().unwrap();
    assert_eq!((&told["name"], &told["value"]["kind"]), (&json!("waiting"), &json!("signal")));
}
