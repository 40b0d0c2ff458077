//! Typed output.

use std::net::Ipv4Addr;

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, code, kinds, scripted, session, transcript};
use keelwork_core::hook::Checked;
use keelwork_core::model::ToolChoice;
use serde_json::json;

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
        |request: keelwork_core::model::ModelRequest| (request.output_schema.is_some(), request.settings.tool_choice);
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

#[tokio::test]
async fn draft_in_reasoning_is_never_the_output() {
    for text in [
        "<think>First:\n```json\n{\"cents\": 7}\n```\nNo, with tax.</think>\n{\"cents\": 12}",
        "<thinking>```{\"cents\": 7}```</thinking>Here:\n```json\n{\"cents\": 12}\n```",
        "The template opened the tag.\n```json\n{\"cents\": 7}\n```\n</think>\n\n{\"cents\": 12}",
        "```json\n{\"cents\": 12}\n```\nSo it is {\"cents\": 12}, by [the receipt].",
        "[THINK]{\"cents\": 7}[/THINK]{\"cents\": 12}",
        "{\"cents\": 12}\n<think>Or:\n```json\n{\"cents\": 7}\n```</think>",
    ] {
        let outcome = session(scripted([Step::text(text)]).0).await.turn("go").output_as::<Receipt>().await.unwrap();
        assert_eq!(outcome.reply, r#"{"cents": 12}"#, "{text}");
    }
    for text in [
        "<think>```json\n{\"cents\": 7}\n```</think>I cannot tell.",
        "<think>```json\n{\"cents\": 7}\n```",
        "```json\n{\"cents\": 7}\n```\nWait, with tax it is {\"cents\": 12}.",
        "```json\n{\"cents\": 7}\n```\nNo, with tax.</think>It is twelve.",
        "Well. <think>```json\n{\"cents\": 7}\n```\nNo.</think> It is twelve.",
        "<|channel|>analysis<|message|>```json\n{\"cents\": 7}\n```<|end|><|channel|>final<|message|>Twelve.",
    ] {
        let session = session(scripted([Step::text(text), Step::text(r#"{"cents": 12}"#)]).0).await;
        assert_eq!(session.turn("go").output::<Receipt>().await.unwrap(), Receipt { cents: 12 }, "{text}");
    }
}

#[tokio::test]
async fn output_may_quote_tags_and_calls() {
    let quoted = ["<think>a</think>{", "<tool_call>{}"];
    let builder = scripted([Step::text(json!(quoted).to_string())]).0.tool(Runs::default().tool("pay"));
    assert_eq!(session(builder).await.turn("go").output::<Vec<String>>().await.unwrap(), quoted);
}

#[tokio::test]
async fn output_that_breaks_its_format_is_corrected() {
    let session = session(scripted([r#""next Tuesday""#, r#""2027-01-05""#].map(Step::text)).0).await;
    let outcome = session.turn("When?").output_schema(json!({"type": "string", "format": "date"})).await.unwrap();
    assert_eq!(outcome.reply, r#""2027-01-05""#);
}

#[tokio::test]
async fn near_miss_is_repaired_with_no_further_request_and_a_repeat_gives_the_same() {
    let session = session(scripted([Step::text(r#"{"cents": "5"}"#)]).0).await;
    for _ in 0..2 {
        assert_eq!(session.turn("go").key("k").output::<Receipt>().await.unwrap(), Receipt { cents: 5 });
    }
}

/// Its schema says only that it is a string.
#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Host(#[schemars(with = "String")] Ipv4Addr);

#[tokio::test]
async fn output_that_fits_the_schema_and_not_the_type_is_corrected() {
    let (builder, model) = scripted([r#""home""#, r#""127.0.0.1""#, r#""a""#, r#""b""#, r#""c""#].map(Step::text));
    let session = session(builder).await;
    assert_eq!(session.turn("go").output::<Host>().await.unwrap(), Host(Ipv4Addr::LOCALHOST));
    assert!(transcript(&session).await[3].contains("invalid IPv4 address"));
    assert_eq!(code(session.turn("again").output_as::<Host>().await), "output.invalid");
    assert_eq!(model.requests().len(), 5);
}

fn is_round(receipt: &Receipt) -> Result<(), String> {
    if receipt.cents.is_multiple_of(10) { Ok(()) } else { Err(format!("{} is not round", receipt.cents)) }
}

fn cents(cents: u64) -> Step {
    Step::text(json!({"cents": cents}).to_string())
}

#[tokio::test]
async fn callers_check_shares_the_retries_and_leaves_the_tools_on() {
    let (builder, model) = scripted([cents(7), call("pay"), cents(10), cents(0), cents(7), cents(8)]);
    let session = session(builder.tool(Runs::default().tool("pay"))).await;
    assert_eq!(session.turn("go").check_output(is_round).output::<Receipt>().await.unwrap(), Receipt { cents: 10 });
    assert!(transcript(&session).await[3].contains("7 is not round"));
    assert_eq!(model.requests()[1].settings.tool_choice, None);

    let error = session.turn("again").check_output(is_round).await.unwrap_err();
    assert!(error.code() == "output.invalid" && error.message().contains("8 is not round"), "{error}");
}

#[tokio::test]
async fn checks_hold_after_an_approval() {
    let builder = scripted([call("pay"), cents(7), cents(500), cents(20)]).0.output_check(|asked| async move {
        Ok(if asked.output["cents"] == 500 { Checked::Reject("too much".into()) } else { Checked::Accept })
    });
    let session = session(builder.tool(Runs::default().tool("pay").needs_approval())).await;
    let suspended = session.turn("go").check_output(is_round).await.unwrap();
    let outcome = session.approve(&suspended.approvals[0].approval).check_output(is_round).await.unwrap();
    assert_eq!(outcome.output::<Receipt>().unwrap(), Receipt { cents: 20 });
}
