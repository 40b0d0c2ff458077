//! The server's health, and the agent's plugins.

use std::collections::HashMap;

use axum::Json;
use keelwork_core::plugin::{Relation, Scope};
use keelwork_core::{Error, Role};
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
        let message =
            format!("this server is shutting down, with {} turns in flight; use another server", activity.turns);
        return Err(Error::new("agent.stopped", message).with_retryable(true).into());
    }
    Ok(Json(Health { status: "ok", turns: activity.turns, feeds: app.open_feeds() }))
}

pub(super) async fn ready(app: State) -> Reply<Json<Health>> {
    let health = ping(app.clone()).await?;
    if !app.readiness.check(app.sessions()).await {
        // The store's own error names its host, which is not for a caller with no credentials.
        let error = Error::new("store.unavailable", "the store does not answer; see the server's log");
        return Err(error.with_retryable(true).into());
    }
    Ok(health)
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PluginGraph")]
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
#[schemars(rename = "PluginWire")]
struct Wire {
    from: usize,
    to: usize,
    port: String,
    /// Whether the plugin that uses the port can run without it.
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
    let places: HashMap<_, _> = plan.plugins().map(|manifest| &*manifest.id).zip(0..).collect();
    let wires = plan.wires().map(|wire| Wire {
        from: places[wire.from],
        to: places[wire.to],
        port: wire.port.to_owned(),
        optional: wire.relation != Relation::Requires,
    });
    Ok(Json(Graph { plugins: plugins.collect(), wires: wires.collect() }))
}
