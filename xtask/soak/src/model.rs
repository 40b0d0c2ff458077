//! The provider: a model that speaks Chat Completions and follows the script in its prompt.

use std::sync::atomic::{AtomicBool, Ordering};

use hyper::{Response, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::event::text_of;
use crate::job::{self, Script};
use crate::{Result, calls::Calls, listen::response};

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) calls: Calls,
    is_down: AtomicBool,
    /// The key of each request that the latest outage failed.
    refused: Mutex<Vec<String>>,
}

impl Model {
    pub(crate) fn begin_outage(&self) {
        self.refused.lock().clear();
        self.is_down.store(true, Ordering::SeqCst);
    }

    pub(crate) fn end_outage(&self) {
        self.is_down.store(false, Ordering::SeqCst);
    }

    pub(crate) fn refused(&self) -> Vec<String> {
        self.refused.lock().clone()
    }

    pub(crate) async fn answer(&self, server: usize, request: Value) -> Result<Response<String>> {
        let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
        let Some((key, delta)) = reply(messages) else {
            return failure(StatusCode::BAD_REQUEST, "no message holds a script");
        };
        self.calls.serve(server, &key).await;
        let start = chunk(&delta, None);
        if self.is_down.load(Ordering::SeqCst) {
            self.refused.lock().push(key);
            return match fastrand::u8(..4) {
                0 => failure(StatusCode::INTERNAL_SERVER_ERROR, "internal error"),
                1 => failure(StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
                2 => response(StatusCode::OK, "text/event-stream", chunk(&json!({"content": "broken"}), None)),
                _ => Err("the connection is dropped".into()),
            };
        }
        let finish = if delta["tool_calls"].is_null() { "stop" } else { "tool_calls" };
        let end = chunk(&json!({}), Some(finish));
        response(StatusCode::OK, "text/event-stream", format!("{start}{end}data: [DONE]\n\n"))
    }
}

fn failure(status: StatusCode, message: &str) -> Result<Response<String>> {
    response(status, "application/json", json!({"error": {"message": message}}).to_string())
}

fn chunk(delta: &Value, finish: Option<&str>) -> String {
    format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))
}

/// The job's key and the model's next message, from the latest script and the results that follow it.
fn reply(messages: &[Value]) -> Option<(String, Value)> {
    let from_user = messages.iter().enumerate().filter(|(_, message)| message["role"] == "user");
    let mut scripts = from_user.filter_map(|(place, message)| Some((place, Script::of(text_of(message, "content"))?)));
    let (place, Script { key, steps, .. }) = scripts.next_back()?;
    let mut results = messages[place..].iter().filter(|message| message["role"] == "tool");
    for (index, step) in steps.iter().enumerate() {
        let (tool, arguments) = call_for(step, key, &steps[index + 1..])?;
        let is_done = match results.next() {
            // A careless model pays again when it is not sure. The guard against repeats must stop that.
            Some(result) if crate::bank::owns(tool) && is_unknown(result) => results.next().is_some(),
            Some(_) => true,
            None => false,
        };
        if !is_done {
            let id = format!("call_{:016x}", fastrand::u64(..));
            let function = json!({"name": tool, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": id, "type": "function", "function": function});
            return Some((key.to_owned(), json!({"role": "assistant", "tool_calls": [call]})));
        }
        if matches!(*step, "delegate" | "start") {
            break;
        }
    }
    Some((key.to_owned(), json!({"role": "assistant", "content": key})))
}

fn is_unknown(result: &Value) -> bool {
    text_of(result, "content").to_lowercase().contains("unknown")
}

fn call_for(step: &str, key: &str, rest: &[&str]) -> Option<(&'static str, Value)> {
    Some(match step {
        "pay" => ("bank__pay", json!({"key": key})),
        "wire" => ("bank__wire", json!({"key": key})),
        "ask" => ("ask_user", json!({"question": "Which key?"})),
        "sign" => ("sign", json!({})),
        "delegate" => ("clerk", json!({"task": job::prompt(key, rest)})),
        "start" => ("start_task", json!({"prompt": job::prompt(key, rest)})),
        "transfer" => ("transfer_to_teller", json!({})),
        "return" => ("transfer_back", json!({})),
        _ => return None,
    })
}
