//! The server's health, and the agent's plugins.

use std::collections::HashMap;

use axum::Json;
use keelwork_core::{Error, Role, plugin::Scope};
use schemars::JsonSchema;
use serde::Serialize;

use crate::extract::{State, Who, require};
use crate::failure::Reply;

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`.
    status: &'static str,
    /// The turns that this process runs or waits for.
    turns: usize,
    /// The open feeds.
    feeds: usize,
}

pub(super) async fn ping(app: State) -> Reply<Json<Health>> {
    let activity = app.agent.activity();
    if activity.stopping {
        let message = format!("this server is shutting down, with {} turns in flight; use another", activity.turns);
        return Err(Error::new("agent.stopped", message).with_retryable(true).into());
    }
    Ok(Json(Health { status: "ok", turns: activity.turns, feeds: app.open_feeds() }))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Graph {
    /// In the order of activation.
    plugins: Vec<Plugin>,
    wires: Vec<Wire>,
}

#[derive(Serialize, JsonSchema)]
struct Plugin {
    id: String,
    version: String,
    /// Whether it is activated afresh for each turn.
    per_turn: bool,
}

/// A port that one plugin takes from another. Both are given by their place in `plugins`.
#[derive(Serialize, JsonSchema)]
struct Wire {
    from: usize,
    to: usize,
    port: String,
    /// Whether the taker can do without it.
    optional: bool,
}

pub(super) async fn plugins(app: State, Who(caller): Who) -> Reply<Json<Graph>> {
    require(&caller, Role::Admin, "see the plugins")?;
    let plan = app.agent.plan();
    let plugins = plan.plugins().map(|manifest| Plugin {
        id: manifest.id.to_string(),
        version: manifest.version.to_string(),
        per_turn: manifest.scope == Scope::Turn,
    });
    Ok(Json(Graph { plugins: plugins.collect(), wires: wires(&plan.mermaid()) }))
}

/// Manifests do not say which provider a port was bound to. The flowchart does, and lists plugins in the same order.
fn wires(flowchart: &str) -> Vec<Wire> {
    let lines = || flowchart.lines().map(str::trim).filter(|line| line.starts_with('p'));
    let places: HashMap<_, _> = lines().filter_map(|line| Some(line.split_once('[')?.0)).zip(0..).collect();
    let wire = |line: &str| {
        let (from, rest) = line.split_once(' ')?;
        let (arrow, rest) = rest.split_once("|\"")?;
        let (port, to) = rest.split_once("\"| ")?;
        Some(Wire { from: *places.get(from)?, to: *places.get(to)?, port: unescape(port), optional: arrow != "-->" })
    };
    lines().filter_map(wire).collect()
}

/// Reads the flowchart's entities, such as `#95;`.
fn unescape(label: &str) -> String {
    let mut pieces = label.split('#');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for (code, rest) in pieces.filter_map(|piece| piece.split_once(';')) {
        text.extend(code.parse().ok().and_then(char::from_u32).into_iter().chain(rest.chars()));
    }
    text
}
