//! What the tests are built from.

use std::sync::Arc;

pub(crate) use keelwork_conformance::rig::call;
use keelwork_core::model::{Model, ModelRequest};
use keelwork_core::{Usd, tool::Tool};
use keelwork_sdk::{Agent, AgentBuilder, Session};
use serde_json::{Value, json};

pub(crate) fn agent(model: impl Model) -> AgentBuilder {
    keelwork_conformance::rig::standard().provide::<dyn Model>("model", Arc::new(model))
}

pub(crate) async fn open(builder: AgentBuilder) -> (Agent, Session) {
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    (agent, session)
}

pub(crate) fn prose(bytes: usize) -> String {
    "some plain words ".repeat(bytes / 17)
}

pub(crate) fn usd(dollars: f64) -> Usd {
    dollars.try_into().unwrap()
}

/// The tool `look`, whose results have about this many bytes and all differ.
pub(crate) fn look(bytes: usize) -> Tool {
    Tool::new("look", "Look", move |_: Value, call| async move { Ok(format!("{} {}", call.call(), prose(bytes))) })
        .read_only()
}

/// What a provider would be sent, a line for each thing.
pub(crate) fn wire(request: &ModelRequest) -> String {
    let messages = request.messages.iter().map(|message| format!("{}\n", json!(message.parts())));
    format!("{}\n{}\n{}", request.system, json!(request.tools), messages.collect::<String>())
}

pub(crate) fn tokens(request: &ModelRequest) -> u64 {
    wire(request).len() as u64 / 4
}
