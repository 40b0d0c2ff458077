use keelwork::message::ToolStatus;
use keelwork::{Agent, EventBody, message::ToolResult};
use keelwork_mcp::Mcp;
use serde_json::{Value, json};

use crate::fixture::{Fake, agent, assert_problem, assert_result, call, progress, session, text, until};

const GIF: &str = "R0lGODlhAgADAAAAADs=";

async fn answered(agent: &Agent, answer: Value) -> ToolResult {
    call(agent, "s__act", json!({"do": "answer", "with": answer})).await
}

#[tokio::test]
async fn each_kind_of_content_is_shown_or_named() {
    let content = json!([
        {"type": "text", "text": "hello"},
        {"type": "image", "data": GIF, "mimeType": "image/png"},
        {"type": "image", "data": "!", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "a://1", "text": "inside"}},
        {"type": "resource_link", "uri": "a://2", "name": "two"},
        {"type": "hologram"},
    ]);
    let fake = Fake::new();
    let result = answered(&fake.agent("stdio").await, json!({"result": {"content": content}})).await;
    let expected = "hello\n[an image was left out: it is not in base64]\n[resource a://1]\ninside\n[two](a://2)\n\
                    [content of the type \"hologram\" was left out]";
    assert_eq!(text(&result), expected);
    assert_eq!(result.parts.media().map(ToString::to_string).collect::<Vec<_>>(), ["image/gif, 2x3"]);
}

#[tokio::test]
async fn structured_result_is_read_once_and_kept_for_the_host() {
    let (fake, data) = (Fake::new(), json!({"n": 1}));
    let agent = fake.agent("stdio").await;
    for (words, expected) in
        [(None, "{\"n\":1}"), (Some("{ \"n\": 1 }"), "{ \"n\": 1 }"), (Some("Found"), "Found\n{\"n\":1}")]
    {
        let content: Vec<_> = words.iter().map(|words| json!({"type": "text", "text": words})).collect();
        let result = answered(&agent, json!({"result": {"content": content, "structuredContent": data}})).await;
        assert_eq!((text(&result).as_str(), result.details.as_deref()), (expected, Some(&data)));
    }
}

#[tokio::test]
async fn refusal_is_an_error_and_any_other_fault_is_unknown() {
    let fake = Fake::new();
    let agent = fake.agent("stdio").await;
    let reported = json!({"result": {"isError": true, "content": [{"type": "text", "text": "no such order"}]}});
    assert_result(&answered(&agent, reported).await, ToolStatus::Error, "no such order");
    let error = |code| json!({"error": {"code": code, "message": "oh".repeat(100_000)}});
    let refused = answered(&agent, error(-32602)).await;
    assert_result(&refused, ToolStatus::Error, "did not take the call");
    assert!(refused.parts.text().len() < 5000);
    assert_result(&answered(&agent, error(-32603)).await, ToolStatus::Unknown, "-32603");
    let unfinished = json!({"result": {"resultType": "task", "taskId": "x"}});
    assert_result(&answered(&agent, unfinished).await, ToolStatus::Unknown, "no result");
}

#[tokio::test]
async fn oversized_answer_costs_only_its_call() {
    let fake = Fake::new();
    let agent = fake.agent("stdio").await;
    assert_result(&call(&agent, "s__act", json!({"do": "flood"})).await, ToolStatus::Unknown, "larger than 16 MiB");
    assert_eq!(text(&call(&agent, "s__act", json!({})).await), "called act");
}

#[tokio::test]
async fn progress_reaches_its_own_call_in_order() {
    let fake = Fake::new();
    let agent = fake.agent("stdio").await;
    let of = |steps| progress(&agent, "s__act", json!({"steps": steps}));
    let (one, two) = tokio::join!(of(1), of(2));
    assert_eq!([one, two], [vec!["1/1 working"], vec!["1/2 working", "2/2 working"]]);
}

#[tokio::test]
async fn cancelled_call_is_unknown_and_the_server_is_told() {
    let fake = Fake::new();
    let agent = fake.agent("stdio").await;
    let mut stream = session(&agent).await.call("s__act", json!({"do": "hang", "steps": 1})).stream();
    while !matches!(stream.next().await.unwrap().body, EventBody::ToolProgress(_)) {}
    stream.cancel();
    assert_eq!(stream.outcome().await.unwrap().unknown.len(), 1);
    let told = text(&call(&agent, "s__act", json!({"do": "cancelled"})).await);
    assert_eq!(told, format!("[{}]", fake.received("tools/call")[0]["id"]));
}

#[tokio::test]
async fn timeout_is_unknown_and_the_call_is_not_sent_again() {
    let fake = Fake::new();
    let mut server = fake.server("stdio");
    server.timeout_seconds = 2;
    let agent = agent(Mcp::new().server("s", server)).await;
    until(&agent, |server| server.connected).await;
    assert_result(&call(&agent, "s__act", json!({"do": "hang"})).await, ToolStatus::Unknown, "timed out");
    assert_ne!(text(&call(&agent, "s__act", json!({"do": "cancelled"})).await), "[]");
    assert_eq!(fake.received("tools/call").len(), 2);
}

#[tokio::test]
async fn death_in_mid_call_is_unknown_then_calls_fail_until_the_server_is_back() {
    let fake = Fake::new();
    let agent =
        agent(Mcp::new().server("s", fake.server("held").env("UNTIL", fake.path("tools.json").to_str().unwrap())))
            .await;
    std::fs::rename(fake.path("tools.json"), fake.path("away")).unwrap();
    assert_result(&call(&agent, "s__act", json!({"do": "die"})).await, ToolStatus::Unknown, "connection was lost");
    assert_problem(&until(&agent, |server| !server.connected).await, "exit status: 3");
    assert_result(&call(&agent, "s__act", json!({})).await, ToolStatus::Error, "was not sent");

    std::fs::rename(fake.path("away"), fake.path("tools.json")).unwrap();
    until(&agent, |server| server.connected).await;
    assert_eq!(text(&call(&agent, "s__act", json!({})).await), "called act");
    assert_eq!(fake.received("tools/call").len(), 2);
}
