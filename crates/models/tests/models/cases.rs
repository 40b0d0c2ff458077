//! The cases in `tests/wire`: replies in the shapes that real servers send, and what must be made of each.

use std::collections::{BTreeMap, HashSet};

use keelwork_core::message::{AssistantMessage, Part, ToolCall};
use keelwork_core::{Result, model::Model};
use keelwork_models::{Client, Protocol};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::conversation::{Heard, with_tools};
use crate::server::{Reply, Server};

#[derive(Clone, Deserialize)]
pub(crate) struct Case {
    #[serde(skip)]
    pub name: String,
    status: u16,
    headers: BTreeMap<String, String>,
    pub body: String,
    pub expect: Value,
}

impl Case {
    pub(crate) fn all(protocol: Protocol) -> Vec<Self> {
        let files = std::fs::read_dir(format!("{}/tests/wire/{protocol}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut names: Vec<_> = files.map(|file| file.unwrap().path().file_stem().unwrap().to_owned()).collect();
        names.sort();
        names.iter().map(|name| Self::named(protocol, name.to_str().unwrap())).collect()
    }

    pub(crate) fn named(protocol: Protocol, name: &str) -> Self {
        let text = std::fs::read_to_string(format!("{}/tests/wire/{protocol}/{name}.json", env!("CARGO_MANIFEST_DIR")));
        Self { name: format!("{protocol}/{name}"), ..serde_json::from_str(&text.unwrap()).unwrap() }
    }

    pub(crate) fn whole(&self) -> Reply {
        Reply { headers: self.headers.clone().into_iter().collect(), ..Reply::new(self.status, &self.body) }
    }

    /// What is expected of the reply itself.
    pub(crate) fn expected(&self) -> Value {
        let mut expect = self.expect.clone();
        expect.as_object_mut().unwrap().remove("echo");
        expect
    }
}

/// Asks `client`, and describes the outcome as a case does.
pub(crate) async fn outcome(client: &Client) -> Value {
    let mut heard = Heard::default();
    describe(client.generate(with_tools(), &mut heard).await, &heard)
}

fn describe(outcome: Result<AssistantMessage>, heard: &Heard) -> Value {
    let mut described = match outcome {
        Err(error) => json!({
            "error": error.code().strip_prefix("model."),
            "retryable": error.is_retryable(),
            "retry_after_ms": error.retry_after().map(|wait| wait.as_millis() as u64),
        }),
        Ok(reply) => {
            let reasoning =
                reply.parts.iter().map(|part| if let Part::Reasoning(text) = part { &*text.text } else { "" });
            assert_eq!((&*heard.text, &*heard.reasoning), (&*reply.parts.text(), &*reasoning.collect::<String>()));
            let ids: HashSet<_> =
                reply.parts.calls().map(|call| call.id.as_str()).filter(|id| !id.is_empty()).collect();
            let calls: Vec<_> =
                reply.parts.calls().map(|call| json!({"name": call.name, "arguments": call.arguments})).collect();
            assert_eq!(ids.len(), calls.len(), "each call has an id of its own");
            for call in reply.parts.calls() {
                let pieces =
                    heard.arguments.iter().filter(|[id, tool, _]| id == call.id.as_str() && *tool == *call.name);
                let streamed: String = pieces.map(|[.., text]| text.as_str()).collect();
                assert_eq!(ToolCall::parse("", "", &streamed).arguments, call.arguments, "streamed as {streamed}");
            }
            let reasoning = Some(&heard.reasoning).filter(|text| !text.is_empty());
            json!({"text": heard.text, "reasoning": reasoning, "tool_calls": calls, "finish": reply.finish, "usage": reply.usage})
        }
    };
    described.as_object_mut().unwrap().retain(|name, value| !value.is_null() || name == "usage");
    described
}

/// The length of the long pieces that a body is cut into, from each possible offset.
const STRIDE: usize = 200;

/// Each case whole, a byte at a time, and in long pieces such that every byte begins a piece in some run.
async fn replay(protocol: Protocol, count: usize) {
    let cases = Case::all(protocol);
    assert_eq!(cases.len(), count);
    for case in cases {
        let body = case.body.as_bytes();
        let shifted =
            (0..STRIDE.min(body.len())).map(|at| [&body[..at]].into_iter().chain(body[at..].chunks(STRIDE)).collect());
        let runs: Vec<Vec<&[u8]>> = [vec![body], body.chunks(1).collect()].into_iter().chain(shifted).collect();
        let replies = runs
            .iter()
            .map(|pieces| Reply { chunks: pieces.iter().map(|piece| piece.to_vec()).collect(), ..case.whole() });
        let server = Server::replying(replies).await;
        let (client, expected) = (server.client(protocol).await, case.expected());
        for pieces in runs {
            assert_eq!(
                outcome(&client).await,
                expected,
                "{}, with a first piece of {} bytes",
                case.name,
                pieces[0].len()
            );
        }
    }
}

#[tokio::test]
async fn chat_cases_pass_however_they_are_split() {
    replay(Protocol::OpenAiChat, 22).await;
}

#[tokio::test]
async fn responses_cases_pass_however_they_are_split() {
    replay(Protocol::OpenAiResponses, 7).await;
}

#[tokio::test]
async fn anthropic_cases_pass_however_they_are_split() {
    replay(Protocol::Anthropic, 11).await;
}

#[tokio::test]
async fn gemini_cases_pass_however_they_are_split() {
    replay(Protocol::Gemini, 9).await;
}
