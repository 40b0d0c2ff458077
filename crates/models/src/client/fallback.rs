//! Asking a second model when the first cannot answer.

use std::{sync::Arc, time::Duration};

use keelwork_core::message::{AssistantMessage, Message, MessageBody, Parts};
use keelwork_core::model::{ModelChoice, ModelErrorKind, ModelRequest};
use keelwork_core::{Error, Result};

use super::call::{Call, Outgoing};

/// Where a model stands in a call.
#[derive(Clone, Copy, PartialEq)]
enum Place<'a> {
    Only,
    BeforeFallback,
    FallbackFor(&'a str),
}

impl Call<'_> {
    pub(super) async fn with_fallback(&mut self, request: &ModelRequest) -> Result<AssistantMessage> {
        let routes = self.routes;
        let name = routes.name_of(request.settings.model.as_ref().unwrap_or(&ModelChoice::General))?;
        let Some(fallback) = routes.settings.fallback_model.as_deref().filter(|other| *other != name) else {
            return self.ask(name, request, Place::Only).await;
        };
        let error = match self.ask(name, request, Place::BeforeFallback).await {
            Err(error) if calls_for_fallback(&error) => error,
            result => return result,
        };
        self.announce(error.clone(), Duration::ZERO, Some(fallback)).await;
        let request = &for_provider_of(fallback, name, request);
        match self.ask(fallback, request, Place::FallbackFor(name)).await {
            // An agent gives up rejected images for good, though the first model may take them again soon.
            Err(other) if other.code() == ModelErrorKind::ImageRejected.code() => Err(error),
            Err(other) if matches!(other.code(), "hosted.unsupported" | "file.not_accepted") => Err(error),
            result => result,
        }
    }

    async fn ask(&mut self, name: &str, request: &ModelRequest, place: Place<'_>) -> Result<AssistantMessage> {
        let shared = self.shared;
        if let Some(backend) = shared.options.backend_of(name) {
            if !request.hosted_tools.is_empty() {
                backend.profile(&ModelChoice::Named(name.into())).hosted.check(name, &request.hosted_tools)?;
            }
            return Box::pin(self.ask_backend(backend, name, request.clone())).await;
        }
        let route = self.routes.named(name, shared)?;
        route.target.check_hosted(request)?;
        if let Place::FallbackFor(_) = place {
            // It would answer the message without having seen its file.
            unanswered(request).try_for_each(|parts| route.target.media().check(name, parts))?;
        }
        let mut outgoing = Outgoing::new(&route, request);
        outgoing.has_fallback = place == Place::BeforeFallback;
        // Providers limit each model apart, so the pause that the first model earned says nothing of this one.
        outgoing.skips_backoff = matches!(place, Place::FallbackFor(first) if provider(first) == provider(name));
        self.with_retries(&mut outgoing).await
    }
}

/// `request` as it goes to `fallback`. Its own fields and headers were written for the provider of `first`, and go to no
/// other.
fn for_provider_of(fallback: &str, first: &str, request: &ModelRequest) -> ModelRequest {
    let mut request = request.clone();
    if let Some(options) = request.settings.options.as_mut().filter(|_| provider(fallback) != provider(first)) {
        let options = Arc::make_mut(options);
        options.body.clear();
        options.headers.clear();
    }
    request
}

/// What the user has said since the last reply.
fn unanswered(request: &ModelRequest) -> impl Iterator<Item = &Parts> {
    request
        .messages
        .iter()
        .rev()
        .take_while(|message| matches!(message.body(), MessageBody::User(_)))
        .map(Message::parts)
}

fn provider(name: &str) -> Option<&str> {
    name.split(':').next()
}

/// Whether another model could do better. A fault in the request or the key is the host's to mend, and is not hidden.
/// Nor is a safety stop worked around.
fn calls_for_fallback(error: &Error) -> bool {
    let kinds =
        [ModelErrorKind::Quota, ModelErrorKind::Server, ModelErrorKind::Overloaded, ModelErrorKind::RateLimited];
    let is_safety_stop = error.code() == ModelErrorKind::Blocked.code();
    !is_safety_stop && (error.is_retryable() || kinds.iter().any(|kind| kind.code() == error.code()))
}
