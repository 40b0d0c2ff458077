//! Databases that released versions wrote. A failure here is mended in the code, never in a fixture.

use std::{collections::BTreeSet, fs, io::Read, path::Path, path::PathBuf, sync::Arc, time::Duration};

use keelwork::budget::{Ledger, Period};
use keelwork::guided::GuidedStatus;
use keelwork::log::{List, SessionKind};
use keelwork::message::ToolStatus;
use keelwork::sqlite::rusqlite::Connection;
use keelwork::tasks::{ListTasks, TaskStatus, Tasks};
use keelwork::workspace::fs::{Entry, FileSystem, Kind, MemoryFileSystem, WorkspacePath};
use keelwork::{Event, EventBody, Owner, Settlement, Timestamp, TurnStatus, Usd};
use keelwork::{render::Surfaces, stellar::Wallets, workspace::undo};
use keelwork_core::label;
use keelwork_reference::fixture::{self, OWNER};
use keelwork_reference::{Source, stored_kinds};
use serde_json::{Value, json};

use crate::opened::Opened;

const FIRST: &str = "format-1.db";

/// Makes a module for each fixture, with a test of each check.
macro_rules! fixtures {
    ($($module:ident: $name:literal),+; $checks:tt) => {
        const NAMES: &[&str] = &[$($name),+];
        $(fixtures!($module, $name, $checks);)+
    };
    ($module:ident, $name:literal, [$($check:ident,)+]) => {
        mod $module {
            $(#[tokio::test]
            async fn $check() {
                super::$check(super::Opened::new($name).await).await;
            })+
        }
    };
}

fixtures! {
    first_sqlite: "format-1.db", second_sqlite: "format-1-b.db", postgres: "format-1.sql",
    third_sqlite: "format-2.db", second_postgres: "format-2.sql";
    [
        every_event_is_read_whole,
        every_conversation_takes_another_turn_and_keeps_its_past,
        old_conversations_are_found_by_the_engines_labels,
        key_replays_and_a_fork_still_sends_its_image,
        killed_turn_resumes_and_waiting_calls_are_decided,
        unknown_call_stays_unknown_and_guards_against_a_repeat,
        skill_stays_loaded_and_old_turns_stay_left_out,
        undo_restores_what_the_last_turn_wrote,
        ledger_remembers_and_goes_on_counting,
        wallet_pays_again,
        tasks_go_on,
        schedule_fires_when_its_time_comes,
        paused_guided_task_resumes_and_the_earlier_one_is_on_file,
    ]
}

/// Whether `now` has all that `stored` has. A later version may add fields.
fn keeps(now: &Value, stored: &Value) -> bool {
    match (now, stored) {
        (Value::Object(now), Value::Object(stored)) => {
            stored.iter().all(|(name, stored)| now.get(name).is_some_and(|now| keeps(now, stored)))
        }
        (Value::Array(now), Value::Array(stored)) => {
            now.len() == stored.len() && now.iter().zip(stored).all(|(now, stored)| keeps(now, stored))
        }
        _ => now == stored,
    }
}

#[test]
fn first_fixture_has_format_1() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture::folder().join(FIRST), folder.path().join(FIRST)).unwrap();
    let database = Connection::open(folder.path().join(FIRST)).unwrap();
    assert_eq!(database.query_row("SELECT version FROM keelwork_format", [], |row| row.get(0)), Ok(1));
}

#[test]
fn every_fixture_is_tested() {
    let files = fs::read_dir(fixture::folder()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(files.collect::<BTreeSet<_>>(), NAMES.iter().map(Into::into).collect(), "name it in `fixtures!`");
}

#[tokio::test]
async fn every_stored_kind_is_in_a_sqlite_fixture() {
    let mut missing: BTreeSet<_> = stored_kinds(&Source::read().unwrap()).unwrap().into_keys().collect();
    for name in NAMES.iter().filter(|name| name.ends_with(".db")) {
        for (_, record) in Opened::new(name).await.records().await {
            missing.remove(&*record.entry.kind);
        }
    }
    assert!(missing.is_empty(), "no fixture has {missing:?}; add a scene, and run `cargo xtask fixture NEW-NAME.db`");
}

#[tokio::test]
async fn pending_call_goes_on_from_sqlite() {
    pending_call_takes_its_signal_and_keeps_its_steps(Opened::new("format-2.db").await).await;
}

mod on_postgres {
    #[tokio::test]
    async fn pending_call_goes_on() {
        super::pending_call_takes_its_signal_and_keeps_its_steps(super::Opened::new("format-2.sql").await).await;
    }
}

async fn pending_call_takes_its_signal_and_keeps_its_steps(opened: Opened) {
    let (agent, session) = opened.session("waits").await;
    session.signal("hold-2", 80).await.unwrap();
    agent.await_idle().await;
    let told = opened.model.requests().pop().unwrap().messages.last().unwrap().parts().text().to_string();
    assert!(told.contains("Paid 80 from hold-2"), "{told}");
}

async fn every_event_is_read_whole(opened: Opened) {
    let kinds = stored_kinds(&Source::read().unwrap()).unwrap();
    let records = opened.records().await;
    assert!(records.len() > 200, "{} records", records.len());
    for (session, record) in records {
        let kind = &*record.entry.kind;
        let event = Event::decode(&session.id, &record).unwrap();
        let stored: Value = serde_json::from_slice(&record.entry.payload).unwrap();
        assert!(keeps(&json!(event.body), &stored), "{stored} is now read as {event:?}");
        assert!(!(record.entry.critical && matches!(event.body, EventBody::Custom(_))), "`{kind}` is unknown");
        // Only the ledgers of format 1 have it. Their totals are in their state, so nothing reads or writes it.
        if kind == "budget.settled" {
            continue;
        }
        let fields = kinds.get(kind).unwrap_or_else(|| panic!("the reference lacks `{kind}`"));
        for field in stored.as_object().unwrap().keys() {
            assert!(fields.contains(field), "the reference lacks the field `{field}` of `{kind}`");
        }
        for blob in &record.entry.blobs {
            assert!(opened.log.blob(&session.owner, *blob).await.unwrap().is_some(), "a blob of `{kind}` is lost");
        }
    }
}

async fn every_conversation_takes_another_turn_and_keeps_its_past(opened: Opened) {
    let agent = opened.builder().without("tasks").build().await.unwrap();
    let heads = opened.log.list(List::new(Owner::new(OWNER).unwrap())).await.unwrap().items;
    assert!(heads.len() >= 13 && heads.iter().all(|head| head.header.kind == SessionKind::Conversation));
    for head in heads {
        let session = agent.existing_session(OWNER, &head.header.key.id).await.unwrap();
        let past = session.events().await.unwrap();
        // The scripted model refuses a history that a provider would.
        let reply = session.turn("And now?").await.map(|outcome| outcome.reply);
        let expected = if session.id().as_str().starts_with("agent-") { Err("turn.delegated") } else { Ok("Later") };
        assert_eq!(reply.as_deref().map_err(|error| error.code()), expected, "{}", session.id());
        assert_eq!(session.events().await.unwrap()[..past.len()], past);
    }
}

async fn old_conversations_are_found_by_the_engines_labels(opened: Opened) {
    let found = async |name: &str, value: &str| -> Vec<String> {
        let heads = opened.log.list_all_owners(List::all_owners().label(name, value)).await.unwrap().items;
        heads.iter().map(|head| head.header.key.id.to_string()).collect()
    };
    assert_eq!(found(label::STATUS, label::RUNNING).await, ["killed"]);
    assert_eq!(found(label::STATUS, label::status(TurnStatus::Cancelled)).await, ["cancelled"]);
    let pending = found(label::PENDING, label::YES).await;
    let is_pending = |id: &str| pending.iter().any(|found| found.starts_with(id));
    assert_eq!(["approval", "unknown", "task-", "chat"].map(is_pending), [true, true, true, false], "{pending:?}");

    let recent = opened.log.list(List::new(Owner::new(OWNER).unwrap()).recent()).await.unwrap().items;
    let ids: Vec<_> = recent.iter().map(|head| head.header.key.id.as_str()).collect();
    assert_eq!(ids[..2], ["killed", "cancelled"], "the upgrade is no activity");
}

async fn key_replays_and_a_fork_still_sends_its_image(opened: Opened) {
    let (agent, session) = opened.session("chat").await;
    assert_eq!(session.turn("Hello").key("greeting").await.unwrap().reply, "Done");
    assert!(opened.model.requests().is_empty());
    let surfaces = agent.port::<dyn Surfaces>().unwrap().list(session.key()).await.unwrap();
    assert_eq!(surfaces[0].content, json!(["tea"]));

    agent.existing_session(OWNER, "fork").await.unwrap().turn("Again").await.unwrap();
    let request = opened.model.requests().remove(0);
    let sent: Vec<_> = request.messages.iter().flat_map(|message| message.parts().media()).collect();
    assert_eq!(sent.iter().map(|image| image.content().unwrap().bytes()[6]).collect::<Vec<_>>(), [1]);
}

async fn killed_turn_resumes_and_waiting_calls_are_decided(opened: Opened) {
    let (agent, session) = opened.session("killed").await;
    let outcome = session.resume().await.unwrap();
    assert_eq!((outcome.turn.0, &*outcome.reply), (1, "Later"));

    let session = agent.existing_session(OWNER, "approval").await.unwrap();
    let [asked] = &session.approvals().await.unwrap()[..] else { panic!("one approval waits") };
    assert_eq!(*asked.arguments, json!({"order": 3}));
    assert_eq!(session.approve(&asked.approval).await.unwrap().status, TurnStatus::Completed);
    assert_eq!(opened.model.requests().pop().unwrap().messages.last().unwrap().parts().text(), "Refunded");
}

async fn unknown_call_stays_unknown_and_guards_against_a_repeat(opened: Opened) {
    let (_agent, session) = opened.session("unknown").await;
    let repeat = session.call("ship", json!({"order": 2})).await.unwrap();
    assert_eq!((repeat.status, repeat.approvals.len()), (TurnStatus::Suspended, 1));
    session.turn("Leave it").await.unwrap();

    let [unknown] = &session.unknown_calls().await.unwrap()[..] else { panic!("one call is unknown") };
    assert_eq!(*unknown.arguments, json!({"order": 2}));
    session.settle(unknown.call.clone(), Settlement::did_not_happen("It is still here.")).await.unwrap();
    assert!(session.unknown_calls().await.unwrap().is_empty());
}

async fn skill_stays_loaded_and_old_turns_stay_left_out(opened: Opened) {
    let (_agent, session) = opened.session("memory").await;
    let compactions = async || {
        let events = session.events().await.unwrap();
        events.iter().filter(|event| event.kind() == "memory.compacted").count()
    };
    let before = compactions().await;
    session.turn("Go on").await.unwrap();
    let request = opened.model.requests().remove(0);
    assert!(request.tools.iter().any(|tool| tool.name() == "form_0"));
    assert!(request.messages.len() + 5 < session.history().await.unwrap().len());
    assert_eq!(compactions().await, before);
}

/// Files in memory that stand where a fixture's did.
struct SameWorkspace {
    root: PathBuf,
    files: MemoryFileSystem,
}

impl FileSystem for SameWorkspace {
    fn root(&self) -> &Path {
        &self.root
    }

    fn kind(&self, path: &WorkspacePath) -> keelwork::Result<Option<Kind>> {
        self.files.kind(path)
    }

    fn read_link(&self, path: &WorkspacePath) -> keelwork::Result<PathBuf> {
        self.files.read_link(path)
    }

    fn list(&self, path: &WorkspacePath) -> keelwork::Result<Vec<Entry>> {
        self.files.list(path)
    }

    fn open(&self, path: &WorkspacePath) -> keelwork::Result<Box<dyn Read + Send>> {
        self.files.open(path)
    }

    fn write(&self, path: &WorkspacePath, content: &[u8]) -> keelwork::Result<()> {
        self.files.write(path, content)
    }

    fn remove(&self, path: &WorkspacePath) -> keelwork::Result<()> {
        self.files.remove(path)
    }
}

async fn undo_restores_what_the_last_turn_wrote(opened: Opened) {
    let (agent, session) = opened.session("files").await;
    let elsewhere = undo(&**agent.steps().sessions(), session.key(), Arc::new(MemoryFileSystem::new())).await;
    assert_eq!(elsewhere.unwrap_err().code(), "undo.other_workspace");

    let events = session.events().await.unwrap();
    let written = events.iter().rfind(|event| event.kind() == "workspace.pre_image").unwrap();
    let root = json!(written.body)["workspace"].as_str().unwrap().into();
    let workspace = Arc::new(SameWorkspace { root, files: MemoryFileSystem::new() });
    let menu = WorkspacePath::new("menu.md").unwrap();
    workspace.write(&menu, b"Cocoa\n").unwrap();
    undo(&**agent.steps().sessions(), session.key(), workspace.clone()).await.unwrap();
    assert_eq!(std::io::read_to_string(workspace.open(&menu).unwrap()).unwrap(), "Tea\n");
}

async fn ledger_remembers_and_goes_on_counting(opened: Opened) {
    let (_agent, session) = opened.session("chat").await;
    let owner = &session.key().owner;
    let then = session.events().await.unwrap()[0].at.unwrap();
    let ledger = Ledger::new(opened.log.clone(), Period::Month);
    let before = ledger.balance(owner, then).await.unwrap();
    assert!(before.spent > Usd::from_cents(1));
    ledger.credit(owner, then, Usd::from_cents(7), "goodwill").await.unwrap();
    let after = ledger.balance(owner, then).await.unwrap();
    assert_eq!((after.spent, after.credited), (before.spent, before.credited + Usd::from_cents(7)));

    let now = opened.log.head(session.key()).await.unwrap().unwrap().now;
    let spent = ledger.balance(owner, now).await.unwrap().spent;
    session.turn("More").await.unwrap();
    assert!(ledger.balance(owner, now).await.unwrap().spent > spent);
}

async fn wallet_pays_again(opened: Opened) {
    let (agent, session) = opened.session("payments").await;
    assert_eq!(fixture::pay(&session).await.unwrap().1.result.unwrap().status, ToolStatus::Ok);
    assert_eq!(agent.port::<Wallets>().unwrap().status("main").await.unwrap().pending, None);
    let sent = opened.records().await.into_iter().filter(|(_, record)| record.entry.kind == "stellar.sent");
    let books: Vec<_> = sent.map(|(book, _)| book).collect();
    assert!(books.len() == 2 && books[0] == books[1], "{books:?}");
}

async fn tasks_go_on(opened: Opened) {
    let (agent, session) = opened.session("tasks").await;
    let tasks = agent.port::<dyn Tasks>().unwrap();
    assert_eq!(tasks.status(session.key(), "audit").await.unwrap().reply, "Done");

    let all = tasks.list(ListTasks::new(session.key())).await.unwrap().items;
    let waiting = all.into_iter().find(|task| task.status == TaskStatus::Suspended).unwrap();
    let child = agent.existing_session(OWNER, &waiting.session).await.unwrap();
    child.approve(&waiting.approvals[0].approval).await.unwrap();
    assert_eq!(tasks.wait(session.key(), &waiting.id).await.unwrap().reply, "Later");
}

async fn schedule_fires_when_its_time_comes(opened: Opened) {
    let (agent, session) = opened.session("tasks").await;
    let schedule = agent.port::<dyn Tasks>().unwrap().find_schedule(&session.key().owner, "stocktaking").await;
    assert_eq!(schedule.unwrap().id, "stocktaking");
    agent.shutdown(Duration::from_secs(10)).await.unwrap();

    let new_year_2999 = Timestamp::from_millis(32_472_144_000_000);
    let opened = opened.no_earlier_than(new_year_2999);
    let _agent = opened.builder().build().await.unwrap();
    let has_fired = || {
        let requests = opened.model.requests();
        requests
            .iter()
            .flat_map(|request| request.messages.iter())
            .any(|message| message.parts().text().contains("Count the stock"))
    };
    let firing = async {
        while !has_fired() {
            opened.model.wait_for_requests(opened.model.requests().len() + 1).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), firing).await.expect("the schedule fires");
}

async fn paused_guided_task_resumes_and_the_earlier_one_is_on_file(opened: Opened) {
    let tasks = fixture::guided(opened.log.clone()).unwrap();
    let owner = Owner::new(OWNER).unwrap();
    let paused = tasks.current(&owner).await.unwrap().unwrap();
    assert_eq!(paused.status, GuidedStatus::Paused);
    assert_eq!(tasks.resume(&paused).await.unwrap().status, GuidedStatus::Active);

    let history = tasks.history(&owner).await.unwrap();
    let first = &history.tasks[0].task;
    assert_eq!(tasks.get(first).await.unwrap().status, GuidedStatus::Completed);
    assert_eq!(tasks.evidence(first).await.unwrap().len(), 1);
}
