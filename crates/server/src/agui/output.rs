//! A turn's updates as AG-UI's events.

use std::{collections::HashSet, mem, sync::Arc};

use keelwork_core::{CallId, Error, TurnNumber, model::DeltaKind};
use keelwork_render::Surface;
use serde_json::json;

use super::events::{AgUi, RunOutcome};
use super::{snapshot, state::SharedState};
use crate::chat::{Call, Conclusion, Ending, FileLinks, Said, Transcript, Update};

/// The state of one run.
pub(super) struct Translator {
    thread_id: String,
    run_id: String,
    state: SharedState,
    /// The calls whose results the page has, since it ran them.
    answered: HashSet<CallId>,
    /// The turn that the page will have been shown when the run ends.
    turn: Option<TurnNumber>,
    /// The id of the latest reply.
    reply: Option<String>,
    has_text_open: bool,
    has_reasoning_open: bool,
    open_call: Option<CallId>,
    events: Vec<AgUi>,
}

impl Translator {
    pub(super) fn new(thread_id: String, run_id: String, state: SharedState, answered: HashSet<CallId>) -> Self {
        let events = vec![AgUi::RunStarted { thread_id: thread_id.clone(), run_id: run_id.clone() }];
        Self {
            thread_id,
            run_id,
            state,
            answered,
            turn: None,
            reply: None,
            has_text_open: false,
            has_reasoning_open: false,
            open_call: None,
            events,
        }
    }

    /// Says which turn the updates are of. Until the run ends, the page counts as having missed it.
    pub(super) fn begin(&mut self, turn: TurnNumber) {
        self.turn = Some(turn);
        self.state.set_seen(TurnNumber(turn.0 - 1));
        self.send_state();
    }

    /// Puts `transcript` in the place of the page's messages.
    pub(super) fn replace_messages(&mut self, transcript: Transcript, links: &FileLinks, page_has_messages: bool) {
        self.answered.clear();
        // A client keeps the order of the messages that it has, and adds the others after them.
        if page_has_messages {
            self.events.push(AgUi::MessagesSnapshot { messages: Vec::new() });
        }
        self.events.push(AgUi::MessagesSnapshot { messages: snapshot::messages(&transcript.turns, links) });
        self.turn = transcript.turns.last().map(|turn| turn.number);
        transcript.surfaces.into_iter().for_each(|surface| self.state.set_surface(surface));
    }

    pub(super) fn take_events(&mut self) -> Vec<AgUi> {
        mem::take(&mut self.events)
    }

    pub(super) fn tell(&mut self, update: Update) -> Vec<AgUi> {
        match update {
            Update::Opened(_) => {}
            Update::Steered(said) => self.steer(&said),
            Update::Reply(id) => self.reply = Some(id),
            Update::Delta(DeltaKind::Text, delta) => self.write(delta),
            Update::Delta(DeltaKind::Reasoning, delta) => self.reason(delta),
            Update::Arguments { call, tool, text } => self.write_arguments(call, tool, text),
            Update::Call(call) => self.call(call),
            Update::Source(citation) => self.events.push(AgUi::custom("source", citation)),
            Update::ReplyEnded => self.close(),
            Update::Withdrawn => {
                self.close();
                // AG-UI cannot take a message back, so the client is told which one to hide.
                self.events.extend(self.reply.take().map(|id| AgUi::custom("withdrawn", json!({ "messageId": id }))));
            }
            Update::Result(done) if self.answered.contains(&done.result.call) => {}
            Update::Result(done) => self.events.push(AgUi::ToolCallResult {
                message_id: snapshot::result_id(done.result.call.as_str()),
                content: done.result.parts.text().into_owned(),
                tool_call_id: done.result.call,
            }),
            Update::Custom(custom) => {
                self.events.push(AgUi::custom(custom.kind(), &custom));
                if let Some(surface) = Surface::published_by(&custom) {
                    self.state.set_surface(surface);
                    self.send_state();
                }
            }
            Update::Ended(ending) => self.end(*ending),
        }
        self.take_events()
    }

    /// A run that continues a turn has not met the reply that its first calls are of.
    fn reply_id(&self) -> String {
        self.reply.clone().unwrap_or_else(|| format!("calls-{}", self.run_id))
    }

    fn steer(&mut self, said: &Said) {
        let message_id = || said.steering_id();
        self.events.extend([
            AgUi::TextMessageStart { message_id: message_id(), role: "user" },
            AgUi::TextMessageContent { message_id: message_id(), delta: said.parts.text().into_owned() },
            AgUi::TextMessageEnd { message_id: message_id() },
        ]);
    }

    fn write(&mut self, delta: String) {
        self.close_reasoning();
        if !mem::replace(&mut self.has_text_open, true) {
            self.events.push(AgUi::TextMessageStart { message_id: self.reply_id(), role: "assistant" });
        }
        self.events.push(AgUi::TextMessageContent { message_id: self.reply_id(), delta });
    }

    fn reason(&mut self, delta: String) {
        let message_id = snapshot::reasoning_id(&self.reply_id());
        if !mem::replace(&mut self.has_reasoning_open, true) {
            self.events.push(AgUi::ReasoningStart { message_id: message_id.clone() });
            self.events.push(AgUi::ReasoningMessageStart { message_id: message_id.clone(), role: "reasoning" });
        }
        self.events.push(AgUi::ReasoningMessageContent { message_id, delta });
    }

    fn write_arguments(&mut self, call: CallId, tool: Arc<str>, delta: String) {
        self.close_reasoning();
        if self.open_call.replace(call.clone()).is_none() {
            let parent_message_id = self.reply_id();
            self.events.push(AgUi::ToolCallStart {
                tool_call_id: call.clone(),
                tool_call_name: tool,
                parent_message_id,
            });
        }
        self.events.push(AgUi::ToolCallArgs { tool_call_id: call, delta });
    }

    fn call(&mut self, call: Call) {
        if self.open_call.is_none() {
            self.write_arguments(call.id, call.tool, call.arguments.to_string());
        }
        self.close();
    }

    fn close_reasoning(&mut self) {
        if mem::take(&mut self.has_reasoning_open) {
            let message_id = snapshot::reasoning_id(&self.reply_id());
            self.events.push(AgUi::ReasoningMessageEnd { message_id: message_id.clone() });
            self.events.push(AgUi::ReasoningEnd { message_id });
        }
    }

    fn close(&mut self) {
        self.close_reasoning();
        if mem::take(&mut self.has_text_open) {
            self.events.push(AgUi::TextMessageEnd { message_id: self.reply_id() });
        }
        self.events.extend(self.open_call.take().map(|tool_call_id| AgUi::ToolCallEnd { tool_call_id }));
    }

    fn send_state(&mut self) {
        self.events.extend(self.state.snapshot().map(|snapshot| AgUi::StateSnapshot { snapshot }));
    }

    fn end(&mut self, ending: Ending) {
        self.close();
        self.events.extend(ending.warnings.iter().map(|warning| AgUi::custom("warning", warning)));
        self.events.extend(ending.waiting.iter().map(|waiting| AgUi::custom("waiting", waiting)));
        self.state.set_seen(self.turn.unwrap_or(TurnNumber(0)));
        self.send_state();
        let outcome = match ending.conclusion {
            Conclusion::Completed | Conclusion::Suspended => Ok(RunOutcome::asking(ending.prompts)),
            Conclusion::Cancelled => Ok(RunOutcome::Cancelled),
            Conclusion::Failed(error) => Err(error),
            // AG-UI has no outcome between success and error.
            Conclusion::Limited(limit) => {
                let message = format!("the turn stopped early at its limit `{limit}`; send a message to continue");
                Err(Error::new("turn.partial", message))
            }
        };
        self.events.push(match outcome {
            Ok(outcome) => {
                AgUi::RunFinished { thread_id: self.thread_id.clone(), run_id: self.run_id.clone(), outcome }
            }
            Err(error) => AgUi::RunError { message: error.message().into(), code: error.code().into() },
        });
    }
}
