//! Approvals and questions as elicitations, and a filled form as their answer.

use keelwork_core::event::{ApprovalRequested, WaitKind};
use keelwork_core::{Result, Role, SessionId, TurnNumber, sessions::Pending, turn::Outcome};
use keelwork_sdk::Session;
use serde_json::{Map, Value, json};

use super::Client;
use crate::chat::{Answer, Chat, Given};
use crate::{ActionKind, extract::invalid, routes::pending::project};

/// An `elicitation/create` request for one wait.
pub(super) struct Form {
    pub(super) wait: String,
    pub(super) request: Value,
}

impl Form {
    /// The request as a message of its own. Its id names the wait, so whoever gets the answer can store it.
    pub(super) fn as_message(&self, session: &SessionId) -> Value {
        let mut message = self.request.clone();
        message["jsonrpc"] = "2.0".into();
        message["id"] = json!([session, self.wait]).to_string().into();
        message
    }

    fn new(wait: String, message: String, field: &str, schema: Value) -> Self {
        let schema = json!({ "type": "object", "properties": { field: schema }, "required": [field] });
        let params = json!({ "message": message, "requestedSchema": schema });
        Self { wait, request: json!({ "method": "elicitation/create", "params": params }) }
    }

    /// Some clients accept a form with its defaults, so that alone does not approve.
    fn of_approval(request: &ApprovalRequested) -> Self {
        let shown = request.preview.clone().unwrap_or_else(|| request.arguments.to_string());
        let message = format!("Approve this call of `{}`? Reason: {}\n\n{shown}", request.tool, request.reason);
        let schema = json!({ "type": "boolean", "title": "Approve", "default": false });
        Self::new(request.approval.to_string(), message, "approved", schema)
    }

    /// A form has only flat fields, so any other answer is written as JSON.
    fn of_question(wait: String, question: String, schema: &Value) -> Self {
        if !matches!(schema["type"].as_str(), Some("string" | "integer" | "number" | "boolean")) {
            let description = format!("JSON that fits this schema: {schema}");
            return Self::new(wait, question, "json", json!({ "type": "string", "description": description }));
        }
        let keywords = ["type", "enum", "minimum", "maximum"].into_iter();
        let kept: Map<_, _> = keywords.filter_map(|name| Some((name.to_owned(), schema.get(name)?.clone()))).collect();
        Self::new(wait, question, "answer", kept.into())
    }
}

/// What an `ElicitResult` says. Anything but a filled form denies the approval, or cancels the call that asked.
fn given(result: &Value) -> Given {
    let content = &result["content"];
    let value = match (content.get("approved"), content.get("answer"), content["json"].as_str()) {
        _ if result["action"] != "accept" => None,
        (Some(approved), ..) => Some(json!({ "approved": approved == true })),
        (None, Some(answer), _) => Some(answer.clone()),
        (None, None, text) => text.and_then(|text| serde_json::from_str(text).ok()),
    };
    value.map_or(Given::Nothing(String::new()), Given::Value)
}

impl Client {
    /// The forms for those waits of the caller's own turn that the caller may see and end.
    pub(super) async fn forms(&self, session: &Session, outcome: &Outcome) -> Result<Vec<Form>> {
        if !self.has_forms {
            return Ok(Vec::new());
        }
        let projection = self.app.projection_for(&self.caller);
        let mut forms = Vec::new();
        for pending in session.pending().await? {
            let (action, form) = match project(&pending, session.id(), &projection) {
                // A second person decides elsewhere.
                Some(Pending::Approval(request))
                    if request.approver.is_none() && self.caller.principal.role > Role::Guest =>
                {
                    (ActionKind::DecideApproval, Form::of_approval(&request))
                }
                Some(Pending::Wait(wait)) => {
                    let WaitKind::Question { question, .. } = &wait.kind else { continue };
                    let schema = wait.schema.as_deref().unwrap_or(&Value::Null);
                    (ActionKind::AnswerWait, Form::of_question(wait.wait.to_string(), question.clone(), schema))
                }
                Some(Pending::Approval(_) | Pending::Unknown(_) | Pending::Overdue { .. }) | None => continue,
            };
            let is_own = outcome.waits.iter().any(|wait| wait.wait.as_str() == form.wait);
            if is_own && self.app.permit(&self.caller, action, Some(session.id().as_str())).await.is_ok() {
                forms.push(form);
            }
        }
        Ok(forms)
    }

    /// Takes the answer to a form that was sent [as a message](Form::as_message) with this `id`.
    pub(super) async fn take_form(&self, id: &str, result: &Value) -> Result<()> {
        let (session, wait): (SessionId, String) =
            serde_json::from_str(id).map_err(|_| invalid("this server sent no request with that id"))?;
        let stored = self.store_form(&session, &wait, result).await;
        stored.map(drop).inspect_err(|_| self.app.mcp_calls.cancel(self, &id.into()))
    }

    /// Gives the turn that waited, or `None` if the wait has ended already.
    pub(super) async fn store_form(
        &self,
        session: &SessionId,
        wait: &str,
        result: &Value,
    ) -> Result<Option<TurnNumber>> {
        let chat = Chat::open(&self.app, &self.caller, session).await?;
        let store = |given| chat.store_answers(vec![Answer { to: wait.to_owned(), given }]);
        match store(given(result)).await {
            // A client shows a form once, so the call would wait for good.
            Err(error) if error.code() == "wait.invalid_answer" => store(Given::Nothing(String::new())).await,
            stored => stored,
        }
    }
}
