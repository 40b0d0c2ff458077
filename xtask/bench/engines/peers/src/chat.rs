//! The least that streams Chat Completions, so that a workflow engine is charged for no agent framework.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::args::ARGS;
use crate::{HTTP, Result, tools};

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Message {
    User { content: String },
    Assistant(Reply),
    Tool { tool_call_id: String, content: String },
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reply {
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Call>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(tag = "type", rename = "function")]
pub struct Call {
    pub id: String,
    pub function: Function,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Function {
    pub name: String,
    pub arguments: String,
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    messages: &'a [Message],
    tools: &'a [Value],
}

#[derive(Deserialize)]
struct Chunk {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Delta,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    #[serde(default)]
    tool_calls: Vec<CallDelta>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: usize,
    id: Option<String>,
    function: Function,
}

pub async fn complete(messages: &[Message]) -> Result<Reply> {
    let request = Request { model: &ARGS.model, stream: true, messages, tools: &*tools::DECLARATIONS };
    let url = format!("{}/chat/completions", ARGS.url);
    let body = HTTP.post(url).json(&request).send().await?.error_for_status()?.text().await?;
    let mut reply = Reply::default();
    for data in body.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]") {
        for choice in serde_json::from_str::<Chunk>(data)?.choices {
            reply.append(choice.delta);
        }
    }
    Ok(reply)
}

impl Reply {
    fn append(&mut self, delta: Delta) {
        self.content += &delta.content.unwrap_or_default();
        for part in delta.tool_calls {
            if part.index >= self.tool_calls.len() {
                self.tool_calls.resize_with(part.index + 1, Call::default);
            }
            let call = &mut self.tool_calls[part.index];
            call.id += &part.id.unwrap_or_default();
            call.function.name += &part.function.name;
            call.function.arguments += &part.function.arguments;
        }
    }
}
