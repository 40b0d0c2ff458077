//! Whole agents whose sessions hold files and the results of hosted tools.

use base64::{Engine, prelude::BASE64_STANDARD};
use keelwork::{Agent, AgentBuilder, HostedTool, NamedAgent, Sqlite, Tool, TurnStatus, Usd, media};
use keelwork_conformance::{files, rig::Runs, rig::code};
use keelwork_models::Protocol::{Anthropic, Gemini, OpenAiResponses};
use keelwork_models::{Models, Price};
use serde_json::{Value, json};

use crate::clouds::{AWS_KEYS, Route, token_server};
use crate::rules::{PROTOCOLS, strict};
use crate::server::{Reply, Server, models};

async fn restarted(folder: &tempfile::TempDir, models: Models) -> Agent {
    keelwork::standard().plugin(Sqlite::at(folder.path().join("agent.db"))).plugin(models).build().await.unwrap()
}

#[tokio::test]
async fn session_with_a_pdf_moves_between_protocols_and_survives_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let mut pdf = Some(media::read("plan.pdf", files::pdf(2)).unwrap());
    let encoded = BASE64_STANDARD.encode(files::pdf(2));
    let mut ask = async |models: Models, server: &Server| {
        let agent = restarted(&folder, models).await;
        let turn = agent.session("ada", "talk").await.unwrap().turn("What does the plan say?");
        let outcome = pdf.take().into_iter().fold(turn, |turn, pdf| turn.file(pdf)).await.unwrap();
        assert_eq!((outcome.status, outcome.warnings), (TurnStatus::Completed, vec![]));
        assert_eq!(server.last().text.matches(&encoded).count(), 1, "{}", server.last().target);
        agent.shutdown(std::time::Duration::from_secs(60)).await.unwrap();
    };
    let tokens = token_server().await;
    // In the second round, each route is sent what all the others said.
    for _ in 0..2 {
        for protocol in PROTOCOLS {
            let server = strict(protocol, None).await;
            ask(models(server.endpoint().protocol(protocol)), &server).await;
        }
        for route in Route::ALL {
            let server = route.greeting().await;
            ask(route.models(&server, &tokens, AWS_KEYS), &server).await;
        }
    }
}

/// An agent whose own model takes audio, and whose agent `writer` has one that does not.
fn hearing_and_deaf(hearing: &Server, deaf: &Server) -> AgentBuilder {
    let models = models(hearing.endpoint().protocol(Gemini)).endpoint("deaf", deaf.endpoint().protocol(Anthropic));
    keelwork::standard().plugin(models).agent(NamedAgent::new("writer", "Writes").model("deaf:test").handoff())
}

#[tokio::test]
async fn recording_is_refused_by_the_model_that_would_read_it_and_one_from_earlier_is_warned_of() {
    let (hearing, deaf) = (strict(Gemini, None).await, strict(Anthropic, None).await);
    let agent = hearing_and_deaf(&hearing, &deaf).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    let wav = media::read("call.wav", files::wav(1)).unwrap();
    let listen = || session.turn("Listen").file(wav.clone());

    assert_eq!(code(listen().model("deaf:test").await), "file.not_accepted");
    assert_eq!(code(listen().agent("writer").await), "file.not_accepted");
    assert_eq!(listen().await.unwrap().warnings, []);
    let warnings = session.turn("Write it up").agent("writer").await.unwrap().warnings;
    assert_eq!(warnings.iter().map(|warning| warning.code()).collect::<Vec<_>>(), ["omitted.files"]);
    // The conversation is now the writer's.
    assert_eq!(code(listen().await), "file.not_accepted");
    assert_eq!(code(session.deliver("1", [wav.into()]).await), "file.not_accepted");
    assert_eq!((hearing.seen().len(), deaf.seen().len()), (1, 1));
}

#[tokio::test]
async fn file_that_steers_a_turn_must_suit_that_turns_model() {
    let call = json!({"type": "tool_use", "id": "t1", "name": "pay", "input": {}});
    let asks = Reply::events([json!({"type": "message", "content": [call], "stop_reason": "tool_use"})]);
    let (hearing, deaf) = (strict(Gemini, None).await, strict(Anthropic, Some(asks)).await);
    let pay = Tool::new("pay", "Pay", |_: Value, _| async { Ok(()) }).needs_approval();
    let agent = hearing_and_deaf(&hearing, &deaf).tool(pay).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    assert_eq!(session.turn("Pay").model("deaf:test").await.unwrap().status, TurnStatus::Suspended);
    let wav = media::read("call.wav", files::wav(1)).unwrap();
    assert_eq!(code(session.steer([wav.into()]).await), "file.not_accepted");
}

fn search() -> Value {
    json!({"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "tides"}})
}

fn response(output: &[Value]) -> Reply {
    let response = json!({"status": "completed", "output": output, "usage": {"input_tokens": 9, "output_tokens": 9}});
    Reply::events([json!({"type": "response.completed", "response": response})])
}

#[tokio::test]
async fn write_after_a_search_needs_approval_however_the_search_was_turned_on() {
    let write = json!({"type": "function_call", "call_id": "c1", "name": "write", "arguments": "{}"});
    for (through_body, output, status) in [
        (true, vec![search(), write.clone()], TurnStatus::Suspended),
        (false, vec![search(), write.clone()], TurnStatus::Suspended),
        (false, vec![write.clone()], TurnStatus::Completed),
    ] {
        let server = strict(OpenAiResponses, Some(response(&output))).await;
        let mut endpoint = server.endpoint().protocol(OpenAiResponses);
        if through_body {
            endpoint = endpoint.body_field("tools", json!([{"type": "web_search"}]));
        }
        let runs = Runs::default();
        let agent = keelwork::standard().plugin(models(endpoint)).tool(runs.tool("write")).build().await.unwrap();
        let mut turn = agent.session("ada", "talk").await.unwrap().turn("Note the tides");
        if !through_body {
            turn = turn.grant("hosted.search").hosted_tool(HostedTool::WebSearch);
        }
        assert_eq!(turn.await.unwrap().status, status);
        assert_eq!(runs.all().is_empty(), status == TurnStatus::Suspended);
    }
}

#[tokio::test]
async fn searches_are_paid_for_and_a_cap_leaves_room_for_all_that_are_allowed() {
    let cited = json!({"type": "url_citation", "url": "https://tides.example", "start_index": 3, "end_index": 7});
    let said =
        json!({"type": "message", "content": [{"type": "output_text", "text": "At noon.", "annotations": [cited]}]});
    let server = Server::replying([response(&[search(), said])]).await;
    let models = models(server.endpoint().protocol(OpenAiResponses)).price("lab:test", Price::new(0.0, 0.0).unwrap());
    let agent = keelwork::standard().plugin(models).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    let ask = |cents| {
        let turn = session.turn("When?").grant("hosted.search").hosted_tool(HostedTool::WebSearch);
        turn.max_cost(Usd::from_cents(cents))
    };
    // Five searches are allowed, at a cent each.
    assert_eq!((ask(4).await.unwrap().status, server.seen().len()), (TurnStatus::Partial, 0));
    let outcome = ask(6).await.unwrap();
    assert_eq!((outcome.cost_usd, outcome.usage.unwrap().web_searches), (Some(Usd::from_cents(1)), 1));
    assert_eq!(&outcome.reply[outcome.citations[0].span.clone()], "noon");
}
