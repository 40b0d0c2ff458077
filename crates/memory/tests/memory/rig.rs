//! What the tests are built from.

use std::sync::Arc;

use keelwork_budget::BudgetPlugin;
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::Event;
use keelwork_core::log::Read;
use keelwork_core::message::{AssistantMessage, Message, MessageBody};
use keelwork_core::model::{Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest};
use keelwork_core::{Result, Seq, async_trait, tool::Tool};
use keelwork_memory::MemoryPlugin;
use keelwork_sdk::{Agent, AgentBuilder, Session};
use keelwork_sessions::{MemoryLog, SessionsPlugin};
use serde_json::{Value, json};

pub(crate) fn agent(model: impl Model) -> AgentBuilder {
    let builder = Agent::builder()
        .preset(MemoryLog::new())
        .preset(SessionsPlugin::new())
        .preset(keelwork_tools::ToolsPlugin::new());
    let builder =
        builder.preset(MemoryPlugin::new()).preset(BudgetPlugin::new()).preset(keelwork_loop::LoopPlugin::new());
    builder.provide::<dyn Model>("model", Arc::new(model))
}

pub(crate) async fn open(builder: AgentBuilder) -> (Agent, Session) {
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    (agent, session)
}

pub(crate) async fn events(agent: &Agent, session: &Session) -> Vec<Event> {
    let mut events = Vec::new();
    loop {
        let read = Read::new(session.key().clone(), Seq(events.len() as u64));
        match agent.steps().sessions().events(read).await.unwrap() {
            page if page.is_empty() => return events,
            page => events.extend(page),
        }
    }
}

pub(crate) async fn count(agent: &Agent, session: &Session, kind: &str) -> usize {
    events(agent, session).await.iter().filter(|event| event.kind() == kind).count()
}

pub(crate) fn prose(bytes: usize) -> String {
    "some plain words ".repeat(bytes / 17)
}

/// The tool `look`, whose results have about this many bytes and all differ.
pub(crate) fn look(bytes: usize) -> Tool {
    Tool::new("look", "Look", move |_: Value, call| async move { Ok(format!("{} {}", call.call(), prose(bytes))) })
        .read_only()
}

pub(crate) fn call(tool: &str) -> Step {
    Step::call(tool, json!({}))
}

pub(crate) fn ends_with_a_result(request: &ModelRequest) -> bool {
    matches!(request.messages.last().map(Message::body), Some(MessageBody::Tool(_)))
}

pub(crate) fn last_text(request: &ModelRequest) -> String {
    request.messages.last().unwrap().parts().text().into_owned()
}

pub(crate) fn is_fast(request: &ModelRequest) -> bool {
    request.settings.model == Some(ModelChoice::Fast)
}

/// What a provider would be sent, a line for each thing.
pub(crate) fn wire(request: &ModelRequest) -> String {
    let messages = request.messages.iter().map(|message| format!("{}\n", json!(message.parts())));
    format!("{}\n{}\n{}", request.system, json!(request.tools), messages.collect::<String>())
}

pub(crate) fn tokens(request: &ModelRequest) -> u64 {
    wire(request).len() as u64 / 4
}

/// A scripted model that says what it is.
pub(crate) struct Known(pub(crate) ScriptedModel, pub(crate) ModelProfile);

#[async_trait]
impl Model for Known {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        self.0.generate(request, observer).await
    }

    fn profile(&self, _: &ModelChoice) -> ModelProfile {
        self.1.clone()
    }
}
