//! Bringing in a conversation that took place elsewhere.

use keelwork_core::guardrail::{GuardRequest, Subject};
use keelwork_core::sessions::{Author, Import};
use keelwork_core::{Principal, Result, plugin::Ports};
use keelwork_support::redaction::redact_parts;

use crate::{Agent, Session};

impl Agent {
    /// Creates a session that holds an existing history, with its dates. It is stored whole or not at all, and calls no
    /// model. Known secrets are redacted, and the guardrails check each message and the title.
    ///
    /// Unless the import is [trusted](Import::trusted), the session holds untrusted content, so its calls that act or send
    /// data need approval.
    ///
    /// Messages go oldest first, and the session is listed by their dates. Users' messages may have files. Replies hold
    /// only text.
    ///
    /// # Errors
    ///
    /// `input.invalid_history`, `session.exists`, `turn.refused` from a guardrail, and those of a message or a label that is
    /// not valid.
    pub async fn import(&self, mut import: Import) -> Result<Session> {
        let steps = self.steps();
        let key = import.header.key.clone();
        let principal = import.principal.clone().unwrap_or_else(|| Principal::owner(&key.owner));
        let guardrails_of =
            |subject| steps.guardrails_for(GuardRequest::new(subject, key.clone(), principal.clone()), &Ports::new());
        let of_user = guardrails_of(Subject::Message);
        let of_assistant = guardrails_of(Subject::Reply);
        // The sessions refuse a longer history, which then costs no guardrail's work.
        let is_within_limit = import.messages.len() <= Import::MAX_MESSAGES;
        for message in import.messages.iter_mut().filter(|_| is_within_limit) {
            redact_parts(&steps.secrets, &mut message.parts);
            let guardrails = match message.author {
                Author::User => &of_user,
                Author::Assistant => &of_assistant,
            };
            if let Some(guardrails) = guardrails {
                message.parts = guardrails.parts(&message.parts).await?;
            }
        }
        import.title = match (import.title.map(|title| steps.redact(title)), &of_user) {
            (Some(title), Some(guardrails)) => Some(guardrails.text(title).await?),
            (title, _) => title,
        };
        steps.sessions().import(import).await?;
        Ok(Session::new(self.clone(), key))
    }
}
