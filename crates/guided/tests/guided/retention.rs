//! Removing an owner's tasks by age.

use std::time::Duration;

use keelwork_core::log::{List, SessionLog};
use keelwork_core::sessions::{Prune, Sessions};
use keelwork_guided::{Evidence, GuidedTask, GuidedTasks};
use keelwork_sessions::SessionManager;
use serde_json::json;

use crate::device::{ada, blocked, key, observed, refused, rig};

const DAY: Duration = Duration::from_secs(86_400);

async fn finished(tasks: &GuidedTasks) -> GuidedTask {
    let task = observed(tasks).await;
    tasks.add_evidence(&task, Evidence::new(key("receipt"), json!("private"))).await.unwrap();
    tasks.cancel(&task).await.unwrap()
}

async fn kept(tasks: &GuidedTasks) -> Vec<GuidedTask> {
    let history = tasks.history(&ada()).await.unwrap();
    assert!(history.quarantined.is_empty());
    history.tasks.into_iter().map(|it| it.task).collect()
}

#[tokio::test(start_paused = true)]
async fn old_tasks_go_with_their_evidence_and_the_owner_can_start_another() {
    let (tasks, _, log) = rig();
    let first = finished(&tasks).await;
    log.advance(DAY * 2);
    let second = finished(&tasks).await;
    SessionManager::new(std::sync::Arc::new(log.handle())).prune(Prune::all_owners(DAY)).await.unwrap();
    assert_eq!(kept(&tasks).await.len(), 2, "the sessions' retention leaves guided tasks whole");

    assert_eq!(tasks.prune(&ada(), DAY).await.unwrap(), 1);
    refused(tasks.get(&first).await, "task.not_found");
    assert_eq!(tasks.evidence(&second).await.unwrap().len(), 1);
    assert_eq!(kept(&tasks).await, [second]);

    log.advance(DAY * 2);
    assert_eq!(tasks.prune(&ada(), DAY).await.unwrap(), 1);
    log.advance(DAY * 2);
    assert_eq!(tasks.prune(&ada(), DAY).await.unwrap(), 0);
    assert_eq!(kept(&tasks).await, []);
    let mut everything = List::new(ada());
    everything.kind = None;
    let [left] = log.list(everything).await.unwrap().items.try_into().unwrap();
    assert_eq!(left.last_seq.0, 0, "only the number of the next task is left");

    assert_eq!(tasks.current(&ada()).await.unwrap(), None);
    let third = finished(&tasks).await;
    assert_eq!(kept(&tasks).await, [third]);
}

#[tokio::test(start_paused = true)]
async fn task_with_an_unknown_operation_stays_however_old() {
    let (tasks, _, log) = rig();
    tasks.revoke(&blocked(&tasks).await).await.unwrap();
    log.advance(DAY * 2);
    assert_eq!(tasks.prune(&ada(), DAY).await.unwrap(), 0);
    assert_eq!(kept(&tasks).await.len(), 1);
}
