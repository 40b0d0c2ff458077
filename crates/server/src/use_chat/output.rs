//! A turn's updates as the chunks of a UI message stream.
//!
//! Every call is marked `providerExecuted` until the turn waits for the page to run it. So `onToolCall` is never given one
//! of the server's tools, nor a call that the gate refused or that has its result.

use std::{mem, sync::Arc};

use keelwork_core::{CallId, TurnNumber, event::Limit, model::DeltaKind};
use serde_json::{Value, json};

use super::parts;
use crate::chat::{Call, CallResult, Conclusion, Ending, FileLinks, Prompt, Update};

pub(super) struct Translator {
    links: FileLinks,
    /// Whether this stream has begun a step.
    has_step: bool,
    /// How many parts of text or reasoning it has begun.
    texts: u32,
    /// The kind of the last of those, if that is not ended.
    open_text: Option<DeltaKind>,
    has_call_open: bool,
    chunks: Vec<Value>,
}

impl Translator {
    pub(super) fn new(links: FileLinks) -> Self {
        Self { links, has_step: false, texts: 0, open_text: None, has_call_open: false, chunks: Vec::new() }
    }

    pub(super) fn start(turn: TurnNumber) -> Value {
        json!({ "type": "start", "messageId": parts::message_id(turn), "messageMetadata": { "turn": turn } })
    }

    pub(super) fn tell(&mut self, update: Update) -> Vec<Value> {
        match update {
            Update::Opened(_) => {}
            Update::Steered(said) => self.chunks.push(parts::steering(&said, &self.links)),
            Update::Reply(_) => self.start_step(),
            Update::Delta(kind, delta) => self.write(kind, delta),
            Update::Arguments { call, tool, text } => self.write_arguments(&call, &tool, text),
            Update::Call(call) => self.call(&call, true),
            Update::Source(citation) => self.chunks.push(parts::source(&citation)),
            Update::ReplyEnded => self.end_text(),
            Update::Withdrawn => {
                self.end_text();
                self.has_call_open = false;
                self.chunks.push(json!({ "type": "reset-step" }));
            }
            Update::Result(result) => self.result(result),
            Update::Custom(custom) => self.chunks.push(json!({
                "type": "data-event",
                "data": { "type": custom.kind(), "value": custom },
                "transient": true,
            })),
            Update::Ended(ending) => self.end(&ending),
        }
        mem::take(&mut self.chunks)
    }

    fn start_step(&mut self) {
        self.finish_step();
        self.has_step = true;
        self.chunks.push(json!({ "type": "start-step" }));
    }

    fn finish_step(&mut self) {
        self.end_text();
        if self.has_step {
            self.chunks.push(json!({ "type": "finish-step" }));
        }
    }

    fn write(&mut self, kind: DeltaKind, delta: String) {
        if self.open_text != Some(kind) {
            self.end_text();
            self.texts += 1;
            self.open_text = Some(kind);
            self.chunks.push(self.text_chunk(kind, "start"));
        }
        let mut chunk = self.text_chunk(kind, "delta");
        chunk["delta"] = delta.into();
        self.chunks.push(chunk);
    }

    fn end_text(&mut self) {
        if let Some(kind) = self.open_text.take() {
            self.chunks.push(self.text_chunk(kind, "end"));
        }
    }

    fn text_chunk(&self, kind: DeltaKind, stage: &str) -> Value {
        let part = match kind {
            DeltaKind::Text => "text",
            DeltaKind::Reasoning => "reasoning",
        };
        json!({ "type": format!("{part}-{stage}"), "id": self.texts.to_string() })
    }

    fn write_arguments(&mut self, call: &CallId, tool: &Arc<str>, text: String) {
        if !mem::replace(&mut self.has_call_open, true) {
            self.chunks.push(
                json!({ "type": "tool-input-start", "toolCallId": call, "toolName": tool, "providerExecuted": true }),
            );
        }
        self.chunks.push(json!({ "type": "tool-input-delta", "toolCallId": call, "inputTextDelta": text }));
    }

    fn call(&mut self, call: &Call, is_servers: bool) {
        self.has_call_open = false;
        self.chunks.push(json!({
            "type": "tool-input-available",
            "toolCallId": call.id,
            "toolName": call.tool,
            "input": call.arguments,
            "providerExecuted": is_servers,
        }));
    }

    fn result(&mut self, CallResult { result, denied }: CallResult) {
        let call = &result.call;
        if let Some(approval) = denied {
            // A page that has just reloaded has not met the approval.
            return self.chunks.extend([
                json!({ "type": "tool-approval-request", "toolCallId": call, "approvalId": approval }),
                json!({ "type": "tool-approval-response", "approvalId": approval, "approved": false }),
                json!({ "type": "tool-output-denied", "toolCallId": call }),
            ]);
        }
        self.chunks.push(match parts::output(&result) {
            Ok(output) => json!({ "type": "tool-output-available", "toolCallId": call, "output": output, "providerExecuted": true }),
            Err(text) => json!({ "type": "tool-output-error", "toolCallId": call, "errorText": text, "providerExecuted": true }),
        });
    }

    /// A client sends the last step by itself once all its calls are answered. So a prompt that is for no call of that step
    /// gets a step of its own, and a step whose answers the server has taken is not left last.
    fn ask(&mut self, prompts: &[Prompt]) {
        let (in_step, apart): (Vec<_>, Vec<_>) = prompts.iter().partition(|prompt| match prompt {
            Prompt::Approval { is_call_shown, .. } => *is_call_shown,
            Prompt::Client(_) => true,
            Prompt::Question { .. } => false,
        });
        in_step.iter().for_each(|prompt| self.prompt(prompt));
        if !apart.is_empty() || (prompts.is_empty() && !self.has_step) {
            self.start_step();
        }
        apart.iter().for_each(|prompt| self.prompt(prompt));
    }

    fn prompt(&mut self, prompt: &Prompt) {
        match prompt {
            Prompt::Client(call) => self.call(call, false),
            Prompt::Question { wait, question, options } => self.call(&parts::question(wait, question, options), false),
            Prompt::Approval { request, .. } => {
                self.call(&parts::call_to_approve(request), true);
                self.chunks.push(json!({
                    "type": "tool-approval-request",
                    "toolCallId": request.call,
                    "approvalId": request.approval,
                    "reason": request.reason,
                }));
            }
        }
    }

    fn end(&mut self, ending: &Ending) {
        self.end_text();
        self.ask(&ending.prompts);
        self.finish_step();
        let reason = match &ending.conclusion {
            Conclusion::Completed => "stop",
            Conclusion::Suspended => "tool-calls",
            Conclusion::Limited(Limit::Output) => "length",
            Conclusion::Limited(_) | Conclusion::Cancelled => "other",
            Conclusion::Failed(_) => "error",
        };
        self.chunks
            .push(json!({ "type": "finish", "finishReason": reason, "messageMetadata": parts::metadata(ending) }));
        if let Conclusion::Failed(error) = &ending.conclusion {
            self.chunks.push(json!({ "type": "error", "errorText": error.message() }));
        }
    }
}
