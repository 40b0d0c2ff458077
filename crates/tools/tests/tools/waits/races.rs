//! Requests that come twice, late, or while several calls wait.

use keelwork_conformance::rig::{code, session, statuses};
use keelwork_core::event::Settlement;
use keelwork_sdk::Decision;

use super::*;

/// Once an admin approves, it reserves for the claim `n` and waits for the signal `paid-N`.
fn claims(world: &World) -> Tool {
    let world = world.clone();
    let pay = move |claim: Value, mut flow: Flow| {
        let world = world.clone();
        async move {
            let number = claim["n"].to_string();
            flow.once("reserve", |key| world.act(&number, key)).await?;
            flow.signal::<u32>(format!("paid-{number}")).trusted().await?;
            Ok::<_, ToolError>("Paid.")
        }
    };
    Tool::durable("pay", "Pay", pay).needs_approval_by(Role::Admin).same_effect(|claim: Value| claim["n"].clone())
}

/// A model that answers "N M" with a call for each of those claims.
fn batching(world: &World) -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| {
        let text = request.messages.last().unwrap().parts().text();
        let mut claims = text.split(' ').map_while(|word| word.parse::<u32>().ok()).map(|n| json!({ "n": n }));
        let Some(first) = claims.next() else { return Step::text("Noted.") };
        claims.fold(Step::call("pay", first), |step, claim| step.and_call("pay", claim))
    });
    standard().plugin(model).tool(claims(world))
}

/// Asks for the claims in `message`, and has each approved.
async fn approved(session: &Session, message: &str) -> Outcome {
    let asked = session.turn(message).await.unwrap();
    for request in &asked.approvals {
        acting(session, "eve", Role::Admin).approve(&request.approval).await.unwrap();
    }
    asked
}

#[tokio::test(start_paused = true)]
async fn settlement_that_is_sent_again_settles_nothing_else() {
    let session = session(without_model().tool(World::default().tool(|world, mut flow| async move {
        flow.once("reserve", |key| world.act("reserve", key)).await?;
        flow.once("transfer", |_| async { Err(ToolError::unknown("no answer")) }).await
    })))
    .await;
    let waiting = pay(&session).await;
    let wait = &waiting.waits[0];
    let call = wait.call.as_ref().unwrap().as_str();
    let settle = async |id: &str, evidence: &str| session.settle(id, Settlement::did_not_happen(evidence)).await;
    settle(call, "no transfer").await.unwrap();
    assert_eq!(status(&session.follow(waiting.turn).await.unwrap()), ToolStatus::Unknown);

    assert_eq!(code(settle(call, "no transfer").await), "wait.conflict");
    settle(wait.wait.as_str(), "a second operator saw none either").await.unwrap();
    assert_eq!(session.unknown_calls().await.unwrap().len(), 1);
    settle(call, "the hold is released").await.unwrap();
    assert!(session.unknown_calls().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn edited_arguments_cannot_repeat_the_last_turns_waiting_call() {
    let world = World::default();
    let session = session(batching(&world)).await;
    let first = session.turn("8").await.unwrap().approvals.remove(0);
    approved(&session, "7").await;
    let edit = Decision::approve_with(json!({ "n": 7 }));
    let outcome = acting(&session, "eve", Role::Admin).continue_with(&first.approval, edit).await.unwrap();
    assert_eq!((status(&outcome), world.effects()), (ToolStatus::Refused, vec!["7".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_call_leaves_the_one_before_it_waiting() {
    let world = World::default();
    let session = session(batching(&world)).await;
    let asked = approved(&session, "7 8").await;
    assert_eq!(waits_for(&session.cancel_call(&asked.approvals[1].call).await.unwrap()), ["signal"]);
    session.signal("paid-7", 1).await.unwrap();
    settle_down().await;
    assert_eq!(statuses(&session).await, [ToolStatus::Cancelled, ToolStatus::Ok], "in the order that they ended");
    assert_eq!(world.effects(), ["7"]);
}

#[tokio::test(start_paused = true)]
async fn cancel_that_is_sent_again_still_lets_the_call_undo_its_steps() {
    let world = World::default();
    let tool = world.tool(|world, mut flow| async move {
        flow.once("reserve", |key| world.act("reserve", key)).await?;
        flow.sleep("night", DAY).await.unwrap_err();
        flow.idempotent("release", |key| world.act("release", key)).await
    });
    let agent = without_model().tool(tool).build().await.unwrap();
    let session = agent.session("ada", "s").await.unwrap();
    let call = pay(&session).await.waits[0].call.clone().unwrap();
    let first = keelwork_core::sessions::CancelCall::new(session.key().clone(), call.clone());
    agent.steps().sessions().cancel_call(first).await.unwrap();
    session.cancel_call(call).await.unwrap();
    assert_eq!(world.effects(), ["reserve", "release"]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_pending_calls_result_nor_a_guest_cancels_an_approved_call() {
    let world = World::default();
    let session = session(batching(&world)).await;
    approved(&session, "7").await;
    approved(&session, "8 9").await;
    acting(&session, "bob", Role::Guest).deliver("mail-1", "hello").await.unwrap();
    for name in ["paid-7", "paid-8"] {
        session.signal(name, 1).await.unwrap();
        settle_down().await;
    }
    assert_eq!(world.effects(), ["7", "8", "9"]);
}

#[tokio::test(start_paused = true)]
async fn whatever_is_accepted_as_an_answer_fits_its_type() {
    let world = World::default();
    let session = session(without_model().tool(world.payout())).await;
    let turn = pay(&session).await.turn;
    assert_eq!(code(session.signal("reserve-1", 5_000_000_000_u64).await), "wait.invalid_answer");
    session.signal("reserve-1", 1200.0).await.unwrap();
    assert_eq!(session.follow(turn).await.unwrap().reply, "Paid 1200.");
}

#[tokio::test(start_paused = true)]
async fn approver_who_leaves_does_not_cancel_the_call() {
    let slow = World::default().tool(|_, mut flow| async move {
        let transfer = |_| async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            Ok("Paid.".to_owned())
        };
        flow.once("transfer", transfer).await
    });
    let session = session(without_model().tool(slow.needs_approval_by(Role::Admin))).await;
    let asked = pay(&session).await;
    let approving = acting(&session, "eve", Role::Admin).approve(&asked.approvals[0].approval);
    tokio::time::timeout(Duration::from_secs(1), approving).await.unwrap_err();
    assert_eq!(session.follow(asked.turn).await.unwrap().reply, "Paid.");
}
