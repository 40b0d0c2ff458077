//! An Ollama that cuts a long prompt without a word.

use std::sync::atomic::{AtomicBool, Ordering};

use keelwork_core::event::TurnStatus;
use keelwork_core::message::Message;
use keelwork_core::model::{Model, ModelChoice, ModelRequest};
use keelwork_core::tool::Tool;
use keelwork_models::Models;
use serde_json::{Value, json};

use crate::server::{Reply, Server};

const WINDOW: usize = 4096;

/// It lists the model once that has been asked, and keeps `kept` tokens of a prompt that does not fit.
async fn ollama(bytes_a_token: usize, kept: usize) -> Server {
    let is_loaded = AtomicBool::new(false);
    Server::new(move |_, seen| {
        if seen.target == "/api/ps" {
            let other = json!({"name": "other:latest", "context_length": 131_072});
            let own = is_loaded.load(Ordering::SeqCst).then(|| json!({"name": "m:latest", "context_length": WINDOW}));
            let loaded: Vec<_> = [other].into_iter().chain(own).collect();
            return Reply::new(200, json!({"models": loaded}));
        }
        is_loaded.store(true, Ordering::SeqCst);
        let tokens = seen.text.len() / bytes_a_token;
        let call = json!({"tool_calls": [{"id": "a", "function": {"name": "read", "arguments": "{}"}}]});
        let must_call = seen.json().get("tools").is_some() && !seen.text.contains("tool_call_id");
        let delta = if must_call { call } else { json!({"content": if tokens > WINDOW { "Cut" } else { "Whole" }}) };
        let usage = json!({"prompt_tokens": if tokens > WINDOW { kept } else { tokens }, "completion_tokens": 1});
        Reply::events([json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage})])
    })
    .await
}

fn on(server: &Server) -> Models {
    Models::new().environment([("OLLAMA_HOST", server.address.to_string())]).model("ollama:m")
}

fn prompt(bytes: usize) -> ModelRequest {
    ModelRequest::new([Message::user("word ".repeat(bytes / 5))])
}

#[tokio::test]
async fn a_cut_prompt_is_an_overflow_and_teaches_the_window() {
    for (bytes, bytes_a_token, kept) in [(40_000, 4, WINDOW), (40_000, 4, 900), (12_000, 2, WINDOW), (12_000, 2, 2050)]
    {
        let server = ollama(bytes_a_token, kept).await;
        let client = on(&server).build().await.unwrap();
        let error = client.reply(prompt(bytes)).await.unwrap_err();
        assert_eq!(error.code(), "model.context_overflow");
        assert!(error.message().contains("4096 tokens") && error.message().contains("OLLAMA_CONTEXT_LENGTH"));
        assert_eq!(client.profile(&ModelChoice::General).context_window, Some(4096));
        assert_eq!(client.reply(prompt(6000)).await.unwrap().parts.text(), "Whole");
    }
}

#[tokio::test]
async fn earlier_messages_that_were_dropped_whole_are_an_overflow() {
    for (bytes_a_token, expected) in [(2, "model.context_overflow"), (5, "Whole")] {
        let server = ollama(bytes_a_token, 30).await;
        let mut request = prompt(12_000);
        request.messages.push(Message::user("What is their sum?"));
        let answer = match on(&server).build().await.unwrap().reply(request).await {
            Ok(reply) => reply.parts.text().into_owned(),
            Err(error) => error.code().to_owned(),
        };
        assert_eq!(answer, expected);
    }
}

#[tokio::test]
async fn a_prompt_that_cannot_fit_a_loaded_model_is_not_sent() {
    let server = ollama(4, WINDOW).await;
    let client = on(&server).build().await.unwrap();
    client.reply(prompt(10)).await.unwrap();
    client.reply(prompt(40_000)).await.unwrap_err();
    let targets: Vec<_> = server.seen().into_iter().map(|seen| seen.target).collect();
    assert_eq!(targets, ["/v1/chat/completions", "/api/ps"]);
}

#[tokio::test]
async fn a_server_that_does_not_tell_its_window_is_still_asked() {
    let server =
        Server::new(|_, seen| if seen.method == "GET" { Reply::new(404, "") } else { Reply::text("Hi") }).await;
    assert_eq!(on(&server).build().await.unwrap().reply(prompt(40_000)).await.unwrap().parts.text(), "Hi");
}

#[tokio::test]
async fn an_agent_fits_its_request_to_the_window_that_it_learns() {
    let server = ollama(4, WINDOW).await;
    let read = Tool::new("read", "Read", |_: Value, _| async { Ok("a line of the log\n".repeat(1500)) });
    let agent = keelwork::standard().plugin(on(&server)).tool(read).build().await.unwrap();
    let outcome = agent.session("ann", "s").await.unwrap().turn("Read the log").await.unwrap();
    assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Completed, "Whole"));
}
