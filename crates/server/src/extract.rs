//! Reading requests, with every refusal in the API's own form.

use std::sync::Arc;

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::{Extensions, HeaderMap, header, request::Parts};
use futures_util::StreamExt;
use keelwork_core::{Bytes, Error, Key, Owner, Result, Role};
use serde::de::DeserializeOwned;

use crate::failure::{HttpError, Reply};
use crate::{ActionKind, Caller};
use crate::{app::App, slots::Slot};

pub(crate) type State = extract::State<Arc<App>>;

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new("request.invalid", message)
}

pub(crate) fn unauthenticated() -> Error {
    Error::new("auth.required", "the credentials are missing, wrong or no longer valid; send `Authorization: Bearer`")
}

/// What a route's path alone says that a request asks to do. The router puts it in the request's extensions.
#[derive(Clone, Copy)]
pub(crate) struct RouteAction {
    pub(crate) kind: ActionKind,
    pub(crate) is_in_session: bool,
}

/// The caller, authenticated and allowed the route's action. It comes first among a handler's arguments, so that no
/// stranger's body is read.
pub(crate) struct Who(pub(crate) Caller);

impl Who {
    pub(crate) async fn sent(request: &mut Parts, app: &App) -> Result<Caller> {
        let unchecked = Unchecked::sent(request, app).await?;
        let action = *request.extensions.get::<RouteAction>().expect("a route that takes `Who` names its action");
        let session = if action.is_in_session { Some(path::<InSession>(request).await?.id) } else { None };
        unchecked.permitted(app, action.kind, session.as_deref()).await
    }
}

impl FromRequestParts<Arc<App>> for Who {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        Ok(Self(Self::sent(request, app).await?))
    }
}

/// The owner whose share a request's turn and body count against. Authentication puts it in the request's extensions.
#[derive(Clone)]
struct Sender(Owner);

impl Sender {
    fn of(extensions: &Extensions) -> Result<&Owner> {
        extensions.get::<Self>().map(|sender| &sender.0).ok_or_else(unauthenticated)
    }
}

/// The authenticated caller of a route whose action is in the body. The only way to the [`Caller`] is to name that
/// action, so no handler can forget the host's hook.
pub(crate) struct Unchecked(Caller);

impl Unchecked {
    async fn sent(request: &mut Parts, app: &App) -> Result<Self> {
        let caller = app.auth.authenticate(request).await?.ok_or_else(unauthenticated)?;
        request.extensions.insert(Sender(caller.owner.clone()));
        Ok(Self(caller))
    }

    pub(crate) async fn permitted(self, app: &App, kind: ActionKind, session: Option<&str>) -> Result<Caller> {
        app.permit(&self.0, kind, session).await.map(|()| self.0)
    }
}

impl FromRequestParts<Arc<App>> for Unchecked {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        Ok(Self::sent(request, app).await?)
    }
}

pub(crate) fn require(caller: &Caller, role: Role, action: &str) -> Result<()> {
    if caller.principal.role < role {
        return Err(Error::new(
            "auth.forbidden",
            format!("your role may not {action}; ask someone whose role is {role} or higher"),
        ));
    }
    Ok(())
}

/// A slot for the request's turn. It is taken before the body is read, so that a full server reads none.
pub(crate) struct TurnSlot(pub(crate) Slot);

impl FromRequestParts<Arc<App>> for TurnSlot {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        Ok(Self(app.slot_for_turn(Sender::of(&request.extensions)?)?))
    }
}

/// The path's parameters. They are read by name, so a host may nest the router under parameters of its own.
pub(crate) struct Path<T>(pub(crate) T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Reply<Self> {
        Ok(Self(path(request).await?))
    }
}

async fn path<T: DeserializeOwned + Send>(request: &mut Parts) -> Result<T> {
    let path = extract::Path::from_request_parts(request, &()).await;
    Ok(path.map_err(|cause| invalid(cause.body_text()))?.0)
}

#[derive(serde::Deserialize)]
pub(crate) struct InSession {
    pub(crate) id: String,
}

pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Reply<Self> {
        Ok(Self(extract::Query::try_from_uri(&request.uri).map_err(|cause| invalid(cause.body_text()))?.0))
    }
}

/// A JSON object. No body is `{}`.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Body<T> {
    type Rejection = HttpError;

    async fn from_request(request: Request, app: &Arc<App>) -> Reply<Self> {
        let late =
            |_| Error::new("request.timeout", "the body took too long to arrive; try again").with_retryable(true);
        let bytes = tokio::time::timeout(app.limits.stall, read(request, app)).await.map_err(late)??;
        Ok(Self(parse(&bytes)?))
    }
}

/// Only an object is taken: serde would read an array too, and make the order of a struct's fields part of the API.
pub(crate) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let text = match body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body).trim_ascii() {
        [] => b"{}",
        text @ [b'{', ..] => text,
        _ => return Err(invalid("the body is not a JSON object; see /openapi.json")),
    };
    serde_json::from_slice(text)
        .map_err(|cause| invalid(format!("the request body is invalid: {cause}; see /openapi.json")))
}

async fn read(request: Request, app: &App) -> Result<Bytes> {
    let limit = app.limits.body_bytes;
    let too_large =
        || Error::new("request.too_large", format!("the body is over the limit of {limit} bytes; send less"));
    if axum::body::HttpBody::size_hint(request.body()).lower() > limit as u64 {
        return Err(too_large());
    }
    let no_room = |_| {
        Error::new("server.too_many_uploads", "the server is receiving too many uploads at once; try again")
            .with_retryable(true)
    };
    let mut room = app.room_for_upload(Sender::of(request.extensions())?);
    let mut chunks = request.into_body().into_data_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|cause| invalid(format!("the body was cut off: {cause}; send it again")))?;
        if bytes.len() + chunk.len() > limit {
            return Err(too_large());
        }
        room.add(chunk.len()).map_err(no_room)?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

pub(crate) fn wants_stream(headers: &HeaderMap) -> bool {
    let mut types = headers.get_all(header::ACCEPT).iter().flat_map(|accept| accept.to_str().unwrap_or("").split(','));
    types.any(|one| one.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case("text/event-stream")))
}

/// A request with more than one names no trace.
pub(crate) fn traceparent(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all("traceparent").iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

pub(crate) fn idempotency_key(headers: &HeaderMap) -> Result<Option<Key>> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    Key::new(str::from_utf8(key.as_bytes()).map_err(|_| invalid("`Idempotency-Key` is not UTF-8"))?).map(Some)
}
