//! What is kept: older tasks, evidence, the history, quarantined records and the stored format.

use std::sync::atomic::Ordering::SeqCst;

use keelwork_core::Digest;
use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Header, SessionKind, SessionLog};
use keelwork_guided::*;
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

use crate::device::{Device, ada, blocked, key, observed, plan, refused, rig};
use crate::store::{Probe, head, session, tamper};

#[tokio::test]
async fn older_tasks_stay_within_reach_and_cost_newer_ones_nothing() {
    let log = MemoryLog::new();
    let probe = Probe::on(&log);
    let (tasks, mut done, mut sizes) = (Device::default().on(probe.clone()), Vec::new(), Vec::new());
    for _ in 0..70 {
        let task = observed(&tasks).await;
        sizes.push(head(&log).await.state.len());
        probe.intercept().records_read.store(0, SeqCst);
        let task = tasks.act(&task, plan(&task, "first", "plain")).await.unwrap();
        done.push(tasks.complete(&task).await.unwrap());
        assert_eq!(probe.intercept().records_read.load(SeqCst), 0);
    }
    assert!(sizes[69] < sizes[0] + 10, "{sizes:?}");

    let running = observed(&tasks).await;
    done[1] = tasks.revoke(&done[1]).await.unwrap();
    for task in &done {
        probe.intercept().records_read.store(0, SeqCst);
        assert_eq!(tasks.get(task).await.unwrap(), *task);
        assert_eq!(probe.intercept().records_read.load(SeqCst), 5);
    }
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
async fn history_is_of_one_instant_and_reads_write_nothing() {
    let (tasks, device, log) = rig();
    assert_eq!(tasks.history(&ada()).await.unwrap(), OwnerHistory::default());
    assert!(tasks.current(&ada()).await.unwrap().is_none() && log.head(&session()).await.unwrap().is_none());
    let task = blocked(&tasks).await;
    let task = tasks.resume(&tasks.reconcile(&task).await.unwrap()).await.unwrap();
    let task = tasks.act(&task, plan(&task, "second", "fail")).await.unwrap();
    let id = tasks.offer(&task, Offer::new(Digest::of(b""), "Go on?").option("no", "No")).await.unwrap().id;
    let choice = tasks.answer(&task, id, "no", async |_| Ok(key("noted"))).await.unwrap();
    let note = tasks.add_evidence(&task, Evidence::new(key("note"), json!("Full"))).await.unwrap();
    let (first, second) = (tasks.cancel(&task).await.unwrap(), observed(&tasks).await);

    let (slow, owner, before) = (device.on(Probe::on(&log)), ada(), head(&log).await.revision);
    let history = slow.history(&owner).await.unwrap();
    assert_eq!(head(&log).await.revision, before);
    let [old, new] = &history.tasks[..] else { panic!("{history:?}") };
    assert_eq!((&old.task, &new.task, new.events.len()), (&first, &second, 2));
    let operations: Vec<_> = old.operations.iter().map(|operation| operation.status).collect();
    assert_eq!(operations, [OperationStatus::Succeeded, OperationStatus::Failed]);
    assert_eq!((&old.choices[..], &old.evidence[..]), (&[choice][..], &[note][..]));

    let mut reading = Box::pin(slow.history(&owner));
    assert!(futures_util::FutureExt::now_or_never(&mut reading).is_none());
    tasks.cancel(&second).await.unwrap();
    observed(&tasks).await;
    assert_eq!(reading.await.unwrap(), history);
}

#[tokio::test]
async fn history_past_its_limit_is_refused_unread() {
    let (tasks, device, log) = rig();
    observed(&tasks).await;
    let (head, probe) = (head(&log).await, Probe::on(&log));
    let mut commit = Commit::new(session(), head.header.incarnation, head.revision);
    commit.entries = vec![Entry::new("guided.index", r#"{"index":[]}"#); 99_999];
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
    commit.entries = vec![Entry::new("guided.index", r#"{"index":[]}"#.to_owned() + &" ".repeat(8 << 20)); 8];
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    refused(tasks.history(&ada()).await, "task.limit");
}

#[tokio::test]
async fn invalid_record_is_quarantined_and_holds_the_slot_until_acknowledged() {
    for (field, value) in [("status", "waiting"), ("status", "failed"), ("owner", "bob")] {
        let (tasks, _, log) = rig();
        let task = observed(&tasks).await;
        refused(tasks.acknowledge_quarantine(&ada()).await, "task.wrong_state");
        tamper(&log, |state| state["newest"]["task"][field] = json!(value)).await;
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
    for (field, value, code) in [("format", json!(2), "store.newer_format"), ("tasks", json!("?"), "store.corrupt")] {
        let (tasks, _, log) = rig();
        observed(&tasks).await;
        tamper(&log, |state| state[field] = value).await;
        let before = head(&log).await.revision;
        refused(tasks.pause(&ada()).await, code);
        refused(tasks.create(&ada(), "Another").await, code);
        assert_eq!((head(&log).await.revision, tasks.is_poisoned()), (before, false));
    }
}

/// The file is what format 1 wrote. It must stay readable.
#[tokio::test]
async fn first_stored_format_is_read() {
    let stored: Value = serde_json::from_str(include_str!("format-1.json")).unwrap();
    let (tasks, device, log) = rig();
    let mut header = Header::from(session());
    header.kind = SessionKind::Internal;
    let head = log.create(Create::new(header)).await.unwrap();
    let mut commit = Commit::new(session(), head.header.incarnation, head.revision);
    let entry = |record: &Value| Entry::new(record[0].as_str().unwrap().to_owned(), record[1].to_string());
    commit.entries = stored["records"].as_array().unwrap().iter().map(entry).collect();
    commit.state = Some(stored["state"].to_string().into());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));

    let history = tasks.history(&ada()).await.unwrap();
    let [old, new] = &history.tasks[..] else { panic!("{history:?}") };
    assert_eq!(tasks.get(&old.task).await.unwrap().status, GuidedStatus::Completed);
    assert_eq!(tasks.evidence(&old.task).await.unwrap()[0].evidence.content, "Full");
    assert_eq!(tasks.choice(&old.task, old.choices[0].id).await.unwrap().receipt, Some(key("noted")));
    assert_eq!(tasks.events(&new.task, None).await.unwrap().events, new.events);
    assert!(new.task.has_unknown_outcome());
    tasks.finish_cleanups(&ada()).await.unwrap();
    assert_eq!(*device.cleanups.lock(), [CleanupReason::Pause]);
}
