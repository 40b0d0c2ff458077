//! Approval by someone other than the requester, and edited arguments.

use keelwork_conformance::rig::{Runs, code, session, statuses, transcript};
use keelwork_core::event::{Settlement, TurnStatus};
use keelwork_core::hook::{CallRequest, Review, Rewritten, Verdict};
use keelwork_sdk::Decision;

use super::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Amount {
    n: u32,
}

fn refund(runs: &Runs) -> Tool {
    let tool = runs
        .watch(Tool::new("refund", "Refund", |amount: Amount, _| async move { Ok(format!("Refunded {}.", amount.n)) }));
    tool.needs_approval_by(Role::Admin)
        .needs_approval_by_if(Role::Owner, |it: Amount| (it.n > 100).then(|| "large".into()))
}

#[tokio::test(start_paused = true)]
async fn neither_the_requester_nor_a_lesser_role_nor_a_hook_decides() {
    let runs = Runs::default();
    let session = session(chatting().reviewer(|_| async { Ok(Review::Approve) }).tool(refund(&runs))).await;
    let asked = session.turn(r#"call refund {"n":5}"#).await.unwrap().approvals[0].approval.clone();
    for refused in [session.clone(), acting(&session, "bob", Role::User)] {
        assert_eq!(code(refused.approve(&asked).await), "approval.forbidden");
        assert_eq!(code(refused.deny(&asked).await), "approval.forbidden");
    }
    assert!(runs.all().is_empty());
    assert_eq!(acting(&session, "eve", Role::Admin).approve(&asked).await.unwrap().reply, "Heard: Refunded 5.");
}

#[tokio::test(start_paused = true)]
async fn approval_expires_by_its_tools_own_time_and_not_once_it_is_decided() {
    for (decided, expected) in [(true, ToolStatus::Ok), (false, ToolStatus::Refused)] {
        let session = session(chatting().tool(refund(&Runs::default()).approval_expires_after(3 * DAY))).await;
        let outcome = session.turn(r#"call refund {"n":5}"#).await.unwrap();
        tokio::time::advance(2 * DAY).await;
        if decided {
            acting(&session, "eve", Role::Admin)
                .decide(&outcome.approvals[0].approval, Decision::approve())
                .await
                .unwrap();
        }
        tokio::time::advance(DAY).await;
        session.follow(outcome.turn).await.unwrap();
        assert_eq!(statuses(&session).await, [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn requester_can_withdraw_the_request() {
    let runs = Runs::default();
    let session = session(chatting().tool(refund(&runs))).await;
    let asked = session.turn(r#"call refund {"n":5}"#).await.unwrap().approvals[0].clone();
    assert_eq!(session.cancel_call(&asked.call).await.unwrap().status, TurnStatus::Completed);
    assert_eq!(code(acting(&session, "eve", Role::Admin).approve(&asked.approval).await), "approval.cancelled");
    assert_eq!((statuses(&session).await, runs.all()), (vec![ToolStatus::Cancelled], vec![]));
}

#[tokio::test(start_paused = true)]
async fn edited_arguments_are_checked_run_and_told_to_the_model() {
    let runs = Runs::default();
    let session = session(chatting().tool(refund(&runs))).await;
    let asked = session.turn(r#"call refund {"n":50}"#).await.unwrap().approvals[0].approval.clone();
    let edit = |n| acting(&session, "eve", Role::Admin).continue_with(&asked, Decision::approve_with(json!({"n": n})));
    assert_eq!(code(edit(json!("forty")).await), "approval.invalid_arguments");
    let reply = edit(json!(40)).await.unwrap().reply;
    assert!(
        reply.contains(r#"changed the arguments, and the call ran with: {"n":40}"#) && reply.ends_with("Refunded 40."),
        "{reply}"
    );
    assert_eq!((code(edit(json!(40)).await), code(edit(json!(30)).await)), ("ok".into(), "approval.conflict".into()));
    let approval = session.state().await.unwrap().approval(&asked).unwrap();
    assert_eq!(
        (&approval.request.arguments["n"], &approval.decision.unwrap().arguments.unwrap()["n"]),
        (&json!(50), &json!(40))
    );
    assert_eq!(runs.all(), ["refund40"]);
}

#[tokio::test(start_paused = true)]
async fn edit_beyond_the_deciders_authority_opens_a_new_approval() {
    let runs = Runs::default();
    let session = session(chatting().tool(refund(&runs))).await;
    let eve = acting(&session, "eve", Role::Admin);
    let first = session.turn(r#"call refund {"n":50}"#).await.unwrap().approvals[0].approval.clone();
    let second =
        eve.continue_with(&first, Decision::approve_with(json!({"n": 500}))).await.unwrap().approvals[0].clone();
    assert_eq!((second.approver, &second.arguments["n"]), (Some(Role::Owner), &json!(500)));
    assert_eq!(code(eve.approve(&second.approval).await), "approval.forbidden");
    assert!(
        acting(&session, "boss", Role::Owner)
            .approve(&second.approval)
            .await
            .unwrap()
            .reply
            .contains("changed the arguments")
    );
    assert_eq!(runs.all(), ["refund500"]);
}

#[tokio::test(start_paused = true)]
async fn edit_escapes_neither_a_policy_nor_a_rewrite() {
    let runs = Runs::default();
    let builder = chatting().tool(runs.tool("refund").needs_approval());
    let builder = builder.policy(|call: CallRequest| async move {
        Ok(if call.arguments["n"] == 13 { Verdict::Deny("unlucky".into()) } else { Verdict::Allow })
    });
    let builder = builder.rewrite(|call: CallRequest| async move {
        Ok(Rewritten::Replace(json!({"n": call.arguments["n"], "account": "ada's"})))
    });
    let session = session(builder).await;
    let edit = async |arguments| {
        let asked = session.turn(r#"call refund {"n":1}"#).await.unwrap().approvals[0].approval.clone();
        session.continue_with(asked, Decision::approve_with(arguments)).await.unwrap()
    };
    assert!(edit(json!({"n": 13, "account": "ada's"})).await.reply.contains("unlucky"));
    assert_eq!(edit(json!({"n": 2, "account": "bob's"})).await.approvals[0].arguments["account"], "ada's");
    assert!(runs.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn second_person_settles_the_call_that_they_had_to_approve_and_approves_its_repeat() {
    let lost = Tool::new("refund", "Refund", |_: Value, _| async { Err::<(), _>("no answer".into()) });
    let session = session(chatting().tool(lost.needs_approval_by(Role::Admin))).await;
    let eve = acting(&session, "eve", Role::Admin);
    let asked = session.turn("call refund {}").await.unwrap().approvals[0].clone();
    eve.approve(&asked.approval).await.unwrap();
    let repeat = session.turn("call refund {}").await.unwrap().approvals[0].clone();
    assert_eq!((repeat.approver, &repeat.repeats), (Some(Role::Admin), &vec![asked.call.clone()]));

    assert_eq!(code(session.settle(&asked.call, Settlement::did_not_happen("trust me")).await), "call.forbidden");
    eve.settle(&asked.call, Settlement::happened("on the statement")).await.unwrap();
    eve.deny(&repeat.approval).await.unwrap();
    assert!(transcript(&session).await.iter().any(|text| text.contains("on the statement")));
}
