//! Providers that are a [`Model`] of the host's own, where the rest are a server and a protocol.

use std::{collections::BTreeMap, fmt, sync::Arc};

use keelwork_core::model::Model;

use super::ModelsOptions;

#[derive(Clone, Default)]
pub(crate) struct Backends(pub(crate) BTreeMap<String, Arc<dyn Model>>);

impl ModelsOptions {
    /// The backend of the model `provider:id`, if it has one. An endpoint of the same name takes its place.
    pub(crate) fn backend_of(&self, name: &str) -> Option<&dyn Model> {
        let (provider, _) = name.split_once(':')?;
        self.backends.0.get(provider).filter(|_| !self.endpoints.contains_key(provider)).map(|model| &**model)
    }
}

impl fmt::Debug for Backends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
