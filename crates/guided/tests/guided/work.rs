//! Creating, acting and reconciling.

use std::{sync::Arc, sync::atomic::Ordering::SeqCst, time::Duration};

use keelwork_core::{Grants, Owner};
use keelwork_guided::{GuidedStatus::*, OperationStatus as Op, *};
use keelwork_sessions::MemoryLog;
use keelwork_sqlite::{SqliteLog, SqliteOptions, Synchronous};
use serde_json::json;

use crate::device::{Device, ada, blocked, fire, key, observed, plan, refused, rig};
use crate::store::Probe;

#[tokio::test]
async fn new_task_may_do_what_both_goal_and_actuator_allow_and_holds_its_owners_slot() {
    let (tasks, ..) = rig();
    let task = tasks.create(&ada(), "Book").await.unwrap();
    assert_eq!((task.status, task.revision, task.epoch), (Active, 0, 0));
    assert_eq!(task.authorization.capabilities, Grants::from(["click".into()]));
    refused(tasks.create(&ada(), "Another").await, "task.busy");

    let bob = Owner::new("bob").unwrap();
    tasks.create(&bob, "Book").await.unwrap();
    refused(tasks.cancel(GuidedRef::new(bob, task.id)).await, "task.not_found");
    tasks.complete(&task).await.unwrap();
    assert_eq!(tasks.current(&ada()).await.unwrap(), None);
    tasks.create(&ada(), "Another").await.unwrap();
}

#[tokio::test]
async fn only_a_typed_refusal_or_a_finding_with_evidence_resolves_an_operation() {
    for (how, status, operation, evidence) in [
        ("plain", Active, Op::Succeeded, Some("receipt")),
        ("fail", Active, Op::Failed, Some("declined")),
        ("refuse", Active, Op::Failed, Some("not-dispatched")),
        ("error", Blocked, Op::Unknown, None),
        ("panic", Blocked, Op::Unknown, None),
        ("no evidence", Blocked, Op::Unknown, None),
    ] {
        let (tasks, ..) = rig();
        let task = observed(&tasks).await;
        let task = tasks.act(&task, plan(&task, "first", how)).await.unwrap();
        let done = task.operation.unwrap();
        assert_eq!((task.status, done.status, done.evidence), (status, operation, evidence.map(key)), "{how}");
    }
}

#[tokio::test]
async fn prepare_and_dispatch_are_stored_before_the_actuator_runs_and_other_work_is_refused() {
    let (tasks, device, _) = rig();
    let acting = device.begin(&tasks, "wait before").await;
    let kinds: Vec<_> = tasks.events(&ada(), Some(1)).await.unwrap().events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [TransitionKind::Prepare, TransitionKind::Dispatch]);

    let task = tasks.get(&ada()).await.unwrap();
    refused(tasks.act(&task, plan(&task, "second", "plain")).await, "task.busy");
    refused(tasks.observe(&task).await, "task.busy");
    refused(tasks.complete(&task).await, "task.busy");
    fire(&device.go);
    let task = acting.await.unwrap().unwrap();
    refused(tasks.act(&task, plan(&task, "first", "plain")).await, "task.replay");
    assert_eq!(device.effects.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn caller_who_leaves_does_not_cut_the_operation_short() {
    let (tasks, device, _) = rig();
    let acting = device.begin(&tasks, "wait after").await;
    acting.abort();
    assert!(acting.await.unwrap_err().is_cancelled());
    fire(&device.go);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(tasks.get(&ada()).await.unwrap().operation_status(), Some(Op::Succeeded));
}

#[tokio::test(start_paused = true)]
async fn hung_actuator_is_given_up_as_unknown() {
    let (tasks, device, _) = rig();
    let task = device.begin(&tasks, "wait for abort").await.await.unwrap().unwrap();
    assert!(device.aborted.is_cancelled());
    assert_eq!((task.status, task.has_unknown_outcome()), (Blocked, true));
}

#[tokio::test]
async fn effect_is_called_off_when_consent_ends_or_the_proposal_expires_at_the_last_moment() {
    for expires in [false, true] {
        let (tasks, device, log) = rig();
        let acting = device.begin(&tasks, "wait before").await;
        if expires {
            log.advance(Duration::from_secs(300))
        } else {
            device.signed_out.store(true, SeqCst)
        }
        fire(&device.go);
        assert_eq!(acting.await.unwrap().unwrap().operation_status(), Some(Op::Failed));
        assert!(device.effects.lock().is_empty());
    }
}

#[tokio::test]
async fn reconcile_adds_two_revisions_and_never_resumes() {
    let (tasks, device, _) = rig();
    let task = blocked(&tasks).await;
    refused(tasks.resume(&task).await, "task.busy");

    device.cannot_tell.store(true, SeqCst);
    let open = tasks.reconcile(&task).await.unwrap();
    assert_eq!((open.revision, open.epoch, open.status), (task.revision + 2, task.epoch + 1, Paused));
    assert!(open.has_unknown_outcome() && open.observation.is_some());

    device.cannot_tell.store(false, SeqCst);
    let done = tasks.reconcile(&open).await.unwrap();
    assert_eq!((done.revision, done.epoch, done.status), (open.revision + 2, open.epoch + 2, Paused));
    assert_eq!((done.operation_status(), &done.observation), (Some(Op::Succeeded), &None));
    refused(tasks.reconcile(&done).await, "task.wrong_state");
    assert_eq!(device.effects.lock().len(), 1);
}

#[tokio::test]
async fn answer_that_is_read_back_across_a_stop_or_a_sign_out_is_thrown_away() {
    for code in ["task.fenced", "task.denied"] {
        let (tasks, device, _) = rig();
        let task = blocked(&tasks).await;
        let runtime = tasks.clone();
        device.read_back_waits.store(true, SeqCst);
        let reconciling = tokio::spawn(async move { runtime.reconcile(&task).await });
        device.reached.cancelled().await;
        match code {
            "task.fenced" => drop(tasks.pause(&ada()).await.unwrap()),
            _ => device.signed_out.store(true, SeqCst),
        }
        fire(&device.go);
        refused(reconciling.await.unwrap(), code);
        assert!(tasks.get(&ada()).await.unwrap().has_unknown_outcome());
    }
}

#[tokio::test]
async fn cancelled_task_keeps_the_slot_until_its_operation_is_reconciled() {
    let (tasks, ..) = rig();
    let task = tasks.cancel(&blocked(&tasks).await).await.unwrap();
    refused(tasks.create(&ada(), "Another").await, "task.busy");
    assert_eq!(tasks.reconcile(&task).await.unwrap().status, Cancelled);
    tasks.create(&ada(), "Another").await.unwrap();
}

#[tokio::test]
async fn unknown_operation_can_be_acknowledged_only_after_revoking() {
    let (tasks, ..) = rig();
    let task = blocked(&tasks).await;
    refused(tasks.acknowledge(&task).await, "task.wrong_state");
    let task = tasks.revoke(&task).await.unwrap();
    refused(tasks.reconcile(&task).await, "task.denied");
    refused(tasks.resume(&task).await, "task.denied");
    let task = tasks.acknowledge(&task).await.unwrap();
    assert_eq!((task.status, task.has_unknown_outcome()), (Cancelled, true));
    tasks.create(&ada(), "Another").await.unwrap();
}

#[tokio::test]
async fn operation_whose_result_could_not_be_stored_is_recovered_as_unknown() {
    let device = Device::default();
    let probe = Probe::on(&MemoryLog::new());
    let tasks = device.on(probe.clone());
    let acting = device.begin(&tasks, "wait after").await;
    probe.intercept().is_full.store(true, SeqCst);
    fire(&device.go);
    refused(acting.await.unwrap(), "store.full");
    probe.intercept().is_full.store(false, SeqCst);
    assert_eq!(tasks.reconcile(&ada()).await.unwrap().operation_status(), Some(Op::Succeeded));
}

#[tokio::test]
async fn driver_starts_at_creation_and_at_each_resume() {
    let (sender, mut started) = tokio::sync::mpsc::unbounded_channel();
    let builder = Device::default().builder(MemoryLog::new()).driver(move |tasks, task| {
        let sender = sender.clone();
        async move {
            let task = tasks.observe(&task).await?;
            let id = key(&format!("in-{}", task.epoch));
            sender.send(tasks.act(&task, task.propose(id, "click", json!("plain"))).await?).unwrap();
            Ok(())
        }
    });
    let tasks = builder.build().unwrap();
    tasks.create(&ada(), "Book").await.unwrap();
    let paused = tasks.pause(&started.recv().await.unwrap()).await.unwrap();
    tasks.resume(&paused).await.unwrap();
    assert_eq!(started.recv().await.unwrap().operation.unwrap().proposal.id, key("in-1"));
}

#[tokio::test]
async fn store_that_is_not_fully_durable_is_refused() {
    let device = Device::default();
    let folder = tempfile::tempdir().unwrap();
    let in_memory = GuidedTasks::builder(Arc::new(MemoryLog::new()), device.clone(), device.clone());
    refused(in_memory.build(), "task.store_not_durable");
    let mut options = SqliteOptions::new(folder.path().join("tasks.db"));
    options.synchronous = Synchronous::Normal;
    refused(device.builder(SqliteLog::open_with(options).await.unwrap()).build(), "task.store_not_durable");
}
