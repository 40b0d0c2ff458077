//! What keeps a family of sessions from doing a thing twice, or doing more than the turn allows.

use std::io::{Error, ErrorKind};

use keelwork_core::hook::{CallRequest, Verdict};
use keelwork_core::{guardrail::Subject, tool::OfferedTo};
use keelwork_support::guardrail::block;

use super::*;

#[tokio::test]
async fn pending_task_is_not_given_again_although_its_child_has_not_come_to_the_payment() {
    let runs = Runs::default();
    let tools = [runs.tool("look").read_only().needs_approval(), runs.tool("pay")];
    let session = session(obedient().0.agent(clerk(tools))).await;
    session.turn("clerk: look next pay").await.unwrap();
    let again = session.turn("clerk: look next pay").await.unwrap();
    assert!(again.reply.contains("still pending"), "{again:?}");
    assert_eq!(children(&session).await.len(), 1);
}

#[tokio::test]
async fn payment_whose_result_was_withheld_needs_approval_anywhere_in_the_family() {
    for orders in ["pay 1 then clerk: pay 1", "clerk: pay 1 next say done then pay 1"] {
        let runs = Runs::default();
        let builder = obedient().0.tool(runs.tool("pay").offered_to(OfferedTo::All)).agent(clerk([]));
        let withhold = block("^pay$", "it is private").unwrap().on([Subject::Result]);
        let outcome = session(builder.guardrail(withhold)).await.turn(orders).await.unwrap();
        assert_eq!((runs.all().len(), outcome.approvals[0].repeats.len()), (1, 1), "{orders}");
    }
}

#[tokio::test]
async fn guard_stops_reading_children_that_ended_with_nothing_in_doubt() {
    let runs = Runs::default();
    let checker = NamedAgent::new("checker", "Checks").tool(runs.tool("file").needs_approval());
    let session = session(obedient().0.agent(clerk([lost_payment(&runs)]).agent(checker))).await;
    let asked = session.turn("clerk: checker: file").await.unwrap();
    assert!(!session.state().await.unwrap().children_with_unknown_calls().is_empty());
    session.approve(&asked.approvals[0].approval).await.unwrap();
    session.turn("clerk: pay").await.unwrap();
    assert_eq!(session.state().await.unwrap().children_with_unknown_calls(), &children(&session).await[1..]);
}

#[tokio::test]
async fn child_has_only_the_tools_that_are_active_in_the_turn() {
    let runs = Runs::default();
    let session = session(obedient().0.agent(clerk([runs.tool("pay")]))).await;
    let outcome = session.turn("clerk: pay").only_tools(["clerk"]).await.unwrap();
    assert!(outcome.reply.contains("not active") && runs.all().is_empty(), "{outcome:?}");
}

#[tokio::test]
async fn delegated_turn_cannot_hand_itself_to_the_root_agent() {
    let runs = Runs::default();
    let billing = NamedAgent::new("billing", "Bills").handoff();
    let builder = obedient().0.tool(runs.tool("pay")).agent(billing).agent(clerk([]).tools(["transfer_to_billing"]));
    let outcome = session(builder).await.turn("clerk: transfer_to_billing next transfer_back next pay").await.unwrap();
    assert!(outcome.reply.contains("another agent's tool") && runs.all().is_empty(), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn child_that_cannot_go_on_does_not_cut_off_its_siblings_payment() {
    let pay = Tool::new("pay", "Pays", |_: Value, _| async {
        tokio::time::sleep(Duration::from_secs(20)).await;
        Ok("paid")
    });
    let policy = |call: CallRequest| async move {
        if &*call.tool == "look" { Err(Error::from(ErrorKind::ConnectionRefused).into()) } else { Ok(Verdict::Allow) }
    };
    let builder = obedient().0.agent(clerk([pay, Runs::default().tool("look")])).policy(policy);
    let (agent, session) = root(builder).await;
    let ended = session.turn("clerk: look & clerk: pay").await;
    assert!(!ended.is_ok_and(|outcome| outcome.status == TurnStatus::Completed));
    assert_eq!(status(&last_child(&agent, &session).await).await, Some(TurnStatus::Completed));
}
