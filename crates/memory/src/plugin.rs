//! The plugin `memory`.

use std::sync::Arc;

use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, async_trait, memory::Memory, model::Model, tool::Tool};

use crate::{Compactor, MemoryOptions};

/// The plugin `memory`: provides [`Memory`] with a [`Compactor`], and adds its `recall` tool. The model that
/// it is bound to writes its summaries and digests.
#[derive(Clone, Debug, Default)]
pub struct MemoryPlugin {
    options: MemoryOptions,
}

impl MemoryPlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: MemoryOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for MemoryPlugin {
    type Options = MemoryOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("memory").uses::<dyn Model>().provides::<dyn Memory>().contributes::<Tool>()
    }

    fn defaults(&self) -> MemoryOptions {
        self.options.clone()
    }

    async fn activate(&self, options: MemoryOptions, wiring: &mut Wiring) -> Result<()> {
        let mut memory = Compactor::new(options);
        if let Some(model) = wiring.optional::<dyn Model>()? {
            memory = memory.with_model(model);
        }
        wiring.contribute(Arc::new(memory.recall()))?;
        wiring.provide::<dyn Memory>(Arc::new(memory))
    }
}
