//! MCP's streamable HTTP transport.

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::{Json, response::IntoResponse};
use futures_util::stream::{self, StreamExt};
use keelwork_core::{Cancellation, Unique};
use serde_json::Value;

use super::{Client, HEADER_MISMATCH, INVALID_REQUEST, Response, UNSUPPORTED_VERSION, VERSION_KEY, has_forms, refusal};
use crate::extract::{Body, State, Who};
use crate::failure::Reply;
use crate::outlet::{Message, Outlet};

const CONNECTION: &str = "mcp-session-id";
/// A connection's id begins with this if its client can show forms. So no server has to remember the handshake.
const WITH_FORMS: &str = "forms-";

pub(crate) async fn post(app: State, Who(caller): Who, headers: HeaderMap, Body(message): Body<Value>) -> Reply {
    if let Some(name) = mismatch(&headers, &message) {
        return Ok(single(refusal(
            &message["id"],
            HEADER_MISMATCH,
            &format!("the header `{name}` differs from the body"),
        )));
    }
    let is_handshake = message["method"] == "initialize";
    let connection = match headers.get(CONNECTION).and_then(|id| id.to_str().ok()) {
        Some(id) if !is_handshake => id.to_owned(),
        _ if has_forms(&message["params"]["capabilities"]) => format!("{WITH_FORMS}{}", Unique::random()),
        _ => Unique::random().to_string(),
    };
    let told = HeaderValue::from_str(&connection).ok().filter(|_| is_handshake);
    let client = Client {
        has_left: Cancellation::new(),
        app: app.0.clone(),
        caller,
        headers,
        has_forms: connection.starts_with(WITH_FORMS),
        connection,
    };
    let mut response = match client.receive(message).await? {
        Response::None => StatusCode::ACCEPTED.into_response(),
        Response::One(answer) => single(answer),
        Response::Many(mut messages) => {
            let messages = stream::poll_fn(move |cx| messages.poll_recv(cx));
            Outlet::new(&app, messages.map(|message| Message::new(None, &message)).boxed()).into_sse()
        }
    };
    if let Some(connection) = told {
        response.headers_mut().insert(CONNECTION, connection);
        response.headers_mut().insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(CONNECTION));
    }
    Ok(response)
}

fn single(answer: Value) -> axum::response::Response {
    let is_bad =
        [INVALID_REQUEST, HEADER_MISMATCH, UNSUPPORTED_VERSION].iter().any(|code| answer["error"]["code"] == *code);
    (if is_bad { StatusCode::BAD_REQUEST } else { StatusCode::OK }, Json(answer)).into_response()
}

/// A gateway may route or authorize by these headers, so they must say what the body does.
fn mismatch(headers: &HeaderMap, message: &Value) -> Option<&'static str> {
    let params = &message["params"];
    let repeated = [
        ("mcp-method", &message["method"]),
        ("mcp-name", &params["name"]),
        ("mcp-protocol-version", &params["_meta"][VERSION_KEY]),
    ];
    let differs =
        |name: &str, value: &Value| headers.get(name).zip(value.as_str()).is_some_and(|(sent, value)| sent != value);
    repeated.into_iter().find(|(name, value)| differs(name, value)).map(|(name, _)| name)
}
