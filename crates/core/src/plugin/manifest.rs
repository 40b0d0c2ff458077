//! What a plugin declares about itself.

use std::borrow::Cow;

use semver::{Comparator, Op, Prerelease, Version, VersionReq};

use super::{Port, PortSpec};
use crate::event::KnownEvents;

/// The version of the contract between plugins and the runtime.
pub const API_VERSION: Version = Version::new(1, 0, 0);

/// How long a plugin's services live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// From the build to the shutdown.
    Agent,
    /// For one turn. What it provides overrides the agent's for that turn.
    Turn,
}

/// What a plugin does with a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It needs one provider.
    Requires,
    /// It takes one provider if there is any.
    Uses,
    /// It takes every contribution, of which there may be none.
    Collects,
    /// It gives the port's one service.
    Provides,
    /// It adds any number of services to the port's list.
    Contributes,
}

/// A plugin's identity, and its part in the graph. Start one with [`manifest!`](crate::manifest).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manifest {
    /// Names it in configuration and errors. A host may add an instance under another id.
    pub id: Cow<'static, str>,
    /// Its own version.
    pub version: Version,
    /// The values of [`API_VERSION`] that it accepts.
    pub api: VersionReq,
    /// How long its services live.
    pub scope: Scope,
    /// The ports that it needs and gives.
    pub ports: Vec<(Relation, PortSpec)>,
    /// The critical events that it knows.
    pub known_events: KnownEvents,
}

/// A [`Manifest`] with the given id and the version of the calling crate.
#[macro_export]
macro_rules! manifest {
    ($id:expr) => {
        $crate::plugin::Manifest::new(
            $id,
            $crate::semver::Version::parse(env!("CARGO_PKG_VERSION")).expect("cargo checks a package's version"),
        )
    };
}

impl Manifest {
    /// An agent-scoped plugin with no ports, which accepts any plugin API compatible with this one.
    pub fn new(id: impl Into<Cow<'static, str>>, version: Version) -> Self {
        let compatible = Comparator {
            op: Op::Caret,
            major: API_VERSION.major,
            minor: Some(API_VERSION.minor),
            patch: None,
            pre: Prerelease::EMPTY,
        };
        Self {
            id: id.into(),
            version,
            api: [compatible].into_iter().collect(),
            scope: Scope::Agent,
            ports: Vec::new(),
            known_events: KnownEvents::default(),
        }
    }

    /// Sets the plugin API versions that it accepts.
    #[must_use]
    pub fn api(mut self, versions: VersionReq) -> Self {
        self.api = versions;
        self
    }

    /// Sets how long its services live.
    #[must_use]
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    /// It needs one provider of `P`.
    #[must_use]
    pub fn requires<P: Port + ?Sized>(self) -> Self {
        self.declare::<P>(Relation::Requires)
    }

    /// It takes one provider of `P` if there is any.
    #[must_use]
    pub fn uses<P: Port + ?Sized>(self) -> Self {
        self.declare::<P>(Relation::Uses)
    }

    /// It takes every contribution to `P`.
    #[must_use]
    pub fn collects<P: Port + ?Sized>(self) -> Self {
        self.declare::<P>(Relation::Collects)
    }

    /// It gives `P`. If it also requires `P`, it wraps another provider.
    #[must_use]
    pub fn provides<P: Port + ?Sized>(self) -> Self {
        self.declare::<P>(Relation::Provides)
    }

    /// It adds to the list of `P`.
    #[must_use]
    pub fn contributes<P: Port + ?Sized>(self) -> Self {
        self.declare::<P>(Relation::Contributes)
    }

    /// It knows the [critical](crate::event::Custom::critical) event `kind`, up to `version`. An agent without such a
    /// plugin cannot change a session that holds one.
    #[must_use]
    pub fn knows_event(mut self, kind: &str, version: u16) -> Self {
        self.known_events.insert(kind, version);
        self
    }

    /// Whether it has declared `relation` to the port called `name`.
    pub fn declares(&self, relation: Relation, name: &str) -> bool {
        self.ports.iter().any(|(declared, port)| *declared == relation && port.name == name)
    }

    fn declare<P: Port + ?Sized>(self, relation: Relation) -> Self {
        self.with((relation, PortSpec::of::<P>()))
    }

    /// A second type under one name is kept, so that the runtime can report it.
    fn with(mut self, declaration: (Relation, PortSpec)) -> Self {
        if !self.ports.contains(&declaration) {
            self.ports.push(declaration);
        }
        self
    }
}
