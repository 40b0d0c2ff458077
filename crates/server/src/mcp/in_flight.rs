//! The calls and forms that this process waits on, so that a later message of their client can end them.

use std::collections::HashMap;

use keelwork_core::{CancelReason, Cancellation, Owner};
use parking_lot::Mutex;
use serde_json::Value;

use super::Client;

#[derive(Default)]
pub(crate) struct InFlight(Mutex<HashMap<RequestKey, Cancellation>>);

#[derive(PartialEq, Eq, Hash)]
struct RequestKey {
    owner: Owner,
    connection: String,
    id: String,
}

impl RequestKey {
    fn new(client: &Client, id: &Value) -> Self {
        Self { owner: client.caller.owner.clone(), connection: client.connection.clone(), id: id.to_string() }
    }
}

impl InFlight {
    pub(super) fn add(&self, client: &Client, id: &Value) -> Cancellation {
        let cancelled = Cancellation::new();
        self.0.lock().insert(RequestKey::new(client, id), cancelled.clone());
        cancelled
    }

    pub(super) fn remove(&self, client: &Client, id: &Value) {
        self.0.lock().remove(&RequestKey::new(client, id));
    }

    pub(super) fn cancel(&self, client: &Client, id: &Value) {
        if let Some(call) = self.0.lock().get(&RequestKey::new(client, id)) {
            call.cancel(CancelReason::Requested);
        }
    }
}
