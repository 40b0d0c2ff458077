//! Schedules, in paused time.

use std::{sync::Arc, time::Duration};

use keelwork::sessions::{MemoryLog, SessionManager, Sessions};
use keelwork::{Session, SessionKey, serde_json::json};
use keelwork_conformance::Step;
use keelwork_tasks::{ListSchedules, ListTasks, Missed, NewSchedule, Overlap, Schedule, ScheduleVerdict};
use keelwork_tasks::{TaskManager, Tasks, TasksPlugin, When, Work};
use tokio::time::sleep;

use crate::rig::{agent, open, replying};

const MINUTE: Duration = Duration::from_secs(60);

fn every(pattern: &str, session: &Session, id: &str) -> NewSchedule {
    NewSchedule::new(session.key(), id, When::cron(pattern, "UTC").unwrap(), Work::new("tick").quiet())
}

async fn all(tasks: &dyn Tasks, session: &Session) -> Vec<Schedule> {
    tasks.schedules(ListSchedules::new(session.key().owner.clone())).await.unwrap().items
}

/// A store whose clock is ten seconds into an hour.
async fn store() -> MemoryLog {
    let log = MemoryLog::new();
    let (agent, _, session) = open(agent(&log, &replying(|_| Step::hang()), TasksPlugin::new().without_worker())).await;
    let now = agent.steps().sessions().head(session.key()).await.unwrap().now;
    log.advance(Duration::from_millis(3_610_000 - now.as_millis() % 3_600_000));
    log
}

#[tokio::test(start_paused = true)]
async fn each_instant_runs_once_among_processes_until_it_is_cancelled() {
    let (log, model) = (store().await, replying(|_| Step::text("tock")));
    let (_first, tasks, session) = open(agent(&log, &model, TasksPlugin::new())).await;
    let _second = open(agent(&log, &model, TasksPlugin::new())).await;
    let first = tasks.schedule(every("* * * * *", &session, "clock")).await.unwrap().next.unwrap();
    sleep(3 * MINUTE).await;
    assert_eq!(tasks.unschedule(&session.key().owner, "clock").await.unwrap().runs, 3);
    sleep(3 * MINUTE).await;

    let runs = tasks.list(ListTasks::new(session.key())).await.unwrap().items;
    let expected: Vec<_> = (0..3).map(|n| format!("clock@{:.19}Z: tock", (first + n * MINUTE).to_string())).collect();
    assert_eq!(runs.iter().map(|run| format!("{}: {}", run.id, run.reply)).collect::<Vec<_>>(), expected);
    assert_eq!(model.requests().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn overlap_is_skipped_unless_it_is_allowed_and_then_waits_for_a_place() {
    let (agent, tasks, session) = open(agent(&store().await, &replying(|_| Step::hang()), TasksPlugin::new())).await;
    let mut allowed = every("* * * * *", &agent.session("ada", "other").await.unwrap(), "allowed");
    allowed.overlap = Overlap::Allow;
    tasks.schedule(allowed.clone()).await.unwrap();
    tasks.schedule(every("* * * * *", &session, "skipped")).await.unwrap();
    sleep(3 * MINUTE).await;

    let [both, single] = all(&*tasks, &session).await.try_into().unwrap();
    assert_eq!((single.runs, single.last_skip.unwrap().reason.as_str()), (1, "schedule.overlap"));
    assert_eq!((both.runs, both.last_skip), (2, None));
    tasks.cancel(&allowed.session, &both.last_run.unwrap()).await.unwrap();
    sleep(Duration::from_secs(3)).await;
    assert_eq!(all(&*tasks, &session).await[0].runs, 3);
}

#[tokio::test(start_paused = true)]
async fn after_years_away_the_latest_missed_instant_runs_unless_it_is_to_be_skipped() {
    let (log, model) = (store().await, replying(|_| Step::text("tock")));
    let (_idle, tasks, session) = open(agent(&log, &model, TasksPlugin::new().without_worker())).await;
    let mut skipping = every("0 * * * *", &session, "skipping");
    skipping.missed = Missed::Skip;
    let first = tasks.schedule(skipping).await.unwrap().next.unwrap();
    tasks.schedule(every("0 * * * *", &session, "latest")).await.unwrap();
    let away = 60 * 24 * 1000 * MINUTE;
    log.advance(away + 90 * MINUTE);
    let _working = open(agent(&log, &model, TasksPlugin::new())).await;
    sleep(MINUTE).await;

    let [latest, skipping] = all(&*tasks, &session).await.try_into().unwrap();
    assert_eq!((latest.runs, latest.last_run), (1, Some(format!("latest@{:.19}Z", (first + away).to_string()))));
    let skip = skipping.last_skip.unwrap();
    assert_eq!((skipping.runs, skip.due, skip.reason.as_str()), (0, first + away, "schedule.missed"));
    assert_eq!([latest.next, skipping.next], [Some(first + away + 60 * MINUTE); 2]);
}

#[tokio::test(start_paused = true)]
async fn schedule_that_cannot_be_kept_is_refused() {
    let builder = agent(&store().await, &replying(|_| Step::hang()), TasksPlugin::new());
    let (_agent, tasks, session) = open(builder.configure("tasks", json!({"max_schedules": 1}))).await;
    let code = async |schedule| tasks.schedule(schedule).await.unwrap_err().code().to_owned();
    assert_eq!(code(every("0 0 30 2 *", &session, "never")).await, "input.invalid_schedule");
    let past = NewSchedule::new(session.key(), "past", When::once(Default::default()), "tick");
    assert_eq!(code(past).await, "input.invalid_schedule");
    assert_eq!(code(every("@daily", &session, "two words")).await, "input.invalid_id");
    let stored = tasks.schedule(every("@daily", &session, "a")).await.unwrap();
    assert_eq!(tasks.schedule(every("@daily", &session, "a")).await.unwrap(), stored);
    assert_eq!(code(every("@hourly", &session, "a")).await, "schedule.conflict");
    assert_eq!(code(every("@daily", &session, "b")).await, "schedule.too_many");
}

#[tokio::test(start_paused = true)]
async fn policy_decides_and_one_that_defers_or_fails_lets_no_model_through() {
    let plugin = TasksPlugin::new().schedule_policy(|schedule| async move {
        match schedule.id.as_str() {
            "allowed" => Ok(ScheduleVerdict::Allow),
            "refused" => Ok(ScheduleVerdict::Refuse("no".into())),
            "broken" => Err("the database is down".into()),
            _ => Ok(ScheduleVerdict::Defer),
        }
    });
    let (_agent, tasks, session) = open(agent(&store().await, &replying(|_| Step::hang()), plugin)).await;
    for (id, by_model, expected) in [
        ("allowed", true, None),
        ("refused", false, Some("schedule.refused")),
        ("broken", false, Some("hook.failed")),
        ("deferred", true, Some("schedule.refused")),
        ("deferred", false, None),
    ] {
        let mut schedule = every("@daily", &session, id);
        schedule.by_model = by_model;
        assert_eq!(tasks.schedule(schedule).await.err().as_ref().map(|error| error.code()), expected, "{id}");
    }
}

#[tokio::test]
async fn manager_with_no_graph_takes_a_models_schedule_only_with_a_policy() {
    let log = Arc::new(MemoryLog::new());
    let (sessions, key) = (Arc::new(SessionManager::new(log.clone())), SessionKey::new("ada", "s").unwrap());
    sessions.open(key.clone().into()).await.unwrap();
    let mut schedule = NewSchedule::new(&key, "daily", When::cron("@daily", "UTC").unwrap(), "tick");
    schedule.by_model = true;

    let tasks = TaskManager::new(log, sessions);
    assert_eq!(tasks.schedule(schedule.clone()).await.unwrap_err().code(), "schedule.refused");
    let tasks = tasks.with_schedule_policy(Arc::new(|_| async { Ok(ScheduleVerdict::Allow) }));
    assert_eq!(tasks.schedule(schedule).await.unwrap().id, "daily");
}

#[tokio::test(start_paused = true)]
async fn schedule_is_not_forked_and_is_removed_with_its_session() {
    let (_agent, tasks, session) =
        open(agent(&store().await, &replying(|_| Step::text("tock")), TasksPlugin::new())).await;
    tasks.schedule(every("* * * * *", &session, "clock")).await.unwrap();
    let fork = session.fork("copy").await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(tasks.list(ListTasks::new(session.key())).await.unwrap().items.len(), 1);
    assert_eq!(tasks.list(ListTasks::new(fork.key())).await.unwrap().items, []);
    session.remove().await.unwrap();
    assert_eq!(all(&*tasks, &fork).await, []);
}
