//! Several processes on a store that takes time to answer, and what is read of it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use keelwork::log::{Commit, CommitOutcome, Head, List, Page, SessionLog};
use keelwork::serde_json::{Value, json};
use keelwork::sessions::{Deliver, MemoryLog, WorkerPlugin};
use keelwork::{AgentBuilder, Result, SessionKey, Tool, TurnStatus, async_trait};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_tasks::{ListSchedules, ListTasks, NewSchedule, NewTask, TaskStatus, TasksPlugin, When, Work};
use tokio::time::sleep;

use crate::rig::{after_turn, agent, open, replying};

const A_WHILE: Duration = Duration::from_secs(5);

/// A store whose commits take time, and which counts the sessions that it looks at.
#[derive(Default)]
struct Distant {
    looked_at: AtomicUsize,
}

fn distant() -> Arc<Intercepted<Distant>> {
    Arc::new(Intercepted::new(Arc::new(MemoryLog::new()), Distant::default()).without_presence())
}

fn agent_on(store: &Arc<Intercepted<Distant>>, model: &ScriptedModel, plugin: TasksPlugin) -> AgentBuilder {
    keelwork::standard().provide::<dyn SessionLog>("store", store.clone()).plugin(model.clone()).plugin(plugin)
}

#[async_trait]
impl Intercept for Distant {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        self.looked_at.fetch_add(1, SeqCst);
        log.head(session).await
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        log.list(list).await.inspect(|page| _ = self.looked_at.fetch_add(page.items.len(), SeqCst))
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        sleep(Duration::from_millis(10)).await;
        log.commit(commit).await
    }
}

#[tokio::test(start_paused = true)]
async fn simultaneous_schedules_stay_within_the_limit() {
    let builder = agent_on(&distant(), &replying(|_| Step::hang()), TasksPlugin::new().without_worker());
    let (_agent, tasks, session) = open(builder.configure("tasks", json!({"max_schedules": 2}))).await;
    let daily = |id: &str| NewSchedule::new(session.key(), id, When::cron("@daily", "UTC").unwrap(), "go");
    let answers = join_all(["a", "b", "c", "d"].map(|id| tasks.schedule(daily(id)))).await;
    let refusals: Vec<_> =
        answers.iter().filter_map(|answer| answer.as_ref().err()).map(|error| error.code()).collect();
    assert_eq!(refusals, ["schedule.too_many"; 2]);

    let stored = tasks.schedules(ListSchedules::new(session.key().owner.clone())).await.unwrap().items;
    assert_eq!(stored.len(), 2);
    tasks.unschedule(&session.key().owner, &stored[0].id).await.unwrap();
    tasks.schedule(daily("e")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn simultaneous_starts_in_several_processes_stay_within_the_limit() {
    let store = distant();
    let model = replying(|_| Step::hang());
    let answers = join_all(["a", "b", "c", "d", "e"].map(async |id| {
        let (_agent, tasks, session) = open(agent_on(&store, &model, TasksPlugin::new().without_worker())).await;
        tasks.start(NewTask::new(session.key(), id, "go")).await
    }));
    let answers = answers.await;
    let refusals: Vec<_> = answers.iter().filter_map(|answer| Some(answer.as_ref().err()?.code())).collect();
    assert_eq!(refusals, ["task.too_many"; 3]);
}

#[tokio::test(start_paused = true)]
async fn ended_task_takes_no_room_though_its_start_was_cut_short() {
    let builder = agent_on(&distant(), &replying(|_| Step::hang()), TasksPlugin::new().without_worker());
    let (_agent, tasks, session) = open(builder.configure("tasks", json!({"max_per_parent": 1}))).await;
    let start = |id: &str| tasks.start(NewTask::new(session.key(), id, "go"));
    let stored = async {
        while tasks.status(session.key(), "a").await.is_err() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    // As if its process died after storing the task, and before freeing the room that it had reserved.
    tokio::select! {
        _ = start("a") => panic!("the start was not cut short"),
        () = stored => {}
    }
    assert_eq!(start("b").await.unwrap_err().code(), "task.too_many");

    tasks.cancel(session.key(), "a").await.unwrap();
    start("b").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn task_that_waits_costs_no_read_of_the_store() {
    let store = distant();
    let pay = Tool::new("pay", "Pay", |_: Value, _| async { Ok("paid") }).needs_approval();
    let builder = agent_on(&store, &replying(|_| Step::call("pay", json!({}))), TasksPlugin::new());
    let (_agent, tasks, session) = open(builder.tool(pay).plugin(WorkerPlugin::new())).await;
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    sleep(A_WHILE).await;
    store.intercept().looked_at.store(0, SeqCst);
    sleep(100 * A_WHILE).await;
    assert_eq!(store.intercept().looked_at.load(SeqCst), 0);
    assert_eq!(tasks.status(session.key(), "a").await.unwrap().status, TaskStatus::Suspended);
}

#[tokio::test(start_paused = true)]
async fn each_approval_is_announced_once_among_processes() {
    let (store, model) = (distant(), replying(|_| Step::call("pay", json!({}))));
    let pay = || Tool::new("pay", "Pay", |_: Value, _| async { Ok("paid") }).needs_approval();
    let (_idle, tasks, session) = open(agent_on(&store, &model, TasksPlugin::new().without_worker())).await;
    for id in ["a", "b"] {
        tasks.start(NewTask::new(session.key(), id, "go")).await.unwrap();
    }
    let _working = join_all([(); 3].map(|()| open(agent_on(&store, &model, TasksPlugin::new()).tool(pay())))).await;
    sleep(20 * A_WHILE).await;
    let state = session.state().await.unwrap();
    let mut told: Vec<_> = state.plugin_events().iter().map(|event| event.data::<Value>().unwrap()).collect();
    told.sort_by_key(|event| event["task"].to_string());
    assert_eq!(told.iter().map(|event| &event["task"]).collect::<Vec<_>>(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn slot_is_not_spent_on_a_task_that_another_process_has_taken() {
    let (log, model) = (MemoryLog::new(), replying(|_| Step::hang()));
    let options = json!({"concurrency": 1, "max_per_parent": 3});
    let process = || open(agent(&log, &model, TasksPlugin::new()).configure("tasks", options.clone()));
    let (_first, tasks, session) = process().await;
    for id in ["a", "b", "c"] {
        tasks.start(NewTask::new(session.key(), id, "go")).await.unwrap();
        sleep(A_WHILE).await;
    }
    let _second = process().await;
    sleep(A_WHILE).await;
    assert_eq!(model.requests().len(), 2);
    tasks.cancel(session.key(), "a").await.unwrap();
    sleep(A_WHILE).await;
    assert_eq!(model.requests().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn worker_leaves_a_tasks_turn_to_its_runner_and_takes_the_sessions_later_ones() {
    let (log, model) = (MemoryLog::new(), ScriptedModel::new([Step::hang(), Step::text("done"), Step::text("more")]));
    let (first, tasks, session) = open(agent(&log, &model, TasksPlugin::new())).await;
    let task = tasks.start(NewTask::new(session.key(), "a", Work::new("go").quiet())).await.unwrap();
    model.wait_for_requests(1).await;
    first.shutdown(Duration::ZERO).await.unwrap();

    let (other, tasks, session) =
        open(agent(&log, &model, TasksPlugin::new().without_worker()).plugin(WorkerPlugin::new())).await;
    sleep(30 * A_WHILE).await;
    assert_eq!(model.requests().len(), 1);
    let _runner = open(agent(&log, &model, TasksPlugin::new())).await;
    assert_eq!(tasks.wait(session.key(), "a").await.unwrap().reply, "done");

    sleep(A_WHILE).await;
    let child = other.session("ada", &task.session).await.unwrap();
    let entry = keelwork::event::InboxDelivered::new(keelwork::Key::random(), "again", task.principal);
    other.steps().sessions().deliver(Deliver::new(child.key().clone(), entry)).await.unwrap();
    assert_eq!(after_turn(&child, 2).await.unwrap().last_turn().unwrap().status(), Some(TurnStatus::Completed));
}

#[tokio::test(start_paused = true)]
async fn starting_polling_and_listing_cost_no_more_after_many_runs() {
    let store = distant();
    let model = replying(|text| if text == "hang" { Step::hang() } else { Step::text("done") });
    let (agent, tasks, session) = open(agent_on(&store, &model, TasksPlugin::new())).await;
    let empty = agent.session("ada", "empty").await.unwrap();
    tasks.start(NewTask::new(session.key(), "first", "hang")).await.unwrap();
    let mut costs = Vec::new();
    for round in 0..2 {
        for run in 0..25 {
            let id = format!("run-{round}-{run}");
            tasks.start(NewTask::new(session.key(), &id, Work::new("go").quiet())).await.unwrap();
            tasks.wait(session.key(), &id).await.unwrap();
        }
        sleep(A_WHILE).await;
        store.intercept().looked_at.store(0, SeqCst);
        let last = format!("last-{round}");
        tasks.start(NewTask::new(session.key(), &last, Work::new("go").quiet())).await.unwrap();
        sleep(A_WHILE).await;
        let recent = tasks.list(ListTasks::recent(session.key())).await.unwrap().items;
        assert_eq!(tasks.list(ListTasks::new(empty.key())).await.unwrap().items, []);
        assert_eq!(tasks.schedules(ListSchedules::new(session.key().owner.clone())).await.unwrap().items, []);
        costs.push(store.intercept().looked_at.load(SeqCst));

        let standing: Vec<_> = recent.iter().map(|task| (task.id.as_str(), task.status)).collect();
        assert_eq!(standing[..2], [("first", TaskStatus::Running), (last.as_str(), TaskStatus::Completed)]);
        assert_eq!(recent.len(), 1 + 20);
    }
    assert_eq!(costs[0], costs[1]);
    assert_eq!(tasks.list(ListTasks::new(session.key())).await.unwrap().items.len(), 53);
}
