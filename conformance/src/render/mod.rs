//! The kits for the ports of `keelwork-render`.

pub mod feeds;
pub mod surfaces;

use std::sync::Arc;

use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
use keelwork_core::{Result, SessionKey, async_trait, turn::Turn};
use keelwork_render::{Feeds, Surfaces};

use crate::{Checked, Failure};

/// Feeds and surfaces under test, on a store that starts empty.
#[async_trait]
pub trait Subject: Send + Sync + 'static {
    /// The store as one more process would see it.
    async fn open(&self) -> Result<Process>;
}

/// What one process has.
#[derive(Clone)]
pub struct Process {
    sessions: Arc<dyn Sessions>,
    feeds: Arc<dyn Feeds>,
    surfaces: Arc<dyn Surfaces>,
}

impl Process {
    /// The feeds and the surfaces of `sessions`.
    pub fn new(sessions: Arc<dyn Sessions>, feeds: Arc<dyn Feeds>, surfaces: Arc<dyn Surfaces>) -> Self {
        Self { sessions, feeds, surfaces }
    }

    async fn hold(&self, session: &SessionKey) -> Checked<Turn> {
        match self.sessions.begin(Begin::new(session.clone(), NewTurn::message("Hello"))).await? {
            Begun::Held(turn) => Ok(turn),
            other => Err(Failure::new(format!("a new turn was answered with {other:?}"))),
        }
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Process").finish_non_exhaustive()
    }
}

/// An empty session, and two processes that share it.
async fn shared(subject: &dyn Subject) -> Checked<(SessionKey, Process, Process)> {
    let (key, here, there) = (SessionKey::new("ada", "shown")?, subject.open().await?, subject.open().await?);
    here.sessions.open(key.clone().into()).await?;
    Ok((key, here, there))
}

/// The error's code, or `None` for a success.
fn refusal<T>(result: Result<T>) -> Option<String> {
    result.err().map(|error| error.code().to_owned())
}
