//! What a prompt tells the scripted model to do, and the model that does it.

use std::sync::atomic::{AtomicU64, Ordering};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;

/// A word that a case plants in what must reach the model.
pub(crate) const MARK: &str = "quillwort";
/// A sentence with a number for a guardrail to mask.
pub(crate) const SENTENCE: &str = "The claim of 123-45-6789 was paid in full today. ";
pub(crate) const NUMBER: &str = "123-45-6789";
const SCRIPT_PREFIX: &str = "script ";
const DELTA_CHARS: usize = 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct Script {
    /// The calls of each step, as names and arguments.
    steps: Vec<Vec<(String, Value)>>,
    reply: Reply,
}

/// What the model says after its calls.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Text(String),
    /// The results of its calls, one a line.
    Results,
    /// How often its request holds [`MARK`].
    Marks,
    /// How many bytes the attached PDF has.
    PdfBytes,
    /// This many of [`SENTENCE`].
    Sentences(usize),
    /// [`items`], as JSON.
    Items(usize),
}

pub(crate) fn items(count: usize) -> Value {
    json!({"items": (0..count).map(|id| json!({"id": id, "name": format!("item {id}")})).collect::<Vec<_>>()})
}

impl Script {
    pub(crate) fn new(reply: Reply) -> Self {
        Self { steps: Vec::new(), reply }
    }

    pub(crate) fn saying(text: impl Into<String>) -> Self {
        Self::new(Reply::Text(text.into()))
    }

    /// Adds a step with one call.
    pub(crate) fn call(self, tool: &str, arguments: Value) -> Self {
        self.calls(tool, [arguments])
    }

    /// Adds a step with a call for each of `arguments`.
    pub(crate) fn calls(mut self, tool: &str, arguments: impl IntoIterator<Item = Value>) -> Self {
        self.steps.push(arguments.into_iter().map(|arguments| (tool.to_owned(), arguments)).collect());
        self
    }

    pub(crate) fn prompt(&self) -> String {
        format!("Please do as follows.\n{SCRIPT_PREFIX}{}\n", json!(self))
    }

    fn of(message: &Value) -> Option<Self> {
        let text = Some(message).filter(|message| message["role"] == "user").map(text_of)?;
        text.lines().rev().find_map(|line| serde_json::from_str(line.strip_prefix(SCRIPT_PREFIX)?).ok())
    }
}

fn parts_of(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

fn text_of(message: &Value) -> String {
    let texts = message["content"].as_str().into_iter().chain(parts_of(message).filter_map(|it| it["text"].as_str()));
    texts.collect::<Vec<_>>().join("\n")
}

/// Answers a request of Chat Completions with an event stream, by the latest script in it.
pub(crate) fn answer(request: &Value) -> Result<String> {
    let messages = request["messages"].as_array().ok_or("the request has no messages")?;
    let latest = messages.iter().enumerate().rev().find_map(|(place, message)| Some((place, Script::of(message)?)));
    let (place, script) = latest.ok_or("no message holds a script")?;
    let since = &messages[place..];
    let steps_taken = since.iter().filter(|message| message["role"] == "assistant").count();
    let texts: Vec<_> = messages.iter().map(text_of).collect();
    let (deltas, finish) = match script.steps.get(steps_taken) {
        Some(calls) => (calls.iter().enumerate().map(call_delta).collect(), "tool_calls"),
        None => (text_deltas(&reply_text(script.reply, &texts, since)?), "stop"),
    };
    let usage =
        json!({"prompt_tokens": texts.iter().map(|text| 4 + text.len() / 3).sum::<usize>(), "completion_tokens": 10});
    let chunks = deltas.into_iter().map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}));
    let end = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage});
    Ok(chunks.chain([end]).map(|chunk| format!("data: {chunk}\n\n")).collect::<String>() + "data: [DONE]\n\n")
}

fn reply_text(reply: Reply, texts: &[String], since: &[Value]) -> Result<String> {
    Ok(match reply {
        Reply::Text(text) => text,
        Reply::Results => {
            since.iter().filter(|message| message["role"] == "tool").map(text_of).collect::<Vec<_>>().join("\n")
        }
        Reply::Marks => texts.iter().map(|text| text.matches(MARK).count()).sum::<usize>().to_string(),
        Reply::PdfBytes => {
            let url = since.iter().flat_map(parts_of).find_map(|part| part["file"]["file_data"].as_str());
            let (_, data) = url.and_then(|url| url.split_once(',')).ok_or("the request has no PDF")?;
            STANDARD.decode(data)?.len().to_string()
        }
        Reply::Sentences(count) => SENTENCE.repeat(count),
        Reply::Items(count) => items(count).to_string(),
    })
}

fn call_delta((index, (name, arguments)): (usize, &(String, Value))) -> Value {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let id = format!("call_{}", CALLS.fetch_add(1, Ordering::Relaxed));
    let function = json!({"name": name, "arguments": arguments.to_string()});
    json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})
}

fn text_deltas(text: &str) -> Vec<Value> {
    let characters: Vec<_> = text.chars().collect();
    characters.chunks(DELTA_CHARS).map(|piece| json!({"content": String::from_iter(piece)})).collect()
}
