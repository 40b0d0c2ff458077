//! The slips of weaker models, in arguments and in typed output.

use std::sync::Arc;

use keelwork_conformance::Step;
use keelwork_conformance::rig::{code, scripted, session, statuses};
use keelwork_core::event::TurnStatus;
use keelwork_core::hook::Verdict;
use keelwork_core::message::ToolStatus;
use keelwork_core::tool::{Tool, ToolError};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Payment {
    cents: u32,
    to: Vec<String>,
    #[serde(default)]
    urgent: bool,
}

fn sloppy() -> Value {
    json!({"cents": "500", "to": r#"["bob"]"#, "urgent": null, "description": "Pay Bob"})
}

fn meant() -> Value {
    json!({"cents": 500, "to": ["bob"]})
}

#[tokio::test]
async fn policy_rule_approval_and_tool_all_see_the_repaired_arguments() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let [by_policy, by_rule, by_tool] = [seen.clone(), seen.clone(), seen.clone()];
    let pay = Tool::new("pay", "Pay", move |payment: Payment, _| {
        by_tool.lock().push(json!({"cents": payment.cents, "to": payment.to}));
        async { Ok("paid") }
    });
    let pay = pay.needs_approval_if(move |arguments: Value| {
        by_rule.lock().push(arguments);
        Some("it is money".into())
    });
    let builder = scripted([Step::call("pay", sloppy()), Step::text("done")]).0.tool(pay).policy(move |call| {
        by_policy.lock().push(Value::clone(&call.arguments));
        async { Ok(Verdict::Allow) }
    });
    let session = session(builder).await;
    let asked = session.turn("go").await.unwrap().approvals.remove(0);
    assert_eq!(*asked.arguments, meant());
    session.approve(&asked.approval).await.unwrap();
    assert_eq!(statuses(&session).await, [ToolStatus::Ok]);
    let seen = seen.lock();
    assert!(seen.len() >= 3 && seen.iter().all(|arguments| *arguments == meant()), "{seen:?}");
}

#[tokio::test]
async fn repeat_of_an_unknown_call_is_noticed_however_it_is_spelt() {
    for (first, second) in [(sloppy(), meant()), (meant(), sloppy())] {
        let pay = Tool::new("pay", "Pay", |_: Payment, _| async { Err::<(), ToolError>("timed out".into()) });
        let pay = pay.same_effect(|payment: Payment| format!("{} {:?}", payment.cents, payment.to));
        let builder = scripted([Step::call("pay", first), Step::call("pay", second)]).0.tool(pay);
        let outcome = session(builder).await.turn("go").await.unwrap();
        assert_eq!((outcome.status, outcome.approvals[0].repeats.len()), (TurnStatus::Suspended, 1));
    }
}

#[tokio::test]
async fn hosts_own_call_is_not_repaired() {
    let pay = Tool::new("pay", "Pay", |_: Payment, _| async { Ok("paid") });
    let session = session(scripted([]).0.tool(pay)).await;
    assert!(session.call("pay", sloppy()).await.unwrap().result.unwrap().invalid);
}

#[tokio::test]
async fn typed_output_is_repaired_with_no_further_request() {
    let (builder, model) = scripted([Step::text(sloppy().to_string())]);
    let session = session(builder).await;
    let outcome = session.turn("go").key("k").output_as::<Payment>().await.unwrap();
    assert_eq!(outcome.output::<Value>().unwrap(), meant());
    assert_eq!(session.follow(outcome.turn).await.unwrap().output::<Value>().unwrap(), meant());
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn typed_output_must_have_its_format() {
    let schema = json!({"type": "object", "properties": {"day": {"type": "string", "format": "date"}}});
    let session = session(scripted(vec![Step::text(r#"{"day": "next Tuesday"}"#); 3]).0).await;
    assert_eq!(code(session.turn("When?").output_schema(schema).await), "output.invalid");
}
