//! Controls, their cleanups, and recovery. Time is paused, so a sleep only lets everything else run first.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use futures_util::future::join_all;
use keelwork_core::Owner;
use keelwork_guided::{CleanupReason::*, GuidedStatus::*};
use keelwork_sessions::MemoryLog;
use tokio::time::{Instant, sleep};

use crate::device::{Device, ada, fire, observed, plan, refused, rig};
use crate::store::{Probe, head};

#[tokio::test(start_paused = true)]
async fn pause_aborts_the_work_throws_its_success_away_and_cleans_up_after_it() {
    for from_elsewhere in [false, true] {
        let (tasks, device, log) = rig();
        let other_device = Device::default();
        let stopper = if from_elsewhere { other_device.on(log.handle()) } else { tasks.clone() };
        let acting = device.begin(&tasks, "wait for abort").await;
        let paused = stopper.pause(&ada()).await.unwrap();
        assert_eq!((paused.status, paused.epoch, paused.has_unknown_outcome()), (Paused, 1, true));

        sleep(Duration::from_secs(2)).await;
        assert!(device.aborted.is_cancelled() && device.cleanups.lock().is_empty());
        fire(&device.go);
        refused(acting.await.unwrap(), "task.fenced");
        stopper.finish_cleanups(&ada()).await.unwrap();
        assert_eq!((&device.cleanups.lock()[..], &other_device.cleanups.lock()[..]), (&[Pause][..], &[][..]));
        assert_eq!(tasks.get(&ada()).await.unwrap(), paused);
    }
}

#[tokio::test]
async fn stop_before_the_effect_prevents_it_and_voids_earlier_plans() {
    let (tasks, device, _) = rig();
    let acting = device.begin(&tasks, "wait before").await;
    let before = tasks.get(&ada()).await.unwrap();
    let paused = tasks.pause(&before).await.unwrap();
    refused(tasks.cancel(&before).await, "task.conflict");
    fire(&device.go);
    refused(acting.await.unwrap(), "task.fenced");

    let task = tasks.resume(&tasks.reconcile(&paused).await.unwrap()).await.unwrap();
    refused(tasks.act(&task, plan(&before, "second", "plain")).await, "task.stale_action");
    assert!(device.effects.lock().is_empty());
}

#[tokio::test]
async fn failed_cleanups_survive_a_restart_and_are_retried_in_order_with_their_reasons() {
    let (tasks, device, log) = rig();
    let task = observed(&tasks).await;
    device.cleanup_fails.store(true, SeqCst);
    let task = tasks.pause(&tasks.close(&task).await.unwrap()).await.unwrap();
    refused(tasks.resume(&task).await, "task.cleanup_unconfirmed");
    let task = tasks.revoke(&tasks.complete(&task).await.unwrap()).await.unwrap();
    refused(tasks.finish_cleanups(&ada()).await, "task.cleanup_unconfirmed");
    refused(tasks.create(&ada(), "Another").await, "task.cleanup_unconfirmed");
    drop(tasks);

    let device = Device::default();
    let tasks = device.on(log.handle());
    tasks.finish_cleanups(&ada()).await.unwrap();
    tasks.finish_cleanups(&ada()).await.unwrap();
    assert_eq!(*device.cleanups.lock(), [Close, Pause, Complete, Revoke]);
    assert_eq!((tasks.get(&task).await.unwrap(), head(&log).await.wake_at), (task, None));
}

#[tokio::test]
async fn any_number_of_stops_queue_few_cleanups() {
    let (tasks, device, _) = rig();
    observed(&tasks).await;
    device.cleanup_fails.store(true, SeqCst);
    for _ in 0..20 {
        tasks.pause(&ada()).await.unwrap();
        tasks.close(&ada()).await.unwrap();
    }
    refused(tasks.finish_cleanups(&ada()).await, "task.cleanup_unconfirmed");
    device.cleanup_fails.store(false, SeqCst);
    tasks.finish_cleanups(&ada()).await.unwrap();
    assert_eq!(*device.cleanups.lock(), [Pause, Pause, Close], "the last stop is cleaned up last");
}

#[tokio::test(start_paused = true)]
async fn stop_that_cannot_be_stored_aborts_anyway_and_poisons_the_runtime() {
    let device = Device::default();
    let log = MemoryLog::new();
    let probe = Probe::on(&log);
    let tasks = device.on(probe.clone());
    let acting = device.begin(&tasks, "wait for abort").await;
    probe.intercept().is_full.store(true, SeqCst);
    refused(tasks.pause(&ada()).await, "task.storage_uncertain");
    probe.intercept().is_full.store(false, SeqCst);
    sleep(Duration::from_secs(1)).await;
    assert!(device.aborted.is_cancelled() && tasks.is_poisoned());
    fire(&device.go);
    refused(acting.await.unwrap(), "task.storage_uncertain");
    refused(tasks.create(&Owner::new("bob").unwrap(), "Book").await, "task.storage_uncertain");
    refused(tasks.resume(&ada()).await, "task.storage_uncertain");

    sleep(Duration::from_secs(60)).await;
    let next = device.on(log);
    assert!(next.recover(&ada()).await.unwrap());
    assert!(tasks.cancel(&ada()).await.unwrap().has_unknown_outcome(), "a stop is still taken");
}

#[tokio::test(start_paused = true)]
async fn live_holder_keeps_its_task_and_a_silent_one_loses_it_when_its_lease_ends() {
    let device = Device::default();
    let log = MemoryLog::new();
    let first = device.on(Probe::on(&log));
    let second = device.on(Probe::on(&log));
    let task = observed(&first).await;
    sleep(Duration::from_secs(601)).await;
    assert!(!second.recover(&ada()).await.unwrap());
    refused(second.observe(&task).await, "task.busy");

    drop(first);
    sleep(Duration::from_secs(50)).await;
    assert!(!second.recover(&ada()).await.unwrap());
    tokio::spawn(second.clone().run());
    sleep(Duration::from_secs(16)).await;
    let recovered = second.get(&task).await.unwrap();
    assert_eq!((recovered.status, recovered.revision, recovered.epoch), (Paused, task.revision + 1, 1));
}

#[tokio::test]
async fn recovery_fences_a_holder_that_has_survived() {
    let (first, device, log) = rig();
    let acting = device.begin(&first, "wait before").await;
    log.advance(Duration::from_secs(61));
    assert!(device.on(log.handle()).recover(&ada()).await.unwrap());
    fire(&device.go);
    refused(acting.await.unwrap(), "task.fenced");
    assert!(device.effects.lock().is_empty());
}

#[tokio::test]
async fn closing_all_closes_only_this_runtimes_tasks() {
    let (tasks, device, log) = rig();
    let other = device.on(log.handle());
    let bob = Owner::new("bob").unwrap();
    observed(&tasks).await;
    other.create(&bob, "Book").await.unwrap();
    tasks.close_all().await.unwrap();
    assert_eq!((tasks.get(&ada()).await.unwrap().status, tasks.get(&bob).await.unwrap().status), (Paused, Active));
    assert_eq!(*device.cleanups.lock(), [Close]);
}

#[tokio::test(start_paused = true)]
async fn crowd_of_stops_are_all_stored() {
    let tasks = Device::default().on(Probe::on(&MemoryLog::new()));
    let owner = ada();
    observed(&tasks).await;
    let stops = join_all((0..300).map(|_| tasks.pause(&owner))).await;
    assert_eq!(stops.into_iter().map(|task| task.unwrap().epoch).max(), Some(300));
}

#[tokio::test(start_paused = true)]
async fn stop_that_loses_to_other_writers_aborts_its_owners_work_and_poisons_nothing() {
    let device = Device::default();
    let probe = Probe::on(&MemoryLog::new());
    let bob = Owner::new("bob").unwrap();
    let tasks = device.on(probe.clone());
    tasks.create(&bob, "Book").await.unwrap();
    let acting = device.begin(&tasks, "wait before").await;
    probe.intercept().is_crowded.store(true, SeqCst);
    refused(tasks.pause(&ada()).await, "session.contended");
    probe.intercept().is_crowded.store(false, SeqCst);
    fire(&device.go);
    acting.await.unwrap().unwrap();
    assert!(device.effects.lock().is_empty());
    assert_eq!((tasks.recover(&ada()).await.unwrap(), tasks.get(&ada()).await.unwrap().status), (true, Paused));
    assert_eq!(tasks.observe(&bob).await.unwrap().status, Active);
}

#[tokio::test]
async fn policys_refusal_gives_its_reason_and_holds_up_no_stop() {
    let (tasks, device, _) = rig();
    let task = observed(&tasks).await;
    device.signed_out.store(true, SeqCst);
    let error = tasks.observe(&task).await.unwrap_err();
    assert!(error.code() == "task.denied" && error.message().ends_with("Ada has signed out"), "{error}");
    assert_eq!(tasks.cancel(&task).await.unwrap().status, Cancelled);
}

#[tokio::test(start_paused = true)]
async fn stop_aborts_at_its_first_failed_attempt_and_the_work_does_not_overtake_it() {
    for store_returns in [true, false] {
        let device = Device::default();
        let probe = Probe::on(&MemoryLog::new());
        let tasks = device.on(probe.clone());
        let acting = device.begin(&tasks, "wait for abort").await;
        let stopper = tasks.clone();
        let task = tasks.get(&ada()).await.unwrap();
        probe.intercept().is_away.store(true, SeqCst);
        let began = Instant::now();
        let pausing = tokio::spawn(async move { stopper.pause(&task).await });
        device.aborted.cancelled().await;
        assert_eq!(began.elapsed(), Duration::ZERO);

        // The actuator reports a success while the stop pauses between two attempts.
        sleep(Duration::from_secs(1)).await;
        probe.intercept().is_away.store(!store_returns, SeqCst);
        fire(&device.go);
        let paused = pausing.await.unwrap();
        let acted = acting.await.unwrap();
        if store_returns {
            assert!(paused.is_ok_and(|task| task.status == Paused && task.has_unknown_outcome()));
            refused(acted, "task.fenced");
        } else {
            refused(paused, "task.storage_uncertain");
            refused(acted, "task.storage_uncertain");
        }
        assert_eq!(tasks.is_poisoned(), !store_returns);
    }
}

#[tokio::test(start_paused = true)]
async fn stop_waits_ten_seconds_for_a_silent_store_and_then_aborts() {
    let device = Device::default();
    let probe = Probe::on(&MemoryLog::new());
    let tasks = device.on(probe.clone());
    let acting = device.begin(&tasks, "wait for abort").await;
    probe.intercept().is_hung.store(true, SeqCst);
    let began = Instant::now();
    refused(tasks.pause(&ada()).await, "task.storage_uncertain");
    assert_eq!(began.elapsed().as_secs(), 10);
    refused(acting.await.unwrap(), "task.storage_uncertain");
    assert!(device.aborted.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn hung_cleanup_is_unconfirmed_after_thirty_seconds_and_is_kept() {
    let (tasks, device, _) = rig();
    device.cleanup_hangs.store(true, SeqCst);
    tasks.cancel(&observed(&tasks).await).await.unwrap();
    let began = Instant::now();
    refused(tasks.finish_cleanups(&ada()).await, "task.cleanup_unconfirmed");
    assert_eq!(began.elapsed().as_secs(), 30);
    device.cleanup_hangs.store(false, SeqCst);
    tasks.finish_cleanups(&ada()).await.unwrap();
    assert_eq!(*device.cleanups.lock(), [Cancel]);
}

#[tokio::test]
async fn stuck_cleanups_of_older_tasks_hold_up_no_stop_and_are_all_done_later() {
    let (tasks, device, _) = rig();
    let mut older = Vec::new();
    for _ in 0..120 {
        older.push(tasks.complete(&tasks.create(&ada(), "Book").await.unwrap()).await.unwrap());
    }
    let newest = observed(&tasks).await;
    device.cleanups.lock().clear();
    device.cleanup_fails.store(true, SeqCst);
    for task in &older {
        tasks.revoke(task).await.unwrap();
    }
    assert_eq!(tasks.cancel(&newest).await.unwrap().status, Cancelled);
    refused(tasks.create(&ada(), "Another").await, "task.cleanup_unconfirmed");

    device.cleanup_fails.store(false, SeqCst);
    tasks.finish_cleanups(&ada()).await.unwrap();
    assert_eq!(*device.cleanups.lock(), [&[Cancel][..], &[Revoke; 120]].concat());
    assert_eq!(tasks.history(&ada()).await.unwrap().tasks.len(), 121);
}

#[tokio::test(start_paused = true)]
async fn stop_that_cannot_read_the_store_aborts_long_before_it_gives_up() {
    let device = Device::default();
    let probe = Probe::on(&MemoryLog::new());
    let tasks = device.on(probe.clone());
    let acting = device.begin(&tasks, "wait for abort").await;
    probe.intercept().is_unreadable.store(true, SeqCst);
    let pausing = tokio::spawn(async move { tasks.pause(&ada()).await });
    sleep(Duration::from_millis(200)).await;
    assert!(device.aborted.is_cancelled());

    probe.intercept().is_unreadable.store(false, SeqCst);
    fire(&device.go);
    assert_eq!(pausing.await.unwrap().unwrap().status, Paused);
    refused(acting.await.unwrap(), "task.fenced");
}

#[tokio::test(start_paused = true)]
async fn renewing_a_lease_stores_nothing_more() {
    let (tasks, _, log) = rig();
    observed(&tasks).await;
    let before = head(&log).await;
    sleep(Duration::from_secs(3601)).await;
    let after = head(&log).await;
    assert_eq!(after.revision.0, before.revision.0 + 180);
    assert_eq!((after.last_seq, after.state.len(), after.header), (before.last_seq, before.state.len(), before.header));
}

#[tokio::test(start_paused = true)]
async fn worker_recovers_a_dead_holders_task_before_its_lease_ends_and_retries_a_failed_cleanup() {
    let (first, device, log) = rig();
    observed(&first).await;
    drop(first);
    let tasks = device.on(log.handle());
    tokio::spawn(tasks.clone().run());
    sleep(Duration::from_secs(6)).await;
    assert_eq!(tasks.get(&ada()).await.unwrap().status, Paused);

    device.cleanup_fails.store(true, SeqCst);
    tasks.cancel(&ada()).await.unwrap();
    sleep(Duration::from_secs(600)).await;
    device.cleanup_fails.store(false, SeqCst);
    sleep(Duration::from_secs(70)).await;
    assert_eq!(*device.cleanups.lock(), [Cancel]);
    assert_eq!(head(&log).await.wake_at, None);
}
