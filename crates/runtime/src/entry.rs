//! A plugin in a graph, with its type erased.

use std::{fmt, sync::Arc};

use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Port, Relation, Scope, Wiring};
use keelwork_core::{BoxFuture, Error, Result, async_trait};
use schemars::{Schema, SchemaGenerator};
use semver::Version;
use serde_json::Value;

use crate::options::{self, Fault};

/// One instance of a plugin. The manifest carries the instance's id.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) plugin: Arc<dyn AnyPlugin>,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Added,
    Preset,
    /// The host's own contributions.
    Host,
}

impl Entry {
    pub(crate) fn new(plugin: impl Plugin, id: Option<String>, origin: Origin) -> Self {
        Self::erased(plugin.manifest(), Arc::new(plugin), id, origin)
    }

    fn erased(mut manifest: Manifest, plugin: Arc<dyn AnyPlugin>, id: Option<String>, origin: Origin) -> Self {
        if let Some(id) = id {
            manifest.id = id.into();
        }
        Self { manifest: Arc::new(manifest), plugin, origin }
    }

    pub(crate) fn id(&self) -> &str {
        &self.manifest.id
    }

    pub(crate) fn per_turn(&self) -> bool {
        self.manifest.scope == Scope::Turn
    }

    /// The names of the ports to which it has `relation`.
    pub(crate) fn ports(&self, relation: Relation) -> impl Iterator<Item = &'static str> {
        self.manifest.ports.iter().filter(move |(declared, _)| *declared == relation).map(|(_, port)| port.name)
    }

    pub(crate) fn provides(&self, port: &str) -> bool {
        self.manifest.declares(Relation::Provides, port)
    }

    /// Whether it takes one provider of `port`, by need or by choice.
    pub(crate) fn consumes(&self, port: &str) -> bool {
        self.manifest.declares(Relation::Requires, port) || self.manifest.declares(Relation::Uses, port)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}

/// [`Plugin`] without its options type. `None` stands for the plugin's defaults, which then never pass through JSON.
pub(crate) trait AnyPlugin: Send + Sync {
    fn schema(&self, generator: &mut SchemaGenerator) -> Schema;
    fn defaults(&self) -> serde_json::Result<Value>;
    /// What [`Plugin::check`] says of the options, if they can be read.
    fn check(&self, options: Option<&Value>) -> Result<Vec<String>, Fault>;
    fn activate<'a>(&'a self, options: Option<&Value>, wiring: &'a mut Wiring) -> BoxFuture<'a, Result<()>>;
}

impl<P: Plugin> AnyPlugin for P {
    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<P::Options>()
    }

    fn defaults(&self) -> serde_json::Result<Value> {
        serde_json::to_value(Plugin::defaults(self))
    }

    fn check(&self, options: Option<&Value>) -> Result<Vec<String>, Fault> {
        typed(self, options).map(|options| Plugin::check(self, &options))
    }

    fn activate<'a>(&'a self, options: Option<&Value>, wiring: &'a mut Wiring) -> BoxFuture<'a, Result<()>> {
        match typed(self, options) {
            Ok(options) => Plugin::activate(self, options, wiring),
            Err(fault) => Box::pin(std::future::ready(Err(Error::new("graph.invalid", fault.to_string())))),
        }
    }
}

fn typed<P: Plugin>(plugin: &P, options: Option<&Value>) -> Result<P::Options, Fault> {
    options.map_or_else(|| Ok(plugin.defaults()), options::read)
}

/// A plugin that hands over services which already exist.
#[derive(Clone)]
pub(crate) struct ReadyMade {
    manifest: Manifest,
    deliveries: Vec<Delivery>,
}

type Delivery = Arc<dyn Fn(&mut Wiring) -> Result<()> + Send + Sync>;

impl ReadyMade {
    pub(crate) fn new(id: String) -> Self {
        Self { manifest: Manifest::new(id, Version::new(0, 0, 0)), deliveries: Vec::new() }
    }

    pub(crate) fn provide<P: Port + ?Sized>(&mut self, service: Arc<P>) {
        self.manifest = self.manifest.clone().provides::<P>();
        self.deliveries.push(Arc::new(move |wiring| wiring.provide(service.clone())));
    }

    pub(crate) fn contribute<P: Port + ?Sized>(&mut self, service: Arc<P>) {
        self.manifest = self.manifest.clone().contributes::<P>();
        self.deliveries.push(Arc::new(move |wiring| wiring.contribute(service.clone())));
    }
}

#[async_trait]
impl Plugin for ReadyMade {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        self.manifest.clone()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        self.deliveries.iter().try_for_each(|deliver| deliver(wiring))
    }
}
