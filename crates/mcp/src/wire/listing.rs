//! Asking for a list of tools over HTTP.
//!
//! `rmcp` parses a JSON answer before anyone else sees it, and drops each tool's `execution`. So this one request is made
//! here, where the answer can be overheard in either form.

use std::io;

use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use keelwork_support::http::reqwest::RequestBuilder;
use rmcp::transport::streamable_http_client::StreamableHttpPostResponse;
use sse_stream::SseStream;

use super::{Heard, MAX_MESSAGE_BYTES, http::HttpError};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

/// `None` if the server refuses. The request then goes through `rmcp`, which knows what each refusal means.
pub(super) async fn ask(
    request: RequestBuilder,
    heard: &Heard,
) -> Result<Option<StreamableHttpPostResponse>, HttpError> {
    let response = request.header(ACCEPT, format!("{EVENTS}, {JSON}")).send().await?;
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = media_type.unwrap_or_default().to_ascii_lowercase();
    if !response.status().is_success() {
        return Ok(None);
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
    if media_type.starts_with(EVENTS) {
        return Ok(Some(StreamableHttpPostResponse::Sse(SseStream::from_bytes_stream(body).boxed(), None)));
    }
    let message: Vec<u8> = body.map_ok(Vec::from).try_concat().await?;
    heard.overhear(&message);
    Ok(Some(StreamableHttpPostResponse::Json(serde_json::from_slice(&message)?, None)))
}
