//! Cancellation, and stores that fail.

use std::sync::{Arc, OnceLock};
use std::{fs, time::Duration};

use keelwork_conformance::rig::{
    Runs, Tapped, call, code, kinds, scripted, session, standard, statuses, transcript, without_model,
};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{EventBody, Limit, Settlement, TurnStatus};
use keelwork_core::log::{CommitOutcome, Create, Head, Remove, SessionLog};
use keelwork_core::message::{ToolCall, ToolStatus};
use keelwork_core::sessions::{Begin, Begun, Cancel, NewTurn, Sessions};
use keelwork_core::tool::{Tool, ToolContext, ToolError};
use keelwork_core::turn::Ending;
use keelwork_core::{Error, Incarnation, Secret, SecretSource, SessionKey, async_trait};
use keelwork_sessions::{MemoryLog, SessionManager};
use keelwork_sqlite::rusqlite::Connection;
use keelwork_sqlite::{Sqlite, SqliteLog};
use serde_json::{Value, json};

fn failed() -> CommitOutcome {
    CommitOutcome::Failed(Error::new("store.failed", "the disk hiccupped"))
}

#[tokio::test(start_paused = true)]
async fn cancelled_turn_leaves_a_usable_history() {
    for (effect, expected) in
        [("once", ToolStatus::Unknown), ("idempotent", ToolStatus::Unknown), ("read", ToolStatus::Cancelled)]
    {
        for how in ["drop the future", "cancel the handle", "cancel the session"] {
            let runs = Runs::default();
            let tool = match (effect, runs.stuck("act")) {
                ("idempotent", tool) => tool.idempotent(),
                ("read", tool) => tool.read_only(),
                (_, tool) => tool,
            };
            let session = session(scripted([call("act"), Step::text("sorry")]).0.tool(tool)).await;
            let _kept = if how == "drop the future" {
                tokio::select! { _ = session.turn("go") => unreachable!(), () = runs.wait_for(1) => None }
            } else {
                let handle = session.turn("go").spawn();
                runs.wait_for(1).await;
                if how == "cancel the handle" {
                    handle.cancel()
                } else {
                    _ = session.cancel().await.unwrap()
                }
                Some(handle)
            };
            assert_eq!(session.turn("well?").await.unwrap().reply, "sorry", "{effect}, {how}");
            assert_eq!((statuses(&session).await, runs.all().len()), (vec![expected], 1), "{effect}, {how}");
        }
    }
}

#[tokio::test]
async fn once_tool_that_heeds_the_cancel_reports_its_own_result() {
    let runs = Runs::default();
    let polite = runs.watch(Tool::new("act", "Act", |_: Value, call: ToolContext| async move {
        call.cancellation().cancelled().await;
        Err::<(), _>(ToolError::failed("stopped before acting"))
    }));
    let session = session(without_model().tool(polite)).await;
    let handle = session.call("act", json!({})).spawn();
    runs.wait_for(1).await;
    handle.cancel();
    assert!(handle.outcome().await.unwrap().unknown.is_empty());
    assert_eq!(statuses(&session).await, [ToolStatus::Error]);
}

#[tokio::test(start_paused = true)]
async fn cancel_that_overtakes_a_dispatch_keeps_the_tool_from_running() {
    let (store, runs, (reached, mut at_dispatch)) = (Tapped::new(), Runs::default(), tokio::sync::mpsc::channel(4));
    store.on("tool.dispatched", move |_, log, commit| {
        reached.try_send(()).unwrap();
        async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            log.commit(commit).await
        }
    });
    let here = session(store.under(scripted([call("pay")]).0.tool(runs.tool("pay")))).await;
    let there = session(without_model().plugin(store.log.handle())).await;
    let handle = here.turn("go").spawn();
    at_dispatch.recv().await;
    there.cancel().await.unwrap();
    assert_eq!(handle.outcome().await.unwrap().status, TurnStatus::Cancelled);
    assert_eq!((statuses(&here).await, runs.all().len()), (vec![ToolStatus::Cancelled], 0));
}

#[tokio::test(start_paused = true)]
async fn cancel_still_ends_a_turn_that_fails_just_then_with_a_call_open() {
    let (sessions, key) = (SessionManager::new(Arc::new(MemoryLog::new())), SessionKey::new("ada", "chat").unwrap());
    sessions.open(key.clone().into()).await.unwrap();
    let begun = sessions.begin(Begin::new(key.clone(), NewTurn::message("go"))).await.unwrap();
    let Begun::Held(turn) = begun else { panic!("the turn was not taken") };
    turn.append(EventBody::ToolRequested(ToolCall::new("c1", "pay", json!({})).into())).unwrap();
    turn.flush().await.unwrap();
    sessions.cancel(Cancel::new(key.clone())).await.unwrap();
    let outcome = turn.end(Ending::Failed(Error::new("store.failed", "the disk hiccupped"))).await.unwrap();
    assert_eq!(outcome.status, TurnStatus::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn failed_write_after_an_approved_effect_is_retried_and_the_tool_is_not() {
    for acknowledgement_lost in [false, true] {
        let (store, runs) = (Tapped::new(), Runs::default());
        store.on("tool.result", move |earlier, log, commit| async move {
            match earlier {
                0 if acknowledgement_lost => {
                    let _ = log.commit(commit).await;
                    CommitOutcome::Indeterminate(Error::new("store.unavailable", "no answer"))
                }
                0 => failed(),
                _ => log.commit(commit).await,
            }
        });
        let builder = scripted([call("pay"), Step::text("paid")]).0.tool(runs.tool("pay").needs_approval());
        let session = session(store.under(builder)).await;
        let asked = session.turn("go").await.unwrap().approvals;
        assert_eq!(session.approve(&asked[0].approval).await.unwrap().reply, "paid");
        assert_eq!((runs.all().len(), statuses(&session).await), (1, vec![ToolStatus::Ok]));
    }
}

#[tokio::test(start_paused = true)]
async fn no_effect_precedes_its_dispatch_record() {
    let (store, runs) = (Tapped::new(), Runs::default());
    store.on("tool.dispatched", |_, _, _| async { failed() });
    let model = ScriptedModel::by_history([call("pay"), Step::text("paid")]);
    let session = session(store.under(standard().plugin(model).tool(runs.tool("pay")))).await;
    assert_eq!((code(session.turn("go").await), runs.all().len()), ("store.failed".into(), 0));

    store.mend();
    assert_eq!((session.resume().await.unwrap().reply, runs.all().len()), ("paid".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn result_that_cannot_be_stored_becomes_unknown_and_the_host_can_settle_it() {
    let (store, runs) = (Tapped::new(), Runs::default());
    store.on("tool.result", |_, _, _| async { failed() });
    let model = ScriptedModel::by_history([call("pay"), Step::text("not sure")]);
    let session = session(store.under(standard().plugin(model).tool(runs.tool("pay")))).await;
    assert_eq!(code(session.turn("go").key("k").await), "store.failed");

    store.mend();
    let unknown = session.turn("go").key("k").await.unwrap().unknown;
    assert_eq!((unknown.len(), runs.all().len()), (1, 1));
    assert_eq!(session.reconcile().await.unwrap(), unknown);
    session.settle(&unknown[0].call, Settlement::happened("The statement shows it.")).await.unwrap();
    assert!(transcript(&session).await.last().unwrap().ends_with("it did happen. The statement shows it."));
}

#[tokio::test]
async fn evidence_holds_neither_the_agents_secrets_nor_the_turns() {
    let wire = Tool::new("wire", "Wire", |_: Value, _| async { Err::<(), _>(ToolError::unknown("no answer")) })
        .reconcile(|_: Value, _| async { Ok(Some(Settlement::happened("Seen with agent-secret and turn-secret"))) });
    let session = session(scripted([call("wire"), Step::text("sent")]).0.tool(wire).secret("agent-secret")).await;
    session.turn("go").with::<dyn SecretSource>(Arc::new(Secret::from("turn-secret"))).await.unwrap();
    let stored = json!(session.events().await.unwrap()).to_string();
    assert!(stored.contains(&format!("Seen with {0} and {0}", Secret::REDACTED)), "{stored}");
}

#[test]
fn settlement_either_happened_or_did_not() {
    let stored = |status| json!({"status": status, "evidence": "seen"});
    assert_eq!(
        json!([Settlement::happened("seen"), Settlement::did_not_happen("seen")]),
        json!([stored("ok"), stored("error")])
    );
    let read = |status| serde_json::from_value::<Settlement>(stored(status)).ok().map(|it| it.has_happened());
    assert_eq!(["ok", "error", "unknown", "refused"].map(read), [Some(true), Some(false), None, None]);
}

#[tokio::test]
async fn full_disk_gives_a_clear_error_and_loses_nothing_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let open = async |pages: u32| {
        let connection = Connection::open(folder.path().join("s.db")).unwrap();
        connection.pragma_update(None, "max_page_count", pages).unwrap();
        let model = ScriptedModel::from_fn(|_| Step::text("x".repeat(3000)));
        session(standard().plugin(model).plugin(SqliteLog::from_connection(connection).await.unwrap())).await
    };
    let (session, mut answered) = (open(40).await, 0);
    let error = loop {
        match session.turn("go").await {
            Ok(_) => answered += 1,
            Err(error) => break error,
        }
    };
    assert!(error.code() == "store.full" && answered > 3, "{error} after {answered} turns");
    let replies = |texts: Vec<String>| texts.iter().filter(|text| text.len() == 3000).count();
    assert_eq!(replies(transcript(&open(100_000).await).await), answered);
}

#[tokio::test]
async fn damaged_database_gives_a_clear_error_and_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.db");
    let start = || scripted([Step::text("the needle"), Step::text("more")]).0.plugin(Sqlite::at(&path)).build();
    let agent = start().await.unwrap();
    agent.session("ada", "talk").await.unwrap().turn("go").await.unwrap();
    agent.shutdown(Duration::ZERO).await.unwrap();
    let whole = fs::read(&path).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.windows(10).position(|bytes| bytes == b"the needle").unwrap()] ^= 1;
    fs::write(&path, &damaged).unwrap();

    let agent = start().await.unwrap();
    assert_eq!(code(agent.session("ada", "talk").await.unwrap().turn("again").await), "store.corrupt");
    agent.shutdown(Duration::ZERO).await.unwrap();
    assert!(fs::read(&path).unwrap() == damaged);
}

#[tokio::test]
async fn once_tool_on_an_unsynced_store_needs_consent() {
    let (store, runs) = (Tapped::buffered(), Runs::default());
    let builder = |tool| store.under(without_model().tool(tool));
    assert_eq!(code(builder(runs.tool("pay")).build().await), "tool.unsynced_store");

    let granted = session(builder(runs.tool("pay").needs_grant("pay")).grant("pay")).await;
    assert_eq!(granted.call("pay", json!({})).await.unwrap().result.unwrap().status, ToolStatus::Refused);
    let consenting = session(builder(runs.tool("pay")).configure("tools", json!({"allow_unsynced": true}))).await;
    assert_eq!(consenting.call("pay", json!({})).await.unwrap().reply, "pay");
}

#[tokio::test(start_paused = true)]
async fn long_turn_keeps_its_lease_until_its_deadline() {
    let store = Tapped::new();
    let here = session(store.under(scripted([Step::hang()]).0)).await;
    let there = session(scripted([Step::text("mine")]).0.plugin(store.log.handle())).await;
    let handle = here.turn("think").spawn();
    tokio::time::sleep(Duration::from_secs(3500)).await;
    assert_eq!(code(there.turn("mine").await), "turn.busy");

    let outcome = handle.outcome().await.unwrap();
    assert_eq!((outcome.status, outcome.limit), (TurnStatus::Partial, Some(Limit::Deadline)));
    assert_eq!(kinds(&there).await, ["turn.started", "user.message", "model.charged", "turn.ended"]);
}

/// Loses the answer to the first creation, whose session someone then removes. It notes that session's incarnation.
struct RemovedMeanwhile(Arc<OnceLock<Incarnation>>);

#[async_trait]
impl Intercept for RemovedMeanwhile {
    async fn create(&self, log: &dyn SessionLog, create: Create) -> keelwork_core::Result<Head> {
        let head = log.create(create).await?;
        if self.0.set(head.header.incarnation).is_err() {
            return Ok(head);
        }
        let _ = log.remove(Remove::new(head.header.key, head.header.incarnation, head.revision)).await?;
        Err(Error::new("store.unavailable", "no answer").with_retryable(true))
    }
}

#[tokio::test(start_paused = true)]
async fn retried_creation_does_not_bring_back_a_removed_incarnation() {
    let removed = Arc::new(OnceLock::new());
    let log = Intercepted::new(Arc::new(MemoryLog::new()), RemovedMeanwhile(removed.clone()));
    let key = SessionKey::new("ada", "talk").unwrap();
    let head = SessionManager::new(Arc::new(log)).open(key.into()).await.unwrap();
    assert_ne!(head.header.incarnation, *removed.get().unwrap());
}
