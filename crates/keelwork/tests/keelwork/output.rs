//! Typed output.

use keelwork::model::ToolChoice;
use keelwork_conformance::Step;
use serde_json::json;

use crate::rig::{Runs, call, code, kinds, scripted, session, transcript};

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Receipt {
    #[schemars(range(min = 1))]
    cents: u64,
}

#[tokio::test]
async fn output_works_with_tools_and_a_mismatch_is_corrected() {
    let script =
        [call("pay"), Step::text("Paid!"), Step::text(r#"{"cents": 0}"#), Step::text("```json\n{\"cents\": 5}\n```")];
    let (builder, model) = scripted(script);
    let session = session(builder.tool(Runs::default().tool("pay"))).await;
    assert_eq!(session.turn("go").output::<Receipt>().await.unwrap(), Receipt { cents: 5 });

    let told = transcript(&session).await;
    assert!(told[1].contains(r#""cents""#) && told[5].contains("not JSON") && told[7].contains("`cents`"), "{told:?}");
    let constrained =
        |request: keelwork::model::ModelRequest| (request.output_schema.is_some(), request.settings.tool_choice);
    let (free, bound) = ((false, None), (true, Some(ToolChoice::None)));
    assert_eq!(
        model.requests().into_iter().map(constrained).collect::<Vec<_>>(),
        [free.clone(), free, bound.clone(), bound]
    );
}

#[tokio::test]
async fn third_mismatch_fails_the_turn() {
    let (builder, model) = scripted(vec![Step::text("no"); 9]);
    assert_eq!(code(session(builder).await.turn("go").output::<Receipt>().await), "output.invalid");
    assert_eq!(model.requests().len(), 3);
    assert!(model.requests()[0].output_schema.is_some(), "with no tools, the schema is imposed at once");
}

#[tokio::test]
async fn output_is_read_after_an_approval_and_need_not_be_an_object() {
    let builder = scripted([call("pay"), Step::text("[1, 2]")]).0.tool(Runs::default().tool("pay").needs_approval());
    let session = session(builder).await;
    let suspended = session.turn("go").output_as::<Vec<u8>>().await.unwrap();
    assert_eq!(code(suspended.output::<Vec<u8>>()), "output.incomplete");
    assert_eq!(session.approve(&suspended.approvals[0].approval).await.unwrap().output::<Vec<u8>>().unwrap(), [1, 2]);
}

#[tokio::test]
async fn invalid_schema_is_refused_before_the_turn_begins() {
    let session = session(scripted([]).0).await;
    for schema in [json!({"type": "text"}), json!({"$ref": "file:///schema.json"})] {
        assert_eq!(code(session.turn("go").output_schema(schema).await), "input.invalid_schema");
    }
    assert!(kinds(&session).await.is_empty());
}
