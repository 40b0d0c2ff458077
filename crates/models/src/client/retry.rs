//! What follows a failed attempt.

use std::time::Duration;

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{ModelChoice, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{Error, Result};

use super::{Routes, Shared};
use crate::{ModelsOptions, wire};

/// A server that asks for a longer wait gets no retry.
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The pause before the same model is asked again after `retries` retries, if it should be. `chance` is from 0 to 1.
fn pause(error: &Error, retries: u32, options: &ModelsOptions, chance: f64) -> Option<Duration> {
    if !error.is_retryable() || retries >= options.max_retries {
        return None;
    }
    let backoff = Duration::from_millis(u64::from(options.retry_delay_ms) << retries.min(32)).min(MAX_BACKOFF);
    match error.retry_after() {
        // Never sooner than asked, and spread out so that all who were refused together do not return together.
        Some(wait) => (wait <= MAX_WAIT).then(|| wait + wait.min(backoff).mul_f64(chance / 4.0)),
        None => Some(backoff.mul_f64(0.5 + chance / 2.0)),
    }
}

/// Whether another model could do better. A fault in the request or the key is the host's to mend, and is not hidden.
fn calls_for_fallback(error: &Error) -> bool {
    let kinds =
        [ModelErrorKind::Quota, ModelErrorKind::Server, ModelErrorKind::Overloaded, ModelErrorKind::RateLimited];
    error.is_retryable() || kinds.iter().any(|kind| kind.code() == error.code())
}

fn with_wait_explained(error: Error) -> Error {
    let Some(wait) = error.retry_after().filter(|wait| *wait > MAX_WAIT) else { return error };
    let message = format!("{} (the server asks for a wait of {} s)", error.message(), wait.as_secs());
    Error::new(error.code().to_owned(), message).with_retryable(true).with_retry_after(wait)
}

/// Yields even if no wait follows, since that is where a budget pays for the next attempt or drops this future.
async fn announce(retry: ModelRetry, observer: &mut dyn ModelObserver) {
    observer.retry(retry);
    tokio::task::yield_now().await;
}

impl Shared {
    pub(super) async fn answer(
        &self,
        mut request: ModelRequest,
        observer: &mut dyn ModelObserver,
    ) -> Result<AssistantMessage> {
        if request.messages.is_empty() {
            return Err(ModelErrorKind::InvalidRequest.error("the request has no message; add one"));
        }
        let routes = self.routes.read().clone();
        routes.complete(&mut request.settings);
        let name = routes.name_of(request.settings.model.as_ref().unwrap_or(&ModelChoice::General))?;
        let mut attempts = 0;
        let error = match self.ask(&routes, name, &request, &mut attempts, observer).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        match routes.settings.fallback_model.as_deref().filter(|other| *other != name && calls_for_fallback(&error)) {
            None => Err(error),
            Some(fallback) => {
                let mut retry = ModelRetry::new(attempts, error.clone(), Duration::ZERO);
                retry.fallback = Some(fallback.into());
                announce(retry, observer).await;
                // An agent gives up rejected images for good, though the first model may take them again soon.
                let outcome = self.ask(&routes, fallback, &request, &mut attempts, observer).await;
                outcome
                    .map_err(|other| if other.code() == ModelErrorKind::ImageRejected.code() { error } else { other })
            }
        }
    }

    /// Asks one model until it answers or its retries are spent.
    async fn ask(
        &self,
        routes: &Routes,
        name: &str,
        request: &ModelRequest,
        attempts: &mut u32,
        observer: &mut dyn ModelObserver,
    ) -> Result<AssistantMessage> {
        if let Some(backend) = self.options.backend_of(name) {
            *attempts = attempts.saturating_add(1);
            return Box::pin(self.ask_backend(backend, name, request.clone(), observer)).await;
        }
        let route = &*routes.named(name, self)?;
        let (mut encoded, mut retries) = (route.target.encode(request), 0);
        loop {
            *attempts = attempts.saturating_add(1);
            let error = match self.attempt(route, request, &encoded, observer).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // Signatures go stale when the key, the account or the model behind a router changes.
            if wire::refuses_opaque(&error) {
                let bare = route.target.encode(&wire::without_opaque(request));
                if bare.body != encoded.body {
                    encoded = bare;
                    announce(ModelRetry::new(*attempts, error, Duration::ZERO), observer).await;
                    continue;
                }
            }
            let Some(wait) = pause(&error, retries, &self.options, fastrand::f64()) else {
                return Err(with_wait_explained(error));
            };
            announce(ModelRetry::new(*attempts, error, wait), observer).await;
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }
}
