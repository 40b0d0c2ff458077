//! Stand-ins for a turn and its runner, which the runtime passes on and never calls.

use std::sync::Arc;

use keelwork_core::event::{EventBody, TurnStarted};
use keelwork_core::turn::{Ending, Outcome, Turn, TurnInfo, TurnJournal, TurnRunner};
use keelwork_core::{BlobId, Bytes, Incarnation, Principal, Result, SessionKey, Timestamp, TurnNumber, async_trait};
use keelwork_core::{model::DeltaKind, sessions::Begin, state::SessionState};

pub(crate) fn turn() -> Turn {
    let started = Arc::new(TurnStarted::new(Principal::owner("user-1")));
    let session = SessionKey::new("user-1", "chat").unwrap();
    Turn::new(Arc::new(Inert(TurnInfo::new(session, Incarnation::random(), TurnNumber::FIRST, started))))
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

struct Inert(TurnInfo);

#[async_trait]
impl TurnJournal for Inert {
    fn info(&self) -> &TurnInfo {
        &self.0
    }

    fn state(&self) -> Arc<SessionState> {
        unreachable!()
    }

    fn now(&self) -> Timestamp {
        unreachable!()
    }

    fn append(&self, _: EventBody) -> Result<()> {
        unreachable!()
    }

    async fn flush(&self) -> Result<()> {
        unreachable!()
    }

    fn emit(&self, _: EventBody) {
        unreachable!()
    }

    fn emit_delta(&self, _: DeltaKind, _: &str) {
        unreachable!()
    }

    async fn blob(&self, _: BlobId) -> Result<Option<Bytes>> {
        unreachable!()
    }

    async fn end(&self, _: Ending) -> Result<Outcome> {
        unreachable!()
    }
}
