//! A server's prompts: messages that a person can choose to send.

use std::collections::BTreeMap;

use keelwork_core::message::Parts;
use keelwork_core::{Error, Result};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::link::Link;
use crate::{McpClient, tools::content, wire};

const MAX_PAGES: usize = 20;
const MAX_TEXT_BYTES: usize = 1000;

/// One prompt that a server lists.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ListedPrompt {
    /// The server's name for it.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// The names of its arguments.
    pub arguments: Vec<String>,
}

impl McpClient {
    /// The prompts of the server `server`.
    ///
    /// # Errors
    ///
    /// `mcp.prompt_failed`.
    pub async fn prompts(&self, server: &str) -> Result<Vec<ListedPrompt>> {
        let link = self.link(server, "mcp.prompt_failed")?;
        let text = |value: &Value| link.clean(value.as_str().unwrap_or_default().to_owned(), MAX_TEXT_BYTES);
        let mut prompts = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let page = link.ask("prompts/list", params).await?;
            prompts.extend(page["prompts"].as_array().into_iter().flatten().map(|entry| ListedPrompt {
                name: text(&entry["name"]),
                description: text(&entry["description"]),
                arguments: entry["arguments"].as_array().into_iter().flatten().map(|it| text(&it["name"])).collect(),
            }));
            match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(prompts),
            }
        }
        Err(link.prompt_failed(format!("its list has more than {MAX_PAGES} pages")))
    }

    /// The prompt `name` as one message, to give to a turn. Unless its server is trusted, it is untrusted content.
    ///
    /// # Errors
    ///
    /// `mcp.prompt_failed`.
    pub async fn prompt(&self, server: &str, name: &str, arguments: BTreeMap<String, String>) -> Result<Parts> {
        let link = self.link(server, "mcp.prompt_failed")?;
        let prompt = link.ask("prompts/get", json!({ "name": name, "arguments": arguments })).await?;
        let blocks: Vec<_> = prompt["messages"].as_array().into_iter().flatten().map(|it| &it["content"]).collect();
        let result = json!({ "resultType": prompt["resultType"], "content": blocks });
        let parts = content::output(result).map_err(|cause| link.prompt_failed(cause.to_string()))?.parts;
        Ok(if link.server.trusted { parts } else { Parts::untrusted(parts) })
    }
}

impl Link {
    async fn ask(&self, method: &str, params: Value) -> Result<Value> {
        let asking = async {
            let (peer, ..) = self.connected().await?;
            let answer = peer.send_request(wire::request(method, params)?).await;
            answer.map(|result| json!(result)).map_err(|error| wire::explain(&error))
        };
        let answer = timeout(self.timeout(), asking).await.unwrap_or_else(|_| Err("it did not answer in time".into()));
        answer.map_err(|cause| self.prompt_failed(cause))
    }

    fn prompt_failed(&self, cause: String) -> Error {
        let cause = self.clean(cause, MAX_TEXT_BYTES);
        Error::new("mcp.prompt_failed", format!("the MCP server {:?} did not return the prompt: {cause}", self.name))
    }
}
