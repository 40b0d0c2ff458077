//! A turn and a runner, which the runtime only passes on.

use std::sync::Arc;

use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
use keelwork_core::turn::{Outcome, Turn, TurnRunner};
use keelwork_core::{Result, SessionKey, async_trait};
use keelwork_sessions::{MemoryLog, SessionManager};

pub(crate) async fn turn() -> Turn {
    let sessions = SessionManager::new(Arc::new(MemoryLog::new()));
    let key = SessionKey::new("user-1", "chat").unwrap();
    sessions.open(key.clone().into()).await.unwrap();
    match sessions.begin(Begin::new(key, NewTurn::message("Hello"))).await.unwrap() {
        Begun::Held(turn) => turn,
        _ => panic!("a new session gives its turn"),
    }
}

pub(crate) fn runner() -> Arc<dyn TurnRunner> {
    Arc::new(NothingDue)
}

struct NothingDue;

#[async_trait]
impl TurnRunner for NothingDue {
    async fn run(&self, _: Begin) -> Result<Option<Outcome>> {
        Ok(None)
    }
}
