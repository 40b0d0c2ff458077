//! Requests that today's models accept: by what the table says of them, or by what their refusals teach.

use std::sync::Arc;

use keelwork_core::message::{AssistantMessage, Finish, Message, Part, ToolCall, ToolResult, ToolStatus};
use keelwork_core::model::{Effort, Model, ModelRequest, ToolChoice};
use keelwork_models::Client;
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use serde_json::{Value, json};

use crate::cases::Case;
use crate::conversation::{Heard, continue_with, hello, picture, with_tools};
use crate::server::{Reply, Server, models};

const CLAUDE: &str = "claude-sonnet-5-6";
const GPT: &str = "gpt-6.2-sol";

type IsRefused = fn(&Value) -> bool;

async fn client(server: &Server, protocol: Protocol, id: &str) -> Client {
    models(server.endpoint().protocol(protocol)).model(format!("lab:{id}")).build().await.unwrap()
}

/// A server that gives `refusal` for each body that `is_refused`.
async fn refusing(protocol: Protocol, refusal: Reply, is_refused: IsRefused) -> Server {
    let plain = Case::named(protocol, "plain-text").whole();
    Server::new(move |_, seen| if is_refused(&seen.json()) { refusal.clone() } else { plain.clone() }).await
}

/// The one body that `request` takes, and its reply.
async fn sent(protocol: Protocol, id: &str, request: &ModelRequest) -> (Value, AssistantMessage) {
    let server = crate::rules::strict(protocol, None).await;
    let reply = client(&server, protocol, id).await.reply(request.clone()).await.unwrap();
    assert_eq!(server.seen().len(), 1);
    (server.last().json(), reply)
}

fn object_schema() -> Arc<Value> {
    Arc::new(json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}))
}

fn with_every_setting() -> ModelRequest {
    let mut request = with_tools();
    request.settings.temperature = Some(0.0);
    request.settings.effort = Some(Effort::None);
    request.settings.tool_choice = Some(ToolChoice::Tool("ls".into()));
    request
}

#[tokio::test]
async fn default_models_are_sent_only_what_they_take_and_the_reply_says_so() {
    let (body, reply) = sent(Anthropic, CLAUDE, &with_every_setting()).await;
    assert_eq!((body.get("temperature"), body.get("tool_choice")), (None, None));
    assert_eq!((&body["output_config"]["effort"], &body["max_tokens"]), (&json!("low"), &json!(128_000)));
    assert_eq!(body["messages"][0]["content"][1]["text"], "Call the tool `ls` now, before you answer.");
    assert_eq!(reply.warnings.iter().map(|it| it.code()).collect::<Vec<_>>(), ["model.setting_ignored"; 2]);

    let (body, reply) = sent(OpenAiResponses, GPT, &with_every_setting()).await;
    assert_eq!((body.get("temperature"), &body["reasoning"]["effort"]), (None, &json!("low")));
    assert_eq!((&body["tool_choice"]["name"], reply.warnings.len()), (&json!("ls"), 1));

    let (body, reply) = sent(Anthropic, "claude-haiku-4-5", &with_every_setting()).await;
    assert_eq!((&body["temperature"], &body["tool_choice"]["name"]), (&json!(0.0), &json!("ls")));
    assert_eq!(reply.warnings, []);
}

#[tokio::test]
async fn an_output_limit_is_lowered_to_the_models_own() {
    let mut request = hello();
    request.settings.max_output_tokens = Some(500_000);
    assert_eq!(sent(Anthropic, CLAUDE, &request).await.0["max_tokens"], 128_000);
}

#[tokio::test]
async fn what_a_refusal_names_is_dropped_announced_and_remembered() {
    let named = |message: &str| Reply::error(400, message);
    let by_param = json!({"error": {"message": "Unsupported value: 'none'.", "param": "reasoning.effort"}});
    let cases: [(Protocol, Reply, IsRefused); 13] = [
        (OpenAiChat, named("No temperature here. Alternatively, use top_p"), |it| it.get("temperature").is_some()),
        (OpenAiChat, Reply::error(500, "Jinja Exception: unknown effort"), |it| it.get("reasoning_effort").is_some()),
        (Anthropic, named("`temperature` is deprecated"), |it| it.get("temperature").is_some()),
        (Anthropic, named("tool_choice: type \"tool\" is not supported"), |it| it.get("tool_choice").is_some()),
        (Anthropic, named("cache_control: Extra inputs are not permitted"), |it| it.to_string().contains("ephemeral")),
        (OpenAiResponses, Reply::new(400, by_param), |it| it["reasoning"]["effort"] == "none"),
        (OpenAiResponses, named("Invalid schema for response_format 'output'"), |it| it.get("text").is_some()),
        (OpenAiChat, named("Unrecognized argument: reasoning_effort"), |it| it.get("reasoning_effort").is_some()),
        (OpenAiChat, Reply::error(422, "stream_options: extra field"), |it| it.get("stream_options").is_some()),
        (OpenAiChat, named("Use 'max_completion_tokens' instead"), |it| it.get("max_tokens").is_some()),
        (OpenAiChat, Reply::error(404, "No endpoint takes that 'tool_choice'"), |it| it.get("tool_choice").is_some()),
        (Gemini, named("Thinking level is not supported"), |it| it.to_string().contains("thinkingLevel")),
        (Gemini, named("Function calling with a response mime type is unsupported"), |it| {
            it.to_string().contains("responseMimeType")
        }),
    ];
    for (place, (protocol, refusal, is_refused)) in cases.into_iter().enumerate() {
        let server = refusing(protocol, refusal, is_refused).await;
        let client = client(&server, protocol, "gpt-9-thinking").await;
        let mut request = with_every_setting();
        request.settings.max_output_tokens = Some(100);
        request.output_schema = Some(object_schema());
        let mut heard = Heard::default();
        for _ in 0..2 {
            client.generate(request.clone(), &mut heard).await.unwrap_or_else(|error| panic!("{place}: {error}"));
        }
        assert_eq!((server.seen().len(), heard.retries.len()), (3, 1), "{place}");
        assert!(heard.retries[0].error.message().contains("sending it again"), "{place}");
    }
}

#[tokio::test]
async fn an_output_limit_that_a_refusal_states_is_kept_to() {
    let is_refused: IsRefused = |body| output_limit(body) > Some(4096);
    for (protocol, asked, message) in [
        (OpenAiChat, Some(8192), "The valid range of max_tokens is [1, 4096]"),
        (OpenAiResponses, Some(8192), "max_output_tokens is too large: 8192. gpt-4-1106 takes at most 4096."),
        (Anthropic, None, "max_tokens: 16384 > 4096, the most that is allowed"),
        (Gemini, Some(8192), "maxOutputTokens is 8192, but the range is from 1 (inclusive) to 4097 (exclusive)"),
    ] {
        let server = refusing(protocol, Reply::error(400, message), is_refused).await;
        let client = server.client(protocol).await;
        let mut request = hello();
        request.settings.max_output_tokens = asked;
        client.reply(request.clone()).await.unwrap();
        client.reply(request).await.unwrap();
        assert_eq!((server.seen().len(), output_limit(&server.last().json())), (3, Some(4096)), "{message}");
    }
}

fn output_limit(body: &Value) -> Option<u64> {
    let places = ["/max_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"];
    places.iter().find_map(|place| body.pointer(place)?.as_u64())
}

#[tokio::test]
async fn the_size_of_one_prompt_is_not_taken_for_the_output_limit() {
    let server = Server::replying([Reply::error(400, "2000 input tokens and max_tokens add up to over 8192")]).await;
    let mut request = hello();
    request.settings.max_output_tokens = Some(8000);
    server.client(OpenAiChat).await.reply(request).await.unwrap_err();
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn a_refused_response_type_is_not_blamed_on_an_image() {
    let refusal = Reply::error(400, "Function calling with a response mime type: 'application/json' is unsupported");
    let server = refusing(Gemini, refusal, |body| body.to_string().contains("responseMimeType")).await;
    let mut request = with_tools();
    request.messages.push(Message::user(picture()));
    request.output_schema = Some(object_schema());
    client(&server, Gemini, "gemini-3.8-flash").await.reply(request).await.unwrap();
    assert_eq!((server.seen().len(), server.last().text.contains("inlineData")), (2, true));
}

#[tokio::test]
async fn a_chat_reply_that_its_server_stopped_is_not_finished() {
    for (reason, expected) in [
        ("sensitive", Ok(Finish::Refusal)),
        ("model_context_window_exceeded", Ok(Finish::Length)),
        ("repetition", Err("model.server".to_owned())),
        ("cancelled", Err("model.server".to_owned())),
        ("timeout", Err("model.server".to_owned())),
        ("eos", Ok(Finish::Stop)),
    ] {
        let choice = json!({"delta": {"content": "The total is"}, "finish_reason": reason});
        let server = Server::new(move |_, _| Reply::events([json!({"choices": [choice]})])).await;
        let reply = server.client(OpenAiChat).await.reply(hello()).await;
        assert_eq!(reply.map(|reply| reply.finish).map_err(|error| error.code().to_owned()), expected, "{reason}");
    }
}

#[tokio::test]
async fn a_change_that_did_not_help_is_not_remembered() {
    let refusal = Reply::error(400, "The tool's parameter `temperature` has no type");
    let server = Server::replying([refusal.clone(), refusal, Reply::text("Hi")]).await;
    let client = server.client(OpenAiChat).await;
    assert_eq!(client.reply(with_every_setting()).await.unwrap_err().code(), "model.invalid_request");
    assert_eq!(server.seen().len(), 2);
    client.reply(with_every_setting()).await.unwrap();
    assert_eq!(server.last().json()["temperature"], 0.0);
}

#[tokio::test]
async fn a_refusal_that_names_nothing_that_was_sent_is_final() {
    for message in ["temperature is wrong", "Invalid schema", "roles must alternate", "max_tokens is too large"] {
        let server = Server::replying([Reply::error(400, message)]).await;
        server.client(OpenAiChat).await.reply(hello()).await.unwrap_err();
        assert_eq!(server.seen().len(), 1, "{message}");
    }
}

#[tokio::test]
async fn one_refused_schema_does_not_cost_the_others_their_enforcement() {
    let refusal = Reply::error(400, "response_format is too complex");
    let server = refusing(OpenAiChat, refusal, |it| it["response_format"].to_string().contains("integer")).await;
    let client = server.client(OpenAiChat).await;
    let mut request = hello();
    request.output_schema = Some(object_schema());
    client.reply(request.clone()).await.unwrap();
    assert!(server.last().text.contains("matching this JSON Schema"));
    request.output_schema = Some(Arc::new(json!({"type": "object", "properties": {}})));
    client.reply(request).await.unwrap();
    assert_eq!(server.last().json()["response_format"]["type"], "json_schema");
}

#[tokio::test]
async fn gpt_over_chat_is_told_which_protocol_to_use() {
    let refusal = Reply::error(400, "Function tools with reasoning_effort need /v1/responses.");
    let server = Server::replying([refusal]).await;
    let error = client(&server, OpenAiChat, GPT).await.reply(with_every_setting()).await.unwrap_err();
    assert!(error.message().contains(r#"protocol = "openai-responses""#), "{error}");
    assert_eq!(server.seen().len(), 1);
}

fn call_and_result(request: &mut ModelRequest, id: &str, result: Part) {
    let call = ToolCall::new(id, "ls", json!({}));
    request.messages.push(AssistantMessage::new("lab:test", Part::ToolCall(call.clone())));
    request.messages.push(ToolResult::new(&call, ToolStatus::Ok, result));
}

#[tokio::test]
async fn claude_over_chat_is_marked_at_the_system_prompt_and_at_the_last_two_prompts() {
    let mut request = with_tools();
    call_and_result(&mut request, "a", Part::text("one"));
    call_and_result(&mut request, "b", Part::text(r#"two ,"content": x"#));
    let (body, _) = sent(OpenAiChat, "other/model", &request).await;
    assert!(!body.to_string().contains("cache_control"));

    let server = Server::replying([Reply::text("Hi")]).await;
    client(&server, OpenAiChat, "anthropic/claude-sonnet-5.6").await.reply(request).await.unwrap();
    let body = server.last().json();
    let last_parts = body["messages"].as_array().unwrap().iter().map(|message| &message["content"][0]);
    let marked = last_parts.filter(|part| part["cache_control"] == json!({"type": "ephemeral"}));
    let texts: Vec<_> = marked.map(|part| part["text"].as_str().unwrap()).collect();
    assert_eq!(texts, ["Be brief.", "one", r#"two ,"content": x"#]);
}

#[tokio::test]
async fn newer_gpt_gets_its_system_prompt_where_it_is_cached() {
    let (body, _) = sent(OpenAiResponses, GPT, &with_tools()).await;
    let text = json!({"type": "input_text", "text": "Be brief.", "prompt_cache_breakpoint": {"mode": "explicit"}});
    assert_eq!(body["input"][0], json!({"type": "message", "role": "developer", "content": [text]}));
    assert_eq!(body.get("instructions"), None);
    for id in ["gpt-5.4", "gpt-4o", "gpt-oss-20b"] {
        assert_eq!(sent(OpenAiResponses, id, &with_tools()).await.0["instructions"], "Be brief.");
    }
}

/// Calls and their results do not count.
fn breaks_alternation(body: &Value) -> bool {
    let counts = |message: &&Value| message["role"] != "system" && message["role"] != "tool";
    let speakers = body["messages"].as_array().unwrap().iter().filter(counts);
    let speakers = speakers.filter(|message| message.get("tool_calls").is_none());
    speakers.enumerate().any(|(place, message)| (message["role"] == "user") != (place % 2 == 0))
}

#[tokio::test]
async fn a_template_that_wants_roles_to_alternate_gets_every_history_in_that_form() {
    let histories: [fn(&mut ModelRequest); 5] = [
        |request| request.messages.push(Message::user("Say \"it\"")),
        |request| request.messages.push(Message::user([Part::text("Say \"it\""), picture()])),
        |request| {
            call_and_result(request, "a", Part::text("x"));
            request.messages.push(Message::user("Say \"it\""));
        },
        |request| {
            call_and_result(request, "a", picture());
            request.messages.push(Message::user("Say \"it\""));
        },
        |request| {
            request.messages.push(AssistantMessage::new("lab:test", "Say \"it\""));
            continue_with(request, &AssistantMessage::new("lab:test", "More"));
        },
    ];
    for history in histories {
        let refusal = Reply::error(500, "Conversation roles must alternate user/assistant/user/assistant/...");
        let server = refusing(OpenAiChat, refusal, breaks_alternation).await;
        let client = server.client(OpenAiChat).await;
        let mut request = with_tools();
        history(&mut request);
        client.reply(request.clone()).await.unwrap();
        client.reply(request).await.unwrap();
        let text = server.last().text;
        assert!(text.contains("Hello") && text.contains(r#"Say \"it\""#), "{text}");
        assert_eq!(server.seen().len(), 3);
    }
}

#[tokio::test]
async fn a_schema_goes_beside_tools_only_to_models_that_take_both() {
    let mut request = with_tools();
    request.output_schema = Some(object_schema());
    for (protocol, id, place, is_sent) in [
        (Anthropic, CLAUDE, "/output_config/format", true),
        (OpenAiResponses, GPT, "/text/format", true),
        (Gemini, "gemini-3.8-flash", "/generationConfig/responseJsonSchema", true),
        (Anthropic, "smollm2", "/output_config/format", false),
        (OpenAiResponses, "smollm2", "/text/format", false),
        (Gemini, "gemini-2.5-flash", "/generationConfig/responseJsonSchema", false),
    ] {
        let (body, _) = sent(protocol, id, &request).await;
        assert_eq!((body.pointer(place).is_some(), body.get("tools").is_some()), (is_sent, true), "{id}");
    }
    request.settings.tool_choice = Some(ToolChoice::None);
    let (body, _) = sent(OpenAiChat, "openai/gpt-oss-120b", &request).await;
    assert_eq!((body.get("response_format").is_some(), body.get("tools")), (true, None));
}

#[tokio::test]
async fn an_enum_is_enforced_inside_an_object_and_comes_back_bare() {
    let mut request = hello();
    request.output_schema = Some(Arc::new(json!({"type": "string", "enum": ["red", "green"]})));
    let pieces = [json!({"content": r#"{"final_answer": "#}), json!({"content": r#""red"}"#})];
    let server = Server::replying([Reply::deltas(pieces), Reply::text(r#""green""#)]).await;
    let client = server.client(OpenAiChat).await;
    for expected in [r#""red""#, r#""green""#] {
        let mut heard = Heard::default();
        let reply = client.generate(request.clone(), &mut heard).await.unwrap();
        assert_eq!((&*reply.parts.text(), &*heard.text), (expected, expected));
    }
    let format = &server.last().json()["response_format"]["json_schema"];
    assert_eq!(format["schema"]["properties"]["final_answer"]["enum"], json!(["red", "green"]));
    assert_eq!(format["strict"], true);
}

#[tokio::test]
async fn claude_gets_an_optional_enum_as_a_union() {
    let mut request = hello();
    let size = json!({"type": ["string", "null"], "enum": ["s", "l", null], "description": "Size"});
    request.output_schema = Some(Arc::new(json!({"type": "object", "properties": {"size": size}})));
    let (body, _) = sent(Anthropic, CLAUDE, &request).await;
    let union = json!([{"type": "string", "enum": ["s", "l"]}, {"type": "null"}]);
    let sent = &body["output_config"]["format"]["schema"]["properties"]["size"];
    assert_eq!(*sent, json!({"description": "Size", "anyOf": union}));
}

#[tokio::test]
async fn a_typed_turn_sends_its_schema_from_the_first_step_and_leaves_the_system_prompt_alone() {
    let look = || keelwork_core::tool::Tool::new("look", "Look", |_: Value, _| async { Ok("x") });
    for (schema_support, is_enforced) in [(Some(keelwork_models::SchemaSupport::Always), true), (None, false)] {
        let server = Server::replying([Reply::text(r#"{"n": 1}"#)]).await;
        let mut endpoint = server.endpoint();
        endpoint.output_schema = schema_support;
        let agent = keelwork::standard().plugin(models(endpoint)).tool(look()).build().await.unwrap();
        let session = agent.session("ann", "s").await.unwrap();
        session.turn("Count").output_schema((*object_schema()).clone()).await.unwrap();
        let body = server.last().json();
        assert_eq!((body.get("response_format").is_some(), body.get("tools").is_some()), (is_enforced, true));
        assert_eq!(body["messages"][0]["role"], "user");
    }
}

#[tokio::test]
async fn geminis_continuation_is_an_unfinished_reply() {
    let candidate = json!({"content": {"parts": [{"text": "Once upon"}]}, "finishReason": "CONTINUATION"});
    let server = Server::replying([Reply::events([json!({"candidates": [candidate]})])]).await;
    assert_eq!(server.client(Gemini).await.reply(hello()).await.unwrap().finish, Finish::Length);
}
