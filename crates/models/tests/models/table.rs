//! The built-in table of models, and what a reply is known to have cost.

use keelwork_core::event::TurnStatus;
use keelwork_core::model::{Model, ModelChoice};
use keelwork_core::{Usage, Usd};
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use keelwork_models::{AssistantMessage, Client, ModelInfo, Models, Price};
use serde_json::{Value, json};

use crate::conversation::hello;
use crate::server::{NO_VARIABLES, Reply, Server, models};

fn usd(dollars: f64) -> Option<Usd> {
    dollars.try_into().ok()
}

fn on(server: &Server, protocol: Protocol, id: &str) -> Models {
    models(server.endpoint().protocol(protocol)).model(format!("lab:{id}"))
}

/// The reply of the model `id` when its server gives `body`.
async fn reply(protocol: Protocol, id: &str, body: Value) -> AssistantMessage {
    let server = Server::replying([Reply::events([body])]).await;
    on(&server, protocol, id).build().await.unwrap().reply(hello()).await.unwrap()
}

fn chat(usage: Value) -> Value {
    json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage})
}

fn claude(model: &str, usage: Value) -> Value {
    let content = json!([{"type": "text", "text": "Hi"}]);
    json!({"type": "message", "model": model, "content": content, "stop_reason": "end_turn", "usage": usage})
}

fn window_and_price(client: &Client, name: &str) -> (Option<u32>, bool) {
    let profile = client.profile(&ModelChoice::Named(name.into()));
    (profile.context_window, profile.rates.is_some())
}

#[tokio::test]
async fn a_model_is_known_by_its_provider_or_behind_a_gateway_by_its_makers_id() {
    let server = Server::replying([Reply::text("")]).await;
    let client = models(server.endpoint()).build().await.unwrap();
    for (name, window, is_priced) in [
        ("anthropic:claude-sonnet-5-6", Some(1_000_000), true),
        ("anthropic:claude-sonnet-5-6-20261221", Some(1_000_000), true),
        ("openai:gpt-6.2-sol-2026-11-17", Some(1_050_000), true),
        ("google:models/gemini-3.8-flash", Some(1_048_576), true),
        ("groq:openai/gpt-oss-120b", Some(131_072), true),
        ("anthropic:claude-unheard-of", Some(200_000), false),
        ("lab:deepseek-flash", Some(1_000_000), true),
        ("lab:anthropic/claude-sonnet-5.6", Some(1_000_000), true),
        ("lab:openai/gpt-oss-120b", None, false),
        ("lab:claude-sonnet", None, false),
        ("ollama:deepseek-flash", None, false),
    ] {
        assert_eq!(window_and_price(&client, name), (window, is_priced), "{name}");
    }
}

#[tokio::test]
async fn configuration_overrides_the_table_fact_by_fact() {
    const NAME: &str = "anthropic:claude-sonnet-5-6";
    let models = Models::new().environment(NO_VARIABLES).configure(|options| {
        options.catalog.insert(NAME.into(), ModelInfo::with_context_window(9000));
        options.prices.insert(NAME.into(), Price::new(1.0, 1.0).unwrap());
    });
    let profile = models.build().await.unwrap().profile(&NAME.into());
    assert_eq!((profile.context_window, profile.max_output_tokens), (Some(9000), Some(128_000)));
    assert_eq!(profile.rates.map(|rates| rates.output), usd(1.0));
}

#[tokio::test]
async fn cached_tokens_and_long_prompts_have_their_own_rates() {
    let usage = |prompt: u64| {
        let details = json!({"cached_tokens": 100_000, "cache_write_tokens": 100_000});
        chat(json!({"prompt_tokens": prompt, "completion_tokens": 1000, "prompt_tokens_details": details}))
    };
    assert_eq!(reply(OpenAiChat, "gpt-6.2-sol", usage(272_000)).await.cost_usd, usd(0.144 + 0.01 + 0.25 + 0.01));
    assert_eq!(reply(OpenAiChat, "gpt-6.2-sol", usage(300_000)).await.cost_usd, usd(0.4 + 0.02 + 0.5 + 0.015));

    let client = Models::new().environment(NO_VARIABLES).build().await.unwrap();
    let rates = client.profile(&"openai:gpt-6.2-sol".into()).rates.unwrap();
    let worst = [100_000, 300_000].map(|prompt| Some(rates.cost(Usage::new(prompt, 1000))));
    assert_eq!(worst, [usd(0.25 + 0.01), usd(1.5 + 0.015)]);
}

#[tokio::test]
async fn a_routers_own_figure_replaces_a_listed_price_but_not_a_configured_one() {
    let usage = |more: Value| {
        let mut usage = json!({"prompt_tokens": 1_000_000, "completion_tokens": 0, "cost": 0.25});
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        chat(usage)
    };
    for (more, cost) in [
        (json!({}), 0.25),
        (json!({"is_byok": false, "cost_details": {"upstream_inference_cost": 5}}), 0.25),
        (json!({"is_byok": true, "cost_details": {"upstream_inference_cost": 5}}), 5.25),
        (json!({"is_byok": true}), 2.0),
        (json!({"cost": -1}), 2.0),
        (json!({"cost": {"total": 1}}), 2.0),
    ] {
        assert_eq!(reply(OpenAiChat, "claude-sonnet-5-6", usage(more.clone())).await.cost_usd, usd(cost), "{more}");
    }
    let server = Server::replying([Reply::events([usage(json!({}))])]).await;
    let priced = models(server.endpoint())
        .configure(|options| drop(options.prices.insert("lab:test".into(), Price::new(7.0, 0.0).unwrap())));
    assert_eq!(priced.build().await.unwrap().reply(hello()).await.unwrap().cost_usd, usd(7.0));
}

#[tokio::test]
async fn geminis_tool_tokens_are_input_however_often_they_are_reported() {
    let counts = json!({"promptTokenCount": 30, "toolUsePromptTokenCount": 900, "candidatesTokenCount": 2});
    let server = Server::replying([Reply::events([
        json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": counts}),
        json!({"usageMetadata": counts}),
        json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"candidatesTokenCount": 3}}),
    ])])
    .await;
    assert_eq!(server.client(Gemini).await.reply(hello()).await.unwrap().usage, Some(Usage::new(930, 3)));
}

#[tokio::test]
async fn anthropics_iterations_are_counted_once_each_at_their_own_models_price() {
    let pass = |kind: &str, model: Option<&str>| json!({"type": kind, "model": model, "input_tokens": 100_000});
    let usage = |iterations: Value| json!({"input_tokens": 100_000, "output_tokens": 0, "iterations": iterations});
    const SONNET: &str = "claude-sonnet-5-6";
    const HAIKU: &str = "claude-haiku-4-5";
    for (iterations, input, cost) in [
        (json!([pass("message", None)]), 100_000, 0.2),
        (json!([pass("compaction", None), pass("message", None)]), 200_000, 0.4),
        (json!([pass("message", None), pass("advisor_message", Some(HAIKU))]), 200_000, 0.3),
        (json!([pass("message", Some(SONNET)), pass("fallback_message", Some(HAIKU))]), 200_000, 0.3),
    ] {
        let reply = reply(Anthropic, SONNET, claude(SONNET, usage(iterations.clone()))).await;
        assert_eq!((reply.usage.unwrap().input, reply.cost_usd), (input, usd(cost)), "{iterations}");
    }
}

#[tokio::test]
async fn a_reply_keeps_the_providers_id_and_the_model_that_answered() {
    let choices = json!([{"delta": {"content": "Hi"}, "finish_reason": "stop"}]);
    let mut message = claude("real", json!({}));
    message["id"] = "r1".into();
    for (protocol, body) in [
        (OpenAiChat, json!({"id": "r1", "model": "real", "choices": choices})),
        (OpenAiResponses, json!({"type": "response.completed", "response": {"id": "r1", "model": "real"}})),
        (Anthropic, message),
        (Gemini, json!({"responseId": "r1", "modelVersion": "real", "candidates": [{"finishReason": "STOP"}]})),
    ] {
        let other = reply(protocol, "auto", body.clone()).await;
        let origin = (&*other.model, other.response_model.as_deref(), other.request_id.as_deref());
        assert_eq!(origin, ("lab:auto", Some("real"), Some("r1")), "{protocol}");
        assert_eq!(reply(protocol, "real", body).await.response_model, None, "{protocol}");
    }
    for header in ["request-id", "x-request-id"] {
        let body = Reply::events([json!({"id": "r1", "choices": choices})]).header(header, "req_9");
        let server = Server::replying([body, Reply::error(400, "No").header(header, "req_10")]).await;
        let client = server.client(OpenAiChat).await;
        assert_eq!(client.reply(hello()).await.unwrap().request_id.as_deref(), Some("req_9"));
        assert!(client.reply(hello()).await.unwrap_err().message().contains("req_10"));
    }
}

#[tokio::test]
async fn a_cap_on_money_needs_no_configured_price() {
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    let server = Server::replying([Reply::events([claude("claude-sonnet-5-6", usage)])]).await;
    let agent = keelwork::standard().plugin(on(&server, Anthropic, "claude-sonnet-5-6")).build().await.unwrap();
    let session = agent.session("ann", "s").await.unwrap();
    let outcome = session.turn("Hello").max_cost(Usd::from_cents(100)).await.unwrap();
    assert_eq!((outcome.status, outcome.cost_usd), (TurnStatus::Completed, usd(0.003)));
    assert_eq!(server.last().json()["max_tokens"], 32_000, "a model that thinks needs the room");
    let outcome = session.turn("Hello").max_cost(Usd::from_nanos(1000)).await.unwrap();
    assert_eq!((outcome.status, server.seen().len()), (TurnStatus::Partial, 1));
}
