//! The model kit's scenes, played in each protocol.

use std::sync::Arc;

use keelwork_conformance::models::model::{Scene, Subject};
use keelwork_core::model::{Model, ModelErrorKind as Kind};
use keelwork_core::{Result, Usage, async_trait};
use keelwork_models::Protocol::{self, Anthropic, OpenAiChat, OpenAiResponses};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rules::check;
use crate::server::{End, Reply, Server, models};

pub(super) struct Stage {
    protocol: Protocol,
    server: Mutex<Option<Arc<Server>>>,
}

impl Stage {
    pub(super) fn new(protocol: Protocol) -> Self {
        Self { protocol, server: Mutex::default() }
    }

    fn server(&self) -> Arc<Server> {
        self.server.lock().clone().unwrap()
    }
}

#[async_trait]
impl Subject for Stage {
    async fn stage(&self, scenes: Vec<Scene>) -> Result<Arc<dyn Model>> {
        let protocol = self.protocol;
        let server = Server::new(move |place, seen| match check(protocol, seen) {
            Ok(()) => play(protocol, &scenes[place.min(scenes.len() - 1)]),
            Err(rule) => Reply::error(400, &rule),
        });
        let server = Arc::new(server.await);
        *self.server.lock() = Some(server.clone());
        Ok(Arc::new(
            models(server.endpoint().protocol(protocol))
                .configure(|options| options.max_retries = Some(1))
                .build()
                .await?,
        ))
    }

    fn last_request(&self) -> String {
        self.server().last().text
    }

    async fn abandoned(&self) {
        self.server().wait_for_closed(1).await;
    }
}

pub(crate) fn play(protocol: Protocol, scene: &Scene) -> Reply {
    let stop = end(protocol, false, None);
    match scene {
        Scene::Text(pieces) => Reply::events(pieces.iter().map(|piece| text(protocol, piece)).chain([stop])),
        Scene::Usage(usage) => Reply::events([text(protocol, "Hi"), end(protocol, false, Some(*usage))]),
        Scene::Calls(all) => Reply::events(
            all.iter().enumerate().flat_map(|(index, it)| call(protocol, index, &it.to_string())).chain([stop]),
        ),
        Scene::CutCall(so_far) => {
            Reply::events(call(protocol, 0, so_far).into_iter().chain([end(protocol, true, None)]))
        }
        Scene::Signed(signature) => {
            Reply::events([signed(protocol, signature)].into_iter().chain(call(protocol, 1, "{}")).chain([stop]))
        }
        Scene::Truncated(so_far) => Reply::events([text(protocol, so_far)]),
        Scene::Stall(so_far) => Reply::events([text(protocol, so_far)]).end(End::Hang),
        Scene::Fail(Kind::RateLimited) => Reply::error(429, "Slow down"),
        Scene::Fail(Kind::Overloaded) => Reply::error(503, "Busy"),
        Scene::Fail(Kind::Server) => Reply::error(500, "Oops"),
        Scene::Fail(Kind::ContextOverflow) => Reply::error(400, "prompt is too long"),
        Scene::Fail(Kind::Quota) => Reply::error(402, "Pay"),
        Scene::Fail(Kind::Auth) => Reply::error(401, "Who?"),
        Scene::Fail(Kind::InvalidRequest) => Reply::error(400, "No"),
        other => panic!("cannot play {other:?}"),
    }
}

fn gemini(part: Value) -> Value {
    json!({"candidates": [{"content": {"parts": [part]}}]})
}

fn text(protocol: Protocol, text: &str) -> Value {
    match protocol {
        OpenAiChat => json!({"choices": [{"delta": {"content": text}}]}),
        OpenAiResponses => json!({"type": "response.output_text.delta", "delta": text}),
        Anthropic => json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
        _ => gemini(json!({"text": text})),
    }
}

fn call(protocol: Protocol, index: usize, arguments: &str) -> Vec<Value> {
    match protocol {
        OpenAiChat => vec![
            json!({"choices": [{"delta": {"tool_calls": [{"index": index, "function": {"name": "read", "arguments": arguments}}]}}]}),
        ],
        OpenAiResponses => vec![
            json!({"type": "response.output_item.added", "output_index": index, "item": {"type": "function_call", "name": "read"}}),
            json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": arguments}),
        ],
        Anthropic => vec![
            json!({"type": "content_block_start", "index": index, "content_block": {"type": "tool_use", "name": "read", "input": {}}}),
            json!({"type": "content_block_delta", "index": index, "delta": {"type": "input_json_delta", "partial_json": arguments}}),
            json!({"type": "content_block_stop", "index": index}),
        ],
        // Gemini sends a call whole or not at all.
        _ => serde_json::from_str(arguments)
            .into_iter()
            .map(|args: Value| gemini(json!({"functionCall": {"name": "read", "args": args}})))
            .collect(),
    }
}

fn signed(protocol: Protocol, signature: &str) -> Value {
    match protocol {
        OpenAiChat => {
            json!({"choices": [{"delta": {"reasoning_details": [{"type": "reasoning.encrypted", "data": signature}]}}]})
        }
        OpenAiResponses => {
            json!({"type": "response.output_item.done", "item": {"type": "reasoning", "id": "rs_1", "encrypted_content": signature}})
        }
        Anthropic => {
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "signature": signature}})
        }
        _ => gemini(json!({"text": "Hm", "thought": true, "thoughtSignature": signature})),
    }
}

fn end(protocol: Protocol, cut: bool, usage: Option<Usage>) -> Value {
    let reason = |stop, length| if cut { length } else { stop };
    match protocol {
        OpenAiChat => json!({"choices": [{"finish_reason": reason("stop", "length")}], "usage": usage.map(|it| json!({
            "prompt_tokens": it.input, "prompt_tokens_details": {"cached_tokens": it.cache_read},
            "completion_tokens": it.output, "completion_tokens_details": {"reasoning_tokens": it.reasoning},
        }))}),
        OpenAiResponses => {
            json!({"type": reason("response.completed", "response.incomplete"), "response": {"usage": usage.map(|it| json!({
                "input_tokens": it.input, "input_tokens_details": {"cached_tokens": it.cache_read},
                "output_tokens": it.output, "output_tokens_details": {"reasoning_tokens": it.reasoning},
            }))}})
        }
        Anthropic => {
            json!({"type": "message_delta", "delta": {"stop_reason": reason("end_turn", "max_tokens")}, "usage": usage.map(|it| json!({
                "input_tokens": it.input - it.cache_read, "cache_read_input_tokens": it.cache_read,
                "output_tokens": it.output, "output_tokens_details": {"thinking_tokens": it.reasoning},
            }))})
        }
        _ => {
            json!({"candidates": [{"finishReason": reason("STOP", "MAX_TOKENS")}], "usageMetadata": usage.map(|it| json!({
                "promptTokenCount": it.input, "cachedContentTokenCount": it.cache_read,
                "candidatesTokenCount": it.output - it.reasoning, "thoughtsTokenCount": it.reasoning,
            }))})
        }
    }
}
