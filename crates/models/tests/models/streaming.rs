//! What the observer hears while a reply is written: arguments, reasoning and a wrapped output.

use keelwork_conformance::models::model::Scene;
use keelwork_core::message::{AssistantMessage, Part};
use keelwork_core::model::{Effort, Model, ModelRequest};
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use keelwork_models::StreamEvent;
use serde_json::{Value, json};

use crate::cases::Case;
use crate::conversation::{Heard, hello, with_tools};
use crate::kits::stage::play;
use crate::rules::strict;
use crate::server::{End, Reply, Server, models};

async fn hear(protocol: Protocol, reply: Reply, request: ModelRequest) -> (AssistantMessage, Heard) {
    let server = Server::replying([reply]).await;
    let mut heard = Heard::default();
    let reply = server.client(protocol).await.generate(request, &mut heard).await.unwrap();
    (reply, heard)
}

fn piece(index: usize, id: Option<&str>, arguments: &str) -> Value {
    let function = json!({"name": id.map(|_| "read"), "arguments": arguments});
    json!({"tool_calls": [{"index": index, "id": id, "function": function}]})
}

#[tokio::test]
async fn arguments_are_given_before_the_reply_ends() {
    let start = piece(0, Some("c1"), r#"{"path":"#);
    let server = Server::replying([Reply::events([json!({"choices": [{"delta": start}]})]).end(End::Hang)]).await;
    let client = server.client(OpenAiChat).await;
    let Some(Ok(StreamEvent::Arguments(delta))) = client.stream(with_tools()).next().await else { panic!() };
    assert_eq!((delta.call.as_str(), &*delta.tool, &*delta.text), ("c1", "read", r#"{"path":"#));
}

#[tokio::test]
async fn interleaved_calls_and_calls_that_share_an_id_are_told_apart() {
    for second_id in ["c2", "c1"] {
        let reply = Reply::deltas([
            piece(0, Some("c1"), r#"{"path":"#),
            piece(1, Some(second_id), r#"{"path":"#),
            piece(0, None, r#""a"}"#),
            piece(1, None, r#""b"}"#),
        ]);
        let (reply, heard) = hear(OpenAiChat, reply, with_tools()).await;
        let streamed = reply.parts.calls().map(|call| {
            let pieces = heard.arguments.iter().filter(|[id, ..]| id == call.id.as_str());
            pieces.map(|[.., text]| text.as_str()).collect::<String>()
        });
        assert_eq!(streamed.collect::<Vec<_>>(), [r#"{"path":"a"}"#, r#"{"path":"b"}"#]);
    }
}

#[tokio::test]
async fn an_output_that_is_wrapped_in_an_object_streams_without_the_wrapping() {
    let mut request = hello();
    request.output_schema = Some(json!({"type": "array", "items": {"type": "string"}}).into());
    let server = strict(OpenAiChat, None).await;
    server.client(OpenAiChat).await.reply(request.clone()).await.unwrap();
    let key = server.last().json()["response_format"]["json_schema"]["schema"]["required"][0].take();
    let wrapped = format!(r#"{{ {key}: ["a }} ", "é"] }} "#);
    let characters: Vec<_> = wrapped.chars().map(|character| json!({"content": character})).collect();

    let (reply, heard) = hear(OpenAiChat, Reply::deltas(characters.clone()), request.clone()).await;
    assert_eq!((&*heard.text, &*reply.parts.text()), (r#"["a } ", "é"]"#, r#"["a } ", "é"]"#));

    let begun = characters[..characters.len() - 8].iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    let server = Server::replying([Reply::events(begun).end(End::Hang)]).await;
    let client = server.client(OpenAiChat).await;
    let Some(Ok(StreamEvent::Text(text))) = client.stream(request).next().await else { panic!() };
    assert!(text.starts_with('['), "{text}");
}

#[tokio::test]
async fn the_text_of_reasoning_is_asked_for_where_a_model_reasons() {
    for (protocol, id, place, expected) in [
        (Anthropic, "claude-sonnet-5-6", "/thinking/display", json!("summarized")),
        (OpenAiResponses, "gpt-6.2-sol", "/reasoning/summary", json!("auto")),
        (Gemini, "gemini-3.8-flash", "/generationConfig/thinkingConfig/includeThoughts", json!(true)),
    ] {
        let server = strict(protocol, None).await;
        let client = models(server.endpoint().protocol(protocol)).model(format!("lab:{id}")).build().await.unwrap();
        let mut request = hello();
        request.settings.effort = Some(Effort::High);
        client.reply(request).await.unwrap();
        assert_eq!(server.last().json().pointer(place), Some(&expected), "{id}");
    }
}

#[tokio::test]
async fn an_account_that_may_not_see_reasoning_keeps_its_effort_and_is_refused_once() {
    let plain = Case::named(OpenAiResponses, "plain-text").whole();
    let server = Server::new(move |_, seen| match seen.json()["reasoning"].get("summary") {
        Some(_) => Reply::error(400, "Your organization must be verified to generate reasoning summaries."),
        None => plain.clone(),
    });
    let server = server.await;
    let client = server.client(OpenAiResponses).await;
    let mut request = hello();
    request.settings.effort = Some(Effort::High);
    for _ in 0..2 {
        client.reply(request.clone()).await.unwrap();
    }
    assert_eq!((server.seen().len(), &server.last().json()["reasoning"]), (3, &json!({"effort": "high"})));
}

#[tokio::test]
async fn the_parts_of_a_summary_of_reasoning_are_paragraphs() {
    let event =
        |kind: &str, delta: &str| json!({"type": format!("response.{kind}"), "output_index": 0, "delta": delta});
    let part = |text| [event("reasoning_summary_part.added", ""), event("reasoning_summary_text.delta", text)];
    let mut reply = Reply::events([part("One."), part("Two.")].concat());
    reply.chunks.extend(play(OpenAiResponses, &Scene::Text(Vec::new())).chunks);
    let (reply, heard) = hear(OpenAiResponses, reply, hello()).await;
    assert!(matches!(&reply.parts[0], Part::Reasoning(thought) if thought.text == "One.\n\nTwo."), "{reply:?}");
    assert_eq!(heard.reasoning, "One.\n\nTwo.");
}
