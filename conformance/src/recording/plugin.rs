//! A recording in an agent's graph.

use std::{collections::BTreeMap, sync::Arc};

use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Result, SecretSource, async_trait, manifest, model::Model};
use keelwork_sdk::AgentBuilder;
use serde_json::Value;

use super::Recording;

impl Recording {
    /// Sends the model requests of `builder`'s agent through this recording.
    ///
    /// While it records, it wraps the agent's model. In a replay it takes the place of the preset's, whose options, such
    /// as `.model(..)`, are then passed over. A model plugin that you add yourself would still start, so add it only if
    /// this [`is_live`](Self::is_live).
    pub fn install(&self, builder: AgentBuilder) -> AgentBuilder {
        let builder = builder.plugin(self.clone()).bind("model", "recording");
        if self.needs_model() { builder } else { builder.plugin(Idle) }
    }

    fn needs_model(&self) -> bool {
        self.is_live() && self.live.is_none()
    }
}

/// While it records it is a wrapper, which `bind("model", "recording")` puts in front of the agent's model.
#[async_trait]
impl Plugin for Recording {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        let manifest = manifest!("recording").provides::<dyn Model>().collects::<dyn SecretSource>();
        if self.needs_model() { manifest.requires::<dyn Model>() } else { manifest }
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        let mut recording = wiring.collect::<dyn SecretSource>()?.into_iter().fold(self.clone(), Self::secrets);
        if self.needs_model() {
            recording = recording.wrap(wiring.require()?);
        }
        wiring.provide::<dyn Model>(Arc::new(recording))
    }
}

/// Takes the options of the plugin `models`, and does nothing with them.
struct Idle;

#[async_trait]
impl Plugin for Idle {
    type Options = BTreeMap<String, Value>;

    fn manifest(&self) -> Manifest {
        manifest!("models")
    }

    async fn activate(&self, _: Self::Options, _: &mut Wiring) -> Result<()> {
        Ok(())
    }
}
