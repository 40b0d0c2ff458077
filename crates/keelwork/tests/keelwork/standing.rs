//! What a lesser role may do to a greater role's turn.

use keelwork::hook::Admit;
use keelwork::sessions::Input;
use keelwork::{Principal, Role, Settlement, Tool, ToolError};
use keelwork_conformance::Step;
use serde_json::Value;

use crate::rig::{Runs, call, code, scripted, session};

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
    assert_eq!(user.cancel().await, Ok(Some(own)));
}

#[tokio::test]
async fn evidence_is_held_to_the_rules_of_a_message() {
    let wire = Tool::new("wire", "Wire", |_: Value, _| async { Err::<(), _>(ToolError::unknown("no answer")) });
    let builder = scripted([call("wire"), call("pay"), Step::text("done")]).0.admission(|request| async move {
        let is_spam = matches!(&request.input, Input::Message(parts) if parts.text() == "spam");
        Ok(if is_spam { Admit::Refuse("no spam".into()) } else { Admit::Allow })
    });
    let owner = session(builder.tool(wire).tool(Runs::default().tool("pay").needs_approval())).await;
    let user = owner.acting_as(Principal::new("eve", Role::User));
    let suspended = owner.turn("go").await.unwrap();
    let settle = |evidence| user.settle(&suspended.unknown[0].call, Settlement::happened(evidence));
    assert_eq!(code(settle("seen").await), "turn.forbidden");

    owner.approve(&suspended.approvals[0].approval).await.unwrap();
    assert_eq!(code(settle("spam").await), "turn.refused");
    settle("seen").await.unwrap();
    assert!(owner.unknown_calls().await.unwrap().is_empty());
}
