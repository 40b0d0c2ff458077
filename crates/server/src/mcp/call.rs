//! One `tools/call`: a turn, the forms that it needs on its way, and its result.

use std::{sync::OnceLock, time::Duration};

use keelwork_core::event::{Origin, TurnStatus};
use keelwork_core::{CancelReason, Cancellation, Error, Result, SessionId, TurnNumber, turn::Outcome};
use keelwork_sdk::{Session, TurnRequest};
use serde_json::{Map, Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::form::Form;
use super::tools::{AGENT, Ask};
use super::{Client, INVALID_PARAMS, Response, answer, refusal, result};
use crate::{ActionKind, app::new_id, chat::Chat, extract::invalid, run::Work};

/// How often the store is asked whether a form has been answered, which may be in any process.
const FORM_POLL: Duration = Duration::from_millis(200);
/// How often a call looks whether the earlier call of its tool has ended.
const BUSY_POLL: Duration = Duration::from_millis(20);
/// How long it waits while that call waits for something else. Clients commonly give up after a minute.
const QUEUE_PATIENCE: Duration = Duration::from_secs(30);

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

    async fn ask_agent(&self, arguments: Value) -> Result<(Session, Outcome)> {
        let ask: Ask =
            serde_json::from_value(arguments).map_err(|cause| invalid(format!("the arguments do not fit: {cause}")))?;
        let has_session = ask.session.is_some();
        let id = new_id(ask.session)?;
        let (session, work) = match ask.message {
            Some(message) => {
                let session = self.open(&id, ActionKind::RunTurn).await?;
                let work = new_turn(session.turn(message));
                (session, work)
            }
            None if has_session => {
                self.permit(ActionKind::ResumeTurn, &id).await?;
                let session = self.client.app.session(&self.client.caller, id.as_str()).await?;
                let last = session.state().await?.last_turn().map(|turn| turn.number);
                let turn =
                    ask.turn.or(last).ok_or_else(|| invalid("this session has no turn yet; give a `message`"))?;
                self.check_own(&session, turn).await?;
                let work = Work::Continue(session.follow(turn));
                (session, work)
            }
            None => return Err(invalid("give a `message`, or the `session` whose result you want")),
        };
        let outcome = self.work(&session, work).await?;
        Ok((session, outcome))
    }

    /// All calls of a tool share a session, so that the guard against repeats sees the earlier ones.
    async fn call_tool(&self, arguments: Value) -> Result<(Session, Outcome)> {
        let session = self.open(&self.session_of_tool()?, ActionKind::CallTool).await?;
        let deadline = Instant::now() + QUEUE_PATIENCE;
        loop {
            match self.work(&session, new_turn(session.call(&self.tool, arguments.clone()))).await {
                Err(error) if error.code() == "turn.busy" => self.pause(BUSY_POLL).await?,
                Err(error) if error.code() != "turn.unfinished" => return Err(error),
                Err(_) if Instant::now() < deadline => self.pause(FORM_POLL).await?,
                Err(_) => return Err(self.blocked_in(&session).await?),
                Ok(outcome) => return Ok((session, outcome)),
            }
        }
    }

    async fn blocked_in(&self, session: &Session) -> Result<Error> {
        let waits = result::list(&session.waits().await?);
        let message = format!(
            "this call did not run, because an earlier call of `{}` still waits in session {} ({waits}); \
             a person must end that wait, as with `keelwork approve` or `keelwork deny`",
            self.tool,
            session.id()
        );
        Ok(Error::new("turn.unfinished", message))
    }

    /// Refuses a turn that is not the caller's own, since its result passes no projection.
    async fn check_own(&self, session: &Session, turn: TurnNumber) -> Result<()> {
        let state = session.state().await?;
        let caller = &self.client.caller.principal;
        let started = state.turn(turn).map(|turn| &turn.started);
        let own = started.filter(|started| started.principal.id == caller.id && started.principal.role <= caller.role);
        match own {
            None => Err(Error::new("turn.forbidden", format!("this session has no turn {turn} that you began"))),
            Some(started) if started.origin == Origin::Host => self.permit(ActionKind::CallTool, session.id()).await,
            Some(_) => Ok(()),
        }
    }

    fn session_of_tool(&self) -> Result<SessionId> {
        SessionId::new(format!("mcp-{}", self.tool))
    }

    /// Takes the answers to an `input_required` result. The client could have forged `state`, so it is checked.
    async fn go_on(&self, state: &str, responses: &Value) -> Result<(Session, Outcome)> {
        let forged = || invalid("this server did not give that `requestState`; send it back unchanged");
        let (id, turn): (SessionId, TurnNumber) = serde_json::from_str(state).map_err(|_| forged())?;
        if self.tool != AGENT && id != self.session_of_tool()? {
            return Err(forged());
        }
        let session = self.client.app.session(&self.client.caller, id.as_str()).await?;
        self.check_own(&session, turn).await?;
        self.begun_in.get_or_init(|| id.clone());
        let mut answered = None;
        for (wait, response) in responses.as_object().into_iter().flatten() {
            answered = answered.max(self.client.store_form(&id, wait, response).await?);
        }
        if answered != Some(turn) {
            self.permit(ActionKind::ResumeTurn, &id).await?;
        }
        let outcome = self.work(&session, Work::Continue(session.follow(turn))).await?;
        Ok((session, outcome))
    }

    async fn permit(&self, action: ActionKind, session: &SessionId) -> Result<()> {
        self.client.app.permit(&self.client.caller, action, Some(session.as_str())).await
    }

    /// The session in which to take `action`, which is created if it does not exist.
    async fn open(&self, id: &SessionId, action: ActionKind) -> Result<Session> {
        let Client { app, caller, .. } = &self.client;
        self.permit(action, id).await?;
        if Chat::find(app, caller, id).await?.is_none() {
            self.permit(ActionKind::CreateSession, id).await?;
            app.create(caller, id).await?;
        }
        app.session(caller, id.as_str()).await
    }

    async fn work(&self, session: &Session, work: Work) -> Result<Outcome> {
        let running = work.start(&self.client.headers, self.client.app.slot_for_turn(&self.client.caller.owner)?);
        tokio::select! {
            outcome = running.ending() => outcome.inspect_err(|error| {
                if matches!(error.code(), "turn.abandoned" | "turn.lease_lost") || error.code().starts_with("store.") {
                    self.begun_in.get_or_init(|| session.id().clone());
                }
            }),
            gone = self.given_up() => {
                if self.may_cancel(session).await {
                    running.cancel();
                }
                Err(gone)
            }
        }
    }

    /// Sends `form`, and waits until its wait has ended in whatever way.
    async fn elicit(&self, session: &Session, turn: TurnNumber, form: &Form) -> Result<()> {
        let Client { app, caller, .. } = &self.client;
        self.begun_in.get_or_init(|| session.id().clone());
        let _slot = app.slot_for_feed(&caller.owner)?;
        let message = form.as_message(session.id());
        let refused = app.mcp_calls.add(&self.client, &message["id"]);
        let _ = self.out.send(message.clone()).await;
        let ended = tokio::select! {
            ended = end_of(session, form) => ended,
            _ = refused.cancelled() => Err(invalid("the form's answer could not be stored, so the turn still waits")),
            gone = self.given_up() => self.abandon(session, turn, form).await.and(Err(gone)),
            _ = self.client.has_left.cancelled() => self.abandon(session, turn, form).await.and(Err(no_client())),
        };
        app.mcp_calls.remove(&self.client, &message["id"]);
        ended
    }

    /// A direct call that nobody will approve would hold up all later calls of its tool.
    async fn abandon(&self, session: &Session, turn: TurnNumber, form: &Form) -> Result<()> {
        let is_unanswered =
            session.approvals().await?.iter().any(|it| it.approval.as_str() == form.wait && it.step.is_none());
        if self.may_cancel(session).await || self.tool != AGENT && is_unanswered {
            session.cancel_turn(turn).await?;
        }
        Ok(())
    }

    async fn pause(&self, duration: Duration) -> Result<()> {
        tokio::select! {
            () = sleep(duration) => Ok(()),
            gone = self.given_up() => Err(gone),
        }
    }

    /// Completes once the client has cancelled the call, or has left. Only the newest revision cancels by leaving.
    async fn given_up(&self) -> Error {
        tokio::select! {
            _ = self.cancelled.cancelled() => {}
            () = self.out.closed() => if self.is_stateless {
                self.cancelled.cancel(CancelReason::Requested);
            },
        }
        no_client()
    }

    async fn may_cancel(&self, session: &Session) -> bool {
        !self.only_fetches
            && self.cancelled.is_cancelled()
            && self.permit(ActionKind::CancelTurn, session.id()).await.is_ok()
    }
}

async fn end_of(session: &Session, form: &Form) -> Result<()> {
    while session.waits().await?.iter().any(|wait| wait.wait.as_str() == form.wait) {
        sleep(FORM_POLL).await;
    }
    Ok(())
}

fn no_client() -> Error {
    Error::new("turn.abandoned", "the client no longer waits for this call")
}

fn new_turn(request: TurnRequest) -> Work {
    Work::New { request: Box::new(request), key: None }
}

fn input_required(forms: Vec<Form>, outcome: &Outcome) -> Value {
    let requests: Map<_, _> = forms.into_iter().map(|form| (form.wait, form.request)).collect();
    let state = json!([outcome.session, outcome.turn]).to_string();
    json!({ "resultType": "input_required", "inputRequests": requests, "requestState": state })
}
