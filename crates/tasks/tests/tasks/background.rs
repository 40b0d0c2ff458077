//! What the kit leaves out: forks, the agent's own grants and hooks, removal, shutdown and the stored format.

use std::time::Duration;

use keelwork::hook::Admit;
use keelwork::log::{Commit, CommitOutcome, List, SessionLog};
use keelwork::serde_json::{self, Value, json};
use keelwork::{Error, Tool, TurnNumber, TurnStatus, sessions::MemoryLog};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_tasks::{ListTasks, NewSchedule, NewTask, TaskStatus, TasksPlugin, When, Work};
use tokio::time::{Instant, sleep};

use crate::rig::{after_turn, agent, open, replying};

fn echo() -> ScriptedModel {
    ScriptedModel::from_fn(|request| Step::text(format!("read {}", request.messages.len())))
}

#[tokio::test(start_paused = true)]
async fn forked_task_reads_the_conversation_and_a_fresh_one_does_not() {
    let (agent, tasks, session) = open(agent(&MemoryLog::new(), &echo(), TasksPlugin::new())).await;
    session.turn("hello").await.unwrap();
    for (id, work, reply) in [("fresh", Work::new("go"), "read 1"), ("forked", Work::new("go").forked(), "read 3")] {
        tasks.start(NewTask::new(session.key(), id, work.quiet())).await.unwrap();
        assert_eq!(tasks.wait(session.key(), id).await.unwrap().reply, reply);
    }
    sleep(Duration::from_secs(5)).await;
    assert_eq!(session.history().await.unwrap().len(), 2, "quiet tasks report nothing");

    session.remove().await.unwrap();
    let mut everything = List::new(session.key().owner.clone());
    everything.kind = None;
    let left = agent.list(everything).await.unwrap().items;
    assert_eq!(left.len(), 3, "a marker stays for the id of the session and of each task");
    assert!(left.iter().all(|head| head.header.key.id.as_str().starts_with("keelwork:removed:")), "{left:?}");
}

#[tokio::test(start_paused = true)]
async fn process_that_runs_a_task_adds_none_of_its_own_grants() {
    let (log, model) = (MemoryLog::new(), echo());
    let (_maker, tasks, session) = open(agent(&log, &model, TasksPlugin::new().without_worker()).grant("read")).await;
    session.turn("hello").await.unwrap();
    let task = tasks.start(NewTask::new(session.key(), "a", Work::new("go").grant("read"))).await.unwrap();
    let (worker, ..) = open(agent(&log, &model, TasksPlugin::new()).grant("launch")).await;
    let parent = after_turn(&session, 2).await.unwrap();
    let child = worker.session("ada", &task.session).await.unwrap().state().await.unwrap();
    for state in [parent, child] {
        assert_eq!(state.last_turn().unwrap().started.grants, ["read".into()].into());
    }
}

#[tokio::test(start_paused = true)]
async fn task_that_is_cancelled_before_it_runs_never_reaches_a_model() {
    let (log, model) = (MemoryLog::new(), echo());
    let (_idle, tasks, session) = open(agent(&log, &model, TasksPlugin::new().without_worker())).await;
    let task = tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    tasks.cancel(session.key(), "a").await.unwrap();
    let (worker, ..) = open(agent(&log, &model, TasksPlugin::new())).await;
    sleep(Duration::from_secs(5)).await;
    // As a runner would that was given the job before the cancel.
    let late = worker.session("ada", &task.session).await.unwrap().turn("go").key("task").await.unwrap();
    assert_eq!((late.status, model.requests().len()), (TurnStatus::Cancelled, 0));
}

#[tokio::test(start_paused = true)]
async fn refusal_by_the_admission_hook_is_reported_as_a_failure() {
    let builder = agent(&MemoryLog::new(), &echo(), TasksPlugin::new());
    let (_agent, tasks, session) = open(builder.admission(|_| async { Ok(Admit::Refuse("closed".into())) })).await;
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    let told = after_turn(&session, 1).await.unwrap().history()[0].parts().text().into_owned();
    assert!(
        told.starts_with("The background task `a` has failed.") && told.contains("closed [turn.refused]"),
        "{told}"
    );
}

#[tokio::test(start_paused = true)]
async fn outage_in_a_hook_delays_a_task_and_does_not_fail_it() {
    let start = Instant::now();
    let until = move |seconds| match start.elapsed() < Duration::from_secs(seconds) {
        true => Err(Error::new("store.unavailable", "it is down").with_retryable(true)),
        false => Ok(()),
    };
    let builder = agent(&MemoryLog::new(), &echo(), TasksPlugin::new())
        .admission(move |_| async move { Ok(until(100).map(|()| Admit::Allow)?) })
        .prompt_section(move |_| async move { Ok(until(200).map(|()| None)?) });
    let (_agent, tasks, session) = open(builder).await;
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    assert_eq!(tasks.wait(session.key(), "a").await.unwrap().status, TaskStatus::Completed);
}

#[tokio::test(start_paused = true)]
async fn result_is_answered_with_the_parents_tools_and_model_and_not_the_tasks() {
    let tool = |name| Tool::new(name, "A tool", |_: Value, _| async { Ok(()) });
    let builder = agent(&MemoryLog::new(), &echo(), TasksPlugin::new());
    let (_agent, tasks, session) = open(builder.tool(tool("search")).tool(tool("pay")).tool(tool("wipe"))).await;
    session.turn("hello").only_tools(["search", "pay"]).await.unwrap();
    let mut work = Work::new("go");
    work.settings.tools = Some(vec!["search".into()]);
    work.settings.model.model = Some("fast".into());
    work.settings.max_steps = Some(1);
    tasks.start(NewTask::new(session.key(), "a", work)).await.unwrap();

    let state = after_turn(&session, 2).await.unwrap();
    let settings = |number| &state.turn(TurnNumber(number)).unwrap().started.settings;
    assert_eq!(settings(2), settings(1));
}

#[tokio::test(start_paused = true)]
async fn parent_does_not_repeat_its_tasks_unknown_payment_unasked() {
    let asks = |text: &str| text == "go" || text.starts_with("The background task");
    let model = replying(move |text| if asks(text) { Step::call("pay", json!({})) } else { Step::text("not sure") });
    let pay = Tool::new("pay", "Pay", |_: Value, _| async { Err::<(), _>("timed out".into()) });
    let (_agent, tasks, session) = open(agent(&MemoryLog::new(), &model, TasksPlugin::new()).tool(pay)).await;
    let task = tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    after_turn(&session, 1).await.unwrap();
    let asked = session.approvals().await.unwrap();
    assert!(asked[0].reason.contains(&format!("in session `{}` is unknown", task.session)), "{asked:?}");
}

#[tokio::test(start_paused = true)]
async fn parents_journal_is_told_of_an_approval_once_and_the_deadline_voids_it() {
    let model = replying(|text| if text == "go" { Step::call("pay", json!({})) } else { Step::text("noted") });
    let pay = Tool::new("pay", "Pay", |_: Value, _| async { Ok("paid") }).needs_approval();
    let (agent, tasks, session) = open(agent(&MemoryLog::new(), &model, TasksPlugin::new()).tool(pay)).await;
    tasks.start(NewTask::new(session.key(), "a", Work::new("go").timeout(Duration::from_secs(30)))).await.unwrap();
    let task = tasks.wait(session.key(), "a").await.unwrap();
    let (state, approval) = (after_turn(&session, 1).await.unwrap(), &task.approvals[0].approval);

    let told: Vec<Value> = state.plugin_events().iter().map(|event| event.data().unwrap()).collect();
    assert_eq!(told, [json!({"task": "a", "child": task.session, "approval": approval, "tool": "pay"})]);
    let late = agent.session("ada", &task.session).await.unwrap().approve(approval).await;
    assert_eq!(late.unwrap_err().code(), "approval.cancelled");
}

#[tokio::test(start_paused = true)]
async fn task_that_a_shutdown_interrupts_is_finished_by_the_next_process() {
    let (log, model) = (MemoryLog::new(), ScriptedModel::new([Step::hang(), Step::text("x".repeat(40_000))]));
    let (first, tasks, session) = open(agent(&log, &model, TasksPlugin::new())).await;
    tasks.start(NewTask::new(session.key(), "a", Work::new("go").quiet())).await.unwrap();
    model.wait_for_requests(1).await;
    first.shutdown(Duration::ZERO).await.unwrap();
    let (_second, tasks, session) = open(agent(&log, &model, TasksPlugin::new())).await;
    let task = tasks.wait(session.key(), "a").await.unwrap();
    assert_eq!((task.status, task.reply), (TaskStatus::Completed, "x".repeat(32 << 10) + "\n[the rest is cut]"));
}

#[tokio::test(start_paused = true)]
async fn result_waits_for_room_in_a_full_inbox() {
    let model = replying(|text| if text == "hang" { Step::hang() } else { Step::text("noted") });
    let builder = agent(&MemoryLog::new(), &model, TasksPlugin::new()).configure("sessions", json!({"max_waiting": 1}));
    let (_agent, tasks, session) = open(builder).await;
    let _in_flight = session.turn("hang").spawn();
    model.wait_for_requests(1).await;
    // A key of the host's that looks like the task's does not stand in for its result.
    session.deliver("task:a", "hello").await.unwrap();
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    session.cancel().await.unwrap();
    assert_eq!(
        after_turn(&session, 3).await.unwrap().last_turn().unwrap().entry.as_ref().unwrap().as_str(),
        "keelwork:task:a"
    );
}

#[tokio::test(start_paused = true)]
async fn tasks_are_listed_in_pages() {
    let builder = agent(&MemoryLog::new(), &echo(), TasksPlugin::new().without_worker());
    let (agent, tasks, session) = open(builder.configure("tasks", json!({"max_per_parent": 3}))).await;
    tasks.start(NewTask::new(agent.session("ada", "t").await.unwrap().key(), "other", "go")).await.unwrap();
    for id in ["c", "a", "b"] {
        tasks.start(NewTask::new(session.key(), id, "go")).await.unwrap();
    }
    let mut list = ListTasks::new(session.key());
    for (after, ids, has_more) in [(None, "ab", true), (Some("b"), "c", false)] {
        list.after = after.map(str::to_owned);
        list.limit = 2;
        let page = tasks.list(list.clone()).await.unwrap();
        assert_eq!(
            (page.items.iter().map(|task| &*task.id).collect::<String>(), page.has_more),
            (ids.into(), has_more)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stored_format_is_pinned_and_a_later_one_is_refused() {
    let log = MemoryLog::new();
    let (_agent, tasks, session) = open(agent(&log, &echo(), TasksPlugin::new().without_worker())).await;
    tasks.start(NewTask::new(session.key(), "a", "go")).await.unwrap();
    tasks.cancel(session.key(), "a").await.unwrap();
    tasks.schedule(NewSchedule::new(session.key(), "b", When::cron("@daily", "UTC").unwrap(), "go")).await.unwrap();

    let mut internal = List::new(session.key().owner.clone());
    internal.kind = Some(keelwork::log::SessionKind::Internal);
    let heads = log.list(internal).await.unwrap().items;
    let ids: Vec<_> = heads.iter().map(|head| head.header.key.id.as_str()).collect();
    let parent = "043a718774c572bd8a25adbeb1bfcd5c";
    assert_eq!(
        ids,
        [
            "keelwork:quota:schedules".into(),
            format!("keelwork:quota:tasks:{}", keelwork::Digest::of(b"s")),
            "keelwork:schedule:b".into(),
            format!("keelwork:task:{parent}:a")
        ]
    );
    let stored: Vec<Value> = heads.iter().map(|head| serde_json::from_slice(&head.state).unwrap()).collect();
    let fields = |value: &Value| {
        let mut names: Vec<_> = value.as_object().unwrap().keys().cloned().collect();
        names.sort();
        names.join(" ")
    };
    let expected = [
        "format open parent",
        "format open parent",
        "by_model digest format id intent labels last_run last_skip missed next overlap parent parent_incarnation queue runs when work",
        "child closed digest end first_run_at format id parent parent_incarnation principal queue schedule started_at timeout_seconds untrusted work",
        "at error limit reply status",
    ];
    assert_eq!([&stored[0], &stored[1], &stored[2], &stored[3], &stored[3]["end"]].map(fields), expected);
    let work = json!({"prompt": "go", "fork": false, "report": true, "principal": null, "grants": [], "settings": {}, "timeout_seconds": null});
    assert_eq!((&stored[3]["work"], &stored[3]["format"]), (&work, &json!(2)));
    assert_eq!(stored[2]["when"], json!({"cron": "@daily", "zone": "UTC"}));

    let mut commit = Commit::new(heads[3].header.key.clone(), heads[3].header.incarnation, heads[3].revision);
    commit.state = Some(r#"{"format": 3}"#.into());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    assert_eq!(tasks.cancel(session.key(), "a").await.unwrap_err().code(), "store.newer_format");
}

#[tokio::test(start_paused = true)]
async fn known_secret_is_not_stored_with_a_task_or_a_schedule() {
    let builder = agent(&MemoryLog::new(), &echo(), TasksPlugin::new().without_worker()).secret("kw-0a1b2c3d");
    let (_agent, tasks, session) = open(builder).await;
    let task = tasks.start(NewTask::new(session.key(), "a", "use kw-0a1b2c3d")).await.unwrap();
    let daily = When::cron("0 9 * * *", "UTC").unwrap();
    let schedule = tasks.schedule(NewSchedule::new(session.key(), "b", daily, "use kw-0a1b2c3d")).await.unwrap();
    assert_eq!([task.prompt, schedule.prompt], ["use [redacted]"; 2]);
}
