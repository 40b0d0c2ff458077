//! Surfaces as events of the session that they belong to.

use std::{fmt, sync::Arc};

use keelwork_core::sessions::{RecordEvent, Sessions};
use keelwork_core::{Error, Result, SessionKey, async_trait, tool::ToolContext};

use super::ledger::{self, Decision, Ledger};
use super::{Publish, Surface, Surfaces};

/// How often a writer tries again after losing a race for the next version.
const MAX_RACES: usize = 32;

/// [`Surfaces`] over any sessions. It keeps nothing of its own.
#[derive(Clone)]
pub struct JournalSurfaces(Arc<dyn Sessions>);

impl JournalSurfaces {
    /// The surfaces of `sessions`.
    pub fn new(sessions: Arc<dyn Sessions>) -> Self {
        Self(sessions)
    }

    async fn write(&self, session: &SessionKey, call: Option<&ToolContext>, publish: Publish) -> Result<u64> {
        ledger::check(&publish)?;
        for races in 0.. {
            let decision = Ledger::of(self.0.state(session).await?.all_plugin_events()).decide(&publish)?;
            match (decision, call) {
                (Decision::Done(version), _) => return Ok(version),
                _ if races == MAX_RACES => break,
                (Decision::Store(event), Some(call)) => call.record(event).await?,
                (Decision::Store(event), None) => self.0.record(RecordEvent::new(session.clone(), event)).await?,
            }
        }
        let message = format!("the surface `{}` has too many writers at once; try again", publish.name);
        Err(Error::new("surface.contended", message).with_retryable(true))
    }
}

#[async_trait]
impl Surfaces for JournalSurfaces {
    async fn publish(&self, session: &SessionKey, publish: Publish) -> Result<u64> {
        self.write(session, None, publish).await
    }

    async fn publish_from(&self, call: &ToolContext, publish: Publish) -> Result<u64> {
        self.write(call.session(), Some(call), publish).await
    }

    async fn list(&self, session: &SessionKey) -> Result<Vec<Surface>> {
        Ledger::of(self.0.state(session).await?.all_plugin_events()).surfaces()
    }
}

impl fmt::Debug for JournalSurfaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JournalSurfaces").finish_non_exhaustive()
    }
}
