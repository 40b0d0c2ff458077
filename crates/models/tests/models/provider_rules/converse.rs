//! Bedrock's Converse.

use std::collections::HashSet;

use super::{Seen, Verdict, list};

const FIELDS: [&str; 8] = [
    "additionalModelRequestFields",
    "inferenceConfig",
    "messages",
    "outputConfig",
    "requestMetadata",
    "serviceTier",
    "system",
    "toolConfig",
];

pub(super) fn check(seen: &Seen) -> Verdict {
    let body = seen.json();
    let route = seen.target.strip_prefix("/model/").and_then(|rest| rest.split_once('/'));
    let (model, action) = route.ok_or("no such route")?;
    demand!(matches!(action, "converse" | "converse-stream") && !model.contains(':'), "the id is one escaped segment");
    demand!(body.as_object().unwrap().keys().all(|field| FIELDS.contains(&field.as_str())), "no unknown field");
    demand!(!seen.text.contains(":null"), "no null");
    demand!(seen.text.matches("cachePoint").count() <= 4, "at most four cache points");
    let is_claude = model.contains("claude");
    demand!(is_claude || model.contains("nova") || !seen.text.contains("cachePoint"), "this model has no cache");
    let tools = &body["toolConfig"];
    demand!(tools.is_null() || !list(&tools["tools"]).is_empty(), "toolConfig has a tool");
    demand!(!tools.is_null() || !seen.text.contains(r#""toolUse""#), "The toolConfig field must be defined");
    let thinks = body["additionalModelRequestFields"].get("thinking").is_some();
    demand!(!thinks || body["inferenceConfig"].get("temperature").is_none(), "no temperature beside thinking");

    let mut names = HashSet::new();
    let mut open_calls = Vec::new();
    for (place, message) in list(&body["messages"]).iter().enumerate() {
        demand!(message["role"] == ["user", "assistant"][place % 2], "the user begins, and the roles take turns");
        let blocks = list(&message["content"]);
        let of = |kind: &'static str| blocks.iter().filter_map(move |block| block.get(kind));
        demand!(!blocks.is_empty(), "a message has content");
        demand!(blocks.iter().all(|block| block.as_object().unwrap().len() == 1), "a block is of one kind");
        demand!(of("text").all(|text| !text.as_str().unwrap().trim().is_empty()), "no blank text");
        demand!(of("toolResult").map(|it| &it["toolUseId"]).eq(open_calls.drain(..)), "each call has its result");
        let has_results = of("toolResult").next().is_some();
        demand!(
            of("document").next().is_none() || (!has_results && of("text").next().is_some()),
            "text with a document"
        );
        let is_picky = !is_claude && !model.contains("nova");
        demand!(!(has_results && is_picky) || of("toolResult").count() == blocks.len(), "results stand alone");
        demand!(of("toolResult").all(|it| !list(&it["content"]).is_empty()), "a result has content");
        let inner = of("toolResult").flat_map(|it| list(&it["content"])).filter_map(|block| block.get("document"));
        for document in of("document").chain(inner) {
            let name = document["name"].as_str().unwrap();
            demand!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == ' '), "a plain name");
            demand!(names.insert(name), "no two documents have one name");
        }
        open_calls.extend(of("toolUse").map(|call| &call["toolUseId"]));
    }
    demand!(list(&body["messages"]).len() % 2 == 1, "the user speaks last");
    Ok(())
}
