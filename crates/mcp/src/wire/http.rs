//! The streamable HTTP transport, and what its errors mean.

use std::{error::Error, sync::Arc, time::Duration};

use keelwork_support::http::reqwest::{self, Client, Url};
use keelwork_support::http::{Connector, root_cause};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::auth::{AuthClient, AuthError};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};

use super::{Heard, MAX_MESSAGE_BYTES, requests::Requests};
use crate::{config::Remote, oauth};

pub(super) type HttpError = StreamableHttpError<reqwest::Error>;

/// Stands for the `WWW-Authenticate` of a refusal that had none.
pub(super) const BARE_CHALLENGE: &str = "Bearer";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn transport(
    remote: &Remote,
    heard: Arc<Heard>,
) -> Result<StreamableHttpClientTransport<AuthClient<Requests>>, String> {
    let client = client(&remote.url).await.map_err(|cause| format!("no HTTP client can be made: {cause}"))?;
    let client = Requests { client, hooked: remote.hooked.clone(), heard, has_account: remote.account.is_some() };

    // It sends a request again only after a 401, which says that the first was not taken.
    let client = match &remote.account {
        Some(account) => account.authorize(client).await,
        None => oauth::anonymous(&remote.url).await.map(|manager| AuthClient::new(client, manager)),
    };
    let client = client.map_err(|cause| cause.to_string())?;

    // Resuming a broken stream asks only for the rest of an answer. It must end, for a dead server to be noticed.
    let mut resuming = ExponentialBackoff::default();
    resuming.max_times = Some(4);
    resuming.base_duration = Duration::from_millis(200);
    let mut config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str());
    config.retry_config = Arc::new(resuming);
    config.custom_headers = remote.headers.clone();
    config.max_sse_event_size = MAX_MESSAGE_BYTES;
    config.max_json_response_size = MAX_MESSAGE_BYTES;
    // It would send a call again, to a session whose tools have not been held against their pins.
    config.reinit_on_expired_session = false;
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

async fn client(url: &Url) -> Result<Client, String> {
    let builder = Connector::from_env().client_for(url).await?;
    // A call on a connection that the server has just closed as idle would be unknown.
    let builder = builder.pool_max_idle_per_host(0).retry(reqwest::retry::never());
    builder.connect_timeout(CONNECT_TIMEOUT).build().map_err(|cause| root_cause(&cause))
}

/// The `WWW-Authenticate` of a refusal.
pub(super) fn challenge<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a str> {
    match error.downcast_ref::<HttpError>()? {
        HttpError::AuthRequired(refusal) => Some(&refusal.www_authenticate_header),
        HttpError::InsufficientScope(refusal) => Some(&refusal.www_authenticate_header),
        // A registration can expire, and only a new sign-in makes another.
        HttpError::Auth(AuthError::TokenRefreshFailed(cause))
            if cause.contains("invalid_client") || cause.contains("unauthorized_client") =>
        {
            Some(BARE_CHALLENGE)
        }
        _ => None,
    }
}

pub(super) fn was_not_taken(error: &(dyn Error + 'static)) -> bool {
    match error.downcast_ref::<HttpError>() {
        Some(HttpError::Client(error)) => error.is_connect(),
        Some(
            HttpError::SessionExpired
            | HttpError::Auth(_)
            | HttpError::AuthRequired(_)
            | HttpError::InsufficientScope(_),
        ) => true,
        Some(HttpError::HttpStatus(error)) => error.status == 429,
        Some(HttpError::UnexpectedServerResponse(text)) => {
            ["HTTP 400", "HTTP 401", "HTTP 403", "HTTP 404", "HTTP 413"].iter().any(|status| text.starts_with(status))
        }
        _ => false,
    }
}

/// A transport's error in words. `reqwest`'s own quote the URL, which may hold a key.
pub(super) fn explain(error: &(dyn Error + 'static)) -> String {
    match error.downcast_ref::<HttpError>() {
        Some(HttpError::Client(error)) if error.is_connect() => format!("it cannot be reached: {}", root_cause(error)),
        Some(HttpError::Client(error)) => error.source().map_or("the request failed".into(), root_cause),
        Some(_) if challenge(error).is_some() => {
            "it did not accept the credentials (HTTP 401 or 403); sign in with `keelwork mcp login`, or check `oauth`, \
             `token_env` or `headers`"
                .into()
        }
        Some(HttpError::SessionExpired) => "its session has expired".into(),
        Some(HttpError::UnexpectedServerResponse(text)) if text.starts_with("HTTP 3") => {
            format!("redirects are not followed, so give the final `url`: {text}")
        }
        _ => error.to_string(),
    }
}
