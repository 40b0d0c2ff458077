//! A server's list as the agent's tools.

pub(crate) mod alias;
mod call;
pub(crate) mod content;
mod form;
mod parked;
mod request;
mod resources;
mod schema;
mod sign_in;

use std::{collections::BTreeMap, sync::Arc};

use keelwork_core::tool::{Tool, ToolDefinition};
use keelwork_core::{Digest, json};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub(crate) use self::parked::ParkedCalls;
use self::resources::Method;
use crate::{Instructions, ListedTool, link::Link, wire::Listing};

const MAX_NAME_BYTES: usize = 256;
const MAX_DESCRIPTION_BYTES: usize = 4096;

/// One reading of a server's list.
#[derive(Default)]
pub(crate) struct Catalog {
    /// Every tool that is listed and not disabled, by the server's name for it.
    pub(crate) statuses: BTreeMap<String, ListedTool>,
    /// Those that are offered, in that order, so that a server which shuffles its list does not change the prompt.
    pub(crate) tools: Vec<Tool>,
    pub(crate) instructions: Option<Instructions>,
    is_for_sign_in: bool,
}

impl Catalog {
    /// The catalog of `listing`, which is `earlier` itself if nothing has changed.
    pub(crate) fn of(link: &Arc<Link>, listing: Listing, earlier: Arc<Self>) -> Arc<Self> {
        let count = listing.tools.len();
        let mut listed = BTreeMap::new();
        for entry in listing.tools {
            if let Some(name) = entry["name"].as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())) {
                listed.entry(name.to_owned()).or_insert((Method::Call, entry));
            }
        }
        let unusable = count - listed.len();
        for (method, entry) in resources::entries().into_iter().filter(|_| listing.has_resources) {
            listed.entry(entry["name"].as_str().unwrap_or_default().to_owned()).or_insert((method, entry));
        }
        listed.retain(|name, _| link.server.selects(name));
        let mut statuses: BTreeMap<_, _> =
            listed.iter().map(|(name, (_, entry))| (name.clone(), status(link, name, entry))).collect();
        for status in statuses.values_mut().filter(|status| listing.task_only.contains(&status.name)) {
            status.withheld = Some("it runs only as an MCP task, and those are not supported".into());
        }
        let instructions = Instructions::of(link, listing.instructions);
        if statuses == earlier.statuses && !earlier.is_for_sign_in && instructions == earlier.instructions {
            return earlier;
        }
        if unusable > 0 {
            tracing::warn!(
                "the MCP server {:?} lists {unusable} tools with a missing, overlong or duplicate name; ignoring them",
                link.name
            );
        }
        let is_missed = |name: &String| link.server.pins.contains_key(name) || listing.task_only.contains(name);
        for status in statuses.values().filter(|status| is_missed(&status.name)) {
            if let Some(reason) = &status.withheld {
                tracing::warn!("the MCP tool `{}` is withheld: {reason}", status.alias);
            }
        }
        let offered = statuses.values().zip(listed.values()).filter(|(status, _)| status.withheld.is_none());
        let tools = offered.map(|(status, (method, entry))| tool(link, status, *method, entry)).collect();
        Arc::new(Self { tools, statuses, instructions, is_for_sign_in: false })
    }

    /// The catalog of a server that lists nothing until its user has signed in.
    pub(crate) fn for_sign_in(link: &Arc<Link>) -> Arc<Self> {
        Arc::new(Self { tools: vec![sign_in::tool(link)], is_for_sign_in: true, ..Self::default() })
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
    let withheld = link.pin_fault(name, hash);
    let description = link.clean(entry["description"].as_str().unwrap_or_default().into(), MAX_DESCRIPTION_BYTES);
    let destructive = entry["annotations"]["destructiveHint"] == true;
    ListedTool { name: name.into(), alias: alias::of_tool(&link.name, name), description, hash, destructive, withheld }
}

fn tool(link: &Arc<Link>, status: &ListedTool, method: Method, entry: &Value) -> Tool {
    let description = if status.description.trim().is_empty() { &status.alias } else { &status.description };
    let definition = ToolDefinition::new(&status.alias, description, schema::acceptable(&entry["inputSchema"]));
    // The link holds its tools.
    let target =
        Arc::new(call::Target { link: Arc::downgrade(link), name: status.name.clone(), hash: status.hash, method });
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
    let tool = if method == Method::Call { tool } else { tool.read_only() };
    if link.server.skill.is_some() { tool.in_skill(alias::of_skill(&link.name)) } else { tool }
}
