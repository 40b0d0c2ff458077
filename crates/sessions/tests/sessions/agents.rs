//! Unlike agents on one store.

use std::time::Duration;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::TurnStatus;
use keelwork_core::log::{Create, Read, SessionLog};
use keelwork_core::sessions::{Begin, Start};
use keelwork_core::turn::TurnRunner;
use keelwork_core::{Seq, SessionKey, label, model::Model, tool::Tool};
use keelwork_sdk::{Agent, AgentBuilder, Session};
use keelwork_sessions::{MemoryLog, SessionsPlugin, WorkerPlugin};
use serde_json::{Value, json};
use tokio::time::sleep;

const A_WHILE: Duration = Duration::from_secs(300);

/// An agent that has a tool of its own name, and takes these steps.
fn named(name: &str, log: &MemoryLog, steps: impl IntoIterator<Item = Step>) -> AgentBuilder {
    let tool = Tool::new(name, "Acts", |_: Value, _| async { Ok("acted") }).needs_approval();
    Agent::builder()
        .name(name)
        .plugin(log.handle())
        .plugin(SessionsPlugin::new())
        .plugin(keelwork_tools::ToolsPlugin::new())
        .plugin(keelwork_loop::LoopPlugin::new())
        .provide::<dyn Model>("model", std::sync::Arc::new(ScriptedModel::new(steps)))
        .tool(tool)
}

async fn open(agent: AgentBuilder) -> (Agent, Session) {
    let agent = agent.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    (agent, session)
}

async fn replies(session: &Session) -> Vec<String> {
    let state = session.state().await.unwrap();
    let turns = (1..).map_while(|number| state.turn(keelwork_core::TurnNumber(number)));
    turns.map(|turn| format!("{}: {}", turn.started.agent.clone().unwrap_or_default(), turn.reply.text())).collect()
}

#[tokio::test(start_paused = true)]
async fn approved_turn_is_completed_only_by_its_own_agent() {
    let log = MemoryLog::new();
    let (_billing, session) = open(named("billing", &log, [Step::call("billing", json!({}))])).await;
    let approval = session.turn("Refund").await.unwrap().approvals[0].approval.clone();
    let (support, same) = open(named("support", &log, [Step::text("wrong")]).plugin(WorkerPlugin::new())).await;

    assert_eq!(same.approve(&approval).await.unwrap_err().code(), "turn.other_agent");
    assert_eq!(support.run(Begin::new(session.key().clone(), Start::Due)).await, Ok(None));
    sleep(A_WHILE).await;
    let state = session.state().await.unwrap();
    assert_eq!((state.last_turn().unwrap().status(), state.open_calls().count()), (Some(TurnStatus::Suspended), 1));

    let _worker = open(named("billing", &log, [Step::text("refunded")]).plugin(WorkerPlugin::new())).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(replies(&session).await, ["billing: refunded"]);
}

#[tokio::test(start_paused = true)]
async fn interrupted_turn_and_inbox_entry_each_go_to_their_own_agent() {
    let log = MemoryLog::new();
    let (billing, session) = open(named("billing", &log, [Step::hang()])).await;
    let running = session.turn("Refund").spawn();
    sleep(Duration::from_secs(1)).await;
    let (_support, same) = open(named("support", &log, [Step::text("hello")]).plugin(WorkerPlugin::new())).await;
    same.deliver("greeting", "Hello").await.unwrap();
    billing.shutdown(Duration::ZERO).await.unwrap();
    drop(running);
    sleep(A_WHILE).await;
    assert_eq!(replies(&same).await, ["billing: "]);

    let _worker = open(named("billing", &log, [Step::text("refunded")]).plugin(WorkerPlugin::new())).await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(replies(&same).await, ["billing: refunded", "support: hello"]);
    assert_eq!(log.head(same.key()).await.unwrap().unwrap().header.labels[label::AGENT], "support");
}

#[tokio::test(start_paused = true)]
async fn turn_that_was_stored_with_no_name_can_be_continued_by_a_named_agent() {
    let log = MemoryLog::new();
    let steps = [Step::call("billing", json!({})), Step::text("refunded")];
    let (agent, session) = open(named("billing", &log, steps)).await;
    let approval = session.turn("Refund").await.unwrap().approvals[0].approval.clone();
    let mut old = Create::new(SessionKey::new("ada", "old").unwrap().into());
    old.records = log.read(Read::new(session.key().clone(), Seq(0))).await.unwrap();
    let mut started: Value = serde_json::from_slice(&old.records[0].entry.payload).unwrap();
    assert_eq!(started.as_object_mut().unwrap().remove("agent"), Some(json!("billing")));
    old.records[0].entry.payload = started.to_string().into();
    log.create(old).await.unwrap();

    assert_eq!(agent.session("ada", "old").await.unwrap().approve(&approval).await.unwrap().reply, "refunded");
}

#[tokio::test]
async fn name_that_cannot_be_a_queues_is_refused() {
    for name in ["", "keelwork:tasks:default", "two\nlines", &"x".repeat(201)] {
        let error = named("billing", &MemoryLog::new(), []).name(name).build().await.unwrap_err();
        assert!(error.code() == "graph.invalid" && error.message().contains("must be 1 to 200 bytes"), "{error}");
    }
}
