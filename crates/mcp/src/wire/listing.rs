//! Asking for a list of tools over HTTP.
//!
//! `rmcp` parses a JSON answer before anyone else sees it, and drops each tool's `execution`. So this one request is made
//! here, where the answer can be overheard in either form.

use std::io;

use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use keelwork_support::http::reqwest::RequestBuilder;
use rmcp::transport::streamable_http_client::{AuthRequiredError, InsufficientScopeError, StreamableHttpPostResponse};
use sse_stream::SseStream;

use super::{Heard, MAX_MESSAGE_BYTES, http::HttpError};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

pub(super) async fn ask(request: RequestBuilder, heard: &Heard) -> Result<StreamableHttpPostResponse, HttpError> {
    let response = request.header(ACCEPT, format!("{EVENTS}, {JSON}")).send().await?;
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let media_type = header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
    let status = response.status();
    match (status, header(WWW_AUTHENTICATE)) {
        (StatusCode::ACCEPTED | StatusCode::NO_CONTENT, _) => return Ok(StreamableHttpPostResponse::Accepted),
        (StatusCode::UNAUTHORIZED, Some(challenge)) => {
            return Err(HttpError::AuthRequired(AuthRequiredError::new(challenge)));
        }
        (StatusCode::FORBIDDEN, Some(challenge)) => {
            return Err(HttpError::InsufficientScope(InsufficientScopeError::new(challenge, None)));
        }
        _ => {}
    }

    let mut received = 0;
    let body = response.bytes_stream().map(move |piece| {
        let piece = piece.map_err(|cause| io::Error::other(cause.without_url()))?;
        received += piece.len();
        if received > MAX_MESSAGE_BYTES {
            return Err(io::Error::other(format!("its list of tools is over {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        Ok(piece)
    });
    if status.is_success() && media_type.starts_with(EVENTS) {
        return Ok(StreamableHttpPostResponse::Sse(SseStream::from_bytes_stream(body).boxed(), None));
    }
    let message: Vec<u8> = body.map_ok(Vec::from).try_concat().await?;
    if !status.is_success() {
        let refusal = format!("HTTP {status}: {}", String::from_utf8_lossy(&message));
        return Err(HttpError::UnexpectedServerResponse(refusal.into()));
    }
    if !media_type.starts_with(JSON) {
        return Err(HttpError::UnexpectedContentType(Some(media_type)));
    }
    heard.overhear(&message);
    Ok(StreamableHttpPostResponse::Json(serde_json::from_slice(&message)?, None))
}
