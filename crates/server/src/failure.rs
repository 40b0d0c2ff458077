//! Errors as HTTP responses.

use axum::http::{HeaderValue, StatusCode, header};
use axum::{Json, response::IntoResponse, response::Response};
use keelwork_core::Error;
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) type Reply<T = Response> = Result<T, Failure>;

/// The body of every response that is not a success.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Failure {
    #[schemars(with = "ErrorShape")]
    error: Error,
}

/// A failure. Match on the code; the message names the cause and the remedy.
#[derive(JsonSchema)]
#[schemars(rename = "Error")]
#[expect(dead_code, reason = "it only describes core's `Error`")]
pub(crate) struct ErrorShape {
    code: String,
    message: String,
    retryable: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error }
    }
}

fn status(error: &Error) -> StatusCode {
    let (family, name) = error.code().split_once('.').unwrap_or_default();
    match (family, name) {
        ("auth", "required") => StatusCode::UNAUTHORIZED,
        (_, "forbidden" | "refused") | ("request", "host" | "origin") => StatusCode::FORBIDDEN,
        (_, "not_found") => StatusCode::NOT_FOUND,
        ("request", "method") => StatusCode::METHOD_NOT_ALLOWED,
        ("request", "timeout") => StatusCode::REQUEST_TIMEOUT,
        (_, "too_large") | ("event", "unstorable") => StatusCode::PAYLOAD_TOO_LARGE,
        ("server", "too_many_turns") | ("agent", "overloaded") | ("inbox", "full") | ("task", "too_many") => {
            StatusCode::TOO_MANY_REQUESTS
        }
        ("input" | "image" | "request", _) => StatusCode::BAD_REQUEST,
        ("agent", "stopped") | ("session", "contended") | ("turn", "lease_lost" | "abandoned") => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        ("turn" | "approval" | "session" | "feed" | "schedule", _) | ("task", "conflict" | "too_deep") => {
            StatusCode::CONFLICT
        }
        _ if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = status(&self.error);
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(error = %self.error, "a request failed");
        }
        let mut response = (status, Json(&self)).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            headers
                .insert(header::RETRY_AFTER, self.error.retry_after().map_or(1, |wait| wait.as_secs().max(1)).into());
        }
        response
    }
}
