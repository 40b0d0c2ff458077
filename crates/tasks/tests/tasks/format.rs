//! Records of format 1, which every later version must read, carry on and know a repeat of. Never change the file.

use std::{collections::BTreeMap, time::Duration};

use keelwork::log::{Commit, Create, Header, SessionLog};
use keelwork::serde_json::{self, Value};
use keelwork::sessions::MemoryLog;
use keelwork::{Incarnation, Limit, SessionId, SessionKey, Timestamp};
use keelwork_conformance::Step;
use keelwork_tasks::{ListTasks, NewSchedule, NewTask, TaskStatus, TasksPlugin, When, Work};
use tokio::time::sleep;

use crate::rig::{agent, open, replying};

/// A store with the session `s`, its records after `change`, and the sessions of its tasks.
async fn stored(change: impl Fn(&mut Value)) -> MemoryLog {
    let (log, key) = (MemoryLog::new(), |id: &str| SessionKey::new("ada", id).unwrap());
    let incarnation = Incarnation("0123456789abcdef0123456789abcdef".parse().unwrap());
    log.create(Create::new(Header::new(key("s"), incarnation))).await.unwrap();
    let records: BTreeMap<String, Value> = serde_json::from_str(include_str!("format-1.json")).unwrap();
    for (id, mut record) in records {
        change(&mut record);
        if let Some(child) = record["child"].as_str() {
            log.create(Create::new(key(child).into())).await.unwrap();
        }
        let mut create = Create::internal(key(&id));
        create.header.parent = Some(SessionId::new("s").unwrap());
        let mut commit = Commit::on(&log.create(create).await.unwrap());
        let is_due = record["closed"] == false || record["next"].is_string();
        (commit.state, commit.wake_at) = (Some(record.to_string().into()), is_due.then(Timestamp::default));
        commit.send(&log, sleep).await.unwrap().unwrap();
    }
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
    let (when, work) = (When::cron("0 0 1 1 *", "UTC").unwrap(), Work::new("Plan the year").quiet());
    let schedule = tasks.schedule(NewSchedule::new(session.key(), "yearly", when, work)).await.unwrap();
    assert_eq!((schedule.runs, &*schedule.last_skip.unwrap().reason), (1, "schedule.overlap"));
}

#[tokio::test(start_paused = true)]
async fn task_and_schedule_are_carried_on() {
    let model = replying(|text| Step::text(format!("Done: {text}")));
    let (_agent, tasks, session) = open(agent(&stored(|_| ()).await, &model, TasksPlugin::new())).await;
    assert_eq!(tasks.wait(session.key(), "queued").await.unwrap().reply, "Done: Check");
    sleep(Duration::from_secs(5)).await;
    let run = tasks.find_schedule(&session.key().owner, "yearly").await.unwrap().last_run.unwrap();
    assert_eq!(tasks.wait(session.key(), &run).await.unwrap().reply, "Done: Plan the year");
}

#[tokio::test(start_paused = true)]
async fn later_format_is_refused_and_not_run() {
    let (log, model) = (stored(|record| record["format"] = 2.into()).await, replying(|_| Step::hang()));
    let (_agent, tasks, session) = open(agent(&log, &model, TasksPlugin::new())).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(tasks.status(session.key(), "queued").await.unwrap_err().code(), "store.newer_format");
    assert_eq!(tasks.unschedule(&session.key().owner, "yearly").await.unwrap_err().code(), "store.newer_format");
    assert_eq!(model.requests().len(), 0);
}
