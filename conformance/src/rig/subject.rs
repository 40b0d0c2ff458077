//! Keelwork's own implementations as the subject of the kits for turns.

use std::{sync::Arc, time::Duration};

use keelwork_core::{Result, async_trait, model::Model, sessions::Sessions, tool::ToolRegistry, turn::StepLoop};
use keelwork_loop::{Loop, LoopPlugin};
use keelwork_sessions::{MemoryLog, SessionManager};
use keelwork_tools::{Gate, ToolsOptions};

use crate::Checked;
use crate::turns::{registry, sessions, step_loop, whole_turn};

/// The standard sessions, gate, loop and agent, over one store in memory. A subject for a part of your own can leave the
/// other parts to it.
#[derive(Clone, Debug, Default)]
pub struct Standard(pub MemoryLog);

#[async_trait]
impl sessions::Subject for Standard {
    async fn open(&self) -> Result<Arc<dyn Sessions>> {
        Ok(Arc::new(SessionManager::new(Arc::new(self.0.handle()))))
    }

    async fn pass_time(&self, time: Duration) -> Checked {
        self.0.advance(time);
        Ok(())
    }
}

#[async_trait]
impl registry::Subject for Standard {
    async fn sessions(&self) -> Result<Arc<dyn Sessions>> {
        sessions::Subject::open(self).await
    }

    async fn registry(&self, setup: registry::Setup) -> Result<Arc<dyn ToolRegistry>> {
        let mut options = ToolsOptions::default();
        options.max_calls = setup.max_calls;
        let ports = setup.tools.into_iter().fold(setup.ports, |ports, tool| ports.with(Arc::new(tool)));
        Ok(Arc::new(Gate::from_ports(&ports, options)?))
    }
}

#[async_trait]
impl step_loop::Subject for Standard {
    async fn step_loop(&self, model: Arc<dyn Model>, tools: Arc<dyn ToolRegistry>) -> Result<Arc<dyn StepLoop>> {
        Ok(Arc::new(Loop::new(model, tools)))
    }
}

#[async_trait]
impl whole_turn::Subject for Standard {
    async fn start(&self, setup: whole_turn::Setup) -> Result<whole_turn::Started> {
        let builder = super::without_model().plugin(self.0.handle()).plugin(LoopPlugin::new());
        let builder = builder.provide("model", setup.model);
        let agent = setup.tools.into_iter().fold(builder, |builder, tool| builder.tool(tool)).build().await?;
        Ok(whole_turn::Started::new(Arc::new(agent.clone()), agent.steps().sessions().clone()))
    }
}
