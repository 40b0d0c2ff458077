//! Sending a request again without something that the server refused.

use std::time::Duration;

use keelwork_core::{Error, Result, message::AssistantMessage};

use super::call::{Call, Outgoing};

impl Call<'_> {
    /// Each repair changes the request in a way that none before it has, so they come to an end. They count as no
    /// retry. They are remembered only if the request is then accepted, since an error's words can mislead.
    pub(super) async fn with_repairs(&mut self, outgoing: &mut Outgoing<'_>) -> Result<AssistantMessage> {
        let target = &outgoing.route.target;
        loop {
            let error = match self.throttled(outgoing).await {
                Ok(reply) => {
                    target.remember(&outgoing.adjustments);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            let Some(how) = repair(&error, outgoing) else { return Err(error) };
            outgoing.encoded = target.encode(outgoing.request, &outgoing.adjustments);
            let message = format!("{} (sending it again {how})", error.message());
            tracing::warn!("{message}");
            self.announce(Error::new(error.code().to_owned(), message), Duration::ZERO, None).await;
        }
    }
}

/// Changes how the request is encoded, so that `error` may not recur. Returns how, if it could.
fn repair(error: &Error, outgoing: &mut Outgoing<'_>) -> Option<&'static str> {
    let target = &outgoing.route.target;
    if let Some(adjustment) = target.adjust(outgoing.request, &outgoing.adjustments, error) {
        let how = adjustment.description();
        outgoing.adjustments = outgoing.adjustments.with(adjustment);
        return Some(how);
    }
    // Signatures go stale when the key, the account or the model behind a router changes.
    target.forget_opaque(outgoing.request, &outgoing.adjustments, error).then_some("without the earlier reasoning")
}
