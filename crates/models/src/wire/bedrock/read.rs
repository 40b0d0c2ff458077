//! Amazon Bedrock's Converse: reading replies. An event is known by its fields, which a whole reply has too.

use base64::{Engine, engine::general_purpose::STANDARD};
use keelwork_core::{message::Finish, model::ModelErrorKind};
use serde::Deserialize;

use crate::wire::borrowed::{Few, Raw, parse};
use crate::wire::draft::{Kind, update};
use crate::wire::{Draft, Fault};

/// In a reasoning part's opaque data: the signature of its text.
pub(super) const SIGNATURE: &str = "signature";
/// In a reasoning part's opaque data: reasoning that the provider has encrypted, in base64.
pub(super) const REDACTED: &str = "redacted";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    content_block_index: Raw<'a>,
    start: Option<Block<'a>>,
    delta: Option<Block<'a>>,
    output: Option<Output<'a>>,
    stop_reason: Raw<'a>,
    usage: Option<Counts<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Output<'a> {
    message: Option<Message<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Message<'a> {
    content: Few<Block<'a>>,
}

/// A content block, its start, or an addition to it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Block<'a> {
    text: Raw<'a>,
    tool_use: Option<ToolUse<'a>>,
    reasoning_content: Option<Reasoning<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct ToolUse<'a> {
    tool_use_id: Raw<'a>,
    name: Raw<'a>,
    input: Raw<'a>,
    r#type: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Reasoning<'a> {
    text: Raw<'a>,
    signature: Raw<'a>,
    redacted_content: Raw<'a>,
    /// A whole reply has the text and the signature in here.
    reasoning_text: Option<Box<Self>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Counts<'a> {
    input_tokens: Raw<'a>,
    output_tokens: Raw<'a>,
    cache_read_input_tokens: Raw<'a>,
    cache_write_input_tokens: Raw<'a>,
}

pub(super) fn event(json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let event: Event<'_> = parse(json)?;
    if let Some(block) = event.start.as_ref().or(event.delta.as_ref()) {
        take_block(block, event.content_block_index.count(), draft)?;
    }
    let whole = event.output.iter().flat_map(|output| &output.message).flat_map(|message| message.content.iter());
    for (index, block) in (0..).zip(whole) {
        take_block(block, Some(index), draft)?;
    }
    draft.finish = finish(event.stop_reason.word())?.or(draft.finish);
    if let Some(counts) = &event.usage {
        take_usage(counts, draft);
    }
    draft.ended = draft.finish.is_some() && draft.usage.is_some();
    Ok(())
}

fn take_block(block: &Block<'_>, index: Option<u64>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if let Some(call) = &block.tool_use {
        take_call(call, index, draft)
    } else if let Some(reasoning) = &block.reasoning_content {
        take_reasoning(reasoning.reasoning_text.as_deref().unwrap_or(reasoning), index, draft)
    } else if block.text.is_given() {
        draft.find_or_open(Kind::Text, index).and_then(|place| draft.append(place, block.text))
    } else {
        Ok(())
    }
}

fn take_call(call: &ToolUse<'_>, index: Option<u64>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    // Bedrock runs a tool of its own by itself, so that is no call for the agent.
    if call.r#type.word() == "server_tool_use" || draft.find(Kind::Other, index).is_some() {
        draft.hosted.is_untrusted = true;
        return draft.find_or_open(Kind::Other, index).map(drop);
    }
    let place = draft.find_or_open(Kind::Call, index)?;
    // A call with no arguments has no text to show that it is whole. Only a successor shows that.
    if let Some(previous) = draft.blocks[..place].last_mut().filter(|previous| previous.text.is_empty()) {
        previous.whole = true;
    }
    draft.identify(place, call.tool_use_id, call.name)?;
    draft.append(place, call.input)
}

fn take_reasoning(reasoning: &Reasoning<'_>, index: Option<u64>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let place = draft.find_or_open(Kind::Reasoning, index)?;
    draft.append(place, reasoning.text)?;
    if reasoning.signature.is_given() {
        draft.blocks[place].opaque[SIGNATURE] = draft.counted_value(reasoning.signature)?;
    }
    if reasoning.redacted_content.is_given() {
        let piece = draft.counted_value(reasoning.redacted_content)?;
        let kept = &mut draft.blocks[place].opaque[REDACTED];
        *kept = match kept.as_str().zip(piece.as_str()) {
            Some((earlier, piece)) => joined(earlier, piece)?.into(),
            None => piece,
        };
    }
    Ok(())
}

/// Two pieces of base64 as one. Each may end in padding.
fn joined(earlier: &str, piece: &str) -> Result<String, Fault> {
    let unreadable = |_| Fault::new(ModelErrorKind::Server, "the server sent redacted reasoning that is not base64");
    let mut bytes = STANDARD.decode(earlier).map_err(unreadable)?;
    STANDARD.decode_vec(piece, &mut bytes).map_err(unreadable)?;
    Ok(STANDARD.encode(bytes))
}

fn finish(reason: &str) -> Result<Option<Finish>, Fault> {
    match reason {
        "" => Ok(None),
        "max_tokens" | "model_context_window_exceeded" => Ok(Some(Finish::Length)),
        "guardrail_intervened" | "content_filtered" | "refusal" => Ok(Some(Finish::Refusal)),
        // Sampling again often mends these.
        "malformed_model_output" | "malformed_tool_use" => {
            Err(Fault::new(ModelErrorKind::Server, format!("the reply ended with {reason}")))
        }
        _ => Ok(Some(Finish::Stop)),
    }
}

/// The provider counts cached tokens apart from `inputTokens`, and reasoning not apart from the output.
fn take_usage(counts: &Counts<'_>, draft: &mut Draft<'_>) {
    let usage = draft.usage.get_or_insert_default();
    update(&mut usage.cache_read, counts.cache_read_input_tokens);
    update(&mut usage.cache_write, counts.cache_write_input_tokens);
    update(&mut usage.output, counts.output_tokens);
    let uncached = counts.input_tokens.count().unwrap_or_default();
    usage.input = uncached.saturating_add(usage.cache_read).saturating_add(usage.cache_write);
}
