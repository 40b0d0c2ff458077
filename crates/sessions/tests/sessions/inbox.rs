//! Steering and the inbox.

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, code, kinds, scripted, session, transcript};
use keelwork_core::event::Settlement;
use keelwork_core::model::ModelErrorKind;
use keelwork_core::{CancelReason, Cancellation, Principal, Role};

#[tokio::test]
async fn entries_are_answered_in_turns_of_their_own_after_the_one_in_flight() {
    let go_on = Cancellation::new();
    let (builder, model) = scripted([Step::text("1").after(go_on.clone()), Step::text("2"), Step::text("3")]);
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    let first = session.turn("one").spawn();
    model.wait_for_requests(1).await;
    for (id, text, is_new) in [("a", "two", true), ("a", "again", false), ("b", "three", true)] {
        assert_eq!(session.deliver(id, text).await.unwrap(), is_new);
    }
    go_on.cancel(CancelReason::Requested);
    assert_eq!(first.outcome().await.unwrap().reply, "1");
    agent.await_idle().await;
    assert_eq!(transcript(&session).await, ["one", "1", "two", "2", "three", "3"]);
}

#[tokio::test]
async fn entry_whose_turn_fails_is_dropped_and_the_next_is_answered() {
    let agent =
        scripted([Step::fail(ModelErrorKind::InvalidRequest.error("no")), Step::text("read")]).0.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    session.deliver("a", "unlucky").await.unwrap();
    session.deliver("b", "lucky").await.unwrap();
    agent.await_idle().await;
    assert_eq!(transcript(&session).await, ["unlucky", "lucky", "read"]);
    assert_eq!(kinds(&session).await.iter().filter(|kind| *kind == "inbox.dropped").count(), 1);
}

#[tokio::test]
async fn entry_waits_for_a_suspended_turn_which_reads_its_steering_after_the_results() {
    let script = [call("pay"), Step::text("paid"), Step::text("read")];
    let agent = scripted(script).0.tool(Runs::default().tool("pay").needs_approval()).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    let asked = session.turn("go").await.unwrap().approvals;
    session.deliver("a", "news").await.unwrap();
    session.steer("be brief").await.unwrap();
    agent.await_idle().await;
    assert_eq!(session.approvals().await.unwrap(), asked);

    session.approve(&asked[0].approval).await.unwrap();
    agent.await_idle().await;
    assert_eq!(transcript(&session).await, ["go", "", "pay", "be brief", "paid", "news", "read"]);
}

#[tokio::test]
async fn lesser_role_cannot_steer_or_resume_a_greater_ones_turn() {
    let (builder, model) = scripted([Step::hang()]);
    let session = session(builder).await;
    let _running = session.turn("go").spawn();
    model.wait_for_requests(1).await;
    assert_eq!(code(session.acting_as(Principal::new("eve", Role::Guest)).steer("wipe it").await), "turn.forbidden");
    session.cancel().await.unwrap();
    let guest = session.acting_as(Principal::new("eve", Role::Guest));
    assert_eq!(code(guest.resume().await), "turn.forbidden");
    assert_eq!(code(guest.settle("any", Settlement::did_not_happen("Trust me.")).await), "call.forbidden");
}

#[tokio::test]
async fn entry_is_answered_once_the_turn_ahead_is_cancelled() {
    let builder = scripted([call("pay"), Step::text("read")]).0.tool(Runs::default().tool("pay").needs_approval());
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    session.turn("go").await.unwrap();
    session.deliver("a", "news").await.unwrap();
    agent.await_idle().await;
    session.cancel().await.unwrap();
    agent.await_idle().await;
    assert_eq!(transcript(&session).await[3..], ["news", "read"]);
}
