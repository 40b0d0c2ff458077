//! `keelwork-models` alone: a streamed conversation in which the model may read one note.
//!
//! ```text
//! cargo run -p keelwork-models --example client                        # whichever model is found
//! cargo run -p keelwork-models --example client -- groq:openai/gpt-oss-120b
//! cargo run -p keelwork-models --example client -- lab:smollm2 http://127.0.0.1:8080/v1 anthropic
//! ```

use std::io::Write;

use keelwork_core::message::{ToolCall, ToolResult, ToolStatus};
use keelwork_core::{serde_json::json, tool::ToolDefinition};
use keelwork_models::{Endpoint, Message, ModelRequest, Models, StreamEvent};

const MAX_STEPS: usize = 4;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (model, url, protocol) = (arguments.next(), arguments.next(), arguments.next());
    let mut models = Models::new().configure(|options| options.model = model);
    if let Some(url) = url {
        let protocol = serde_json::from_value(protocol.unwrap_or("openai-chat".into()).into())?;
        models = models.endpoint("lab", Endpoint::new(url).protocol(protocol));
    }
    let client = models.build().await?;
    let found = client.discover().await?;
    eprintln!("using {}: {}", found.model, found.reason);

    let path = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    let mut request = ModelRequest::new([Message::user("Read the file note.txt and tell me: where is the spare key?")]);
    request.tools = [ToolDefinition::new("read", "Read a file", path)].into();
    request.settings.model = Some(found.model.into());

    for _ in 0..MAX_STEPS {
        let mut stream = client.stream(request.clone());
        while let Some(event) = stream.next().await {
            match event? {
                StreamEvent::Text(text) => {
                    print!("{text}");
                    std::io::stdout().flush()?;
                }
                StreamEvent::Retry(retry) => eprintln!("\nstarting again: {}", retry.error),
                StreamEvent::Done(reply) => {
                    eprintln!("\n{:?}, {:?}", reply.finish, reply.usage);
                    let results: Vec<_> = reply.parts.calls().map(read).collect();
                    if results.is_empty() {
                        return Ok(());
                    }
                    request.messages.push(reply);
                    results.into_iter().for_each(|result| request.messages.push(result));
                }
                _ => {}
            }
        }
    }
    Err(format!("no answer in {MAX_STEPS} steps").into())
}

fn read(call: &ToolCall) -> ToolResult {
    eprintln!("{} {}", call.name, call.arguments);
    match call.arguments["path"].as_str() {
        Some("note.txt") => ToolResult::new(call, ToolStatus::Ok, "The spare key is under the blue flowerpot."),
        _ => ToolResult::new(call, ToolStatus::Error, "The only file is note.txt."),
    }
}
