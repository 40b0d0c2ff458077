//! A server's requests for input, in both of the protocol's forms.

use keelwork::{Agent, Outcome, Session, Sqlite, TurnStatus, WaitKind, message::ToolStatus};
use keelwork_mcp::Mcp;
use serde_json::{Value, json};

use crate::fixture::{Fake, PATIENCE, assert_result, call, session, text};

fn form(message: &str, properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"message": message, "requestedSchema": {"type": "object", "properties": properties, "required": required}})
}

fn colour() -> Value {
    form("Which colour?", json!({"colour": {"type": "string", "enum": ["red", "blue"]}}))
}

fn asking(forms: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let request = |(key, form)| (key, json!({"method": "elicitation/create", "params": form}));
    json!({"do": "ask", "for": forms.into_iter().map(request).collect::<Value>()})
}

async fn stored_agent(fake: &Fake, mode: &str) -> (Agent, Session) {
    let builder = keelwork::without_model().plugin(Mcp::new().server("s", fake.server(mode)));
    let builder = builder.configure("mcp", json!({"start_timeout_seconds": PATIENCE.as_secs()}));
    let agent = builder.plugin(Sqlite::at(fake.path("store.db"))).build().await.unwrap();
    let session = agent.session("user", "chat").await.unwrap();
    (agent, session)
}

async fn answer(session: &Session, waiting: &Outcome, value: Value) -> Outcome {
    assert_eq!(waiting.status, TurnStatus::Suspended, "{waiting:?}");
    session.answer(&waiting.waits[0].wait, value).await.unwrap()
}

fn echoed(outcome: Outcome) -> Value {
    text(&outcome.result.unwrap()).parse().unwrap()
}

#[tokio::test]
async fn input_required_is_asked_form_by_form_and_outlasts_a_restart() {
    let fake = Fake::new();
    let size = form("How large?", json!({"width": {"type": "integer"}, "height": {"type": "integer", "default": 3}}));
    let page = json!({"mode": "url", "message": "Pay first", "url": "https://pay.example/7", "elicitationId": "7"});
    let (_first, session) = stored_agent(&fake, "modern").await;
    let waiting = session.call("s__act", asking([("a", colour()), ("b", size), ("c", page)])).await.unwrap();
    let WaitKind::Question { question, options, .. } = &waiting.waits[0].kind else { panic!("{waiting:?}") };
    assert!(question.starts_with("The MCP server \"s\" asks: Which colour?") && options == &["red", "blue"]);
    assert_eq!(session.answer(&waiting.waits[0].wait, "green").await.unwrap_err().code(), "wait.invalid_answer");

    let (_second, session) = stored_agent(&fake, "modern").await;
    let waiting = answer(&session, &waiting, json!("red")).await;
    let waiting = answer(&session, &waiting, json!({"width": 2})).await;
    assert!(
        matches!(&waiting.waits[0].kind, WaitKind::Question { url: Some(url), .. } if url == "https://pay.example/7")
    );
    let responses = json!({
        "a": {"action": "accept", "content": {"colour": "red"}},
        "b": {"action": "accept", "content": {"width": 2, "height": 3}},
        "c": {"action": "decline"},
    });
    assert_eq!(echoed(answer(&session, &waiting, json!(false)).await), json!(["s1", responses]));
    assert_eq!(fake.received("tools/call").len(), 2);
}

#[tokio::test]
async fn input_that_is_not_given_or_cannot_be_leaves_no_doubt() {
    let fake = Fake::new();
    let agent = fake.agent("modern").await;
    let session = session(&agent).await;
    let waiting = session.call("s__act", asking([("a", colour())])).await.unwrap();
    let cancelled = session.cancel_call(waiting.waits[0].call.clone().unwrap()).await.unwrap();
    assert_result(&cancelled.result.unwrap(), ToolStatus::Error, "did not answer");

    let roots = json!({"do": "ask", "for": {"a": {"method": "roots/list"}}});
    assert_result(&call(&agent, "s__act", roots).await, ToolStatus::Error, "roots/list");
    let script = json!({"mode": "url", "message": "Open", "url": "javascript:alert(1)", "elicitationId": "1"});
    assert_result(&call(&agent, "s__act", asking([("a", script)])).await, ToolStatus::Error, "not an https address");
    assert_result(&call(&agent, "s__act", asking([])).await, ToolStatus::Error, "after 10 rounds");
}

#[tokio::test]
async fn elicitation_in_mid_call_is_a_question_and_the_call_is_sent_once() {
    let fake = Fake::new();
    let agent = fake.agent("stdio").await;
    let (first, second) = (session(&agent).await, session(&agent).await);
    let elicit = json!({"do": "elicit", "form": colour()});
    let first_waits = first.call("s__act", elicit.clone()).await.unwrap();
    let second_waits = second.call("s__act", elicit).await.unwrap();
    let accepted = json!({"action": "accept", "content": {"colour": "blue"}});
    assert_eq!(echoed(answer(&first, &first_waits, json!("blue")).await), accepted);
    let cancelled = second.cancel_call(second_waits.waits[0].call.clone().unwrap()).await.unwrap();
    assert_eq!(echoed(cancelled), json!({"action": "cancel"}));
    assert_eq!(fake.received("tools/call").len(), 2);
}

#[tokio::test]
async fn call_that_was_held_open_is_unknown_in_another_process_and_is_not_sent_again() {
    let fake = Fake::new();
    let (_first, session) = stored_agent(&fake, "stdio").await;
    let waiting = session.call("s__act", json!({"do": "elicit", "form": colour()})).await.unwrap();
    let (_second, session) = stored_agent(&fake, "stdio").await;
    assert_result(&answer(&session, &waiting, json!("red")).await.result.unwrap(), ToolStatus::Unknown, "connection");
    assert_eq!(fake.received("tools/call").len(), 1);
}

#[tokio::test]
async fn elicitation_that_could_be_another_owners_is_shown_to_nobody() {
    let fake = Fake::new();
    let agent = fake.agent("stdio").await;
    let elicit = json!({"do": "elicit", "form": colour()});
    session(&agent).await.call("s__act", elicit.clone()).await.unwrap();
    let other = agent.session("someone else", "chat").await.unwrap().call("s__act", elicit).await.unwrap();
    assert!(text(&other.result.unwrap()).contains("cannot tell which call"));
}
