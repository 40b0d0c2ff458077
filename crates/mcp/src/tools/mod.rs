//! A server's list as the agent's tools.

pub(crate) mod alias;
mod call;
mod content;
mod schema;

use std::{collections::BTreeMap, sync::Arc};

use keelwork_core::tool::{Tool, ToolDefinition};
use keelwork_core::{Digest, json};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{ListedTool, link::Link};

const MAX_NAME_BYTES: usize = 256;
const MAX_DESCRIPTION_BYTES: usize = 4096;

/// One reading of a server's list.
#[derive(Default)]
pub(crate) struct Catalog {
    /// Every tool that is listed and not disabled, by the server's name for it.
    pub(crate) statuses: BTreeMap<String, ListedTool>,
    /// Those that are offered, in that order, so that a server which shuffles its list does not change the prompt.
    pub(crate) tools: Vec<Tool>,
}

impl Catalog {
    /// The catalog of `entries`, which is `earlier` itself if nothing has changed.
    pub(crate) fn of(link: &Arc<Link>, entries: Vec<Value>, earlier: Arc<Self>) -> Arc<Self> {
        let count = entries.len();
        let mut listed = BTreeMap::new();
        for entry in entries {
            if let Some(name) = entry["name"].as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())) {
                listed.entry(name.to_owned()).or_insert(entry);
            }
        }
        let unusable = count - listed.len();
        listed.retain(|name, _| link.server.selects(name));
        let statuses: BTreeMap<_, _> =
            listed.iter().map(|(name, entry)| (name.clone(), status(link, name, entry))).collect();
        if statuses == earlier.statuses {
            return earlier;
        }
        if unusable > 0 {
            tracing::warn!(
                "the MCP server {:?} lists {unusable} tools with a missing, long or repeated name",
                link.name
            );
        }
        for status in statuses.values().filter(|status| link.server.pins.contains_key(&status.name)) {
            if let Some(reason) = &status.withheld {
                tracing::warn!("the MCP tool `{}` is withheld: {reason}", status.alias);
            }
        }
        let offered = statuses.values().zip(listed.values()).filter(|(status, _)| status.withheld.is_none());
        Arc::new(Self { tools: offered.map(|(status, entry)| tool(link, status, entry)).collect(), statuses })
    }
}

fn is_read_only(entry: &Value) -> bool {
    entry["annotations"]["readOnlyHint"] == true
}

/// The hash covers all of a definition that the model or the gate acts on, and nothing else.
fn hash(entry: &Value) -> Digest {
    json::digest(json!({
        "name": entry["name"],
        "description": entry["description"],
        "inputSchema": entry["inputSchema"],
        "readOnlyHint": is_read_only(entry),
    }))
}

fn status(link: &Link, name: &str, entry: &Value) -> ListedTool {
    let hash = hash(entry);
    let pins = &link.server.pins;
    let withheld = match pins.get(name) {
        _ if entry["execution"]["taskSupport"] == "required" => {
            Some("it runs only as an MCP task, which is not supported".to_owned())
        }
        Some(pin) if pin.parse().ok() == Some(hash) => None,
        Some(_) => Some(format!("its definition does not match its pin; once you have read it, pin {hash}")),
        // A new tool could carry the words that a pinned one may not.
        None => (!pins.is_empty()).then(|| "it has no pin, and other tools of its server have".to_owned()),
    };
    let description = link.clean(entry["description"].as_str().unwrap_or_default().into(), MAX_DESCRIPTION_BYTES);
    let destructive = entry["annotations"]["destructiveHint"] == true;
    ListedTool { name: name.into(), alias: alias::of_tool(&link.name, name), description, hash, destructive, withheld }
}

fn tool(link: &Arc<Link>, status: &ListedTool, entry: &Value) -> Tool {
    let description = if status.description.trim().is_empty() { &status.alias } else { &status.description };
    let definition = ToolDefinition::new(&status.alias, description, schema::acceptable(&entry["inputSchema"]));
    // The link holds its tools.
    let target = Arc::new(call::Target { link: Arc::downgrade(link), name: status.name.clone(), hash: status.hash });
    let run = move |arguments, context| target.clone().call(arguments, context);
    let tool = Tool::from_definition(definition, run).timeout(link.timeout()).sends_data();
    let tool = match link.server.trusted {
        true if is_read_only(entry) => tool.read_only(),
        true => tool,
        // A hint that only adds a question is safe to believe.
        false if status.destructive => {
            tool.untrusted().needs_approval_if(|_: IgnoredAny| Some("its server says that it is destructive".into()))
        }
        false => tool.untrusted(),
    };
    if link.server.skill.is_some() { tool.in_skill(alias::of_skill(&link.name)) } else { tool }
}
