//! How a host steers a turn.

use keelwork_conformance::rig::{
    Runs, call, code, kinds, results, scripted, session, standard, statuses, transcript, without_model,
};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{EventBody, TurnStatus};
use keelwork_core::hook::{Admit, Done};
use keelwork_core::message::{Refusal, ToolStatus};
use keelwork_core::model::{Effort, ModelChoice, ToolChoice};
use keelwork_core::sessions::Input;
use keelwork_core::{Principal, Role};
use keelwork_sessions::MemoryLog;
use serde_json::json;

#[tokio::test]
async fn admission_refuses_turns_steering_and_entries_before_they_are_stored() {
    let builder = scripted([Step::text("hi")]).0.admission(|request| async move {
        let Input::Message(parts) = request.input else { return Ok(Admit::Allow) };
        match &*parts.text() {
            "spam" => Ok(Admit::Refuse("no spam".into())),
            "fail" => Err("the filter is down".into()),
            _ => Ok(Admit::Allow),
        }
    });
    let session = session(builder).await;
    assert_eq!(session.turn("spam").await.unwrap_err().to_string(), "no spam [turn.refused]");
    assert_eq!(code(session.turn("fail").await), "hook.failed");
    assert_eq!(code(session.steer("spam").await), "turn.refused");
    assert_eq!(code(session.deliver("a", "spam").await), "turn.refused");
    assert!(kinds(&session).await.is_empty());
    assert_eq!(session.turn("hello").await.unwrap().reply, "hi");
}

#[tokio::test]
async fn prompt_sections_follow_the_system_prompt_and_a_change_is_recorded() {
    let (builder, model) = scripted(vec![Step::text("hi"); 3]);
    let builder = builder
        .system("Be kind.")
        .prompt_section(|turn| async move { Ok(Some(format!("For {}.", turn.started.principal.id))) });
    let session = session(builder).await;
    for who in ["ada", "ada", "bob"] {
        session.acting_as(Principal::owner(who)).turn("go").await.unwrap();
    }
    assert_eq!(&*model.requests()[2].system, "Be kind.\n\nFor bob.");
    assert_eq!(kinds(&session).await.iter().filter(|kind| *kind == "request.configured").count(), 2);
}

#[tokio::test]
async fn settings_are_chosen_for_the_turn_and_the_step_and_outlive_a_suspension() {
    let (builder, model) = scripted([call("pay"), Step::text("done")]);
    let builder = builder.tool(Runs::default().tool("pay").needs_approval()).prepare_step(|mut step| async move {
        step.settings.effort = (step.step == 2).then_some(Effort::High);
        Ok(step.settings)
    });
    let session = session(builder).await;
    let turn =
        session.turn("go").model("fast").temperature(0.5).max_output_tokens(99).tool_choice(ToolChoice::Required);
    session.approve(&turn.await.unwrap().approvals[0].approval).await.unwrap();

    let sent: Vec<_> = model.requests().into_iter().map(|request| request.settings).collect();
    assert!(
        sent.iter()
            .all(|it| (&it.model, it.temperature, it.max_output_tokens)
                == (&Some(ModelChoice::Fast), Some(0.5), Some(99)))
    );
    let varied: Vec<_> = sent.into_iter().map(|it| (it.tool_choice, it.effort)).collect();
    assert_eq!(varied, [(Some(ToolChoice::Required), None), (None, Some(Effort::High))]);
}

#[tokio::test]
async fn completion_hook_sends_the_model_back_to_work() {
    let builder = scripted([Step::text("draft"), Step::text("final")]).0.completion(|done| async move {
        Ok(if done.reply.text() == "final" { Done::Accept } else { Done::Continue("Finish it.".into()) })
    });
    let session = session(builder).await;
    session.turn("go").await.unwrap();
    assert_eq!(transcript(&session).await, ["go", "draft", "Finish it.", "final"]);
}

#[tokio::test]
async fn panicking_hook_fails_the_turn_on_record() {
    let builder =
        scripted([Step::text("hi")]).0.completion(|_| async { std::panic::resume_unwind(Box::new("on purpose")) });
    let outcome = session(builder).await.turn("go").spawn().outcome().await.unwrap();
    assert_eq!((outcome.status, outcome.error.unwrap().code()), (TurnStatus::Failed, "hook.failed"));
}

#[tokio::test]
async fn grants_come_from_configuration_the_builder_and_the_turn_and_are_recorded() {
    let runs = Runs::default();
    let script = [
        ["a", "b", "c", "d"].iter().fold(Step::default(), |step, tool| step.and_call(tool, json!({}))),
        Step::text("ok"),
    ];
    let builder = ["a", "b", "c", "d"]
        .into_iter()
        .fold(scripted(script).0, |it, name| it.tool(runs.tool(name).needs_grant(name)));
    let session = session(builder.configure("tools", json!({"grants": ["a"]})).grant("b")).await;
    session.turn("go").grant("c").await.unwrap();
    assert_eq!((runs.all().concat(), results(&session).await[3].reason), ("abc".into(), Some(Refusal::Forbidden)));
    let EventBody::TurnStarted(started) = session.events().await.unwrap().remove(0).body else { panic!() };
    assert_eq!(started.grants, ["a".into(), "b".into(), "c".into()].into());
}

#[tokio::test]
async fn principals_own_role_counts_when_no_hook_looks_it_up() {
    let session = session(without_model().tool(Runs::default().tool("wipe").least_role(Role::Admin))).await;
    for role in [Role::Guest, Role::User, Role::Admin, Role::Owner] {
        session.acting_as(Principal::new("someone", role)).call("wipe", json!({})).await.unwrap();
    }
    assert_eq!(statuses(&session).await, [ToolStatus::Refused, ToolStatus::Refused, ToolStatus::Ok, ToolStatus::Ok]);
}

#[tokio::test]
async fn repeat_of_a_key_is_no_new_input() {
    let log = MemoryLog::new();
    let first = session(scripted([Step::text("hi")]).0.plugin(log.handle())).await.turn("go").key("k").await.unwrap();
    let closed = without_model().plugin(log.handle()).admission(|_| async { Ok(Admit::Refuse("closed".into())) });
    let session = session(closed).await;
    assert_eq!(session.turn("go").key("k").await.unwrap(), first);
    assert_eq!(code(session.call("any", json!({})).key("new").await), "turn.refused");
}

#[tokio::test]
async fn resumed_turn_has_the_grants_that_it_began_with() {
    let (log, runs) = (MemoryLog::new(), Runs::default());
    let model = ScriptedModel::new([call("pay").and_call("write", json!({})), Step::text("done")]);
    let builder = || {
        let builder = standard().plugin(log.handle()).plugin(model.clone());
        builder.tool(runs.tool("pay").needs_approval()).tool(runs.tool("write").needs_grant("fs.write"))
    };
    let asked = session(builder()).await.turn("go").await.unwrap().approvals;
    let generous = session(builder().configure("tools", json!({"grants": ["fs.write"]}))).await;
    generous.approve(&asked[0].approval).await.unwrap();
    assert_eq!(runs.all(), ["pay"]);
}
