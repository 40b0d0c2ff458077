//! What counts of a run's input: the last message, the answers to waits, and the page's tools, context and state.

use std::collections::HashSet;

use keelwork_core::{CallId, Result, tool::ClientTool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::{Answer, Attachment, Given, Sent};
use crate::{ActionKind, extract::invalid};

/// AG-UI's `RunAgentInput`. Its `forwardedProps` are ignored.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiRunInput")]
pub(crate) struct RunInput {
    /// The session, which is created if it is missing.
    pub(super) thread_id: String,
    pub(super) run_id: String,
    /// The agent answers the last message if it is a user's. From the other messages, the server reads only ids and the
    /// results of client-side tools.
    #[serde(default)]
    messages: Vec<Value>,
    /// Answers to interrupts. If there are any, `messages` is ignored.
    resume: Option<Vec<Resume>>,
    /// Tools that the client runs.
    tools: Option<Vec<Tool>>,
    /// Extra context, sent to the model with the message.
    pub(super) context: Option<Vec<Context>>,
    /// The client's state, also sent to the model.
    #[serde(default)]
    pub(super) state: Value,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AgUiTool")]
struct Tool {
    name: String,
    description: String,
    parameters: Option<Value>,
    /// Set `readOnly: true` here if the tool changes nothing. A call with no result is then not an unknown outcome.
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AgUiContext")]
pub(super) struct Context {
    pub(super) description: String,
    pub(super) value: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiResume")]
struct Resume {
    interrupt_id: String,
    status: ResumeStatus,
    /// It must fit the interrupt's `responseSchema`.
    #[serde(default)]
    payload: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AgUiResumeStatus")]
enum ResumeStatus {
    Resolved,
    /// A denial, or no answer.
    Cancelled,
}

#[derive(Deserialize)]
struct UserMessage {
    id: String,
    content: Content,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "text, or a list of text parts, images, documents and audio")]
enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart {
    Text {
        text: String,
    },
    #[serde(alias = "image", alias = "audio")]
    Document {
        source: Source,
        #[serde(default)]
        metadata: Value,
    },
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "value", rename_all = "snake_case")]
enum Source {
    Data(String),
    Url(String),
}

impl RunInput {
    /// What the host's hook is asked first.
    pub(super) fn action(&self) -> ActionKind {
        match (self.resume.iter().flatten().next(), self.messages.last().and_then(|last| last["role"].as_str())) {
            (Some(resume), _) if resume.payload.is_null() || resume.payload.get("approved").is_some() => {
                ActionKind::DecideApproval
            }
            (Some(_), _) | (None, Some("tool")) => ActionKind::AnswerWait,
            (None, Some("user")) => ActionKind::RunTurn,
            (None, _) => ActionKind::ReadEvents,
        }
    }

    pub(super) fn has_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    /// The ids of the user's messages, latest first.
    pub(super) fn user_ids(&self) -> impl Iterator<Item = &str> {
        self.messages
            .iter()
            .rev()
            .filter(|message| message["role"] == "user")
            .filter_map(|message| message["id"].as_str())
    }

    /// The calls for which the page has a result.
    pub(super) fn answered_calls(&self) -> HashSet<CallId> {
        self.messages.iter().filter_map(|message| message["toolCallId"].as_str()).map(CallId::from).collect()
    }

    /// Takes the user's message off the end of the list.
    pub(super) fn take_message(&mut self) -> Result<Sent> {
        let unfit = |cause| invalid(format!("the last of `messages` is not a user's message: {cause}"));
        let UserMessage { id, content } =
            serde_json::from_value(self.messages.pop().unwrap_or_default()).map_err(unfit)?;
        let content = match content {
            Content::Text(text) => vec![Attachment::Text(text)],
            Content::Parts(parts) => parts.into_iter().map(Attachment::from).collect(),
        };
        let tools = self.tools.take().into_iter().flatten().map(ClientTool::from).collect();
        Ok(Sent { id, run: self.run_id.clone(), content, tools })
    }

    /// The answers to interrupts, or else the results that follow the last of the user's messages.
    pub(super) fn take_answers(&mut self) -> Vec<Answer> {
        let resumed: Vec<_> = self.resume.take().into_iter().flatten().map(Answer::from).collect();
        if !resumed.is_empty() {
            return resumed;
        }
        self.messages.iter().rev().take_while(|message| message["role"] != "user").filter_map(result_in).collect()
    }
}

fn result_in(message: &Value) -> Option<Answer> {
    let to = message["toolCallId"].as_str().filter(|_| message["role"] == "tool")?.to_owned();
    let given = match message["error"].as_str() {
        Some(error) => Given::Nothing(error.to_owned()),
        None => Given::Value(message["content"].clone()),
    };
    Some(Answer { to, given })
}

impl From<Resume> for Answer {
    fn from(resume: Resume) -> Self {
        let given = match resume.status {
            ResumeStatus::Resolved => Given::Value(resume.payload),
            ResumeStatus::Cancelled => Given::Nothing("cancelled".to_owned()),
        };
        Self { to: resume.interrupt_id, given }
    }
}

impl From<Tool> for ClientTool {
    fn from(tool: Tool) -> Self {
        let parameters = tool.parameters.filter(|schema| *schema != json!({}));
        let mut offered =
            Self::new(&tool.name, &tool.description, parameters.unwrap_or_else(|| json!({ "type": "object" })));
        offered.read_only = tool.metadata["readOnly"] == true;
        offered
    }
}

impl From<ContentPart> for Attachment {
    fn from(part: ContentPart) -> Self {
        match part {
            ContentPart::Text { text } => Self::Text(text),
            ContentPart::Document { source, metadata } => {
                let name = metadata["filename"].as_str().unwrap_or_default().to_owned();
                match source {
                    Source::Data(base64) => Self::File { name, base64 },
                    Source::Url(url) => Self::from_url(name, url),
                }
            }
        }
    }
}
