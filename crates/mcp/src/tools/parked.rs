//! The calls that a server holds open while a person is asked. Only revisions before 2026-07-28 do that.

use std::collections::HashMap;
use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;

use keelwork_core::Unique;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::request::Request;
use crate::wire::Elicitation;

/// How long the person has.
pub(super) const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// How much longer the call is kept, for a worker to find that the time has passed and tell the server.
const MARGIN: Duration = Duration::from_secs(60);
const MAX_PARKED: usize = 256;

#[derive(Default)]
pub(crate) struct ParkedCalls(Arc<Mutex<HashMap<Unique, (Request, Elicitation)>>>);

impl ParkedCalls {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.lock().len() >= MAX_PARKED
    }

    /// Gives the ticket that takes the call out again.
    pub(super) fn park(&self, request: Request, elicitation: Elicitation) -> Unique {
        let ticket = Unique::random();
        request.in_flight.is_parked.store(true, Ordering::Relaxed);
        self.0.lock().insert(ticket, (request, elicitation));
        let parked = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            sleep(PATIENCE + MARGIN).await;
            parked.upgrade().map(|parked| drop(parked.lock().remove(&ticket)))
        });
        ticket
    }

    pub(super) fn take(&self, ticket: Unique) -> Option<(Request, Elicitation)> {
        self.0
            .lock()
            .remove(&ticket)
            .inspect(|(request, _)| request.in_flight.is_parked.store(false, Ordering::Relaxed))
    }
}
