//! OpenAI Responses: reading replies.
//!
//! An item's content can come as deltas, in the finished item, in the final response, or in all three, and servers
//! differ in which they leave out. The first to give it counts.

use keelwork_core::message::Finish;
use serde::Deserialize;
use serde_json::{Value, json};

use super::hosted;
use crate::wire::borrowed::{Few, Raw, parse};
use crate::wire::draft::{Block, Kind};
use crate::wire::{Draft, Fault, openai_usage::take_usage};

/// How much of an item's id is kept for finding it again.
const MAX_ID: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Raw<'a>,
    item_id: Raw<'a>,
    output_index: Raw<'a>,
    delta: Raw<'a>,
    arguments: Raw<'a>,
    item: Raw<'a>,
    response: Raw<'a>,
    error: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    id: Raw<'a>,
    model: Raw<'a>,
    status: Raw<'a>,
    output: Few<Raw<'a>>,
    incomplete_details: Option<Incomplete<'a>>,
    usage: Raw<'a>,
    tool_usage: Raw<'a>,
    error: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Incomplete<'a> {
    reason: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Item<'a> {
    r#type: Raw<'a>,
    id: Raw<'a>,
    phase: Raw<'a>,
    call_id: Raw<'a>,
    name: Raw<'a>,
    arguments: Raw<'a>,
    content: Raw<'a>,
    summary: Raw<'a>,
    encrypted_content: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Piece<'a> {
    text: Raw<'a>,
    refusal: Raw<'a>,
}

pub(super) fn event(json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let event: Event<'_> = parse(json)?;
    if event.error.is_given() || event.r#type.word() == "error" {
        return Err(draft.failure(json));
    }
    let index = event.output_index.count();
    let kind = match event.r#type.word().trim_start_matches("response.") {
        "output_text.delta" => Kind::Text,
        "refusal.delta" => {
            draft.refused = true;
            Kind::Text
        }
        "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta" => Kind::Reasoning,
        "reasoning_summary_part.added" => {
            return start_paragraph(locate(Kind::Reasoning, event.item_id, index, draft)?, draft);
        }
        "function_call_arguments.delta" => Kind::Call,
        "function_call_arguments.done" => {
            return replace_arguments(locate(Kind::Call, event.item_id, index, draft)?, event.arguments, draft);
        }
        "output_item.added" => return take_item(event.item, index, false, draft),
        "output_item.done" => return take_item(event.item, index, true, draft),
        end @ ("completed" | "done" | "incomplete" | "failed") => {
            draft.ended = true;
            return take_response(if event.response.is_given() { event.response.json() } else { "{}" }, end, draft);
        }
        "" => return take_response(json, "", draft),
        _ => return Ok(()),
    };
    locate(kind, event.item_id, index, draft).and_then(|place| draft.append(place, event.delta))
}

/// Servers leave out the index, or leave out the id, or give each event a new one. So either may find the block.
fn locate(kind: Kind, id: Raw<'_>, index: Option<u64>, draft: &mut Draft<'_>) -> Result<usize, Fault> {
    let of_kind = || draft.blocks.iter().enumerate().rev().filter(|(_, block)| block.kind == kind);
    let by_id = of_kind().find(|(_, block)| id.is_given() && block.item == id.word());
    let found =
        by_id.or_else(|| of_kind().find(|(_, block)| index.is_none() || block.index.is_none() || block.index == index));
    found.map(|(place, _)| place).map_or_else(|| draft.open(kind, index), Ok)
}

/// Each part of a summary of reasoning is a paragraph, which often begins with a heading.
fn start_paragraph(place: usize, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if draft.blocks[place].text.is_empty() { Ok(()) } else { draft.append(place, parse(r#""\n\n""#)?) }
}

fn replace_arguments(place: usize, arguments: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if arguments.is_given() {
        draft.blocks[place].text.clear();
        draft.append(place, arguments)?;
    }
    Ok(())
}

fn kind_of(item: &Item<'_>) -> Kind {
    match item.r#type.word() {
        "message" => Kind::Text,
        "reasoning" => Kind::Reasoning,
        "function_call" => Kind::Call,
        _ => Kind::Other,
    }
}

/// Takes an item that has begun or, if `is_done`, ended.
fn take_item(json: Raw<'_>, index: Option<u64>, is_done: bool, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let item: Item<'_> = parse(json.json())?;
    let kind = kind_of(&item);
    let find = |test: &dyn Fn(&Block) -> bool| draft.blocks.iter().position(|block| block.kind == kind && test(block));
    let same = find(&|block| match kind {
        Kind::Call => item.call_id.is_given() && block.id == item.call_id.word() && block.index == index,
        _ => item.id.is_given() && block.item == item.id.word(),
    });
    let is_begun =
        |block: &Block| !block.finished && (index.is_none() || block.index.is_none() || block.index == index);
    let known = same.or_else(|| find(&is_begun).filter(|_| is_done));
    let place = known.map_or_else(|| draft.open(kind, index), Ok)?;
    draft.blocks[place].item = item.id.word().chars().take(MAX_ID).collect();
    if kind == Kind::Other
        && !is_done
        && let Some(call) = hosted::call(&draft.counted_value(json)?)
    {
        draft.note_call(call);
    }
    if is_done { finish_item(place, &item, json, draft) } else { draft.identify(place, item.call_id, item.name) }
}

/// The final response lists the items again, perhaps under new ids. Its second call is the stream's second call.
fn take_output(output: &Few<Raw<'_>>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let mut unlisted: Vec<_> = (0..draft.blocks.len()).collect();
    for json in output.iter() {
        let item: Item<'_> = parse(json.json())?;
        let place = match unlisted.iter().position(|place| draft.blocks[*place].kind == kind_of(&item)) {
            Some(found) => unlisted.remove(found),
            None => draft.open(kind_of(&item), None)?,
        };
        finish_item(place, &item, *json, draft)?;
    }
    Ok(())
}

fn finish_item(place: usize, item: &Item<'_>, json: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let kind = draft.blocks[place].kind;
    let was_streamed = !draft.blocks[place].text.is_empty();
    if std::mem::replace(&mut draft.blocks[place].finished, true) {
        // Some servers give the annotations or the encrypted reasoning only in the final response.
        if kind == Kind::Text {
            return hosted::take_annotations(place, item.content, draft);
        }
        let lacks_reasoning = kind == Kind::Reasoning && draft.blocks[place].opaque.is_null();
        return if lacks_reasoning { keep_reasoning(place, item, json, draft) } else { Ok(()) };
    }
    if kind == Kind::Other {
        draft.blocks[place].opaque = draft.counted_value(json)?;
        draft.note_block(place);
        hosted::count_fees(place, draft);
        return Ok(());
    }
    let pieces = if item.summary.is_given() { item.summary } else { item.content };
    if kind != Kind::Call && !was_streamed && pieces.is_given() {
        for piece in parse::<Few<Piece<'_>>>(pieces.json())?.iter() {
            if item.summary.is_given() {
                start_paragraph(place, draft)?;
            }
            draft.refused |= piece.refusal.is_given();
            draft.append(place, if piece.refusal.is_given() { piece.refusal } else { piece.text })?;
        }
    }
    if kind == Kind::Reasoning {
        return keep_reasoning(place, item, json, draft);
    }
    if kind == Kind::Call {
        draft.identify(place, item.call_id, item.name)?;
        replace_arguments(place, item.arguments, draft)?;
    } else {
        hosted::take_annotations(place, item.content, draft)?;
    }
    // An id matters only as the partner of reasoning that goes back.
    let after_reasoning = draft.blocks[..place].iter().any(|block| block.kind == Kind::Reasoning);
    for (name, value) in [("id", Some(item.id).filter(|_| after_reasoning)), ("phase", Some(item.phase))] {
        if let Some(value) = value.filter(|value| value.is_given()) {
            draft.blocks[place].opaque[name] = draft.counted_value(value)?;
        }
    }
    Ok(())
}

/// Without its encrypted content, an item would refer to something that the provider has not stored.
fn keep_reasoning(place: usize, item: &Item<'_>, json: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if item.encrypted_content.is_given()
        && let Value::Object(mut kept) = draft.counted_value(json)?
    {
        kept.retain(|name, value| name != "status" && !value.is_null());
        kept.entry("summary").or_insert_with(|| json!([]));
        draft.blocks[place].opaque = kept.into();
    }
    Ok(())
}

/// `end` is the name of the event that carries the response, if any does.
fn take_response(json: &str, end: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let response: Response<'_> = parse(json)?;
    let is = |status: &str| end == status || response.status.word() == status;
    if response.error.is_given() {
        return Err(draft.failure(response.error.json()));
    }
    if is("failed") || is("cancelled") {
        return Err(draft.failure("the server aborted the reply"));
    }
    draft.identify_reply(response.id, response.model);
    take_output(&response.output, draft)?;
    hosted::take_tool_usage(response.tool_usage, draft)?;
    draft.finish = match response.incomplete_details.unwrap_or_default().reason.word() {
        "content_filter" => Some(Finish::Refusal),
        _ if is("incomplete") => Some(Finish::Length),
        _ if is("completed") || is("done") => Some(Finish::Stop),
        _ => draft.finish,
    };
    take_usage(response.usage, draft)
}
