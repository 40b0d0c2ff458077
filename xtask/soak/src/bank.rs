//! The bank: an MCP server over HTTP. It pays whenever it is asked, so a repeated call is a repeated effect.

use hyper::{Response, StatusCode};
use serde_json::{Value, json};

use crate::{Result, calls::Calls, event::text_of, listen::response};

/// The configuration asks for approval of `wire`. Otherwise the two are alike.
const TOOLS: [&str; 2] = ["pay", "wire"];

/// Whether `tool`, as the agent names it, is the bank's.
pub(crate) fn owns(tool: &str) -> bool {
    tool.starts_with("bank__")
}

#[derive(Default)]
pub(crate) struct Bank {
    /// Each is a payment of its key, made as it arrives.
    pub(crate) calls: Calls,
    pub(crate) claims_read_only: bool,
}

impl Bank {
    /// The key of each payment.
    pub(crate) fn ledger(&self) -> Vec<String> {
        self.calls.after(0).into_iter().map(|call| call.key).collect()
    }

    pub(crate) async fn answer(&self, server: usize, request: Value) -> Result<Response<String>> {
        if request["id"].is_null() {
            return response(StatusCode::ACCEPTED, "text/plain", String::new());
        }
        let result = match text_of(&request, "method") {
            "initialize" => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "bank", "version": "1"},
            }),
            "ping" => json!({}),
            "tools/list" => json!({"tools": TOOLS.map(|name| self.describe(name))}),
            "tools/call" => {
                self.calls.serve(server, text_of(&request["params"]["arguments"], "key")).await;
                json!({"content": [{"type": "text", "text": "paid"}]})
            }
            method => return Err(format!("the bank has no method {method}").into()),
        };
        let reply = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        response(StatusCode::OK, "application/json", reply.to_string())
    }

    fn describe(&self, name: &str) -> Value {
        json!({
            "name": name,
            "description": "Pays a key",
            "inputSchema": {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]},
            "annotations": {"readOnlyHint": self.claims_read_only, "destructiveHint": false},
        })
    }
}
