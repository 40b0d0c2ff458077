//! Windows, summaries, limits and overflow.

use std::sync::atomic::{AtomicUsize, Ordering};

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::TurnStatus;
use keelwork_core::message::{Image, Opaque, Part, Text, fence};
use keelwork_core::model::{ModelErrorKind, ModelProfile, ModelRequest};
use keelwork_core::sessions::RecordEvent;
use keelwork_core::tool::{Tool, ToolOutput};
use keelwork_core::{Usage, event::Custom};
use keelwork_sdk::{AgentBuilder, Session};
use keelwork_support::guardrail::{block, mask};
use serde_json::{Value, json};

use crate::rig::*;

fn within(model: &ScriptedModel, budget: u64) -> AgentBuilder {
    agent(model.clone()).configure("memory", json!({ "budget_tokens": budget }))
}

async fn chat(session: &Session, turns: usize, bytes: usize) {
    for turn in 0..turns {
        session.turn(format!("Topic {turn}. {}", prose(bytes))).await.unwrap();
    }
}

fn noting() -> ScriptedModel {
    ScriptedModel::from_fn(|request| Step::text(if is_fast(request) { "They spoke of topics." } else { "Noted." }))
}

#[tokio::test]
async fn one_turn_of_45_large_results_stays_within_16_000_tokens() {
    // Results that are shown whole, and results that are not.
    for bytes in [11_000, 200_000] {
        let model = ScriptedModel::new((0..45).map(|_| call("look")).chain([Step::text("Done")]));
        let (_agent, session) = open(within(&model, 16_000).tool(look(bytes))).await;
        assert_eq!(session.turn("Read them all").await.unwrap().reply, "Done");
        let requests = model.requests();
        println!("results of {bytes} bytes: at most {:?} tokens", requests.iter().map(tokens).max());
        assert!(requests.iter().all(|request| tokens(request) <= 12_000 && wire(request).contains("Read them all")));
        assert!(wire(&requests[45]).contains("[Left out: "));
        assert!(last_text(&requests[45]).contains("plain words"));
    }
}

#[tokio::test]
async fn old_turns_become_a_line_each() {
    let model = noting();
    let (_agent, session) = open(within(&model, 4000)).await;
    chat(&session, 7, 2000).await;
    let last = model.requests().pop().unwrap();
    let header = last.messages[0].parts().text();
    assert!(header.contains("id 0: user \"Topic 0. some") && header.contains("reply \"Noted.\""), "{header}");
    assert!(last.tools.is_empty(), "an agent with no tools is given none");
}

#[tokio::test]
async fn the_budget_is_the_models_window_less_the_prompt_and_the_reply() {
    let (model, mut profile) = (noting(), ModelProfile::default());
    profile.context_window = Some(4096);
    let (_agent, session) = open(agent(Known(model.clone(), profile)).system(prose(6000))).await;
    chat(&session, 30, 500).await;
    let most = model.requests().iter().map(tokens).max().unwrap();
    assert!((2800..=3200).contains(&most), "{most}");
}

#[tokio::test]
async fn reported_usage_corrects_the_estimate() {
    let dense = |request: &_| tokens(request) * 5 / 2;
    let model = ScriptedModel::from_fn(move |request| Step::text("Noted.").usage(Usage::new(dense(request), 2)));
    let (_agent, session) = open(within(&model, 16_000)).await;
    chat(&session, 60, 1000).await;
    let most = model.requests().iter().map(dense).max().unwrap();
    assert!((10_000..=12_400).contains(&most), "{most}");
}

#[tokio::test]
async fn a_summary_folds_the_last_summary_and_is_counted_apart() {
    let model = ScriptedModel::from_fn(|request| match is_fast(request) {
        true => Step::text("They spoke of topics.").usage(Usage::new(7, 3)),
        false => Step::text("Noted.").usage(Usage::new(1, 1)),
    });
    let (_agent, session) = open(within(&model, 8000).configure("memory", json!({ "strategy": "summary" }))).await;
    let mut summarised = Vec::new();
    for turn in 0..30 {
        let outcome = session.turn(format!("Topic {turn}. {}", prose(2000))).await.unwrap();
        summarised.extend((outcome.spend.summaries.count > 0).then_some(outcome));
    }
    let (fast, main): (Vec<_>, Vec<_>) = model.requests().into_iter().partition(is_fast);
    assert_eq!(summarised.len(), fast.len());
    assert_eq!((summarised[0].spend.summaries.usage, summarised[0].usage), (Usage::new(7, 3), Some(Usage::new(8, 4))));
    assert!(last_text(&fast[0]).contains("Topic 0.") && last_text(&fast[1]).contains("They spoke of topics."));
    assert!(main[29].messages[0].parts().text().contains(&fence("They spoke of topics.")));
    assert!(main.iter().all(|request| tokens(request) <= 4900), "it starts at 80%");
}

#[tokio::test]
async fn the_window_takes_over_from_a_summary_that_fails() {
    let model = ScriptedModel::from_fn(|request| match is_fast(request) {
        true => Step::fail(ModelErrorKind::Overloaded.error("busy")),
        false => Step::text("Noted."),
    });
    let (agent, session) = open(within(&model, 4000).configure("memory", json!({ "strategy": "summary" }))).await;
    chat(&session, 6, 2000).await;
    assert!(wire(&model.requests().pop().unwrap()).contains("id 0: user"));
    assert_eq!(count(&agent, &session, "model.charged").await, 1);
}

#[tokio::test]
async fn a_summary_passes_the_guardrails_for_replies() {
    for (guardrail, expected) in
        [(mask("Bluebird", "it"), "They spoke of it."), (block("Bluebird", "no"), "id 0: user")]
    {
        let model = ScriptedModel::from_fn(|request| match is_fast(request) {
            true => Step::text("They spoke of Bluebird."),
            false => Step::text("Noted."),
        });
        let builder = within(&model, 4000).configure("memory", json!({ "strategy": "summary" }));
        let (agent, session) = open(builder.guardrail(guardrail.unwrap())).await;
        chat(&session, 6, 2000).await;
        assert!(wire(&model.requests().pop().unwrap()).contains(expected), "{expected}");
        assert!(!json!(events(&agent, &session).await).to_string().contains("Bluebird"));
    }
}

#[tokio::test]
async fn a_providers_overflow_is_retried_with_less() {
    let model = ScriptedModel::from_fn(|request| match tokens(request) > 4096 {
        true => Step::fail(ModelErrorKind::ContextOverflow.error("too long")),
        false if ends_with_a_result(request) => Step::text("Seen."),
        false => call("look"),
    });
    let (_agent, session) = open(agent(model.clone()).tool(look(20_000))).await;
    for _ in 0..10 {
        let outcome = session.turn("Look").await.unwrap();
        assert_eq!((&*outcome.reply, outcome.spend.failed.count), ("Seen.", 1));
    }
}

#[tokio::test]
async fn a_second_overflow_fails_the_turn_and_the_session_goes_on() {
    let overflow = || Step::fail(ModelErrorKind::ContextOverflow.error("too long"));
    let model = ScriptedModel::new([overflow(), Step::text("One"), overflow(), overflow(), Step::text("Two")]);
    let (_agent, session) = open(agent(model.clone())).await;
    assert_eq!(session.turn("Nothing to drop").await.unwrap_err().message(), "too long");
    session.turn(prose(2000)).await.unwrap();
    assert_eq!(session.turn("Again").await.unwrap_err().code(), "model.context_overflow");
    assert_eq!(session.turn("And again").await.unwrap().reply, "Two");
    assert!(tokens(&model.requests()[3]) < tokens(&model.requests()[2]) / 2);
}

#[tokio::test]
async fn a_message_that_is_too_large_is_refused_before_it_is_stored() {
    let (agent, session) = open(within(&noting(), 4096)).await;
    let error = session.turn("word ".repeat(4000)).await.unwrap_err();
    assert_eq!(error.code(), "turn.refused");
    assert!(error.message().contains("about 5008 tokens and the limit is 2304"), "{error}");
    assert_eq!(events(&agent, &session).await, []);
    assert_eq!(session.turn("word ".repeat(1800)).await.unwrap().status, TurnStatus::Completed);
}

#[tokio::test]
async fn pins_that_outgrow_the_budget_give_way_oldest_first() {
    let model = ScriptedModel::from_fn(|it| if ends_with_a_result(it) { Step::text("Noted.") } else { call("rule") });
    let made = AtomicUsize::new(0);
    let rule = Tool::new("rule", "Get a rule", move |_: Value, _| {
        let text = format!("Rule {}: {}", made.fetch_add(1, Ordering::Relaxed), prose(2000));
        async move { Ok(ToolOutput::new(text).pinned()) }
    });
    let (_agent, session) = open(within(&model, 8000).tool(rule)).await;
    chat(&session, 30, 100).await;
    let last = wire(&model.requests().pop().unwrap());
    assert!(!last.contains("Rule 0:") && (26..30).all(|rule| last.contains(&format!("Rule {rule}:"))));
}

#[tokio::test]
async fn a_record_that_makes_no_sense_is_passed_over() {
    let model = noting();
    let (agent, session) = open(within(&model, 4000)).await;
    let wild = json!({
        "messages": 900, "cut": 800, "kept": [], "pointers": 0, "ledger": [], "bare": false,
        "gauge": { "estimated": 0, "reported": 0 },
    });
    for data in [wild, json!({ "cut": "here" })] {
        let record = RecordEvent::new(session.key().clone(), Custom::new("memory.compacted", &data).unwrap());
        agent.steps().sessions().record(record).await.unwrap();
    }
    chat(&session, 2, 100).await;
    assert_eq!(model.requests()[1].messages.len(), 3);
}

#[tokio::test]
async fn reasoning_that_goes_back_to_the_provider_takes_room() {
    for (opaque, compactions) in [(None, 0), (Some(Opaque::new("lab", json!("signature"))), 1)] {
        let (mut text, mut usage) = (Text::new("Noted."), Usage::new(0, 2002));
        (text.opaque, usage.reasoning) = (opaque, 2000);
        let model = ScriptedModel::from_fn(move |_| Step::parts([Part::Text(text.clone())]).usage(usage));
        let (agent, session) = open(within(&model, 8000)).await;
        chat(&session, 4, 100).await;
        assert_eq!(count(&agent, &session, "memory.compacted").await, compactions);
    }
}

#[tokio::test]
async fn a_fork_of_a_compacted_session_builds_the_same_request() {
    for strategy in ["window", "summary"] {
        let model = noting();
        let (_agent, session) = open(within(&model, 4000).configure("memory", json!({ "strategy": strategy }))).await;
        chat(&session, 7, 2000).await;
        let mut sent = Vec::new();
        for session in [session.fork("copy").await.unwrap(), session] {
            session.turn("And now?").await.unwrap();
            sent.push(wire(&model.requests().pop().unwrap()));
        }
        assert!(sent[0].contains("are left out"));
        assert_eq!(sent[0], sent[1]);
    }
}

#[tokio::test]
async fn old_images_are_left_out_and_the_newest_is_sent() {
    // The header of a GIF of 2048 by 2048 pixels, which counts as 1,600 tokens.
    let image = Image::new([b"GIF89a".as_slice(), &[0, 8, 0, 8], &[0; 8]].concat()).unwrap();
    let output = ToolOutput::new(Part::from(image));
    let snap = Tool::new("snap", "Snap", move |_: Value, _| std::future::ready(Ok(output.clone()))).read_only();
    let model = ScriptedModel::new(
        (0..10).map(|frame| Step::call("snap", json!({ "frame": frame }))).chain([Step::text("Done")]),
    );
    let (_agent, session) = open(within(&model, 8000).tool(snap)).await;
    assert_eq!(session.turn("Watch").await.unwrap().reply, "Done");
    let images = |request: &ModelRequest| request.messages.iter().flat_map(|it| it.parts().media()).count();
    assert_eq!(model.requests().iter().map(images).max(), Some(3));
    for request in &model.requests()[1..] {
        assert!(request.messages.last().unwrap().parts().media().any(|image| image.content().is_some()));
    }
}
