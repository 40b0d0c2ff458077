//! The command's sessions: whose they are, and what they remember of where they worked.

use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use keelwork::event::{Custom, Event, EventBody};
use keelwork::log::Header;
use keelwork::state::{SessionState, TurnState};
use keelwork::{Agent, Error, Result, Seq, Session, SessionId, SessionKey, model::ModelChoice};
use serde::{Deserialize, Serialize};

/// A home is one person's, so all its sessions have one owner.
pub(crate) const OWNER: &str = "local";
/// The metadata key of the folder that a session began in.
pub(crate) const WORKSPACE: &str = "workspace";
/// Metadata is fixed, so a session that goes on in another folder says so with this event, before the turn.
const MOVED: &str = "host.workspace";

#[derive(Serialize, Deserialize)]
struct Moved {
    path: PathBuf,
}

/// The sessions of an agent.
pub(crate) struct Store(Agent);

/// What a session has done so far.
pub(crate) struct Past {
    pub(crate) state: Arc<SessionState>,
    /// Where its last turn began.
    pub(crate) workspace: Option<PathBuf>,
    /// Where its next turn is taken to begin. It differs if a turn was announced and could not begin.
    next_workspace: Option<PathBuf>,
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

    /// The session `id`, made ready for a new turn in `workspace`.
    pub(crate) async fn enter(&self, id: &SessionId, workspace: &Path) -> Result<Session> {
        let mut header = Header::from(SessionKey::new(OWNER, id)?);
        header.metadata.insert(WORKSPACE.into(), workspace.to_string_lossy().into_owned());
        let session = self.0.open(header).await?;
        if self.past(&session).await?.next_workspace.as_deref() != Some(workspace) {
            session.record(Custom::new(MOVED, &Moved { path: workspace.to_owned() })?).await?;
        }
        Ok(session)
    }

    /// The past of the session `id`, if there is one.
    pub(crate) async fn past_of(&self, id: &SessionId) -> Result<Option<Past>> {
        let Some(session) = self.find(id).await? else { return Ok(None) };
        self.past(&session).await.map(Some)
    }

    pub(crate) async fn past(&self, session: &Session) -> Result<Past> {
        let head = self.0.steps().sessions().head(session.key()).await?;
        let first = head.header.metadata.get(WORKSPACE).map(PathBuf::from);
        let (mut workspace, mut next_workspace) = (first.clone(), first.clone());
        each_event(session, |event| match &event.body {
            EventBody::Custom(custom) if custom.kind() == MOVED => {
                next_workspace = custom.data().ok().map(|moved: Moved| moved.path);
            }
            EventBody::TurnStarted(_) => workspace.clone_from(&next_workspace),
            // A task works where it was made, wherever the conversation that it copies has been.
            EventBody::SessionForked(_) if head.header.parent.is_some() => {
                (workspace, next_workspace) = (first.clone(), first.clone());
            }
            _ => {}
        })
        .await?;
        Ok(Past { state: session.state().await?, workspace, next_workspace })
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
pub(crate) async fn each_event(session: &Session, mut visit: impl FnMut(&Event)) -> Result<()> {
    let mut after = Seq(0);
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
