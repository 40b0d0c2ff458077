//! `keelwork sessions show`: a session's stored events.

use keelwork::message::{Part, Parts};
use keelwork::{Event, EventBody, Result, SessionId};

use crate::shell_line::ShellLine;
use crate::store::{Store, each_event};
use crate::terminal::{Console, Tone, shield};
use crate::turn::{calls, open, spending};

/// The most lines shown of a tool's result. `--json` has all of it.
const MAX_RESULT_LINES: usize = 20;

pub(super) async fn show(store: &Store, id: &SessionId, shell: &ShellLine, console: &mut Console) -> Result<()> {
    let session = store.session(id).await?;
    if console.is_json() {
        return each_event(&session, |event| console.json(event)).await;
    }
    each_event(&session, |event| print(event, console)).await?;
    for (tone, line) in session.pending().await?.iter().flat_map(|pending| open::describe(id, pending, shell)) {
        console.print(tone, &line);
    }
    Ok(())
}

fn print(event: &Event, console: &mut Console) {
    let seq = format!("{:>4}  ", event.seq.unwrap_or_default());
    let facts: String = facts(event).iter().map(|fact| format!("  {}", fact.replace('\n', " "))).collect();
    console.print_spans(&[(Tone::Quiet, &seq), (Tone::Strong, event.kind()), (Tone::Quiet, &facts)]);

    let content = event.body.parts().map(content).unwrap_or_default();
    let limit = if matches!(event.body, EventBody::ToolResult(_)) { MAX_RESULT_LINES } else { usize::MAX };
    let mut lines = content.iter().flat_map(|text| text.lines());
    lines.by_ref().take(limit).for_each(|line| console.print(Tone::Plain, &format!("        {line}")));
    match lines.count() {
        0 => {}
        more => console.print(Tone::Quiet, &format!("        … {more} more lines; use --json to see them")),
    }
}

fn facts(event: &Event) -> Vec<String> {
    match &event.body {
        EventBody::TurnStarted(started) => {
            let when = [format!("turn {}", event.turn.unwrap_or_default()), event.at.unwrap_or_default().to_string()];
            let grants = started.grants.iter().map(|grant| format!("+{grant}"));
            when.into_iter().chain(grants).chain(started.key.iter().map(|key| format!("key {key}"))).collect()
        }
        EventBody::TurnEnded(ended) => {
            let causes = ended.limit.iter().map(ToString::to_string).chain(ended.error.iter().map(ToString::to_string));
            [ended.outcome.to_string()].into_iter().chain(spending(ended.usage, ended.cost_usd)).chain(causes).collect()
        }
        EventBody::RequestConfigured(configured) => {
            let tools: Vec<_> = configured.tools.iter().map(|tool| tool.name()).collect();
            vec![format!("tools: {}", tools.join(", "))]
        }
        EventBody::AssistantMessage(message) => vec![message.model.to_string()],
        EventBody::ToolDispatched(dispatch) => vec![dispatch.tool.to_string(), dispatch.call.to_string()],
        EventBody::ToolResult(result) => {
            vec![result.tool.to_string(), result.call.to_string(), calls::verdict(result).1]
        }
        EventBody::ApprovalRequested(request) => {
            vec![request.approval.to_string(), request.tool.to_string(), request.reason.clone()]
        }
        EventBody::ApprovalDecided(decision) => {
            let verdict = if decision.approved { "approved" } else { "denied" };
            vec![decision.approval.to_string(), format!("{verdict} by {}", decision.by)]
        }
        EventBody::UserMessage(_) | EventBody::TurnResumed(_) | EventBody::CancelRequested(_) => Vec::new(),
        other => serde_json::to_string(other).iter().map(|json| shield::line(json, 200)).collect(),
    }
}

fn content(parts: &Parts) -> Vec<String> {
    let shown = parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text.text.clone()),
        Part::ToolCall(call) => Some(format!("→ {} {}", call.name, shield::json(&call.arguments.to_string()))),
        Part::Media(media) => Some(format!("[{media}]")),
        Part::Reasoning(_) | Part::Opaque(_) => None,
    });
    shown.collect()
}
