//! OpenAI Chat Completions: reading replies.

use keelwork_core::{message::Finish, model::ModelErrorKind};
use serde::Deserialize;
use serde_json::Value;

use crate::wire::borrowed::{Few, Raw, parse};
use crate::wire::draft::{Block, Kind, is_whole_object};
use crate::wire::{Draft, Fault, openai_usage::take_usage};

/// In a reasoning part's opaque data: the text came as `reasoning_content`, and goes back as that.
pub(super) const AS_CONTENT: &str = "reasoning_content";
/// In a reasoning part's opaque data: the router's `reasoning_details`.
pub(super) const DETAILS: &str = "reasoning_details";

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    id: Raw<'a>,
    model: Raw<'a>,
    choices: Few<Choice<'a>>,
    usage: Raw<'a>,
    error: Raw<'a>,
    object: Raw<'a>,
    /// Perplexity's sources.
    citations: Raw<'a>,
    x_groq: Option<Groq<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Groq<'a> {
    usage: Raw<'a>,
    error: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    index: Raw<'a>,
    delta: Option<Delta<'a>>,
    message: Raw<'a>,
    finish_reason: Raw<'a>,
    usage: Raw<'a>,
    error: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    content: Raw<'a>,
    refusal: Raw<'a>,
    reasoning: Raw<'a>,
    reasoning_content: Raw<'a>,
    reasoning_details: Few<Raw<'a>>,
    tool_calls: Few<Call<'a>>,
    annotations: Few<Raw<'a>>,
    /// The tools that Groq ran.
    executed_tools: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Call<'a> {
    index: Raw<'a>,
    id: Raw<'a>,
    function: Option<Function<'a>>,
    extra_content: Raw<'a>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Function<'a> {
    name: Raw<'a>,
    arguments: Raw<'a>,
}

/// An item of `content` where that is a list.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Piece<'a> {
    text: Raw<'a>,
    thinking: Raw<'a>,
}

pub(super) fn event(json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let mut preamble = std::mem::take(&mut draft.preamble);
    let taken = parse(preamble.strip(json)).and_then(|chunk| take_chunk(&chunk, json, draft));
    draft.preamble = preamble;
    taken
}

fn take_chunk(chunk: &Chunk<'_>, json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if chunk.error.is_given() || chunk.object.word() == "error" {
        return Err(draft.failure(json));
    }
    draft.identify_reply(chunk.id, chunk.model);
    draft.hosted.is_untrusted |= chunk.citations.is_given();
    if let Some(groq) = &chunk.x_groq {
        if groq.error.is_given() {
            return Err(draft.failure(groq.error.json()));
        }
        take_usage(groq.usage, draft)?;
    }
    for choice in chunk.choices.iter().filter(|choice| choice.index.count().unwrap_or(0) == 0) {
        take_choice(choice, draft)?;
    }
    take_usage(chunk.usage, draft)
}

fn take_choice(choice: &Choice<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if choice.error.is_given() {
        return Err(draft.failure(choice.error.json()));
    }
    if let Some(delta) = &choice.delta {
        take_delta(delta, false, draft)?;
    }
    if choice.message.is_given() {
        // After deltas, a whole message only repeats them.
        let is_first = draft.blocks.is_empty();
        if is_first {
            take_delta(&parse(choice.message.json())?, true, draft)?;
        }
        // Some servers put the message so far beside each delta, and some an empty delta beside a whole reply.
        if choice.delta.is_none() || (is_first && !draft.blocks.is_empty()) {
            draft.finish.get_or_insert(Finish::Stop);
        }
    }
    match choice.finish_reason.word() {
        "" | "null" => {}
        "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
            draft.finish = Some(Finish::Length)
        }
        "content_filter" | "sensitive" => draft.finish = Some(Finish::Refusal),
        reason @ ("error"
        | "abort"
        | "cancelled"
        | "timeout"
        | "repetition"
        | "network_error"
        | "insufficient_system_resource") => {
            return Err(Fault::new(ModelErrorKind::Server, format!("the server aborted the reply ({reason})")));
        }
        _ => drop(draft.finish.get_or_insert(Finish::Stop)),
    }
    take_usage(choice.usage, draft)
}

fn take_delta(delta: &Delta<'_>, is_whole: bool, draft: &mut Draft<'_>) -> Result<(), Fault> {
    // Some servers send the same reasoning under both names.
    if delta.reasoning_content.is_given() {
        let place = take_text(Kind::Reasoning, delta.reasoning_content, draft)?;
        let opaque = &mut draft.blocks[place].opaque;
        if opaque.get(AS_CONTENT).is_none() {
            opaque[AS_CONTENT] = true.into();
        }
    } else if delta.reasoning.is_given() {
        take_text(Kind::Reasoning, delta.reasoning, draft)?;
    }
    for detail in delta.reasoning_details.iter() {
        let detail = draft.counted_value(*detail)?;
        let place = draft.find_or_open(Kind::Reasoning, None)?;
        add_detail(&mut draft.blocks[place].opaque[DETAILS], detail);
    }
    if delta.content.is_given() {
        take_text(Kind::Text, delta.content, draft)?;
    }
    if delta.refusal.is_given() {
        take_text(Kind::Text, delta.refusal, draft)?;
        draft.refused = true;
    }
    draft.hosted.is_untrusted |= delta.executed_tools.is_given();
    for annotation in delta.annotations.iter() {
        let annotation = draft.counted_value(*annotation)?;
        if let Some(given) = annotation.get("url_citation") {
            let place = draft.find_or_open(Kind::Text, None)?;
            let citation = crate::wire::hosted::url_citation(given, &draft.blocks[place].text);
            draft.cite(place, citation);
        }
    }
    delta.tool_calls.iter().try_for_each(|call| take_call(call, is_whole, draft))
}

/// Takes a string, or a list of pieces as Mistral sends them.
fn take_text(kind: Kind, content: Raw<'_>, draft: &mut Draft<'_>) -> Result<usize, Fault> {
    let place = draft.find_or_open(kind, None)?;
    if !content.json().starts_with('[') {
        return draft.append(place, content).map(|()| place);
    }
    for piece in parse::<Few<Piece<'_>>>(content.json())?.iter() {
        if kind == Kind::Text && piece.thinking.is_given() {
            take_text(Kind::Reasoning, piece.thinking, draft)?;
        }
        draft.append(place, piece.text)?;
    }
    Ok(place)
}

/// A streamed detail continues the one before if it has the same type and index. Its signature covers the whole text.
fn add_detail(details: &mut Value, detail: Value) {
    let Value::Array(all) = details else { return *details = Value::Array(vec![detail]) };
    let continues = |last: &&mut Value| {
        last["type"] == detail["type"]
            && last["index"] == detail["index"]
            && matches!(detail["type"].as_str(), Some("reasoning.text" | "reasoning.summary"))
            && last["signature"].as_str().is_none_or(str::is_empty)
    };
    let Some(last) = all.last_mut().filter(continues) else { return all.push(detail) };
    for (name, value) in detail.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match (name.as_str(), &mut last[name], value) {
            ("text" | "summary", Value::String(text), Value::String(more)) => text.push_str(more),
            (_, field, value) => field.clone_from(value),
        }
    }
}

/// Servers omit indices, omit ids, reuse either, and repeat the name with each piece, so no one field tells calls apart.
fn take_call(call: &Call<'_>, is_whole: bool, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let index = call.index.count();
    let function = call.function.unwrap_or_default();
    let has_id = call.id.is_given();
    let has_name = function.name.is_given();
    let calls = || draft.blocks.iter().enumerate().rev().filter(|(_, block)| block.kind == Kind::Call);
    let at_index = || calls().filter(|(_, block)| index.is_none() || block.index == index);
    let id = if has_id { call.id.string() } else { String::new() };
    let same_id = at_index().find(|(_, block)| has_id && block.id == id);
    let continued = same_id.or_else(|| at_index().next()).filter(|(_, block)| {
        if is_whole || !has_name || block.name.is_empty() {
            return !is_whole;
        }
        let is_other = has_id && !block.id.is_empty() && block.id != id;
        let opens_object = function.arguments.json().trim_start_matches('"').starts_with('{');
        let starts_again = opens_object && block.text != "{}" && is_whole_object(&block.text);
        let repeats_empty = opens_object && !has_id && block.text == "{}";
        !(is_other || starts_again || repeats_empty || block.name != function.name.word())
    });
    // Some servers send a finished call once more, whole.
    let is_repeat = !is_whole && same_id.is_some_and(|(_, block)| repeats(function, block));
    let place = match (if is_repeat { same_id } else { continued }).map(|(place, _)| place) {
        Some(place) => place,
        None => draft.open(Kind::Call, index)?,
    };
    draft.identify(place, call.id, function.name)?;
    if call.extra_content.is_given() {
        draft.blocks[place].opaque = draft.counted_value(call.extra_content)?;
    }
    if is_repeat {
        return Ok(());
    }
    // Some servers open a call with `{}` as a placeholder, and then stream its real arguments.
    if draft.blocks[place].text == "{}" && function.arguments.json().trim_start_matches('"').starts_with('{') {
        draft.blocks[place].text.clear();
    }
    draft.append(place, function.arguments)
}

fn repeats(function: Function<'_>, block: &Block) -> bool {
    let Function { name, arguments } = function;
    let is_same_text =
        || if arguments.is_string() { arguments.string() == block.text } else { arguments.json() == block.text };
    (!name.is_given() || name.word() == block.name)
        && arguments.json().len() >= block.text.len()
        && is_whole_object(&block.text)
        && is_same_text()
}
