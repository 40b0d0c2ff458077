//! How a turn ended, as a tool's result.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use keelwork_core::event::{TurnStatus, Wait};
use keelwork_core::message::{Media, MediaKind, ToolStatus};
use keelwork_core::{Error, Result, SessionId, turn::Outcome};
use serde_json::{Value, json};

use super::{Client, describe, tools::AGENT};

/// The work may go on in the session that it has `begun_in`.
pub(super) fn of_error(error: &Error, begun_in: Option<&SessionId>) -> Value {
    let advice = begun_in.map(|session| format!("\n{}", how_to_fetch(json!({ "session": session }))));
    json!({ "content": [text(&(describe(error) + &advice.unwrap_or_default()))], "isError": true })
}

fn how_to_fetch(arguments: Value) -> String {
    format!("Do not send this again, since it may yet take effect. For its result, call `{AGENT}` with {arguments}.")
}

pub(super) fn list(waits: &[Arc<Wait>]) -> String {
    Vec::from_iter(waits.iter().map(|wait| format!("{} {}", wait.kind.name(), wait.wait))).join(", ")
}

/// The reply, and the session to continue.
pub(super) fn of_agent(outcome: &Outcome) -> Value {
    let mut lines: Vec<String> = why_unfinished(outcome).into_iter().collect();
    let unknown =
        outcome.unknown.iter().map(|call| format!("A call of `{}` may or may not have taken effect.", call.tool));
    lines.extend(unknown);
    lines.push(format!("Session: {}", outcome.session));
    let note = lines.join("\n");
    json!({
        "content": [text(&outcome.reply), text(&note)],
        "structuredContent": { "reply": outcome.reply, "note": note, "session": outcome.session, "outcome": outcome.status },
        "isError": !matches!(outcome.status, TurnStatus::Completed | TurnStatus::Suspended),
    })
}

/// The result of the one call that the turn made.
pub(super) async fn of_call(client: &Client, outcome: &Outcome) -> Result<Value> {
    let Some(result) = &outcome.result else {
        let why = why_unfinished(outcome).unwrap_or_default();
        return Ok(json!({ "content": [text(&format!("The call has no result. {why}"))], "isError": true }));
    };
    let mut content = vec![text(&result.parts.text())];
    for file in result.parts.media() {
        let bytes = client.app.sessions().blob(&client.caller.owner, file.blob()).await?;
        content.push(bytes.map_or_else(|| text(&file.label()), |bytes| block(file, &bytes)));
    }
    Ok(json!({ "content": content, "isError": result.status != ToolStatus::Ok }))
}

fn why_unfinished(outcome: &Outcome) -> Option<String> {
    Some(match (outcome.status, &outcome.error, outcome.limit) {
        (TurnStatus::Completed, ..) => return None,
        (TurnStatus::Suspended, ..) => {
            let advice = how_to_fetch(json!({ "session": outcome.session, "turn": outcome.turn }));
            format!("The turn goes on once these waits end: {}. {advice}", list(&outcome.waits))
        }
        (_, Some(error), _) => format!("The turn stopped: {}", describe(error)),
        (_, None, Some(limit)) => format!("The turn stopped at its limit {}.", json!(limit)),
        (_, None, None) => "The turn was cancelled.".to_owned(),
    })
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn block(file: &Media, bytes: &[u8]) -> Value {
    let data = STANDARD.encode(bytes);
    let media_type = file.media_type().to_string();
    match file.kind() {
        MediaKind::Image => json!({ "type": "image", "data": data, "mimeType": media_type }),
        MediaKind::Audio => json!({ "type": "audio", "data": data, "mimeType": media_type }),
        MediaKind::Pdf | MediaKind::Text => {
            let uri = format!("keelwork:blob/{}", file.blob());
            json!({ "type": "resource", "resource": { "uri": uri, "blob": data, "mimeType": media_type } })
        }
    }
}
