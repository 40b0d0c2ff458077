//! A Claude that binds its thinking to the prompt that came before it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use keelwork_core::event::TurnStatus;
use keelwork_core::model::ModelRequest;
use keelwork_core::tool::Tool;
use keelwork_models::Protocol::Anthropic;
use serde_json::{Value, json};

use crate::conversation::{continue_with, with_tools};
use crate::server::{Reply, Seen, Server, models};

fn blocks(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().unwrap().iter()
}

/// Covers the system prompt, the tools and the first `count` messages, but no thinking and no cache marker.
fn signature(body: &Value, count: usize) -> String {
    let messages = &body["messages"].as_array().unwrap()[..count];
    let said = messages.iter().flat_map(blocks).filter(|block| block["type"] != "thinking");
    let fixed = [&body["system"], &body["tools"]].into_iter().filter_map(Value::as_array).flatten();
    let unmarked = fixed.chain(said).cloned().map(|mut block| {
        block.as_object_mut().unwrap().remove("cache_control");
        block
    });
    BuildHasherDefault::<DefaultHasher>::new().hash_one(unmarked.collect::<Vec<_>>()).to_string()
}

/// For each thinking block in the request, whether it is still valid.
fn validity(seen: &Seen) -> Vec<bool> {
    let body = seen.json();
    let messages = body["messages"].as_array().unwrap().iter().enumerate();
    let thoughts = messages.flat_map(|(place, message)| blocks(message).map(move |block| (place, block)));
    let thoughts = thoughts.filter(|(_, block)| block["type"] == "thinking");
    thoughts.map(|(place, block)| block["signature"] == signature(&body, place)).collect()
}

/// It calls `read` in each of its first `calls` replies.
async fn claude(calls: usize, can_drop: bool) -> Server {
    Server::new(move |place, seen| {
        let body = seen.json();
        let drops = body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block";
        let has_beta = seen.header("anthropic-beta").is_some_and(|betas| betas.contains("thinking-binding-controls"));
        if drops && !(can_drop && has_beta) {
            return Reply::error(400, "thinking.block_binding: Extra inputs are not permitted");
        }
        if !drops && validity(seen).contains(&false) {
            let complaint = "Invalid `signature` in `thinking` block. The block is bound to a different conversation.";
            return Reply::error(400, complaint);
        }
        let count = body["messages"].as_array().unwrap().len();
        let thought = json!({"type": "thinking", "thinking": "", "signature": signature(&body, count)});
        let call = json!({"type": "tool_use", "id": format!("t{place}"), "name": "read", "input": {"path": place}});
        let last = if count / 2 < calls { call } else { json!({"type": "text", "text": "Done"}) };
        Reply::new(200, json!({"type": "message", "content": [thought, last], "stop_reason": "end_turn"}))
    })
    .await
}

#[tokio::test]
async fn a_large_result_costs_no_request_and_no_reasoning() {
    let server = claude(4, true).await;
    let read = Tool::new("read", "Read", |_: Value, _| async { Ok("a row of a long file\n".repeat(5000)) });
    let models = models(server.endpoint().protocol(Anthropic)).model("lab:claude-sonnet-5-6");
    let agent = keelwork::standard().plugin(models).tool(read).build().await.unwrap();
    let outcome = agent.session("ann", "s").await.unwrap().turn("Read").await.unwrap();
    assert_eq!((outcome.status, server.seen().len()), (TurnStatus::Completed, 5));
    assert!(server.last().text.len() < 100_000, "the results were not shortened");
    assert_eq!(validity(&server.last()), [true; 4]);
}

#[tokio::test]
async fn a_changed_prefix_costs_only_the_reasoning_before_the_change() {
    let changes: [fn(&mut ModelRequest); 2] =
        [|request| request.system = "Be thorough.".into(), |request| request.tools = request.tools[..1].into()];
    // A model of the table, one that is not in it, and a gateway that cannot drop stale thinking.
    for (id, can_drop, refusals) in [("claude-sonnet-5-6", true, 0), ("next", true, 1), ("claude-opus-5-6", false, 2)] {
        for change in changes {
            let server = claude(9, can_drop).await;
            let models = models(server.endpoint().protocol(Anthropic)).model(format!("lab:{id}"));
            let client = models.build().await.unwrap();
            let mut request = with_tools();
            for step in 0..6 {
                if step == 2 {
                    change(&mut request);
                }
                let reply = client.reply(request.clone()).await.unwrap();
                continue_with(&mut request, &reply);
            }
            let valid = validity(&server.last()).into_iter().filter(|is_valid| *is_valid).count();
            assert_eq!((server.seen().len() - 6, valid), (refusals, 3), "{id}");
        }
    }
}
