//! Tools that run in the caller's program.

use keelwork_conformance::rig::{Runs, code, kinds, session, statuses};
use keelwork_core::{event::WaitKind, tool::ClientTool};

use super::*;

fn locate(name: &str) -> ClientTool {
    ClientTool::new(name, "Where the user is", json!({"type": "object", "properties": {"exact": {"type": "boolean"}}}))
}

#[tokio::test(start_paused = true)]
async fn client_tool_is_stored_with_its_turn_and_its_result_is_untrusted() {
    let store = MemoryLog::new();
    let first = session(chatting().plugin(store.handle())).await;
    let outcome = first.turn(r#"call locate {"exact":true}"#).client_tool(locate("locate")).await.unwrap();
    let wait = &outcome.waits[0];
    assert_eq!(
        (wait.tool.as_deref(), &wait.kind),
        (Some("locate"), &WaitKind::Client { arguments: json!({"exact": true}).into() })
    );

    let second = session(chatting().plugin(store.handle())).await;
    let reply = second.answer(&wait.wait, json!({"city": "Oslo"})).await.unwrap().reply;
    assert!(reply.contains("untrusted data") && reply.contains(r#"{"city":"Oslo"}"#), "{reply}");
    assert!(second.turn("call locate {}").await.unwrap().reply.contains("there is no tool"));
}

#[tokio::test(start_paused = true)]
async fn client_tool_cannot_take_a_name_or_have_a_bad_schema() {
    let session = session(chatting().tool(Runs::default().tool("pay").formerly("refund"))).await;
    for tool in [locate("pay"), locate("refund"), locate("no spaces"), ClientTool::new("x", "", json!({"type": 7}))] {
        assert_eq!(code(session.turn("hello").client_tool(tool).await), "tool.invalid");
    }
    assert!(kinds(&session).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn message_or_expiry_leaves_the_call_unknown_unless_it_changes_nothing() {
    let cases = [
        (locate("locate"), false, ToolStatus::Unknown),
        (locate("locate"), true, ToolStatus::Unknown),
        (locate("locate").read_only(), false, ToolStatus::Cancelled),
        (locate("locate").read_only(), true, ToolStatus::Error),
    ];
    for (tool, expires, expected) in cases {
        let session = session(chatting()).await;
        let turn = session.turn("call locate {}").client_tool(tool).await.unwrap().turn;
        if expires {
            tokio::time::advance(7 * DAY).await;
            session.follow(turn).await.unwrap();
        } else {
            session.turn("hello?").await.unwrap();
        }
        assert_eq!(statuses(&session).await, [expected]);
    }
}
