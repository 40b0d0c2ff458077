//! Work in the background has its tenant's context and model.

use std::{sync::Arc, time::Duration};

use keelwork::hook::ChosenModel;
use keelwork::serde_json::json;
use keelwork::{AgentBuilder, TurnContext, sessions::MemoryLog};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_tasks::{ListTasks, NewSchedule, NewTask, TasksPlugin, When, Work};
use tokio::time::sleep;

use crate::rig::{after_turn, agent, open, replying};

/// Each tenant's model starts a task when it is told to, and otherwise says the tenant's name.
fn for_tenants(log: &MemoryLog, house: &ScriptedModel, plugin: TasksPlugin) -> AgentBuilder {
    agent(log, house, plugin).owner_model(|asked| async move {
        let tenant: String = asked.context.get()?;
        let model = replying(move |text| match text {
            "start" => Step::call("start_task", json!({ "prompt": "dig" })),
            _ => Step::text(&tenant),
        });
        Ok(ChosenModel::Custom { model: Arc::new(model), secrets: Vec::new() })
    })
}

#[tokio::test(start_paused = true)]
async fn task_and_the_answer_to_its_result_have_the_context_of_the_turn_that_started_it() {
    let (log, house) = (MemoryLog::new(), ScriptedModel::new([]));
    let (_first, tasks, session) =
        open(for_tenants(&log, &house, TasksPlugin::new().with_tools().without_worker())).await;
    session.turn("start").context("acme").await.unwrap();
    session.turn("hello").context("later").await.unwrap();

    let _second = open(for_tenants(&log, &house, TasksPlugin::new())).await;
    let state = after_turn(&session, 3).await.unwrap();
    assert_eq!(tasks.list(ListTasks::new(session.key())).await.unwrap().items[0].reply, "acme");
    assert_eq!(state.last_turn().unwrap().reply.text(), "acme");
    assert_eq!(house.requests().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn hosts_task_and_schedule_have_the_sessions_context_unless_they_are_given_one() {
    let (log, house) = (MemoryLog::new(), ScriptedModel::new([]));
    let (_agent, tasks, session) = open(for_tenants(&log, &house, TasksPlugin::new())).await;
    session.turn("hello").context("acme").await.unwrap();
    let work = || Work::new("dig").quiet();
    tasks.start(NewTask::new(session.key(), "a", work())).await.unwrap();
    tasks.start(NewTask::new(session.key(), "b", work().context(TurnContext::new("given").unwrap()))).await.unwrap();
    tasks
        .schedule(NewSchedule::new(session.key(), "c", When::cron("* * * * *", "UTC").unwrap(), work()))
        .await
        .unwrap();
    session.turn("hello").context("later").await.unwrap();
    sleep(Duration::from_secs(90)).await;

    let runs = tasks.list(ListTasks::new(session.key())).await.unwrap().items;
    assert_eq!(runs.iter().take(3).map(|run| run.reply.as_str()).collect::<Vec<_>>(), ["acme", "given", "acme"]);
}

#[tokio::test(start_paused = true)]
async fn worker_with_no_hook_does_not_give_a_tenants_task_to_its_own_model() {
    let (log, house) = (MemoryLog::new(), replying(|_| Step::text("house")));
    let (_first, tasks, session) = open(for_tenants(&log, &house, TasksPlugin::new().without_worker())).await;
    session.turn("hello").context("acme").await.unwrap();
    tasks.start(NewTask::new(session.key(), "a", Work::new("dig").quiet())).await.unwrap();

    let (plain, ..) = open(agent(&log, &house, TasksPlugin::new())).await;
    sleep(Duration::from_secs(20)).await;
    plain.shutdown(Duration::ZERO).await.unwrap();
    let _third = open(for_tenants(&log, &house, TasksPlugin::new())).await;
    assert_eq!(tasks.wait(session.key(), "a").await.unwrap().reply, "acme");
    assert_eq!(house.requests().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn task_in_a_session_with_no_turn_hides_its_owners_key_and_waits_for_the_hook() {
    const KEY: &str = "sk-acme-0a1b2c3d4e5f6a7b";
    let log = MemoryLog::new();
    let house = replying(|_| Step::text("house"));
    let with_hook = agent(&log, &house, TasksPlugin::new().without_worker()).owner_model(|_| async {
        Ok(ChosenModel::Custom { model: Arc::new(ScriptedModel::new([])), secrets: vec![KEY.into()] })
    });
    let (_first, tasks, session) = open(with_hook).await;
    let task = tasks.start(NewTask::new(session.key(), "a", Work::new(format!("dig with {KEY}")))).await.unwrap();
    assert_eq!(task.prompt, "dig with [redacted]");

    let _plain = open(agent(&log, &house, TasksPlugin::new())).await;
    sleep(Duration::from_secs(20)).await;
    assert_eq!(house.requests().len(), 0);
}
