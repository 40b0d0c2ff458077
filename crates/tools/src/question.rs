//! Opening the wait for a question that a tool returned in place of a result.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, ToolAsked, Wait, WaitKind};
use keelwork_core::tool::{Question, Tool};
use keelwork_core::{Result, message::ToolCall};
use keelwork_support::{redaction::redact_json, schema::Validator};

use crate::{gate::TurnGate, output::is_storable};

/// The most bytes of JSON in a question's state, and in its schema.
const MAX_BYTES: usize = 256 << 10;

impl TurnGate<'_> {
    /// `false` if the question cannot be stored, or no answer could be checked against its schema.
    pub(crate) fn ask_question(&self, call: &ToolCall, tool: &Tool, question: &Question) -> Result<bool> {
        let secrets = self.secrets();
        if !is_storable(&question.state, MAX_BYTES) || !is_storable(&question.schema, MAX_BYTES) {
            return Ok(false);
        }
        let schema = redact_json(secrets, question.schema.clone());
        if Validator::with_formats(&schema).is_err() {
            return Ok(false);
        }
        let choices = schema["enum"].as_array().into_iter().flatten();
        let mut wait = Wait::new(WaitKind::Question {
            question: self.clean(question.text.clone()),
            options: choices.filter_map(|choice| choice.as_str().map(str::to_owned)).collect(),
            url: question.url.clone().map(|url| self.clean(url)),
        });
        let usual = Duration::from_secs(self.gate.options.wait_seconds.into());
        wait.call = Some(call.id.clone());
        wait.tool = Some(tool.definition().name().into());
        wait.schema = Some(Arc::new(schema));
        wait.expires_at = Some(self.turn.now() + question.within.unwrap_or(usual));

        let state = redact_json(secrets, question.state.clone());
        let mut asked = ToolAsked::new(call.id.clone(), wait.wait.clone(), state);
        asked.has_begun = question.has_begun;
        self.turn.append_all(vec![EventBody::ToolAsked(Arc::new(asked)), EventBody::WaitOpened(Arc::new(wait))])?;
        Ok(true)
    }
}
