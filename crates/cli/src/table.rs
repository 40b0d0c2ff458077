//! Tables of `keelwork.toml` that the command reads itself.

use keelwork::plugin::{Manifest, Plugin, Wiring};
use keelwork::{Result, async_trait, manifest, schemars::JsonSchema};
use serde::{Serialize, de::DeserializeOwned};

/// A plugin that does nothing, so that a table is in the schema and is checked like the rest.
pub(crate) struct Table<T> {
    id: &'static str,
    faults: fn(&T) -> Vec<String>,
}

impl<T> Table<T> {
    pub(crate) fn new(id: &'static str) -> Self {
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
