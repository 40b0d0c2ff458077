//! What the prompt hooks give: sections of the system prompt, and data that follows the user's message.

use std::sync::Arc;

use keelwork_core::event::EventBody;
use keelwork_core::guardrail::Subject;
use keelwork_core::hook::{self, Placement, PromptSection};
use keelwork_core::message::{Message, Part, UserMessage, fence};
use keelwork_core::{Error, Result, turn::Turn};
use keelwork_support::guardrail::{Guardrails, REFUSED};
use keelwork_support::redaction::cut;

use crate::{Loop, tally::note};

impl Loop {
    /// Asks the prompt hooks. It appends their data to the turn, and gives their sections of the system prompt.
    pub(crate) async fn sections(&self, turn: &Turn) -> Result<Vec<String>> {
        let mut sections = Vec::new();
        let mut data = Vec::new();
        for hook in self.hooks::<dyn PromptSection>(turn) {
            match hook.placement() {
                Placement::System => sections.extend(self.system_section(turn, &hook).await?),
                Placement::Data | Placement::UntrustedData if !needs_data(turn) => {}
                Placement::Data | Placement::UntrustedData => data.extend(self.data(turn, &hook).await?),
            }
        }
        if !data.is_empty() {
            // In one commit, so that a resumed turn has the data of all the hooks or of none.
            turn.append_all(data.into_iter().map(EventBody::UserMessage).collect())?;
        }
        Ok(sections)
    }

    /// Instructions are never cut, since the model would follow the rest as if it were all.
    async fn system_section(&self, turn: &Turn, hook: &Arc<dyn PromptSection>) -> Result<Option<String>> {
        let section = ask(turn, hook).await?;
        let size = section.as_ref().map_or(0, String::len);
        let limit = self.options.max_section_bytes;
        if size > limit {
            let message = format!(
                "a prompt hook gave {size} bytes for the system prompt and the limit is {limit}; make the section \
                 shorter, or raise `loop.max_section_bytes`"
            );
            return Err(Error::new("hook.failed", message));
        }
        Ok(section)
    }

    async fn data(&self, turn: &Turn, hook: &Arc<dyn PromptSection>) -> Result<Option<UserMessage>> {
        let Some(text) = ask(turn, hook).await?.filter(|text| !text.trim().is_empty()) else { return Ok(None) };
        let mut text = self.redact(turn, text);
        if let Some(guardrails) = Guardrails::of(turn, Subject::Result) {
            text = match guardrails.text(text).await {
                Err(refusal) if refusal.code() == REFUSED => format!("[withheld: {}]", refusal.message()),
                checked => checked?,
            };
        }
        let text = cut(text, self.options.max_data_bytes);
        let text = format!("This was looked up for the message above. The user did not write it.\n{}", fence(&text));
        let mut message = UserMessage::new(Part::note(note::DATA, text));
        message.untrusted = hook.placement() == Placement::UntrustedData;
        Ok(Some(message))
    }
}

async fn ask(turn: &Turn, hook: &Arc<dyn PromptSection>) -> Result<Option<String>> {
    hook::attempt("prompt", async { hook.section(turn.info_now()).await }).await
}

/// Whether the turn has neither data nor a reply yet.
fn needs_data(turn: &Turn) -> bool {
    let is_data = |message: &Message| matches!(message.parts().first(), Some(Part::Text(text)) if text.source.as_deref() == Some(note::DATA));
    turn.with_state(|state| {
        state
            .last_turn()
            .is_some_and(|turn| turn.steps == 0 && !state.history()[turn.first_message..].iter().any(is_data))
    })
}
