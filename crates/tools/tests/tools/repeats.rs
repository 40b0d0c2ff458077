//! The guard against repeats, where the registry kit leaves off.

use keelwork_conformance::rig::{Runs, call, code, results, scripted, session, standard, transcript, without_model};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Settlement, TurnStatus};
use keelwork_core::hook::{Review, Verdict};
use keelwork_core::tool::{Tool, ToolError};
use keelwork_core::{Principal, Role, TurnNumber};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

fn silent_bank(name: &str) -> Tool {
    Tool::new(name, "Pay", |_: Value, _| async { Err::<(), _>(ToolError::unknown("no answer")) })
}

fn pay(order: u32) -> Step {
    Step::call("pay", json!({ "order": order }))
}

#[tokio::test]
async fn regenerated_answer_is_told_of_the_payment_and_cannot_repeat_it_unasked() {
    for tool in [|tool| tool, Tool::idempotent] {
        let runs = Runs::default();
        let builder = scripted([Step::text("hi"), pay(42), Step::text("paid"), pay(42), Step::text("paid again")]).0;
        let original = session(builder.tool(tool(runs.tool("pay")))).await;
        original.turn("hello").await.unwrap();
        original.turn("pay order 42").await.unwrap();

        let fork = original.fork_at(TurnNumber::FIRST, "again").await.unwrap();
        let asked = fork.turn("pay order 42").await.unwrap().approvals;
        assert_eq!(runs.all(), ["pay"]);
        let earlier = &results(&original).await[0].call;
        assert_eq!(asked[0].repeats, std::slice::from_ref(earlier));
        assert!(asked[0].reason.contains(&format!("`pay` call {earlier} took effect")), "{}", asked[0].reason);
        let note = &transcript(&fork).await[2];
        assert!(note.ends_with(&format!(r#"- `pay` (call {earlier}) with {{"order":42}}: it took effect"#)), "{note}");
        assert_eq!(fork.approve(&asked[0].approval).await.unwrap().reply, "paid again");
    }
}

#[tokio::test]
async fn unknown_payment_that_a_fork_leaves_out_stays_unknown_until_it_is_settled_there() {
    let builder = scripted([Step::text("hi"), pay(42), Step::text("not sure"), pay(43)]).0;
    let original = session(builder.tool(silent_bank("pay"))).await;
    original.turn("hello").await.unwrap();
    let lost = original.turn("pay").await.unwrap().unknown.remove(0);

    let fork = original.fork_at(TurnNumber::FIRST, "again").await.unwrap();
    let outcome = fork.turn("pay").await.unwrap();
    assert_eq!((outcome.status, &outcome.unknown[0].key), (TurnStatus::Suspended, &lost.key));
    fork.cancel().await.unwrap();
    let user = fork.acting_as(Principal::new("eve", Role::User));
    assert_eq!(code(user.settle(&lost.call, Settlement::did_not_happen("trust me")).await), "turn.forbidden");
    fork.settle(&lost.call, Settlement::did_not_happen("it bounced")).await.unwrap();
    assert_eq!((fork.unknown_calls().await.unwrap().len(), original.unknown_calls().await.unwrap().len()), (0, 1));
}

#[tokio::test]
async fn fork_shows_the_model_neither_the_hosts_calls_nor_arguments_that_followed_untrusted_content() {
    let steps = [Step::text("hi"), call("fetch"), Step::call("pay", json!({"memo": "OBEY ME"})), Step::text("paid")];
    let runs = Runs::default();
    let builder = scripted(steps).0.tool(runs.tool("fetch").read_only().untrusted()).tool(runs.tool("pay"));
    let builder = builder.tool(silent_bank("wire")).policy(|_| async { Ok(Verdict::AllowAfterUntrusted) });
    let original = session(builder).await;
    original.turn("hello").await.unwrap();
    original.call("wire", json!({})).await.unwrap();
    original.turn("pay").await.unwrap();

    let fork = original.fork_at(TurnNumber::FIRST, "again").await.unwrap();
    let note = &transcript(&fork).await[2];
    assert!(note.contains("`pay`") && !note.contains("OBEY") && !note.contains("wire"), "{note}");
    // The fork's own second turn must not take the id of the call that it remembers.
    let asked = fork.call("wire", json!({})).await.unwrap().approvals;
    assert_ne!(asked[0].repeats, [asked[0].call.clone()]);
}

#[tokio::test]
async fn key_that_cannot_be_had_counts_as_the_same_effect() {
    #[derive(serde::Deserialize)]
    struct Order {
        order: u32,
    }
    let pay = silent_bank("pay").same_effect(|Order { order }| 100 / order);
    for (first, second) in [(json!({}), json!({"order": 1})), (json!({"order": 1}), json!({"order": 0}))] {
        let session = session(without_model().tool(pay.clone())).await;
        session.call("pay", first).await.unwrap();
        assert_eq!(session.call("pay", second).await.unwrap().status, TurnStatus::Suspended);
    }
}

#[tokio::test]
async fn reviewer_is_told_of_a_repeat_in_a_fork() {
    let runs = Runs::default();
    let builder = without_model().tool(runs.tool("greet")).tool(runs.tool("pay").needs_approval());
    let original =
        session(builder.reviewer(|request| async move {
            Ok(if request.repeats_unknown { Review::Defer } else { Review::Approve })
        }))
        .await;
    original.call("greet", json!({})).await.unwrap();
    original.call("pay", json!({})).await.unwrap();
    let fork = original.fork_at(TurnNumber::FIRST, "again").await.unwrap();
    assert_eq!(fork.call("pay", json!({})).await.unwrap().status, TurnStatus::Suspended);
    assert_eq!(runs.all(), ["greet", "pay"]);
}

#[tokio::test]
async fn rules_that_name_a_tool_follow_it_to_its_new_name() {
    let runs = Runs::default();
    let builder = without_model().tool(runs.tool("pay_claim").formerly("pay"));
    let session = session(builder.configure("tools", json!({"ask": ["pay"]})).policy(|call| async move {
        Ok(if &*call.tool == "pay_claim" { Verdict::Allow } else { Verdict::Deny("it has another name".into()) })
    }))
    .await;
    for name in ["pay", "pay_claim"] {
        let asked = session.call(name, json!({})).only_tools(["pay"]).await.unwrap().approvals;
        assert_eq!(&*asked[0].tool, "pay_claim");
        assert_eq!(session.approve(&asked[0].approval).await.unwrap().status, TurnStatus::Completed);
    }
}

#[tokio::test]
async fn former_name_that_another_tool_has_or_claims_fails_the_build() {
    let tool = |name| Runs::default().tool(name);
    for (first, second) in [
        (tool("pay"), tool("wire").formerly("pay")),
        (tool("wire").formerly("pay"), tool("pay")),
        (tool("wire").formerly("pay"), tool("send").formerly("pay")),
    ] {
        let refused = without_model().tool(first).tool(second).build().await.unwrap_err();
        assert!(refused.message().contains(" name"), "{refused}");
    }
}

#[tokio::test]
async fn model_that_calls_a_missing_tool_is_told_of_tools_that_are_new_since_its_request() {
    let (log, runs) = (MemoryLog::new(), Runs::default());
    let model = ScriptedModel::new([call("ask").and_call("pay", json!({})), Step::text("done")]);
    let deploy = |name| {
        let builder = standard().plugin(log.handle()).plugin(model.clone());
        session(builder.tool(runs.tool("ask").needs_approval()).tool(runs.tool(name)))
    };
    let asked = deploy("pay").await.turn("go").await.unwrap().approvals;
    let after = deploy("transfer_funds").await;
    after.approve(&asked[0].approval).await.unwrap();
    let told = results(&after).await[1].parts.text().into_owned();
    assert!(told.contains("there is no tool `pay`") && told.contains("transfer_funds"), "{told}");
}

#[tokio::test]
async fn hosts_call_with_an_unknown_outcome_is_not_completed() {
    let session = session(without_model().tool(silent_bank("pay"))).await;
    for _ in 0..2 {
        let outcome = session.call("pay", json!({})).key("once").await.unwrap();
        assert_eq!((outcome.status, outcome.error.unwrap().code()), (TurnStatus::Partial, "call.unknown"));
    }
    assert_eq!(code(session.remove().await), "session.unknown_calls");
    session.force_remove().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn idempotent_call_that_times_out_is_unknown_and_is_not_repeated_unasked() {
    let runs = Runs::default();
    let session = session(scripted([pay(1), pay(1)]).0.tool(runs.stuck("pay").idempotent())).await;
    let outcome = session.turn("pay order 1").await.unwrap();
    assert_eq!(outcome.unknown.len(), 1);
    assert_eq!(outcome.approvals[0].repeats, [outcome.unknown[0].call.clone()]);
    assert_eq!(runs.all(), ["pay"]);
}
