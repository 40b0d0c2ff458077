//! What tools give.

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, code, results, scripted, session, statuses, transcript};
use keelwork_core::event::{Settlement, TurnStatus};
use keelwork_core::message::ToolStatus;
use keelwork_core::tool::{ClientTool, Flow, Tool, ToolContext, ToolError, ToolOutput};
use serde_json::{Value, json};

use super::*;

fn paying(runs: &Runs) -> Tool {
    runs.watch(Tool::new("pay", "Pay", |_: Value, _| async { Ok(format!("Paid {NUMBER}")) }))
}

#[tokio::test]
async fn result_error_details_and_progress_are_masked() {
    let look = Tool::new("look", "Look", |_: Value, call: ToolContext| async move {
        call.progress(format!("Found {NUMBER}"));
        let record = json!({ "note": format!("Number:\n{NUMBER}") });
        Ok(ToolOutput::new(record.to_string()).with_details(json!({ NUMBER: [NUMBER, 7] })))
    });
    let fail = Tool::new("fail", "Fail", |_: Value, _| async { Err::<String, _>(ToolError::failed(NUMBER)) });
    let builder = scripted([call("look"), call("fail"), Step::text("ok")]).0.tool(look).tool(fail);
    let session = session(builder.guardrail(masking(Subject::Result))).await;
    let (events, _) = watch(session.turn("go")).await;

    let results = results(&session).await;
    assert_eq!(results[0].parts.text(), r#"{"note":"Number:\n[number]"}"#);
    assert_eq!(results[0].details.as_deref(), Some(&json!({"[number]": ["[number]", 7]})));
    assert_eq!(results[1].parts.text(), "Error: [number]");
    assert!(bodies(&events).any(|body| matches!(body, EventBody::ToolProgress(it) if it.text == "Found [number]")));
    assert!(!format!("{events:?}").contains(NUMBER));
}

#[tokio::test]
async fn cut_leaves_no_half_of_a_number() {
    let builder = scripted([call("pay"), Step::text("ok")]).0.tool(paying(&Runs::default()));
    let builder = builder.configure("tools", json!({"max_result_bytes": 11}));
    let session = session(builder.guardrail(masking(Subject::Result))).await;
    session.turn("go").await.unwrap();
    assert!(results(&session).await[0].parts.text().starts_with("Paid [numbe\n[cut"));
}

#[tokio::test(start_paused = true)]
async fn withheld_result_says_that_the_effect_happened_and_its_repeat_needs_approval() {
    for guardrail in broken(Subject::Result).into_iter().chain([blocking(Subject::Result)]) {
        let runs = Runs::default();
        let steps = [Step::call("pay", json!({"to": "a"})), Step::call("pay", json!({"to": "b"}))];
        let builder = scripted(steps.clone().into_iter().chain(steps)).0;
        let session = session(builder.tool(paying(&runs)).guardrail(guardrail)).await;
        let outcome = session.turn("go").await.unwrap();

        let first = results(&session).await.remove(0);
        assert!(first.withheld && first.status == ToolStatus::Ok);
        assert!(first.parts.text().starts_with("The call ran and succeeded."), "{first:?}");
        assert_eq!(runs.all().len(), 2, "a call with other arguments is no repeat");
        assert_eq!(outcome.approvals[0].repeats, [first.call]);
        assert!(!journal(&session).await.contains(NUMBER));
    }
}

#[tokio::test(start_paused = true)]
async fn turn_that_is_cancelled_while_a_guardrail_hangs_records_that_the_call_succeeded() {
    let runs = Runs::default();
    let [_, _, hanging] = broken(Subject::Result);
    let session = session(scripted([call("pay")]).0.tool(paying(&runs)).guardrail(hanging)).await;
    let turn = session.turn("go").spawn();
    runs.wait_for(1).await;
    session.cancel().await.unwrap();
    assert_eq!(turn.outcome().await.unwrap().status, TurnStatus::Cancelled);
    assert_eq!(statuses(&session).await, [ToolStatus::Ok]);
    assert!(!journal(&session).await.contains(NUMBER));
}

#[tokio::test]
async fn unknown_call_stays_unknown_and_its_evidence_keeps_its_verdict() {
    let pay = || Tool::new("pay", "Pay", |_: Value, _| async { Err::<String, _>(ToolError::unknown(NUMBER)) });
    let reconciled = pay().reconcile(|_: Value, _| async { Ok(Some(Settlement::happened(NUMBER))) });
    for (tool, unknown) in [(pay(), 1), (reconciled, 0)] {
        let builder = scripted([call("pay"), Step::text("ok")]).0.tool(tool);
        let session = session(builder.guardrail(blocking(Subject::Result))).await;
        assert_eq!(session.turn("go").await.unwrap().unknown.len(), unknown);
        assert_eq!(statuses(&session).await, [ToolStatus::Unknown]);
        assert_eq!(transcript(&session).await.concat().contains("it did happen"), unknown == 0);
        assert!(!journal(&session).await.contains(NUMBER));
    }
}

#[tokio::test]
async fn late_result_of_a_pending_call_is_masked() {
    let wait = Tool::durable("wait", "Wait", |_: Value, mut flow: Flow| async move {
        flow.signal::<bool>("go").await?;
        Ok(format!("Paid {NUMBER}"))
    });
    let builder = scripted([call("wait"), Step::text("soon"), Step::text("done")]).0.tool(wait);
    let agent = builder.guardrail(masking(Subject::Result)).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    session.turn("go").await.unwrap();
    session.turn("any news?").await.unwrap();
    session.signal("go", true).await.unwrap();
    agent.await_idle().await;
    assert!(journal(&session).await.contains("tool.finished"));
    assert!(transcript(&session).await.concat().contains("Paid [number]"));
    assert!(!journal(&session).await.contains(NUMBER));
}

#[tokio::test]
async fn clients_result_is_checked_as_a_result_before_it_is_stored() {
    for (guardrail, expected) in [(masking(Subject::Result), "ok"), (blocking(Subject::Result), "turn.refused")] {
        let session = session(scripted([call("scan"), Step::text("ok")]).0.guardrail(guardrail)).await;
        let scan = ClientTool::new("scan", "Scan", json!({"type": "object"}));
        let outcome = session.turn("go").client_tool(scan).await.unwrap();
        assert_eq!(code(session.answer(&outcome.waits[0].wait, json!({"id": NUMBER})).await), expected);
        assert_eq!(session.waits().await.unwrap().is_empty(), expected == "ok");
        assert!(!journal(&session).await.contains(NUMBER));
    }
}
