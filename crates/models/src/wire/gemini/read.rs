//! Gemini `generateContent`: reading replies. The opaque data of a text or a call is its `thoughtSignature`.

use keelwork_core::{message::Finish, model::ModelErrorKind};
use serde::Deserialize;

use super::hosted;
use crate::wire::borrowed::{Few, Raw, parse};
use crate::wire::draft::{Kind, update};
use crate::wire::{Draft, Fault};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    response_id: Raw<'a>,
    model_version: Raw<'a>,
    candidates: Few<Candidate<'a>>,
    usage_metadata: Option<Counts<'a>>,
    prompt_feedback: Option<Feedback<'a>>,
    error: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Feedback<'a> {
    block_reason: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Candidate<'a> {
    index: Raw<'a>,
    content: Option<Content<'a>>,
    finish_reason: Raw<'a>,
    finish_message: Raw<'a>,
    grounding_metadata: Raw<'a>,
    url_context_metadata: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Content<'a> {
    parts: Few<Raw<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Piece<'a> {
    text: Raw<'a>,
    thought: Raw<'a>,
    thought_signature: Raw<'a>,
    function_call: Option<Call<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Call<'a> {
    id: Raw<'a>,
    name: Raw<'a>,
    args: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Counts<'a> {
    prompt_token_count: Raw<'a>,
    tool_use_prompt_token_count: Raw<'a>,
    cached_content_token_count: Raw<'a>,
    candidates_token_count: Raw<'a>,
    thoughts_token_count: Raw<'a>,
    /// It comes with every chunk, and the parser would allocate to pass over a list of objects that it was not told of.
    #[serde(rename = "promptTokensDetails")]
    _details: Few<Raw<'a>>,
}

pub(super) fn event(json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let chunk: Chunk<'_> = parse(json)?;
    if chunk.error.is_given() {
        return Err(draft.failure(json));
    }
    if let Some(feedback) = chunk.prompt_feedback.filter(|feedback| feedback.block_reason.is_given()) {
        return Err(Fault::new(
            ModelErrorKind::Blocked,
            format!("the prompt was blocked ({})", feedback.block_reason.word()),
        ));
    }
    draft.identify_reply(chunk.response_id, chunk.model_version);
    for candidate in chunk.candidates.iter().filter(|candidate| candidate.index.count().unwrap_or(0) == 0) {
        candidate
            .content
            .iter()
            .flat_map(|content| content.parts.iter())
            .try_for_each(|part| take_part(*part, draft))?;
        if candidate.grounding_metadata.is_given() {
            hosted::take_grounding(candidate.grounding_metadata, draft)?;
        }
        draft.hosted.is_untrusted |= candidate.url_context_metadata.is_given();
        draft.finish = finish(candidate)?.or(draft.finish);
    }
    // Some servers attach an object with no counts to every chunk.
    if let Some(counts) = chunk
        .usage_metadata
        .filter(|counts| counts.prompt_token_count.is_given() || counts.candidates_token_count.is_given())
    {
        let usage = draft.usage.get_or_insert_default();
        let mut visible = usage.output.saturating_sub(usage.reasoning);
        update(&mut visible, counts.candidates_token_count);
        update(&mut usage.reasoning, counts.thoughts_token_count);
        let mut prompt = usage.input.saturating_sub(draft.tool_tokens);
        update(&mut prompt, counts.prompt_token_count);
        update(&mut draft.tool_tokens, counts.tool_use_prompt_token_count);
        usage.input = prompt.saturating_add(draft.tool_tokens);
        update(&mut usage.cache_read, counts.cached_content_token_count);
        usage.output = visible.saturating_add(usage.reasoning);
    }
    Ok(())
}

fn finish(candidate: &Candidate<'_>) -> Result<Option<Finish>, Fault> {
    let reason = candidate.finish_reason.word();
    let failed =
        |kind| Err(Fault::new(kind, format!("the reply ended with {reason} {}", candidate.finish_message.string())));
    match reason {
        "" | "FINISH_REASON_UNSPECIFIED" => Ok(None),
        "STOP" => Ok(Some(Finish::Stop)),
        "MAX_TOKENS" | "CONTINUATION" => Ok(Some(Finish::Length)),
        "MISSING_THOUGHT_SIGNATURE" => failed(ModelErrorKind::InvalidRequest),
        // Sampling again often mends these.
        "MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" | "OTHER" => {
            failed(ModelErrorKind::Server)
        }
        // All other reasons are filters of one kind or another.
        _ => Ok(Some(Finish::Refusal)),
    }
}

fn take_part(json: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    let part: Piece<'_> = parse(json.json())?;
    let is_signed = part.thought_signature.is_given();
    let place = if let Some(call) = &part.function_call {
        let place = draft.open(Kind::Call, None)?;
        draft.blocks[place].whole = true;
        draft.identify(place, call.id, call.name)?;
        draft.append(place, call.args)?;
        place
    } else if part.text.is_given() || (part.text.is_string() && is_signed) {
        // A signature belongs to its own part, which is therefore joined with no other.
        let kind = if part.thought.is_given() { Kind::Reasoning } else { Kind::Text };
        let continues =
            !is_signed && draft.blocks.last().is_some_and(|last| last.kind == kind && last.opaque.is_null());
        let place = if continues { draft.blocks.len() - 1 } else { draft.open(kind, None)? };
        draft.append(place, part.text)?;
        place
    } else {
        if json.is_given() && !part.text.is_string() {
            let place = draft.open(Kind::Other, None)?;
            draft.blocks[place].opaque = draft.counted_value(json)?;
            hosted::take_part(place, draft);
        }
        return Ok(());
    };
    if is_signed {
        draft.blocks[place].opaque = draft.counted_value(part.thought_signature)?;
    }
    Ok(())
}
