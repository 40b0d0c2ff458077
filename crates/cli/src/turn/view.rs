//! A turn's events as they happen.

use std::collections::HashMap;

use keelwork::event::ChildEvent;
use keelwork::hosted::{HostedCall, HostedStatus};
use keelwork::message::{AssistantMessage, Finish, ToolCall, ToolResult, UserMessage};
use keelwork::model::{DeltaKind, ModelRetry};
use keelwork::{CallId, Event, EventBody, Outcome, TurnStatus, json, state::SessionState};

use super::{calls, reply::Replies};
use crate::terminal::{Console, Tone, shield};

pub(super) struct View {
    /// Stdout is kept for the final JSON.
    typed: bool,
    replies: Replies,
    /// The last message is a finished reply with no calls, so a note that follows sends it back to the model.
    is_answered: bool,
    /// The titles of the calls that have no result yet.
    open: HashMap<CallId, String>,
}

fn hosted_title(call: &HostedCall) -> String {
    shield::line(&format!("{} {}", call.tool, call.input), 100)
}

impl View {
    pub(super) fn new(state: &SessionState, typed: bool) -> Self {
        let calls = state.open_calls().map(|open| &open.call);
        let open = calls.map(|call| (call.id.clone(), calls::title(&call.name, &call.arguments))).collect();
        Self { typed, replies: Replies::default(), is_answered: false, open }
    }

    pub(super) fn show(&mut self, event: &Event, console: &mut Console) {
        if console.is_json() {
            return console.json(event);
        }
        match &event.body {
            EventBody::StepStarted(_) => console.show_passing("waiting for the model…"),
            EventBody::Delta(delta) if delta.kind != DeltaKind::Text => console.show_passing("thinking…"),
            EventBody::Delta(delta) if !self.typed => self.replies.push_delta(&delta.text, console),
            EventBody::Lagged(_) => self.replies.note_lost_deltas(),
            EventBody::ModelRetry(retry) => self.retry(retry, console),
            EventBody::AssistantMessage(reply) => self.reply(reply, console),
            EventBody::UserMessage(message) => self.message(message, console),
            EventBody::ToolStarted(started) => console.show_passing(&format!("• {}", self.title(&started.call))),
            EventBody::ToolProgress(progress) => {
                let latest = progress.text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default();
                console.show_passing(&format!("• {}: {latest}", self.title(&progress.call)));
            }
            EventBody::ToolHosted(call) => console.show_passing(&format!("• {}", hosted_title(call))),
            EventBody::ToolResult(result) | EventBody::ToolFinished(result) => {
                self.result(&result.call, "", result, console)
            }
            EventBody::ToolReconciled(reconciled) => {
                let call = &reconciled.call;
                let evidence = &reconciled.settlement.evidence;
                console.note(Tone::Quiet, &format!("the outcome of call {call} is now known: {evidence}"));
            }
            EventBody::HandedOff(handoff) => {
                let agent = handoff.agent.as_deref().map_or("the main agent".into(), |name| shield::line(name, 100));
                console.note(Tone::Quiet, &format!("transferred to {agent}"));
            }
            EventBody::ChildEvent(child) => self.child_event(child, "", console),
            _ => {}
        }
    }

    /// Shows the calls of a delegated turn, each after the names of the agents that lead to it.
    fn child_event(&mut self, child: &ChildEvent, above: &str, console: &mut Console) {
        let agents = format!("{above}{} › ", shield::line(&child.agent, 60));
        let session = &child.event.session;
        match &child.event.body {
            EventBody::StepStarted(_) => console.show_passing(&format!("• {agents}waiting for the model…")),
            EventBody::AssistantMessage(reply) => {
                let titled = |call: &ToolCall| (call.id.in_session(session), calls::title(&call.name, &call.arguments));
                self.open.extend(reply.parts.calls().map(titled));
            }
            EventBody::ToolStarted(started) => {
                console.show_passing(&format!("• {agents}{}", self.title(&started.call.in_session(session))));
            }
            EventBody::ToolResult(result) | EventBody::ToolFinished(result) => {
                self.result(&result.call.in_session(session), &agents, result, console);
            }
            EventBody::ChildEvent(below) => self.child_event(below, &agents, console),
            _ => {}
        }
    }

    /// Prints the reply if the events did not: it was stored earlier, or had to be validated first.
    pub(super) fn conclude(&mut self, outcome: &Outcome, console: &mut Console) {
        match outcome.status {
            _ if console.is_json() => {}
            TurnStatus::Completed if self.typed => {
                json::find_text(&outcome.reply).iter().for_each(|it| console.json_text(it))
            }
            TurnStatus::Completed | TurnStatus::Partial if !self.typed => {
                self.replies.conclude(&outcome.reply, console)
            }
            _ => {
                if let Some(text) = self.replies.withdraw().filter(|text| !text.trim().is_empty()) {
                    console.note(Tone::Plain, &format!("The model's last reply: {}", text.trim()));
                }
            }
        }
    }

    fn reply(&mut self, reply: &AssistantMessage, console: &mut Console) {
        self.open.extend(reply.parts.calls().map(|call| (call.id.clone(), calls::title(&call.name, &call.arguments))));
        self.is_answered = reply.finish == Finish::Stop;
        if !self.typed {
            self.replies.complete(reply, console);
        }
        for call in &reply.hosted_calls {
            let verdict =
                if call.status == HostedStatus::Failed { "failed at the provider" } else { "run by the provider" };
            console.note(Tone::Quiet, &format!("• {}  {verdict}", hosted_title(call)));
        }
    }

    fn message(&mut self, message: &UserMessage, console: &mut Console) {
        if std::mem::take(&mut self.is_answered) && message.is_note() && message.entry.is_none() {
            self.replies.withdraw();
            let note = shield::line(&message.parts.text(), 200);
            console.note(Tone::Warning, &format!("asking the model again: {note}"));
        } else {
            self.replies.release(console);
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
        self.replies.restart();
    }

    fn result(&mut self, call: &CallId, agents: &str, result: &ToolResult, console: &mut Console) {
        let title = self.open.remove(call).unwrap_or_else(|| calls::title(&result.tool, &serde_json::json!({})));
        let (tone, verdict) = calls::verdict(result);
        console.note_spans(&[
            (tone, "• "),
            (Tone::Quiet, agents),
            (Tone::Strong, &title),
            (Tone::Plain, "  "),
            (tone, &verdict),
        ]);
        calls::details(result).iter().for_each(|(tone, line)| console.note(*tone, &format!("    {line}")));
    }
}
