//! What counts of a request: the last message if it is a user's, or else the answers that it holds.

use keelwork_core::{Result, tool::ClientTool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::{Answer, Attachment, Chat, Given, Place, Say, Sent};
use crate::{ActionKind, extract::invalid, routes::message::NewTool};

/// What `useChat` posts. Fields that are not listed here are ignored.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "UseChatRequest")]
pub(crate) struct ChatRequest {
    /// The session, which is created if it is missing.
    pub(super) id: String,
    /// `UIMessage`s. Only the last one is read, so the others need not be sent.
    messages: Vec<Value>,
    #[serde(default)]
    trigger: Trigger,
    /// The id of the last message, if that is an edit.
    message_id: Option<String>,
    /// Tools that the client runs.
    #[serde(default)]
    tools: Vec<NewTool>,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "UseChatTrigger")]
enum Trigger {
    #[default]
    SubmitMessage,
    RegenerateMessage,
}

#[derive(Deserialize)]
struct UserMessage {
    id: String,
    parts: Vec<UserPart>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum UserPart {
    Text { text: String },
    File { url: String, filename: Option<String> },
}

impl ChatRequest {
    /// What the host's hook is asked first.
    pub(super) fn action(&self) -> ActionKind {
        if self.messages.last().is_none_or(|last| last["role"] != "assistant") {
            ActionKind::RunTurn
        } else if self.last_parts().any(is_decided) {
            ActionKind::DecideApproval
        } else {
            ActionKind::AnswerWait
        }
    }

    pub(super) fn take_message(&mut self) -> Result<Sent> {
        let last = self.messages.pop().filter(|last| last["role"] == "user").unwrap_or_default();
        let unfit = |cause| invalid(format!("`messages` must end with a user's message of text and files: {cause}"));
        let UserMessage { id, parts } = serde_json::from_value(last).map_err(unfit)?;
        let content = parts.into_iter().map(|part| match part {
            UserPart::Text { text } => Attachment::Text(text),
            UserPart::File { url, filename } => Attachment::from_url(filename.unwrap_or_default(), url),
        });
        let tools = self.tools.drain(..).map(ClientTool::from).collect();
        Ok(Sent { id, run: String::new(), content: content.collect(), tools })
    }

    pub(super) fn place(&self, chat: &Chat, say: &Say) -> Place {
        let Some(turn) = chat.turn_of(&say.id) else { return Place::End };
        let is_under_way = chat.turn_under_way().is_some_and(|last| last.number == turn.number);
        match self.trigger {
            // It differs in a regeneration too, if an edit of it was refused and the user tries that again.
            _ if !say.is_like(turn) => Place::Edit(turn.number),
            Trigger::SubmitMessage if self.message_id.as_ref() == Some(&say.id) => Place::Edit(turn.number),
            Trigger::RegenerateMessage if !is_under_way => Place::Regenerate(turn.number),
            Trigger::SubmitMessage | Trigger::RegenerateMessage => Place::Repeat(turn.number),
        }
    }

    pub(super) fn answers(&self) -> Vec<Answer> {
        self.last_parts().filter_map(answer_in).collect()
    }

    fn last_parts(&self) -> impl Iterator<Item = &Value> {
        self.messages.last().and_then(|last| last["parts"].as_array()).into_iter().flatten()
    }
}

fn is_decided(part: &Value) -> bool {
    part["state"] == "approval-responded"
}

fn answer_in(part: &Value) -> Option<Answer> {
    let approval = &part["approval"];
    let (to, given) = match part["state"].as_str()? {
        _ if is_decided(part) => {
            (&approval["id"], Given::Value(json!({ "approved": approval["approved"], "comment": approval["reason"] })))
        }
        "output-available" => (&part["toolCallId"], Given::Value(part["output"].clone())),
        "output-error" => (&part["toolCallId"], Given::Nothing(part["errorText"].as_str()?.to_owned())),
        _ => return None,
    };
    Some(Answer { to: to.as_str()?.to_owned(), given })
}
