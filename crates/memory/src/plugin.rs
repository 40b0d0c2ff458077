//! The plugin `memory`.

use std::{future::ready, sync::Arc};

use keelwork_core::hook::{Admission, AdmissionRequest, Admit};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, async_trait, memory::Memory, model::Model, sessions::Input, tool::Tool};

use crate::{Compactor, MemoryOptions};

/// The plugin `memory`: provides [`Memory`] with a [`Compactor`], adds its `recall` tool, and refuses a message that is
/// too large before it is stored.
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
        keelwork_core::manifest!("memory")
            .uses::<dyn Model>()
            .provides::<dyn Memory>()
            .contributes::<Tool>()
            .contributes::<dyn Admission>()
    }

    fn defaults(&self) -> MemoryOptions {
        self.options.clone()
    }

    async fn activate(&self, options: MemoryOptions, wiring: &mut Wiring) -> Result<()> {
        let (memory, model) = (Arc::new(Compactor::new(options)), wiring.optional::<dyn Model>()?);
        wiring.contribute(Arc::new(memory.recall()))?;
        wiring.provide::<dyn Memory>(memory.clone())?;
        wiring.contribute::<dyn Admission>(Arc::new(move |asked: AdmissionRequest| {
            let Input::Message(parts) = &asked.input else { return ready(Ok(Admit::Allow)) };
            let admitted = memory.admit(parts, model.as_deref(), &asked.settings.model);
            ready(Ok(admitted.map_or_else(|error| Admit::Refuse(error.message().into()), |()| Admit::Allow)))
        }))
    }
}
