//! Keeping what was shown of a reply whose turn is cancelled.

use std::sync::Arc;

use keelwork_core::model::{Model, ModelChoice, ModelRetry};
use keelwork_core::{CancelReason, budget::ModelCall, event::EventBody, message::AssistantMessage, turn::Turn};

/// The text of a reply so far. A cancel drops it in mid-reply, and it then stores that text, marked as cut short.
pub(crate) struct UnfinishedReply<'a> {
    turn: &'a Turn,
    model: &'a dyn Model,
    choice: ModelChoice,
    /// The model that took over from the one chosen.
    fallback: Option<Arc<str>>,
    /// The text may rest on what one of them brought back.
    has_hosted_tools: bool,
    text: String,
}

impl<'a> UnfinishedReply<'a> {
    pub(crate) fn new(turn: &'a Turn, call: &ModelCall<'a>) -> Self {
        let choice = call.request.settings.model.clone().unwrap_or(ModelChoice::General);
        let has_hosted_tools = !call.request.hosted_tools.is_empty();
        Self { turn, model: call.model, choice, fallback: None, has_hosted_tools, text: String::new() }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn push(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub(crate) fn restart(&mut self, retry: &ModelRetry) {
        self.text.clear();
        self.fallback = retry.fallback.clone().or(self.fallback.take());
    }

    /// The call has ended, so nothing is cut short.
    pub(crate) fn discard(mut self) {
        self.text.clear();
    }
}

impl Drop for UnfinishedReply<'_> {
    fn drop(&mut self) {
        // After any other stop the turn goes on, and writes its reply anew.
        if self.text.trim().is_empty() || self.turn.info().cancellation.reason() != Some(CancelReason::Requested) {
            return;
        }
        let model = self.fallback.take().or_else(|| self.model.profile(&self.choice).name.clone()).unwrap_or_default();
        let mut reply = AssistantMessage::cut_short(model, std::mem::take(&mut self.text));
        reply.untrusted = self.has_hosted_tools;
        // If the journal is lost, so is the turn.
        let _ = self.turn.append(EventBody::AssistantMessage(reply));
    }
}
