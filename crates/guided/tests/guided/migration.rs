//! Guided tasks that were stored in format 1.
//!
//! `format-1.json` has the sessions that the code of that format wrote for two owners, and the histories that it read
//! from them. Ada has four filed tasks: a completed one that was revoked later and awaits that cleanup, a cancelled one
//! whose choice is committed, a quarantined one and an acknowledged one. Her fifth is in the middle of an operation.
//! Bob's only task was paused and cancelled in the middle of one, and awaits both cleanups.

use std::sync::{Arc, atomic::AtomicUsize, atomic::Ordering::SeqCst};
use std::time::Duration;

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::log::{AllOwners, Commit, CommitOutcome, Create, Entry, Head, List, Page, SessionLog};
use keelwork_core::{Error, Owner, Result, SessionKey, Timestamp, async_trait};
use keelwork_durable::migration::convert_format_1;
use keelwork_guided::{GuidedStatus::*, *};
use keelwork_sessions::MemoryLog;
use keelwork_sqlite::SqliteLog;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::device::{Device, ada, key, observed, plan, refused};
use crate::erasure::erase;

#[derive(Deserialize)]
struct Written {
    owner: Owner,
    state: Value,
    records: Vec<(String, Value)>,
    history: Value,
}

fn written() -> Vec<Written> {
    serde_json::from_str(include_str!("format-1.json")).unwrap()
}

fn old_session(owner: &Owner) -> SessionKey {
    SessionKey::new(owner, "keelwork:guided").unwrap()
}

/// A store that holds `sessions`, at a time when their leases have expired.
async fn old_store(sessions: Vec<Written>) -> MemoryLog {
    let log = MemoryLog::new();
    let expiry = Timestamp::deserialize(&written()[0].state["holder"]["expires_at"]).unwrap();
    log.advance(expiry.since(Timestamp::now()) + Duration::from_secs(1));
    for session in sessions {
        store_old(&log, session).await;
    }
    log
}

async fn store_old(log: &MemoryLog, Written { owner, state, records, .. }: Written) {
    let head = log.create(Create::internal(old_session(&owner))).await.unwrap();
    let mut commit = Commit::on(&head);
    commit.entries = records.into_iter().map(|(kind, payload)| Entry::new(kind, payload.to_string())).collect();
    commit.state = Some(state.to_string().into());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
}

async fn assert_whole(log: &MemoryLog) {
    let tasks = Device::default().on(log.handle());
    for Written { owner, history: expected, .. } in written() {
        let history = tasks.history(&owner).await.unwrap();
        assert_eq!(json!(history.tasks), expected["tasks"]);
        let quarantined = expected["quarantined"].as_array().unwrap().iter().map(|record| &record["task"]);
        assert!(history.quarantined.iter().map(|record| &record["task"]).eq(quarantined));
        assert_eq!(log.head(&old_session(&owner)).await.unwrap(), None);
    }
}

#[tokio::test]
async fn every_task_keeps_its_id_cursors_evidence_and_choices() {
    let log = old_store(written()).await;
    assert_eq!(convert_format_1(&log).await.unwrap().skipped, 0);
    assert_whole(&log).await;

    let tasks = Device::default().on(log);
    let history = tasks.history(&ada()).await.unwrap();
    assert_eq!((history.tasks.len(), history.quarantined.len()), (4, 1));
    for GuidedHistory { task, events, choices, evidence, .. } in &history.tasks {
        assert_eq!(tasks.get(task).await.unwrap(), *task);
        for after in 0..=task.revision {
            assert_eq!(tasks.events(task, Some(after)).await.unwrap().events, events[after as usize + 1..]);
        }
        assert_eq!(tasks.evidence(task).await.unwrap(), *evidence);
        for choice in choices {
            assert_eq!(tasks.choice(task, choice.id).await.unwrap(), *choice);
        }
    }

    let [completed, cancelled, _, running] = &history.tasks[..] else { unreachable!() };
    refused(tasks.add_evidence(&completed.task, Evidence::new(key("bill"), json!("Unpaid"))).await, "task.replay");
    let found = tasks.reconcile_choice(&cancelled.task, cancelled.choices[1].id, key("found")).await.unwrap();
    assert_eq!(found.status, ChoiceStatus::Completed);
    let presented = tasks.presented(&running.task).await.unwrap().unwrap();
    let again = tasks.answer(&running.task, presented.id, "yes", async |_| panic!("it ran twice")).await.unwrap();
    assert_eq!(again.receipt, Some(key("garden")));
}

#[tokio::test(start_paused = true)]
async fn worker_recovers_the_running_task_and_does_the_pending_cleanups() {
    let log = old_store(written()).await;
    convert_format_1(&log).await.unwrap();
    let device = Device::default();
    let tasks = device.on(log);
    tokio::spawn(tasks.clone().run());
    tokio::time::sleep(Duration::from_secs(1)).await;

    let mut cleanups = device.cleanups.lock().clone();
    assert!(cleanups.contains(&CleanupReason::Revoke));
    cleanups.retain(|reason| *reason != CleanupReason::Revoke);
    assert_eq!(cleanups, [CleanupReason::Pause, CleanupReason::Cancel]);
    refused(tasks.create(&Owner::new("bob").unwrap(), "Another").await, "task.busy");

    let task = tasks.get(&ada()).await.unwrap();
    assert_eq!((task.status, task.has_unknown_outcome()), (Paused, true));
    let task = tasks.resume(&tasks.reconcile(&task).await.unwrap()).await.unwrap();
    refused(tasks.act(&task, plan(&task, "second", "plain")).await, "task.replay");
    tasks.complete(&task).await.unwrap();
    observed(&tasks).await;
    assert_eq!(tasks.history(&ada()).await.unwrap().tasks.len(), 5);
}

#[tokio::test]
async fn released_sqlite_files_open_with_their_guided_tasks() {
    for name in ["format-1.db", "format-1-b.db"] {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join(name);
        std::fs::copy(format!("{}/../../xtask/reference/fixtures/{name}", env!("CARGO_MANIFEST_DIR")), &copy).unwrap();
        let tasks = Device::default().on(SqliteLog::open(copy).await.unwrap());
        let history = tasks.history(&ada()).await.unwrap();
        let [completed, paused] = &history.tasks[..] else { panic!("{history:?}") };
        assert_eq!((completed.task.status, completed.events.len()), (Completed, 6));
        assert_eq!(completed.choices[0].offer.prompt, "Where?");
        assert_eq!(tasks.evidence(&completed.task).await.unwrap()[0].evidence.content, "Booked");
        assert_eq!(tasks.resume(&paused.task).await.unwrap().status, Active);
        assert_eq!(tasks.events(&paused.task, Some(1)).await.unwrap().events[0].kind, TransitionKind::Resume);
    }
}

/// Lets so many creations through, and then fails for good.
struct DiesAfter(AtomicUsize);

#[async_trait]
impl Intercept for DiesAfter {
    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        match self.0.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => log.create(create).await,
            Err(_) => Err(Error::new("store.failed", "the process is gone")),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn conversion_that_dies_at_any_write_is_finished_by_two_at_once() {
    let mut deaths = 0;
    loop {
        let log = old_store(written()).await;
        let dying = Intercepted::new(Arc::new(log.handle()), DiesAfter(deaths.into()));
        if convert_format_1(&dying).await.is_ok() {
            break;
        }
        deaths += 1;
        tokio::try_join!(convert_format_1(&log), convert_format_1(&log)).unwrap();
        assert_whole(&log).await;
    }
    assert_eq!(deaths, 14, "six tasks, seven choices and one evidence log");
}

#[tokio::test]
async fn late_conversion_overwrites_nothing() {
    let log = old_store(written()).await;
    convert_format_1(&log).await.unwrap();
    let tasks = Device::default().on(log.handle());
    let cancelled = tasks.cancel(&ada()).await.unwrap();

    // A process that had read the old session before the other one removed it.
    store_old(&log, written().remove(0)).await;
    convert_format_1(&log).await.unwrap();
    assert_eq!(tasks.get(&cancelled).await.unwrap(), cancelled);
}

#[tokio::test]
async fn damaged_state_keeps_the_old_session_and_quarantines_the_newest_task() {
    let mut sessions = written();
    sessions[0].state["tasks"] = json!("?");
    let log = old_store(sessions).await;
    assert_eq!(convert_format_1(&log).await.unwrap().damaged, [old_session(&ada())]);
    assert!(log.head(&old_session(&ada())).await.unwrap().is_some());

    let tasks = Device::default().on(log);
    refused(tasks.create(&ada(), "Another").await, "task.quarantined");
    assert_eq!(tasks.history(&ada()).await.unwrap().tasks.len(), 3);
    tasks.acknowledge_quarantine(&ada()).await.unwrap();
    observed(&tasks).await;
}

/// Lists every old session as one whose head cannot be read.
struct DamagedHeads;

#[async_trait]
impl Intercept for DamagedHeads {
    async fn list_all_owners(&self, log: &dyn SessionLog, list: List<AllOwners>) -> Result<Page<Head>> {
        let mut page = log.list_all_owners(list).await?;
        let old = page.items.extract_if(.., |head| head.header.key == old_session(&head.header.key.owner));
        page.damaged.extend(old.map(|head| head.header.key));
        Ok(page)
    }
}

#[tokio::test]
async fn damaged_head_quarantines_its_owner_until_the_host_has_looked() {
    let log = old_store(written()).await;
    let damaged = Intercepted::new(Arc::new(log.handle()), DamagedHeads);
    assert_eq!(convert_format_1(&damaged).await.unwrap().skipped, 2);

    let tasks = Device::default().on(log);
    refused(tasks.create(&ada(), "Another").await, "task.quarantined");
    tasks.acknowledge_quarantine(&ada()).await.unwrap();
    convert_format_1(&damaged).await.unwrap();
    observed(&tasks).await;
    assert_eq!(tasks.history(&ada()).await.unwrap().quarantined.len(), 1);
}

#[tokio::test]
async fn converted_task_that_is_in_use_stops_an_erasure() {
    let log = old_store(written()).await;
    convert_format_1(&log).await.unwrap();
    refused(erase(&log, false).await, "session.unknown_calls");
    assert_whole(&log).await;
}
