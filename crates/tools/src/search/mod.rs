//! Finding the tools of sources by search, when they are too many to send with each request.
//!
//! Search only decides what the model is shown. Whether a call may run is the gate's affair, found or not.

mod rank;

use std::collections::{BTreeMap, BTreeSet};

use keelwork_core::event::{Custom, EventBody};
use keelwork_core::message::{ToolResult, ToolStatus};
use keelwork_core::tool::{OfferedTo, Tool, ToolDefinition, ToolError, ToolOutput};
use keelwork_core::{Result, Role, state::SessionState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gate::TurnGate;

const SEARCH_TOOL: &str = "search_tools";
const FOUND_EVENT: &str = "tools.found";
/// The most tools that one search finds.
const MAX_RESULTS: usize = 8;
/// The most found tools that are offered. Those that were found longest ago give way.
const MAX_KEPT: usize = 48;
/// The most sources that the search tool's description names.
const MAX_NAMED_SOURCES: usize = 50;

/// `tools.found`
#[derive(Serialize, Deserialize)]
struct Found {
    tools: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// A few words for what you need to do, such as "create issue", or a tool's name.
    query: String,
}

/// The tool that searches `tools`.
pub(crate) fn tool(tools: Vec<ToolDefinition>) -> Tool {
    let mut sources = BTreeMap::<_, usize>::new();
    for (source, _) in tools.iter().filter_map(|tool| tool.name().split_once("__")) {
        *sources.entry(source).or_default() += 1;
    }
    let named: Vec<_> =
        sources.iter().take(MAX_NAMED_SOURCES).map(|(name, count)| format!("{name} ({count})")).collect();
    let origin = if named.is_empty() { String::new() } else { format!(", from {}", named.join(", ")) };
    let description = format!(
        "Find more tools. There are {} that you are not shown{origin}. Search before you say that you cannot do \
         something. You can call what you find in your next reply.",
        tools.len()
    );
    let search = Tool::new(SEARCH_TOOL, description, move |args: Query, _| {
        let output = search(&args.query, &tools);
        async move { output }
    });
    search.read_only().least_role(Role::Guest).offered_to(OfferedTo::All)
}

/// The result holds only names. A source's descriptions reach the model as definitions, as they do without search.
fn search(query: &str, tools: &[ToolDefinition]) -> Result<ToolOutput, ToolError> {
    let fitting = rank::rank(query, &tools.iter().collect::<Vec<_>>());
    let found = Found { tools: fitting.iter().take(MAX_RESULTS).map(|tool| tool.name().to_owned()).collect() };
    let text = match fitting.len() {
        0 => return Ok(ToolOutput::new("No tool has any of these words. Try others.")),
        count if count > MAX_RESULTS => format!("You can now call the best of {count} matches"),
        _ => "You can now call".to_owned(),
    };
    Ok(ToolOutput::new(format!("{text}: {}", found.tools.join(", "))).with_details(serde_json::to_value(found)?))
}

/// The names of the tools that the session has found and keeps, in the order of their first finding.
fn kept(state: &SessionState) -> Vec<String> {
    let events = state.plugin_events().iter().filter(|event| event.kind() == FOUND_EVENT);
    let mut names: Vec<_> = events.filter_map(|event| event.data::<Found>().ok()).flat_map(|it| it.tools).collect();
    let mut latest = BTreeSet::new();
    for name in names.iter().rev() {
        if latest.len() < MAX_KEPT {
            latest.insert(name.clone());
        }
    }
    names.retain(|name| latest.remove(name));
    names
}

impl TurnGate<'_> {
    /// What to show of the `permitted` tools. If they hold too many of sources', only the found ones stay, at the end.
    pub(crate) fn narrow_to_found<'a>(&self, mut permitted: Vec<&'a Tool>) -> Vec<&'a Tool> {
        let Some(search) = permitted.iter().position(|tool| self.is_search(tool.definition().name())) else {
            return permitted;
        };
        let is_searchable = |tool: &Tool| self.catalog.is_searchable(tool.definition().name());
        if permitted.iter().filter(|tool| is_searchable(tool)).count() <= self.gate.options.search_above {
            permitted.remove(search);
            return permitted;
        }
        let searchable: BTreeMap<_, _> =
            permitted.extract_if(.., |tool| is_searchable(tool)).map(|tool| (tool.definition().name(), tool)).collect();
        permitted.extend(self.turn.with_state(kept).iter().filter_map(|name| searchable.get(name.as_str())));
        permitted
    }

    /// The record to store with `result`, if it is that of a search which found something.
    pub(crate) fn finding_by(&self, result: &ToolResult) -> Result<Option<EventBody>> {
        let details =
            result.details.as_deref().filter(|_| self.is_search(&result.tool) && result.status == ToolStatus::Ok);
        let found = details.and_then(|details| Found::deserialize(details).ok());
        found.map(|found| Custom::new(FOUND_EVENT, &found).map(EventBody::from)).transpose()
    }

    fn is_search(&self, name: &str) -> bool {
        self.catalog.has_search && name == SEARCH_TOOL
    }
}
