//! What spans show of a conversation.

use std::sync::Arc;

use keelwork::message::{AssistantMessage, Part, Text};
use keelwork::model::{Model, ModelErrorKind, ModelObserver, ModelRequest};
use keelwork::{AgentBuilder, Image, Result, Secret, SecretSource, async_trait};
use keelwork_conformance::Step;
use keelwork_telemetry::CapturePlugin;
use serde_json::{Value, json};

use crate::received::Received;
use crate::rig::{Rig, agent, session};

/// Two turns in which every piece of content has the word `private`.
async fn converse(change: impl FnOnce(AgentBuilder) -> AgentBuilder) {
    let steps = [
        Step::call("look", json!({"at": "private argument"})),
        Step::text("private reply"),
        Step::call("private_name", json!({})),
        Step::fail(ModelErrorKind::InvalidRequest.error("private error")),
    ];
    let session = session(change(agent(steps).system("private prompt"))).await;
    session.turn("private message").await.unwrap();
    session.turn("private again").await.unwrap_err();
}

fn parsed(received: &Received, name: &str, attribute: &str, place: usize) -> Value {
    serde_json::from_str(received.each(name, attribute)[place].as_str().unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_plugin_no_subscriber_sees_content() {
    let rig = Rig::new();
    converse(|agent| agent).await;
    for seen in [format!("{:?}", rig.received().await), rig.log()] {
        assert!(seen.contains("execute_tool look") && seen.contains("model.invalid_request"), "{seen}");
        assert!(!seen.contains("private"), "{seen}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn spans_show_only_what_a_guardrail_leaves() {
    let rig = Rig::new();
    let steps = [Step::call("look", json!({"at": "private argument"})), Step::text("private reply")];
    let guardrail = keelwork::guardrail::mask("private", "masked").unwrap();
    session(agent(steps).plugin(CapturePlugin::new()).guardrail(guardrail))
        .await
        .turn("private message")
        .await
        .unwrap();
    let seen = format!("{:?}", rig.received().await);
    assert!(["masked message", "masked argument", "masked reply"].iter().all(|it| seen.contains(it)), "{seen}");
    assert!(!seen.contains("private"), "{seen}");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_plugin_content_has_the_conventions_form() {
    let rig = Rig::new();
    converse(|agent| agent.plugin(CapturePlugin::new())).await;
    let received = rig.received().await;
    let text = |content: &str| json!([{"type": "text", "content": content}]);
    let (arguments, result) = (json!({"at": "private argument"}), r#"saw {"at":"private argument"}"#);
    let input = json!([
        {"role": "user", "parts": text("private message")},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "call_1_1", "name": "look", "arguments": arguments}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1_1", "response": result}]},
    ]);
    let output = json!([{"role": "assistant", "parts": text("private reply")}]);
    assert_eq!(parsed(&received, "chat", "gen_ai.system_instructions", 1), text("private prompt"));
    assert_eq!(parsed(&received, "chat", "gen_ai.input.messages", 1), input);
    assert_eq!(parsed(&received, "chat", "gen_ai.output.messages", 1), output);
    assert_eq!(parsed(&received, "invoke_agent", "gen_ai.input.messages", 0), json!([input[0]]));
    assert_eq!(parsed(&received, "invoke_agent", "gen_ai.output.messages", 0), output);
    assert_eq!(parsed(&received, "execute_tool", "gen_ai.tool.call.arguments", 0), arguments);
    assert_eq!(received.each("execute_tool", "gen_ai.tool.call.result")[0], result);
    assert_eq!(received.named("chat")[3].status.as_ref().unwrap().message, "private error");
    assert!(!format!("{:?}", received.metrics).contains("private"));
}

#[tokio::test(flavor = "multi_thread")]
async fn captured_content_holds_no_secret_and_no_image() {
    let rig = Rig::new();
    let (agents, turns) = ("sk-HIDDEN-of-the-agent", "pass\"HIDDEN\\of-the-turn");
    let arguments = json!({agents: [turns], "picture": "![](data:image/png;base64,HIDDEN+/==) after"});
    let steps = [Step::call("send", arguments), Step::text(format!("It is {agents}"))];
    let session =
        session(agent(steps).plugin(CapturePlugin::new()).secret(agents).system(format!("Use {agents}"))).await;
    let png = Image::new(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x03\0\0\0\x02\x08\x02\0\0\0HIDDEN".to_vec()).unwrap();
    let turn = session.turn(format!("Mine is {turns}")).image(png);
    turn.with::<dyn SecretSource>(Arc::new(Secret::from(turns))).await.unwrap();

    let received = rig.received().await;
    let parts = json!([{"type": "text", "content": "Mine is [redacted]"}, {"type": "text", "content": "[image omitted: image/png, 3x2]"}]);
    assert_eq!(parsed(&received, "chat", "gen_ai.input.messages", 0)[0]["parts"], parts);
    let arguments = json!({"[redacted]": ["[redacted]"], "picture": "![]([image omitted]) after"});
    assert_eq!(parsed(&received, "execute_tool", "gen_ai.tool.call.arguments", 0), arguments);
    assert!(!format!("{received:?}{}", rig.log()).contains("HIDDEN"));
}

#[tokio::test(flavor = "multi_thread")]
async fn long_conversation_keeps_its_latest_text_and_stays_json() {
    let rig = Rig::new();
    let agent = agent([Step::text("é".repeat(5000)), Step::text("Bye")]).plugin(CapturePlugin::new());
    let session = session(agent.configure("capture", json!({"max_bytes": 301}))).await;
    session.turn("First").await.unwrap();
    session.turn("Latest").await.unwrap();

    let input = parsed(&rig.received().await, "chat", "gen_ai.input.messages", 1);
    let [cut, latest] = &input.as_array().unwrap()[..] else { panic!("{input}") };
    assert!(cut["parts"][0]["content"].as_str().unwrap().ends_with("é[cut]") && input.to_string().len() < 301);
    assert_eq!(latest["parts"][0]["content"], "Latest");
}

struct Thinker;

#[async_trait]
impl Model for Thinker {
    async fn generate(&self, _: ModelRequest, _: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        Ok(AssistantMessage::new("own:thinker", [Part::Reasoning(Text::new("hm ".repeat(10_000))), Part::text("42")]))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_reasoning_hides_neither_the_answer_nor_the_conversation() {
    let rig = Rig::new();
    let agent = keelwork::standard().provide::<dyn Model>("own", Arc::new(Thinker));
    let session = session(agent.plugin(CapturePlugin::new())).await;
    session.turn("First").await.unwrap();
    session.turn("Second").await.unwrap();

    let received = rig.received().await;
    let parts = &parsed(&received, "chat", "gen_ai.output.messages", 0)[0]["parts"];
    assert!(parts[0]["type"] == "reasoning" && parts[0]["content"].as_str().unwrap().ends_with("[cut]"));
    assert_eq!(parts[1], json!({"type": "text", "content": "42"}));
    let input = parsed(&received, "chat", "gen_ai.input.messages", 1);
    assert_eq!([0, 1, 2].map(|place| &input[place]["parts"][0]["content"]), ["First", "42", "Second"]);
}

/// Each of `messages` as its turn's span shows it.
async fn shown(messages: &[String]) -> Vec<Value> {
    let rig = Rig::new();
    let steps: Vec<_> = messages.iter().map(|_| Step::text("Seen")).collect();
    let session = session(agent(steps).plugin(CapturePlugin::new())).await;
    for message in messages {
        session.turn(message.as_str()).await.unwrap();
    }
    let received = rig.received().await;
    let input = |turn| parsed(&received, "invoke_agent", "gen_ai.input.messages", turn);
    (0..messages.len()).map(|turn| input(turn)[0]["parts"][0]["content"].clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn image_is_omitted_however_it_is_written() {
    let line = |start: &str| format!("{start:A<76}");
    let wrapped = |ending: &str| [line("iVBORw0KGgo"), line(""), "AA==".into()].join(ending);
    let written = [
        "data:image/png;base64,AA+/==".into(),
        "DATA:Image/GIF;base64,AAAA".into(),
        r"data:image\/jpeg;base64,\/9j\/AAAA".into(),
        format!("data:image/png;base64,{}", wrapped("\n")),
        line("/9j/4"),
        line(r"\/9j\/4"),
        line("R0lGOD"),
        line("UklGR"),
        wrapped("\n"),
        wrapped("\r\n"),
        wrapped(r"\n"),
    ];
    let messages = written.map(|image| format!("é{image}é \"{image}\""));
    assert_eq!(shown(&messages).await, vec!["é[image omitted]é \"[image omitted]\""; messages.len()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn text_that_only_looks_like_an_image_stays() {
    let texts = ["url.startsWith('data:image/')", "https://a.test/9j/page", "data:image", &"QUJD".repeat(50)];
    assert_eq!(shown(&texts.map(String::from)).await, texts);
}
