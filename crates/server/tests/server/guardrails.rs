//! Guardrails on the routes that take a person's words.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::guardrail::{Guarded, Guardrail};
use serde_json::json;

use crate::site::{Site, agent};

#[tokio::test]
async fn turns_ag_ui_and_titles_are_masked_or_refused() {
    let guardrail = Guardrail::new("words", |request| async move {
        if request.text.contains("forbidden") {
            return Ok(Guarded::Refuse("not that".into()));
        }
        Ok(Guarded::Replace(request.text.replace("top secret", "[hidden]")))
    });
    let model = ScriptedModel::new(vec![Step::text("It is top secret"); 2]);
    let site = Site::start(agent(&model).guardrail(guardrail.hold_back(10)), |server| server).await;
    let title = |title: &str| site.call("PATCH", "/sessions/s").body(json!({ "title": title }).to_string());

    site.say("forbidden").refused(403, "turn.refused").await;
    title("forbidden").refused(403, "turn.refused").await;
    assert_eq!(site.say("One top secret").expect(200).await["reply"], "It is [hidden]");
    assert_eq!(title("A top secret").expect(200).await["title"], "A [hidden]");
    let message = json!({ "id": "1", "role": "user", "content": "Another top secret" });
    let run = site.post("/agui", json!({ "threadId": "s", "runId": "r", "messages": [message] }));
    let frames = json!(run.stream().await.until("RUN_FINISHED").await).to_string();
    assert!(frames.contains("[hidden]") && !frames.contains("secret"), "{frames}");

    let history = format!("{:?}", site.agent.session("ada", "s").await.unwrap().history().await.unwrap());
    assert!(history.contains("One [hidden]") && history.contains("Another [hidden]") && !history.contains("secret"));
}
