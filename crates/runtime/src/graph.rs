//! The builder that gathers plugins, options and bindings.

use std::{collections::BTreeMap, fmt, sync::Arc};

use keelwork_core::plugin::{Plugin, Port};
use serde_json::Value;

use crate::entry::{Entry, Origin, ReadyMade};
use crate::resolve::{self, Binding, Roster};
use crate::{GraphError, Plan, options};

/// Plugins, their options, and the bindings between them.
///
/// No call fails: mistakes are reported together by [`resolve`](Self::resolve). The order of calls does not matter,
/// except among the [`configure`](Self::configure) calls for one plugin and among the
/// [`contribute`](Self::contribute) calls.
///
/// # Scopes
///
/// | Scope | Activated | Takes a port from | Collects from |
/// | --- | --- | --- | --- |
/// | `Scope::Agent` (the default) | once, at the start | an agent-scoped provider | agent-scoped plugins |
/// | `Scope::Turn` | for each turn; `wiring.turn()` tells which | another turn-scoped provider, else the agent's | both scopes |
///
/// A turn-scoped provider does not conflict with an agent-scoped one: it overrides it for the turn. Agent-scoped
/// services find that override, and the turn's contributions, in `Turn::ports`. Each scope takes its own `bind`.
///
/// An agent-scoped plugin that *requires* a port is in error if the only provider, or the only one bound, is
/// turn-scoped. One that *uses* the port gets the agent's provider or none.
///
/// # Lists
///
/// A list is ordered by the ids of its contributors, agent-scoped ones first. What the host adds with
/// `Graph::contribute` comes last, in the order added, and appears in the graph as the plugin `host`.
#[derive(Clone, Default)]
#[must_use]
pub struct Graph {
    entries: Vec<Entry>,
    host: Option<ReadyMade>,
    removed: Vec<String>,
    options: BTreeMap<String, Vec<Value>>,
    bindings: Vec<Binding>,
}

impl Graph {
    /// A graph with no plugins.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a plugin under the id in its manifest.
    pub fn plugin(self, plugin: impl Plugin) -> Self {
        self.with(Entry::new(plugin, None, Origin::Added))
    }

    /// Adds a plugin under another id, so that several instances of it can run.
    pub fn plugin_as(self, id: impl Into<String>, plugin: impl Plugin) -> Self {
        self.with(Entry::new(plugin, Some(id.into()), Origin::Added))
    }

    /// Adds a plugin that gives way to any other, not itself a preset, that
    ///
    /// - has the same id, or
    /// - has the same scope and provides one of its ports, without also requiring or using that port.
    pub fn preset(self, plugin: impl Plugin) -> Self {
        self.with(Entry::new(plugin, None, Origin::Preset))
    }

    /// Adds a plugin called `id` that provides a service which already exists.
    pub fn provide<P: Port + ?Sized>(self, id: impl Into<String>, service: Arc<P>) -> Self {
        let mut plugin = ReadyMade::new(id.into());
        plugin.provide(service);
        self.plugin(plugin)
    }

    /// Adds one of the host's own services, such as a tool or a hook, to the list of `P`.
    ///
    /// They appear in the graph as one plugin, `host`, and follow the plugins' contributions in the order added.
    pub fn contribute<P: Port + ?Sized>(mut self, service: Arc<P>) -> Self {
        self.host.get_or_insert_with(|| ReadyMade::new("host".into())).contribute(service);
        self
    }

    /// Removes every plugin called `id`, preset or not. To replace a preset, just add its replacement.
    pub fn without(mut self, id: impl Into<String>) -> Self {
        self.removed.push(id.into());
        self
    }

    /// Merges `options` over the plugin's [defaults](Plugin::defaults) and over earlier calls.
    ///
    /// Objects merge key by key. Anything else, including an array, `null` or another variant of an enum, replaces what
    /// was there.
    pub fn configure(mut self, id: impl Into<String>, options: Value) -> Self {
        self.options.entry(id.into()).or_default().push(options);
        self
    }

    /// Chooses among the providers of `port`. A port takes one binding for each scope.
    pub fn bind(mut self, port: impl Into<String>, provider: impl Into<String>) -> Self {
        self.bindings.push(Binding { consumer: None, port: port.into(), provider: provider.into() });
        self
    }

    /// Chooses the provider of `port` for one plugin, as an exception to [`bind`](Self::bind).
    pub fn bind_for(
        mut self,
        consumer: impl Into<String>,
        port: impl Into<String>,
        provider: impl Into<String>,
    ) -> Self {
        self.bindings.push(Binding { consumer: Some(consumer.into()), port: port.into(), provider: provider.into() });
        self
    }

    /// The JSON Schema of an object that holds each plugin's options under its id. The graph need not be valid.
    pub fn options_schema(&self) -> Value {
        options::schema_of_all(&self.roster().entries)
    }

    /// Checks the graph and puts it in order. Nothing is activated.
    ///
    /// # Errors
    ///
    /// Every problem that the graph has.
    pub fn resolve(&self) -> Result<Plan, GraphError> {
        let mut bindings = self.bindings.clone();
        bindings.sort();
        bindings.dedup();
        resolve::plan(self.roster(), &self.options, &bindings)
    }

    fn with(mut self, entry: Entry) -> Self {
        self.entries.push(entry);
        self
    }

    fn roster(&self) -> Roster {
        let host = self.host.clone().map(|host| Entry::new(host, None, Origin::Host));
        Roster::select(self.entries.iter().cloned().chain(host).collect(), &self.removed)
    }
}

// Options may hold secrets.
impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("plugins", &self.roster().entries).finish_non_exhaustive()
    }
}
