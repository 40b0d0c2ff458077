//! The stored form of events, which later versions must go on reading.

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, code, kinds, scripted, session, transcript, without_model};
use keelwork_core::Usage;
use keelwork_core::event::Custom;
use keelwork_core::log::{Commit, CommitOutcome, Entry, SessionLog};
use keelwork_sdk::Session;
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

async fn append(log: &MemoryLog, session: &Session, entry: Entry) {
    let head = log.head(session.key()).await.unwrap().unwrap();
    let mut commit = Commit::new(session.key().clone(), head.header.incarnation, head.revision);
    commit.entries.push(entry);
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
}

#[tokio::test]
async fn events_have_the_documented_fields() {
    let script = [Step::call("pay", json!({"n": 1})).usage(Usage::new(5, 1)), Step::text("paid")];
    let session =
        session(scripted(script).0.system("Pay.").tool(Runs::default().tool("pay").needs_approval()).grant("a")).await;
    let asked = session.turn("go").key("k").await.unwrap().approvals.remove(0);
    session.approve(&asked.approval).await.unwrap();
    session.record(Custom::new("host.closed", &json!({"why": "done"})).unwrap()).await.unwrap();

    let mut events = serde_json::to_value(session.events().await.unwrap()).unwrap();
    for (index, event) in events.as_array_mut().unwrap().iter_mut().map(|it| it.as_object_mut().unwrap()).enumerate() {
        assert_eq!((event.remove("seq"), event.remove("session")), (Some(json!(index + 1)), Some(json!("talk"))));
        assert_eq!(event.remove("at").unwrap().as_str().unwrap().len(), "2026-01-02T03:04:05.678Z".len());
        assert_eq!(event.remove("turn"), (index < 12).then_some(json!(1)));
    }
    let key = events[8]["key"].clone();
    assert!(key.as_str().unwrap().ends_with("-1-1"));
    let usage = json!({"input": 5, "cache_read": 0, "cache_write": 0, "output": 1, "reasoning": 0});
    let text = |text: &str| json!([{"type": "text", "text": text}]);
    let expected = [
        json!({"type": "turn.started", "key": "k", "agent": "default", "origin": "user", "principal": {"id": "ada", "role": "owner"}, "grants": ["a"],
               "input_hash": keelwork_core::Digest::of(br#"{"parts":[{"text":"go","type":"text"}]}"#)}),
        json!({"type": "user.message", "parts": text("go")}),
        json!({"type": "request.configured", "system": "Pay.",
               "tools": [{"name": "pay", "description": "A tool", "parameters": {"type": "object", "properties": {}}}]}),
        json!({"type": "assistant.message", "finish": "tool_calls", "usage": usage, "cost_usd": null, "model": "scripted:model",
               "parts": [{"type": "tool_call", "id": "call_1_1", "name": "pay", "arguments": {"n": 1}}]}),
        json!({"type": "approval.requested", "approval": asked.approval, "call": "call_1_1", "tool": "pay", "arguments": {"n": 1},
               "reason": "this tool always needs approval", "requester": "ada", "expires_at": asked.expires_at,
               "requested_at": asked.requested_at.unwrap()}),
        json!({"type": "turn.ended", "outcome": "suspended", "usage": usage, "cost_usd": null, "error": null}),
        json!({"type": "approval.decided", "approval": asked.approval, "approved": true, "by": "ada", "role": "owner"}),
        json!({"type": "turn.resumed"}),
        json!({"type": "tool.dispatched", "call": "call_1_1", "tool": "pay", "effect": "once", "key": key}),
        json!({"type": "tool.result", "call": "call_1_1", "tool": "pay", "status": "ok", "parts": text("pay")}),
        json!({"type": "assistant.message", "finish": "stop", "usage": null, "cost_usd": null, "model": "scripted:model",
               "parts": text("paid")}),
        json!({"type": "turn.ended", "outcome": "completed", "usage": usage, "cost_usd": null, "error": null}),
        json!({"type": "host.closed", "why": "done"}),
    ];
    assert_eq!(events, Value::from(expected.to_vec()));
}

#[tokio::test]
async fn unknown_event_is_kept_and_passed_over_unless_it_is_critical() {
    let log = MemoryLog::new();
    let session = session(scripted([Step::text("hi")]).0.plugin(log.clone())).await;
    append(&log, &session, Entry::new("later.note", r#"{"a":1}"#)).await;
    session.turn("go").await.unwrap();
    assert_eq!(kinds(&session.fork("copy").await.unwrap()).await[0], "later.note");

    let mut newer = Entry::new("user.message", r#"{"shape":"new"}"#);
    (newer.version, newer.critical) = (2, true);
    append(&log, &session, newer).await;
    assert_eq!(code(session.turn("more").await), "session.read_only");
    assert_eq!(code(session.deliver("a", "more").await), "session.read_only");
    assert_eq!(transcript(&session).await, ["go", "hi"]);
    session.remove().await.unwrap();
}

#[tokio::test]
async fn hosts_event_cannot_pass_for_another() {
    let session = session(without_model()).await;
    for (kind, data) in
        [("tool.result", json!({})), ("Host.X", json!({})), ("host.x", json!(1)), ("host.x", json!({"type": "y"}))]
    {
        assert_eq!(code(Custom::new(kind, &data)), "event.invalid", "{kind} {data}");
    }
    assert_eq!(code(session.record(Custom::new("skills.loaded", &json!({})).unwrap()).await), "event.invalid");
}
