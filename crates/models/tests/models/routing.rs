//! Retries, fallback, timeouts, roles, prices and connections.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use keelwork_core::model::{Effort, Model, ModelRequest};
use keelwork_core::{Usd, message::Finish};
use keelwork_models::Protocol::OpenAiChat;
use keelwork_models::{Client, Endpoint, Models, Price, StreamEvent};
use serde_json::json;

use crate::cases::Case;
use crate::conversation::{Heard, hello};
use crate::server::{End, Reply, Server, models};

fn retrying(server: &Server) -> Models {
    models(server.endpoint()).configure(|options| options.max_retries = Some(3))
}

/// The pause that is announced after the first failure. It is not waited for.
async fn first_pause(reply: Reply) -> u64 {
    let server = Server::replying([reply]).await;
    let client = retrying(&server).configure(|options| options.retry_delay_ms = 400).build().await.unwrap();
    match client.stream(hello()).next().await {
        Some(Ok(StreamEvent::Retry(retry))) => retry.wait_ms,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_failing_server_is_asked_four_times_with_growing_pauses() {
    let (server, mut heard) = (Server::replying([Reply::new(500, "")]).await, Heard::default());
    let client = retrying(&server).configure(|options| options.retry_delay_ms = 8).build().await.unwrap();
    assert_eq!(client.generate(hello(), &mut heard).await.unwrap_err().code(), "model.server");
    assert_eq!((server.seen().len(), heard.retries.len()), (4, 3));
    for (retry, (attempt, range)) in heard.retries.iter().zip([(1, 4..=8), (2, 8..=16), (3, 16..=32)]) {
        assert!(retry.attempt == attempt && range.contains(&retry.wait_ms), "{retry:?}");
    }
}

#[tokio::test]
async fn pauses_are_jittered() {
    let mut pauses = std::collections::BTreeSet::new();
    for _ in 0..10 {
        pauses.insert(first_pause(Reply::new(503, "")).await);
    }
    assert!(pauses.len() > 1 && pauses.iter().all(|pause| (200..=400).contains(pause)), "{pauses:?}");
}

#[tokio::test]
async fn the_servers_wait_is_honoured_in_each_form() {
    let limited = |name, value: &str| Reply::new(429, "").header(name, value);
    assert!((1400..=1500).contains(&first_pause(limited("retry-after-ms", "1400")).await));
    assert!((60_000..=60_100).contains(&first_pause(limited("retry-after", "60")).await));
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(50));
    assert!((20_000..=50_100).contains(&first_pause(limited("retry-after", &date)).await));
    assert!((200..=400).contains(&first_pause(limited("retry-after", "soon")).await));
}

#[tokio::test]
async fn a_wait_of_over_a_minute_fails_at_once() {
    for seconds in ["61", "1e300"] {
        let server = Server::replying([Reply::new(429, "").header("retry-after", seconds)]).await;
        let error = retrying(&server).build().await.unwrap().reply(hello()).await.unwrap_err();
        assert!(error.message().contains("asks for a wait of") && error.retry_after() >= Some(Duration::from_secs(61)));
        assert_eq!((error.code(), server.seen().len()), ("model.rate_limited", 1));
    }
}

#[tokio::test]
async fn only_what_may_succeed_is_retried() {
    let replies = [
        (Reply::new(400, ""), 1),
        (Reply::new(401, ""), 1),
        (Case::named(OpenAiChat, "429-insufficient-quota").whole(), 1),
        (Reply::new(500, "").header("x-should-retry", "false"), 1),
        (Reply::new(400, "").header("x-should-retry", "true"), 4),
        (Reply::new(409, ""), 4),
        (Reply::new(200, "").end(End::Vanish), 4),
    ];
    for (reply, requests) in replies {
        let server = Server::replying([reply.clone()]).await;
        retrying(&server).build().await.unwrap().reply(hello()).await.unwrap_err();
        assert_eq!(server.seen().len(), requests, "{reply:?}");
    }
}

#[tokio::test]
async fn a_stream_tells_its_reader_to_discard_the_text_of_a_failed_attempt() {
    let server =
        Server::replying([Case::named(OpenAiChat, "cut-without-terminator").whole(), Reply::text("Again")]).await;
    let (mut stream, mut events) = (retrying(&server).build().await.unwrap().stream(hello()), String::new());
    while let Some(event) = stream.next().await {
        events += &match event.unwrap() {
            StreamEvent::Text(text) => text,
            StreamEvent::Retry(retry) => format!("<{}>", retry.error.code()),
            StreamEvent::Done(reply) => format!("<{}: {}>", reply.model, reply.parts.text()),
            other => panic!("{other:?}"),
        };
    }
    assert_eq!(events, "The first file says that<model.truncated_stream>Again<lab:test: Again>");
}

#[tokio::test]
async fn the_fallback_answers_when_retries_or_quota_are_spent_but_hides_no_mistake() {
    for (status, attempts) in [(503, Some(4)), (402, Some(1)), (400, None), (401, None)] {
        let (first, spare) =
            (Server::replying([Reply::new(status, "")]).await, Server::replying([Reply::text("Spare")]).await);
        let client = retrying(&first).endpoint("spare", spare.endpoint()).fallback("spare:m").build().await.unwrap();
        let mut heard = Heard::default();
        let reply = client.generate(hello(), &mut heard).await;
        assert_eq!(reply.ok().map(|reply| reply.model), attempts.map(|_| "spare:m".into()));
        let announced = heard.retries.pop().map(|retry| (retry.attempt, retry.fallback));
        assert_eq!(announced, attempts.map(|attempts| (attempts, Some("spare:m".into()))));
    }
}

async fn impatient(endpoint: Endpoint, seconds: f64) -> Client {
    models(endpoint).configure(|options| options.idle_timeout_seconds = seconds).build().await.unwrap()
}

#[tokio::test]
async fn silence_before_or_within_a_reply_is_a_retryable_error() {
    for end in [End::Mute, End::Hang] {
        let server = Server::replying([Case::named(OpenAiChat, "cut-without-terminator").whole().end(end)]).await;
        let error = impatient(server.endpoint(), 0.05).await.reply(hello()).await.unwrap_err();
        assert!(error.is_retryable() && error.message().contains("sent nothing for 50ms"), "{error}");
    }
}

#[tokio::test]
async fn a_reply_may_outlast_the_idle_timeout_while_it_flows() {
    let server = Server::replying([Reply {
        gap: Duration::from_millis(50),
        ..Reply::deltas(vec![json!({"content": "."}); 50])
    }])
    .await;
    assert_eq!(impatient(server.endpoint(), 2.0).await.reply(hello()).await.unwrap().parts.text().len(), 50);
}

#[tokio::test]
async fn a_handshake_that_never_ends_meets_the_connect_timeout() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let authority = crate::tls::Authority::new();
    let models = models(Endpoint::new(format!("https://{}/v1", listener.local_addr().unwrap())))
        .environment(authority.trusted([]));
    let client = models.configure(|options| options.connect_timeout_seconds = 0.05).build().await.unwrap();
    let error = client.reply(hello()).await.unwrap_err();
    assert!(error.is_retryable() && error.message().contains("connect_timeout_seconds"), "{error}");
}

#[tokio::test]
async fn a_complete_reply_stands_however_its_connection_ends() {
    for (reply, seconds) in [
        (Case::named(OpenAiChat, "plain-text").whole().end(End::Hang), 3600.0),
        (Reply::text("No terminator").end(End::Hang), 1.0),
        (Reply::text("No terminator").end(End::Cut), 3600.0),
    ] {
        let server = Server::replying([reply]).await;
        assert_eq!(impatient(server.endpoint(), seconds).await.reply(hello()).await.unwrap().finish, Finish::Stop);
    }
}

#[tokio::test]
async fn a_reused_connection_that_dies_before_any_reply_costs_no_retry() {
    let server = Server::replying([Reply::text("One"), Reply::text("").end(End::Vanish), Reply::text("Two")]).await;
    let (client, mut heard) = (server.client(OpenAiChat).await, Heard::default());
    client.reply(hello()).await.unwrap();
    client.generate(hello(), &mut heard).await.unwrap();
    assert_eq!((&*heard.text, heard.retries.len(), server.connections()), ("Two", 0, 2));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_callers_keep_their_connections_and_get_their_own_replies() {
    // Both ends of each connection are in this process, which may be allowed only 256 files.
    const CALLERS: usize = 40;
    let server = Server::new(|_, seen| Reply::text(seen.json()["messages"][0]["content"].as_str().unwrap())).await;
    let client = server.client(OpenAiChat).await;
    let callers = (0..CALLERS).map(|caller| {
        let client = client.clone();
        tokio::spawn(async move {
            for step in 0..10 {
                let text = format!("{caller}.{step}");
                let reply = client.reply(ModelRequest::new([keelwork_models::Message::user(&text)])).await.unwrap();
                assert_eq!(reply.parts.text(), text);
            }
        })
    });
    try_join_all(callers).await.unwrap();
    // A caller may ask again just before its last connection is back in the pool.
    assert!(server.connections() <= 2 * CALLERS, "{} connections", server.connections());
}

#[tokio::test]
async fn roles_and_names_choose_the_model_and_a_request_overrides_the_options() {
    let server = Server::replying([Reply::text("Hi")]).await;
    let models = models(server.endpoint()).configure(|options| {
        (options.fast_model, options.temperature, options.effort) =
            (Some("lab:quick".into()), Some(0.25), Some(Effort::Low));
    });
    let client = models.build().await.unwrap();
    for (choice, id) in [("general", "test"), ("code", "test"), ("fast", "quick"), ("lab:llama3.1:8b", "llama3.1:8b")] {
        let mut request = hello();
        (request.settings.model, request.settings.temperature) = (Some(choice.into()), Some(1.0));
        assert_eq!(*client.reply(request).await.unwrap().model, format!("lab:{id}"));
        let body = server.last().json();
        assert_eq!(json!([body["model"], body["temperature"], body["reasoning_effort"]]), json!([id, 1.0, "low"]));
    }
}

#[tokio::test]
async fn cost_covers_the_five_billed_kinds_and_is_null_without_a_price() {
    let usage = json!({"prompt_tokens": 321, "prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 300},
                       "completion_tokens": 54_000, "completion_tokens_details": {"reasoning_tokens": 50_000}});
    let server =
        Server::replying([Reply::events([json!({"choices": [{"finish_reason": "stop"}], "usage": usage})])]).await;
    let all: Price =
        serde_json::from_value(json!({"input": 1, "cache_read": 2, "cache_write": 3, "output": 4, "reasoning": 5}))
            .unwrap();
    let client = models(server.endpoint())
        .price("lab:all", all)
        .price("lab:two", Price::new(1.0, 4.0).unwrap())
        .build()
        .await
        .unwrap();
    for (model, micros) in
        [("lab:all", Some(1 + 40 + 900 + 16_000 + 250_000)), ("lab:two", Some(321 + 216_000)), ("lab:test", None)]
    {
        let mut request = hello();
        request.settings.model = Some(model.into());
        assert_eq!(client.reply(request).await.unwrap().cost_usd, micros.map(|micros| Usd::from_nanos(micros * 1000)));
    }
}

#[tokio::test]
async fn a_models_id_cannot_change_the_path_and_a_base_urls_query_is_kept() {
    let server = Server::replying([Reply::new(400, "")]).await;
    let endpoint =
        Endpoint::new(format!("{}/?api-version=2", server.url())).protocol(keelwork_models::Protocol::Gemini);
    models(endpoint).model("lab:models/../a b?c#d").build().await.unwrap().reply(hello()).await.unwrap_err();
    assert_eq!(server.last().target, "/v1/models/..%2Fa%20b%3Fc%23d:streamGenerateContent?alt=sse&api-version=2");
}
