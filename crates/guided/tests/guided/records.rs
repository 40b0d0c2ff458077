//! What is kept: older tasks, evidence, the history and quarantined records.

use std::sync::atomic::Ordering::SeqCst;

use keelwork_core::log::{Commit, CommitOutcome, Entry, Read, SessionLog};
use keelwork_core::{Digest, Seq, SessionKey};
use keelwork_guided::*;
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

use crate::device::{Device, ada, blocked, key, observed, plan, refused, rig};
use crate::store::{Probe, head, session, tamper};

#[tokio::test]
async fn older_tasks_stay_within_reach_and_cost_newer_ones_nothing() {
    let log = MemoryLog::new();
    let probe = Probe::on(&log);
    let tasks = Device::default().on(probe.clone());
    let Probe { records_read, heads_listed, .. } = probe.intercept();
    let mut done = Vec::new();
    let mut costs = Vec::new();
    for _ in 0..70 {
        let task = observed(&tasks).await;
        let task = tasks.act(&task, plan(&task, "first", "plain")).await.unwrap();
        done.push(tasks.complete(&task).await.unwrap());
        tasks.finish_cleanups(&ada()).await.unwrap();
        costs.push(heads_listed.swap(0, SeqCst));
    }
    assert_eq!(costs[69], costs[1]);

    let running = observed(&tasks).await;
    done[1] = tasks.revoke(&done[1]).await.unwrap();
    for task in &done {
        assert_eq!(tasks.get(task).await.unwrap(), *task);
    }
    assert_eq!(records_read.load(SeqCst), 0);
    let events = tasks.events(&done[1], None).await.unwrap().events;
    assert_eq!((events.len(), events[6].kind), (7, TransitionKind::Revoke));
    refused(tasks.pause(&done[0]).await, "task.ended");
    assert_eq!(tasks.observe(&running).await.unwrap().status, GuidedStatus::Active);
}

#[tokio::test]
async fn evidence_is_checked_bounded_and_append_only_and_moves_nothing() {
    let (tasks, ..) = rig();
    let task = blocked(&tasks).await;
    let add = async |id: &str, content: Value| tasks.add_evidence(&task, Evidence::new(key(id), content)).await;
    let first = add("first", json!("It succeeded")).await.unwrap();
    assert_eq!(add("first", json!("It succeeded")).await.unwrap(), first);
    refused(add("first", json!("It failed")).await, "task.replay");
    refused(add("number", json!(1)).await, "host.bad_evidence");
    refused(add("long", json!("x".repeat(8191))).await, "task.invalid");
    for number in 1..128 {
        add(&number.to_string(), json!("A note")).await.unwrap();
    }
    refused(add("more", json!("A note")).await, "task.limit");
    let log = tasks.evidence(&task).await.unwrap();
    assert_eq!((log.len(), &log[0], first.revision), (128, &first, task.revision));
    assert_eq!(tasks.get(&task).await.unwrap(), task);
}

#[tokio::test]
async fn history_has_all_that_was_done_and_reads_write_nothing() {
    let (tasks, device, log) = rig();
    assert_eq!(tasks.history(&ada()).await.unwrap(), OwnerHistory::default());
    assert!(tasks.current(&ada()).await.unwrap().is_none() && log.head(&session()).await.unwrap().is_none());
    let task = blocked(&tasks).await;
    let task = tasks.resume(&tasks.reconcile(&task).await.unwrap()).await.unwrap();
    let task = tasks.act(&task, plan(&task, "second", "fail")).await.unwrap();
    let id = tasks.offer(&task, Offer::new(Digest::of(b""), "Go on?").option("no", "No")).await.unwrap().id;
    let choice = tasks.answer(&task, id, "no", async |_| Ok(key("noted"))).await.unwrap();
    let note = tasks.add_evidence(&task, Evidence::new(key("note"), json!("Full"))).await.unwrap();
    let first = tasks.cancel(&task).await.unwrap();
    let second = observed(&tasks).await;

    let slow = device.on(Probe::on(&log));
    let owner = ada();
    let before = head(&log).await.revision;
    let history = slow.history(&owner).await.unwrap();
    assert_eq!(head(&log).await.revision, before);
    let [old, new] = &history.tasks[..] else { panic!("{history:?}") };
    assert_eq!((&old.task, &new.task, new.events.len()), (&first, &second, 2));
    let operations: Vec<_> = old.operations.iter().map(|operation| operation.status).collect();
    assert_eq!(operations, [OperationStatus::Succeeded, OperationStatus::Failed]);
    assert_eq!((&old.choices[..], &old.evidence[..]), (&[choice][..], &[note][..]));
}

/// Two documents change between two of the history's reads, at each such point in turn.
#[tokio::test]
async fn history_never_has_a_later_change_without_an_earlier_one() {
    for polls_before in 1..12 {
        let (tasks, device, log) = rig();
        let older = tasks.complete(&observed(&tasks).await).await.unwrap();
        let newer = observed(&tasks).await;
        let slow = device.on(Probe::on(&log));
        let owner = ada();
        let mut reading = std::pin::pin!(futures_util::future::maybe_done(slow.history(&owner)));
        for _ in 0..polls_before {
            futures_util::FutureExt::now_or_never(&mut reading);
        }
        tasks.pause(&newer).await.unwrap();
        tasks.add_evidence(&older, Evidence::new(key("note"), json!("Later"))).await.unwrap();
        reading.as_mut().await;
        let history = reading.take_output().unwrap().unwrap();
        let [older, newer] = &history.tasks[..] else { panic!("{history:?}") };
        assert_eq!(older.evidence.len() == 1, newer.task.status == GuidedStatus::Paused, "after {polls_before} polls");
    }
}

#[tokio::test]
async fn history_past_its_limit_is_refused_unread() {
    let (tasks, device, log) = rig();
    observed(&tasks).await;
    let head = head(&log).await;
    let probe = Probe::on(&log);
    let mut commit = Commit::new(session(), head.header.incarnation, head.revision);
    commit.entries = vec![Entry::new("guided.transition", "{}"); 99_999];
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    refused(device.on(probe.clone()).history(&ada()).await, "task.limit");
    assert_eq!(probe.intercept().records_read.load(SeqCst), 0);
}

#[tokio::test]
async fn history_of_too_many_bytes_is_refused() {
    let (tasks, _, log) = rig();
    observed(&tasks).await;
    let head = head(&log).await;
    let mut commit = Commit::new(session(), head.header.incarnation, head.revision);
    let first = log.read(Read::new(session(), Seq(0))).await.unwrap().remove(0).entry;
    let padded = [&first.payload[..], &vec![b' '; 8 << 20]].concat();
    commit.entries = vec![Entry::new(first.kind, padded); 8];
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    refused(tasks.history(&ada()).await, "task.limit");
}

#[tokio::test]
async fn invalid_record_is_quarantined_and_holds_the_slot_until_acknowledged() {
    for (field, value) in [("status", "waiting"), ("status", "failed"), ("owner", "bob")] {
        let (tasks, _, log) = rig();
        let task = observed(&tasks).await;
        refused(tasks.acknowledge_quarantine(&ada()).await, "task.wrong_state");
        tamper(&log, |state| state["task"][field] = json!(value)).await;
        refused(tasks.observe(&task).await, "task.quarantined");
        refused(tasks.cancel(&task).await, "task.quarantined");
        refused(tasks.create(&ada(), "Another").await, "task.quarantined");

        tasks.acknowledge_quarantine(&ada()).await.unwrap();
        observed(&tasks).await;
        refused(tasks.get(&task).await, "task.quarantined");
        let history = tasks.history(&ada()).await.unwrap();
        assert_eq!((history.tasks.len(), &history.quarantined[0]["task"][field]), (1, &json!(value)));
    }
}

#[tokio::test]
async fn damaged_or_newer_journal_is_left_untouched_and_poisons_nothing() {
    for (field, value, code) in [("format", json!(2), "store.newer_format"), ("cleanups", json!("?"), "store.corrupt")]
    {
        let (tasks, _, log) = rig();
        observed(&tasks).await;
        tamper(&log, |state| state[field] = value).await;
        let before = head(&log).await.revision;
        refused(tasks.pause(&ada()).await, code);
        refused(tasks.create(&ada(), "Another").await, code);
        assert_eq!((head(&log).await.revision, tasks.is_poisoned()), (before, false));
    }
}

#[tokio::test]
async fn damaged_newest_task_is_not_passed_over_and_a_damaged_older_one_blocks_nothing() {
    let (tasks, _, log) = rig();
    tasks.complete(&observed(&tasks).await).await.unwrap();
    let newest = observed(&tasks).await;
    tamper(&log, |state| state["cleanups"] = json!("?")).await;
    assert_eq!(tasks.current(&ada()).await.unwrap(), Some(newest));
    tamper(&log, |state| state["cleanups"] = json!([])).await;

    let second = SessionKey::new("ada", "keelwork:guided-task:fffffffe").unwrap();
    let mut commit = Commit::on(&log.head(&second).await.unwrap().unwrap());
    commit.state = Some("?".into());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    refused(tasks.current(&ada()).await, "store.corrupt");
    refused(tasks.create(&ada(), "Another").await, "store.corrupt");
}
