//! Converting conversations and ledgers that are stored as format 1 left them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Record, SessionLog};
use keelwork_core::{Error, Owner, Seq, SessionKey, Timestamp, Usd, async_trait, label};
use keelwork_durable::{costs, migration::convert_format_1};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::*;

const STARTED: &str = r#"{"origin":"user","principal":{"id":"ada","role":"owner"},"grants":[]}"#;
const CHARGED: &str = r#"{"purpose":"summary","usage":null,"cost_usd":0.25}"#;

/// A conversation with no engine's labels, whose turn has begun and made one call.
async fn old_conversation(log: &dyn SessionLog, owner: &str, id: usize, call: &'static str) -> SessionKey {
    let key = SessionKey::new(owner, id.to_string()).unwrap();
    let mut create = Create::new(key.clone().into());
    create.header.labels.insert("team".into(), "red".into());
    create.wake_at = Some(Timestamp::from_millis(5));
    for (seq, (kind, payload)) in (1..).zip([("turn.started", STARTED), ("model.charged", call)]) {
        let mut entry = Entry::new(kind, payload);
        entry.turn = Some(keelwork_core::TurnNumber::FIRST);
        create.records.push(Record::new(Seq(seq), Timestamp::from_millis(seq), entry));
    }
    log.create(create).await.unwrap();
    key
}

/// Each commit takes 10 ms, and those from the number `dies_at` on fail.
#[derive(Default)]
struct Disk {
    dies_at: Option<usize>,
    commits: AtomicUsize,
}

#[async_trait]
impl Intercept for Disk {
    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let number = self.commits.fetch_add(1, Ordering::Relaxed);
        sleep(Duration::from_millis(10)).await;
        if self.dies_at.is_some_and(|dies_at| number >= dies_at) {
            return CommitOutcome::Failed(Error::new("store.failed", "the disk is gone"));
        }
        log.commit(commit).await
    }
}

#[tokio::test(start_paused = true)]
async fn conversations_get_their_labels_once_despite_a_failure_a_rival_and_a_damaged_session() {
    let log = memory();
    let mut heads = Vec::new();
    for id in 0..2500 {
        let key = old_conversation(&*log, "ada", id, CHARGED).await;
        heads.push(log.head(&key).await.unwrap().unwrap());
    }
    let damaged = old_conversation(&*log, "ada", 2500, "{").await;
    sleep(Duration::from_secs(5)).await;

    let dying = Intercepted::new(log.clone(), Disk { dies_at: Some(1200), ..Disk::default() });
    assert_eq!(convert_format_1(&dying).await.unwrap_err().code(), "store.failed");
    let slow = Intercepted::new(log.clone(), Disk::default());
    let began = tokio::time::Instant::now();
    let (one, other) = tokio::try_join!(convert_format_1(&slow), convert_format_1(&slow)).unwrap();
    assert_eq!(one.converted + other.converted, 1300);
    assert_eq!((one.skipped, one.damaged), (1, vec![damaged]));
    assert!(began.elapsed() < Duration::from_millis(200), "on the paused clock, commits overlap");

    for old in heads {
        let new = log.head(&old.header.key).await.unwrap().unwrap();
        assert_eq!((new.revision.0, new.active_at, new.wake_at), (1, old.active_at, old.wake_at));
        let labels = ["team", label::STATUS, label::AGENT].map(|name| new.header.labels[name].as_str());
        assert_eq!(labels, ["red", "running", "default"]);
    }
}

#[tokio::test(start_paused = true)]
async fn ledger_keeps_its_credits_and_the_calls_that_it_counted_are_not_counted_again() {
    let log = memory();
    old_conversation(&*log, "capped", 1, CHARGED).await;
    old_conversation(&*log, "uncapped", 1, CHARGED).await;
    let key = SessionKey::new("capped", "keelwork:spend:1970-01").unwrap();
    let mut stored = json!({"format": 2, "spent": 250_000_000, "reservations": [], "credits": {"invoice-1": 5}});
    let mut create = Create::internal(key.clone());
    create.state = stored.to_string().into();
    log.create(create).await.unwrap();

    assert_eq!(convert_format_1(&*log).await.unwrap().converted, 3);
    assert_eq!(convert_format_1(&*log).await.unwrap().converted, 0);
    stored["format"] = json!(3);
    assert_eq!(serde_json::from_slice::<Value>(&log.head(&key).await.unwrap().unwrap().state).unwrap(), stored);
    for (owner, cents) in [("capped", 0), ("uncapped", 25)] {
        let first_hour = Timestamp::default()..Timestamp::from_millis(3_600_000);
        assert_eq!(costs::uncapped(&log, &Owner::new(owner).unwrap(), first_hour).await, Ok(Usd::from_cents(cents)));
    }
}
