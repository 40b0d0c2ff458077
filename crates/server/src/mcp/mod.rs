//! The agent as an MCP server: JSON-RPC messages in, and answers out, on either transport.
//!
//! The store holds all that a call needs, so a form may be answered at another server, or after a restart.

mod call;
mod form;
pub(crate) mod http;
mod in_flight;
mod result;
pub(crate) mod stdio;
pub(crate) mod tools;

use std::sync::Arc;

use axum::http::HeaderMap;
pub(crate) use in_flight::InFlight;
use keelwork_core::{Cancellation, Error, Result};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{Caller, app::App};

/// The revision with no handshake, in which each request says what its client can do.
const STATELESS: &str = "2026-07-28";
/// Every revision that is spoken, newest first.
const VERSIONS: [&str; 5] = [STATELESS, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const HEADER_MISMATCH: i32 = -32020;
const UNSUPPORTED_VERSION: i32 = -32022;

/// Who sent a message, and what they can do.
#[derive(Clone)]
struct Client {
    app: Arc<App>,
    caller: Caller,
    headers: HeaderMap,
    /// Tells its requests' ids from another client's.
    connection: String,
    /// Whether it said in its handshake that it can show a form.
    has_forms: bool,
    /// Fires when it can send no more, although it may still read.
    has_left: Cancellation,
}

enum Response {
    /// The message was a notification or an answer.
    None,
    One(Value),
    /// A call's forms, and then its result.
    Many(mpsc::Receiver<Value>),
}

impl Client {
    async fn receive(mut self, mut message: Value) -> Result<Response> {
        let params = message.get_mut("params").map(Value::take).unwrap_or_default();
        let id = message["id"].clone();
        let method = match (message["method"].as_str(), &id) {
            (Some("notifications/cancelled"), Value::Null) => {
                self.app.mcp_calls.cancel(&self, &params["requestId"]);
                return Ok(Response::None);
            }
            (Some(_), Value::Null) => return Ok(Response::None),
            (Some(method), Value::String(_) | Value::Number(_)) => method,
            (None, Value::String(form)) => {
                return self.take_form(form, &message["result"]).await.map(|()| Response::None);
            }
            _ => return Ok(Response::One(refusal(&id, INVALID_REQUEST, "this is not a JSON-RPC request"))),
        };
        let is_stateless = match params["_meta"][VERSION_KEY].as_str() {
            Some(version) if !VERSIONS.contains(&version) => return Ok(Response::One(unsupported(&id, version))),
            version => version == Some(STATELESS),
        };
        if is_stateless {
            self.has_forms = has_forms(&params["_meta"][CAPABILITIES_KEY]);
        }
        let mut result = match method {
            "initialize" => handshake(&params),
            "server/discover" => {
                json!({ "supportedVersions": VERSIONS, "capabilities": { "tools": {} }, "_meta": { SERVER_KEY: ourselves() } })
            }
            "ping" => json!({}),
            "tools/list" => json!({ "tools": tools::list(&self.app, &self.caller) }),
            "tools/call" => return Ok(call::begin(self, id, params, is_stateless)),
            _ => {
                return Ok(Response::One(refusal(
                    &id,
                    METHOD_NOT_FOUND,
                    "this method is not supported; this server offers only tools",
                )));
            }
        };
        if is_stateless {
            result["resultType"] = "complete".into();
            result["ttlMs"] = 0.into();
            result["cacheScope"] = "private".into();
        }
        Ok(Response::One(answer(&id, result)))
    }
}

fn handshake(params: &Value) -> Value {
    let asked = VERSIONS[1..].iter().find(|version| params["protocolVersion"] == **version);
    json!({ "protocolVersion": asked.unwrap_or(&VERSIONS[1]), "capabilities": { "tools": {} }, "serverInfo": ourselves() })
}

fn ourselves() -> Value {
    json!({ "name": "keelwork", "version": env!("CARGO_PKG_VERSION") })
}

/// A client that names no mode of elicitation means forms.
fn has_forms(capabilities: &Value) -> bool {
    capabilities["elicitation"].as_object().is_some_and(|modes| modes.is_empty() || modes.contains_key("form"))
}

fn answer(id: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "result": result })
}

fn refusal(id: &Value, code: i32, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

fn unsupported(id: &Value, version: &str) -> Value {
    let mut refusal = refusal(id, UNSUPPORTED_VERSION, "this server does not support that version of MCP");
    refusal["error"]["data"] = json!({ "requested": version, "supported": VERSIONS });
    refusal
}

fn describe(error: &Error) -> String {
    format!("{} [{}]", error.message(), error.code())
}
