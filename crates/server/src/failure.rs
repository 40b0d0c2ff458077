//! Errors as HTTP responses.

use axum::http::{HeaderValue, StatusCode, header};
use axum::{Json, response::IntoResponse, response::Response};
use keelwork_core::Error;
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) type Reply<T = Response> = Result<T, HttpError>;

/// An [`Error`] as the server answers it: the status that its code calls for, and `{"error":{code,message,retryable}}`.
///
/// An application's own handlers can return it too. A code of its own is 403, 404 or 413 if it ends in `.forbidden`,
/// `.not_found` or `.too_large`. Any other is 503 if it is retryable, and otherwise 500.
///
/// | Status | Codes |
/// | --- | --- |
/// | 400 | `request.invalid`, `task.invalid`, `surface.invalid`, and any other of `input.*`, `file.*`, `image.*` and `hosted.unsupported` |
/// | 401 | `auth.required` |
/// | 403 | `*.forbidden`, `request.host`, `request.origin`, `turn.refused`, `schedule.refused`, `task.denied`, `task.action_denied` |
/// | 404 | `*.not_found`, except `local.not_found` |
/// | 405 | `request.method` |
/// | 408 | `request.timeout` |
/// | 409 | Any other of `turn.*`, `approval.*`, `call.*`, `session.*`, `feed.*`, `schedule.*`, `surface.*` and `task.*` |
/// | 413 | `*.too_large`, `event.unstorable` |
/// | 429 | `server.too_many_turns`, `agent.overloaded`, `inbox.full`, `task.too_many`, `schedule.too_many`, `surface.too_many` |
/// | 503 | `agent.stopped`, `server.too_many_feeds`, `server.too_many_connections`, `server.too_many_uploads`, `*.contended` of a session or a surface, `turn.lease_lost`, `turn.abandoned`, `turn.shut_down`, `task.storage_uncertain`, `task.cleanup_unconfirmed`, `task.unexpected`, and any other that is retryable, such as `store.unavailable` |
/// | 500 | `turn.panicked`, `task.store_not_durable`, `local.not_found`, and any other, such as `model.auth` or `output.refused` |
///
/// ```
/// use keelwork_core::SessionKey;
/// use keelwork_server::{HttpError, axum::response::IntoResponse};
///
/// fn handler(id: &str) -> Result<String, HttpError> {
///     Ok(SessionKey::new("user-1", id)?.id.to_string())
/// }
///
/// assert_eq!(handler("").into_response().status(), 400);
/// ```
#[derive(Clone, Debug)]
pub struct HttpError {
    error: Error,
}

/// The body of every response that is not a success.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Failure {
    pub(crate) error: Error,
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        Self { error }
    }
}

fn status(error: &Error) -> StatusCode {
    let (family, name) = error.code().split_once('.').unwrap_or_default();
    match (family, name) {
        // The rules below would blame the request for these, which are faults of the host.
        ("local", "not_found") | ("turn", "panicked") | ("task", "store_not_durable") => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        ("auth", "required") => StatusCode::UNAUTHORIZED,
        (_, "forbidden")
        | ("turn" | "schedule", "refused")
        | ("task", "denied" | "action_denied")
        | ("request", "host" | "origin") => StatusCode::FORBIDDEN,
        (_, "not_found") => StatusCode::NOT_FOUND,
        ("request", "method") => StatusCode::METHOD_NOT_ALLOWED,
        ("request", "timeout") => StatusCode::REQUEST_TIMEOUT,
        (_, "too_large") | ("event", "unstorable") => StatusCode::PAYLOAD_TOO_LARGE,
        ("server", "too_many_turns")
        | ("agent", "overloaded")
        | ("inbox", "full")
        | ("wait", "too_many_signals")
        | ("task" | "schedule" | "surface", "too_many") => StatusCode::TOO_MANY_REQUESTS,
        ("hosted", "not_granted") => StatusCode::FORBIDDEN,
        ("input" | "file" | "hosted" | "image" | "request", _)
        | ("task" | "surface" | "tool", "invalid")
        | ("wait", "invalid_answer")
        | ("approval", "invalid_arguments") => StatusCode::BAD_REQUEST,
        ("agent", "stopped")
        | ("server", "too_many_connections" | "too_many_feeds" | "too_many_uploads")
        | ("session" | "surface", "contended")
        | ("turn", "lease_lost" | "abandoned" | "shut_down")
        | ("task", "storage_uncertain" | "cleanup_unconfirmed" | "unexpected") => StatusCode::SERVICE_UNAVAILABLE,
        ("turn" | "approval" | "wait" | "call" | "session" | "feed" | "schedule" | "surface" | "task", _) => {
            StatusCode::CONFLICT
        }
        _ if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status = status(&self.error);
        self.respond(status)
    }
}

impl HttpError {
    /// The response with `status`, and the headers that go with that.
    pub(crate) fn respond(self, status: StatusCode) -> Response {
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(error = %self.error, "a request failed");
        } else if self.error.code().starts_with("store.") {
            tracing::warn!(error = %self.error, "a request failed");
        } else {
            // These messages may quote the request.
            tracing::debug!(status = status.as_u16(), code = self.error.code(), "a request was refused");
        }
        let wait = self.error.retry_after().map_or(1, |wait| wait.as_secs().max(1));
        let mut response = (status, Json(Failure { error: self.error })).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            headers.insert(header::RETRY_AFTER, wait.into());
        }
        response
    }
}
