//! A long conversation through the protocols of other programs.

use std::time::Duration;

use serde_json::{Value, json};

use super::chats::user_messages;
use crate::command::{self, Piped};
use crate::site::{Client, Site, unsupported};
use crate::turn::{joined, of_type};
use crate::{Result, require_eq, script::Script, seed::SESSION};

const REPLY: &str = "Hello again";

fn prompt() -> String {
    Script::saying(REPLY).prompt()
}

pub(super) async fn mcp(site: &Site) -> Result<Duration> {
    let arguments = json!({"message": prompt(), "session": SESSION});
    let call = rpc("tools/call", json!({"name": "agent", "arguments": arguments}));
    let (response, time) = match &site.client {
        Client::Http(server) => site.timed(async { Ok(server.stream("/mcp", call).await?.pop()) }).await?,
        Client::Command => site.timed(async { call_on_stdio(site, &call).await.map(Some) }).await?,
        Client::Library(_) => return unsupported(),
    };
    let response = response.ok_or("the call got no response")?;
    require_continued(site, response["result"]["content"][0]["text"].as_str().unwrap_or_default()).await?;
    Ok(time)
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
}

async fn call_on_stdio(site: &Site, call: &Value) -> Result<Value> {
    let mut server = Piped::spawn(command::isolated(&site.keelwork.0, &site.home).args(["mcp", "serve"]))?;
    let client = json!({"name": "bench", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    server.send(&rpc("initialize", hello)).await?;
    server.receive().await?;
    server.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
    server.send(call).await?;
    let response = server.receive().await?;
    server.finish().await?;
    Ok(response)
}

pub(super) async fn use_chat(site: &Site) -> Result<Duration> {
    let Client::Http(server) = &site.client else { return unsupported() };
    let load_and_send = async {
        loaded_messages(site, &server.get(&format!("/chat/{SESSION}")).await?)?;
        let message = json!({"id": "new", "role": "user", "parts": [{"type": "text", "text": prompt()}]});
        server.stream("/chat", json!({"id": SESSION, "messages": [message]})).await
    };
    let (events, time) = site.timed(load_and_send).await?;
    require_continued(site, &joined(&events, "text-delta", "delta")).await?;
    Ok(time)
}

/// It sends the whole thread back with the new message, as AG-UI's client does.
pub(super) async fn ag_ui(site: &Site) -> Result<Duration> {
    let Client::Http(server) = &site.client else { return unsupported() };
    let load_and_send = async {
        let loaded = server.stream("/agui", json!({"threadId": SESSION, "runId": "load", "messages": []})).await?;
        let snapshot = of_type(&loaded, "MESSAGES_SNAPSHOT").next().ok_or("the thread was not sent")?;
        let mut messages = loaded_messages(site, snapshot)?;
        messages.push(json!({"id": "new", "role": "user", "content": prompt()}));
        let state = of_type(&loaded, "STATE_SNAPSHOT").last().map(|event| &event["snapshot"]);
        server
            .stream("/agui", json!({"threadId": SESSION, "runId": "send", "messages": messages, "state": state}))
            .await
    };
    let (events, time) = site.timed(load_and_send).await?;
    require_continued(site, &joined(&events, "TEXT_MESSAGE_CONTENT", "delta")).await?;
    Ok(time)
}

/// The messages of a loaded conversation, which must hold every turn.
fn loaded_messages(site: &Site, loaded: &Value) -> Result<Vec<Value>> {
    let messages = loaded["messages"].as_array().ok_or("no messages were loaded")?;
    require_eq("the loaded turns", messages.iter().filter(|message| message["role"] == "user").count(), site.size)?;
    Ok(messages.clone())
}

async fn require_continued(site: &Site, reply: &str) -> Result {
    require_eq("the reply", reply, REPLY)?;
    require_eq("the session's messages", user_messages(site, SESSION).await?, site.size + 1)
}
