//! Notes, as a model and a host use them.

mod crashes;
mod hosts;
mod sessions;

use std::sync::Arc;

use keelwork_conformance::Step;
use keelwork_notes::{Notebook, Notes};
use keelwork_sdk::{Agent, AgentBuilder};
use serde_json::json;

fn remember(text: &str) -> Step {
    Step::call("remember", json!({ "text": text }))
}

fn forget(id: &str) -> Step {
    Step::call("forget", json!({ "id": id }))
}

async fn with_notes(builder: AgentBuilder) -> (Agent, Arc<Notebook>) {
    let agent = builder.plugin(Notes::new()).build().await.unwrap();
    let notebook = agent.port().unwrap();
    (agent, notebook)
}

async fn texts(notebook: &Notebook, owner: &str) -> Vec<String> {
    notebook.list(owner).await.unwrap().into_iter().map(|note| note.text).collect()
}
