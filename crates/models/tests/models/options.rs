//! Options for one turn, model or provider, in each protocol's own words.

use std::sync::Arc;

use keelwork_conformance::models::model::Scene;
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{Effort, ModelRequest};
use keelwork_core::{Owner, Usage, Usd};
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use keelwork_models::{CacheLifetime, Models, Price, ProviderOptions, ServiceTier};
use serde_json::{Value, json};

use crate::clouds::{Route, token_server};
use crate::conversation::{hello, with_tools};
use crate::kits::stage::play;
use crate::rules::{PROTOCOLS, strict};
use crate::server::{Reply, Seen, Server, models};

const CLAUDE: &str = "claude-sonnet-4-5";
const GPT: &str = "gpt-6.2-sol";
const GEMINI: &str = "gemini-3.8-flash";

fn with(options: ProviderOptions) -> ModelRequest {
    let mut request = with_tools();
    request.settings.options = Some(Arc::new(options));
    request
}

fn lab(server: &Server, protocol: Protocol, id: &str) -> Models {
    models(server.endpoint().protocol(protocol)).model(format!("lab:{id}"))
}

/// The request that a strict server accepted at the first try, and its reply.
async fn sent(protocol: Protocol, id: &str, request: ModelRequest) -> (Seen, AssistantMessage) {
    let server = strict(protocol, None).await;
    let reply = lab(&server, protocol, id).build().await.unwrap().reply(request).await.unwrap();
    assert_eq!(server.seen().len(), 1);
    (server.last(), reply)
}

async fn sent_to_cloud(route: Route, options: ProviderOptions) -> Seen {
    let server = route.greeting().await;
    let tokens = token_server().await;
    let models = route.models(&server, &tokens, crate::clouds::AWS_KEYS);
    models.build().await.unwrap().reply(with(options)).await.unwrap();
    server.last()
}

#[tokio::test]
async fn each_option_goes_in_its_protocols_field() {
    let tier = |tier| ProviderOptions::new().service_tier(tier);
    let user = || ProviderOptions::new().user("u1");
    let long = || ProviderOptions::new().cache_lifetime(CacheLifetime::Long);
    let strict = || ProviderOptions::new().strict_tools(true);
    for (protocol, id, options, place, expected) in [
        (OpenAiChat, GPT, tier(ServiceTier::Flex), "/service_tier", json!("flex")),
        (OpenAiResponses, GPT, tier(ServiceTier::Standard), "/service_tier", json!("default")),
        (Anthropic, CLAUDE, tier(ServiceTier::Standard), "/service_tier", json!("standard_only")),
        (Gemini, GEMINI, tier(ServiceTier::Priority), "/serviceTier", json!("priority")),
        (OpenAiChat, "llama", user(), "/user", json!("u1")),
        (OpenAiResponses, GPT, user(), "/safety_identifier", json!("u1")),
        (Anthropic, CLAUDE, user(), "/metadata/user_id", json!("u1")),
        (OpenAiResponses, GPT, ProviderOptions::new().cache_key("k"), "/prompt_cache_key", json!("k")),
        (OpenAiResponses, GPT, long(), "/prompt_cache_options/ttl", json!("12h")),
        (OpenAiResponses, "gpt-5.1", long(), "/prompt_cache_retention", json!("24h")),
        (Anthropic, CLAUDE, long(), "/system/0/cache_control/ttl", json!("1h")),
        (OpenAiChat, CLAUDE, long(), "/messages/0/content/0/cache_control/ttl", json!("1h")),
        (OpenAiChat, GPT, strict(), "/tools/0/function/strict", json!(true)),
        (OpenAiResponses, GPT, strict(), "/tools/0/parameters/additionalProperties", json!(false)),
        (Anthropic, CLAUDE, strict(), "/tools/0/strict", json!(true)),
        (Gemini, GEMINI, strict(), "/toolConfig/functionCallingConfig/mode", json!("VALIDATED")),
    ] {
        let (seen, reply) = sent(protocol, id, with(options)).await;
        assert_eq!(seen.json().pointer(place), Some(&expected), "{protocol}: {}", seen.text);
        assert_eq!(reply.warnings, []);
    }
}

#[tokio::test]
async fn the_clouds_have_fields_of_their_own() {
    let options = ProviderOptions::new().service_tier(ServiceTier::Flex).user("u1").header("x-team", "shop");
    let bedrock = sent_to_cloud(Route::Bedrock, options.clone().cache_lifetime(CacheLifetime::Long).strict_tools(true));
    let bedrock = bedrock.await.json();
    assert_eq!(json!([bedrock["serviceTier"], bedrock["requestMetadata"]]), json!([{"type": "flex"}, {"user": "u1"}]));
    assert_eq!(bedrock["system"][1]["cachePoint"]["ttl"], "1h");
    assert_eq!(bedrock["toolConfig"]["tools"][0]["toolSpec"]["strict"], true);
    let vertex = sent_to_cloud(Route::VertexGemini, options).await;
    assert_eq!(vertex.header("x-vertex-ai-llm-shared-request-type"), Some("flex"));
    assert_eq!(vertex.json()["labels"], json!({"user": "u1"}));
}

#[tokio::test]
async fn an_option_that_a_protocol_lacks_is_a_warning() {
    for (protocol, options) in [
        (Anthropic, ProviderOptions::new().service_tier(ServiceTier::Flex)),
        (Anthropic, ProviderOptions::new().cache_key("k")),
        (Gemini, ProviderOptions::new().user("u1")),
        (Gemini, ProviderOptions::new().cache_lifetime(CacheLifetime::Long)),
    ] {
        let (seen, reply) = sent(protocol, "m", with(options)).await;
        assert_eq!(seen.text, sent(protocol, "m", with_tools()).await.0.text);
        assert_eq!(reply.warnings.iter().map(|it| it.code()).collect::<Vec<_>>(), ["model.setting_ignored"]);
    }
}

#[tokio::test]
async fn a_turns_options_come_before_its_models_and_those_before_the_providers() {
    let layer = |name: &str| {
        let options = ProviderOptions::new().body_field("extra", json!({name: true, "last": name}));
        options.header("X-Last", name).header(format!("x-{name}"), "yes")
    };
    for protocol in PROTOCOLS {
        let server = strict(protocol, None).await;
        let models = lab(&server, protocol, "m").configure(|it| {
            it.options.insert("lab".into(), layer("provider"));
            it.options.insert("lab:m".into(), layer("model"));
            it.options.insert("lab:other".into(), layer("other"));
        });
        let client = models.build().await.unwrap();
        client.reply(with(layer("turn"))).await.unwrap();
        let seen = server.last();
        assert_eq!(seen.json()["extra"], json!({"provider": true, "model": true, "turn": true, "last": "turn"}));
        assert_eq!((seen.header("x-last"), seen.header("x-provider")), (Some("turn"), Some("yes")));
        client.reply(with_tools()).await.unwrap();
        assert_eq!((server.last().header("x-last"), server.last().header("x-turn")), (Some("model"), None));
    }
}

#[tokio::test]
async fn an_owner_is_named_only_on_request_and_only_by_a_hash() {
    let server = strict(OpenAiResponses, None).await;
    let client = lab(&server, OpenAiResponses, GPT).build().await.unwrap();
    let mut ids = Vec::new();
    for (owner, identifies) in [("ada", true), ("bob", true), ("ada", true), ("ada", false)] {
        let mut request = with(ProviderOptions::new().identify_owner(identifies));
        request.owner = Some(Owner::new(format!("{owner}@example.com")).unwrap());
        client.reply(request).await.unwrap();
        let body = server.last().json();
        assert!(!server.last().text.contains("example.com") && body["safety_identifier"] == body["prompt_cache_key"]);
        ids.push(body["safety_identifier"].clone());
    }
    assert!(ids[0].is_string() && ids[0] == ids[2] && ids[0] != ids[1] && ids[3].is_null(), "{ids:?}");
}

#[tokio::test]
async fn options_that_would_leak_or_pass_a_check_are_refused_in_a_request_and_in_configuration() {
    let server = strict(OpenAiChat, None).await;
    let client = server.client(OpenAiChat).await;
    let field = |name, value: Value| ProviderOptions::new().body_field(name, value);
    for (options, words) in [
        (ProviderOptions::new().header("Authorization", "hush"), "headers_env"),
        (ProviderOptions::new().header("Host", "hush"), "HTTP client"),
        (ProviderOptions::new().header("x-a", "hush\r\nx-b: 1"), "control character"),
        (field("model", json!("dearer")), "`body.model`"),
        (field("tools", json!([])), "`body.tools`"),
        (field("web_search_options", json!({})), "hosted tool"),
        (field("max_tokens", json!(9)), "max_output_tokens"),
        (field("generation_config", json!({"max_output_tokens": 9})), "max_output_tokens"),
        (field("mcp_servers", json!([])), "set by Keelwork"),
        (field("additionalModelRequestFields", json!({"tools": []})), "set by Keelwork"),
        (field("generationConfig", json!({"maxOutputTokens": 9})), "max_output_tokens"),
    ] {
        let error = client.reply(with(options.clone())).await.unwrap_err();
        assert_eq!(error.code(), "input.invalid_setting");
        assert!(error.message().contains(words) && !error.message().contains("hush"), "{error}");
        let models = models(server.endpoint()).configure(|it| _ = it.options.insert("lab".into(), options));
        assert!(models.build().await.unwrap_err().message().contains(words));
    }
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn a_turns_fields_and_headers_do_not_go_to_another_providers_fallback() {
    let first = Server::replying([Reply::error(503, "Busy")]).await;
    let second = strict(OpenAiChat, None).await;
    let models = models(first.endpoint()).endpoint("spare", second.endpoint());
    let client = models.configure(|it| it.fallback_model = Some("spare:m".into())).build().await.unwrap();
    client.reply(with(ProviderOptions::new().body_field("seed", 7).header("x-team", "shop").user("u1"))).await.unwrap();
    assert_eq!((&first.last().json()["seed"], first.last().header("x-team")), (&json!(7), Some("shop")));
    assert_eq!((second.last().json().get("seed"), second.last().header("x-team")), (None, None));
    assert_eq!(second.last().json()["user"], "u1");
}

#[tokio::test]
async fn the_priority_tier_and_a_long_cache_are_counted_in_the_cost() {
    let dollars = |dollars: f64| Some(Usd::try_from(dollars).unwrap());
    let usage = json!({"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 0});
    let written =
        Reply::events([json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})]);
    let server = Server::replying([written]).await;
    let client = lab(&server, Anthropic, CLAUDE).build().await.unwrap();
    assert_eq!(client.reply(with_tools()).await.unwrap().cost_usd, dollars(0.00375));
    let long = ProviderOptions::new().cache_lifetime(CacheLifetime::Long);
    assert_eq!(client.reply(with(long)).await.unwrap().cost_usd, dollars(0.006));

    // A configured price covers the model's own options, and not a turn's.
    let server = Server::replying([play(OpenAiChat, &Scene::Usage(Usage::new(1000, 0)))]).await;
    let priority = ProviderOptions::new().service_tier(ServiceTier::Priority);
    let price: Price = serde_json::from_value(json!({"input": 1, "output": 1})).unwrap();
    for (own, expected) in [(ProviderOptions::new(), 0.002), (priority.clone(), 0.001)] {
        let models = models(server.endpoint()).configure(|it| {
            it.prices.insert("lab:test".into(), price.clone());
            it.options.insert("lab".into(), own);
        });
        let reply = models.build().await.unwrap().reply(with(priority.clone())).await.unwrap();
        assert_eq!(reply.cost_usd, dollars(expected));
    }
}

#[tokio::test]
async fn a_server_that_refuses_strict_tools_is_asked_without() {
    let server = Server::replying([Reply::error(400, "Unknown field: strict"), Reply::text("Hi")]).await;
    server.client(OpenAiChat).await.reply(with(ProviderOptions::new().strict_tools(true))).await.unwrap();
    assert_eq!(server.seen().iter().map(|seen| seen.text.contains("strict")).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test]
async fn every_effort_becomes_the_nearest_that_the_model_has() {
    let level = "/generationConfig/thinkingConfig/thinkingLevel";
    for (protocol, id, place, expected) in [
        (OpenAiChat, "unknown", "/reasoning_effort", "none minimal low medium high xhigh max"),
        (OpenAiResponses, "gpt-5.2", "/reasoning/effort", "none low low medium high xhigh xhigh"),
        (Anthropic, "claude-opus-4-6", "/output_config/effort", "low low low medium high max max"),
        (Gemini, "gemini-3.5-flash", level, "MINIMAL MINIMAL LOW MEDIUM HIGH HIGH HIGH"),
    ] {
        let mut all = Vec::new();
        for effort in Effort::ALL {
            let mut request = hello();
            request.settings.effort = Some(effort);
            all.push(sent(protocol, id, request).await.0.json().pointer(place).unwrap().as_str().unwrap().to_owned());
        }
        assert_eq!(all.join(" "), expected, "{id}");
    }
}
