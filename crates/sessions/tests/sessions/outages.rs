//! A hook whose store is away for a while.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, time::Duration};

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, kinds, scripted, session};
use keelwork_core::event::TurnStatus;
use keelwork_core::hook::{Admit, HookError, Review, Rewritten, Verdict};
use keelwork_core::{Error, Role};
use keelwork_sdk::AgentBuilder;
use keelwork_sessions::WorkerPlugin;
use tokio::time::sleep;

/// A database of the host's.
#[derive(Clone, Default)]
struct Database {
    is_up: Arc<AtomicBool>,
}

impl Database {
    async fn answer<T>(self, answer: T) -> Result<T, HookError> {
        if self.is_up.load(SeqCst) {
            return Ok(answer);
        }
        Err(Error::new("store.unavailable", "it is down").with_retryable(true).into())
    }
}

#[tokio::test(start_paused = true)]
async fn outage_in_any_hook_is_retryable_and_the_same_key_then_finishes_the_turn() {
    let hooks: [fn(AgentBuilder, Database) -> AgentBuilder; 6] = [
        |builder, database| builder.admission(move |_| database.clone().answer(Admit::Allow)),
        |builder, database| builder.prompt_section(move |_| database.clone().answer(None)),
        |builder, database| builder.roles(move |_| database.clone().answer(Role::Owner)),
        |builder, database| builder.rewrite(move |_| database.clone().answer(Rewritten::Keep)),
        |builder, database| builder.policy(move |_| database.clone().answer(Verdict::Allow)),
        |builder, database| {
            let builder = builder.policy(|_| async { Ok(Verdict::Ask("it pays".into())) });
            builder.reviewer(move |_| database.clone().answer(Review::Approve))
        },
    ];
    for hook in hooks {
        let (database, runs) = (Database::default(), Runs::default());
        let builder = scripted([call("pay"), Step::text("done")]).0.tool(runs.tool("pay"));
        let session = session(hook(builder, database.clone())).await;
        let error = session.turn("go").key("k").await.unwrap_err();
        assert!(error.is_retryable() && runs.all().is_empty(), "{error}");

        database.is_up.store(true, SeqCst);
        assert_eq!(session.turn("go").key("k").await.unwrap().reply, "done", "after {error}");
        assert_eq!(runs.all(), ["pay"]);
    }
}

#[tokio::test]
async fn failed_connection_is_retryable_and_other_errors_are_not() {
    for (kind, is_retryable) in [(io::ErrorKind::ConnectionRefused, true), (io::ErrorKind::NotFound, false)] {
        let builder = scripted([]).0.admission(move |_| async move { Err(io::Error::from(kind).into()) });
        let error = session(builder).await.turn("go").await.unwrap_err();
        assert_eq!((error.code(), error.is_retryable()), ("hook.failed", is_retryable));
    }
}

#[tokio::test(start_paused = true)]
async fn delivered_message_waits_out_ten_minutes_with_few_attempts() {
    let database = Database::default();
    let prompt = database.clone();
    let builder = scripted([Step::text("done")]).0.prompt_section(move |_| prompt.clone().answer(None));
    let session = session(builder.plugin(WorkerPlugin::new())).await;
    session.deliver("news", "Hello").await.unwrap();
    sleep(Duration::from_secs(600)).await;
    database.is_up.store(true, SeqCst);
    sleep(Duration::from_secs(62)).await;

    assert_eq!(session.state().await.unwrap().last_turn().unwrap().status(), Some(TurnStatus::Completed));
    let attempts = kinds(&session).await.iter().filter(|kind| *kind == "turn.resumed").count();
    assert!((10..20).contains(&attempts), "{attempts} attempts");
}

#[tokio::test(start_paused = true)]
async fn outage_that_never_ends_fails_the_turn_at_last() {
    let builder = scripted([]).0.prompt_section(|_| Database::default().answer(None));
    let session =
        session(builder.plugin(WorkerPlugin::new()).configure("sessions", serde_json::json!({"outage_seconds": 3600})))
            .await;
    session.turn("go").await.unwrap_err();
    sleep(Duration::from_secs(2 * 3600)).await;
    assert_eq!(session.state().await.unwrap().last_turn().unwrap().status(), Some(TurnStatus::Failed));
}
