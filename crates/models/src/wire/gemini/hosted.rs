//! Gemini's built-in tools. Code shows as parts of the reply, and a search as its grounding, or as both.

use keelwork_core::hosted::{Citation, HostedCall, HostedStatus, HostedTool, HostedTools};
use serde_json::Value;

use crate::wire::borrowed::Raw;
use crate::wire::draft::Kind;
use crate::wire::hosted::{WHOLE_TEXT, items, joined, string};
use crate::wire::{Draft, Fault, Json};

pub(super) fn write_tools(tools: &HostedTools, out: &mut Json) {
    for tool in tools.iter() {
        out.item(match tool {
            HostedTool::WebSearch => r#"{"googleSearch":{}}"#,
            HostedTool::CodeExecution => r#"{"codeExecution":{}}"#,
        });
    }
}

pub(super) fn call(part: &Value) -> Option<HostedCall> {
    let fields = ["executableCode", "codeExecutionResult", "toolCall", "toolResponse"];
    let (field, data) = fields.into_iter().find_map(|field| Some((field, part.get(field)?)))?;
    let tool = match data["toolType"].as_str() {
        Some(kind) if kind.starts_with("GOOGLE_SEARCH") => HostedTool::WebSearch.name().to_owned(),
        Some(kind) => kind.to_lowercase(),
        None => HostedTool::CodeExecution.name().to_owned(),
    };
    let mut call = HostedCall::new(string(&data["id"]), tool);
    call.status = match field {
        "executableCode" | "toolCall" => HostedStatus::Started,
        _ if data["outcome"].as_str().is_some_and(|outcome| outcome != "OUTCOME_OK") => HostedStatus::Failed,
        _ => HostedStatus::Completed,
    };
    call.input = joined(items(&data["args"]["queries"]).chain([&data["code"]]));
    call.output = string(&data["output"]);
    Some(call)
}

/// Takes a part that is neither text nor a call of ours.
pub(super) fn take_part(place: usize, draft: &mut Draft<'_>) {
    draft.note_block(place);
    let call = &draft.blocks[place].opaque["toolCall"];
    if call["toolType"].as_str().is_some_and(|kind| kind.starts_with("GOOGLE_SEARCH")) {
        let queries = call["args"]["queries"].clone();
        count_queries(&queries, draft);
    }
}

/// Gemini 3 bills each distinct query, and older models each reply that searched.
fn count_queries(queries: &Value, draft: &mut Draft<'_>) {
    draft.hosted.queries.extend(items(queries).map(string).filter(|query| !query.is_empty()));
    let most = if draft.target.dialect.signs_calls { u32::MAX } else { 1 };
    draft.hosted.searches = draft.hosted.queries.len().try_into().unwrap_or(u32::MAX).min(most);
}

/// Takes a chunk's `groundingMetadata`.
pub(super) fn take_grounding(json: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let grounding = draft.counted_value(json)?;
    count_queries(&grounding["webSearchQueries"], draft);
    for chunk in items(&grounding["groundingChunks"]) {
        let mut page = Citation::new(string(&chunk["web"]["uri"]), WHOLE_TEXT);
        page.title = string(&chunk["web"]["title"]);
        draft.hosted.pages.push(page);
    }
    if draft.hosted.queries.is_empty() && draft.hosted.pages.is_empty() {
        return Ok(());
    }
    let tool = HostedTool::WebSearch.name();
    let earlier = draft.hosted.calls.iter().rfind(|call| call.tool == tool).cloned();
    let mut search = earlier.unwrap_or_else(|| HostedCall::new("grounding", tool));
    search.status = HostedStatus::Completed;
    if search.input.is_empty() {
        search.input = joined(items(&grounding["webSearchQueries"]));
    }
    search.sources = draft.hosted.pages.iter().map(|page| page.url.clone()).collect();
    if let Some(html) = grounding["searchEntryPoint"]["renderedContent"].as_str() {
        search.suggestions = html.into();
    }
    draft.note_call(search);
    items(&grounding["groundingSupports"]).for_each(|support| take_support(support, draft));
    Ok(())
}

/// A segment's offsets count within a part as the provider split the reply, so it is found by its text.
fn take_support(support: &Value, draft: &mut Draft<'_>) {
    let segment = support["segment"]["text"].as_str().unwrap_or_default();
    let texts = || draft.blocks.iter().enumerate().filter(|(_, it)| it.kind == Kind::Text && !it.text.is_empty());
    let offset = support["segment"]["startIndex"].as_u64().and_then(|at| usize::try_from(at).ok()).unwrap_or(0);
    let start_in = |text: &str| match text.get(offset..) {
        Some(rest) if rest.starts_with(segment) => Some(offset),
        _ => text.find(segment),
    };
    let found = texts().find_map(|(place, block)| start_in(&block.text).map(|at| (place, at..at + segment.len())));
    let Some((place, span)) = found.or_else(|| Some((texts().next_back()?.0, WHOLE_TEXT))) else { return };
    for index in items(&support["groundingChunkIndices"]).filter_map(Value::as_u64) {
        if let Some(mut citation) = usize::try_from(index).ok().and_then(|index| draft.hosted.pages.get(index)).cloned()
        {
            citation.span = span.clone();
            draft.cite(place, citation);
        }
    }
}
