//! Records of format 1, which every later version must read, carry on and know a repeat of. Never change the file.

use std::{collections::BTreeMap, time::Duration};

use keelwork::log::{Commit, CommitOutcome, Create, Header, Labels, SessionLog};
use keelwork::serde_json::{self, Value, json};
use keelwork::sessions::{MemoryLog, WorkerPlugin};
use keelwork::{Incarnation, Limit, Session, SessionId, SessionKey, Timestamp, Tool};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_durable::migration::convert_format_1;
use keelwork_tasks::{ListTasks, NewSchedule, NewTask, TaskStatus, TasksPlugin, When, Work};
use tokio::time::sleep;

use crate::rig::{agent, open, replying};

const A_WHILE: Duration = Duration::from_secs(5);
/// The session of the task `queued`.
const CHILD: &str = "task-18ca2d95d27aba6b6f18";

fn key(id: &str) -> SessionKey {
    SessionKey::new("ada", id).unwrap()
}

/// A store of format 1 with the session `s`, its records after `change`, and the sessions of its tasks. A record that
/// `change` makes null is left out.
async fn unconverted(change: impl Fn(&mut Value)) -> MemoryLog {
    let log = MemoryLog::new();
    let incarnation = Incarnation("0123456789abcdef0123456789abcdef".parse().unwrap());
    log.create(Create::new(Header::new(key("s"), incarnation))).await.unwrap();
    let records: BTreeMap<String, Value> = serde_json::from_str(include_str!("format-1.json")).unwrap();
    for (id, mut record) in records {
        if let Some(child) = record["child"].as_str() {
            let mut create = Create::new(key(child).into());
            create.header.parent = Some(SessionId::new("s").unwrap());
            let labels = [("keelwork.task", record["id"].as_str().unwrap()), ("keelwork.attended_by", &id)];
            create.header.labels = Labels::from(labels.map(|(name, value)| (name.to_owned(), value.to_owned())));
            log.create(create).await.unwrap();
        }
        change(&mut record);
        let mut create = Create::internal(key(&id));
        create.header.parent = Some(SessionId::new("s").unwrap());
        let mut commit = Commit::on(&log.create(create).await.unwrap());
        commit.state = Some(record.to_string().into());
        commit.wake_at = (record["closed"] == false || record["next"].is_string()).then(Timestamp::default);
        assert!(record.is_null() || matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    }
    log
}

/// Converts it as two processes that start at once would, and checks that a third finds nothing to do.
async fn convert(log: &MemoryLog) {
    let (one, other) = tokio::join!(convert_format_1(log), convert_format_1(log));
    assert_eq!(one.unwrap().skipped + other.unwrap().skipped, 0);
    assert_eq!(convert_format_1(log).await.unwrap().converted, 0);
}

async fn stored(change: impl Fn(&mut Value)) -> MemoryLog {
    let log = unconverted(change).await;
    convert(&log).await;
    log
}

#[tokio::test(start_paused = true)]
async fn records_are_read_and_a_repeat_is_no_conflict() {
    let model = replying(|_| Step::hang());
    let (_agent, tasks, session) =
        open(agent(&stored(|_| ()).await, &model, TasksPlugin::new().without_worker())).await;
    let recent = tasks.list(ListTasks::recent(session.key())).await.unwrap().items;
    let standing: Vec<_> = recent.iter().map(|task| (&*task.id, task.status, &*task.reply, task.limit)).collect();
    let ended = ("ended", TaskStatus::Partial, "Three", Some(Limit::Steps));
    assert_eq!(standing, [("queued", TaskStatus::Queued, "", None), ended]);

    let start = |prompt| tasks.start(NewTask::new(session.key(), "ended", Work::new(prompt).quiet()));
    assert_eq!(start("Count").await.unwrap(), recent[1]);
    assert_eq!(start("Other").await.unwrap_err().code(), "task.conflict");
    let when = When::cron("0 0 1 1 *", "UTC").unwrap();
    let work = Work::new("Plan the year").quiet();
    let schedule = tasks.schedule(NewSchedule::new(session.key(), "yearly", when, work)).await.unwrap();
    assert_eq!((schedule.runs, &*schedule.last_skip.unwrap().reason), (1, "schedule.overlap"));
}

#[tokio::test(start_paused = true)]
async fn task_and_schedule_are_carried_on() {
    let model = replying(|text| Step::text(format!("Done: {text}")));
    let (_agent, tasks, session) = open(agent(&stored(|_| ()).await, &model, TasksPlugin::new())).await;
    assert_eq!(tasks.wait(session.key(), "queued").await.unwrap().reply, "Done: Check");
    sleep(A_WHILE).await;
    let run = tasks.find_schedule(&session.key().owner, "yearly").await.unwrap().last_run.unwrap();
    assert_eq!(tasks.wait(session.key(), &run).await.unwrap().reply, "Done: Plan the year");
}

#[tokio::test(start_paused = true)]
async fn later_format_is_refused_and_not_run() {
    let log = stored(|record| record["format"] = 3.into()).await;
    let model = replying(|_| Step::hang());
    let (_agent, tasks, session) = open(agent(&log, &model, TasksPlugin::new())).await;
    sleep(A_WHILE).await;
    assert_eq!(tasks.status(session.key(), "queued").await.unwrap_err().code(), "store.newer_format");
    assert_eq!(tasks.unschedule(&session.key().owner, "yearly").await.unwrap_err().code(), "store.newer_format");
    assert_eq!(model.requests().len(), 0);
}

/// How far the turn of the task `queued` had come.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Turn {
    NotBegun,
    Interrupted,
    Suspended,
    Completed,
}

fn pay() -> Tool {
    Tool::new("pay", "Pay", |_: Value, _| async { Ok("paid") }).needs_approval()
}

/// A converted store whose only task is `queued`, which reports, with the `fields` in its record and its turn at `turn`.
async fn task_at(turn: Turn, fields: &Value) -> MemoryLog {
    let log = unconverted(|record| {
        if record["id"] == "queued" {
            record["work"]["report"] = json!(true);
            record["started_at"] = json!(Timestamp::now());
            record["deadline"] = json!(Timestamp::now() + Duration::from_secs(1800));
            record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        } else if record["id"] == "yearly" {
            *record = Value::Null;
        }
    });
    let log = log.await;
    let step = match turn {
        Turn::NotBegun => None,
        Turn::Interrupted => Some(Step::hang()),
        Turn::Suspended => Some(Step::call("pay", json!({}))),
        Turn::Completed => Some(Step::text("Earlier")),
    };
    if let Some(step) = step {
        let old = keelwork::standard().plugin(log.handle()).plugin(ScriptedModel::new([step])).tool(pay());
        let old = old.build().await.unwrap();
        let _turn = old.session("ada", CHILD).await.unwrap().turn("Check").key("task").spawn();
        sleep(A_WHILE).await;
        old.shutdown(Duration::ZERO).await.unwrap();
    }
    convert(&log).await;
    log
}

async fn count(session: &Session, kind: &str) -> usize {
    session.events().await.unwrap().iter().filter(|event| event.kind() == kind).count()
}

#[tokio::test(start_paused = true)]
async fn task_goes_on_from_every_state_and_is_reported_once() {
    let ended = |status, reply| json!({"end": {"status": status, "at": "2020-01-01T00:00:00.000Z", "reply": reply, "error": null, "limit": null}});
    let overdue = json!({"started_at": "2020-01-01T00:00:00.000Z", "deadline": "2020-01-01T00:30:00.000Z"});
    for (turn, fields, status, reply) in [
        (Turn::NotBegun, json!({}), TaskStatus::Completed, "Later"),
        (Turn::NotBegun, overdue.clone(), TaskStatus::Completed, "Later"),
        (Turn::NotBegun, ended("cancelled", ""), TaskStatus::Cancelled, ""),
        (Turn::Interrupted, json!({}), TaskStatus::Completed, "Later"),
        (Turn::Interrupted, ended("timed_out", ""), TaskStatus::TimedOut, ""),
        (Turn::Suspended, json!({}), TaskStatus::Completed, "Later"),
        (Turn::Suspended, overdue.clone(), TaskStatus::TimedOut, ""),
        (Turn::Suspended, ended("cancelled", ""), TaskStatus::Cancelled, ""),
        (Turn::Completed, json!({}), TaskStatus::Completed, "Earlier"),
        (Turn::Completed, overdue.clone(), TaskStatus::Completed, "Earlier"),
        (Turn::Completed, ended("completed", "Earlier"), TaskStatus::Completed, "Earlier"),
    ] {
        let log = task_at(turn, &fields).await;
        let builder = agent(&log, &replying(|_| Step::text("Later")), TasksPlugin::new());
        let (agent, tasks, session) = open(builder.tool(pay()).plugin(WorkerPlugin::new())).await;
        sleep(A_WHILE).await;
        if let [waiting] = &tasks.status(session.key(), "queued").await.unwrap().approvals[..] {
            assert_eq!(count(&session, "task.waiting").await, 1);
            agent.session("ada", CHILD).await.unwrap().approve(&waiting.approval).await.unwrap();
            sleep(A_WHILE).await;
        }
        let task = tasks.status(session.key(), "queued").await.unwrap();
        assert_eq!((task.status, &*task.reply), (status, reply), "{turn:?} {fields}");
        let reports = usize::from(status != TaskStatus::Cancelled);
        assert_eq!(count(&session, "inbox.delivered").await, reports, "{turn:?} {fields}");
        assert_eq!(log.queues().await.unwrap(), [], "{turn:?} {fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn start_that_was_cut_off_before_its_record_can_be_repeated() {
    let log = stored(|record| *record = Value::Null).await;
    let model = replying(|text| if text == "Check" { Step::call("pay", json!({})) } else { Step::text("Later") });
    let (agent, tasks, session) = open(agent(&log, &model, TasksPlugin::new()).tool(pay())).await;
    tasks.start(NewTask::new(session.key(), "queued", Work::new("Check").quiet())).await.unwrap();
    let task = tasks.wait(session.key(), "queued").await.unwrap();
    assert_eq!(task.session.as_str(), CHILD);
    sleep(A_WHILE).await;
    agent.session("ada", CHILD).await.unwrap().approve(&task.approvals[0].approval).await.unwrap();
    sleep(A_WHILE).await;
    assert_eq!(tasks.status(session.key(), "queued").await.unwrap().reply, "Later");
}

#[tokio::test(start_paused = true)]
async fn schedule_starts_the_run_that_it_owed() {
    let log = stored(|record| {
        if record["id"] == "yearly" {
            record["intent"] = json!("2021-01-01T00:00:00.000Z");
            record["next"] = json!("2200-01-01T00:00:00.000Z");
        }
    });
    let (_agent, tasks, session) = open(agent(&log.await, &replying(|_| Step::text("Done")), TasksPlugin::new())).await;
    sleep(A_WHILE).await;
    assert_eq!(tasks.status(session.key(), "yearly@2021-01-01T00:00:00Z").await.unwrap().reply, "Done");
    assert_eq!(tasks.find_schedule(&session.key().owner, "yearly").await.unwrap().runs, 2);
}

#[tokio::test(start_paused = true)]
async fn converted_tasks_and_schedules_count_against_the_limits() {
    let builder = agent(&stored(|_| ()).await, &replying(|_| Step::hang()), TasksPlugin::new().without_worker());
    let (_agent, tasks, session) = open(builder.configure("tasks", json!({"max_schedules": 1}))).await;
    tasks.start(NewTask::new(session.key(), "second", "go")).await.unwrap();
    assert_eq!(tasks.start(NewTask::new(session.key(), "third", "go")).await.unwrap_err().code(), "task.too_many");
    let daily = NewSchedule::new(session.key(), "daily", When::cron("@daily", "UTC").unwrap(), "go");
    assert_eq!(tasks.schedule(daily).await.unwrap_err().code(), "schedule.too_many");
}
