//! A task, its cancellation and a schedule, broken at every point.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{sync::Arc, time::Duration};

use keelwork::log::SessionLog;
use keelwork::serde_json::{Value, json};
use keelwork::sessions::{MemoryLog, WorkerPlugin};
use keelwork::{Agent, Result, Session, Tool};
use keelwork_conformance::explorer::{Explorer, Process};
use keelwork_conformance::{Checked, Step};
use keelwork_tasks::{ListTasks, NewSchedule, NewTask, TaskStatus, Tasks, TasksPlugin, When, Work};
use tokio::time::sleep;

use crate::rig::{after_turn, replying};

const POLL: Duration = Duration::from_secs(50);
/// The explorer's outage, a lease, and a poll each to fire a schedule, to find the lease run out and to end the task.
const LATEST: Duration = Duration::from_secs(120 + 60 + 3 * POLL.as_secs());

#[derive(Default)]
struct Bills(AtomicU32);

async fn boot(process: &Process) -> Result<(Agent, Arc<dyn Tasks>, Session)> {
    let payments = process.world::<AtomicU32>();
    let pay = Tool::new("pay", "Pay", move |_: Value, _| {
        payments.fetch_add(1, SeqCst);
        async { Ok("paid") }
    });
    // Each run of a schedule pays another bill, so one whose outcome is unknown does not hold up the next.
    let pay = pay.same_effect(|arguments: Value| arguments["bill"].clone());
    let bills = process.world::<Bills>();
    let model = replying(move |text| match text {
        "delegate" => Step::call("start_task", json!({"prompt": "settle"})),
        "settle" => Step::call("pay", json!({"bill": bills.0.fetch_add(1, SeqCst)})),
        _ => Step::text("done"),
    });
    let builder = keelwork::standard().provide("store", process.log()).provide("model", process.model(model));
    let builder = builder.tool(process.tool(pay)).plugin(TasksPlugin::new().with_tools()).plugin(WorkerPlugin::new());
    let poll = json!({"poll_ms": POLL.as_millis() as u64});
    let agent = builder.configure("tasks", poll.clone()).configure("worker", poll).build().await?;
    Ok((agent.clone(), agent.port().unwrap(), agent.session("ada", "s").await?))
}

/// Waits until nothing in the store is due, now or when a lease ends.
async fn settle(agent: &Agent) -> Result<()> {
    let log = agent.port::<dyn SessionLog>().unwrap();
    while log.queues().await?.iter().any(|queue| queue.wake_at.since(queue.now) <= Duration::from_secs(61)) {
        sleep(POLL).await;
    }
    Ok(())
}

/// The scenario may take as long as any other, and the time that it `waits` for the calendar.
fn explore<F: Future<Output = Checked> + 'static>(waits: Duration, scenario: fn(Process) -> F) {
    let explorer = Explorer::new(|_| async { Ok(MemoryLog::new()) }).unwatched("start_task");
    let exploration = explorer.patience(waits + Duration::from_secs(600)).run(scenario).unwrap();
    println!("{} points", exploration.points().len());
    exploration.assert_clean();
}

async fn deliveries(session: &Session) -> Result<usize> {
    Ok(session.events().await?.iter().filter(|event| event.kind() == "inbox.delivered").count())
}

#[test]
fn models_task_acts_at_most_once_and_its_result_is_answered_once() {
    explore(Duration::ZERO, |process| async move {
        let (agent, tasks, session) = boot(&process).await?;
        session.turn("delegate").key("first").await?;
        settle(&agent).await?;
        let started = tasks.list(ListTasks::new(session.key())).await?.items;
        // A fault in the midst of `start_task` is told to the model as unknown, and then there may be no task.
        let is_sure = session.unknown_calls().await?.is_empty();
        assert!(started.len() == 1 || (started.is_empty() && !is_sure), "{started:?}");
        assert!(started.iter().all(|task| task.status == TaskStatus::Completed), "{started:?}");
        assert_eq!(deliveries(&session).await?, started.len());
        after_turn(&session, 1 + started.len() as u64).await?;
        assert!(process.world::<AtomicU32>().load(SeqCst) <= 1);
        Ok(())
    });
}

#[test]
fn result_is_delivered_if_and_only_if_it_beat_the_cancellation() {
    explore(Duration::ZERO, |process| async move {
        let (agent, tasks, session) = boot(&process).await?;
        tasks.start(NewTask::new(session.key(), "a", "settle")).await?;
        sleep(Duration::from_millis(15)).await;
        let told = tasks.cancel(session.key(), "a").await?.status;
        settle(&agent).await?;
        assert_eq!(tasks.status(session.key(), "a").await?.status, told);
        assert_eq!(deliveries(&session).await?, usize::from(told != TaskStatus::Cancelled));
        assert!(process.world::<AtomicU32>().load(SeqCst) <= 1);
        Ok(())
    });
}

#[test]
fn each_instant_of_a_schedule_runs_once() {
    explore(Duration::from_secs(360), |process| async move {
        let (agent, tasks, session) = boot(&process).await?;
        // The clock starts at midnight on 1 January. The second instant comes after any outage has ended.
        let when = When::cron("1,6 0 1 1 *", "UTC")?;
        let schedule = NewSchedule::new(session.key(), "bill", when, Work::new("settle"));
        let mut stored = tasks.schedule(schedule.clone()).await?;
        while stored.next.is_some_and(|next| next.to_string().starts_with("2030")) {
            sleep(2 * POLL).await;
            stored = tasks.schedule(schedule.clone()).await?;
        }
        settle(&agent).await?;
        let runs = tasks.list(ListTasks::new(session.key())).await?.items;
        let ran: Vec<_> = runs.iter().map(|run| (run.id.as_str(), run.status)).collect();
        assert_eq!(
            ran,
            ["bill@2030-01-01T00:01:00Z", "bill@2030-01-01T00:06:00Z"].map(|id| (id, TaskStatus::Completed))
        );
        for (run, minute) in runs.iter().zip([1, 6]) {
            let due = keelwork::Timestamp::try_from(format!("2030-01-01T00:0{minute}:00.000Z")).unwrap();
            let late = run.ended_at.unwrap().since(due);
            assert!(late <= LATEST, "{} ended {late:?} after its instant", run.id);
        }
        assert_eq!((stored.runs, deliveries(&session).await?), (2, 2));
        assert!(process.world::<AtomicU32>().load(SeqCst) <= 2);
        Ok(())
    });
}
