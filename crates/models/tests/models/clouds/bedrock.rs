//! Converse's requests and replies.

use keelwork_core::message::{
    AssistantMessage, Extent, Finish, Media, MediaType, Message, Part, ToolCall, ToolResult, ToolStatus,
};
use keelwork_core::model::{Effort, Model, ModelRequest, ToolChoice};
use keelwork_core::{Result, Usd};
use serde_json::{Value, json};

use super::converse::{delta, event, frame, stop, stream};
use super::{CLAUDE_ON_BEDROCK as CLAUDE, Route, TOKEN};
use crate::conversation::{Heard, PNG_BASE64, continue_with, hello, picture, with_tools};
use crate::server::{Reply, Server};

const NOVA: &str = "us.amazon.nova-pro-v1:0";
const LLAMA: &str = "us.meta.llama4-maverick-17b-instruct-v1:0";

async fn ask(server: &Server, id: &str, mut request: ModelRequest) -> Result<AssistantMessage> {
    request.settings.model = Some(format!("lab:{id}").into());
    let models = Route::Bedrock.models(server, server, &[("AWS_BEARER_TOKEN_BEDROCK", TOKEN)]);
    models.build().await?.generate(request, &mut Heard::default()).await
}

/// The body that the strict stand-in accepted at the first try.
async fn sent(id: &str, request: ModelRequest) -> Value {
    let server = Route::Bedrock.greeting().await;
    ask(&server, id, request).await.unwrap();
    assert_eq!(server.seen().len(), 1, "{:?}", server.seen());
    server.last().json()
}

fn pdf() -> Part {
    let pdf = Media::inspected(&b"bytes"[..], MediaType::Pdf, Extent::Pages { pages: 1 }).unwrap();
    Part::Media(pdf.named("plan: v2.pdf"))
}

/// A request whose history has a call with `result`.
fn after_a_call(result: Vec<Part>) -> ModelRequest {
    let call = ToolCall::new("call/1", "read", json!({}));
    let mut request = with_tools();
    request.messages.push(AssistantMessage::new("other:model", [Part::ToolCall(call.clone())]));
    request.messages.push(ToolResult::new(&call, ToolStatus::Ok, result));
    request
}

#[tokio::test]
async fn a_stream_is_read_however_its_frames_are_divided_and_is_priced_as_its_makers_model() {
    let usage = json!({"inputTokens": 1000, "outputTokens": 100, "cacheWriteInputTokens": 2000});
    let whole = stream([
        delta(0, json!({"text": ""})),
        delta(1, json!({"reasoningContent": {"redactedContent": "YQ=="}})),
        delta(1, json!({"reasoningContent": {"redactedContent": "Yg=="}})),
        delta(2, json!({"text": "Café"})),
        stop("end_turn"),
        event("metadata", json!({"usage": usage})),
    ]);
    for size in [1, 7, 4096] {
        let chunks = whole.chunks.concat().chunks(size).map(Vec::from).collect();
        let server = Server::replying([Reply { chunks, ..whole.clone() }.header("x-amzn-requestid", "r-1")]).await;
        let reply = ask(&server, CLAUDE, hello()).await.unwrap();
        assert_eq!((&*reply.parts.text(), reply.parts.len()), ("Café", 2));
        assert_eq!((reply.usage.unwrap().input, reply.request_id.as_deref()), (3000, Some("r-1")));
        assert_eq!(reply.cost_usd, Some(Usd::try_from(0.003 + 0.0075 + 0.0015).unwrap()));

        let mut next = hello();
        continue_with(&mut next, &reply);
        let first_block = |body: Value| body["messages"][1]["content"][0].clone();
        assert_eq!(
            first_block(sent(CLAUDE, next.clone()).await),
            json!({"reasoningContent": {"redactedContent": "YWI="}})
        );
        assert_eq!(first_block(sent(NOVA, next).await), json!({"text": "Café"}), "another maker gets no reasoning");
    }
}

#[tokio::test]
async fn a_whole_reply_is_asked_for_and_read() {
    let content = json!([
        {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "c2ln"}}},
        {"text": "Looking."},
        {"toolUse": {"toolUseId": "t1", "name": "read", "input": {"path": "a"}}},
        {"toolUse": {"toolUseId": "t2", "name": "ls", "input": {}}},
    ]);
    let usage = json!({"inputTokens": 5, "outputTokens": 9});
    let body = json!({"output": {"message": {"content": content}}, "stopReason": "tool_use", "usage": usage});
    let server = Server::replying([Reply::new(200, body)]).await;
    let models = Route::Bedrock.models(&server, &server, &[("AWS_BEARER_TOKEN_BEDROCK", TOKEN)]);
    let client =
        models.configure(|it| it.endpoints.get_mut("lab").unwrap().stream = Some(false)).build().await.unwrap();
    let mut request = with_tools();
    let reply = client.reply(request.clone()).await.unwrap();
    assert_eq!((reply.finish, reply.usage.unwrap().output), (Finish::ToolCalls, 9));
    continue_with(&mut request, &reply);
    client.reply(request).await.unwrap();
    assert_eq!(server.last().target, "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/converse");
    assert_eq!(server.last().json()["messages"][1]["content"], content);
    Route::Bedrock.check(&server.last()).unwrap();
}

#[tokio::test]
async fn a_failure_inside_a_stream_has_its_kind() {
    let exception =
        |name| frame(&[(":message-type", "exception"), (":exception-type", name)], &json!({"message": "Oh"}));
    let mut damaged = delta(0, json!({"text": "more"}));
    let place = damaged.len() - 8;
    damaged[place] ^= 1;
    for (last, code, words) in [
        (exception("throttlingException"), "model.rate_limited", "Oh"),
        (exception("serviceUnavailableException"), "model.overloaded", "Oh"),
        (exception("validationException"), "model.invalid_request", "Oh"),
        (exception("modelStreamErrorException"), "model.server", "Oh"),
        (stop("malformed_tool_use"), "model.server", "malformed_tool_use"),
        (damaged, "model.server", "damaged"),
        (stop("end_turn")[..20].to_vec(), "model.truncated_stream", "before it was complete"),
        (b"<html>A proxy's page</html>".to_vec(), "model.server", "not an AWS event stream"),
    ] {
        let server = Server::replying([stream([delta(0, json!({"text": "So far"})), last])]).await;
        let error = ask(&server, CLAUDE, hello()).await.unwrap_err();
        assert!(error.code() == code && error.message().contains(words), "{error:?}");
    }
    let server = Server::replying([stream([delta(0, json!({"text": "No."})), stop("guardrail_intervened")])]).await;
    assert_eq!(ask(&server, CLAUDE, hello()).await.unwrap().finish, Finish::Refusal);
}

#[tokio::test]
async fn media_go_where_each_maker_takes_them() {
    for id in [CLAUDE, NOVA, LLAMA] {
        let mut request = after_a_call(vec![picture(), pdf()]);
        request.messages.push(Message::user([pdf()]));
        request.messages.push(Message::user([pdf(), picture()]));
        let body = sent(id, request).await;
        let count = |value: &Value, part: &str| value.to_string().matches(part).count();
        assert_eq!((count(&body, PNG_BASE64), count(&body, r#""bytes":"Ynl0ZXM=""#)), (2, 3), "{id}");
        let result = &body["messages"][2]["content"][0];
        let inside = (count(result, r#""image":"#), count(result, r#""document":"#));
        assert_eq!(inside, (usize::from(id != LLAMA), usize::from(id == CLAUDE)), "{id}");
    }
}

#[tokio::test]
async fn a_history_that_converse_would_refuse_is_made_acceptable() {
    let mut without_tools = after_a_call(Vec::new());
    without_tools.tools = [].into();
    without_tools.messages.push(Message::user("Sum that up."));
    for id in [CLAUDE, LLAMA] {
        assert_eq!(sent(id, without_tools.clone()).await["toolConfig"]["tools"][0]["toolSpec"]["name"], "no_tool");
    }
    let greeted = ModelRequest::new([AssistantMessage::new("other:model", "Welcome").into(), Message::user(" ")]);
    assert_eq!(sent(LLAMA, greeted).await["messages"][1]["content"][0]["text"], "Welcome");
}

#[tokio::test]
async fn a_tool_choice_is_sent_in_the_form_that_the_model_has() {
    let mut request = with_tools();
    request.settings.tool_choice = Some(ToolChoice::Tool("ls".into()));
    assert_eq!(sent(NOVA, request.clone()).await["toolConfig"]["toolChoice"], json!({"tool": {"name": "ls"}}));

    let refusal =
        Reply::new(400, json!({"message": "This model doesn't support the toolConfig.toolChoice.tool field."}));
    let server = Server::replying([refusal, stream([stop("end_turn")])]).await;
    ask(&server, LLAMA, request.clone()).await.unwrap();
    assert!(!server.last().text.contains("toolChoice") && server.last().text.contains("Call the tool `ls`"));

    request.settings.tool_choice = Some(ToolChoice::None);
    assert_eq!(sent(CLAUDE, request.clone()).await["additionalModelRequestFields"]["tool_choice"]["type"], "none");
    assert!(sent(NOVA, request).await["messages"].to_string().contains("Call no tool"));
}

#[tokio::test]
async fn effort_and_a_schema_go_in_each_makers_fields() {
    let mut request = hello();
    request.settings.effort = Some(Effort::High);
    request.settings.temperature = Some(0.5);
    let newest = "global.anthropic.claude-sonnet-5-6";
    for (id, place, expected) in [
        (
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "/additionalModelRequestFields/thinking/budget_tokens",
            json!(16_384),
        ),
        (newest, "/additionalModelRequestFields/thinking/display", json!("summarized")),
        (newest, "/outputConfig/effort", json!("high")),
        ("openai.gpt-oss-120b-1:0", "/additionalModelRequestFields/reasoning_effort", json!("high")),
        (NOVA, "/inferenceConfig/temperature", json!(0.5)),
    ] {
        assert_eq!(sent(id, request.clone()).await.pointer(place), Some(&expected), "{id}");
    }
    request.output_schema = Some(json!({"type": "object", "properties": {}}).into());
    let format = sent(CLAUDE, request).await["outputConfig"]["textFormat"].take();
    let schema: Value = serde_json::from_str(format["structure"]["jsonSchema"]["schema"].as_str().unwrap()).unwrap();
    assert_eq!(schema["additionalProperties"], false);
}
