//! A conversation as `UIMessage`s, with the parts that its stream would have left.

use keelwork_core::TurnNumber;
use serde_json::{Value, json};

use super::parts;
use crate::chat::{Call, CallView, Ending, Entry, FileLinks, Prompt, ReplyView, Transcript, TurnView};

/// The replies of the turn that is `under_way` are left to its stream.
pub(super) fn of(transcript: &Transcript, under_way: Option<TurnNumber>, links: &FileLinks) -> Vec<Value> {
    let last = transcript.turns.last().map(|turn| turn.number);
    let mut messages = Vec::new();
    for turn in &transcript.turns {
        if let Some(said) = &turn.message {
            messages.push(json!({ "id": turn.message_id, "role": "user", "parts": parts::of_user(said, links) }));
        }
        let ending = transcript.ending.as_ref().filter(|_| Some(turn.number) == last);
        if Some(turn.number) != under_way && (ending.is_some() || !turn.entries.is_empty()) {
            messages.push(assistant_message(turn, ending, links));
        }
    }
    messages
}

fn assistant_message(turn: &TurnView, ending: Option<&Ending>, links: &FileLinks) -> Value {
    let mut parts = Vec::new();
    for entry in &turn.entries {
        match entry {
            Entry::Steering(said) => parts.push(parts::steering(said, links)),
            Entry::Reply(reply) => parts.extend(step(reply)),
        }
    }
    let mut apart = Vec::new();
    for prompt in ending.iter().flat_map(|ending| &ending.prompts).map(prompt_part) {
        match parts.iter_mut().rfind(|part| part["toolCallId"] == prompt["toolCallId"]) {
            Some(part) => *part = prompt,
            None => apart.push(prompt),
        }
    }
    if !apart.is_empty() {
        parts.push(json!({ "type": "step-start" }));
        parts.append(&mut apart);
    }
    let mut metadata = ending.map_or_else(|| json!({ "outcome": turn.outcome }), parts::metadata);
    metadata["turn"] = json!(turn.number);
    json!({ "id": parts::message_id(turn.number), "role": "assistant", "metadata": metadata, "parts": parts })
}

fn step(reply: &ReplyView) -> impl Iterator<Item = Value> {
    let texts =
        [("reasoning", &reply.reasoning), ("text", &reply.text)].into_iter().filter(|(_, text)| !text.is_empty());
    [json!({ "type": "step-start" })]
        .into_iter()
        .chain(texts.map(|(kind, text)| json!({ "type": kind, "text": text, "state": "done" })))
        .chain(reply.sources.iter().map(parts::source))
        .chain(reply.calls.iter().map(finished_call))
}

fn open_call(call: &Call, is_servers: bool) -> Value {
    json!({
        "type": format!("tool-{}", call.tool),
        "toolCallId": call.id,
        "state": "input-available",
        "input": call.arguments,
        "providerExecuted": is_servers,
    })
}

fn finished_call(view: &CallView) -> Value {
    let mut part = open_call(&view.call, true);
    let Some(done) = &view.result else { return part };
    let (state, field, value) = match (&done.denied, parts::output(&done.result)) {
        (Some(approval), _) => ("output-denied", "approval", json!({ "id": approval, "approved": false })),
        (None, Ok(output)) => ("output-available", "output", output),
        (None, Err(text)) => ("output-error", "errorText", text.into()),
    };
    part["state"] = state.into();
    part[field] = value;
    part
}

fn prompt_part(prompt: &Prompt) -> Value {
    match prompt {
        Prompt::Client(call) => open_call(call, false),
        Prompt::Question { wait, question, options } => open_call(&parts::question(wait, question, options), false),
        Prompt::Approval { request, .. } => {
            let mut part = open_call(&parts::call_to_approve(request), true);
            part["state"] = "approval-requested".into();
            part["approval"] = json!({ "id": request.approval, "requestReason": request.reason });
            part
        }
    }
}
