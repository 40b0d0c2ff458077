//! One `tools/call`: a turn, the forms that it needs on its way, and its result.

mod start;
mod wait;

use std::sync::OnceLock;

use keelwork_core::{Cancellation, Result, SessionId, event::TurnStatus, turn::Outcome};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::{Client, INVALID_PARAMS, Response, answer, form::Form, refusal, result, tools::AGENT};
use crate::{ActionKind, run::Work};

struct Call {
    client: Client,
    tool: String,
    is_stateless: bool,
    /// It asks for the result of a turn that another request began, so giving it up cancels nothing.
    only_fetches: bool,
    /// The session in which something may have been set going.
    begun_in: OnceLock<SessionId>,
    cancelled: Cancellation,
    out: mpsc::Sender<Value>,
}

pub(super) fn begin(client: Client, id: Value, params: Value, is_stateless: bool) -> Response {
    let tool = params["name"].as_str().unwrap_or_default().to_owned();
    if tool != AGENT && !client.app.mcp_tools.contains(&tool) {
        return Response::One(refusal(&id, INVALID_PARAMS, "this server has no tool of that name"));
    }
    let (out, messages) = mpsc::channel(1);
    let cancelled = client.app.mcp_calls.add(&client, &id);
    let only_fetches = tool == AGENT && params["arguments"]["message"].is_null();
    let call = Call { client, tool, is_stateless, only_fetches, begun_in: OnceLock::new(), cancelled, out };
    tokio::spawn(async move {
        let ended = call.run(&params).await;
        call.client.app.mcp_calls.remove(&call.client, &id);
        let mut result = ended.unwrap_or_else(|error| result::of_error(&error, call.begun_in.get()));
        if is_stateless && result["resultType"].is_null() {
            result["resultType"] = "complete".into();
        }
        if !call.cancelled.is_cancelled() {
            let _ = call.out.send(answer(&id, result)).await;
        }
    });
    Response::Many(messages)
}

impl Call {
    async fn run(&self, params: &Value) -> Result<Value> {
        let arguments = params.get("arguments").cloned().unwrap_or_else(|| json!({}));
        let (session, mut outcome) = match params["requestState"].as_str() {
            Some(state) => self.go_on(state, &params["inputResponses"]).await?,
            None if self.tool == AGENT => self.ask_agent(arguments).await?,
            None => self.call_tool(arguments).await?,
        };
        while outcome.status == TurnStatus::Suspended {
            let forms = self.client.forms(&session, &outcome).await?;
            let Some(first) = forms.first() else { break };
            if self.is_stateless {
                return Ok(input_required(forms, &outcome));
            }
            self.elicit(&session, outcome.turn, first).await?;
            outcome = self.work(&session, Work::Continue(session.follow(outcome.turn))).await?;
        }
        if self.tool == AGENT { Ok(result::of_agent(&outcome)) } else { result::of_call(&self.client, &outcome).await }
    }

    async fn permit(&self, action: ActionKind, session: &SessionId) -> Result<()> {
        self.client.app.permit(&self.client.caller, action, Some(session.as_str())).await
    }
}

fn input_required(forms: Vec<Form>, outcome: &Outcome) -> Value {
    let requests: Map<_, _> = forms.into_iter().map(|form| (form.wait, form.request)).collect();
    let state = json!([outcome.session, outcome.turn]).to_string();
    json!({ "resultType": "input_required", "inputRequests": requests, "requestState": state })
}
