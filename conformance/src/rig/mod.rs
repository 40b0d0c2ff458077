//! Short ways to test behaviour through a whole agent: the standard plugins with a scripted model, tools that record their
//! runs, and a store that can be made to misbehave. Anything here panics where it cannot go on, which fails the test.

mod runs;
mod subject;
mod tapped;

use keelwork_budget::BudgetPlugin;
use keelwork_core::message::{ToolResult, ToolStatus};
use keelwork_core::{Result, event::EventBody};
use keelwork_loop::LoopPlugin;
use keelwork_memory::MemoryPlugin;
use keelwork_sdk::{Agent, AgentBuilder, Session};
use keelwork_sessions::{MemoryLog, SessionsPlugin};
use keelwork_tools::ToolsPlugin;
pub use runs::Runs;
use serde_json::json;
pub use subject::Standard;
pub use tapped::Tapped;

use crate::{ScriptedModel, Step};

/// An agent with sessions in memory and the gate, which can only call tools.
pub fn without_model() -> AgentBuilder {
    Agent::builder().preset(MemoryLog::new()).preset(SessionsPlugin::new()).preset(ToolsPlugin::new())
}

/// An agent that lacks only its model.
pub fn standard() -> AgentBuilder {
    without_model().preset(MemoryPlugin::new()).preset(BudgetPlugin::new()).preset(LoopPlugin::new())
}

/// The [`standard`] plugins with a model that follows `steps`, and that model.
pub fn scripted(steps: impl IntoIterator<Item = Step>) -> (AgentBuilder, ScriptedModel) {
    let model = ScriptedModel::new(steps);
    (standard().plugin(model.clone()), model)
}

/// Builds the agent, and opens the session `talk` of the owner `ada`.
pub async fn session(builder: AgentBuilder) -> Session {
    builder.build().await.unwrap().session("ada", "talk").await.unwrap()
}

/// A step that calls `tool` with no arguments.
pub fn call(tool: &str) -> Step {
    Step::call(tool, json!({}))
}

/// The error's code, or `ok`.
pub fn code<T>(result: Result<T>) -> String {
    result.map_or_else(|error| error.code().to_owned(), |_| "ok".to_owned())
}

/// The kind of each stored event.
pub async fn kinds(session: &Session) -> Vec<String> {
    session.events().await.unwrap().iter().map(|event| event.kind().to_owned()).collect()
}

/// Each stored tool result.
pub async fn results(session: &Session) -> Vec<ToolResult> {
    let events = session.events().await.unwrap().into_iter();
    events
        .filter_map(|event| if let EventBody::ToolResult(result) = event.body { Some(result) } else { None })
        .collect()
}

/// The status of each stored tool result.
pub async fn statuses(session: &Session) -> Vec<ToolStatus> {
    results(session).await.iter().map(|result| result.status).collect()
}

/// The text of each message in the history.
pub async fn transcript(session: &Session) -> Vec<String> {
    session.history().await.unwrap().iter().map(|message| message.parts().text().into_owned()).collect()
}
