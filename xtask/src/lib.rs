//! What the project's commands share with its tests and its soak.

mod cluster;
mod pooler;
mod restored;

pub use cluster::{Cluster, Halt};
pub use pooler::Pooler;
pub use restored::{Restored, dump};

/// A result whose error is only shown to a person.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
