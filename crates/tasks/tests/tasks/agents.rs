//! Tasks and named agents.

use keelwork::serde_json::json;
use keelwork::{AgentBuilder, NamedAgent, sessions::MemoryLog};
use keelwork_conformance::{ScriptedModel, Step, rig::Runs};
use keelwork_tasks::{ListTasks, NewTask, TaskStatus, TasksPlugin, Work};

use crate::rig::{after_turn, agent, open};

/// Each agent answers with its system prompt, unless it is told to call a tool.
fn office() -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| match &*request.messages.last().unwrap().parts().text() {
        "start" => Step::call("start_task", json!({ "prompt": "dig" })),
        "the bill" => Step::call("pay", json!({})),
        text => match text.strip_prefix("delegate ") {
            Some(task) => Step::call("clerk", json!({ "task": task })),
            None => Step::text(&*request.system),
        },
    });
    let clerk = NamedAgent::new("clerk", "Works").system("clerk").tools(["start_task"]);
    let clerk = clerk.tool(Runs::default().tool("pay").needs_approval());
    agent(&MemoryLog::new(), &model, TasksPlugin::new().with_tools()).system("root").agent(clerk)
}

#[tokio::test(start_paused = true)]
async fn task_is_done_by_the_agent_that_it_names_and_answered_by_the_sessions() {
    let (_agent, tasks, session) = open(office()).await;
    tasks.start(NewTask::new(session.key(), "a", Work::new("dig").agent("clerk"))).await.unwrap();
    assert_eq!(tasks.wait(session.key(), "a").await.unwrap().reply, "clerk");
    assert_eq!(after_turn(&session, 1).await.unwrap().last_turn().unwrap().reply.text(), "root");

    tasks.start(NewTask::new(session.key(), "b", Work::new("dig").agent("nobody"))).await.unwrap();
    let failed = tasks.wait(session.key(), "b").await.unwrap();
    assert_eq!((failed.status, failed.error.unwrap().code()), (TaskStatus::Failed, "input.unknown_agent"));
}

#[tokio::test(start_paused = true)]
async fn task_that_a_named_agent_starts_is_that_agents() {
    let (_agent, tasks, session) = open(office()).await;
    session.turn("start").agent("clerk").await.unwrap();
    after_turn(&session, 2).await.unwrap();
    assert_eq!(tasks.list(ListTasks::new(session.key())).await.unwrap().items[0].reply, "clerk");
}

#[tokio::test(start_paused = true)]
async fn delegated_turn_starts_no_task() {
    let (agent, tasks, session) = open(office()).await;
    session.turn("delegate start").await.unwrap();
    let child = session.state().await.unwrap().delegations().next().unwrap().started.child.clone();
    let child = agent.existing_session(&session.key().owner, child).await.unwrap();
    assert!(tasks.list(ListTasks::new(child.key())).await.unwrap().items.is_empty());
    assert!(json!(child.events().await.unwrap()).to_string().contains("a delegated turn cannot start a task"));
}

#[tokio::test(start_paused = true)]
async fn task_shows_and_announces_the_approval_of_a_turn_that_it_delegated() {
    let (agent, tasks, session) = open(office()).await;
    tasks.start(NewTask::new(session.key(), "a", Work::new("delegate the bill").quiet())).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    let task = tasks.status(session.key(), "a").await.unwrap();
    assert_eq!((task.status, task.approvals.len()), (TaskStatus::Suspended, 1));
    assert!(session.events().await.unwrap().iter().any(|event| event.kind() == "task.waiting"));

    let own = agent.existing_session(&session.key().owner, &task.session).await.unwrap();
    own.decide(&task.approvals[0].approval, keelwork::Decision::approve()).await.unwrap();
    assert_eq!(tasks.wait(session.key(), "a").await.unwrap().status, TaskStatus::Completed);
}
