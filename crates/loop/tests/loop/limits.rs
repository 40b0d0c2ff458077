//! When a turn stops by itself, and what a step may cost.

use std::time::Duration;

use keelwork_conformance::rig::{
    Runs, Tapped, call, code, kinds, results, scripted, session, standard, statuses, transcript, without_model,
};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Limit, TurnStatus};
use keelwork_core::message::{Finish, Refusal, ToolStatus};
use keelwork_core::tool::Tool;
use keelwork_core::turn::Outcome;
use serde_json::{Value, json};

fn limit(outcome: Outcome) -> Option<Limit> {
    assert_eq!(outcome.status == TurnStatus::Partial, outcome.limit.is_some(), "{outcome:?}");
    outcome.limit
}

fn numbered(n: usize) -> Step {
    Step::call("act", json!({ "n": n }))
}

#[tokio::test]
async fn turn_stops_after_fifty_steps() {
    let runs = Runs::default();
    let session = session(scripted((0..60).map(numbered)).0.tool(runs.tool("act"))).await;
    assert_eq!((limit(session.turn("go").await.unwrap()), runs.all().len()), (Some(Limit::Steps), 50));
}

#[tokio::test]
async fn turn_stops_after_two_hundred_calls_and_the_model_may_sum_up() {
    for (last, reply) in [(Step::text("so far"), "so far"), (numbered(0), "")] {
        let runs = Runs::default();
        let batch =
            |from: usize| (from..from + 70).fold(Step::default(), |step, n| step.and_call("act", json!({ "n": n })));
        let session = session(scripted([batch(0), batch(70), batch(140), last]).0.tool(runs.tool("act"))).await;
        let outcome = session.turn("go").await.unwrap();
        assert_eq!((outcome.reply.clone(), limit(outcome), runs.all().len()), (reply.into(), Some(Limit::Calls), 200));
        assert_eq!(results(&session).await[200].reason, Some(Refusal::CallLimit));
    }
}

#[tokio::test]
async fn bad_calls_can_be_corrected_and_three_in_a_row_end_the_turn() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Count {
        n: u8,
    }
    let count = Tool::new("count", "Count", |args: Count, _| async move { Ok(args.n.to_string()) });
    let with = |n: Value| Step::call("count", json!({ "n": n }));
    let script = [
        call("cuont"),
        with(json!("one")),
        with(json!(1)),
        call("count"),
        with(json!(300)),
        call("x"),
        Step::text("no"),
    ];
    let session = session(scripted(script).0.tool(count)).await;
    assert_eq!(limit(session.turn("go").await.unwrap()), Some(Limit::InvalidCalls));
    let told: Vec<_> = results(&session).await.iter().map(|result| result.parts.text().into_owned()).collect();
    let expected = [
        "Error: there is no tool `cuont`. Did you mean `count`?",
        "Error: the arguments for `count` are invalid: `n`: value is not of type \"integer\"",
        "1",
        "Error: the arguments for `count` are invalid: \"n\" is a required property",
        "Error: the arguments for `count` are invalid: `n`: value is greater than the maximum of 255",
        "Error: there is no tool `x`. The tools are: count.",
    ];
    assert_eq!(told, expected);
}

#[tokio::test]
async fn identical_calls_are_nudged_at_three_and_stopped_at_five() {
    let runs = Runs::default();
    let session = session(scripted(vec![call("act"); 9]).0.tool(runs.tool("act"))).await;
    assert_eq!((limit(session.turn("go").await.unwrap()), runs.all().len()), (Some(Limit::RepeatedCalls), 5));
    let nudges: Vec<_> = transcript(&session).await.iter().map(|text| text.contains("the same call")).collect();
    assert_eq!((nudges.iter().position(|nudge| *nudge), nudges.iter().filter(|nudge| **nudge).count()), (Some(7), 1));
}

#[tokio::test]
async fn breaker_catches_a_cycle_but_not_a_check_between_new_steps() {
    let cycle = (0..20).map(|n| numbered(n % 2)).collect::<Vec<_>>();
    let progress = (1..10).flat_map(|n| [numbered(n), numbered(0)]).collect();
    for (mut script, expected) in [(cycle, Some(Limit::RepeatedCalls)), (progress, None)] {
        script.push(Step::text("done"));
        let session = session(scripted(script).0.tool(Runs::default().tool("act"))).await;
        assert_eq!(limit(session.turn("go").await.unwrap()), expected);
    }
}

#[tokio::test]
async fn reply_that_was_cut_off_is_partial() {
    let session = session(scripted([Step::text("It was").finish(Finish::Length)]).0).await;
    assert_eq!(limit(session.turn("go").await.unwrap()), Some(Limit::Output));
}

#[tokio::test(start_paused = true)]
async fn tool_times_out_after_two_minutes_unless_it_says_otherwise() {
    let slow = |name| {
        Tool::new(name, "Wait", |_: Value, _| async {
            tokio::time::sleep(Duration::from_secs(121)).await;
            Ok(())
        })
    };
    let builder = scripted([call("hasty").and_call("patient", json!({})), Step::text("done")]).0;
    let session =
        session(builder.tool(slow("hasty").read_only()).tool(slow("patient").timeout(Duration::from_secs(200)))).await;
    session.turn("go").await.unwrap();
    assert_eq!(statuses(&session).await, [ToolStatus::Error, ToolStatus::Ok]);
}

#[tokio::test]
async fn oversized_result_is_cut_and_says_so() {
    let flood = Tool::new("flood", "Flood", |_: Value, _| async { Ok("é".repeat(10 << 20)) });
    let reply = session(without_model().tool(flood)).await.call("flood", json!({})).await.unwrap().reply;
    assert!(reply.ends_with("é\n[cut: 1048576 of 20971520 bytes are shown]"));
}

#[tokio::test]
async fn input_that_could_not_be_sent_or_read_back_is_refused_and_nothing_is_stored() {
    let deep = (0..200).fold(json!(1), |inner, _| json!({ "a": inner }));
    let session = session(scripted([]).0).await;
    assert_eq!(code(session.turn(" \n").await), "input.empty");
    assert_eq!(code(session.turn("go").key("").await), "input.invalid_id");
    assert_eq!(code(session.turn("go").temperature(f64::NAN).await), "input.invalid_setting");
    assert_eq!(code(session.call("act", json!({"text": "x".repeat(17 << 20)})).await), "event.unstorable");
    assert_eq!(
        code(session.record(keelwork_core::event::Custom::new("host.deep", &deep).unwrap()).await),
        "event.unstorable"
    );
    assert!(kinds(&session).await.is_empty());
}

#[tokio::test]
async fn history_is_neither_read_again_nor_copied_from_step_to_step() {
    let store = Tapped::new();
    let model = ScriptedModel::new((0..30).flat_map(|n| [numbered(n), Step::text("done")]));
    let session = session(store.under(standard().plugin(model.clone()).tool(Runs::default().tool("act")))).await;
    for _ in 0..30 {
        session.turn("go").await.unwrap();
    }
    assert_eq!(store.records_read(), 0);
    let requests = model.requests();
    let shared =
        |(a, b): (&keelwork_core::message::Message, &keelwork_core::message::Message)| std::ptr::eq(a.memo(), b.memo());
    assert!(requests.windows(2).all(|pair| pair[0].messages.iter().zip(pair[1].messages.iter()).all(shared)));
}

#[tokio::test]
async fn sessions_of_one_turn_do_not_push_a_conversation_out_of_memory() {
    let (builder, model) = scripted([call("act")].into_iter().chain((0..50).map(|_| Step::text("done"))));
    let builder = builder.tool(Runs::default().tool("act").needs_approval());
    let store = Tapped::new();
    let agent = store.under(builder.configure("sessions", json!({ "cache_sessions": 20 }))).build().await.unwrap();
    let open = async |id: &str| agent.session("ada", id).await.unwrap();
    let turn_in = async |id: &str| open(id).await.turn("go").await.unwrap();
    assert_eq!(turn_in("waiting").await.status, TurnStatus::Suspended);
    turn_in("regular").await;
    turn_in("regular").await;
    turn_in("read").await;
    open("read").await.state().await.unwrap();
    for n in 0..40 {
        turn_in(&format!("passing-{n}")).await;
    }
    for id in ["waiting", "regular", "read", "passing-24"] {
        turn_in(id).await;
    }
    assert_eq!(store.records_read(), 0);

    turn_in("passing-23").await;
    assert!(store.records_read() > 0);
    assert_eq!(model.requests().pop().unwrap().messages.len(), 3);
}

#[tokio::test]
async fn tools_text_reaches_the_next_request_without_a_copy() {
    let text = "A line of the file. ".repeat(200);
    let (address, text) = (text.as_ptr().addr(), parking_lot::Mutex::new(text));
    let read = Tool::new("read", "Read", move |_: Value, _| std::future::ready(Ok(std::mem::take(&mut *text.lock()))));
    let (builder, model) = scripted([call("read"), Step::text("done")]);
    session(builder.tool(read).secret("a secret that is not in it")).await.turn("go").await.unwrap();
    let request = model.requests().remove(1);
    let sent = request.messages[2].parts().text();
    assert_eq!((sent.len(), sent.as_ptr().addr()), (4000, address));
}

#[tokio::test]
async fn details_that_could_not_be_read_back_are_left_out_and_the_result_stands() {
    let odd = Tool::new("odd", "Odd", |_: Value, _| async {
        Ok(keelwork_core::tool::ToolOutput::new("done").with_details(json!({"$serde_json::private::RawValue": 1})))
    });
    let session = session(without_model().tool(odd)).await;
    session.call("odd", json!({})).await.unwrap();
    let result = results(&session).await.remove(0);
    assert_eq!((result.status, result.details), (ToolStatus::Ok, None));
}
