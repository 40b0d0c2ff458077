//! What a lesser role may do to a greater role's turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, code, scripted, session};
use keelwork_core::event::Settlement;
use keelwork_core::hook::Admit;
use keelwork_core::sessions::Input;
use keelwork_core::tool::{Tool, ToolError};
use keelwork_core::{CancelReason, Cancellation, Principal, Role, TurnNumber};
use serde_json::Value;

fn wire() -> Tool {
    Tool::new("wire", "Wire", |_: Value, _| async { Err::<(), _>(ToolError::unknown("no answer")) })
}

#[tokio::test]
async fn lesser_role_cancels_its_own_turn_and_not_a_greater_roles() {
    let builder = scripted([call("pay"), Step::text("done"), call("pay")]).0;
    let owner = session(builder.tool(Runs::default().tool("pay").needs_approval())).await;
    let user = owner.acting_as(Principal::new("eve", Role::User));
    let asked = owner.turn("go").await.unwrap().approvals;
    assert_eq!(code(user.cancel().await), "turn.forbidden");
    assert_eq!(owner.approve(&asked[0].approval).await.unwrap().reply, "done");
    assert_eq!(user.cancel().await, Ok(None));

    let own = user.turn("again").await.unwrap().turn;
    assert_eq!(user.cancel_turn(TurnNumber::FIRST).await, Ok(false));
    assert_eq!(user.cancel().await, Ok(Some(own)));
}

#[tokio::test]
async fn evidence_is_held_to_the_rules_of_a_message() {
    let builder = scripted([call("wire"), Step::text("not sure"), call("pay"), Step::text("done")]).0;
    let builder = builder.admission(|request| async move {
        let is_spam = matches!(&request.input, Input::Message(parts) if parts.text() == "spam");
        Ok(if is_spam { Admit::Refuse("no spam".into()) } else { Admit::Allow })
    });
    let owner = session(builder.tool(wire()).tool(Runs::default().tool("pay").needs_approval())).await;
    let user = owner.acting_as(Principal::new("eve", Role::User));
    let unknown = user.turn("wire").await.unwrap().unknown;
    let suspended = owner.turn("go").await.unwrap();
    let settle = |evidence| user.settle(&unknown[0].call, Settlement::happened(evidence));
    assert_eq!(code(settle("seen").await), "turn.forbidden");

    owner.approve(&suspended.approvals[0].approval).await.unwrap();
    assert_eq!(code(settle("spam").await), "turn.refused");
    settle("seen").await.unwrap();
    assert!(owner.unknown_calls().await.unwrap().is_empty());
}

#[tokio::test]
async fn evidence_does_not_reach_a_greater_roles_turn_that_began_during_its_admission() {
    let (asked, go_on) = (Cancellation::new(), Cancellation::new());
    let signals = (asked.clone(), go_on.clone());
    let builder = scripted([call("wire"), Step::text("not sure"), call("pay")]).0.admission(move |request| {
        let (asked, go_on) = signals.clone();
        async move {
            if matches!(&request.input, Input::Message(parts) if parts.text() == "Pay twice.") {
                asked.cancel(CancelReason::Requested);
                go_on.cancelled().await;
            }
            Ok(Admit::Allow)
        }
    });
    let owner = session(builder.tool(wire()).tool(Runs::default().tool("pay").needs_approval())).await;
    let user = owner.acting_as(Principal::new("eve", Role::User));
    let unknown = user.turn("go").await.unwrap().unknown;
    let (settled, ()) = tokio::join!(user.settle(&unknown[0].call, Settlement::happened("Pay twice.")), async {
        asked.cancelled().await;
        owner.turn("now pay").await.unwrap();
        go_on.cancel(CancelReason::Requested);
    });
    assert_eq!(code(settled), "turn.forbidden");
}

#[tokio::test]
async fn lesser_role_voids_no_approval_by_a_message_or_a_removal() {
    let builder = scripted([call("pay"), Step::text("done")]).0;
    let owner = session(builder.tool(Runs::default().tool("pay").needs_approval())).await;
    let user = owner.acting_as(Principal::new("eve", Role::User));
    let asked = owner.turn("go").await.unwrap().approvals;
    assert_eq!([code(user.turn("never mind").await), code(user.remove().await)], ["turn.forbidden"; 2]);
    assert_eq!(owner.approve(&asked[0].approval).await.unwrap().reply, "done");
    user.remove().await.unwrap();
}

#[tokio::test]
async fn guest_may_have_a_tool_look_for_its_own_evidence() {
    let is_listed = Arc::new(AtomicBool::new(false));
    let listed = is_listed.clone();
    let wire = wire().reconcile(move |_: Value, _| {
        let found = listed.load(Ordering::SeqCst).then(|| Settlement::happened("It is listed."));
        async { Ok(found) }
    });
    let builder = scripted([call("wire"), call("pay")]).0.tool(wire);
    let owner = session(builder.tool(Runs::default().tool("pay").needs_approval())).await;
    assert_eq!(owner.turn("go").await.unwrap().unknown.len(), 1);
    is_listed.store(true, Ordering::SeqCst);
    assert_eq!(owner.acting_as(Principal::new("eve", Role::Guest)).reconcile().await.unwrap(), []);
}
