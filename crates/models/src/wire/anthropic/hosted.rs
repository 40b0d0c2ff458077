//! Anthropic's server tools.

use keelwork_core::Timestamp;
use keelwork_core::hosted::{Citation, HostedCall, HostedStatus, HostedTool, HostedTools};
use serde_json::{Value, json};

use crate::wire::borrowed::Raw;
use crate::wire::draft::Kind;
use crate::wire::hosted::{WHOLE_TEXT, items, joined, string};
use crate::wire::{Draft, Fault, Json};

/// In a text part's opaque data: its citations as they came.
pub(super) const CITATIONS: &str = "citations";
/// The only field of the opaque part that names a reply's container. It is no block, and is not sent back as one.
pub(super) const CONTAINER: &str = "container";

/// These versions are the ones that every current model takes. Later ones of the search run code of their own.
pub(super) fn write_tools(tools: &HostedTools, out: &mut Json) {
    if let Some(search) = &tools.web_search {
        let domains = (!search.allowed_domains.is_empty()).then_some(&search.allowed_domains);
        out.item(r#"{"type":"web_search_20250305","name":"web_search","max_uses":"#).value(&search.max_uses);
        out.optional("allowed_domains", &json!(domains)).raw("}");
    }
    if tools.code_execution {
        out.item(r#"{"type":"code_execution_20250825","name":"code_execution"}"#);
    }
}

pub(super) fn call(block: &Value) -> Option<HostedCall> {
    let kind = block["type"].as_str()?;
    if kind.ends_with("_tool_use") {
        let mut call = HostedCall::new(string(&block["id"]), tool_name(block["name"].as_str().unwrap_or(kind)));
        call.input = joined(["query", "command", "code", "path", "url"].map(|field| &block["input"][field]));
        return Some(call);
    }
    let mut call = HostedCall::new(string(&block["tool_use_id"]), tool_name(kind.strip_suffix("_tool_result")?));
    let content = &block["content"];
    let has_failed = content["error_code"].is_string() || block["is_error"] == true;
    call.status = if has_failed { HostedStatus::Failed } else { HostedStatus::Completed };
    call.output = joined(["error_code", "stdout", "stderr"].map(|field| &content[field]));
    call.sources = items(content).map(|result| string(&result["url"])).collect();
    Some(call)
}

/// Code execution shows as a shell and an editor.
fn tool_name(name: &str) -> &str {
    if name.ends_with("code_execution") { HostedTool::CodeExecution.name() } else { name }
}

pub(super) fn take_citation(place: usize, json: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let given = draft.counted_value(json)?;
    let mut citation = Citation::new(string(&given["url"]), WHOLE_TEXT);
    citation.title = string(&given["title"]);
    citation.quote = string(&given["cited_text"]);
    draft.cite(place, citation);
    match &mut draft.blocks[place].opaque[CITATIONS] {
        Value::Array(kept) => kept.push(given),
        none => *none = json!([given]),
    }
    Ok(())
}

/// Keeps the container for the next request, so that its files are still there.
pub(super) fn take_container(json: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if json.is_given() {
        let container = draft.counted_value(json)?;
        // It goes first, since the reader judges a cut by the last block.
        let place = match draft.blocks.iter().position(|block| block.opaque.get(CONTAINER).is_some()) {
            Some(known) => known,
            None => {
                draft.open(Kind::Other, Some(u64::MAX))?;
                draft.blocks.rotate_right(1);
                0
            }
        };
        draft.blocks[place].opaque = json!({CONTAINER: container});
    }
    Ok(())
}

/// The id of the container that `block` names, unless that has expired.
pub(super) fn live_container(block: &Value) -> Option<&str> {
    let container = block.get(CONTAINER)?;
    let expiry = container["expires_at"].as_str().and_then(|at| at.parse::<Timestamp>().ok());
    container["id"].as_str().filter(|_| expiry.is_none_or(|at| at > Timestamp::now()))
}
