//! One model call, and the order of the wrappers around its attempts.
//!
//! From the outside in, each calls the next and decides one thing:
//!
//! | Wrapper | Decides |
//! | --- | --- |
//! | [`fallback`](super::fallback) | Whether another model is asked |
//! | [`retry`](super::retry) | Whether, and when, the same request is sent again |
//! | [`repair`](super::repair) | Whether the request is sent again without something that the server refused |
//! | [`throttle`](super::throttle) | When the endpoint may be sent another request |
//! | The caller's [`AttemptWrapper`] | In an agent, whether the budget allows the attempt; then its span |
//! | [`attempt`](super::attempt) | Nothing: it sends one request and reads its reply |

use std::time::Duration;

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{AttemptWrapper, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{Error, Result};
use tokio::time::Instant;

use super::{Reloadable, Route, Routes, Shared};
use crate::wire::{Adjustments, Encoded};

/// What the wrappers of one call share.
pub(super) struct Call<'a> {
    pub shared: &'a Shared,
    pub routes: &'a Routes,
    pub observer: &'a mut dyn ModelObserver,
    pub wrapper: &'a dyn AttemptWrapper,
    /// How many attempts have been announced as failed.
    failures: u32,
}

/// The request as it goes to one model.
pub(super) struct Outgoing<'a> {
    pub route: &'a Route,
    pub request: &'a ModelRequest,
    /// How `encoded` departs from the usual body.
    pub adjustments: Adjustments,
    pub encoded: Encoded,
    /// A fallback model is left to ask if this one fails.
    pub has_fallback: bool,
    /// The endpoint's back-off does not hold up the next attempt.
    pub skips_backoff: bool,
    /// When to stop trying. It is set when the first failure or wait needs it.
    pub deadline: Option<Instant>,
}

impl Reloadable {
    pub(super) async fn call(
        &self,
        mut request: ModelRequest,
        observer: &mut dyn ModelObserver,
        wrapper: &dyn AttemptWrapper,
    ) -> Result<AssistantMessage> {
        if request.messages.is_empty() {
            return Err(ModelErrorKind::InvalidRequest.error("the request has no message; add one"));
        }
        if let Some(options) = &request.settings.options {
            keelwork_support::options::check(options).map_err(|fault| Error::new("input.invalid_setting", fault))?;
        }
        let shared = self.current();
        let routes = &shared.routes;
        routes.complete(&mut request.settings);
        Call { shared: &shared, routes, observer, wrapper, failures: 0 }.with_fallback(&request).await
    }
}

impl Call<'_> {
    /// Tells the observer that an attempt failed with `error`, and that another follows after `wait`.
    pub(super) async fn announce(&mut self, error: Error, wait: Duration, fallback: Option<&str>) {
        self.failures = self.failures.saturating_add(1);
        let mut retry = ModelRetry::new(self.failures, error, wait);
        retry.fallback = fallback.map(Into::into);
        self.observer.retry(retry);
        // A host's own model around this one passes no wrapper in, so this is where its budget stops the next attempt.
        tokio::task::yield_now().await;
    }
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(route: &'a Route, request: &'a ModelRequest) -> Self {
        let adjustments = route.target.adjustments();
        let encoded = route.target.encode(request, &adjustments);
        Self { route, request, adjustments, encoded, has_fallback: false, skips_backoff: false, deadline: None }
    }
}
