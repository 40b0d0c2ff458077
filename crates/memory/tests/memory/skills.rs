//! Skills whose tools or instructions are large.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::model::{ModelErrorKind, ModelRequest};
use keelwork_core::tool::{Skill, Tool};
use keelwork_sdk::AgentBuilder;
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

use crate::rig::*;

fn answer(request: &ModelRequest) -> Step {
    if last_text(request) == "Load" { Step::call("load_skill", json!({ "name": "big" })) } else { Step::text("Done") }
}

fn bulky(number: usize) -> Tool {
    Tool::new(format!("tool_{number:03}"), prose(600), |_: Value, _| async { Ok(()) })
}

/// An agent with the skill `big`, and with a tool of its own that is listed after `recall`.
fn skilled(model: &ScriptedModel, budget: u64, instructions: &str, tools: usize) -> AgentBuilder {
    let builder = agent(model.clone()).skill(Skill::new("big", "Big", instructions)).tool(bulky(999));
    let builder = builder.configure("memory", json!({ "budget_tokens": budget }));
    (0..tools).fold(builder, |builder, number| builder.tool(bulky(number).in_skill("big")))
}

fn offers(request: &ModelRequest, name: &str) -> bool {
    request.tools.iter().any(|tool| tool.name() == name)
}

#[tokio::test]
async fn a_skill_with_too_many_tools_leaves_the_session_usable() {
    let model = ScriptedModel::from_fn(answer);
    let (agent, session) = open(skilled(&model, 16_000, "Be exact.", 200)).await;
    session.turn("Load").await.unwrap();
    for _ in 0..20 {
        assert_eq!(session.turn(prose(2000)).await.unwrap().reply, "Done");
    }
    let requests = model.requests();
    for request in &requests[1..] {
        assert!(["load_skill", "tool_999", "tool_000"].iter().all(|name| offers(request, name)));
        let sent = (0..200).filter(|number| offers(request, &format!("tool_{number:03}"))).count();
        assert!(request.system.ends_with(&format!("lack of room: {}.]", 200 - sent)), "{}", request.system);
        assert!(tokens(request) <= 12_000 && request.system == requests[1].system);
    }
    assert!(offers(requests.last().unwrap(), "recall"));
    assert_eq!(count(&agent, &session, "memory.withheld").await, 1);
}

#[tokio::test]
async fn a_skills_tools_follow_the_budget_and_the_agents_own_must_fit() {
    let (model, log) = (ScriptedModel::from_fn(answer), MemoryLog::new());
    let reopen = |budget| open(skilled(&model, budget, "Be exact.", 200).plugin(log.clone()));
    for (budget, message, all) in [(200_000, "Load", true), (16_000, "Go on", false), (200_000, "Go on", true)] {
        reopen(budget).await.1.turn(message).await.unwrap();
        assert_eq!(offers(&model.requests().pop().unwrap(), "tool_199"), all);
    }
    assert_eq!(reopen(512).await.1.turn("Go on").await.unwrap_err().code(), "model.context_overflow");
}

#[tokio::test]
async fn a_providers_overflow_cuts_a_skills_tools() {
    let model = ScriptedModel::from_fn(|request| match tokens(request) > 20_000 {
        true => Step::fail(ModelErrorKind::ContextOverflow.error("too long")),
        false => answer(request),
    });
    let (_agent, session) = open(skilled(&model, 200_000, "Be exact.", 200)).await;
    assert_eq!(session.turn("Load").await.unwrap().spend.failed.count, 1);
    assert_eq!(session.turn("Go on").await.unwrap().spend.failed.count, 0);
}

#[tokio::test]
async fn instructions_are_whole_while_they_fit_and_can_be_loaded_again() {
    let (model, instructions) = (ScriptedModel::from_fn(answer), format!("{0}Be exact. {0}End.", prose(12_000)));
    let (_agent, session) = open(skilled(&model, 16_000, &instructions, 1)).await;
    for _ in 0..2 {
        session.turn("Load").await.unwrap();
        assert!(last_text(&model.requests().pop().unwrap()).ends_with(&instructions));
        for _ in 0..10 {
            session.turn(prose(4000)).await.unwrap();
        }
        let last = model.requests().pop().unwrap();
        assert!(!wire(&last).contains("Be exact.") && offers(&last, "tool_000"));
    }

    let (_agent, session) = open(skilled(&model, 4000, &instructions, 1)).await;
    session.turn("Load").await.unwrap();
    assert!(last_text(&model.requests().pop().unwrap()).contains("[A preview"));
}
