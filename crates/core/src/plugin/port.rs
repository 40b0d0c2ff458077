//! Ports, and a collection of their services.

use std::any::{Any, TypeId};
use std::{fmt, sync::Arc};

use semver::Version;

/// A trait, or a type, that plugins give to each other. Code gets it by type; configuration and errors use its name.
///
/// Declare one with [`port!`](crate::port).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a port",
    note = "name a port as a trait object, such as `dyn Model`, and declare your own with `keelwork_core::port!`"
)]
pub trait Port: Send + Sync + 'static {
    /// Its stable name.
    const NAME: &'static str;
    /// Its version. A provider's must be semver-compatible with its user's, and no older.
    const VERSION: Version;
}

/// Declares a [`Port`]: `port!(dyn Greeter, "greeter")`, or with a version other than 1.0,
/// `port!(dyn Greeter, "greeter", 2, 0)`.
#[macro_export]
macro_rules! port {
    ($port:ty, $name:literal) => {
        $crate::port!($port, $name, 1, 0);
    };
    ($port:ty, $name:literal, $major:literal, $minor:literal) => {
        impl $crate::plugin::Port for $port {
            const NAME: &'static str = $name;
            const VERSION: $crate::semver::Version = $crate::semver::Version::new($major, $minor, 0);
        }
    };
}

/// A port as one plugin was compiled against it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortSpec {
    /// Its stable name.
    pub name: &'static str,
    /// Its version.
    pub version: Version,
    /// Its Rust type. Two copies of a crate give one name two types.
    pub type_id: TypeId,
}

impl PortSpec {
    /// The description of `P`.
    pub fn of<P: Port + ?Sized>() -> Self {
        Self { name: P::NAME, version: P::VERSION, type_id: TypeId::of::<P>() }
    }
}

/// Services by port, in the order in which they were added. Clones share the services.
#[derive(Clone, Default)]
pub struct Ports(Vec<Held>);

#[derive(Clone)]
struct Held {
    name: &'static str,
    /// The port's, so that a search calls into no service that it passes over.
    type_id: TypeId,
    service: Arc<dyn Any + Send + Sync>,
}

impl Ports {
    /// No services.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a service for `P`.
    pub fn insert<P: Port + ?Sized>(&mut self, service: Arc<P>) {
        self.0.push(Held { name: P::NAME, type_id: TypeId::of::<P>(), service: Arc::new(service) });
    }

    /// These services and one more.
    #[must_use]
    pub fn with<P: Port + ?Sized>(mut self, service: Arc<P>) -> Self {
        self.insert(service);
        self
    }

    /// The service for `P` that was added last.
    pub fn get<P: Port + ?Sized>(&self) -> Option<&Arc<P>> {
        self.all().last()
    }

    /// Every service for `P`.
    pub fn all<P: Port + ?Sized>(&self) -> impl Iterator<Item = &Arc<P>> {
        self.0.iter().filter(|held| held.type_id == TypeId::of::<P>()).filter_map(|held| held.service.downcast_ref())
    }

    /// Whether there is a service for the port called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|held| held.name == name)
    }

    /// These services, without those for the port called `name`.
    #[must_use]
    pub fn without(&self, name: &str) -> Self {
        Self(self.0.iter().filter(|held| held.name != name).cloned().collect())
    }

    /// Adds all of `other`'s services.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// Adds `other`'s services for the port called `name`.
    pub fn extend_port(&mut self, other: &Self, name: &str) {
        self.0.extend(other.0.iter().filter(|held| held.name == name).cloned());
    }
}

impl fmt::Debug for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|held| held.name)).finish()
    }
}
