//! Databases that released versions wrote. A failure here is mended in the code, never in a fixture.

use std::{collections::BTreeSet, ffi::OsString, fs, path::Path, sync::Arc, time::Duration};

use keelwork::budget::{Ledger, Period};
use keelwork::guided::GuidedStatus;
use keelwork::log::{Due, List, Page, Position, Presence, Read, Record, SessionKind, SessionLog};
use keelwork::message::ToolStatus;
use keelwork::sqlite::{SqliteLog, rusqlite::Connection};
use keelwork::tasks::{ListTasks, TaskStatus, Tasks};
use keelwork::workspace::{fs::MemoryFileSystem, undo};
use keelwork::{Agent, AgentBuilder, Event, EventBody, Owner, Seq, Session, SessionKey, Settlement, TurnStatus, Usd};
use keelwork::{render::Surfaces, stellar::Wallets};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_reference::fixture::{self, OWNER};
use keelwork_reference::{Source, stored_kinds};
use serde_json::{Value, json};
use tempfile::TempDir;

const FIRST: &str = "format-1.db";

/// Makes a fixture's writer a thing of the past, whatever this machine's clock says.
#[derive(Clone)]
struct WriterIsGone {
    /// How far the writer's clock was ahead of this one's present, if at all.
    ahead: Duration,
}

#[keelwork::async_trait]
impl Intercept for WriterIsGone {
    async fn due(&self, log: &dyn SessionLog, mut due: Due) -> keelwork::Result<Page<Position>> {
        due.within += self.ahead;
        log.due(due).await
    }

    // A copy cannot prove it, so a turn would wait for the writer's lease to expire.
    async fn is_gone(&self, _: &dyn SessionLog, _: Presence) -> keelwork::Result<bool> {
        Ok(true)
    }
}

/// A copy of a fixture.
struct Opened {
    log: SqliteLog,
    writer: WriterIsGone,
    model: ScriptedModel,
    _folder: TempDir,
}

impl Opened {
    async fn new(name: impl AsRef<Path>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("sessions.db");
        fs::copy(fixture::folder().join(name), &copy).unwrap();
        let model = ScriptedModel::from_fn(|_| Step::text("Later"));
        let log = SqliteLog::open(copy).await.unwrap();
        let heads = log.list(List::new(Owner::new(OWNER).unwrap())).await.unwrap().items;
        let ahead = heads.iter().map(|head| head.updated_at.since(head.now)).max().unwrap();
        Self { log, writer: WriterIsGone { ahead }, model, _folder: folder }
    }

    fn builder(&self) -> AgentBuilder {
        let log = Arc::new(Intercepted::new(Arc::new(self.log.clone()), self.writer.clone()));
        fixture::agent(log, self.model.clone(), Arc::new(MemoryFileSystem::new())).unwrap()
    }

    async fn session(&self, id: &str) -> (Agent, Session) {
        let agent = self.builder().build().await.unwrap();
        let session = agent.existing_session(OWNER, id).await.unwrap();
        (agent, session)
    }

    async fn records(&self) -> Vec<(SessionKey, Record)> {
        let mut all = Vec::new();
        // A wallet's book belongs to the second.
        for owner in [OWNER, "keelwork"] {
            let mut list = List::new(Owner::new(owner).unwrap());
            list.kind = None;
            for head in self.log.list(list).await.unwrap().items {
                let records = self.log.read(Read::new(head.header.key.clone(), Seq(0))).await.unwrap();
                assert_eq!(records.len() as u64, head.last_seq.0);
                all.extend(records.into_iter().map(|record| (head.header.key.clone(), record)));
            }
        }
        all
    }
}

fn names() -> Vec<OsString> {
    let names: Vec<_> = fs::read_dir(fixture::folder()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(names.contains(&FIRST.into()));
    names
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

#[tokio::test]
async fn every_stored_kind_is_in_a_fixture_and_is_read_whole() {
    let kinds = stored_kinds(&Source::read().unwrap()).unwrap();
    let mut missing: BTreeSet<_> = kinds.keys().map(String::as_str).collect();
    for name in names() {
        let opened = Opened::new(name).await;
        for (session, record) in opened.records().await {
            let (kind, event) = (&*record.entry.kind, Event::decode(&session.id, &record).unwrap());
            let stored: Value = serde_json::from_slice(&record.entry.payload).unwrap();
            assert!(keeps(&json!(event.body), &stored), "{stored} is now read as {event:?}");
            assert!(!(record.entry.critical && matches!(event.body, EventBody::Custom(_))), "`{kind}` is unknown");
            for field in stored.as_object().unwrap().keys() {
                assert!(kinds[kind].contains(field), "the reference lacks the field `{field}` of `{kind}`");
            }
            for blob in &record.entry.blobs {
                assert!(opened.log.blob(&session.owner, *blob).await.unwrap().is_some(), "a blob of `{kind}` is lost");
            }
            missing.remove(kind);
        }
    }
    assert!(missing.is_empty(), "no fixture has {missing:?}; add a scene, and run `cargo xtask fixture NEW-NAME`");
}

#[tokio::test]
async fn every_conversation_takes_another_turn_and_keeps_its_past() {
    for name in names() {
        let opened = Opened::new(name).await;
        let agent = opened.builder().without("tasks").build().await.unwrap();
        let heads = agent.list(List::new(Owner::new(OWNER).unwrap())).await.unwrap().items;
        assert!(heads.len() >= 11 && heads.iter().all(|head| head.header.kind == SessionKind::Conversation));
        for head in heads {
            let session = agent.existing_session(OWNER, &head.header.key.id).await.unwrap();
            let past = session.events().await.unwrap();
            // The scripted model refuses a history that a provider would.
            assert_eq!(session.turn("And now?").await.unwrap().reply, "Later", "{}", session.id());
            assert_eq!(session.events().await.unwrap()[..past.len()], past);
        }
    }
}

#[tokio::test]
async fn key_replays_and_a_fork_still_sends_its_image() {
    let opened = Opened::new(FIRST).await;
    let (agent, session) = opened.session("chat").await;
    assert_eq!(session.turn("Hello").key("greeting").await.unwrap().reply, "Done");
    assert!(opened.model.requests().is_empty());
    let surfaces = agent.port::<dyn Surfaces>().unwrap().list(session.key()).await.unwrap();
    assert_eq!(surfaces[0].content, json!(["tea"]));

    agent.existing_session(OWNER, "fork").await.unwrap().turn("Again").await.unwrap();
    let request = opened.model.requests().remove(0);
    let sent: Vec<_> = request.messages.iter().flat_map(|message| message.parts().images()).collect();
    assert_eq!(sent.iter().map(|image| image.content().unwrap().bytes()[6]).collect::<Vec<_>>(), [1]);
}

#[tokio::test]
async fn killed_turn_resumes_and_waiting_calls_are_decided() {
    let opened = Opened::new(FIRST).await;
    let (agent, session) = opened.session("killed").await;
    let outcome = session.resume().await.unwrap();
    assert_eq!((outcome.turn.0, &*outcome.reply), (1, "Later"));

    let session = agent.existing_session(OWNER, "approval").await.unwrap();
    let [asked] = &session.approvals().await.unwrap()[..] else { panic!("one approval waits") };
    assert_eq!(*asked.arguments, json!({"order": 3}));
    assert_eq!(session.approve(&asked.approval).await.unwrap().status, TurnStatus::Completed);
    assert_eq!(opened.model.requests().pop().unwrap().messages.last().unwrap().parts().text(), "Refunded");

    let session = agent.existing_session(OWNER, "unknown").await.unwrap();
    let [unknown] = &session.unknown_calls().await.unwrap()[..] else { panic!("one call is unknown") };
    assert_eq!(*unknown.arguments, json!({"order": 2}));
    session.settle(unknown.call.clone(), Settlement::did_not_happen("It is still here.")).await.unwrap();
    assert!(session.unknown_calls().await.unwrap().is_empty());
}

#[tokio::test]
async fn skill_stays_loaded_and_old_turns_stay_left_out() {
    let opened = Opened::new(FIRST).await;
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

#[tokio::test]
async fn undo_knows_where_the_last_turn_wrote() {
    let opened = Opened::new(FIRST).await;
    let (agent, session) = opened.session("files").await;
    let elsewhere = undo(&**agent.steps().sessions(), session.key(), Arc::new(MemoryFileSystem::new())).await;
    assert_eq!(elsewhere.unwrap_err().code(), "undo.other_workspace");
}

#[tokio::test]
async fn spending_is_remembered_and_the_wallet_pays_again() {
    let opened = Opened::new(FIRST).await;
    let (agent, session) = opened.session("payments").await;
    let (owner, then) = (&session.key().owner, session.events().await.unwrap()[0].at.unwrap());
    let ledger = Ledger::new(Arc::new(opened.log.clone()), Period::Month);
    assert!(ledger.balance(owner, then).await.unwrap().spent > Usd::from_cents(1));

    assert_eq!(fixture::pay(&session).await.unwrap().1.result.unwrap().status, ToolStatus::Ok);
    assert_eq!(agent.port::<Wallets>().unwrap().status("main").await.unwrap().pending, None);
    let sent = opened.records().await.into_iter().filter(|(_, record)| record.entry.kind == "stellar.sent");
    let books: Vec<_> = sent.map(|(book, _)| book).collect();
    assert!(books.len() == 2 && books[0] == books[1], "{books:?}");
}

#[tokio::test]
async fn tasks_and_schedules_go_on() {
    let opened = Opened::new(FIRST).await;
    let (agent, session) = opened.session("tasks").await;
    let tasks = agent.port::<dyn Tasks>().unwrap();
    assert_eq!(tasks.status(session.key(), "audit").await.unwrap().reply, "Done");
    assert_eq!(tasks.find_schedule(&session.key().owner, "stocktaking").await.unwrap().id, "stocktaking");

    let all = tasks.list(ListTasks::new(session.key())).await.unwrap().items;
    let waiting = all.into_iter().find(|task| task.status == TaskStatus::Suspended).unwrap();
    let child = agent.existing_session(OWNER, &waiting.session).await.unwrap();
    child.approve(&waiting.approvals[0].approval).await.unwrap();
    assert_eq!(tasks.wait(session.key(), &waiting.id).await.unwrap().reply, "Later");
}

#[tokio::test]
async fn paused_guided_task_resumes_and_the_earlier_one_is_on_file() {
    let opened = Opened::new(FIRST).await;
    let (tasks, owner) = (fixture::guided(&opened.log).unwrap(), Owner::new(OWNER).unwrap());
    let paused = tasks.current(&owner).await.unwrap().unwrap();
    assert_eq!(paused.status, GuidedStatus::Paused);
    assert_eq!(tasks.resume(&paused).await.unwrap().status, GuidedStatus::Active);

    let history = tasks.history(&owner).await.unwrap();
    let first = &history.tasks[0].task;
    assert_eq!(tasks.get(first).await.unwrap().status, GuidedStatus::Completed);
    assert_eq!(tasks.evidence(first).await.unwrap().len(), 1);
}
