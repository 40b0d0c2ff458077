//! The command's sessions: whose they are, and what they remember of where they worked and under which guards.

use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use keelwork::event::{Custom, Event, EventBody};
use keelwork::log::Header;
use keelwork::state::{SessionState, TurnState};
use keelwork::{Agent, Error, Result, Seq, Session, SessionId, SessionKey, model::ModelChoice};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::{Config, Guards};

/// A home is one person's, so all its sessions have one owner.
pub(crate) const OWNER: &str = "local";
/// The label of the folder that a session began in.
pub(crate) const WORKSPACE: &str = "workspace";
/// The label of the guards that a task was made under, as JSON.
pub(crate) const GUARDS: &str = "guards";
/// A session that goes on in another folder, or under other guards, says so with this event, before the turn. Unlike a
/// label, that gives a fork the place of the last turn that it copies.
const MOVED: &str = "host.workspace";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Moved {
    path: PathBuf,
    #[serde(default, skip_serializing_if = "Guards::is_empty")]
    guards: Guards,
}

/// The moves in a journal's first events. `None` is where the session began, which its labels say.
#[derive(Clone)]
struct Moves {
    read: Seq,
    /// The move that the last turn began after.
    last: Result<Option<Moved>>,
    /// The latest move.
    next: Result<Option<Moved>>,
}

impl Moves {
    fn new() -> Self {
        Self { read: Seq(0), last: Ok(None), next: Ok(None) }
    }

    fn apply(&mut self, event: &Event, is_task: bool) {
        match &event.body {
            EventBody::Custom(custom) if custom.kind() == MOVED => {
                self.next = custom.data().map(Some).map_err(|_| unreadable());
            }
            EventBody::TurnStarted(_) => self.last.clone_from(&self.next),
            // A task works where it was made, wherever the conversation that it copies has been.
            EventBody::SessionForked(_) if is_task => *self = Self::new(),
            _ => {}
        }
        self.read = event.seq.unwrap_or(self.read);
    }
}

fn unreadable() -> Error {
    Error::new("store.corrupt", "the workspace path or the restrictions stored with the session cannot be read")
}

/// The sessions of an agent.
pub(crate) struct Store(Agent);

/// What a session has done so far.
pub(crate) struct Past {
    pub(crate) state: Arc<SessionState>,
    /// Where its last turn began.
    pub(crate) workspace: Option<PathBuf>,
    /// What its last turn began with.
    pub(crate) guards: Guards,
    /// How its next turn is taken to begin. It differs if a turn was announced and could not begin.
    next: Option<Moved>,
}

impl Store {
    pub(crate) fn new(agent: Agent) -> Self {
        Self(agent)
    }

    pub(crate) fn agent(&self) -> &Agent {
        &self.0
    }

    pub(crate) async fn session(&self, id: &SessionId) -> Result<Session> {
        self.find(id).await?.ok_or_else(|| {
            Error::new("session.not_found", format!("there is no session `{id}`; see `keelwork sessions list`"))
        })
    }

    async fn find(&self, id: &SessionId) -> Result<Option<Session>> {
        match self.0.existing_session(OWNER, id).await {
            Err(error) if error.code() == "session.not_found" => Ok(None),
            found => found.map(Some),
        }
    }

    /// The session `id`, made ready for a new turn in `workspace`, under this agent's guards.
    pub(crate) async fn enter(&self, id: &SessionId, workspace: &Path) -> Result<Session> {
        let mut header = Header::from(SessionKey::new(OWNER, id)?);
        header.labels.insert(WORKSPACE.into(), workspace.to_string_lossy().into_owned());
        let session = self.0.open(header).await?;
        let guards = self.config()?.guards().map_err(|failure| failure.error)?;
        let here = Moved { path: workspace.to_owned(), guards };
        if self.past(&session).await?.next.as_ref() != Some(&here) {
            session.record(Custom::new(MOVED, &here)?).await?;
        }
        Ok(session)
    }

    /// Refuses to continue the last turn of `past` with this agent, which works in `workspace`, if that turn began
    /// elsewhere or with a guard that this agent lacks.
    pub(crate) fn may_continue(&self, past: &Past, workspace: &Path) -> Result<()> {
        if let Some(began) = past.workspace.as_ref().filter(|began| *began != workspace) {
            let message = format!("the turn began in {}; continue it with `keelwork resume`", began.display());
            return Err(Error::new("turn.other_workspace", message));
        }
        self.config()?.require(&past.guards)
    }

    fn config(&self) -> Result<Arc<Config>> {
        self.0.port().ok_or_else(|| Error::new("config.invalid", "this agent was built with no configuration"))
    }

    /// The past of the session `id`, if there is one.
    pub(crate) async fn past_of(&self, id: &SessionId) -> Result<Option<Past>> {
        let Some(session) = self.find(id).await? else { return Ok(None) };
        self.past(&session).await.map(Some)
    }

    /// The session `id` or, if it holds a delegated turn, the root above it. Only the root knows the workspace and its guards.
    pub(crate) async fn root(&self, id: &SessionId) -> Result<Session> {
        let mut session = self.session(id).await?;
        while session.state().await?.is_delegated() {
            let Some(parent) = self.0.steps().sessions().head(session.key()).await?.header.parent else { break };
            session = self.session(&parent).await?;
        }
        Ok(session)
    }

    pub(crate) async fn past(&self, session: &Session) -> Result<Past> {
        let head = self.0.steps().sessions().head(session.key()).await?;
        let labels = &head.header.labels;
        let guards = labels.get(GUARDS).map(|json| serde_json::from_str(json)).transpose().map_err(|_| unreadable())?;
        let first = labels.get(WORKSPACE).map(|path| Moved { path: path.into(), guards: guards.unwrap_or_default() });
        let state = session.state().await?;
        // They are kept for as long as the state is cached, so that each turn reads only what is new.
        let kept = state.memo().get_or_insert_with(0, || Mutex::new(Moves::new()));
        let mut moves = kept.lock().clone();
        if moves.read < head.last_seq {
            each_event_after(session, moves.read, |event| moves.apply(event, head.header.parent.is_some())).await?;
            kept.lock().clone_from(&moves);
        }
        let (workspace, guards) = moves.last?.or(first.clone()).map(|last| (last.path, last.guards)).unzip();
        Ok(Past { state, workspace, guards: guards.unwrap_or_default(), next: moves.next?.or(first) })
    }

    /// Does `work`, and closes the database however that ends.
    pub(crate) async fn close_after<T>(self, work: impl AsyncFnOnce(&Self) -> T) -> T {
        let result = work(&self).await;
        self.close().await;
        result
    }

    /// Closes the database. All that was acknowledged is stored already, so a failure here loses nothing.
    pub(crate) async fn close(self) {
        let _ = self.0.shutdown(Duration::ZERO).await;
    }
}

/// Visits the stored events in order, holding one page at a time.
pub(crate) async fn each_event(session: &Session, visit: impl FnMut(&Event)) -> Result<()> {
    each_event_after(session, Seq(0), visit).await
}

async fn each_event_after(session: &Session, mut after: Seq, mut visit: impl FnMut(&Event)) -> Result<()> {
    loop {
        let page = session.events_after(after).await?;
        let Some(last) = page.last().and_then(|event| event.seq) else { return Ok(()) };
        page.iter().for_each(&mut visit);
        after = last;
    }
}

/// The model that `turn` began with, as `provider:id`.
pub(crate) fn model_of(turn: &TurnState) -> Option<String> {
    match &turn.started.settings.model.model {
        Some(ModelChoice::Named(name)) => Some(name.to_string()),
        _ => None,
    }
}
