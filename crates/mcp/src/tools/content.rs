//! A server's result as the model reads it. The tool has run, so what cannot be shown becomes a line that says so.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use keelwork_core::message::{Media, Part};
use keelwork_core::tool::{ToolError, ToolOutput};
use serde_json::Value;

pub(crate) fn output(mut result: Value) -> Result<ToolOutput, ToolError> {
    if !result.is_object() || result["resultType"].as_str().is_some_and(|kind| kind != "complete") {
        return Err(ToolError::unknown(
            "the server answered with no result; it may have begun a task, which is not supported",
        ));
    }
    let structured = result.get_mut("structuredContent").map(Value::take).filter(|data| !data.is_null());
    let blocks = result["content"].as_array().map(Vec::as_slice).unwrap_or_default();

    let mut lines = Vec::new();
    let mut files = Vec::new();
    for block in blocks {
        match read(block) {
            Block::Media(file) => files.push(Part::Media(file)),
            Block::Text(text) => lines.push(text),
        }
    }
    // Servers are asked to repeat the data as text, and the model need not read it twice.
    if let Some(data) = &structured
        && !lines.iter().any(|line| repeats(line, data))
    {
        lines.push(data.to_string());
    }
    let text = lines.join("\n");
    if result["isError"] == true {
        return Err(ToolError::failed(if text.is_empty() { "the tool failed and gave no cause" } else { &text }));
    }
    let output = ToolOutput::new([Part::text(text)].into_iter().chain(files).collect::<Vec<_>>());
    Ok(structured.into_iter().fold(output, ToolOutput::with_details))
}

/// Whether `text` is `data`, or the one string that `data` wraps.
fn repeats(text: &str, data: &Value) -> bool {
    data.as_object().is_some_and(|fields| fields.len() == 1 && fields.values().all(|field| field == text))
        || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *data)
}

enum Block {
    Text(String),
    Media(Media),
}

fn read(block: &Value) -> Block {
    let kind = text(&block["type"]);
    let resource = &block["resource"];
    Block::Text(match kind {
        "text" => text(&block["text"]).to_owned(),
        "image" | "audio" => match media(text(&block["data"])) {
            Ok(file) => return Block::Media(file),
            Err(cause) => format!("[{} was left out: {cause}]", if kind == "image" { "an image" } else { "audio" }),
        },
        "resource" if resource["text"].is_string() => {
            format!("[resource {}]\n{}", text(&resource["uri"]), text(&resource["text"]))
        }
        "resource" => match media(text(&resource["blob"])) {
            Ok(file) => return Block::Media(file.named(text(&resource["uri"]))),
            Err(cause) => format!("[the binary resource {} was left out: {cause}]", text(&resource["uri"])),
        },
        "resource_link" => {
            let [uri, name, description] = ["uri", "name", "description"].map(|key| text(&block[key]));
            format!("[{name}]({uri}) {description}").trim_end().to_owned()
        }
        _ => format!("[content of the type {kind:?} was left out]"),
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn media(base64: &str) -> Result<Media, String> {
    // Some servers send a data URL, or break the lines.
    let digits = base64.split_once(";base64,").map_or(base64, |(_, digits)| digits);
    let digits: Vec<_> = digits.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').collect();
    let bytes = STANDARD_NO_PAD.decode(digits).map_err(|_| "it is not in base64")?;
    keelwork_support::media::read("", bytes).map_err(|error| error.message().to_owned())
}
