//! Choice sessions, and the presented choice.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use keelwork_core::{Digest, Error, Key, Result};
use keelwork_guided::{ChoiceStatus::*, *};
use serde_json::json;

use crate::device::{ada, fire, key, observed, plan, refused, rig};

fn offer(context: &str) -> Offer {
    Offer::new(Digest::of(context.as_bytes()), "Which table?").option("in", "Inside").option("out", "Outside")
}

async fn never(chosen: Chosen) -> Result<Key> {
    panic!("{chosen:?} was carried out")
}

async fn book(_: Chosen) -> Result<Key> {
    Ok(key("booked"))
}

#[tokio::test]
async fn identical_offer_reuses_its_session_and_does_not_renew_it() {
    let (tasks, _, log) = rig();
    let task = observed(&tasks).await;
    let first = tasks.offer(&task, offer("menu")).await.unwrap();
    let mut relabelled = offer("menu");
    relabelled.options[0].label = "Indoors".into();
    for other in [offer("new menu"), relabelled] {
        assert_ne!(tasks.offer(&task, other).await.unwrap().id, first.id);
    }
    refused(tasks.offer(&task, offer("menu").option("in", "Again")).await, "task.invalid");
    refused(tasks.offer(&task, Offer::new(Digest::of(b""), "No options")).await, "task.invalid");

    log.advance(Duration::from_secs(500));
    assert_eq!(tasks.present(&task, offer("menu")).await.unwrap(), first);
    log.advance(Duration::from_secs(100));
    refused(tasks.answer(&task, first.id, "in", never).await, "task.choice_expired");
    assert_eq!((tasks.presented(&task).await.unwrap(), tasks.get(&task).await.unwrap()), (None, task));
}

#[tokio::test]
async fn answer_runs_once_and_its_repeat_gives_the_receipt_or_its_progress() {
    let (tasks, device, _) = rig();
    let task = observed(&tasks).await;
    let id = tasks.offer(&task, offer("menu")).await.unwrap().id;
    refused(tasks.answer(&task, id, "roof", never).await, "task.invalid");

    let runtime = tasks.clone();
    let executor = tasks.clone();
    let execute = async move |Chosen { task, operation, .. }| {
        executor.act(&task, task.propose(operation, "click", json!("wait after"))).await.map(|_| key("booked"))
    };
    let answering = tokio::spawn(async move { runtime.answer(&ada(), id, "in", execute).await });
    device.reached.cancelled().await;
    assert_eq!(tasks.answer(&task, id, "in", never).await.unwrap().status, Committed);
    fire(&device.go);
    let done = answering.await.unwrap().unwrap();
    assert_eq!((done.status, &done.receipt), (Completed, &Some(key("booked"))));
    assert_eq!(tasks.answer(&task, id, "in", never).await.unwrap(), done);
    refused(tasks.answer(&task, id, "out", never).await, "task.choice_conflict");
    assert_eq!(*device.effects.lock(), [id.operation()]);
}

#[tokio::test]
async fn answer_in_the_offers_last_minute_is_carried_out() {
    let (tasks, device, log) = rig();
    let task = observed(&tasks).await;
    let id = tasks.present(&task, offer("menu")).await.unwrap().id;
    let executor = tasks.clone();
    log.advance(Duration::from_secs(540));
    let execute = async move |chosen: Chosen| {
        executor.act(&chosen.task, chosen.propose("click", json!("plain"))).await.map(|_| key("booked"))
    };
    assert_eq!(tasks.answer(&task, id, "in", execute).await.unwrap().status, Completed);
    assert_eq!(*device.effects.lock(), [id.operation()]);
}

#[tokio::test]
async fn expired_claim_is_retaken_only_with_the_same_answer() {
    let (tasks, device, log) = rig();
    let task = observed(&tasks).await;
    let id = tasks.offer(&task, offer("menu")).await.unwrap().id;
    device.signed_out.store(true, SeqCst);
    refused(tasks.answer(&task, id, "in", never).await, "task.denied");
    device.signed_out.store(false, SeqCst);
    assert_eq!(tasks.answer(&task, id, "in", never).await.unwrap().status, Claimed);
    log.advance(Duration::from_secs(30));
    refused(tasks.answer(&task, id, "out", never).await, "task.choice_conflict");
    assert_eq!(tasks.answer(&task, id, "in", book).await.unwrap().status, Completed);
}

#[tokio::test]
async fn failed_executor_leaves_the_choice_for_reconciliation() {
    let (tasks, _, log) = rig();
    let task = observed(&tasks).await;
    let id = tasks.offer(&task, offer("menu")).await.unwrap().id;
    refused(tasks.reconcile_choice(&task, id, key("early")).await, "task.choice_conflict");
    refused(tasks.answer(&task, id, "in", async |_| Err(Error::new("host.broke", "it broke"))).await, "host.broke");
    log.advance(Duration::from_secs(31));
    assert_eq!(tasks.answer(&task, id, "in", never).await.unwrap().status, Committed);
    tasks.reconcile_choice(&task, id, key("found")).await.unwrap();
    assert_eq!(tasks.choice(&task, id).await.unwrap().receipt, Some(key("found")));
}

#[tokio::test]
async fn pause_restart_and_an_inactive_task_void_open_choices() {
    let (tasks, device, log) = rig();
    let task = observed(&tasks).await;
    let first = tasks.present(&task, offer("menu")).await.unwrap().id;
    let task = tasks.resume(&tasks.pause(&task).await.unwrap()).await.unwrap();
    refused(tasks.answer(&task, first, "in", never).await, "task.choice_stale");
    assert_eq!(tasks.presented(&task).await.unwrap(), None);

    let second = tasks.offer(&task, offer("menu")).await.unwrap().id;
    assert_ne!(second, first);
    log.advance(Duration::from_secs(61));
    let tasks = device.on(log);
    refused(tasks.answer(&task, second, "in", never).await, "task.choice_stale");

    let task = tasks.resume(&ada()).await.unwrap();
    let third = tasks.offer(&task, offer("menu")).await.unwrap().id;
    let task = tasks.act(&task, plan(&task, "first", "error")).await.unwrap();
    refused(tasks.answer(&task, third, "in", never).await, "task.choice_stale");
    refused(tasks.offer(&task, offer("other")).await, "task.choice_stale");
}

#[tokio::test]
async fn newer_presented_choice_fences_the_older() {
    let (tasks, ..) = rig();
    let task = observed(&tasks).await;
    let old = tasks.present(&task, offer("menu")).await.unwrap();
    let new = tasks.present(&task, offer("new menu")).await.unwrap();
    tasks.offer(&task, offer("menu")).await.unwrap();
    assert_eq!(tasks.presented(&ada()).await.unwrap().as_ref(), Some(&new));
    refused(tasks.answer(&task, old.id, "in", never).await, "task.choice_stale");
    assert_eq!(tasks.answer(&task, new.id, "in", book).await.unwrap().status, Completed);
    tasks.present(&task, offer("menu")).await.unwrap();
    assert_eq!(tasks.answer(&task, old.id, "in", book).await.unwrap().status, Completed);
}

#[tokio::test]
async fn choices_are_bounded_in_each_epoch() {
    let (tasks, ..) = rig();
    let task = observed(&tasks).await;
    for number in 0..256 {
        tasks.present(&task, offer(&number.to_string())).await.unwrap();
    }
    refused(tasks.offer(&task, offer("more")).await, "task.limit");
    let task = tasks.resume(&tasks.pause(&task).await.unwrap()).await.unwrap();
    tasks.offer(&task, offer("more")).await.unwrap();
    assert_eq!(tasks.events(&task, None).await.unwrap().events.len(), 4);
}

/// The stop comes after the claim, while the policy is asked and before the choice's commit.
#[tokio::test]
async fn stop_during_an_answer_keeps_its_executor_from_running() {
    let (tasks, device, _) = rig();
    let task = observed(&tasks).await;
    let id = tasks.offer(&task, offer("menu")).await.unwrap().id;
    device.policy_waits.store(true, SeqCst);
    let runtime = tasks.clone();
    let answering = tokio::spawn(async move { runtime.answer(&ada(), id, "in", never).await });
    device.reached.cancelled().await;
    tasks.pause(&task).await.unwrap();
    fire(&device.go);
    refused(answering.await.unwrap(), "task.choice_stale");
    assert_eq!(tasks.choice(&task, id).await.unwrap().status, Claimed);
}
