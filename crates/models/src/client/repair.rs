//! Sending a request again without something that the server refused.

use std::time::Duration;

use keelwork_core::{Error, Result, message::AssistantMessage};

use super::call::{Call, Outgoing};
use crate::wire;

impl Call<'_> {
    /// Each repair takes something out of the request for good, so they come to an end. They count as no retry.
    pub(super) async fn with_repairs(&mut self, outgoing: &mut Outgoing<'_>) -> Result<AssistantMessage> {
        loop {
            match self.throttled(outgoing).await {
                Err(error) if repair(&error, outgoing) => self.announce(error, Duration::ZERO, None).await,
                result => return result,
            }
        }
    }
}

/// Changes the request so that `error` may not recur. Returns whether it could.
fn repair(error: &Error, outgoing: &mut Outgoing<'_>) -> bool {
    // Signatures go stale when the key, the account or the model behind a router changes.
    wire::refuses_opaque(error) && outgoing.replace(wire::without_opaque(&outgoing.request))
}
