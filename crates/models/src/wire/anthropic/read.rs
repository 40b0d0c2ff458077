//! Anthropic Messages: reading replies.

use keelwork_core::{Usage, message::Finish, model::ModelErrorKind};
use serde::Deserialize;
use serde_json::Value;

use super::hosted::{take_citation, take_container};
use crate::wire::borrowed::{Few, Raw, parse};
use crate::wire::draft::{Kind, update};
use crate::wire::receipt::{Extra, name_in};
use crate::wire::{Draft, Fault};

/// In a reasoning part's opaque data: the signature of a `thinking` block.
pub(super) const SIGNATURE: &str = "signature";
/// In a reasoning part's opaque data: the content of a `redacted_thinking` block.
pub(super) const REDACTED: &str = "redacted";

/// An event, or a whole message.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Raw<'a>,
    id: Raw<'a>,
    model: Raw<'a>,
    index: Raw<'a>,
    delta: Option<Block<'a>>,
    content_block: Raw<'a>,
    message: Raw<'a>,
    content: Few<Raw<'a>>,
    stop_reason: Raw<'a>,
    container: Raw<'a>,
    usage: Option<Counts<'a>>,
    error: Raw<'a>,
}

/// A content block, or a change to one or to the message.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Block<'a> {
    r#type: Raw<'a>,
    text: Raw<'a>,
    thinking: Raw<'a>,
    signature: Raw<'a>,
    data: Raw<'a>,
    id: Raw<'a>,
    name: Raw<'a>,
    input: Raw<'a>,
    partial_json: Raw<'a>,
    citation: Raw<'a>,
    citations: Few<Raw<'a>>,
    container: Raw<'a>,
    stop_reason: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Counts<'a> {
    input_tokens: Raw<'a>,
    cache_read_input_tokens: Raw<'a>,
    cache_creation_input_tokens: Raw<'a>,
    output_tokens: Raw<'a>,
    output_tokens_details: Option<OutputCounts<'a>>,
    server_tool_use: Option<ToolCounts<'a>>,
    /// Each is itself a [`Counts`], with the two fields below.
    iterations: Raw<'a>,
    r#type: Raw<'a>,
    model: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct OutputCounts<'a> {
    thinking_tokens: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ToolCounts<'a> {
    web_search_requests: Raw<'a>,
}

pub(super) fn event(json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let event: Event<'_> = parse(json)?;
    if event.error.is_given() || event.r#type.word() == "error" {
        return Err(draft.failure(json));
    }
    let index = event.index.count();
    match (event.r#type.word(), &event.delta) {
        ("content_block_delta", Some(delta)) => return take_delta(delta, index, draft),
        ("content_block_start", _) => return start_block(event.content_block, index, draft),
        ("content_block_stop", _) => stop_block(index, draft)?,
        ("message_start", _) if event.message.is_given() => take_message(&parse(event.message.json())?, draft)?,
        ("message_delta", Some(delta)) => {
            take_container(delta.container, draft)?;
            take_stop(delta.stop_reason, draft)?;
        }
        ("message_stop", _) => draft.ended = true,
        ("message" | "", _) => return take_message(&event, draft),
        _ => {}
    }
    take_usage(event.usage.as_ref(), draft)
}

fn take_message(message: &Event<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    draft.identify_reply(message.id, message.model);
    message.content.iter().try_for_each(|block| start_block(*block, None, draft))?;
    take_container(message.container, draft)?;
    take_usage(message.usage.as_ref(), draft)?;
    take_stop(message.stop_reason, draft)
}

fn start_block(json: Raw<'_>, index: Option<u64>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let block: Block<'_> = parse(json.json())?;
    // A block is stopped even when the limit cuts it off. Only a successor shows that it was finished.
    if let Some(previous) = draft.blocks.last_mut().filter(|previous| previous.text.is_empty()) {
        previous.whole = true;
    }
    match block.r#type.word() {
        "text" => {
            let place = draft.open(Kind::Text, index)?;
            block.citations.iter().try_for_each(|citation| take_citation(place, *citation, draft))?;
            draft.append(place, block.text)
        }
        "thinking" => {
            let place = draft.open(Kind::Reasoning, index)?;
            draft.append(place, block.thinking).and_then(|()| sign(place, block.signature, draft))
        }
        "redacted_thinking" => {
            let place = draft.open(Kind::Reasoning, index)?;
            draft.blocks[place].opaque[REDACTED] = draft.counted_value(block.data)?;
            Ok(())
        }
        "tool_use" => {
            let place = draft.open(Kind::Call, index)?;
            draft.identify(place, block.id, block.name)?;
            // In a stream, `{}` only holds the place of what follows.
            if block.input.is_given() { draft.append(place, block.input) } else { Ok(()) }
        }
        _ => {
            let place = draft.open(Kind::Other, index)?;
            draft.blocks[place].opaque = draft.counted_value(json)?;
            draft.note_block(place);
            Ok(())
        }
    }
}

fn take_delta(delta: &Block<'_>, index: Option<u64>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    match delta.r#type.word() {
        "text_delta" => draft.find_or_open(Kind::Text, index).and_then(|place| draft.append(place, delta.text)),
        "thinking_delta" => {
            draft.find_or_open(Kind::Reasoning, index).and_then(|place| draft.append(place, delta.thinking))
        }
        "citations_delta" => take_citation(draft.find_or_open(Kind::Text, index)?, delta.citation, draft),
        "signature_delta" => sign(draft.find_or_open(Kind::Reasoning, index)?, delta.signature, draft),
        "input_json_delta" => match draft.find(Kind::Call, index).or_else(|| draft.find(Kind::Other, index)) {
            Some(place) => {
                draft.blocks[place].whole = false;
                draft.append(place, delta.partial_json)
            }
            None => Err(Fault::new(
                ModelErrorKind::Server,
                "the server sent arguments for a tool call that it had not started",
            )),
        },
        _ => Ok(()),
    }
}

fn sign(place: usize, signature: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if signature.is_given() {
        draft.blocks[place].opaque[SIGNATURE] = draft.counted_value(signature)?;
    }
    Ok(())
}

/// A server-side tool's block goes back with the input that was streamed for it, and not at all if that was cut off.
fn stop_block(index: Option<u64>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let Some(place) = draft.find(Kind::Other, index) else { return Ok(()) };
    let block = &mut draft.blocks[place];
    if !block.text.is_empty() {
        match (parse::<Raw<'_>>(&std::mem::take(&mut block.text)), block.opaque.as_object_mut()) {
            (Ok(input), Some(fields)) => drop(fields.insert("input".into(), input.value()?)),
            _ => block.opaque = Value::Null,
        }
        draft.note_block(place);
    }
    Ok(())
}

fn take_stop(reason: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    draft.paused |= reason.word() == "pause_turn";
    draft.finish = Some(match reason.word() {
        "" => return Ok(()),
        "max_tokens" | "pause_turn" | "model_context_window_exceeded" => Finish::Length,
        "refusal" => Finish::Refusal,
        "schema_enforcement_failed" => {
            return Err(Fault::new(ModelErrorKind::Server, "the server failed to enforce the output schema"));
        }
        _ => Finish::Stop,
    });
    Ok(())
}

fn take_usage(counts: Option<&Counts<'_>>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let Some(counts) = counts else { return Ok(()) };
    update_usage(draft.usage.get_or_insert_default(), counts);
    if let Some(searches) = counts.server_tool_use.as_ref().and_then(|tools| tools.web_search_requests.count()) {
        draft.hosted.searches = searches.try_into().unwrap_or(u32::MAX);
    }
    if counts.iterations.is_given() {
        take_iterations(&parse(counts.iterations.json())?, draft);
    }
    Ok(())
}

/// The totals cover the answering model's own passes. They leave out a compaction, an advisor, and a model that
/// declined before a fallback answered.
fn take_iterations(iterations: &Few<Counts<'_>>, draft: &mut Draft<'_>) {
    let fallback = iterations.iter().find(|pass| pass.r#type.word() == "fallback_message").map(|pass| pass.model);
    if let Some(model) = fallback {
        draft.identify_reply(Raw::default(), model);
    }
    let is_in_totals = |pass: &Counts<'_>| match pass.r#type.word() {
        "fallback_message" => true,
        "message" => fallback.is_none_or(|model| model.word() == pass.model.word()),
        _ => false,
    };
    let extras = iterations.iter().filter(|pass| !is_in_totals(pass)).map(|pass| {
        let mut usage = Usage::default();
        update_usage(&mut usage, pass);
        Extra { model: name_in(pass.model), usage }
    });
    draft.receipt.extras = extras.collect();
}

/// The provider counts cached tokens apart from `input_tokens`.
fn update_usage(usage: &mut Usage, counts: &Counts<'_>) {
    let mut uncached = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
    update(&mut uncached, counts.input_tokens);
    update(&mut usage.cache_read, counts.cache_read_input_tokens);
    update(&mut usage.cache_write, counts.cache_creation_input_tokens);
    usage.input = uncached.saturating_add(usage.cache_read).saturating_add(usage.cache_write);
    update(&mut usage.output, counts.output_tokens);
    if let Some(details) = &counts.output_tokens_details {
        update(&mut usage.reasoning, details.thinking_tokens);
    }
}
