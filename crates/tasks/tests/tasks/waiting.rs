//! A task that waits is not due, and still ends at its deadline or when its turn does, in whichever process.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{sync::Arc, time::Duration};

use keelwork::log::SessionLog;
use keelwork::serde_json::{Value, json};
use keelwork::{AgentBuilder, Error, Flow, Result, Session, Tool, async_trait};
use keelwork::{model::ModelErrorKind, sessions::MemoryLog};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_tasks::{Job, ListTasks, NewSchedule, NewTask, TaskRunner, TaskStatus, TasksPlugin, When, Work};
use tokio::time::{Instant, sleep};

use crate::rig::{after_turn, agent, open, replying};

/// Two polls.
const PROMPTLY: Duration = Duration::from_secs(2);
const MINUTE: Duration = Duration::from_secs(60);

/// An agent whose task `go` asks for one approval, and `twice` for two.
fn payer(log: &MemoryLog, plugin: TasksPlugin) -> AgentBuilder {
    let model = replying(|text| match text {
        "twice" => Step::call("pay", json!({"then": "go"})),
        "go" => Step::call("pay", json!({"then": "stop"})),
        _ => Step::text("done"),
    });
    let pay =
        Tool::new(
            "pay",
            "Pay",
            |arguments: Value, _| async move { Ok(arguments["then"].as_str().unwrap().to_owned()) },
        );
    agent(log, &model, plugin).tool(pay.needs_approval())
}

/// An agent whose task calls the durable tool that its prompt names, and then says `done`.
fn waiter(log: &MemoryLog) -> AgentBuilder {
    let model = replying(|text| match text {
        "sleep" | "listen" | "ask" => Step::call(text, json!({})),
        _ => Step::text("done"),
    });
    let sleeper = Tool::durable("sleep", "Sleep", |_: Value, mut flow: Flow| async move {
        flow.sleep("rest", 60 * MINUTE).await?;
        Ok("rested")
    });
    let listener = Tool::durable("listen", "Listen", |_: Value, mut flow: Flow| async move {
        flow.signal::<String>("parcel").await?;
        Ok("heard")
    });
    let asker = Tool::durable("ask", "Ask", |_: Value, mut flow: Flow| async move {
        flow.ask::<String>("colour", "Which colour?").await?;
        Ok("told")
    });
    agent(log, &model, TasksPlugin::new()).tool(sleeper).tool(listener).tool(asker)
}

/// Checks that the session has had one report, which ends the task `a` as `how` says, and that no other can follow.
async fn assert_reported_once(log: &MemoryLog, session: &Session, how: &str) {
    let messages = session.history().await.unwrap();
    let history: Vec<_> = messages.iter().map(|message| message.parts().text()).collect();
    assert_eq!(history.len(), 2, "{history:?}");
    assert!(history[0].starts_with(&format!("The background task `a` {how}.")), "{history:?}");
    assert_eq!(next_wake(log).await, None);
}

/// The time until anything in the store is due.
async fn next_wake(log: &MemoryLog) -> Option<Duration> {
    log.queues().await.unwrap().iter().map(|queue| queue.wake_at.since(queue.now)).min()
}

#[tokio::test(start_paused = true)]
async fn task_that_waits_for_an_approval_is_not_due_until_its_deadline() {
    let log = MemoryLog::new();
    let (_agent, tasks, session) = open(payer(&log, TasksPlugin::new())).await;
    tasks.start(NewTask::new(session.key(), "a", Work::new("go").timeout(10 * MINUTE))).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(next_wake(&log).await, Some(9 * MINUTE));

    sleep(9 * MINUTE + PROMPTLY).await;
    assert_eq!(tasks.status(session.key(), "a").await.unwrap().status, TaskStatus::TimedOut);
    after_turn(&session, 1).await.unwrap();
    assert_eq!(next_wake(&log).await, None);
}

#[tokio::test(start_paused = true)]
async fn task_that_waits_out_an_outage_is_not_due_between_its_attempts() {
    let log = MemoryLog::new();
    let down = |_| async { Err(Error::new("store.unavailable", "it is down").with_retryable(true).into()) };
    let builder = agent(&log, &replying(|_| Step::text("done")), TasksPlugin::new()).prompt_section(down);
    let (_agent, tasks, session) = open(builder).await;
    let task = tasks.start(NewTask::new(session.key(), "a", Work::new("go").quiet())).await.unwrap();
    sleep(5 * MINUTE).await;

    let child = session.key().sibling(task.session);
    let revision = async || log.head(&child).await.unwrap().unwrap().revision;
    let before = revision().await;
    let pause = next_wake(&log).await.unwrap();
    assert!(pause > PROMPTLY, "{pause:?}");
    sleep(pause - Duration::from_millis(1)).await;
    assert_eq!(revision().await, before);
    sleep(PROMPTLY).await;
    assert!(revision().await > before);
    assert_eq!(tasks.wait(session.key(), "a").await.unwrap().status, TaskStatus::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn each_approval_and_the_result_are_reported_when_a_process_with_no_worker_runs_the_turn() {
    let log = MemoryLog::new();
    let (_working, tasks, session) = open(payer(&log, TasksPlugin::new())).await;
    let (other, ..) = open(payer(&log, TasksPlugin::new().without_worker())).await;
    tasks.start(NewTask::new(session.key(), "a", "twice")).await.unwrap();
    for announced in [1, 2] {
        sleep(PROMPTLY).await;
        assert_eq!(session.state().await.unwrap().plugin_events().len(), announced);
        let task = tasks.status(session.key(), "a").await.unwrap();
        other.session("ada", &task.session).await.unwrap().approve(&task.approvals[0].approval).await.unwrap();
    }
    sleep(PROMPTLY).await;
    assert_eq!(tasks.status(session.key(), "a").await.unwrap().status, TaskStatus::Completed);
    assert!(session.history().await.unwrap()[0].parts().text().starts_with("The background task `a` has completed."));
    assert_eq!(next_wake(&log).await, None);
}

#[tokio::test(start_paused = true)]
async fn waiting_task_ends_promptly_when_its_turn_is_cancelled_or_its_session_removed() {
    let (agent, tasks, session) = open(payer(&MemoryLog::new(), TasksPlugin::new())).await;
    let cancelled = tasks.start(NewTask::new(session.key(), "cancelled", "go")).await.unwrap();
    let removed = tasks.start(NewTask::new(session.key(), "removed", "go")).await.unwrap();
    sleep(MINUTE).await;
    agent.session("ada", &cancelled.session).await.unwrap().cancel().await.unwrap();
    agent.session("ada", &removed.session).await.unwrap().remove().await.unwrap();
    sleep(PROMPTLY).await;
    let ended = tasks.list(ListTasks::new(session.key())).await.unwrap().items;
    let ended: Vec<_> = ended.iter().map(|task| (task.status, task.error.as_ref().map(Error::code))).collect();
    assert_eq!(ended, [(TaskStatus::Cancelled, None), (TaskStatus::Failed, Some("task.removed"))]);
}

#[tokio::test(start_paused = true)]
async fn task_and_schedule_wait_for_an_agent_of_the_name_that_made_them() {
    let log = MemoryLog::new();
    let named = |name, model: &ScriptedModel, plugin| open(agent(&log, model, plugin).name(name));
    let unused = replying(|_| Step::text("support's"));
    let (_maker, tasks, session) = named("billing", &unused, TasksPlugin::new().without_worker()).await;
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    let now = log.head(session.key()).await.unwrap().unwrap().now;
    tasks.schedule(NewSchedule::new(session.key(), "b", When::once(now), "go")).await.unwrap();

    let _support = named("support", &unused, TasksPlugin::new()).await;
    sleep(MINUTE).await;
    assert_eq!(tasks.status(session.key(), "a").await.unwrap().status, TaskStatus::Queued);
    assert_eq!(tasks.find_schedule(&session.key().owner, "b").await.unwrap().runs, 0);

    let _billing = named("billing", &replying(|_| Step::text("billing's")), TasksPlugin::new()).await;
    after_turn(&session, 2).await.unwrap();
    let runs = tasks.list(ListTasks::new(session.key())).await.unwrap().items;
    assert_eq!(runs.iter().map(|run| &run.reply).collect::<Vec<_>>(), ["billing's"; 2]);
    assert_eq!(unused.requests().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn time_spent_waiting_for_a_slot_or_for_admission_does_not_count_against_the_deadline() {
    let opens_at = Instant::now() + 5 * MINUTE;
    let admit = move |_| async move {
        let down = Error::new("store.unavailable", "it is down").with_retryable(true);
        if Instant::now() < opens_at { Err(down.into()) } else { Ok(keelwork::hook::Admit::Allow) }
    };
    let model = replying(|_| Step::hang());
    let builder = agent(&MemoryLog::new(), &model, TasksPlugin::new()).admission(admit);
    let (_agent, tasks, session) = open(builder.configure("tasks", json!({"concurrency": 1}))).await;
    for id in ["a", "b"] {
        tasks.start(NewTask::new(session.key(), id, Work::new("go").quiet().timeout(2 * MINUTE))).await.unwrap();
    }
    let mut deadlines = Vec::new();
    for id in ["a", "b"] {
        let task = tasks.wait(session.key(), id).await.unwrap();
        assert_eq!((task.status, task.ended_at), (TaskStatus::TimedOut, task.deadline));
        deadlines.push(task.deadline.unwrap().since(task.started_at));
    }
    deadlines.sort();
    assert!(deadlines[0] >= 7 * MINUTE && deadlines[1] >= deadlines[0] + 2 * MINUTE, "{deadlines:?}");
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn task_outlasts_ten_minutes_without_its_provider() {
    let log = MemoryLog::new();
    let back_at = Instant::now() + 10 * MINUTE;
    let overloaded = ModelErrorKind::Overloaded.error("503");
    let model =
        replying(move |_| if Instant::now() < back_at { Step::fail(overloaded.clone()) } else { Step::text("back") });
    let (_agent, tasks, session) = open(agent(&log, &model, TasksPlugin::new())).await;
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    sleep(9 * MINUTE).await;
    assert_eq!(tasks.status(session.key(), "a").await.unwrap().status, TaskStatus::Running);

    sleep(3 * MINUTE).await;
    let task = tasks.status(session.key(), "a").await.unwrap();
    assert_eq!((task.status, task.reply.as_str()), (TaskStatus::Completed, "back"));
    assert!((10..25).contains(&model.requests().len()), "{} requests", model.requests().len());
    assert_reported_once(&log, &session, "has completed").await;
}

#[tokio::test(start_paused = true)]
async fn task_goes_on_after_its_tool_has_slept_an_hour() {
    let log = MemoryLog::new();
    let (_agent, tasks, session) = open(waiter(&log)).await;
    tasks.start(NewTask::new(session.key(), "a", Work::new("sleep").timeout(120 * MINUTE))).await.unwrap();
    sleep(59 * MINUTE).await;
    assert_eq!(tasks.status(session.key(), "a").await.unwrap().status, TaskStatus::Running);
    assert_eq!(next_wake(&log).await, Some(MINUTE));

    sleep(2 * MINUTE).await;
    assert_reported_once(&log, &session, "has completed").await;
}

#[tokio::test(start_paused = true)]
async fn deadline_ends_a_task_whose_tool_sleeps_past_it() {
    let log = MemoryLog::new();
    let (_agent, tasks, session) = open(waiter(&log)).await;
    tasks.start(NewTask::new(session.key(), "a", "sleep")).await.unwrap();
    sleep(31 * MINUTE).await;
    assert_reported_once(&log, &session, "did not finish before its deadline").await;
}

#[tokio::test(start_paused = true)]
async fn task_goes_on_when_its_signal_comes() {
    let log = MemoryLog::new();
    let (agent, tasks, session) = open(waiter(&log)).await;
    let task = tasks.start(NewTask::new(session.key(), "a", "listen")).await.unwrap();
    sleep(20 * MINUTE).await;
    assert_eq!(tasks.status(session.key(), "a").await.unwrap().status, TaskStatus::Running);
    assert_eq!(next_wake(&log).await, Some(10 * MINUTE));

    agent.session("ada", &task.session).await.unwrap().signal("parcel", "delivered").await.unwrap();
    sleep(MINUTE).await;
    assert_reported_once(&log, &session, "has completed").await;
}

#[tokio::test(start_paused = true)]
async fn task_is_suspended_until_its_question_is_answered() {
    let log = MemoryLog::new();
    let (agent, tasks, session) = open(waiter(&log)).await;
    let task = tasks.start(NewTask::new(session.key(), "a", "ask")).await.unwrap();
    assert_eq!(tasks.wait(session.key(), "a").await.unwrap().status, TaskStatus::Suspended);

    let child = agent.session("ada", &task.session).await.unwrap();
    let question = child.waits().await.unwrap()[0].wait.clone();
    child.answer(question, "blue").await.unwrap();
    sleep(MINUTE).await;
    assert_reported_once(&log, &session, "has completed").await;
}

/// Counts its jobs, and begins none.
#[derive(Default)]
struct BrokenRunner(AtomicUsize);

#[async_trait]
impl TaskRunner for BrokenRunner {
    async fn run(&self, _: Job) -> Result<()> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Err(Error::new("pool.failed", "the pool is down"))
    }
}

#[tokio::test(start_paused = true)]
async fn runner_that_never_begins_the_turn_is_backed_off_and_the_task_times_out_with_its_error() {
    let log = MemoryLog::new();
    let runner = Arc::new(BrokenRunner::default());
    let builder = agent(&log, &replying(|_| Step::text("done")), TasksPlugin::new());
    let (_agent, tasks, session) = open(builder.provide::<dyn TaskRunner>("runner", runner.clone())).await;
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    for (pause, status) in [(MINUTE, TaskStatus::Queued), (31 * MINUTE, TaskStatus::TimedOut)] {
        sleep(pause).await;
        let task = tasks.status(session.key(), "a").await.unwrap();
        assert_eq!((task.status, task.error.as_ref().map(Error::code)), (status, Some("pool.failed")));
    }
    let attempts = runner.0.load(Ordering::Relaxed);
    assert!((20..150).contains(&attempts), "{attempts} attempts");
    assert_reported_once(&log, &session, "did not finish before its deadline").await;
}
