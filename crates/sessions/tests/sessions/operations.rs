//! What labels, lists, exports, erasure and retention ask of the store.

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

#[tokio::test(start_paused = true)]
async fn steps_and_renewals_write_no_labels_and_are_no_activity() {
    let (sessions, log) = metered(&MemoryLog::new());
    let turn = hold(&sessions, &key("s")).await;
    reply(&turn);
    turn.flush().await.unwrap();
    tokio::time::sleep(Duration::from_secs(25)).await;
    turn.end(Ending::Completed).await.unwrap();
    sessions.relabel(&key("s"), Relabel::new().title("Title")).await.unwrap();
    sessions.relabel(&key("s"), Relabel::new().title("Title").rebuild()).await.unwrap();

    let [start, step, renewal, end, title] = log.intercept().commits.lock().clone().try_into().unwrap();
    assert_eq!([start, end], [(true, true); 2]);
    assert_eq!([step, renewal], [(false, false); 2]);
    assert_eq!(title, (true, false));
}

#[tokio::test(start_paused = true)]
async fn no_label_is_lost_when_hosts_race_a_busy_holder() {
    let log = MemoryLog::new();
    let managers = [metered(&log).0, metered(&log).0];
    let session = key("s");
    let label = |n: usize| managers[n % 2].relabel(&session, Relabel::new().set(n.to_string(), "set"));
    managers[0].open(session.clone().into()).await.unwrap();
    let turns = async {
        for _ in 0..10 {
            exchange(&managers[0], &session).await;
        }
    };
    let hosts = try_join_all((0..4).map(|host| async move {
        for n in 0..8 {
            label(host * 8 + n).await?;
        }
        Result::<()>::Ok(())
    }));
    tokio::join!(turns, hosts).1.unwrap();

    let summary = SessionSummary::from(&managers[1].head(&session).await.unwrap());
    assert_eq!((summary.labels.len(), summary.turns), (32, 10));
    assert_eq!(summary.status, Some(TurnStatus::Completed.into()));
}

#[tokio::test]
async fn lost_labels_are_rebuilt_and_an_older_stores_large_ones_are_kept() {
    let log = MemoryLog::new();
    let sessions = SessionManager::new(Arc::new(log.handle()));
    suspend(&sessions, &key("s")).await;
    let before = sessions.head(&key("s")).await.unwrap();
    let large: Labels = (0..100).map(|n| (format!("old:{n}"), "v".repeat(10_000))).collect();
    let mut commit = Commit::on(&before);
    commit.labels = Some(large.clone());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));

    let after = sessions.relabel(&key("s"), Relabel::new().rebuild()).await.unwrap();
    assert_eq!(after.header.labels, before.header.labels.into_iter().chain(large).collect());
    assert_eq!((after.active_at, after.wake_at), (before.active_at, before.wake_at));
    assert_eq!(sessions.pending(ListPending::new(ada())).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn fork_of_a_plugins_session_is_not_the_plugins() {
    let sessions = SessionManager::new(Arc::new(MemoryLog::new()));
    let mut header = Header::from(key("task"));
    header.labels = Labels::from([(label::QUEUE.into(), "tasks".into()), ("team".into(), "red".into())]);
    sessions.open(header).await.unwrap();
    let copy = sessions.fork(Fork::new(key("task"))).await.unwrap();
    assert_eq!(copy.header.labels, Labels::from([("team".into(), "red".into())]));
}

#[tokio::test(start_paused = true)]
async fn reading_a_session_in_mid_commit_does_not_read_its_journal_again() {
    let (sessions, log) = metered(&MemoryLog::new());
    let session = key("s");
    for _ in 0..10 {
        exchange(&sessions, &session).await;
    }
    let watch = async {
        for _ in 0..50 {
            sessions.state(&session).await.unwrap();
        }
    };
    tokio::join!(exchange(&sessions, &session), watch);
    let [.., records] = log.intercept().take();
    assert!(records < 10, "{records} records were read, and a turn has 4");
}

/// What the first page of each of an operator's calls costs, when the store has `count` further sessions.
async fn costs_among(count: usize) -> Vec<(&'static str, [usize; 3])> {
    let store = MemoryLog::new();
    for n in 0..count {
        let owner = if n % 2 == 0 { "ada".to_owned() } else { format!("owner-{n}") };
        let mut create = Create::new(SessionKey::new(owner, format!("{n:06}")).unwrap().into());
        create.header.labels.insert("team".into(), "red".into());
        store.create(create).await.unwrap();
    }
    store.advance(DAY * 2);
    for id in ["x", "y", "z"] {
        suspend(&SessionManager::new(Arc::new(store.handle())), &key(id)).await;
    }

    let (sessions, log) = metered(&store);
    let mut costs = Vec::new();
    let mut note = |name, items: usize, expected: usize| {
        assert_eq!(items, expected, "{name}");
        costs.push((name, log.intercept().take()));
    };
    let list = async |list| sessions.list(list).await.unwrap().items.len();
    note("recent", list(List::new(ada()).recent()).await, 100);
    note("status", list(List::new(ada()).status(TurnStatus::Suspended)).await, 3);
    note("label", list(List::new(ada()).recent().label("team", "red")).await, 100);
    note("all", sessions.list_all_owners(List::all_owners().recent()).await.unwrap().items.len(), 100);
    note("owners", sessions.owners(Owners::default()).await.unwrap().items.len(), 100);
    note("pending", sessions.pending(ListPending::new(ada())).await.unwrap().items.len(), 3);
    note("all pending", sessions.pending(ListPending::all_owners()).await.unwrap().items.len(), 3);
    note("export", sessions.export(Export::Owner(ada())).take(100).count().await, 100);
    note("prune", sessions.prune(Prune::all_owners(DAY)).await.unwrap().removed.len(), 100);
    sessions.erase_owner(EraseOwner::new(Owner::new("owner-1").unwrap())).await.unwrap();
    costs.push(("erase", log.intercept().take()));
    costs
}

#[tokio::test]
async fn page_costs_the_same_among_100_000_sessions_as_among_1_000() {
    let costs = costs_among(1_000).await;
    assert_eq!(costs_among(100_000).await, costs);
    for (name, [calls, _, records]) in &costs[..5] {
        assert_eq!((*calls, *records), (1, 0), "{name}");
    }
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

#[tokio::test]
async fn pruning_spares_a_schedules_session_and_takes_a_child_that_has_no_parent() {
    let log = MemoryLog::new();
    let sessions = SessionManager::new(Arc::new(log.handle()));
    exchange(&sessions, &key("planned")).await;
    let schedule = document(&log, "schedule", Some("planned")).await;
    let mut commit = Commit::on(&schedule);
    commit.wake_at = Some(schedule.now + DAY * 365);
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    let mut orphan = Header::from(key("orphan"));
    orphan.parent = Some(key("never-made").id);
    sessions.open(orphan).await.unwrap();
    log.advance(DAY * 2);

    let pruned = sessions.prune(Prune::new(ada(), DAY)).await.unwrap();
    assert_eq!((pruned.removed, pruned.kept), (vec![key("orphan")], vec![(key("planned"), KeptBecause::Scheduled)]));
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

/// Lets so many calls through. It applies the next one too, and never answers it.
struct DiesAfter(AtomicUsize);

#[async_trait]
impl Intercept for DiesAfter {
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        let answer = call.await;
        if self.0.fetch_sub(1, Relaxed) == 0 { std::future::pending().await } else { answer }
    }
}

#[tokio::test(start_paused = true)]
async fn erasure_that_is_cut_off_at_any_call_is_finished_by_a_repeat() {
    for calls in 0.. {
        let log = MemoryLog::new();
        let plain = SessionManager::new(Arc::new(log.handle()));
        for id in ["a", "b", "removed"] {
            exchange(&plain, &key(id)).await;
        }
        plain.remove(RemoveSession::new(key("removed"))).await.unwrap();
        document(&log, "ledger", None).await;

        let told = Arc::new(Told::default());
        let manager = |log| SessionManager::with_hooks(log, SessionsOptions::default(), vec![told.clone()]);
        let dying = manager(Arc::new(Intercepted::new(Arc::new(log.handle()), DiesAfter(calls.into()))));
        let first = tokio::time::timeout(Duration::from_secs(1), dying.erase_owner(EraseOwner::new(ada()))).await;
        manager(Arc::new(log.handle())).erase_owner(EraseOwner::new(ada())).await.unwrap();

        assert_eq!(log.owners(Owners::default()).await.unwrap().items, [], "after {calls} calls");
        let expected = ["a has 4", "a is removed", "b has 4", "b is removed"];
        assert_eq!(*told.0.lock(), expected.map(String::from).into(), "after {calls} calls");
        if first.is_ok() {
            assert!(calls > 10);
            break;
        }
    }
}

/// Begins a turn in each session that is about to be removed, as a user of another process might.
struct Interloper(SessionManager, Mutex<Vec<Turn>>);

#[async_trait]
impl Removal for Interloper {
    async fn removing(&self, session: &SessionKey, _: EventStream) -> Result<(), HookError> {
        let turn = hold(&self.0, session).await;
        self.1.lock().push(turn);
        Ok(())
    }

    async fn removed(&self, _: Header) -> Result<(), HookError> {
        Ok(())
    }
}

#[tokio::test]
async fn turn_that_begins_after_the_checks_is_neither_erased_nor_pruned() {
    let log = MemoryLog::new();
    let other = Arc::new(Interloper(SessionManager::new(Arc::new(log.handle())), Mutex::default()));
    let sessions = SessionManager::with_hooks(Arc::new(log.handle()), SessionsOptions::default(), vec![other.clone()]);
    let finish = async || {
        let turn = other.1.lock().pop().unwrap();
        turn.end(Ending::Completed).await.unwrap();
    };
    exchange(&sessions, &key("s")).await;
    assert_eq!(sessions.erase_owner(EraseOwner::new(ada())).await.unwrap_err().code(), "turn.busy");
    finish().await;
    log.advance(DAY * 2);
    assert_eq!(sessions.prune(Prune::new(ada(), DAY)).await.unwrap().kept, [(key("s"), KeptBecause::Running)]);
    finish().await;
}

#[tokio::test]
async fn failed_hook_stops_an_erasure_before_its_session_goes() {
    let failing: Arc<dyn Removal> = Arc::new(|_: Header| async { Err::<(), HookError>("the disk is away".into()) });
    let sessions = SessionManager::with_hooks(Arc::new(MemoryLog::new()), SessionsOptions::default(), vec![failing]);
    exchange(&sessions, &key("s")).await;
    assert_eq!(sessions.erase_owner(EraseOwner::new(ada())).await.unwrap_err().code(), "hook.failed");
    sessions.head(&key("s")).await.unwrap();
}

#[tokio::test]
async fn session_that_is_used_while_prunes_hooks_run_keeps_its_children() {
    let log = MemoryLog::new();
    let other = Arc::new(Interloper(SessionManager::new(Arc::new(log.handle())), Mutex::default()));
    let sessions = SessionManager::with_hooks(Arc::new(log.handle()), SessionsOptions::default(), vec![other]);
    exchange(&sessions, &key("s")).await;
    let task = document(&log, "finished-task", Some("s")).await;
    log.advance(DAY * 2);
    assert_eq!(sessions.prune(Prune::new(ada(), DAY)).await.unwrap().kept, [(key("s"), KeptBecause::Running)]);
    assert!(log.head(&task.header.key).await.unwrap().is_some());
}

/// Has another process ask for a turn in the session `s` just after each removal from the store.
struct TurnAfterRemoval(SessionManager, Mutex<Vec<Result<Begun>>>);

#[async_trait]
impl Intercept for TurnAfterRemoval {
    async fn remove(&self, log: &dyn SessionLog, remove: Remove) -> Result<RemoveOutcome> {
        let outcome = log.remove(remove).await;
        let begun = self.0.begin(Begin::new(key("s"), NewTurn::message("hello"))).await;
        self.1.lock().push(begun);
        outcome
    }
}

#[tokio::test]
async fn no_turn_begins_in_a_session_whose_children_are_being_pruned() {
    let log = MemoryLog::new();
    let other = TurnAfterRemoval(SessionManager::new(Arc::new(log.handle())), Mutex::default());
    let watched = Arc::new(Intercepted::new(Arc::new(log.handle()), other));
    let sessions = SessionManager::new(watched.clone());
    exchange(&sessions, &key("s")).await;
    document(&log, "finished-task", Some("s")).await;
    log.advance(DAY * 2);

    assert_eq!(sessions.prune(Prune::new(ada(), DAY)).await.unwrap().removed, [key("s")]);
    let answers = watched.intercept().1.lock();
    let codes: Vec<_> = answers.iter().map(|begun| begun.as_ref().unwrap_err().code()).collect();
    assert_eq!(codes, ["turn.busy", "session.not_found"]);
}

/// Never answers a removal.
struct DiesAtRemoval;

#[async_trait]
impl Intercept for DiesAtRemoval {
    async fn remove(&self, _: &dyn SessionLog, _: Remove) -> Result<RemoveOutcome> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn session_whose_removal_was_cut_off_can_be_used_after_one_lease() {
    let log = MemoryLog::new();
    let dying = SessionManager::new(Arc::new(Intercepted::new(Arc::new(log.handle()), DiesAtRemoval)));
    exchange(&dying, &key("s")).await;
    document(&log, "finished-task", Some("s")).await;
    tokio::time::timeout(Duration::from_secs(1), dying.remove(RemoveSession::new(key("s")))).await.unwrap_err();

    let sessions = SessionManager::new(Arc::new(log.handle()));
    assert_eq!(sessions.relabel(&key("s"), Relabel::new().title("Title")).await.unwrap_err().code(), "turn.busy");
    log.advance(Duration::from_secs(60));
    exchange(&sessions, &key("s")).await;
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

/// Makes some heads and records unreadable.
#[derive(Default)]
struct Damage {
    /// The starts of the ids whose heads are damaged.
    heads: Vec<&'static str>,
    records: Vec<Seq>,
}

impl Damage {
    fn manager(self, log: &MemoryLog, hooks: Vec<Arc<dyn Removal>>) -> SessionManager {
        let log = Arc::new(Intercepted::new(Arc::new(log.handle()), self));
        SessionManager::with_hooks(log, SessionsOptions::default(), hooks)
    }

    fn check(&self, session: &SessionKey) -> Result<()> {
        let is_damaged = self.heads.iter().any(|start| session.id.as_str().starts_with(start));
        if is_damaged { Err(Error::new("store.corrupt", "the head is damaged")) } else { Ok(()) }
    }
}

#[async_trait]
impl Intercept for Damage {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        self.check(session)?;
        log.head(session).await
    }

    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        self.check(&create.header.key)?;
        log.create(create).await
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        let mut page = log.list(list).await?;
        let damaged = page.items.extract_if(.., |head| self.check(&head.header.key).is_err());
        page.damaged.extend(damaged.map(|head| head.header.key));
        Ok(page)
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        let records = log.read(read).await?;
        let is_damaged = records.iter().any(|record| self.records.contains(&record.seq));
        if is_damaged { Err(Error::new("store.corrupt", "a record is damaged")) } else { Ok(records) }
    }

    async fn remove_damaged(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<RemoveOutcome> {
        let head = log.head(session).await?.unwrap();
        log.remove(Remove::new(session.clone(), head.header.incarnation, head.revision)).await
    }
}

#[tokio::test]
async fn damaged_document_blocks_neither_removal_nor_erasure() {
    for id in ["keelwork:costs-from", "keelwork:removed:"] {
        let log = MemoryLog::new();
        let sessions = Damage { heads: vec![id], ..Damage::default() }.manager(&log, Vec::new());
        exchange(&sessions, &key("a")).await;
        exchange(&sessions, &key("b")).await;
        sessions.remove(RemoveSession::new(key("a"))).await.unwrap();
        assert_eq!(log.head(&key("a")).await.unwrap(), None, "{id}");
        sessions.erase_owner(EraseOwner::new(ada())).await.unwrap();
        assert_eq!(log.owners(Owners::default()).await.unwrap().items, [], "{id}");
    }
}

#[tokio::test]
async fn hooks_clean_up_after_a_session_whose_head_is_damaged() {
    let log = MemoryLog::new();
    for id in ["bad-root", "bad-child", "bad-erased"] {
        let mut header = Header::from(key(id));
        header.parent = (id == "bad-child").then(|| key("bad-root").id);
        log.create(Create::new(header)).await.unwrap();
    }
    let removed = Arc::new(Mutex::new(Vec::new()));
    let noted = removed.clone();
    let hook: Arc<dyn Removal> = Arc::new(move |header: Header| {
        noted.lock().push(header.key);
        async { Ok::<(), HookError>(()) }
    });
    let sessions = Damage { heads: vec!["bad"], ..Damage::default() }.manager(&log, vec![hook]);
    sessions.remove(RemoveSession::new(key("bad-root"))).await.unwrap();
    sessions.erase_owner(EraseOwner::new(ada())).await.unwrap();
    assert_eq!(*removed.lock(), ["bad-child", "bad-root", "bad-erased"].map(key));
}

#[tokio::test]
async fn export_has_every_readable_record_around_the_damaged_ones() {
    let log = MemoryLog::new();
    let plain = SessionManager::new(Arc::new(log.handle()));
    exchange(&plain, &key("s")).await;
    exchange(&plain, &key("s")).await;
    let sessions = Damage { records: vec![Seq(3), Seq(4), Seq(7)], ..Damage::default() }.manager(&log, Vec::new());
    let items: Vec<_> = sessions.export(Export::Owner(ada())).skip(1).try_collect().await.unwrap();
    let numbers = items.iter().map(|item| match item {
        Exported::Event(event) => event.seq.map(|seq| seq.0),
        Exported::Damaged(_) => None,
        other => panic!("{other:?}"),
    });
    assert_eq!(numbers.collect::<Vec<_>>(), [Some(1), Some(2), None, None, Some(5), Some(6), None, Some(8)]);
}

#[tokio::test]
async fn customer_with_the_reserved_name_is_exported_and_erased_without_the_shared_documents() {
    let log = MemoryLog::new();
    let sessions = Damage { heads: vec!["bad"], ..Damage::default() }.manager(&log, Vec::new());
    let owner = Owner::new(Owner::RESERVED).unwrap();
    let key = |id| SessionKey::new(&owner, id).unwrap();
    assert_eq!(sessions.open(key("new").into()).await.unwrap_err().code(), "input.invalid_id");
    log.create(Create::new(key("old").into())).await.unwrap();
    log.create(Create::new(key("bad").into())).await.unwrap();
    exchange(&sessions, &key("old")).await;
    log.create(Create::internal(key("keelwork:wallet"))).await.unwrap();
    let mut task = Create::internal(key("keelwork:task"));
    task.header.parent = Some(key("old").id);
    log.create(task).await.unwrap();

    let items: Vec<_> = sessions.export(Export::Owner(owner.clone())).try_collect().await.unwrap();
    let ids = items.iter().filter_map(|item| match item {
        Exported::Session(head) | Exported::Document(head) => Some(head.header.key.id.as_str()),
        Exported::Damaged(id) => Some(id.as_str()),
        _ => None,
    });
    assert_eq!(ids.collect::<Vec<_>>(), ["keelwork:task", "old", "bad"]);

    sessions.erase_owner(EraseOwner::new(owner.clone())).await.unwrap();
    let mut everything = List::new(owner.clone());
    everything.kind = None;
    let [left] = log.list(everything).await.unwrap().items.try_into().unwrap();
    assert_eq!(left.header.key, key("keelwork:wallet"));
}
