//! A turn composed by hand from three services, with no plugin graph and no `Agent`.
//!
//! It keeps the journal, the gate, keys and recovery. It has no admission hooks or turn-scoped plugins, and a model
//! that panics unwinds into the caller. `Steps` in `keelwork-sdk` adds those.

use std::sync::Arc;

use keelwork_core::log::SessionLog;
use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
use keelwork_core::turn::{Outcome, StepLoop};
use keelwork_core::{Key, Result, SessionKey, model::Model, tool::Tool};
use keelwork_loop::Loop;
use keelwork_sessions::SessionManager;
use keelwork_tools::Gate;

/// Answers messages with a model and tools.
pub struct Assistant {
    sessions: SessionManager,
    steps: Loop,
}

impl Assistant {
    /// An assistant that keeps its sessions in `log`.
    pub fn new(log: Arc<dyn SessionLog>, model: Arc<dyn Model>, tools: Vec<Tool>) -> Result<Self> {
        Ok(Self { sessions: SessionManager::new(log), steps: Loop::new(model, Arc::new(Gate::new(tools)?)) })
    }

    /// Answers `text`. A repeat of `key` gives the stored outcome, or continues a turn that was interrupted.
    pub async fn answer(&self, session: &SessionKey, key: &str, text: &str) -> Result<Outcome> {
        self.sessions.open(session.clone().into()).await?;
        let mut message = NewTurn::message(text);
        message.key = Some(Key::new(key)?);
        match self.sessions.begin(Begin::new(session.clone(), message)).await? {
            Begun::Held(turn) => turn.end(self.steps.run(&turn).await).await,
            Begun::Ended(outcome) => Ok(*outcome),
            Begun::Idle => unreachable!("only a request for due work can find none"),
        }
    }
}
