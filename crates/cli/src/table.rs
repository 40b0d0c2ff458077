//! Tables of `keelwork.toml` that the command reads itself.

use keelwork::plugin::{Manifest, Plugin, Wiring};
use keelwork::{AgentBuilder, Result, async_trait, manifest, schemars::JsonSchema, sessions::WorkerOptions};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) const SERVER: &str = "server";
pub(crate) const WORKER: &str = "worker";

/// `builder` with those of the tables of `keelwork serve` that the configuration `has`.
pub(crate) fn with_serve_tables(builder: AgentBuilder, has: impl Fn(&str) -> bool) -> AgentBuilder {
    #[cfg(feature = "full")]
    let builder =
        if has(SERVER) { builder.plugin(Table::<keelwork_server::LimitOptions>::new(SERVER)) } else { builder };
    if has(WORKER) { builder.plugin(Table::<WorkerOptions>::new(WORKER)) } else { builder }
}

/// A plugin that does nothing, so that a table is in the schema and is checked like the rest.
pub(crate) struct Table<T> {
    id: &'static str,
    faults: fn(&T) -> Vec<String>,
}

impl<T> Table<T> {
    fn new(id: &'static str) -> Self {
        Self::checked_by(id, |_| Vec::new())
    }

    /// `faults` says what is wrong beyond what the schema can.
    pub(crate) fn checked_by(id: &'static str, faults: fn(&T) -> Vec<String>) -> Self {
        Self { id, faults }
    }
}

#[async_trait]
impl<T: Default + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static> Plugin for Table<T> {
    type Options = T;

    fn manifest(&self) -> Manifest {
        manifest!(self.id)
    }

    fn check(&self, options: &T) -> Vec<String> {
        (self.faults)(options)
    }

    async fn activate(&self, _: T, _: &mut Wiring) -> Result<()> {
        Ok(())
    }
}
