//! A stand-in for Bedrock's Converse: the frames that it sends.

use keelwork_conformance::models::model::Scene;
use keelwork_core::model::ModelErrorKind as Kind;
use serde_json::{Value, json};

use crate::server::{End, Reply};

/// One frame of an event stream, with these headers.
pub(crate) fn frame(headers: &[(&str, &str)], payload: &Value) -> Vec<u8> {
    const STRING: u8 = 7;
    let mut head = Vec::new();
    for (name, value) in headers {
        head.push(name.len() as u8);
        head.extend(name.bytes().chain([STRING]).chain((value.len() as u16).to_be_bytes()).chain(value.bytes()));
    }
    let payload = payload.to_string();
    let mut frame = [16 + head.len() + payload.len(), head.len()].map(|size| (size as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(head.into_iter().chain(payload.bytes()));
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

pub(crate) fn event(name: &str, payload: Value) -> Vec<u8> {
    frame(&[(":event-type", name), (":content-type", "application/json"), (":message-type", "event")], &payload)
}

pub(crate) fn delta(index: usize, delta: Value) -> Vec<u8> {
    // Bedrock pads each event.
    event("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta, "p": "abcdefg"}))
}

pub(crate) fn stop(reason: &str) -> Vec<u8> {
    event("messageStop", json!({"stopReason": reason}))
}

pub(crate) fn stream(frames: impl IntoIterator<Item = Vec<u8>>) -> Reply {
    let start = event("messageStart", json!({"role": "assistant"}));
    Reply { chunks: [start].into_iter().chain(frames).collect(), ..Reply::new(200, "") }
}

pub(crate) fn call(index: usize, pieces: &[&str]) -> Vec<Vec<u8>> {
    let start = json!({"toolUse": {"toolUseId": format!("tooluse_{index}"), "name": "read"}});
    let start = event("contentBlockStart", json!({"contentBlockIndex": index, "start": start}));
    let pieces = pieces.iter().map(|piece| delta(index, json!({"toolUse": {"input": piece}})));
    [start].into_iter().chain(pieces).chain([event("contentBlockStop", json!({"contentBlockIndex": index}))]).collect()
}

pub(crate) fn play(scene: &Scene) -> Reply {
    let text = |text: &&str| delta(0, json!({"text": text}));
    let error = |status, message: &str| Reply::new(status, json!({"message": message}));
    match scene {
        Scene::Text(pieces) => stream(pieces.iter().map(text).chain([stop("end_turn")])),
        Scene::Usage(usage) => {
            let uncached = usage.input - usage.cache_read;
            let usage = json!({"inputTokens": uncached, "cacheReadInputTokens": usage.cache_read, "outputTokens": usage.output});
            stream([text(&"Hi"), stop("end_turn"), event("metadata", json!({"usage": usage}))])
        }
        Scene::Calls(all) => {
            let calls = all.iter().enumerate().flat_map(|(index, it)| call(index, &[&it.to_string()]));
            stream(calls.chain([stop("tool_use")]))
        }
        Scene::CutCall(so_far) => stream(call(0, &[so_far]).into_iter().chain([stop("max_tokens")])),
        Scene::Signed(signature) => {
            let thought = [json!({"text": "Hm"}), json!({"signature": signature})];
            let thought = thought.map(|it| delta(0, json!({"reasoningContent": it})));
            stream(thought.into_iter().chain(call(1, &[""])).chain([stop("tool_use")]))
        }
        Scene::Truncated(so_far) => stream([text(so_far)]),
        Scene::Stall(so_far) => stream([text(so_far)]).end(End::Hang),
        Scene::Fail(Kind::RateLimited) => error(429, "Too many requests, please wait."),
        Scene::Fail(Kind::Overloaded) => error(503, "The service is unavailable."),
        Scene::Fail(Kind::Server) => error(424, "The model failed."),
        Scene::Fail(Kind::ContextOverflow) => error(400, "Input is too long for requested model."),
        Scene::Fail(Kind::Quota) => error(429, "Too many tokens per day, please wait."),
        Scene::Fail(Kind::Auth) => Reply::new(403, json!({"Message": "You may not invoke this model."})),
        Scene::Fail(Kind::InvalidRequest) => error(400, "There is no such model."),
        other => panic!("cannot play {other:?}"),
    }
}
