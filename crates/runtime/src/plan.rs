//! A graph that has passed every check.

use std::{fmt, sync::Arc};

use keelwork_core::Result;
use keelwork_core::plugin::{Manifest, Relation};
use serde_json::Value;

use crate::{Running, activate, entry::Entry, mermaid};

/// A valid graph, in order. Clones are cheap, and each [start](Self::start) activates the plugins afresh.
#[derive(Clone)]
pub struct Plan(Arc<Layout>);

/// A port that one plugin takes from another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wire<'a> {
    /// The id of the plugin that gives it.
    pub from: &'a str,
    /// The id of the plugin that takes it.
    pub to: &'a str,
    /// The port's name.
    pub port: &'a str,
    /// How it is taken: required, used or collected.
    pub relation: Relation,
}

/// The plugins and their wires. Everything else here refers to a plugin by its position in `nodes`.
pub(crate) struct Layout {
    pub(crate) nodes: Vec<Node>,
    /// The agent-scoped plugins, in the order of activation.
    pub(crate) agent: Vec<usize>,
    /// The turn-scoped plugins, in the order of activation.
    pub(crate) turn: Vec<usize>,
    /// What the host can get.
    pub(crate) exports: Vec<Link>,
}

pub(crate) struct Node {
    pub(crate) entry: Entry,
    pub(crate) options: Option<Value>,
    pub(crate) inputs: Vec<Link>,
}

/// A port as it comes from one plugin, and how it is taken.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) port: &'static str,
    pub(crate) source: usize,
    pub(crate) relation: Relation,
}

impl Layout {
    pub(crate) fn order(&self) -> impl Iterator<Item = usize> {
        self.agent.iter().chain(&self.turn).copied()
    }

    /// What the host can get from one scope.
    pub(crate) fn exports(&self, per_turn: bool) -> impl Iterator<Item = &Link> {
        self.exports.iter().filter(move |link| self.nodes[link.source].entry.per_turn() == per_turn)
    }
}

impl Plan {
    pub(crate) fn new(layout: Layout) -> Self {
        Self(Arc::new(layout))
    }

    /// The plugins in the order of activation, agent-scoped ones first. Each manifest has its instance's id.
    pub fn plugins(&self) -> impl Iterator<Item = &Manifest> {
        self.0.order().map(|plugin| &*self.0.nodes[plugin].entry.manifest)
    }

    /// Which plugin each port is taken from, in the takers' order of activation.
    pub fn wires(&self) -> impl Iterator<Item = Wire<'_>> {
        let nodes = &self.0.nodes;
        self.0.order().flat_map(move |taker| {
            let Node { entry, inputs, .. } = &nodes[taker];
            inputs.iter().map(move |&Link { port, source, relation }| Wire {
                from: nodes[source].entry.id(),
                to: entry.id(),
                port,
                relation,
            })
        })
    }

    /// The graph as a Mermaid flowchart, with an arrow from each plugin to those that take a port from it.
    ///
    /// An arrow is solid if the port is required, dotted if it is optional, and ends in a circle if it is collected.
    pub fn mermaid(&self) -> String {
        mermaid::flowchart(&self.0)
    }

    /// Activates the agent-scoped plugins, one at a time.
    ///
    /// If one fails, all clean-up registered so far runs, last first, before the error is returned. If this future is
    /// dropped, the clean-up runs on a task of the current tokio runtime.
    ///
    /// # Errors
    ///
    /// The plugin's own, under its code, or `plugin.panicked` or `plugin.undelivered_port`.
    pub async fn start(&self) -> Result<Running> {
        let started = activate::scope(&self.0, None).await?;
        Ok(Running::new(self.0.clone(), started))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.plugins().map(|manifest| &manifest.id).collect::<Vec<_>>()).finish()
    }
}
