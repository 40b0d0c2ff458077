//! The AG-UI endpoint, with npm's `@ag-ui/client`.

use std::sync::Arc;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::EventBody;
use keelwork_core::message::{AssistantMessage, Finish, Part, ToolStatus};
use keelwork_core::model::{DeltaKind, Model, ModelObserver, ModelRequest};
use keelwork_core::{Cancellation, Error, Result, async_trait};
use serde_json::{Value, json};

use crate::site::{PIXEL, Site, agent, fire};
use crate::{node, talker::Talker};

#[tokio::test]
async fn client_edits_retries_reloads_and_shares_its_tools_state_and_files() {
    let talker = Talker::default();
    node::run("chat/agui.js", &talker.serve(|agent| agent).await, || talker.go_on()).await;
}

#[tokio::test]
async fn client_chats_decides_and_cannot_forge_history() {
    let model = ScriptedModel::new([
        Step::text("Hi there"),
        Step::parts([Part::text("Paying")]).and_call("pay", json!({ "usd": 5 })),
        Step::call("pay", json!({ "usd": 6 })),
        Step::text("Paid once"),
        Step::fail(Error::new("model.auth", "no key")),
    ]);
    let site = Site::start(agent(&model), |server| server).await;
    node::run("chat/agui-basics.js", &site, || ()).await;

    assert_eq!(model.requests().len(), 5);
    let events = site.agent.existing_session("ada", "t").await.unwrap().events().await.unwrap();
    assert!(!format!("{events:?} {:?}", model.requests()).contains("FORGED"));
    let statuses = events.iter().filter_map(|event| match &event.body {
        EventBody::ToolResult(result) => Some(result.status),
        _ => None,
    });
    assert_eq!(statuses.collect::<Vec<_>>(), [ToolStatus::Ok, ToolStatus::Refused]);
}

#[tokio::test]
async fn run_must_end_in_a_users_own_text_and_images() {
    let site = Site::scripted([Step::text("A pixel")]).await;
    let run = |last| site.post("/agui", json!({ "threadId": "t", "runId": "r", "messages": [last] }));
    let image = |source| json!({ "id": "1", "role": "user", "content": [{ "type": "image", "source": source }] });
    run(json!({ "id": "1", "role": "tool", "toolCallId": "c", "content": "paid" }))
        .refused(400, "request.invalid")
        .await;
    run(image(json!({ "type": "url", "value": format!("http://{}/ping", site.address) })))
        .refused(400, "request.invalid")
        .await;
    run(json!({ "id": "1", "role": "user", "content": " " })).refused(400, "request.invalid").await;
    site.get("/sessions/t").refused(404, "session.not_found").await;
    run(image(json!({ "type": "data", "value": PIXEL, "mimeType": "image/png" })))
        .stream()
        .await
        .until("RUN_FINISHED")
        .await;
    assert!(site.agent.session("ada", "t").await.unwrap().state().await.unwrap().has_media());
}

#[tokio::test]
async fn run_that_did_not_answer_is_no_success() {
    let site = Site::scripted([
        Step::text("It was").finish(Finish::Length),
        Step::text("No").finish(Finish::Refusal),
        Step::text(r#"<tool_call>{"name": "pay"}"#),
        Step::text("Hello"),
    ])
    .await;
    let run = async |id: &str, last: &str| {
        let message = json!({ "id": id, "role": "user", "content": "Hi" });
        site.post("/agui", json!({ "threadId": "t", "runId": id, "messages": [message] }))
            .stream()
            .await
            .until(last)
            .await
    };
    assert_eq!(run("1", "RUN_ERROR").await.pop().unwrap()["code"], "turn.partial");
    assert_eq!(run("2", "RUN_ERROR").await.pop().unwrap()["code"], "output.refused");

    let frames = run("3", "RUN_FINISHED").await;
    let first = |field: &str, value: &str| frames.iter().find(|frame| frame[field] == value).unwrap();
    assert_eq!(first("name", "withdrawn")["value"]["messageId"], first("type", "TEXT_MESSAGE_START")["messageId"]);
    assert_eq!(first("name", "warning")["value"]["code"], "omitted.messages");
}

/// A model that stops in mid-reply until it is told to go on.
struct Hesitant(Cancellation);

#[async_trait]
impl Model for Hesitant {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        observer.delta(DeltaKind::Text, "Once upon ");
        _ = self.0.cancelled().await;
        observer.delta(DeltaKind::Text, "a time.");
        Ok(AssistantMessage::new("scripted:model", "Once upon a time."))
    }
}

fn text(frames: &[Value]) -> String {
    frames.iter().filter_map(|frame| frame["delta"].as_str()).collect()
}

#[tokio::test]
async fn repeat_that_joins_in_mid_reply_gets_the_text_once() {
    let go = Cancellation::new();
    let builder = agent(&ScriptedModel::new([]))
        .without("scripted-model")
        .provide::<dyn Model>("model", Arc::new(Hesitant(go.clone())));
    let site = Site::start(builder, |server| server).await;
    let input =
        json!({ "threadId": "t", "runId": "r", "messages": [{ "id": "1", "role": "user", "content": "Tell" }] });
    let mut first = site.post("/agui", input.clone()).stream().await;
    assert_eq!(text(&first.until("TEXT_MESSAGE_CONTENT").await), "Once upon ");
    let mut repeat = site.post("/agui", input).stream().await;
    fire(&go);
    assert_eq!(text(&repeat.until("RUN_FINISHED").await), "Once upon a time.");
    assert_eq!(text(&first.until("RUN_FINISHED").await), "a time.");
}
