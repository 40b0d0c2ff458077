//! Tools that wait.

mod chat;
mod clients;
mod deploys;
mod questions;
mod races;
mod second_person;
mod signals;
mod steps;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keelwork_conformance::rig::{standard, without_model};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{MessageBody, ToolStatus};
use keelwork_core::tool::{Flow, Tool, ToolError};
use keelwork_core::turn::Outcome;
use keelwork_core::{Principal, Role};
use keelwork_sdk::{AgentBuilder, Session};
use keelwork_sessions::{MemoryLog, WorkerPlugin};
use serde_json::{Value, json};

const DAY: Duration = Duration::from_secs(86_400);

/// The outside world: each effect that has happened, with its key.
#[derive(Clone, Default)]
struct World(Arc<Mutex<Vec<(String, String)>>>);

impl World {
    async fn act(&self, effect: &str, key: String) -> Result<String, ToolError> {
        self.0.lock().unwrap().push((effect.into(), key));
        Ok(format!("{effect}-1"))
    }

    fn effects(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(|(effect, _)| effect.clone()).collect()
    }

    fn keys(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(|(_, key)| key.clone()).collect()
    }

    /// A durable tool called `pay`.
    fn tool<F>(&self, run: impl Fn(World, Flow) -> F + Send + Sync + 'static) -> Tool
    where
        F: Future<Output = Result<String, ToolError>> + Send + 'static,
    {
        let world = self.clone();
        Tool::durable("pay", "Pay", move |_: Value, flow| run(world.clone(), flow))
    }

    /// Reserves, waits three days for the signal `reserve-1`, and then notifies or releases.
    fn payout(&self) -> Tool {
        self.tool(|world, mut flow| async move {
            let hold = flow.once("reserve", |key| world.act("reserve", key)).await?;
            let Some(amount) = flow.signal::<u32>(&hold).within(3 * DAY).await? else {
                flow.idempotent("release", |key| world.act("release", key)).await?;
                return Ok("Released.".into());
            };
            flow.idempotent("notify", |key| world.act("notify", key)).await?;
            Ok(format!("Paid {amount}."))
        })
    }
}

/// A model that calls a tool on "call TOOL ARGUMENTS", and otherwise repeats the last message.
fn obedient() -> ScriptedModel {
    ScriptedModel::from_fn(|request| {
        let last = request.messages.last().unwrap();
        let text = last.parts().text();
        match text.strip_prefix("call ").and_then(|call| call.split_once(' ')) {
            Some((tool, arguments)) if matches!(last.body(), MessageBody::User(_)) => {
                Step::call(tool, serde_json::from_str(arguments).unwrap())
            }
            _ => Step::text(format!("Heard: {text}")),
        }
    })
}

fn chatting() -> AgentBuilder {
    standard().plugin(obedient())
}

/// A process with no model on `store`, and its handle of the one session.
async fn process(store: &MemoryLog, tool: Tool) -> Session {
    keelwork_conformance::rig::session(without_model().plugin(store.handle()).tool(tool)).await
}

fn with_worker(builder: AgentBuilder) -> AgentBuilder {
    builder.plugin(WorkerPlugin::new())
}

async fn pay(session: &Session) -> Outcome {
    session.call("pay", json!({})).await.unwrap()
}

fn acting(session: &Session, id: &str, role: Role) -> Session {
    session.acting_as(Principal::new(id, role))
}

fn status(outcome: &Outcome) -> ToolStatus {
    outcome.result.as_ref().unwrap().status
}

fn waits_for(outcome: &Outcome) -> Vec<&'static str> {
    outcome.waits.iter().map(|wait| wait.kind.name()).collect()
}

/// Lets background work run. Time is paused, so this ends once every task is idle.
async fn settle_down() {
    tokio::time::sleep(Duration::from_secs(5)).await;
}
