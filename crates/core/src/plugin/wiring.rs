//! What passes between a plugin and the runtime during activation.

use std::{fmt, sync::Arc};

use super::{Manifest, Port, Ports, Relation};
use crate::turn::{Turn, TurnRunner};
use crate::{BoxFuture, Cancellation, Error, Result, event::KnownEvents};

/// Work that starts after the build. See [`Wiring::on_run`].
pub type RunHook = Box<dyn FnOnce(Arc<dyn TurnRunner>, Cancellation) -> BoxFuture<'static, Result<()>> + Send>;

/// Gives a plugin the ports that it declared, and takes those that it gives. Anything that its manifest does not
/// declare is `plugin.undeclared_port`.
#[derive(Debug)]
pub struct Wiring {
    manifest: Arc<Manifest>,
    inputs: Ports,
    turn: Option<Turn>,
    known_events: Arc<KnownEvents>,
    activated: Activated,
}

/// What a plugin left in its [`Wiring`].
#[derive(Default)]
#[non_exhaustive]
pub struct Activated {
    /// What it provided and contributed.
    pub ports: Ports,
    /// What to start after the build.
    pub run: Vec<RunHook>,
    /// What to do at teardown, in the order of registration. Teardown takes the last first.
    pub stop: Vec<BoxFuture<'static, Result<()>>>,
}

impl Wiring {
    /// The wiring for one activation. `turn` is set for a turn-scoped plugin.
    pub fn new(manifest: Arc<Manifest>, inputs: Ports, turn: Option<Turn>) -> Self {
        Self { manifest, inputs, turn, known_events: Arc::default(), activated: Activated::default() }
    }

    /// Sets what [`known_events`](Self::known_events) gives.
    #[must_use]
    pub fn with_known_events(self, known_events: Arc<KnownEvents>) -> Self {
        Self { known_events, ..self }
    }

    /// The critical events that the graph's plugins [know](Manifest::knows_event), for the provider of sessions.
    pub fn known_events(&self) -> &KnownEvents {
        &self.known_events
    }

    /// The id of this instance of the plugin.
    pub fn id(&self) -> &str {
        &self.manifest.id
    }

    /// The turn that a turn-scoped plugin is activated for.
    pub fn turn(&self) -> Option<&Turn> {
        self.turn.as_ref()
    }

    /// The provider of a port that the manifest [requires](Manifest::requires).
    ///
    /// # Errors
    ///
    /// `plugin.undeclared_port`, or `plugin.missing_port` if the plugin was activated by hand without it.
    pub fn require<P: Port + ?Sized>(&self) -> Result<Arc<P>> {
        self.check(Relation::Requires, P::NAME)?;
        self.inputs.get().cloned().ok_or_else(|| self.missing(P::NAME))
    }

    /// The provider, if any, of a port that the manifest [uses](Manifest::uses).
    pub fn optional<P: Port + ?Sized>(&self) -> Result<Option<Arc<P>>> {
        self.check(Relation::Uses, P::NAME).map(|()| self.inputs.get().cloned())
    }

    /// The contributions to a port that the manifest [collects](Manifest::collects).
    pub fn collect<P: Port + ?Sized>(&self) -> Result<Vec<Arc<P>>> {
        self.check(Relation::Collects, P::NAME).map(|()| self.inputs.all().cloned().collect())
    }

    /// Everything that the manifest requires, uses and collects.
    pub fn inputs(&self) -> &Ports {
        &self.inputs
    }

    /// Delivers a port that the manifest [provides](Manifest::provides).
    pub fn provide<P: Port + ?Sized>(&mut self, service: Arc<P>) -> Result<()> {
        self.check(Relation::Provides, P::NAME).map(|()| self.activated.ports.insert(service))
    }

    /// Adds to a list that the manifest [contributes](Manifest::contributes) to.
    pub fn contribute<P: Port + ?Sized>(&mut self, service: Arc<P>) -> Result<()> {
        self.check(Relation::Contributes, P::NAME).map(|()| self.activated.ports.insert(service))
    }

    /// Registers work for an agent-scoped plugin to start once the agent is built. It is given a way to run turns and
    /// a signal to stop.
    pub fn on_run<F>(&mut self, run: impl FnOnce(Arc<dyn TurnRunner>, Cancellation) -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.activated.run.push(Box::new(|runner, stop| Box::pin(run(runner, stop))));
    }

    /// Registers clean-up. It runs at teardown, also if this or a later activation fails.
    pub fn on_stop(&mut self, stop: impl Future<Output = Result<()>> + Send + 'static) {
        self.activated.stop.push(Box::pin(stop));
    }

    /// What the plugin left here.
    pub fn finish(self) -> Activated {
        self.activated
    }

    fn missing(&self, port: &str) -> Error {
        let message =
            format!("plugin `{}` was activated without `{port}`; add a plugin that provides that port", self.id());
        Error::new("plugin.missing_port", message)
    }

    fn check(&self, relation: Relation, port: &str) -> Result<()> {
        if self.manifest.declares(relation, port) {
            return Ok(());
        }
        let id = self.id();
        let verb = format!("{relation:?}").to_lowercase();
        let message = format!("plugin `{id}` did not declare that it {verb} `{port}`; add `.{verb}` to its manifest");
        Err(Error::new("plugin.undeclared_port", message))
    }
}

impl fmt::Debug for Activated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Activated").field("ports", &self.ports).finish_non_exhaustive()
    }
}
