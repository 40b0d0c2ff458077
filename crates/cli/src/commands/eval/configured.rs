//! Tying an agent's trials to the configuration that they were run under.

use keelwork_core::{async_trait, json::digest};
use keelwork_evals::{Adapter, AgentAdapter, Assignment, Output};
use serde_json::{Map, Value, json};

use crate::{failure::Failure, host::Host};

/// The tables that shape what an agent does.
const TABLES: [&str; 9] = ["agent", "budget", "local", "loop", "memory", "skills", "tools", "web", "workspace"];
/// Of `[models]`, the same. Keys, addresses and retries are left out, since an outage is mended by changing them.
const MODEL_KEYS: [&str; 7] =
    ["code_model", "fast_model", "fallback_model", "effort", "temperature", "max_output_tokens", "catalog"];

/// An agent whose settings name its configuration, so that no run mixes the trials of two.
pub(super) struct Configured {
    agent: AgentAdapter,
    /// A short digest for each part of the configuration.
    versions: Map<String, Value>,
}

impl Configured {
    pub(super) fn new(agent: AgentAdapter, host: &Host) -> Result<Self, Failure> {
        let table = |id: &str| host.config.options::<Value>(id);
        let agents = Some("agents").filter(|id| host.config.has(id));
        let tables = TABLES.into_iter().chain(agents).map(table).collect::<Result<Vec<_>, _>>()?;
        let models = table("models")?;
        let mcp = table("mcp")?;
        // A server's table may hold its key, so only its name counts.
        let mut servers: Vec<_> = mcp["servers"].as_object().into_iter().flat_map(Map::keys).collect();
        servers.sort();
        let chosen = MODEL_KEYS.map(|key| &models[key]);

        let instructions: Vec<_> = host.skills.instructions().into_iter().map(|(_, text)| text).collect();
        let skills = host.skills.found(&host.config.options("skills")?).0.into_iter().map(|found| found.skill);
        let skills: Vec<_> =
            skills.map(|it| json!([&*it.name, &*it.description, &*it.instructions, it.always_on])).collect();

        let parts =
            [("configuration", json!([tables, chosen, servers])), ("instructions", json!([instructions, skills]))];
        let short = |part: Value| Value::from(format!("{:.12}", digest(part).to_string()));
        Ok(Self { agent, versions: parts.into_iter().map(|(name, part)| (name.to_owned(), short(part))).collect() })
    }
}

#[async_trait]
impl Adapter for Configured {
    async fn run(&self, assignment: Assignment) -> keelwork_core::Result<Output> {
        self.agent.run(assignment).await
    }

    fn settings(&self) -> Value {
        let mut settings = self.agent.settings();
        if let Value::Object(settings) = &mut settings {
            settings.extend(self.versions.clone());
        }
        settings
    }
}
