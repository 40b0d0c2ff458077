//! Keeping other sites' pages out: Host against DNS rebinding, Origin against cross-site requests.

use std::{net::IpAddr, sync::Arc};

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header, uri::Authority};
use axum::{middleware::Next, response::IntoResponse, response::Response};
use keelwork_core::{Error, Result};

use crate::{app::App, failure::HttpError};

/// The names that the server goes by, and the other origins that may call it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sites {
    pub(crate) hosts: Vec<String>,
    pub(crate) origins: Vec<String>,
}

impl Sites {
    /// Refuses a request from elsewhere. Returns its origin if that is another one which is allowed.
    fn check(&self, request: &Request) -> Result<Option<HeaderValue>> {
        let named = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = request.uri().authority().cloned().or(named).filter(|host| self.knows(host.host()));
        let host = host.ok_or_else(|| {
            Error::new(
                "request.host",
                "the name in the `Host` header is not allowed; add it to the server's allowed hosts",
            )
        })?;
        let Some(header) = request.headers().get(header::ORIGIN) else { return Ok(None) };
        let origin = header.to_str().unwrap_or_default();
        if self.origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin)) {
            return Ok(Some(header.clone()));
        }
        match origin.split_once("://") {
            Some(("http" | "https", authority)) if authority.eq_ignore_ascii_case(host.as_str()) => Ok(None),
            _ => Err(Error::new(
                "request.origin",
                "requests from this origin are not allowed; add it to the server's allowed origins",
            )),
        }
    }

    /// Only a name can be pointed at this machine by someone else, so addresses need no list.
    fn knows(&self, host: &str) -> bool {
        host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>().is_ok()
            || host.eq_ignore_ascii_case("localhost")
            || self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host))
    }
}

pub(crate) async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let origin = match app.sites.check(&request) {
        Ok(origin) => origin,
        Err(error) => return HttpError::from(error).into_response(),
    };
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PATCH, DELETE"),
            (
                header::ACCESS_CONTROL_ALLOW_HEADERS,
                "authorization, content-type, idempotency-key, last-event-id, traceparent, tracestate, \
                 mcp-method, mcp-name, mcp-protocol-version, mcp-session-id",
            ),
            (header::ACCESS_CONTROL_MAX_AGE, "600"),
        ];
        (StatusCode::NO_CONTENT, allowed).into_response()
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    }
    response
}
