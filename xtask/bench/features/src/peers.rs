//! What the agent talks to on loopback: the model, an MCP server and the receiver of webhooks.
//!
//! They share one thread, so that their CPU time can be taken off this process's.

use std::collections::HashSet;
use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{thread, time::Duration};

use hyper::{Response, StatusCode};
use serde_json::{Value, json};
use tokio::{runtime, sync::watch};

use crate::listen::{self, response};
use crate::{Result, cpu, script};

#[derive(Clone)]
pub(crate) struct Peers {
    pub(crate) model_url: String,
    pub(crate) mcp_url: String,
    pub(crate) webhook_url: String,
    /// How many tools the MCP server lists.
    pub(crate) mcp_tools: Arc<AtomicUsize>,
    /// The sessions that webhooks have named.
    pub(crate) notified: watch::Sender<HashSet<String>>,
    runtime: runtime::Handle,
}

impl Peers {
    pub(crate) fn start() -> Result<Self> {
        let (send, receive) = std::sync::mpsc::channel();
        thread::spawn(move || -> Result {
            runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                _ = send.send(Self::listen().await);
                pending().await
            })
        });
        receive.recv()?
    }

    async fn listen() -> Result<Self> {
        let mcp_tools = Arc::new(AtomicUsize::new(0));
        let notified = watch::Sender::new(HashSet::new());
        let tools = mcp_tools.clone();
        let sessions = notified.clone();
        Ok(Self {
            model_url: listen::start(|request| ready(answer_as_model(&request))).await?,
            mcp_url: listen::start(move |request| ready(answer_mcp(&request, tools.load(Ordering::SeqCst)))).await?,
            webhook_url: listen::start(move |notice| ready(receive_notice(&notice, &sessions))).await?,
            mcp_tools,
            notified,
            runtime: runtime::Handle::current(),
        })
    }

    pub(crate) async fn cpu_time(&self) -> Result<Duration> {
        self.runtime.spawn(async { cpu::of_this_thread() }).await?
    }
}

fn answer_as_model(request: &Value) -> Result<Response<String>> {
    match script::answer(request) {
        Ok(events) => response(StatusCode::OK, "text/event-stream", events),
        Err(fault) => {
            let body = json!({"error": {"message": fault.to_string()}});
            response(StatusCode::BAD_REQUEST, "application/json", body.to_string())
        }
    }
}

fn answer_mcp(request: &Value, tools: usize) -> Result<Response<String>> {
    let result = match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return response(StatusCode::ACCEPTED, "text/plain", String::new()),
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "records", "version": "1"},
        }),
        "ping" => json!({}),
        "tools/list" => json!({"tools": (0..tools).map(describe_tool).collect::<Vec<_>>()}),
        "tools/call" => json!({"content": [{"type": "text", "text": format!("ran {}", request["params"]["name"])}]}),
        method => return Err(format!("the MCP server has no method {method}").into()),
    };
    let reply = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
    response(StatusCode::OK, "application/json", reply.to_string())
}

fn describe_tool(number: usize) -> Value {
    json!({
        "name": format!("find_{number}"),
        "description": format!("Finds the records of the register shelf{number}x that match a filter, newest first."),
        "inputSchema": {
            "type": "object",
            "properties": {
                "filter": {"type": "string", "description": format!("Words to look for in register {number}")},
                "limit": {"type": "integer", "minimum": 1, "description": "The most records to return"},
            },
            "required": ["filter"],
        },
    })
}

fn receive_notice(notice: &Value, sessions: &watch::Sender<HashSet<String>>) -> Result<Response<String>> {
    let session = notice["data"]["session"].as_str().ok_or("the notice names no session")?;
    sessions.send_modify(|sessions| _ = sessions.insert(session.to_owned()));
    response(StatusCode::OK, "text/plain", String::new())
}
