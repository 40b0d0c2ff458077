//! Settling calls whose outcome is unknown.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::hook::{AdmissionRequest, Admit};
use keelwork_core::sessions::Input;
use serde_json::{Value, json};

use crate::site::{Site, agent, mail};

fn path(call: &Value) -> String {
    format!("/sessions/s/calls/{}/settle", call.as_str().unwrap())
}

#[tokio::test]
async fn each_unknown_call_is_settled_once_and_the_model_is_told() {
    let send = |to| Step::call("mail", json!({ "to": to }));
    let model = ScriptedModel::new([send("ada"), send("bob"), Step::text("I cannot tell")]);
    let mail = mail().same_effect(|arguments: Value| arguments["to"].clone());
    let site = Site::start(agent(&model).tool(mail), |server| server).await;
    let unknown = site.say("Mail both").expect(200).await["unknown"].clone();
    let (first, second) = (&unknown[0], &unknown[1]);

    let arrived = json!({ "happened": true, "evidence": "Ada has it" });
    assert_eq!(site.post(&path(first), arrived.clone()).expect(200).await, json!({ "unknown": [second] }));
    site.post(&path(first), arrived).refused(409, "call.not_unknown").await;
    let bounced = json!({ "happened": false, "evidence": "It bounced" });
    assert_eq!(site.post(&path(second), bounced).expect(200).await, json!({ "unknown": [] }));

    let page = site.get("/sessions/s/events").expect(200).await;
    let stored = page["events"].as_array().unwrap().iter().filter(|event| event["type"] == "tool.reconciled");
    let stored: Vec<_> = stored.map(|event| json!([event["call"], event["status"], event["evidence"]])).collect();
    assert_eq!(stored, [json!([first, "ok", "Ada has it"]), json!([second, "error", "It bounced"])]);
    let history = format!("{:?}", site.agent.session("ada", "s").await.unwrap().history().await.unwrap());
    assert!(history.contains("Ada has it") && history.contains("It bounced"), "{history}");
}

#[tokio::test]
async fn session_with_an_unknown_call_is_removed_only_by_force() {
    let model = ScriptedModel::new([Step::call("mail", json!({})), Step::text("I cannot tell")]);
    let site = Site::start(agent(&model).tool(mail()), |server| server).await;
    site.say("Mail it").expect(200).await;
    site.call("DELETE", "/sessions/s").refused(409, "session.unknown_calls").await;
    site.call("DELETE", "/sessions/s?force=true").expect(204).await;
}

#[tokio::test]
async fn outage_in_a_hook_is_a_retryable_503() {
    let down = || keelwork_core::Error::new("store.unavailable", "it is down").with_retryable(true);
    let model = ScriptedModel::new([]);
    let before_the_turn = agent(&model).admission(move |_| async move { Err(down().into()) });
    let in_the_turn = agent(&model).prompt_section(move |_| async move { Err(down().into()) });
    for builder in [before_the_turn, in_the_turn] {
        let site = Site::start(builder, |server| server).await;
        assert_eq!(site.say("Hello").expect(503).await["error"]["retryable"], true);
    }
}

#[tokio::test]
async fn evidence_must_be_given_and_admitted() {
    let model = ScriptedModel::new([Step::call("mail", json!({})), Step::text("I cannot tell")]);
    let builder = agent(&model).tool(mail()).admission(|request: AdmissionRequest| async move {
        let is_rude = matches!(&request.input, Input::Message(parts) if parts.text().contains("fool"));
        Ok(if is_rude { Admit::Refuse("Be polite".into()) } else { Admit::Allow })
    });
    let site = Site::start(builder, |server| server).await;
    let unknown = site.say("Mail it").expect(200).await["unknown"].clone();
    let path = path(&unknown[0]);
    for body in [json!({ "happened": true }), json!({ "happened": true, "evidence": " " }), json!([true, "Seen"])] {
        site.post(&path, body).refused(400, "request.invalid").await;
    }
    site.post(&path, json!({ "happened": true, "evidence": "Any fool knows" })).refused(403, "turn.refused").await;
    assert_eq!(site.get("/sessions/s").expect(200).await["unknown"], unknown);
}
