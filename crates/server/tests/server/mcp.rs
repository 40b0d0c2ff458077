//! The route `/mcp`.

use std::sync::Arc;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::tool::Tool;
use keelwork_core::{Principal, Role};
use keelwork_server::{Action, ActionKind, Caller, Server, Token};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

use crate::client::{Call, TOKEN};
use crate::site::{Site, agent, mail};
use crate::{node, talker::Talker};

/// A call as a client makes it that has said in its handshake that it can show forms.
fn call(site: &Site, tool: &str, arguments: Value) -> Call {
    let params = json!({ "name": tool, "arguments": arguments });
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    site.post("/mcp", request).header("mcp-session-id", "forms-1")
}

async fn first_message(call: Call) -> Value {
    call.stream().await.frame().await.unwrap()
}

fn approval_of(form: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": form["id"], "result": { "action": "accept", "content": { "approved": true } } })
}

#[tokio::test]
async fn official_client_chats_approves_answers_and_cancels_in_both_revisions() {
    let site = Talker::default().serve(|agent| agent).await;
    node::run("mcp.js", &site, || ()).await;
}

#[tokio::test]
async fn form_that_is_answered_at_another_server_continues_the_call() {
    let log = MemoryLog::new();
    let model = ScriptedModel::new([]);
    let start = async || Site::start(agent(&model).plugin(log.clone()), |server| server.mcp_tool("pay").unwrap()).await;
    let (here, there) = (start().await, start().await);
    let mut stream = call(&here, "pay", json!({})).stream().await;
    let form = stream.frame().await.unwrap();
    assert_eq!(there.post("/mcp", approval_of(&form)).send().await.status, 202);
    let result = json!({ "content": [{ "type": "text", "text": "paid" }], "isError": false });
    assert_eq!(stream.frame().await.unwrap()["result"], result);
}

#[tokio::test]
async fn call_after_an_unknown_one_needs_approval() {
    let builder = agent(&ScriptedModel::new([])).tool(mail());
    let site = Site::start(builder, |server| server.mcp_tool("mail").unwrap()).await;
    assert_eq!(first_message(call(&site, "mail", json!({}))).await["result"]["isError"], true);
    assert_eq!(first_message(call(&site, "mail", json!({}))).await["method"], "elicitation/create");
}

#[tokio::test]
async fn calls_of_one_tool_at_once_all_get_their_own_result() {
    let echo = Tool::new("echo", "Echo", |arguments: Value, _| async move { Ok(arguments["n"].to_string()) });
    let site = Site::start(agent(&ScriptedModel::new([])).tool(echo), |server| server.mcp_tool("echo").unwrap()).await;
    let calls = (0..8).map(|n| first_message(call(&site, "echo", json!({ "n": n }))));
    for (n, message) in futures_util::future::join_all(calls).await.into_iter().enumerate() {
        assert_eq!(message["result"]["content"][0]["text"], n.to_string(), "{message}");
    }
}

#[tokio::test]
async fn caller_who_may_not_decide_gets_no_form_and_cannot_forge_its_answer() {
    let no_decisions = |_: &Caller, action: &Action| action.kind != ActionKind::DecideApproval;
    let model = ScriptedModel::new([Step::call("pay", json!({}))]);
    let site = Site::start(agent(&model), |server| server.authorize(no_decisions)).await;
    let message = first_message(call(&site, "agent", json!({ "message": "Pay", "session": "s" }))).await;
    assert_eq!(message["result"]["structuredContent"]["outcome"], "suspended");

    let session = site.agent.session("ada", "s").await.unwrap();
    let approval = session.approvals().await.unwrap()[0].approval.clone();
    let forged = approval_of(&json!({ "id": json!(["s", approval]).to_string() }));
    site.post("/mcp", forged).refused(403, "auth.forbidden").await;
    assert_eq!(session.approvals().await.unwrap().len(), 1);
}

#[tokio::test]
async fn call_waits_behind_an_open_form_and_runs_once_its_client_has_left() {
    let site = Site::start(agent(&ScriptedModel::new([])), |server| server.mcp_tool("pay").unwrap()).await;
    let mut first = call(&site, "pay", json!({ "n": 1 })).stream().await;
    first.frame().await.unwrap();
    let mut second = call(&site, "pay", json!({ "n": 2 })).stream().await;
    drop(first);
    let form = second.frame().await.unwrap();
    assert!(form["params"]["message"].as_str().unwrap().contains(r#"{"n":2}"#), "{form}");
}

#[tokio::test]
async fn result_of_anothers_turn_is_refused() {
    let model = ScriptedModel::new([Step::text("PRIVATE")]);
    let site = Site::start(agent(&model), |server| server).await;
    let colleague = site.agent.session("ada", "s").await.unwrap().acting_as(Principal::new("bob", Role::User));
    colleague.turn("Hello").await.unwrap();
    let forged =
        json!({ "id": 1, "method": "tools/call", "params": { "name": "agent", "requestState": r#"["s",1]"# } });
    for request in [call(&site, "agent", json!({ "session": "s" })), site.post("/mcp", forged)] {
        let message = first_message(request).await.to_string();
        assert!(message.contains("turn.forbidden") && !message.contains("PRIVATE"), "{message}");
    }
}

#[tokio::test]
async fn request_for_a_result_cancels_nothing_and_an_answer_that_is_refused_ends_the_call() {
    let no_cancels = |_: &Caller, action: &Action| action.kind != ActionKind::CancelCall;
    let model = ScriptedModel::new([Step::call("ask_user", json!({ "question": "Which?" }))]);
    let site = Site::start(agent(&model).tool(Tool::ask_user()), |server| server.authorize(no_cancels)).await;
    site.say("Ask").expect(200).await;
    let mut given_up = call(&site, "agent", json!({ "session": "s" })).stream().await;
    given_up.frame().await.unwrap();
    let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } });
    site.post("/mcp", cancel).header("mcp-session-id", "forms-1").send().await;
    assert_eq!(given_up.frame().await, None);

    let mut asked = call(&site, "agent", json!({ "session": "s" })).stream().await;
    let declined = json!({ "id": asked.frame().await.unwrap()["id"], "result": { "action": "decline" } });
    site.post("/mcp", declined).header("mcp-session-id", "forms-1").refused(403, "auth.forbidden").await;
    let ended = asked.frame().await.unwrap().to_string();
    assert!(ended.contains("still waits") && ended.contains("Do not send this again"), "{ended}");
}

#[tokio::test]
async fn call_has_its_callers_identity() {
    let seen = Arc::new(parking_lot::Mutex::new(None));
    let note = seen.clone();
    let who = Tool::new("who", "Who", move |_: Value, call: keelwork_core::tool::ToolContext| {
        *note.lock() = Some(call.principal().clone());
        async { Ok(()) }
    });
    let site = Site::start(agent(&ScriptedModel::new([])).tool(who), |server| server.mcp_tool("who").unwrap()).await;
    first_message(call(&site, "who", json!({}))).await;
    assert_eq!(*seen.lock(), Some(Principal::new("ada", Role::Owner)));
    call(&site, "who", json!({})).anonymous().refused(401, "auth.required").await;
}

#[tokio::test]
async fn faulty_requests_and_tools_are_named() {
    let site = Site::scripted([]).await;
    let server = Server::new(site.agent.clone(), Token::new(TOKEN, "ada").unwrap()).unwrap();
    assert_eq!(server.mcp_tool("pya").unwrap_err().code(), "tool.invalid");

    assert_eq!(site.post("/mcp", json!({})).expect(400).await["error"]["code"], -32600);
    let disguised = call(&site, "agent", json!({})).header("mcp-name", "read");
    assert_eq!(disguised.expect(400).await["error"]["code"], -32020);
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2099-01-01" });
    let future = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": { "_meta": meta } });
    assert_eq!(site.post("/mcp", future).expect(400).await["error"]["data"]["supported"][0], "2026-07-28");
    let empty = first_message(call(&site, "agent", json!({}))).await;
    assert!(empty["result"]["content"][0]["text"].as_str().unwrap().contains("give a `message`"), "{empty}");
}
