//! Activity, shutdown, and the worker that picks up what was left.

use std::time::Duration;

use keelwork_conformance::rig::{code, kinds, scripted, standard, transcript, without_model};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::TurnStatus;
use keelwork_core::log::List;
use keelwork_core::{CancelReason, Cancellation};
use keelwork_sdk::Agent;
use keelwork_sessions::{MemoryLog, WorkerPlugin};
use keelwork_sqlite::Sqlite;
use serde_json::json;

#[tokio::test]
async fn agents_in_one_process_share_nothing() {
    fn is_shareable<T: Clone + Send + Sync + 'static>() {}
    is_shareable::<Agent>();
    let (one, other) = (scripted([]).0.build().await.unwrap(), scripted([Step::text("hi")]).0.build().await.unwrap());
    one.session("ada", "talk").await.unwrap();
    one.shutdown(Duration::ZERO).await.unwrap();
    assert_eq!(code(other.existing_session("ada", "talk").await), "session.not_found");
    assert_eq!(other.session("ada", "talk").await.unwrap().turn("go").await.unwrap().reply, "hi");
}

#[tokio::test(start_paused = true)]
async fn shutdown_refuses_new_turns_and_lets_those_in_flight_finish() {
    let go_on = Cancellation::new();
    let (builder, model) = scripted([Step::text("hi").after(go_on.clone())]);
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    session.turn("go").spawn().detach();
    model.wait_for_requests(1).await;
    assert_eq!((agent.activity().turns, agent.activity().stopping), (1, false));

    let meanwhile = async {
        assert!(agent.activity().stopping);
        assert_eq!(code(session.turn("more").await), "agent.stopped");
        go_on.cancel(CancelReason::Requested);
        agent.await_idle().await;
    };
    tokio::join!(biased; agent.shutdown(Duration::from_secs(60)), meanwhile).0.unwrap();
    assert_eq!((transcript(&session).await, agent.activity().turns), (vec!["go".into(), "hi".into()], 0));
}

#[tokio::test]
async fn turn_that_outruns_the_shutdown_is_resumed_by_the_next_worker() {
    let folder = tempfile::tempdir().unwrap();
    let model = ScriptedModel::new([Step::hang(), Step::text("hi")]);
    let builder = || standard().plugin(model.clone()).plugin(Sqlite::at(folder.path().join("s.db")));
    let old = builder().build().await.unwrap();
    let handle = old.session("ada", "talk").await.unwrap().turn("go").spawn();
    model.wait_for_requests(1).await;
    old.shutdown(Duration::ZERO).await.unwrap();
    assert_eq!(handle.outcome().await.unwrap().status, TurnStatus::Interrupted);
    assert!(old.existing_session("ada", "talk").await.is_err(), "the store was not stopped");

    let new = builder().plugin(WorkerPlugin::new()).build().await.unwrap();
    model.wait_for_requests(2).await;
    new.await_idle().await;
    assert_eq!(transcript(&new.session("ada", "talk").await.unwrap()).await, ["go", "hi"]);
}

#[tokio::test(start_paused = true)]
async fn worker_pages_through_more_sessions_than_it_runs_at_once() {
    let log = MemoryLog::new();
    let stopped = scripted([]).0.plugin(log.handle()).build().await.unwrap();
    stopped.shutdown(Duration::ZERO).await.unwrap();
    for owner in 0..250 {
        stopped.session(owner.to_string(), "talk").await.unwrap().deliver("a", "hello").await.unwrap();
    }
    let model = ScriptedModel::from_fn(|_| Step::text("hi"));
    let worker = || standard().plugin(model.clone()).plugin(log.handle()).plugin(WorkerPlugin::new()).build();
    let _workers = (worker().await.unwrap(), worker().await.unwrap());
    tokio::time::sleep(Duration::from_millis(900)).await;
    assert_eq!(model.requests().len(), 250);
}

#[tokio::test]
async fn overload_is_refused_before_anything_is_stored() {
    let agent = scripted([Step::hang()]).0.configure("agent", json!({"max_turns": 1})).build().await.unwrap();
    let _running = agent.session("ada", "one").await.unwrap().turn("go").spawn();
    let other = agent.session("ada", "two").await.unwrap();
    assert_eq!((code(other.turn("go").await), kinds(&other).await.len()), ("agent.overloaded".into(), 0));
}

#[tokio::test]
async fn sessions_are_listed_by_owner_in_pages() {
    let agent = without_model().build().await.unwrap();
    for (owner, id) in [("ada", "c"), ("bob", "b"), ("ada", "a"), ("ada", "b")] {
        agent.session(owner, id).await.unwrap();
    }
    let (mut list, mut pages) = (List::new("ada".parse().unwrap()), Vec::new());
    list.limit = 2;
    for _ in 0..2 {
        let page = agent.list(list.clone()).await.unwrap();
        list.after = page.items.last().map(Into::into);
        pages.push((page.items.iter().map(|head| head.header.key.id.as_str()).collect::<String>(), page.has_more));
    }
    assert_eq!(pages, [("ab".into(), true), ("c".into(), false)]);
    assert_eq!(code(agent.session("ada", "keelwork:spend").await), "input.invalid_id");
}

#[tokio::test(start_paused = true)]
async fn agent_without_a_model_leaves_messages_and_unfinished_turns_to_others() {
    let (log, model) = (MemoryLog::new(), ScriptedModel::new([Step::hang(), Step::text("1"), Step::text("2")]));
    let answering = || standard().plugin(model.clone()).plugin(log.handle());
    let old = answering().build().await.unwrap();
    old.session("ada", "talk").await.unwrap().turn("one").spawn().detach();
    model.wait_for_requests(1).await;
    old.shutdown(Duration::ZERO).await.unwrap();

    let modelless = without_model().plugin(log.handle()).build().await.unwrap();
    let session = modelless.session("ada", "talk").await.unwrap();
    session.deliver("a", "two").await.unwrap();
    modelless.await_idle().await;
    assert_eq!(code(session.resume().await), "agent.no_model");
    assert_eq!(code(session.call("any", json!({})).await), "turn.unfinished");

    let worker = answering().plugin(WorkerPlugin::new()).build().await.unwrap();
    model.wait_for_requests(3).await;
    worker.await_idle().await;
    assert_eq!(transcript(&session).await, ["one", "1", "two", "2"]);
}

#[tokio::test(start_paused = true)]
async fn request_that_waits_for_another_process_is_told_of_a_shutdown() {
    let log = MemoryLog::new();
    let model = ScriptedModel::new([Step::hang()]);
    let holder = standard().plugin(model.clone()).plugin(log.handle()).build().await.unwrap();
    let stopping = standard().plugin(model.clone()).plugin(log.handle()).build().await.unwrap();
    let _running = holder.session("ada", "talk").await.unwrap().turn("go").key("first").spawn();
    model.wait_for_requests(1).await;
    let repeat = stopping.session("ada", "talk").await.unwrap().turn("go").key("first").spawn();
    stopping.shutdown(Duration::from_secs(1)).await.unwrap();
    let error = repeat.outcome().await.unwrap_err();
    assert_eq!((error.code(), error.is_retryable()), ("agent.stopped", true));
}
