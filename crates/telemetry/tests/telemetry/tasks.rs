//! Work that outlives the turn that began it. These run on one thread, so that workers have the test's subscriber.

use std::{sync::Arc, time::Duration};

use keelwork::guided::{
    ActError, Actuator, Authorization, AuthorizationRequest, Finding, GuidedTasks, Observation, ObserveCall,
    OperationCall,
};
use keelwork::tasks::{NewTask, Tasks, TasksPlugin, Work};
use keelwork::{CancelReason, Cancellation, Error, Grants, Key, Owner, Result, async_trait, sessions::MemoryLog};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::json;

use crate::rig::Rig;

#[tokio::test]
async fn background_task_is_exported_under_its_call_without_holding_that_turn_back() {
    let (rig, release) = (Rig::new(), Cancellation::new());
    let released = release.clone();
    let model = ScriptedModel::from_fn(move |request| match &request.messages[..] {
        [first] if first.parts().text() == "Delegate" => Step::call("start_task", json!({"prompt": "Audit"})),
        [_] => Step::text("Audited").after(released.clone()),
        _ => Step::text("Noted"),
    });
    let agent =
        keelwork::standard().plugin(model.clone()).plugin(TasksPlugin::new().with_tools()).build().await.unwrap();
    agent.session("owner", "parent").await.unwrap().turn("Delegate").await.unwrap();
    model.wait_for_requests(3).await;
    assert_eq!(rig.received().await.each("invoke_agent", "gen_ai.conversation.id"), json!(["parent"]));

    release.cancel(CancelReason::Requested);
    // The parent answers the task's report.
    model.wait_for_requests(4).await;
    agent.shutdown(Duration::from_secs(60)).await.unwrap();
    let received = rig.received().await;
    let branch = ["    execute_tool start_task", "      task", "        invoke_agent"];
    assert!(received.tree().windows(3).any(|lines| lines == branch), "{:#?}", received.tree());
    assert_eq!(received.by("keelwork.task.duration", "keelwork.task.kind"), json!({"background": 1}));
}

#[tokio::test]
async fn delegated_turn_is_exported_under_its_call_with_its_agents_name() {
    let rig = Rig::new();
    let model =
        ScriptedModel::new([Step::call("auditor", json!({"task": "Audit"})), Step::text("Fine"), Step::text("Ok")]);
    let builder = keelwork::standard().plugin(model).agent(keelwork::NamedAgent::new("auditor", "Audits"));
    builder.build().await.unwrap().session("owner", "parent").await.unwrap().turn("Delegate").await.unwrap();
    let tree = rig.received().await.tree();
    let branch = ["    execute_tool auditor", "      invoke_agent auditor"];
    assert!(tree.windows(2).any(|lines| lines == branch), "{tree:#?}");
}

#[tokio::test(start_paused = true)]
async fn task_that_is_cancelled_or_runs_out_of_time_says_so() {
    let (rig, model) = (Rig::new(), ScriptedModel::from_fn(|_| Step::hang()));
    let agent = keelwork::standard().plugin(model.clone()).plugin(TasksPlugin::new()).build().await.unwrap();
    let (tasks, parent) = (agent.port::<dyn Tasks>().unwrap(), agent.session("owner", "parent").await.unwrap());
    for id in ["stopped", "slow"] {
        tasks
            .start(NewTask::new(parent.key(), id, Work::new("Audit").quiet().timeout(Duration::from_secs(5))))
            .await
            .unwrap();
    }
    model.wait_for_requests(2).await;
    tasks.cancel(parent.key(), "stopped").await.unwrap();
    tasks.wait(parent.key(), "slow").await.unwrap();
    agent.shutdown(Duration::from_secs(60)).await.unwrap();
    tokio::time::resume();
    let ended = rig.received().await.by("keelwork.task.duration", "error.type");
    assert_eq!(ended, json!({"cancelled": 1, "task.timed_out": 1}));
}

struct Unplugged;

#[async_trait]
impl Actuator for Unplugged {
    fn capabilities(&self) -> Grants {
        ["click".into()].into()
    }

    async fn observe(&self, _: ObserveCall) -> Result<Observation> {
        Err(Error::new("device.unplugged", "plug it in"))
    }

    async fn act(&self, _: OperationCall) -> Result<Finding, ActError> {
        Ok(Finding::Unknown)
    }
}

#[tokio::test]
async fn guided_tasks_driver_has_a_span_that_says_how_it_ended() {
    let (rig, (ended, mut endings)) = (Rig::new(), tokio::sync::mpsc::unbounded_channel());
    let policy = |_: &AuthorizationRequest| Some(Authorization::new(Key::random(), ["click"]));
    let tasks =
        GuidedTasks::builder(Arc::new(MemoryLog::new()), Unplugged, policy).allow_volatile().driver(move |_, _| {
            let ended = ended.clone();
            async move {
                tracing::info_span!("plan").in_scope(|| ended.send(()).unwrap());
                Err(Error::new("plan.none", "there is no plan"))
            }
        });
    let tasks = tasks.build().unwrap();
    tasks.create(&Owner::new("ada").unwrap(), "Book a table").await.unwrap();
    endings.recv().await.unwrap();

    let received = rig.received().await;
    assert_eq!(received.tree(), ["task", "  plan"]);
    let labels = json!({"keelwork.task.kind": "guided", "error.type": "plan.none"});
    assert_eq!(received.series("keelwork.task.duration"), [(labels, 1.0)]);
}
