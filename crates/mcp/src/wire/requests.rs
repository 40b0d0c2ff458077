//! The HTTP client under the transport. It adds the hook's headers to each request, and overhears each streamed answer.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use keelwork_support::http::reqwest::{self, Client};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest};
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};
use rmcp::transport::{auth::AuthError, common::http_header::HEADER_SESSION_ID};
use sse_stream::Sse;

use super::http::{BARE_CHALLENGE, HttpError};
use super::{Heard, MAX_MESSAGE_BYTES, listing};
use crate::headers::HookedHeaders;

type HeaderMap = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct Requests {
    pub(super) client: Client,
    pub(super) hooked: Option<Arc<HookedHeaders>>,
    pub(super) heard: Arc<Heard>,
    pub(super) has_account: bool,
}

impl Requests {
    /// A 401 says that the request was not taken, so it is sent once more if the hook may have a newer answer.
    async fn send<T, F>(
        &self,
        token: Option<String>,
        headers: HeaderMap,
        send: impl Fn(Option<String>, HeaderMap) -> F,
    ) -> Result<T, HttpError>
    where
        F: Future<Output = Result<T, HttpError>>,
    {
        let Some(hooked) = &self.hooked else { return send(token, headers).await };
        let mut may_repeat = true;
        loop {
            let added =
                hooked.current().await.map_err(|cause| HttpError::Auth(AuthError::AuthorizationFailed(cause)))?;
            let token = token.clone().filter(|_| !added.contains_key(&AUTHORIZATION));
            let sent = send(token, headers.clone().into_iter().chain(added.clone()).collect()).await;
            if !(sent.as_ref().is_err_and(is_unauthorized) && hooked.forget(&added).await && may_repeat) {
                return sent;
            }
            may_repeat = false;
        }
    }

    fn overheard(&self, events: Events) -> Events {
        let heard = self.heard.clone();
        events.inspect_ok(move |event| event.data.iter().for_each(|data| heard.overhear(data.as_bytes()))).boxed()
    }

    async fn post(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: HeaderMap,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        if let ClientJsonRpcMessage::Request(asked) = &message
            && matches!(asked.request, ClientRequest::ListToolsRequest(_))
        {
            let mut request = self.client.post(&*uri).headers(headers.clone().into_iter().collect()).json(&message);
            if let Some(token) = &token {
                request = request.bearer_auth(token);
            }
            if let Some(session) = &session {
                request = request.header(HEADER_SESSION_ID, &**session);
            }
            return listing::ask(request, &self.heard).await;
        }
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_sse_event_size = MAX_MESSAGE_BYTES;
        limits.max_json_response_size = MAX_MESSAGE_BYTES;
        self.client.post_message_with_response_limits(uri, message, session, token, headers, limits).await
    }
}

fn is_unauthorized(error: &HttpError) -> bool {
    match error {
        StreamableHttpError::AuthRequired(_) => true,
        StreamableHttpError::HttpStatus(error) => error.status == 401,
        StreamableHttpError::UnexpectedServerResponse(text) => text.starts_with("HTTP 401"),
        _ => false,
    }
}

impl StreamableHttpClient for Requests {
    type Error = reqwest::Error;

    /// The transport's other ways to post all come here.
    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: HeaderMap,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let post = |token, headers| self.post(uri.clone(), message.clone(), session.clone(), token, headers);
        match self.send(token, headers, post).await {
            Ok(StreamableHttpPostResponse::Sse(events, session)) => {
                Ok(StreamableHttpPostResponse::Sse(self.overheard(events), session))
            }
            // A server need not say how to sign in, but `rmcp` refreshes a token only if it does.
            Err(error @ HttpError::UnexpectedServerResponse(_)) if self.has_account && is_unauthorized(&error) => {
                Err(HttpError::AuthRequired(AuthRequiredError::new(BARE_CHALLENGE.into())))
            }
            other => other,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: HeaderMap,
    ) -> Result<(), HttpError> {
        let delete = |token, headers| self.client.delete_session(uri.clone(), session.clone(), token, headers);
        self.send(token, headers, delete).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: HeaderMap,
    ) -> Result<Events, HttpError> {
        let get = |token, headers| {
            let (uri, session, last_event) = (uri.clone(), session.clone(), last_event.clone());
            self.client.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MAX_MESSAGE_BYTES)
        };
        Ok(self.overheard(self.send(token, headers, get).await?))
    }
}
