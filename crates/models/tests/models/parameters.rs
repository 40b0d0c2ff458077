//! Settings, schemas and an endpoint's habits, in each protocol's own words.

use std::{collections::BTreeMap, sync::Arc};

use keelwork_core::message::{AssistantMessage, Part, ToolCall};
use keelwork_core::model::{Effort, ModelRequest, ToolChoice};
use keelwork_core::{json::schema_for, tool::ToolDefinition};
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use keelwork_models::{Endpoint, MaxTokensField, SchemaSupport};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::conversation::{continue_with, hello, with_tools};
use crate::rules::{PROTOCOLS, strict};
use crate::server::models;

/// The body that a strict server accepted.
async fn sent(protocol: Protocol, id: &str, request: &ModelRequest, adjust: impl FnOnce(&mut Endpoint)) -> Value {
    let server = strict(protocol, None).await;
    let mut endpoint = server.endpoint().protocol(protocol);
    adjust(&mut endpoint);
    let reply = models(endpoint).model(format!("lab:{id}")).build().await.unwrap().reply(request.clone()).await;
    reply.unwrap_or_else(|error| panic!("{error}: {}", server.last().text));
    server.last().json()
}

async fn options(protocol: Protocol, id: &str, request: &ModelRequest) -> Value {
    let mut body = sent(protocol, id, request, |_| ()).await;
    let content = ["model", "tools", "messages", "input", "contents", "system", "instructions", "systemInstruction"];
    body.as_object_mut().unwrap().retain(|name, _| !content.contains(&name.as_str()));
    body
}

#[tokio::test]
async fn what_is_unset_is_left_out() {
    let mut request = hello();
    request.settings.tool_choice = Some(ToolChoice::Required);
    assert_eq!(
        options(OpenAiChat, "m", &request).await,
        json!({"stream": true, "stream_options": {"include_usage": true}})
    );
    let responses = json!({"stream": true, "store": false, "include": ["reasoning.encrypted_content"]});
    assert_eq!(options(OpenAiResponses, "m", &request).await, responses);
    assert_eq!(options(Anthropic, "m", &request).await, json!({"stream": true, "max_tokens": 16384}));
    assert_eq!(options(Gemini, "m", &request).await, json!({}));
}

#[tokio::test]
async fn temperature_limit_and_tool_choice_reach_each_protocol() {
    let mut request = with_tools();
    (request.settings.temperature, request.settings.max_output_tokens) = (Some(0.5), Some(8));
    request.settings.tool_choice = Some(ToolChoice::Tool("ls".into()));
    assert_eq!(
        options(OpenAiChat, "m", &request).await,
        json!({"stream": true, "stream_options": {"include_usage": true}, "temperature": 0.5, "max_tokens": 8,
               "tool_choice": {"type": "function", "function": {"name": "ls"}}})
    );
    assert_eq!(
        options(OpenAiResponses, "gpt-4.1", &request).await,
        json!({"stream": true, "store": false, "temperature": 0.5, "max_output_tokens": 16,
               "tool_choice": {"type": "function", "name": "ls"}})
    );
    assert_eq!(
        options(Anthropic, "m", &request).await,
        json!({"stream": true, "temperature": 0.5, "max_tokens": 8, "tool_choice": {"type": "tool", "name": "ls"}})
    );
    assert_eq!(
        options(Gemini, "m", &request).await,
        json!({"generationConfig": {"temperature": 0.5, "maxOutputTokens": 8},
               "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["ls"]}}})
    );
}

#[tokio::test]
async fn effort_takes_the_form_that_the_model_knows() {
    let mut request = with_tools();
    (request.settings.effort, request.settings.temperature) = (Some(Effort::High), Some(0.5));
    let expected = [
        (OpenAiChat, "m", "/reasoning_effort", json!("high")),
        (OpenAiResponses, "m", "/reasoning/effort", json!("high")),
        (Anthropic, "claude-sonnet-5", "/output_config/effort", json!("high")),
        (Anthropic, "claude-sonnet-5", "/thinking", json!({"type": "adaptive", "display": "summarized"})),
        (Anthropic, "claude-haiku-4-5", "/thinking", json!({"type": "enabled", "budget_tokens": 16384})),
        (Gemini, "gemini-3.8-flash", "/generationConfig/thinkingConfig/thinkingLevel", json!("HIGH")),
        (Gemini, "gemini-2.5-flash", "/generationConfig/thinkingConfig/thinkingBudget", json!(24576)),
    ];
    for (protocol, id, place, value) in expected {
        assert_eq!(options(protocol, id, &request).await.pointer(place), Some(&value), "{id}");
    }
}

#[tokio::test]
async fn thinking_gives_way_where_anthropic_would_refuse_it() {
    let changes: [fn(&mut ModelRequest); 3] = [
        |request| request.settings.tool_choice = Some(ToolChoice::Required),
        |request| request.settings.max_output_tokens = Some(1000),
        |request| {
            continue_with(
                request,
                &AssistantMessage::new("other:x", Part::ToolCall(ToolCall::new("a", "ls", json!({})))),
            )
        },
    ];
    for change in changes {
        let mut request = with_tools();
        request.settings.effort = Some(Effort::Medium);
        change(&mut request);
        assert_eq!(options(Anthropic, "claude-haiku-4-5", &request).await.get("thinking"), None);
    }
}

#[tokio::test]
async fn an_endpoint_can_state_its_habits() {
    let mut request = hello();
    request.settings.max_output_tokens = Some(50);
    let habits = |endpoint: &mut Endpoint| {
        (endpoint.max_tokens_field, endpoint.stream_usage) = (Some(MaxTokensField::MaxCompletionTokens), Some(false));
    };
    let messages = json!([{"role": "user", "content": "Hello"}]);
    assert_eq!(
        sent(OpenAiChat, "a:b", &request, habits).await,
        json!({"model": "a:b", "stream": true, "max_completion_tokens": 50, "messages": messages})
    );
}

#[tokio::test]
async fn extra_body_fields_are_merged_and_extra_tools_added() {
    let mut request = with_tools();
    request.settings.temperature = Some(0.5);
    let extra = json!({"generationConfig": {"topK": 3}, "tools": [{"googleSearch": {}}]});
    let add = |endpoint: Endpoint, name: &str| endpoint.body_field(name, extra[name].clone());
    let adjust = |endpoint: &mut Endpoint| *endpoint = add(add(endpoint.clone(), "generationConfig"), "tools");
    let body = sent(Gemini, "m", &request, adjust).await;
    assert_eq!(body["generationConfig"], json!({"temperature": 0.5, "topK": 3}));
    assert_eq!(
        (&body["tools"][0], &body["tools"][1]["functionDeclarations"][0]["name"]),
        (&extra["tools"][0], &json!("read"))
    );
}

#[derive(JsonSchema)]
#[allow(dead_code)]
struct Receipt {
    /// In cents.
    total: u64,
    note: Option<String>,
    lines: Vec<Line>,
    payer: Option<Line>,
    method: Method,
}

#[derive(JsonSchema)]
#[allow(dead_code)]
struct Line {
    format: String,
}

#[derive(JsonSchema)]
#[serde(tag = "kind")]
#[allow(dead_code)]
enum Method {
    Cash,
    Card { digits: u16 },
}

#[derive(JsonSchema)]
#[allow(dead_code)]
struct Loose {
    counts: BTreeMap<String, u8>,
    pair: (u8, String),
    anything: Value,
}

#[derive(JsonSchema)]
#[allow(dead_code)]
struct Tree {
    children: Vec<Tree>,
}

fn native_schema(body: &Value) -> Option<&Value> {
    let places = [
        "/response_format/json_schema/schema",
        "/text/format/schema",
        "/output_config/format/schema",
        "/generationConfig/responseJsonSchema",
    ];
    places.into_iter().find_map(|place| body.pointer(place))
}

#[tokio::test]
async fn a_derived_output_schema_is_enforced_where_it_can_be_and_stated_where_not() {
    let schemas = [
        (schema_for::<Receipt>(), [true, true, true, true]),
        (schema_for::<Loose>(), [true, true, false, true]),
        (schema_for::<Tree>(), [true, true, false, true]),
        (schema_for::<Method>(), [true, true, true, true]),
        (schema_for::<Vec<u8>>(), [true, true, true, true]),
    ];
    for (schema, enforced) in schemas {
        let mut request = hello();
        request.output_schema = Some(Arc::new(schema));
        for (protocol, enforced) in PROTOCOLS.into_iter().zip(enforced) {
            let body = sent(protocol, "m", &request, |_| ()).await;
            let stated = body.to_string().contains("matching this JSON Schema");
            assert_eq!((native_schema(&body).is_some(), stated), (enforced, !enforced), "{protocol}: {body}");
        }
    }
}

#[tokio::test]
async fn a_strict_schema_keeps_properties_that_are_named_like_keywords() {
    let mut request = hello();
    request.output_schema = Some(Arc::new(schema_for::<Receipt>()));
    let format = sent(OpenAiResponses, "m", &request, |_| ()).await["text"]["format"].take();
    assert_eq!(format["strict"], true);
    assert_eq!(format["schema"]["properties"]["total"], json!({"type": "integer", "description": "In cents."}));
    assert_eq!(format["schema"]["properties"]["lines"]["items"]["properties"], json!({"format": {"type": "string"}}));
}

#[tokio::test]
async fn a_property_that_may_be_absent_but_not_null_is_not_made_compulsory() {
    let mut request = hello();
    request.output_schema = Some(Arc::new(json!({"type": "object", "properties": {"note": {"type": "string"}}})));
    let format = sent(OpenAiResponses, "m", &request, |_| ()).await["text"]["format"].take();
    assert_eq!((&format["strict"], format["schema"].get("required")), (&json!(false), None));
}

#[tokio::test]
async fn a_compatible_server_gets_no_schema_while_it_may_call_tools() {
    let mut request = with_tools();
    request.output_schema = Some(Arc::new(schema_for::<Line>()));
    assert_eq!(native_schema(&sent(OpenAiChat, "m", &request, |_| ()).await), None);
    let insist = |endpoint: &mut Endpoint| endpoint.output_schema = Some(SchemaSupport::Always);
    assert!(native_schema(&sent(OpenAiChat, "m", &request, insist).await).is_some());
    request.settings.tool_choice = Some(ToolChoice::None);
    assert!(native_schema(&sent(OpenAiChat, "m", &request, |_| ()).await).is_some());
}

#[tokio::test]
async fn derived_tool_parameters_are_taken_everywhere() {
    let schemas = [schema_for::<Method>(), schema_for::<Receipt>(), schema_for::<Loose>(), schema_for::<Tree>()];
    let mut request = hello();
    request.tools = schemas
        .into_iter()
        .zip(["a", "b", "c", "d"])
        .map(|(schema, name)| ToolDefinition::new(name, "", schema))
        .collect();
    for protocol in PROTOCOLS {
        let body = sent(protocol, "m", &request, |_| ()).await.to_string();
        assert!(body.contains("digits") && body.contains("Cash") && body.contains("Card"), "{body}");
    }
}

#[tokio::test]
async fn one_client_keeps_requests_with_different_settings_apart() {
    let server = strict(OpenAiChat, None).await;
    let client = server.client(OpenAiChat).await;
    for round in (0..20_u32).chain([19, 0]) {
        let mut request = hello();
        (request.system, request.settings.max_output_tokens) =
            (format!("Prompt {}", round / 2).into(), Some(round + 1));
        client.reply(request.clone()).await.unwrap();
        let body = server.last().json();
        assert_eq!((&body["max_tokens"], &body["messages"][0]["content"]), (&json!(round + 1), &json!(request.system)));
    }
}
