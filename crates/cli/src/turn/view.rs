//! A turn's events as they happen.

use std::collections::HashMap;

use keelwork::message::ToolResult;
use keelwork::model::{DeltaKind, ModelRetry};
use keelwork::{CallId, Event, EventBody, Outcome, TurnStatus, json, state::SessionState};
use serde::de::IgnoredAny;

use super::{calls, reply::Reply};
use crate::terminal::{Console, Tone};

pub(super) struct View {
    /// Stdout is kept for the final JSON.
    typed: bool,
    reply: Reply,
    /// Pieces of this reply were lost, so the rest waits for the stored message.
    has_gap: bool,
    /// The last reply that was printed in whole.
    last_reply: Option<String>,
    /// The titles of the calls that have no result yet.
    open: HashMap<CallId, String>,
}

impl View {
    pub(super) fn new(state: &SessionState, typed: bool) -> Self {
        let calls = state.open_calls().map(|open| &open.call);
        let open = calls.map(|call| (call.id.clone(), calls::title(&call.name, &call.arguments))).collect();
        Self { typed, reply: Reply::default(), has_gap: false, last_reply: None, open }
    }

    pub(super) fn show(&mut self, event: &Event, console: &mut Console) {
        if console.is_json() {
            return console.json(event);
        }
        match &event.body {
            EventBody::StepStarted(_) => console.show_passing("waiting for the model…"),
            EventBody::Delta(delta) if delta.kind != DeltaKind::Text => console.show_passing("thinking…"),
            EventBody::Delta(delta) if !self.typed && !self.has_gap => self.reply.hear(&delta.text, console),
            EventBody::Lagged(_) => self.has_gap = true,
            EventBody::ModelRetry(retry) => self.retry(retry, console),
            EventBody::AssistantMessage(message) => {
                let titles =
                    message.parts.calls().map(|call| (call.id.clone(), calls::title(&call.name, &call.arguments)));
                self.open.extend(titles);
                if !self.typed {
                    self.reply.complete(self.last_reply.insert(message.parts.text().into_owned()), console);
                }
                self.has_gap = false;
            }
            EventBody::ToolStarted(started) => console.show_passing(&format!("• {}", self.title(&started.call))),
            EventBody::ToolProgress(progress) => {
                let latest = progress.text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default();
                console.show_passing(&format!("• {}: {latest}", self.title(&progress.call)));
            }
            EventBody::ToolResult(result) => self.result(result, console),
            EventBody::ToolReconciled(reconciled) => {
                let (call, evidence) = (&reconciled.call, &reconciled.settlement.evidence);
                console.note(Tone::Quiet, &format!("the outcome of call {call} is now known: {evidence}"));
            }
            _ => {}
        }
    }

    /// Prints the reply if the events did not: it was stored earlier, or had to be validated first.
    pub(super) fn conclude(&mut self, outcome: &Outcome, console: &mut Console) {
        match outcome.status {
            _ if console.is_json() => {}
            // The model's own text keeps its order of keys and its digits.
            TurnStatus::Completed if self.typed && serde_json::from_str::<IgnoredAny>(&outcome.reply).is_ok() => {
                console.json_text(outcome.reply.trim());
            }
            TurnStatus::Completed if self.typed => json::find(&outcome.reply).iter().for_each(|it| console.json(it)),
            TurnStatus::Completed | TurnStatus::Partial
                if !self.typed && self.last_reply.as_ref() != Some(&outcome.reply) =>
            {
                self.reply.complete(&outcome.reply, console);
            }
            _ => {}
        }
    }

    fn title(&self, call: &CallId) -> &str {
        self.open.get(call).map_or("a tool", String::as_str)
    }

    fn retry(&mut self, retry: &ModelRetry, console: &mut Console) {
        let next = match &retry.fallback {
            Some(model) => format!("starting the reply again with {model}"),
            None => format!("starting the reply again in {:.1} s", retry.wait_ms as f64 / 1000.0),
        };
        console.note(Tone::Warning, &format!("retry {}, {next}: {}", retry.attempt, retry.error.message()));
        // A reader sees that note and expects the whole reply. A pipe is better served by no repetition.
        if console.is_watched() { self.reply = Reply::default() } else { self.reply.rewind() }
    }

    fn result(&mut self, result: &ToolResult, console: &mut Console) {
        let title =
            self.open.remove(&result.call).unwrap_or_else(|| calls::title(&result.tool, &serde_json::json!({})));
        let (tone, verdict) = calls::verdict(result);
        console.note_spans(&[(tone, "• "), (Tone::Strong, &title), (Tone::Plain, "  "), (tone, &verdict)]);
        calls::details(result).iter().for_each(|(tone, line)| console.note(*tone, &format!("    {line}")));
    }
}
