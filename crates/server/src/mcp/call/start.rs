//! Which turn a call begins or continues, and whether its caller may.

use std::time::Duration;

use keelwork_core::{Error, Result, SessionId, TurnNumber, event::Origin, turn::Outcome};
use keelwork_sdk::{Session, TurnRequest};
use serde_json::Value;
use tokio::time::Instant;

use super::{Call, wait::FORM_POLL};
use crate::mcp::tools::{AGENT, Ask};
use crate::mcp::{Client, result};
use crate::{ActionKind, app::new_id, extract::invalid, run::Work};

/// How often a call looks whether the earlier call of its tool has ended.
const BUSY_POLL: Duration = Duration::from_millis(20);
/// How long it waits while that call waits for something else. Clients commonly give up after a minute.
const QUEUE_PATIENCE: Duration = Duration::from_secs(30);

impl Call {
    pub(super) async fn ask_agent(&self, arguments: Value) -> Result<(Session, Outcome)> {
        let ask: Ask = serde_json::from_value(arguments)
            .map_err(|cause| invalid(format!("the arguments are invalid: {cause}")))?;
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
    pub(super) async fn call_tool(&self, arguments: Value) -> Result<(Session, Outcome)> {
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
             a person must resolve the earlier call first, for example with `keelwork approve` or `keelwork deny`",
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
    pub(super) async fn go_on(&self, state: &str, responses: &Value) -> Result<(Session, Outcome)> {
        let forged = || invalid("this server did not issue that `requestState`; send it back unchanged");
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

    /// The session in which to take `action`, which is created if it does not exist.
    async fn open(&self, id: &SessionId, action: ActionKind) -> Result<Session> {
        let Client { app, caller, .. } = &self.client;
        self.permit(action, id).await?;
        match app.session(caller, id.as_str()).await {
            Err(error) if error.code() == "session.not_found" => self.permit(ActionKind::CreateSession, id).await?,
            found => return found,
        }
        app.create(caller, id).await?;
        app.session(caller, id.as_str()).await
    }
}

fn new_turn(request: TurnRequest) -> Work {
    Work::New { request: Box::new(request), key: None }
}
