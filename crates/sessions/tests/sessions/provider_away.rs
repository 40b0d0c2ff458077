//! A provider that is away for longer than a model call's own retries.

use std::time::Duration;

use keelwork_conformance::rig::{code, kinds, session, standard, transcript};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::TurnStatus;
use keelwork_core::model::ModelErrorKind;
use keelwork_core::sessions::{ListPending, Pending};
use keelwork_core::{CancelReason, Cancellation, Error, TurnNumber};
use keelwork_sdk::{NamedAgent, Session};
use keelwork_sessions::WorkerPlugin;
use serde_json::json;
use tokio::time::{Instant, sleep};

const TEN_MINUTES: Duration = Duration::from_secs(600);

fn overloaded() -> Error {
    ModelErrorKind::Overloaded.error("503")
}

/// A session with a worker, whose model fails with `error` for ten minutes.
async fn during_outage(error: Error, outage_seconds: u32) -> (Session, ScriptedModel) {
    let back_at = Instant::now() + TEN_MINUTES;
    let model =
        ScriptedModel::from_fn(
            move |_| if Instant::now() < back_at { Step::fail(error.clone()) } else { Step::text("back") },
        );
    let builder = standard().plugin(model.clone()).plugin(WorkerPlugin::new());
    (session(builder.configure("sessions", json!({"outage_seconds": outage_seconds}))).await, model)
}

async fn last_status(session: &Session) -> Option<TurnStatus> {
    session.state().await.unwrap().last_turn().unwrap().status()
}

#[tokio::test(start_paused = true)]
async fn delivered_messages_outlast_ten_minutes_with_few_attempts() {
    let (session, model) = during_outage(overloaded(), 3600).await;
    session.deliver("a", "one").await.unwrap();
    session.deliver("b", "two").await.unwrap();
    sleep(TEN_MINUTES / 2).await;
    let waiting = session.follow(TurnNumber(1)).await.unwrap();
    assert_eq!((waiting.status, waiting.waits[0].kind.name()), (TurnStatus::Suspended, "retry"));

    sleep(TEN_MINUTES / 2 + Duration::from_secs(62)).await;
    assert_eq!(transcript(&session).await, ["one", "back", "two", "back"]);
    assert!((10..22).contains(&model.requests().len()), "{} requests", model.requests().len());
}

#[tokio::test(start_paused = true)]
async fn detached_turn_whose_caller_has_left_waits_and_a_message_supersedes_it() {
    let (session, _) = during_outage(overloaded(), 3600).await;
    session.turn("one").spawn().detach();
    sleep(Duration::from_secs(30)).await;
    assert_eq!(last_status(&session).await, Some(TurnStatus::Suspended));
    session.turn("two").spawn().detach();
    sleep(2 * TEN_MINUTES).await;
    assert_eq!(session.follow(TurnNumber(1)).await.unwrap().status, TurnStatus::Cancelled);
    assert_eq!(transcript(&session).await, ["one", "two", "back"]);
}

#[tokio::test(start_paused = true)]
async fn awaited_turn_fails_and_goes_on_only_when_its_key_is_repeated() {
    let (session, model) = during_outage(overloaded(), 3600).await;
    assert_eq!(code(session.turn("one").key("k").detached().await), "model.overloaded");
    sleep(2 * TEN_MINUTES).await;
    assert_eq!((last_status(&session).await, model.requests().len()), (Some(TurnStatus::Failed), 1));
    let outcome = session.turn("one").key("k").await.unwrap();
    assert_eq!((outcome.turn, outcome.reply.as_str()), (TurnNumber(1), "back"));
}

#[tokio::test(start_paused = true)]
async fn resumed_turn_waits() {
    let (session, _) = during_outage(overloaded(), 3600).await;
    session.turn("one").await.unwrap_err();
    assert_eq!(session.resume().await.unwrap().status, TurnStatus::Suspended);
    sleep(2 * TEN_MINUTES).await;
    assert_eq!(last_status(&session).await, Some(TurnStatus::Completed));
}

#[tokio::test(start_paused = true)]
async fn waiting_is_bounded_from_the_first_failure() {
    let (session, _) = during_outage(overloaded(), 120).await;
    session.deliver("a", "one").await.unwrap();
    sleep(Duration::from_secs(110)).await;
    assert_eq!(last_status(&session).await, Some(TurnStatus::Suspended));
    sleep(2 * TEN_MINUTES).await;
    assert_eq!(last_status(&session).await, Some(TurnStatus::Failed));
    assert_eq!(kinds(&session).await.last().unwrap(), "inbox.dropped");
}

#[tokio::test(start_paused = true)]
async fn lasting_error_or_retries_turned_off_fails_at_once() {
    for error in [ModelErrorKind::Auth.error("401"), overloaded().without_automatic_retry()] {
        let (session, model) = during_outage(error, 3600).await;
        session.deliver("a", "one").await.unwrap();
        sleep(2 * TEN_MINUTES).await;
        assert_eq!((last_status(&session).await, model.requests().len()), (Some(TurnStatus::Failed), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn turn_that_a_server_awaits_is_unattended_once_its_client_has_left() {
    for (has_left, expected) in [(false, TurnStatus::Failed), (true, TurnStatus::Suspended)] {
        let (session, _) = during_outage(overloaded(), 3600).await;
        let handle = session.turn("one").spawn();
        let _client = Some(handle.waiter()).filter(|_| !has_left);
        assert_eq!(handle.outcome().await.unwrap().status, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn delegated_turn_waits_if_the_client_left_after_its_parent_began() {
    let has_left = Cancellation::new();
    let delegate = Step::call("clerk", json!({"task": "pay"})).after(has_left.clone());
    let model = ScriptedModel::new([delegate, Step::fail(overloaded()), Step::text("paid"), Step::text("done")]);
    let builder = standard().plugin(model).plugin(WorkerPlugin::new()).agent(NamedAgent::new("clerk", "Pays"));
    let session = session(builder).await;
    let handle = session.turn("one").spawn();
    let client = handle.waiter();
    sleep(Duration::from_secs(1)).await;
    drop(client);
    has_left.cancel(CancelReason::Requested);
    assert_eq!(handle.outcome().await.unwrap().status, TurnStatus::Suspended);
    sleep(TEN_MINUTES).await;
    assert_eq!(session.follow(TurnNumber(1)).await.unwrap().reply, "done");
}

#[tokio::test(start_paused = true)]
async fn turn_that_waits_for_its_provider_is_listed_as_pending() {
    let agent = standard().plugin(ScriptedModel::new([Step::fail(overloaded())])).build().await.unwrap();
    let session = agent.session("ada", "s").await.unwrap();
    session.deliver("a", "one").await.unwrap();
    agent.await_idle().await;
    let [wait] = session.waits().await.unwrap().try_into().unwrap();
    assert_eq!(wait.kind.name(), "retry");
    let pending = agent.pending(ListPending::all_owners()).await.unwrap().items;
    assert_eq!(pending, [(session.key().clone(), Pending::Wait(wait))]);
}
