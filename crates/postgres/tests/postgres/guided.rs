//! Guided tasks, run by two processes on this store.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use keelwork_core::{CancelReason, Cancellation, Grants, Key, Owner, Result, async_trait};
use keelwork_guided::*;
use parking_lot::Mutex;
use serde_json::json;

use crate::fixture::{Site, soon};

/// Has its effect, and then waits to be aborted.
#[derive(Clone, Default)]
struct Lamp {
    lit: Cancellation,
    cleanups: Arc<Mutex<Vec<CleanupReason>>>,
}

#[async_trait]
impl Actuator for Lamp {
    fn capabilities(&self) -> Grants {
        Grants::from(["switch".into()])
    }

    async fn observe(&self, call: ObserveCall) -> Result<Observation> {
        Ok(Observation::new(call.task.observed + 1, json!("a dark\0hall")))
    }

    async fn act(&self, call: OperationCall) -> Result<Finding, ActError> {
        call.ensure_current().await?;
        self.lit.cancel(CancelReason::Requested);
        call.cancellation.cancelled().await;
        Ok(Finding::Succeeded("late".into()))
    }

    async fn read_back(&self, _: OperationCall) -> Result<Finding> {
        Ok(if self.lit.is_cancelled() { Finding::Succeeded("lit".into()) } else { Finding::Unknown })
    }

    async fn clean_up(&self, cleanup: Cleanup) -> Result<()> {
        self.cleanups.lock().push(cleanup.reason);
        Ok(())
    }
}

async fn builder(site: &Site, lamp: &Lamp) -> GuidedBuilder {
    let policy = |_: &AuthorizationRequest| Some(Authorization::new(Key::random(), ["switch"]));
    GuidedTasks::builder(Arc::new(site.open().await), lamp.clone(), policy)
}

#[tokio::test]
async fn processes_share_the_slot_and_one_stops_and_reconciles_the_others_operation() {
    let site = Site::new();
    let lamp = Lamp::default();
    let owner = Owner::new("ann").unwrap();
    let both = [builder(&site, &lamp).await.build().unwrap(), builder(&site, &lamp).await.build().unwrap()];
    let created = join_all(both.iter().map(|tasks| tasks.create(&owner, "Light the hall"))).await;
    let won = created.iter().position(|task| task.is_ok()).unwrap();
    assert_eq!(created[1 - won].as_ref().unwrap_err().code(), "task.busy");

    let holder = both[won].clone();
    let other = &both[1 - won];
    let task = holder.observe(&owner).await.unwrap();
    let proposal = task.propose(Key::random(), "switch", json!(true));
    let acting = tokio::spawn(async move { holder.act(&task, proposal).await });
    soon(lamp.lit.cancelled()).await;
    assert!(!other.recover(&owner).await.unwrap());
    assert!(other.cancel(&owner).await.unwrap().has_unknown_outcome());
    assert_eq!(soon(acting).await.unwrap().unwrap_err().code(), "task.fenced");

    let task = other.reconcile(&owner).await.unwrap();
    assert_eq!(task.operation.as_ref().unwrap().evidence.as_ref().unwrap().as_str(), "lit");
    assert_eq!(*lamp.cleanups.lock(), [CleanupReason::Cancel]);
    other.create(&owner, "Another").await.unwrap();
    let history = other.history(&owner).await.unwrap();
    assert_eq!((history.tasks.len(), &history.tasks[0].task), (2, &task));
    assert_eq!(other.events(&task, None).await.unwrap().events, history.tasks[0].events);
}

#[tokio::test]
async fn worker_pauses_the_task_of_a_process_that_is_gone() {
    let site = Site::new();
    let lamp = Lamp::default();
    let owner = Owner::new("ann").unwrap();
    let first = builder(&site, &lamp).await.lease(Duration::from_secs(1)).build().unwrap();
    let task = first.create(&owner, "Light the hall").await.unwrap();
    drop(first);

    let second = builder(&site, &lamp).await.build().unwrap();
    tokio::spawn(second.clone().run());
    soon(async {
        while second.get(&task).await.unwrap().status == GuidedStatus::Active {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    let task = second.get(&task).await.unwrap();
    assert_eq!((task.status, task.revision, task.epoch), (GuidedStatus::Paused, 1, 1));
    assert_eq!(second.resume(&task).await.unwrap().status, GuidedStatus::Active);
}
