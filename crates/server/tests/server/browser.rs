//! The console in Chromium. The steps and what they must show are in `tests/node/console`, and what the model says is
//! in `replies.json` there.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{AssistantMessage, Finish, MessageBody, Part};
use keelwork_core::model::{DeltaKind, Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest};
use keelwork_core::tool::{Flow, Tool, ToolContext, ToolError};
use keelwork_core::{Error, Key, Result, Usage, Usd, async_trait};
use keelwork_render::{Publish, RenderPlugin, Surfaces};
use keelwork_sdk::NamedAgent;
use keelwork_sqlite::Sqlite;
use keelwork_workspace::Workspace;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Notify;

use crate::node;
use crate::site::{Site, agent};

const CHECKOUT: &str = "def pay(order, gateway):
    for attempt in range(3):
        key = uuid4()
        if gateway.charge(order.total, key=key):
            return
";

/// One reply of the model. `$message` in a text stands for the last message that it was given.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Reply {
    text: Option<String>,
    parts: Vec<Part>,
    calls: Vec<(String, Value)>,
    finish: Option<Finish>,
    error: Option<String>,
    is_unpriced: bool,
}

impl Reply {
    fn step(&self, message: &str) -> Step {
        if let Some(error) = &self.error {
            return Step::fail(Error::new("model.auth", error.clone()));
        }
        let text = self.text.iter().map(|text| Part::text(text.replace("$message", message)));
        let mut step = Step::parts(text.chain(self.parts.iter().cloned())).usage(Usage::new(2140, 100));
        for (tool, arguments) in &self.calls {
            step = step.and_call(tool, arguments.clone());
        }
        if let Some(finish) = self.finish {
            step = step.finish(finish);
        }
        if self.is_unpriced { step } else { step.cost(Usd::from_nanos(7_920_000)) }
    }
}

/// A model that answers a user's message with the replies that are listed under its first word, in order.
fn script() -> ScriptedModel {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node/console/replies.json");
    let replies: HashMap<String, Vec<Reply>> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    ScriptedModel::from_fn(move |request| {
        let messages = &request.messages;
        let asked = messages.iter().rposition(|one| matches!(one.body(), MessageBody::User(_))).unwrap();
        let given = messages[asked..].iter().filter(|one| matches!(one.body(), MessageBody::Assistant(_))).count();
        let text = messages[asked].parts().text();
        let listed = replies.get(text.split(' ').next().unwrap()).and_then(|replies| replies.get(given));
        listed.unwrap_or(&replies["*"][0]).step(&messages.last().unwrap().parts().text())
    })
}

/// A scripted model that tells its story only as fast as the browser lets it.
struct Narrator(ScriptedModel, Arc<Notify>);

#[async_trait]
impl Model for Narrator {
    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.0.profile(choice)
    }

    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        if request.messages.last().is_none_or(|last| last.parts().text() != "Tell me a story") {
            return self.0.generate(request, observer).await;
        }
        for words in ["**Once** upon ", "a time."] {
            observer.delta(DeltaKind::Text, words);
            self.1.notified().await;
        }
        Ok(AssistantMessage::new("scripted:model", "**Once** upon a time."))
    }
}

fn charges(surfaces: Arc<OnceLock<Arc<dyn Surfaces>>>) -> Tool {
    let look_up = move |_: Value, call: ToolContext| {
        let surfaces = surfaces.get().unwrap().clone();
        async move {
            let found = json!({ "ch_81": "$49.00 at 09:14:02", "ch_82": "$49.00 at 09:14:32" });
            surfaces
                .publish_from(&call, Publish::new("charges", Key::new(call.idempotency_key())?, found.clone()))
                .await?;
            Ok(found.to_string())
        }
    };
    Tool::new("charges", "List an order's charges", look_up).read_only()
}

/// Its steps are a read, a typed question, a step whose outcome is unknown, and a signal that never comes.
fn book() -> Tool {
    Tool::durable("book", "Book a flight", |_: Value, mut flow: Flow| async move {
        flow.read("quote", |_| async { Ok::<_, ToolError>("$240".to_owned()) }).await?;
        flow.ask::<u32>("bags", "How many bags?").await?;
        let cut_off = |_| async { Err::<u32, _>(ToolError::unknown("the line went dead")) };
        let seat = flow.once("reserve", cut_off).await?;
        let ticket = flow.signal::<String>("ticketed").await.unwrap_or_default();
        Ok::<_, ToolError>(format!("Seat {seat}, with {}", ticket.as_deref().unwrap_or("no ticket")))
    })
}

/// Runs a script against a server of its own, and returns the agent's workspace.
async fn drive(name: &str) -> TempDir {
    let (folder, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("checkout.py"), CHECKOUT).unwrap();
    std::fs::write(folder.path().join("app.cfg"), "PORT=8080\nDEBUG=false\n").unwrap();
    let (go_on, surfaces) = (Arc::new(Notify::new()), Arc::new(OnceLock::new()));
    let refund = |_: Value, _| async { Err::<String, _>(ToolError::unknown("the gateway timed out")) };
    let transfer = |arguments: Value, _| async move { Ok(format!("Sent {arguments}")) };
    let script = script();
    let builder = agent(&script)
        .without("scripted-model")
        .provide::<dyn Model>("model", Arc::new(Narrator(script.clone(), go_on.clone())))
        .plugin(RenderPlugin::new())
        .plugin(Workspace::at(folder.path()).sandbox(false))
        .plugin(Sqlite::at(home.path().join("sessions.db")))
        .configure("tools", json!({ "ask": ["write"] }))
        .grant("fs.write")
        .grant("shell.exec")
        .tool(charges(surfaces.clone()))
        .tool(book())
        .tool(Tool::ask_user())
        .tool(Tool::new("refund", "Refund a charge", refund).needs_approval())
        .tool(Tool::new("transfer", "Transfer money", transfer).needs_approval())
        .agent(NamedAgent::new("auditor", "Audits an order").tools(["read", "transfer"]));
    let site = Site::start(builder, |server| server).await;
    surfaces.get_or_init(|| site.agent.port().unwrap());
    node::run(&format!("console/{name}.js"), &site, || go_on.notify_one()).await;
    folder
}

#[tokio::test]
async fn console_shows_replies_calls_and_costs_as_they_are() {
    let folder = drive("reading").await;
    assert!(std::fs::read_to_string(folder.path().join("checkout.py")).unwrap().contains("order-{order.id}"));
}

#[tokio::test]
async fn console_approves_answers_and_settles() {
    let folder = drive("deciding").await;
    assert_eq!(std::fs::read_to_string(folder.path().join("app.cfg")).unwrap(), "PORT=9090\nDEBUG=false\n");
}

#[tokio::test]
async fn console_loses_no_message_and_sends_none_twice() {
    drive("writing").await;
}

#[tokio::test]
async fn console_reaches_every_session_by_keyboard_and_on_a_phone() {
    drive("navigating").await;
}
