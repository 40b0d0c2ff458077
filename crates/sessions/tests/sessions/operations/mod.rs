//! What labels, lists, exports, erasure and retention ask of the store.

mod costs;
mod damage;
mod labels;
mod removal;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::event::{ApprovalRequested, EventBody, Settlement, ToolDispatched, ToolReconciled, TurnStatus};
use keelwork_core::hook::{HookError, Removal};
use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Entry, Head, Header, Labels, List, Owners, Page, Read, Record, Remove,
    RemoveOutcome, SessionLog,
};
use keelwork_core::message::{AssistantMessage, Part, ToolCall};
use keelwork_core::sessions::{
    Begin, Begun, EraseOwner, EventStream, Export, Exported, Fork, KeptBecause, ListPending, NewTurn, Pending, Prune,
    Relabel, RemoveSession, SessionSummary, Sessions, Settle, Start,
};
use keelwork_core::tool::Effect;
use keelwork_core::turn::{Ending, Turn};
use keelwork_core::{Error, Owner, Result, Seq, SessionKey, async_trait, label};
use keelwork_sessions::{MemoryLog, SessionManager, SessionsOptions};
use parking_lot::Mutex;
use serde_json::{Value, json};

const DAY: Duration = Duration::from_secs(86_400);

fn key(id: &str) -> SessionKey {
    SessionKey::new("ada", id).unwrap()
}

fn ada() -> Owner {
    Owner::new("ada").unwrap()
}

async fn hold(sessions: &dyn Sessions, session: &SessionKey) -> Turn {
    sessions.open(session.clone().into()).await.unwrap();
    match sessions.begin(Begin::new(session.clone(), NewTurn::message("hello"))).await.unwrap() {
        Begun::Held(turn) => turn,
        other => panic!("{other:?}"),
    }
}

fn reply(turn: &Turn) {
    turn.append(EventBody::AssistantMessage(AssistantMessage::new("m", "hi"))).unwrap();
}

async fn exchange(sessions: &dyn Sessions, session: &SessionKey) {
    let turn = hold(sessions, session).await;
    reply(&turn);
    turn.end(Ending::Completed).await.unwrap();
}

async fn suspend(sessions: &dyn Sessions, session: &SessionKey) {
    let turn = hold(sessions, session).await;
    let call = ToolCall::new("c", "pay", json!({}));
    turn.append(EventBody::AssistantMessage(AssistantMessage::new("m", Part::ToolCall(call.clone())))).unwrap();
    let request = ApprovalRequested::new(&call, "it pays", "ada".into(), turn.now() + DAY * 100);
    turn.append(EventBody::ApprovalRequested(Arc::new(request))).unwrap();
    turn.end(Ending::Suspended).await.unwrap();
}

/// Counts the calls to a store, and the heads, owners and records that they return.
#[derive(Default)]
struct Meter {
    calls: AtomicUsize,
    rows: AtomicUsize,
    records: AtomicUsize,
    /// For each commit, whether it had labels and whether it was activity.
    commits: Mutex<Vec<(bool, bool)>>,
}

impl Meter {
    fn take(&self) -> [usize; 3] {
        [&self.calls, &self.rows, &self.records].map(|count| count.swap(0, Relaxed))
    }

    async fn page<T: Send>(&self, call: impl Future<Output = Result<Page<T>>> + Send) -> Result<Page<T>> {
        self.around(call).await.inspect(|page| _ = self.rows.fetch_add(page.items.len(), Relaxed))
    }
}

#[async_trait]
impl Intercept for Meter {
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        self.calls.fetch_add(1, Relaxed);
        // Other tasks get a chance between any two calls, as they would with a real store.
        tokio::task::yield_now().await;
        call.await
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        self.page(log.list(list)).await
    }

    async fn list_all_owners(&self, log: &dyn SessionLog, list: List<AllOwners>) -> Result<Page<Head>> {
        self.page(log.list_all_owners(list)).await
    }

    async fn owners(&self, log: &dyn SessionLog, owners: Owners) -> Result<Page<Owner>> {
        self.page(log.owners(owners)).await
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        self.around(log.read(read)).await.inspect(|records| _ = self.records.fetch_add(records.len(), Relaxed))
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        self.commits.lock().push((commit.labels.is_some(), commit.active));
        self.around(log.commit(commit)).await
    }
}

fn metered(log: &MemoryLog) -> (SessionManager, Arc<Intercepted<Meter>>) {
    let log = Arc::new(Intercepted::new(Arc::new(log.handle()), Meter::default()));
    (SessionManager::new(log.clone()), log)
}

/// A plugin's document, with one entry of its own.
async fn document(log: &MemoryLog, id: &str, parent: Option<&str>) -> Head {
    let mut create = Create::internal(key(&format!("keelwork:{id}")));
    create.header.parent = parent.map(|parent| key(parent).id);
    create.state = r#"{"spent":3}"#.into();
    create.records.push(Record::new(Seq(1), Default::default(), Entry::new("ledger.line", &b"\xff"[..])));
    log.create(create).await.unwrap()
}

#[tokio::test]
async fn export_has_plugins_documents_whatever_bytes_they_hold() {
    let log = MemoryLog::new();
    document(&log, "ledger", None).await;
    let export = SessionManager::new(Arc::new(log)).export(Export::Owner(ada()));
    let lines: Vec<Value> = export.map_ok(|item| json!(item)).try_collect().await.unwrap();
    let [document, record] = lines.try_into().unwrap();
    assert_eq!((&document["type"], &document["value"]), (&json!("document"), &json!({"spent": 3})));
    assert_eq!((&record["session"], &record["base64"]), (&json!("keelwork:ledger"), &json!("/w==")));
}

/// Notes what it is told: how many events it could read of each session, and which were removed.
#[derive(Default)]
struct Told(Mutex<BTreeSet<String>>);

#[async_trait]
impl Removal for Told {
    async fn removing(&self, session: &SessionKey, journal: EventStream) -> Result<(), HookError> {
        let events: Vec<_> = journal.try_collect().await?;
        self.0.lock().insert(format!("{} has {}", session.id, events.len()));
        Ok(())
    }

    async fn removed(&self, header: Header) -> Result<(), HookError> {
        self.0.lock().insert(format!("{} is removed", header.key.id));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn parked_turns_call_that_may_have_acted_is_pending_and_can_be_settled() {
    let log = MemoryLog::new();
    let sessions = SessionManager::new(Arc::new(log.handle()));
    let turn = hold(&sessions, &key("s")).await;
    let call = ToolCall::new("c", "save", json!({}));
    turn.append(EventBody::AssistantMessage(AssistantMessage::new("m", Part::ToolCall(call.clone())))).unwrap();
    turn.append(EventBody::ToolDispatched(ToolDispatched::new(&call, Effect::Idempotent, "key".into()))).unwrap();
    turn.flush().await.unwrap();
    let mut crashed = vec![turn];
    let parked = loop {
        log.advance(DAY);
        match SessionManager::new(Arc::new(log.handle())).begin(Begin::new(key("s"), Start::Due)).await.unwrap() {
            Begun::Held(turn) => crashed.push(turn),
            Begun::Ended(outcome) => break outcome,
            Begun::Idle => panic!("the turn is not due"),
        }
    };
    assert_eq!(parked.into_result().unwrap_err().code(), "session.parked");

    let sessions = SessionManager::new(Arc::new(log.handle()));
    let pending = async || sessions.pending(ListPending::all_owners()).await.unwrap().items;
    assert!(matches!(&*pending().await, [(_, Pending::Unknown(unknown))] if unknown.call == call.id));
    let saved = ToolReconciled::new(call.id, Settlement::happened("The file is there"));
    sessions.settle(Settle::new(key("s"), saved)).await.unwrap();
    assert_eq!(pending().await, []);
    sessions.remove(RemoveSession::new(key("s"))).await.unwrap();
}
