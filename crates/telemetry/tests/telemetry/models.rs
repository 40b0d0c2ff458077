//! Each attempt has one span, whoever's model makes it.

use std::{sync::Arc, time::Duration};

use keelwork::message::{AssistantMessage, Message};
use keelwork::model::{Model, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork::models::{Client, Models};
use keelwork::{Result, Usage, async_trait};
use serde_json::{Value, json};
use tracing::{Instrument, info_span};

use crate::collector::Server;
use crate::rig::{Rig, session};

const NO_VARIABLES: [(&str, &str); 0] = [];

/// A Chat Completions server that is busy for its first `failures` requests, and asks for a wait of a second.
fn provider(failures: usize) -> Server {
    Server::answering(move |_, before| {
        if before < failures {
            return ("429 Busy\r\nretry-after: 1".into(), json!({"error": {"message": "slow down"}}).to_string());
        }
        let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100});
        let chunk = json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage});
        ("200 OK\r\ncontent-type: text/event-stream".into(), format!("data: {chunk}\n\ndata: [DONE]\n\n"))
    })
}

fn options(provider: &Server) -> Value {
    json!({
        "model": "lab:big:8b", "fallback_model": "lab:small", "max_retries": 1, "retry_delay_ms": 1,
        "endpoints": {"lab": {"url": provider.url()}}, "prices": {"lab:small": {"input": 1000, "output": 10000}},
    })
}

async fn client(provider: &Server) -> Client {
    let models = Models::with_options(serde_json::from_value(options(provider)).unwrap());
    models.environment(NO_VARIABLES).build().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_and_fallback_have_a_span_each_and_only_the_answer_is_billed() {
    let (rig, provider) = (Rig::new(), provider(2));
    session(keelwork::standard().configure("models", options(&provider))).await.turn("Hello").await.unwrap();

    let received = rig.received().await;
    let attempts = ["    chat big:8b", "    chat big:8b", "    chat small"];
    assert_eq!(received.tree()[3..], attempts);
    assert_eq!(received.each("chat", "keelwork.attempt"), json!([1, 2, 3]));
    assert_eq!(received.each("chat", "error.type"), json!(["model.rate_limited", "model.rate_limited", null]));
    assert_eq!(received.each("chat", "server.port"), json!(vec![provider.port; 3]));
    assert_eq!(received.each("chat", "server.address"), json!(vec!["127.0.0.1"; 3]));
    let [first, second, _] = received.named("chat")[..] else { panic!() };
    assert!(second.start_time_unix_nano - first.end_time_unix_nano > 900_000_000, "the pause is in no attempt");
    assert_eq!(received.each("chat", "gen_ai.response.finish_reasons"), json!([["error"], ["error"], ["stop"]]));
    for name in ["duration", "operation.input_tokens", "operation.output_tokens"] {
        let by_error = received.by(&format!("gen_ai.client.inference.{name}"), "error.type");
        assert_eq!(by_error, json!({"model.rate_limited": 2, "-": 1}), "{name}");
    }
    assert_eq!(received.by("keelwork.tokens", "gen_ai.request.model"), json!({"small": 1100}));
    assert_eq!(received.total("keelwork.cost"), 2.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn client_with_no_agent_has_its_span() {
    let (rig, provider) = (Rig::new(), provider(0));
    client(&provider).await.reply(ModelRequest::new([Message::user("Hello")])).await.unwrap();
    let received = rig.received().await;
    assert_eq!(received.tree(), ["chat big:8b"]);
    assert_eq!(received.by("keelwork.tokens", "keelwork.purpose"), json!({"other": 1100}));
}

#[tokio::test(flavor = "multi_thread")]
async fn span_says_whether_a_stream_was_asked_for() {
    let (rig, provider) = (Rig::new(), provider(0));
    for stream in [true, false] {
        let options = json!({"model": "lab:m", "endpoints": {"lab": {"url": provider.url(), "stream": stream}}});
        let models = Models::with_options(serde_json::from_value(options).unwrap()).environment(NO_VARIABLES);
        models.build().await.unwrap().reply(ModelRequest::new([Message::user("Hello")])).await.unwrap();
    }
    assert_eq!(rig.received().await.each("chat", "gen_ai.request.stream"), json!([true, false]));
}

/// It has a span of its own, and hides both the observer and the profile.
struct Wrapper(Client);

#[async_trait]
impl Model for Wrapper {
    async fn generate(&self, request: ModelRequest, _: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        self.0.reply(request).instrument(info_span!("wrapper")).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn wrapped_client_is_counted_once() {
    let (rig, provider) = (Rig::new(), provider(0));
    let wrapper = Arc::new(Wrapper(client(&provider).await));
    session(keelwork::standard().provide::<dyn Model>("wrapper", wrapper)).await.turn("Hello").await.unwrap();
    let received = rig.received().await;
    assert_eq!(received.tree()[3..], ["    chat big:8b", "      wrapper"]);
    assert_eq!(received.total("keelwork.tokens"), 1100.0);
}

struct Outsider;

#[async_trait]
impl Model for Outsider {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        observer.retry(ModelRetry::new(1, ModelErrorKind::Overloaded.error("busy"), Duration::ZERO));
        tokio::task::yield_now().await;
        let mut reply = AssistantMessage::new("google:gemini-x", "Hi");
        reply.usage = Some(Usage::new(5, 1));
        Ok(reply)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn outsiders_model_has_a_span_for_each_attempt_with_no_budget_or_memory() {
    let rig = Rig::new();
    let agent =
        keelwork::standard().without("budget").without("memory").provide::<dyn Model>("own", Arc::new(Outsider));
    session(agent).await.turn("Hello").await.unwrap();
    let received = rig.received().await;
    assert_eq!(received.tree(), ["invoke_agent", "  step", "    chat", "    chat gemini-x"]);
    assert_eq!(received.each("chat", "error.type"), json!(["model.overloaded", null]));
    assert_eq!(received.by("keelwork.tokens", "gen_ai.provider.name"), json!({"gcp.gemini": 6}));
}
