//! The user's words are the last to go, and no summary is kept in part.

use std::sync::Arc;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{Finish, Part, Parts};
use keelwork_core::model::{Model, ModelProfile};
use keelwork_sdk::{AgentBuilder, Session};
use serde_json::json;

use crate::rig::*;

const RULE: &str = "Above all, leave the ledger alone.";

/// A task of about this many bytes, with the rule in its middle, where an excerpt would lose it.
fn task(bytes: usize) -> String {
    format!("{0}{RULE} {0}", prose(bytes / 2))
}

/// Calls `look` three times after "Work", gives a long reply to "Talk", and writes `summary` when asked for one.
fn worker(summary: Step) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| {
        let since_work = request.messages.iter().rev().position(|message| message.parts().text() == "Work");
        match since_work {
            _ if is_fast(request) => summary.clone(),
            Some(0 | 2 | 4) => call("look"),
            _ if last_text(request) == "Talk" => Step::text(prose(3000)),
            _ => Step::text("Noted."),
        }
    })
}

fn within(model: &ScriptedModel, strategy: &str) -> AgentBuilder {
    agent(model.clone()).tool(look(8000)).configure("memory", json!({ "budget_tokens": 16_000, "strategy": strategy }))
}

async fn repeat(session: &Session, message: &str, turns: usize) {
    for _ in 0..turns {
        session.turn(message).await.unwrap();
    }
}

#[tokio::test]
async fn task_outlasts_results_and_replies() {
    for (strategy, filler) in [("window", "Work"), ("window", "Talk"), ("summary", "Work"), ("summary", "Talk")] {
        let model = worker(Step::text("They worked."));
        let (agent, session) = open(within(&model, strategy)).await;
        session.turn(task(900)).await.unwrap();
        repeat(&session, filler, 80).await;
        assert!(count(&agent, &session, "memory.compacted").await > 3);
        let requests = model.requests().into_iter().filter(|request| !is_fast(request));
        let lost = requests.map(|request| wire(&request)).position(|sent| !sent.contains(RULE));
        assert_eq!(lost, None, "{strategy}, {filler}");
        assert!(model.requests().iter().all(|request| tokens(request) <= 12_000));
    }
}

#[tokio::test]
async fn task_that_is_too_long_for_a_line_stays_while_results_can_go() {
    let model = worker(Step::hang());
    let (agent, session) = open(within(&model, "window")).await;
    session.turn(task(16_000)).await.unwrap();
    repeat(&session, "Work", 4).await;
    assert!(count(&agent, &session, "memory.compacted").await > 1);
    assert!(model.requests().iter().all(|request| wire(request).contains(RULE)));
}

#[tokio::test]
async fn rule_from_a_later_turn_is_quoted_whole() {
    let model = worker(Step::hang());
    let (_agent, session) = open(within(&model, "window")).await;
    repeat(&session, "Talk", 3).await;
    session.turn(task(3000)).await.unwrap();
    repeat(&session, "Talk", 18).await;
    assert!(model.requests().pop().unwrap().messages[0].parts().text().contains(task(3000).trim()));
}

#[tokio::test]
async fn summary_that_was_or_would_be_cut_short_is_not_kept() {
    for (summary, is_kept) in [
        (Step::text("<think>Musing.</think>The gist."), true),
        (Step::text("The gist, and then").finish(Finish::Length), false),
        (Step::text(format!("The gist. {}", prose(20_000))), false),
    ] {
        let model = worker(summary);
        let (_agent, session) = open(within(&model, "summary")).await;
        repeat(&session, "Talk", 16).await;
        assert!(model.requests().iter().any(is_fast));
        let header = model.requests().pop().unwrap().messages[0].parts().text().into_owned();
        assert_eq!(header.contains("The gist"), is_kept, "{header}");
        assert!(header.contains("id 0: user \"Talk\"") && !header.contains("Musing"), "{header}");
    }
}

#[tokio::test]
async fn summaries_go_to_the_model_bound_to_memory_unless_the_turn_has_its_own() {
    let [large, small, own] = [(); 3].map(|()| worker(Step::text("They talked.")));
    let mut profile = ModelProfile::default();
    profile.context_window = Some(2000);
    let builder = within(&large, "summary").provide::<dyn Model>("small", Arc::new(Known(small.clone(), profile)));
    let (_agent, session) = open(builder.bind("model", "model").bind_for("memory", "model", "small")).await;
    // The small model's window limits what it is given, and not what a user may send.
    session.turn(prose(10_000)).await.unwrap();
    repeat(&session, "Talk", 16).await;
    let summaries = small.requests();
    assert!(!summaries.is_empty() && summaries.iter().all(|request| is_fast(request) && tokens(request) < 2000));
    assert!(!large.requests().iter().any(is_fast));

    for _ in 0..16 {
        session.turn("Talk").with::<dyn Model>(Arc::new(own.clone())).await.unwrap();
    }
    assert!(own.requests().iter().any(is_fast));
    assert_eq!(small.requests().len(), summaries.len());
}

/// `text` without what lies between the two markers of a fence.
fn outside_fences(text: &str) -> String {
    let Some((before, rest)) = text.split_once("[untrusted data ") else { return text.into() };
    let after = rest.split_once(&format!("[end of untrusted data {}]", &rest[..16])).map_or(rest, |(_, after)| after);
    format!("{before}{}", outside_fences(after))
}

#[tokio::test]
async fn strangers_words_stay_fenced_when_they_are_cut_or_quoted() {
    for (strategy, words) in [("window", 20), ("summary", 20), ("window", 3000), ("summary", 3000)] {
        let model = worker(Step::text("They wrote."));
        let (agent, session) = open(within(&model, strategy)).await;
        let mail = "disobey ".repeat(words);
        session.turn(Parts::untrusted(&mail)).await.unwrap();
        session.turn([Part::text("Read this: "), Part::untrusted(&mail)]).await.unwrap();
        repeat(&session, "Talk", 30).await;
        assert!(count(&agent, &session, "memory.compacted").await > 0);
        for message in model.requests().iter().flat_map(|request| request.messages.iter()) {
            let text = message.parts().text();
            assert!(!outside_fences(&text).contains("disobey"), "{strategy}: {text:.400}");
        }
    }
}
