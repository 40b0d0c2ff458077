//! The shape of a turn.

use keelwork::{Tool, ToolContext, ToolError, TurnStatus, model::ModelErrorKind, telemetry::traceparent};
use keelwork_conformance::{ScriptedModel, Step};
use opentelemetry_proto::tonic::trace::v1::{span::SpanKind, status::StatusCode};
use serde_json::{Value, json};
use tracing::{Instrument, info_span};

use crate::received::object;
use crate::rig::{Rig, agent, billed, session};

#[tokio::test(flavor = "multi_thread")]
async fn turn_is_one_subtree_under_the_callers_span() {
    let rig = Rig::new();
    let query = |_: Value, _: ToolContext| async { Ok::<_, ToolError>(info_span!("select").in_scope(|| "3 rows")) };
    let steps = [billed(Step::call("look", json!({})).and_call("query", json!({}))), billed(Step::text("Done"))];
    let session = session(agent(steps).name("support").tool(Tool::new("query", "Queries", query))).await;
    session.turn("Hello").into_future().instrument(info_span!("request")).await.unwrap();

    let received = rig.received().await;
    let expected = [
        "request",
        "  invoke_agent support",
        "    step",
        "      memory",
        "      chat model",
        "      execute_tool look",
        "      execute_tool query",
        "        select",
        "    step",
        "      memory",
        "      chat model",
    ];
    assert_eq!(received.tree(), expected);
    assert_eq!(received.resource["service.name"], "keelwork");
    assert_eq!(received.each("step", "keelwork.step"), json!([1, 2]));
    assert!(received.spans.iter().all(|span| span.status.as_ref().unwrap().code() == StatusCode::Unset));

    let [turn, chat, tool] = ["invoke_agent", "chat", "execute_tool"].map(|name| received.named(name)[0]);
    assert_eq!([turn.kind(), chat.kind(), tool.kind()], [SpanKind::Internal, SpanKind::Client, SpanKind::Internal]);
    let expected = json!({
        "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support", "gen_ai.conversation.id": "ticket-42",
        "gen_ai.request.model": "model", "keelwork.turn.number": 1,
        "keelwork.turn.origin": "user", "keelwork.turn.outcome": "completed", "keelwork.turn.replayed": false,
    });
    assert_eq!(object(&turn.attributes), expected);
    let expected = json!({
        "gen_ai.operation.name": "chat", "gen_ai.conversation.id": "ticket-42", "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "model", "gen_ai.response.model": "model", "gen_ai.response.finish_reasons": ["tool_call"],
        "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10, "gen_ai.usage.reasoning.output_tokens": 0,
        "gen_ai.usage.cache_read.input_tokens": 0, "gen_ai.usage.cache_write.input_tokens": 0,
        "keelwork.attempt": 1, "keelwork.cost_usd": 0.25,
    });
    assert_eq!(object(&chat.attributes), expected);
    let expected = json!({
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look", "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call_1_1", "keelwork.tool.effect": "read_only", "keelwork.tool.declined": false,
        "keelwork.tool.status": "ok", "gen_ai.conversation.id": "ticket-42",
    });
    assert_eq!(object(&tool.attributes), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_turns_keep_their_own_traces() {
    let rig = Rig::new();
    let model = ScriptedModel::by_history([Step::call("look", json!({})), Step::text("Done")]);
    let agent = crate::rig::with_tools(keelwork::standard().plugin(model)).build().await.unwrap();
    let mut turns = Vec::new();
    for id in 0..8 {
        turns.push(agent.session("owner", format!("s{id}")).await.unwrap().turn("Hello").spawn());
    }
    for turn in turns {
        turn.outcome().await.unwrap();
    }
    let one = [
        "invoke_agent",
        "  step",
        "    memory",
        "    chat model",
        "    execute_tool look",
        "  step",
        "    memory",
        "    chat model",
    ];
    assert_eq!(rig.received().await.tree(), one.repeat(8));
}

#[tokio::test(flavor = "multi_thread")]
async fn traceparent_takes_the_place_of_the_callers_span_unless_it_is_invalid() {
    let rig = Rig::new();
    let session =
        session(agent([Step::call("pay", json!({})), Step::text("Paid"), Step::text("A"), Step::text("B")])).await;
    let header = |trace: &str| format!("00-{}-{}-01", trace.repeat(16), "cd".repeat(8));
    let work = async {
        let asked = session.turn("Pay").traceparent(header("ab")).await.unwrap();
        session.approve(&asked.approvals[0].approval).traceparent(header("12")).await.unwrap();
        session.turn("Zeros").traceparent(header("00")).await.unwrap();
        session.turn("Short").traceparent(header("a")).await.unwrap();
    };
    work.instrument(info_span!("request")).await;

    let received = rig.received().await;
    let caller = received.named("request")[0];
    let parents = received.named("invoke_agent").into_iter().map(|it| (it.trace_id.clone(), it.parent_span_id.clone()));
    let own = (caller.trace_id.clone(), caller.span_id.clone());
    let expected = [(vec![0xab; 16], vec![0xcd; 8]), (vec![0x12; 16], vec![0xcd; 8]), own.clone(), own];
    assert_eq!(parents.collect::<Vec<_>>(), expected);
    assert_eq!(received.named("execute_tool pay")[0].trace_id, [0x12; 16]);
}

#[tokio::test(flavor = "multi_thread")]
async fn trace_that_is_not_sampled_is_still_measured() {
    let rig = Rig::new();
    let header = format!("00-{}-{}-00", "ab".repeat(16), "cd".repeat(8));
    session(agent([billed(Step::text("Hi"))])).await.turn("Hello").traceparent(header).await.unwrap();
    let received = rig.received().await;
    assert!(received.spans.is_empty());
    assert_eq!(received.total("keelwork.tokens"), 110.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn failures_are_marked_with_their_codes() {
    let rig = Rig::new();
    let calls = Step::call("wipe", json!({})).and_call("made_up", json!({})).and_call("send", json!({}));
    let session = session(agent([calls, Step::fail(ModelErrorKind::Quota.error("no credit"))])).await;
    session.turn("Hello").await.unwrap_err();

    let received = rig.received().await;
    assert_eq!(received.each("execute_tool", "gen_ai.tool.name"), json!(["wipe", "_OTHER", "send"]));
    assert_eq!(
        received.each("execute_tool", "error.type"),
        json!(["tool.refused", "tool.invalid_call", "tool.unknown"])
    );
    assert_eq!(received.each("chat", "error.type"), json!([null, "model.quota"]));
    assert_eq!(received.each("invoke_agent", "error.type"), json!(["model.quota"]));
    for span in &received.spans {
        let has_failed = span.status.as_ref().unwrap().code() == StatusCode::Error;
        assert_eq!(has_failed, object(&span.attributes)["error.type"].is_string(), "{}", span.name);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelled_attempt_is_closed_and_says_so() {
    let (rig, model) = (Rig::new(), ScriptedModel::new([Step::hang()]));
    let turn = session(keelwork::standard().plugin(model.clone())).await.turn("Hello").spawn();
    model.wait_for_requests(1).await;
    turn.cancel();
    assert_eq!(turn.outcome().await.unwrap().status, TurnStatus::Cancelled);
    let received = rig.received().await;
    assert_eq!(received.each("chat", "error.type"), json!(["cancelled"]));
    assert_eq!(received.each("invoke_agent", "keelwork.turn.outcome"), json!(["cancelled"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn look_for_due_work_has_a_span_only_if_it_finds_some() {
    use keelwork::sessions::{Begin, Start};
    use keelwork::turn::TurnRunner;

    let rig = Rig::new();
    let agent = agent([Step::text("Hi")]).build().await.unwrap();
    let session = agent.session("owner", "inbox").await.unwrap();
    session.deliver("first", "Hello").await.unwrap();
    agent.await_idle().await;
    assert_eq!(agent.run(Begin::new(session.key().clone(), Start::Due)).await.unwrap(), None);
    assert_eq!(rig.received().await.each("invoke_agent", "keelwork.turn.origin"), json!(["inbox"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn tool_can_pass_its_trace_on() {
    let rig = Rig::new();
    let fetch = |_: Value, _: ToolContext| async { Ok::<_, ToolError>(traceparent().unwrap_or_default()) };
    let model = ScriptedModel::new([Step::call("fetch", json!({})), Step::text("Done")]);
    let agent = keelwork::standard().plugin(model.clone()).tool(Tool::new("fetch", "Fetches", fetch));
    session(agent).await.turn("Hello").await.unwrap();

    let received = rig.received().await;
    let call = received.named("execute_tool")[0];
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat();
    let header = format!("00-{}-{}-01", hex(&call.trace_id), hex(&call.span_id));
    assert_eq!(model.requests()[1].messages.last().unwrap().parts().text(), header);
    assert_eq!(traceparent(), None);
}

#[tokio::test]
async fn hosts_spans_are_exported_as_they_are_whatever_their_names() {
    let (rig, header) = (Rig::new(), format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)));
    let request = info_span!("request", traceparent = header);
    info_span!("task").follows_from(&request);
    drop(request);
    drop(info_span!("chat", gen_ai.request.model = "theirs"));

    let received = rig.received().await;
    assert_eq!(received.tree(), ["request", "task", "chat"]);
    assert_eq!(received.each("request", "traceparent"), json!([header]));
    assert_eq!(received.named("task")[0].links.len(), 1);
}
