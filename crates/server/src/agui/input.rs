//! What counts of a run's input: the new user message, or decisions. The journal is the only history.

use keelwork_core::message::{Part, Parts};
use keelwork_core::{Key, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{decoder::Decoder, extract::invalid};

/// AG-UI's `RunAgentInput`. Its `tools`, `state`, `context` and `forwardedProps` are ignored.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiRunInput")]
pub(crate) struct RunInput {
    /// The session, which is created if it is missing.
    pub(super) thread_id: String,
    pub(super) run_id: String,
    /// Only the last one is read, and it must be a user's. Its id is the turn's idempotency key.
    #[serde(default)]
    messages: Vec<Value>,
    /// Decisions on approvals. With any, `messages` is not read.
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiResume")]
struct Resume {
    interrupt_id: String,
    status: ResumeStatus,
    payload: Option<Answer>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AgUiResumeStatus")]
enum ResumeStatus {
    Resolved,
    /// A denial.
    Cancelled,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AgUiAnswer")]
struct Answer {
    approved: bool,
    comment: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum LastMessage {
    User { id: Key, content: Content },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "text, or a list of text parts, and images, documents and audio given as data")]
enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart {
    Text { text: String },
    Image { source: Source },
    Document { source: Source },
    Audio { source: Source },
}

/// A URL is not a source, since the server fetches nothing for a client.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Source {
    Data { value: String },
}

pub(super) enum Wish {
    Say { parts: Parts, key: Key },
    Decide(Decision, Vec<Decision>),
}

pub(super) struct Decision {
    pub(super) approval: String,
    pub(super) approved: bool,
    pub(super) comment: Option<String>,
}

impl Resume {
    fn into_decision(self) -> Result<Decision> {
        let (approved, comment) = match (self.status, self.payload) {
            (ResumeStatus::Cancelled, _) => (false, None),
            (ResumeStatus::Resolved, Some(answer)) => (answer.approved, answer.comment),
            (ResumeStatus::Resolved, None) => {
                return Err(invalid("a resolved interrupt needs the payload `{approved}`"));
            }
        };
        Ok(Decision { approval: self.interrupt_id, approved, comment })
    }
}

impl RunInput {
    pub(super) async fn into_wish(mut self, decoder: &Decoder) -> Result<Wish> {
        let mut decisions = self.resume.into_iter().flatten().map(Resume::into_decision);
        if let Some(first) = decisions.next() {
            return Ok(Wish::Decide(first?, decisions.collect::<Result<_>>()?));
        }
        let LastMessage::User { id, content } = serde_json::from_value(self.messages.pop().unwrap_or_default())
            .map_err(|cause| invalid(format!("`messages` must end with a user's message: {cause}")))?;
        let given = match content {
            Content::Text(text) => return Ok(Wish::Say { parts: text.into(), key: id }),
            Content::Parts(parts) => parts,
        };
        let mut parts = Vec::new();
        for part in given {
            parts.push(match part {
                ContentPart::Text { text } => Part::text(text),
                ContentPart::Image { source: Source::Data { value } } => decoder.image(value).await?.into(),
                ContentPart::Document { source: Source::Data { value } }
                | ContentPart::Audio { source: Source::Data { value } } => {
                    decoder.file(String::new(), value).await?.into()
                }
            });
        }
        Ok(Wish::Say { parts: parts.into(), key: id })
    }
}
