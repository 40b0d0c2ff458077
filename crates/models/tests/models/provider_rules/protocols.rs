//! The protocols of OpenAI, Anthropic and Google.

use std::collections::HashSet;

use keelwork::models::Protocol;
use serde_json::Value;

use super::{Seen, Verdict, converse, list};

pub(crate) fn check(protocol: Protocol, seen: &Seen) -> Verdict {
    let body: Value = serde_json::from_str(&seen.text).map_err(|cause| cause.to_string())?;
    demand!(seen.method == "POST" && seen.header("content-type") == Some("application/json"), "post JSON");
    demand!(body.as_object().unwrap().values().all(|value| !value.is_null()), "no null option");
    demand!(body.get("tools").is_none() || !list(&body["tools"]).is_empty(), "no empty tools");
    demand!(
        body.get("tools").is_some()
            || body.get("tool_choice").or(body.get("toolConfig")).is_none()
            || protocol == Protocol::Bedrock,
        "no lone tool choice"
    );
    let path = |expected: &str| seen.target == expected;
    match protocol {
        Protocol::OpenAiChat if path("/v1/chat/completions") => chat(&body),
        Protocol::OpenAiResponses if path("/v1/responses") => responses(&body),
        Protocol::Anthropic if path("/v1/messages") && seen.header("anthropic-version") == Some("2023-06-01") => {
            anthropic(&body)
        }
        Protocol::Gemini
            if seen.target.ends_with(":streamGenerateContent?alt=sse") || seen.target.ends_with(":generateContent") =>
        {
            gemini(&body, !seen.target.contains("gemini-2"))
        }
        Protocol::Bedrock => converse::check(seen),
        _ => Err(format!("no route {}", seen.target)),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

fn name(name: &Value) -> Verdict {
    let name = text(name);
    demand!(
        is_plain(name) && name.len() <= 64 && !name.starts_with(|c: char| c == '-' || c.is_ascii_digit()),
        "bad name {name}"
    );
    Ok(())
}

/// Every object within `value`, itself included.
fn objects(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(fields) => [value].into_iter().chain(fields.values().flat_map(objects)).collect(),
        other => list(other).iter().flat_map(objects).collect(),
    }
}

fn tools<'a>(tools: impl Iterator<Item = &'a Value>, schema: &str) -> Verdict {
    let mut names = HashSet::new();
    for tool in tools {
        name(&tool["name"])?;
        demand!(names.insert(text(&tool["name"])), "tool names are unique");
        root(&tool[schema])?;
    }
    Ok(())
}

fn root(schema: &Value) -> Verdict {
    demand!(schema["type"] == "object" && schema["properties"].is_object(), "the root is an object with properties");
    demand!(
        ["anyOf", "oneOf", "allOf"].iter().all(|keyword| schema.get(keyword).is_none()),
        "no combinator at the root"
    );
    demand!(
        objects(schema).iter().all(|inner| inner["type"] != "array" || inner.get("items").is_some()),
        "arrays have items"
    );
    Ok(())
}

fn closed(schema: &Value) -> Verdict {
    for inner in objects(schema) {
        demand!(inner.get("oneOf").is_none() && inner.get("minimum").is_none(), "unsupported keyword");
        demand!(!text(&inner["format"]).contains("int"), "unsupported format");
        if inner["type"] == "object" || list(&inner["type"]).contains(&"object".into()) {
            let required = |name: &String| list(&inner["required"]).contains(&name.as_str().into());
            demand!(inner["additionalProperties"] == false, "objects are closed");
            demand!(inner["properties"].as_object().is_some_and(|all| all.keys().all(required)), "all are required");
        }
    }
    root(schema)
}

fn openai_format(format: &Value) -> Verdict {
    match format["strict"].as_bool() {
        _ if format.is_null() => Ok(()),
        Some(true) => closed(&format["schema"]).and(name(&format["name"])),
        _ => root(&format["schema"]),
    }
}

fn is_json_object(arguments: &Value) -> bool {
    serde_json::from_str::<Value>(text(arguments)).is_ok_and(|arguments| arguments.is_object())
}

fn chat(body: &Value) -> Verdict {
    tools(list(&body["tools"]).iter().map(|tool| &tool["function"]), "parameters")?;
    openai_format(&body["response_format"]["json_schema"])?;
    demand!(body["stream"] == true || body.get("stream_options").is_none(), "stream options need a stream");
    let mut open: Vec<&Value> = Vec::new();
    let follows_result = |pair: &[Value]| pair[0]["role"] == "tool" && pair[1]["role"] == "user";
    demand!(
        !text(&body["model"]).starts_with("mistral") || !list(&body["messages"]).windows(2).any(follows_result),
        "no user straight after a result"
    );
    for message in list(&body["messages"]) {
        if message["role"] == "tool" {
            demand!(!open.is_empty() && *open.remove(0) == message["tool_call_id"], "a result follows its call");
            demand!(message["content"].is_string(), "a result is text");
            continue;
        }
        demand!(open.is_empty(), "each call has its result");
        demand!(["system", "user", "assistant"].contains(&text(&message["role"])), "a known role");
        let (calls, content) = (list(&message["tool_calls"]), &message["content"]);
        demand!(message.get("tool_calls").is_none() || !calls.is_empty(), "no empty tool_calls");
        demand!(!text(content).is_empty() || !list(content).is_empty() || !calls.is_empty(), "no empty message");
        for call in calls {
            demand!((1..=40).contains(&text(&call["id"]).len()), "an id has at most 40 characters");
            demand!(is_json_object(&call["function"]["arguments"]), "arguments are JSON in a string");
            name(&call["function"]["name"])?;
            open.push(&call["id"]);
        }
    }
    demand!(open.is_empty(), "each call has its result");
    Ok(())
}

fn responses(body: &Value) -> Verdict {
    let functions = || list(&body["tools"]).iter().filter(|tool| tool["type"] == "function");
    tools(functions(), "parameters")?;
    openai_format(&body["text"]["format"])?;
    demand!(functions().all(|tool| tool["strict"].is_boolean()), "strict is explicit");
    demand!(body["max_output_tokens"].as_u64().is_none_or(|tokens| tokens >= 16), "at least 16 output tokens");
    let (items, mut open) = (list(&body["input"]), HashSet::new());
    for (place, item) in items.iter().enumerate() {
        let is_reasoned = items[..place].iter().any(|earlier| earlier["type"] == "reasoning");
        match text(&item["type"]) {
            "message" => {
                let kinds: &[&str] = if item["role"] == "assistant" {
                    &["output_text"]
                } else {
                    &["input_text", "input_image", "input_file"]
                };
                let content = list(&item["content"]);
                demand!(
                    !content.is_empty() && content.iter().all(|piece| kinds.contains(&text(&piece["type"]))),
                    "content fits the role"
                );
                demand!(item["role"] != "user" || open.is_empty(), "each call has its output");
            }
            "function_call" => {
                demand!((1..=64).contains(&text(&item["call_id"]).len()), "an id has at most 64 characters");
                demand!(item.get("id").is_none() || is_reasoned, "an item's id needs its reasoning");
                demand!(
                    is_json_object(&item["arguments"]) && open.insert(text(&item["call_id"])),
                    "a whole, distinct call"
                );
                name(&item["name"])?;
            }
            "function_call_output" => {
                demand!(open.remove(text(&item["call_id"])), "an output follows its call");
            }
            "reasoning" => {
                demand!(item["encrypted_content"].is_string() && item["summary"].is_array(), "no bare reasoning");
                demand!(items.get(place + 1).is_some_and(|next| next["role"] != "user"), "reasoning precedes an item");
            }
            other => return Err(format!("no item {other}")),
        }
    }
    demand!(open.is_empty(), "each call has its output");
    Ok(())
}

fn anthropic(body: &Value) -> Verdict {
    tools(list(&body["tools"]).iter(), "input_schema")?;
    if let Some(schema) = body.pointer("/output_config/format/schema") {
        closed(schema)?;
        demand!(objects(schema).iter().all(|inner| inner.get("$ref").is_none()), "no recursion");
    }
    let (limit, thinks) =
        (body["max_tokens"].as_u64().ok_or("max_tokens is required")?, body.get("thinking").is_some());
    demand!(
        body["thinking"]["budget_tokens"].as_u64().is_none_or(|budget| (1024..limit).contains(&budget)),
        "the budget fits"
    );
    demand!(!thinks || body.get("temperature").is_none(), "no temperature with thinking");
    demand!(!thinks || !["any", "tool"].contains(&text(&body["tool_choice"]["type"])), "no forced call with thinking");
    let blocks = objects(body);
    demand!(blocks.iter().filter(|block| block.get("cache_control").is_some()).count() <= 4, "at most four markers");
    demand!(
        blocks.iter().all(|block| block["type"] != "text" || !text(&block["text"]).trim().is_empty()),
        "no blank text"
    );
    let (mut open, mut ids, mut searches) = (Vec::new(), HashSet::new(), HashSet::new());
    for (place, message) in list(&body["messages"]).iter().enumerate() {
        let blocks = list(&message["content"]);
        demand!(message["role"] == ["user", "assistant"][place % 2], "roles alternate");
        demand!(
            blocks.last().is_some_and(|last| !text(&last["type"]).contains("thinking")),
            "a message ends in content"
        );
        let results: Vec<_> = blocks.iter().take_while(|block| block["type"] == "tool_result").collect();
        demand!(
            results.iter().map(|result| &result["tool_use_id"]).eq(open.drain(..)),
            "results come first, one for each call"
        );
        for block in &blocks[results.len()..] {
            demand!(message["role"] != "user" || searches.is_empty(), "each server-side call has its result");
            match text(&block["type"]) {
                "tool_use" => {
                    demand!(is_plain(text(&block["id"])) && ids.insert(text(&block["id"])), "ids are plain and unique");
                    demand!(block["input"].is_object(), "input is an object");
                    name(&block["name"])?;
                    open.push(&block["id"]);
                }
                "thinking" => {
                    demand!(
                        !text(&block["signature"]).is_empty() && block.get("cache_control").is_none(),
                        "thinking is signed"
                    );
                }
                "server_tool_use" => {
                    demand!(searches.insert(text(&block["id"])), "server-side ids are unique");
                }
                "web_search_tool_result" => {
                    demand!(searches.remove(text(&block["tool_use_id"])), "a server-side result follows its call");
                }
                "text" | "image" | "document" | "redacted_thinking" => {}
                other => return Err(format!("no block {other} here")),
            }
        }
    }
    demand!(open.is_empty(), "each call has its result");
    Ok(())
}

fn gemini(body: &Value, demands_signatures: bool) -> Verdict {
    tools(list(&body["tools"]).iter().flat_map(|tool| list(&tool["functionDeclarations"])), "parametersJsonSchema")?;
    let schema = &body["generationConfig"]["responseJsonSchema"];
    demand!(
        schema.is_null() || body["generationConfig"]["responseMimeType"] == "application/json",
        "a schema needs JSON"
    );
    demand!(objects(schema).iter().all(|inner| inner.get("const").is_none()), "no const");
    let mut open: Vec<(&Value, &Value)> = Vec::new();
    for turn in list(&body["contents"]) {
        let parts = list(&turn["parts"]);
        demand!(!parts.is_empty() && ["user", "model"].contains(&text(&turn["role"])), "a turn has a role and parts");
        demand!(parts.iter().all(|part| part["text"] != "" || part["thoughtSignature"].is_string()), "no empty text");
        let results: Vec<_> = parts.iter().filter_map(|part| part.get("functionResponse")).collect();
        demand!(results.is_empty() || results.len() == parts.len(), "results have a turn to themselves");
        demand!(results.iter().all(|result| result["response"].is_object()), "a response is an object");
        demand!(
            demands_signatures || results.iter().all(|result| result.get("parts").is_none()),
            "no parts in a response"
        );
        demand!(
            results.iter().map(|result| (&result["name"], &result["id"])).eq(open.drain(..)),
            "one result for each call"
        );
        for part in parts.iter().filter(|part| part.get("functionCall").is_some()) {
            let call = &part["functionCall"];
            demand!(
                !demands_signatures || !open.is_empty() || part["thoughtSignature"].is_string(),
                "the first call is signed"
            );
            demand!(call["args"].is_object(), "args is an object");
            name(&call["name"])?;
            open.push((&call["name"], &call["id"]));
        }
    }
    demand!(open.is_empty(), "each call has its result");
    Ok(())
}
