//! A guided task under the crash explorer: it acts, is paused in mid-effect, asks the person, and completes.

use std::{sync::Arc, time::Duration};

use keelwork_conformance::explorer::{Explorer, Process};
use keelwork_conformance::{Checked, Failure};
use keelwork_core::{Cancellation, Digest, Grants, Result, async_trait};
use keelwork_guided::*;
use keelwork_sessions::MemoryLog;
use keelwork_sqlite::SqliteLog;
use parking_lot::Mutex;
use serde_json::json;

use crate::device::{Device, ada, fire, key};

/// What outlives a crash.
#[derive(Default)]
struct Outside {
    /// Each effect's operation, and what it did.
    effects: Mutex<Vec<(String, String)>>,
    cleanups: Mutex<Vec<(u64, CleanupReason)>>,
    /// The revisions that calls have returned, with their status.
    told: Mutex<Vec<(u64, GuidedStatus)>>,
}

#[derive(Clone)]
struct Browser {
    process: Process,
    /// Fires when the slow step has had its effect.
    is_slow: Cancellation,
    /// A planted fault: it reads the first step back as failed.
    lies: bool,
}

#[async_trait]
impl Actuator for Browser {
    fn capabilities(&self) -> Grants {
        Grants::from(["click".into()])
    }

    async fn observe(&self, call: ObserveCall) -> Result<Observation> {
        Ok(Observation::new(call.task.observed + 1, json!("page")))
    }

    async fn act(&self, call: OperationCall) -> Result<Finding, ActError> {
        call.ensure_current().await?;
        let effect = (call.proposal.id.to_string(), call.proposal.arguments.as_str().unwrap().to_owned());
        let is_slow = effect.1 == "upload";
        let outside = self.process.world::<Outside>();
        self.process.effect("click", async { outside.effects.lock().push(effect) }).await;
        if is_slow {
            fire(&self.is_slow);
            call.cancellation.cancelled().await;
        }
        Ok(Finding::Succeeded("receipt".into()))
    }

    async fn read_back(&self, call: OperationCall) -> Result<Finding> {
        let found =
            self.process.world::<Outside>().effects.lock().iter().any(|(id, _)| id == call.proposal.id.as_str());
        let is_denied = self.lies && call.proposal.arguments == "fill";
        Ok(if found && !is_denied { Finding::Succeeded("found".into()) } else { Finding::Failed("absent".into()) })
    }

    async fn clean_up(&self, cleanup: Cleanup) -> Result<()> {
        let outside = self.process.world::<Outside>();
        self.process.effect("cleanup", async { outside.cleanups.lock().push((cleanup.epoch, cleanup.reason)) }).await;
        Ok(())
    }
}

/// The next step is decided by the journal alone, so a wrong record leads to a second effect or to none.
async fn advance(tasks: &GuidedTasks, browser: &Browser, so_far: GuidedHistory) -> Result<GuidedTask> {
    let GuidedHistory { task, operations, .. } = so_far;
    let done = operations.iter().filter(|operation| operation.status == OperationStatus::Succeeded).count();
    let click = |what| task.propose(key(&format!("try-{}", operations.len())), "click", json!(what));
    match (task.status, done) {
        _ if task.has_unknown_outcome() => tasks.reconcile(&task).await,
        (GuidedStatus::Paused, _) => tasks.resume(&task).await,
        _ if task.observation.is_none() => tasks.observe(&task).await,
        (_, 0) => tasks.act(&task, click("fill")).await,
        (_, 1) => {
            let acting = tasks.act(&task, click("upload"));
            let owner = ada();
            match browser.is_slow.guard(acting).await {
                Ok(ended) => ended,
                Err(_) => tasks.pause(&owner).await,
            }
        }
        (_, 2) => {
            let offer = Offer::new(Digest::of(&operations.len().to_be_bytes()), "Pay?").option("pay", "Pay");
            let id = tasks.present(&task, offer).await?.id;
            let runtime = tasks.clone();
            let pay = async move |Chosen { task, operation, value, .. }| {
                runtime.act(&task, task.propose(operation.clone(), "click", json!(value))).await.map(|_| operation)
            };
            tasks.answer(&task, id, "pay", pay).await?;
            tasks.get(&task).await
        }
        _ => {
            tasks.add_evidence(&task, Evidence::new(key("receipt"), json!("Paid"))).await?;
            tasks.complete(&task).await
        }
    }
}

async fn scenario(process: Process, lies: bool) -> Checked {
    let outside = process.world::<Outside>();
    let owner = ada();
    let browser = Browser { process: process.clone(), is_slow: Cancellation::new(), lies };
    let tasks = GuidedTasks::builder(process.log(), browser.clone(), Device::default()).allow_volatile().build()?;
    let is_running = |task: &GuidedTask| !task.status.has_ended() && task.status != GuidedStatus::Paused;
    while !tasks.recover(&owner).await? && tasks.current(&owner).await?.as_ref().is_some_and(is_running) {
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
    let mut rounds = 0..30;
    let whole = loop {
        rounds.next().ok_or_else(|| Failure::new("the task does not end"))?;
        let task = match tasks.history(&owner).await?.tasks.pop() {
            None => tasks.create(&owner, "Buy a ticket").await?,
            Some(whole) if whole.task.status.has_ended() => break whole,
            Some(so_far) => advance(&tasks, &browser, so_far).await?,
        };
        outside.told.lock().push((task.revision, task.status));
    };
    tasks.finish_cleanups(&owner).await?;

    let effects = outside.effects.lock().clone();
    assert_eq!(effects.iter().map(|(_, what)| what).collect::<Vec<_>>(), ["fill", "upload", "pay"]);
    let succeeded = whole.operations.iter().filter(|operation| operation.status == OperationStatus::Succeeded);
    assert!(succeeded.map(|it| it.proposal.id.as_str()).eq(effects.iter().map(|(id, _)| id)), "{whole:?}");
    for (revision, status) in outside.told.lock().iter() {
        assert_eq!(whole.events[*revision as usize].status, *status, "revision {revision} was acknowledged");
    }
    for event in &whole.events {
        let reason = match event.kind {
            TransitionKind::Pause => CleanupReason::Pause,
            TransitionKind::Complete => CleanupReason::Complete,
            _ => continue,
        };
        assert!(outside.cleanups.lock().contains(&(event.epoch, reason)), "no cleanup after {event:?}");
    }
    assert_eq!(whole.evidence.len(), 1);
    Ok(())
}

#[test]
fn no_fault_at_any_step_repeats_or_loses_an_effect() {
    let report = Explorer::new(|_| async { Ok(MemoryLog::new()) }).run(|process| scenario(process, false)).unwrap();
    report.assert_clean();
    println!("{} points", report.points().len());
    assert!(report.points().len() > 200, "only {} points", report.points().len());

    // The same scenario does notice a second effect, and holds on a real store.
    let after_effect = report.points().iter().find(|point| point.to_string().contains("after the effect `click`"));
    let point = after_effect.unwrap().id();
    let lying = Explorer::new(|_| async { Ok(MemoryLog::new()) }).only(&point).run(|process| scenario(process, true));
    assert!(format!("{:?}", lying.unwrap().findings()).contains(r#"\"fill\", \"fill\""#));
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let on_disk = Explorer::new(move |run| SqliteLog::open(folder.path().join(format!("{run}.db")))).only(point);
    on_disk.run(|process| scenario(process, false)).unwrap().assert_clean();
}
