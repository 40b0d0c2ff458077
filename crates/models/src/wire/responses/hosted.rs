//! The built-in tools of OpenAI Responses.

use keelwork_core::hosted::{HostedCall, HostedStatus, HostedTool, HostedTools};
use serde_json::{Value, json};

use crate::wire::borrowed::Raw;
use crate::wire::hosted::{items, joined, string, url_citation};
use crate::wire::{Draft, Fault, Json};

/// In a text part's opaque data: its annotations as they came.
pub(super) const ANNOTATIONS: &str = "annotations";

pub(super) fn write_tools(tools: &HostedTools, out: &mut Json) {
    if let Some(search) = &tools.web_search {
        let filters = (!search.allowed_domains.is_empty()).then(|| json!({"allowed_domains": search.allowed_domains}));
        out.item(r#"{"type":"web_search""#).optional("filters", &filters.into()).raw("}");
    }
    if tools.code_execution {
        out.item(r#"{"type":"code_interpreter","container":{"type":"auto"}}"#);
    }
}

/// The results that a reply leaves out unless `include` names them.
pub(super) fn included(tools: &HostedTools) -> impl Iterator<Item = &'static str> {
    tools.iter().map(|tool| match tool {
        HostedTool::WebSearch => "web_search_call.action.sources",
        HostedTool::CodeExecution => "code_interpreter_call.outputs",
    })
}

/// The provider has one limit for all its tools, which would also stop code.
pub(super) fn max_calls(tools: &HostedTools) -> Option<u32> {
    tools.web_search.as_ref().filter(|_| !tools.code_execution).map(|search| search.max_uses.get())
}

pub(super) fn call(item: &Value) -> Option<HostedCall> {
    let tool = match item["type"].as_str()? {
        "code_interpreter_call" => HostedTool::CodeExecution.name(),
        listing @ "mcp_list_tools" => listing,
        other => other.strip_suffix("_call")?,
    };
    let mut call = HostedCall::new(string(&item["id"]), tool);
    call.status = match item["status"].as_str() {
        Some("completed") => HostedStatus::Completed,
        Some("failed" | "incomplete") => HostedStatus::Failed,
        _ => HostedStatus::Started,
    };
    let action = &item["action"];
    call.input = match joined(items(&action["queries"])) {
        none if none.is_empty() => joined([&action["query"], &action["url"], &item["code"]]),
        queries => queries,
    };
    call.output = joined(items(&item["outputs"]).map(|output| &output["logs"]));
    call.sources = items(&action["sources"]).map(|source| string(&source["url"])).collect();
    Some(call)
}

/// Counts what the finished item at `place` is billed for. Opening a page is free, and so is a container that the
/// request already names.
pub(super) fn count_fees(place: usize, draft: &mut Draft<'_>) {
    let item = &draft.blocks[place].opaque;
    let is_search =
        item["type"] == "web_search_call" && item["action"]["type"].as_str().is_none_or(|it| it == "search");
    draft.hosted.searches += u32::from(is_search && item["status"] == "completed");
    if let Some(id) = item["container_id"].as_str()
        && memchr::memmem::find(&draft.request.body, format!(r#""container_id":"{id}""#).as_bytes()).is_none()
    {
        draft.hosted.containers.insert(id.to_owned());
    }
}

/// The provider's own count of searches, where it gives one, takes the place of ours.
pub(super) fn take_tool_usage(json: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if !draft.hosted.calls.is_empty()
        && let Some(searches) = json.value()?["web_search"]["num_requests"].as_u64()
    {
        draft.hosted.searches = searches.try_into().unwrap_or(u32::MAX);
    }
    Ok(())
}

/// Takes the annotations in a finished message's `content`, whose pieces have become the one text at `place`.
pub(super) fn take_annotations(place: usize, content: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let has_any = memchr::memmem::find(content.json().as_bytes(), b"_citation\"").is_some();
    if !has_any || draft.blocks[place].opaque.get(ANNOTATIONS).is_some() {
        return Ok(());
    }
    let mut kept = Vec::new();
    let mut characters_before = 0;
    for piece in items(&draft.counted_value(content)?) {
        for mut annotation in items(&piece["annotations"]).cloned() {
            for field in ["start_index", "end_index"] {
                if let Some(index) = annotation[field].as_u64() {
                    annotation[field] = index.saturating_add(characters_before).into();
                }
            }
            let citation = url_citation(&annotation, &draft.blocks[place].text);
            draft.cite(place, citation);
            kept.push(annotation);
        }
        characters_before += piece["text"].as_str().unwrap_or_default().chars().count() as u64;
    }
    draft.blocks[place].opaque[ANNOTATIONS] = kept.into();
    Ok(())
}
