//! The versions of the simulated application, and the agent that each builds.

use std::sync::Arc;

use keelwork::{Agent, NamedAgent, Tool, log::SessionLog, model::Model};
use keelwork::{budget::BudgetPlugin, memory::MemoryPlugin, sessions::WorkerPlugin, turn::LoopPlugin};
use serde_json::json;

use crate::{host::Host, model::RandomModel, store, tools};

/// Short, as are the other times, so that a run of a minute sees many of them end.
pub(crate) const LEASE_SECONDS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    Old,
    /// Tools and a step have new names, with `formerly`.
    Renamed,
    /// The same names, without it.
    Careless,
}

impl Release {
    pub(crate) fn rename(self, tool: Tool) -> Tool {
        let rename = tools::RENAMES.iter().find(|(old, _)| *old == tool.definition().name());
        match (self, rename) {
            (Self::Old, _) | (_, None) => tool,
            (Self::Renamed, Some((old, new))) => tool.renamed(new).formerly(*old),
            (Self::Careless, Some((_, new))) => tool.renamed(new),
        }
    }

    pub(crate) async fn build(self, host: Arc<Host>, has_presence: bool) -> Agent {
        let tools = tools::all(&host, self);
        let names: Vec<_> = tools.iter().map(|tool| tool.definition().name().to_owned()).collect();
        let named = |name: &str| NamedAgent::new(name, "Helps").tools(names.clone());
        let builder = keelwork::without_model()
            .plugin(MemoryPlugin::new())
            .plugin(BudgetPlugin::new())
            .plugin(LoopPlugin::new())
            .without("memory-log")
            .provide::<dyn SessionLog>("store", store::connect(host.clone(), has_presence))
            .provide::<dyn Model>("model", host.world.monitor.model(RandomModel(host.clone())))
            .plugin(WorkerPlugin::new())
            .agent(named("clerk").agent(named("auditor")))
            .agent(named("billing").handoff())
            .configure("sessions", json!({ "lease_seconds": LEASE_SECONDS, "retry_seconds": 2, "outage_seconds": 40 }))
            .configure("tools", json!({ "approval_seconds": 12, "wait_seconds": 12, "timeout_seconds": 10 }));
        let builder = tools.into_iter().fold(builder, |builder, tool| builder.tool(tool));
        builder.build().await.expect("the application's graph is valid")
    }
}
