//! Quotas and slots.

use std::{sync::Arc, time::Duration};

use keelwork::log::{Head, SessionLog};
use keelwork::sessions::{MemoryLog, SessionManager, Sessions};
use keelwork::{Result, SessionKey, Timestamp, async_trait, serde_json::json};
use keelwork_conformance::Step;
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_tasks::{NewTask, TaskManager, Tasks, TasksPlugin, Work};
use tokio::time::sleep;

use crate::rig::{agent, open, replying};

/// A store whose clock is an hour behind this machine's.
struct SlowClock;

#[async_trait]
impl Intercept for SlowClock {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        let mut head = log.head(session).await?;
        if let Some(head) = &mut head {
            head.now = Timestamp::from_millis(head.now.as_millis() - 3_600_000);
        }
        Ok(head)
    }
}

#[tokio::test]
async fn task_starts_on_a_machine_whose_clock_is_ahead_of_the_stores() {
    let log = Arc::new(Intercepted::new(Arc::new(MemoryLog::new()), SlowClock));
    let sessions = Arc::new(SessionManager::new(log.clone()));
    let parent = SessionKey::new("ada", "s").unwrap();
    sessions.open(parent.clone().into()).await.unwrap();
    let tasks = TaskManager::new(log, sessions);
    tasks.start(NewTask::new(&parent, "a", "go")).await.unwrap();
    assert_eq!(tasks.status(&parent, "a").await.unwrap().id, "a");
}

#[tokio::test(start_paused = true)]
async fn one_owners_backlog_does_not_go_before_anothers_task() {
    let model = replying(|_| Step::text("done"));
    let builder = agent(&MemoryLog::new(), &model, TasksPlugin::new())
        .configure("tasks", json!({"concurrency": 1, "max_per_parent": 5}))
        .prompt_section(|_| async {
            sleep(Duration::from_secs(60)).await;
            Ok(None)
        });
    let (agent, tasks, adas) = open(builder).await;
    for id in ["a", "b", "c", "d", "e"] {
        tasks.start(NewTask::new(adas.key(), id, Work::new("for Ada").quiet())).await.unwrap();
    }
    sleep(Duration::from_secs(5)).await;
    let bobs = agent.session("bob", "s").await.unwrap();
    tasks.start(NewTask::new(bobs.key(), "a", Work::new("for Bob").quiet())).await.unwrap();
    tasks.wait(bobs.key(), "a").await.unwrap();
    assert_eq!(model.requests().len(), 2, "only the task that was running goes first");
}
