//! A provider that is busy, away or stalled, under the default retries.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use keelwork_core::model::Model;
use keelwork_models::Protocol::{Anthropic, OpenAiChat, OpenAiResponses};
use keelwork_models::{Endpoint, Models, StreamEvent};
use parking_lot::Mutex;
use serde_json::json;

use crate::conversation::{Heard, hello};
use crate::server::{End, Reply, Server, models};

fn patient(endpoint: Endpoint) -> Models {
    models(endpoint).configure(|options| options.max_retries = None)
}

fn limited(wait_ms: &str) -> Reply {
    Reply::error(429, "Slow down").header("retry-after-ms", wait_ms)
}

#[tokio::test]
async fn an_outage_outlasts_three_retries_unless_max_retries_says_otherwise() {
    for (max_retries, requests, answers) in [(None, 8, true), (Some(3), 4, false), (Some(7), 8, true)] {
        let server = Server::replying(vec![Reply::new(502, ""); 7].into_iter().chain([Reply::text("Back")])).await;
        let models = models(server.endpoint()).configure(|options| {
            options.max_retries = max_retries;
            // It does not shorten an explicit count.
            options.retry_seconds = if max_retries.is_some() { 0 } else { 60 };
        });
        let reply = models.build().await.unwrap().reply(hello()).await;
        assert_eq!((server.seen().len(), reply.is_ok()), (requests, answers), "{max_retries:?}");
    }
}

#[tokio::test]
async fn retries_end_once_retry_seconds_have_passed() {
    for status in [502, 429] {
        let server = Server::replying([Reply::error(status, "Not now")]).await;
        let client = patient(server.endpoint()).configure(|options| options.retry_seconds = 1).build().await.unwrap();
        let started = Instant::now();
        let error = client.reply(hello()).await.unwrap_err();
        assert!(started.elapsed() >= Duration::from_secs(1) && error.message().contains("Not now"), "{error}");
    }
}

#[tokio::test]
async fn only_three_retries_follow_attempts_that_may_be_billed() {
    let cut = Reply::events([json!({"choices": [{"delta": {"content": "So"}}]})]).end(End::Cut);
    let unparsed = Reply::new(400, json!({"error": {"code": "tool_use_failed", "message": "Bad call"}}));
    for reply in [cut, unparsed] {
        let server = Server::replying([reply]).await;
        patient(server.endpoint()).build().await.unwrap().reply(hello()).await.unwrap_err();
        assert_eq!(server.seen().len(), 4);
    }
}

#[tokio::test]
async fn a_fallback_is_not_kept_waiting_for_a_minute() {
    let server = Server::new(|_, seen| match seen.json()["model"].as_str() {
        Some("spare") => Reply::text("Spare"),
        _ => Reply::new(503, ""),
    });
    let server = server.await;
    let client = patient(server.endpoint()).fallback("lab:spare").build().await.unwrap();
    assert_eq!((&*client.reply(hello()).await.unwrap().model, server.seen().len()), ("lab:spare", 5));
}

#[tokio::test]
async fn a_local_server_that_was_never_started_is_not_waited_for() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let client = patient(Endpoint::new(format!("http://{}/v1", closed.local_addr().unwrap()))).build().await.unwrap();
    let mut heard = Heard::default();
    let error = client.generate(hello(), &mut heard).await.unwrap_err();
    assert_eq!((heard.retries.len(), error.accepted()), (3, Some(false)), "{error}");
}

#[tokio::test]
async fn one_callers_refusal_holds_up_the_others() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = arrivals.clone();
    let server = Server::new(move |place, _| {
        log.lock().push(Instant::now());
        if place == 0 { limited("300") } else { Reply::text("Hi") }
    });
    let server = server.await;
    let client = patient(server.endpoint()).build().await.unwrap();
    assert!(matches!(client.stream(hello()).next().await, Some(Ok(StreamEvent::Retry(_)))));
    client.reply(hello()).await.unwrap();
    let arrivals = arrivals.lock();
    assert!(arrivals[1] - arrivals[0] >= Duration::from_millis(300));
}

#[tokio::test]
async fn a_rate_limit_slows_a_crowd_and_fails_nobody() {
    const CALLERS: usize = 40;
    let last = Mutex::new(None::<Instant>);
    let server = Server::new(move |_, _| {
        let mut last = last.lock();
        if last.is_some_and(|at| at.elapsed() < Duration::from_millis(30)) {
            return limited("50");
        }
        *last = Some(Instant::now());
        Reply::text("Hi")
    });
    let server = server.await;
    let client = patient(server.endpoint()).build().await.unwrap();
    let replies = join_all((0..CALLERS).map(|_| client.reply(hello()))).await;
    assert!(replies.iter().all(Result::is_ok));
    // Callers that each obeyed the server on their own would send about twenty times their number.
    assert!(server.seen().len() < 4 * CALLERS, "{} requests", server.seen().len());
}

#[tokio::test]
async fn requests_beyond_the_limit_wait_for_a_place() {
    let server =
        Server::replying([Reply::text("").end(End::Mute), Reply::text("").end(End::Mute), Reply::text("Hi")]).await;
    let mut endpoint = server.endpoint();
    endpoint.max_concurrent_requests = NonZeroU32::new(2);
    let other = Server::replying([Reply::text("Other")]).await;
    let client = models(endpoint).endpoint("other", other.endpoint()).build().await.unwrap();
    let ask = || {
        let client = client.clone();
        tokio::spawn(async move { client.reply(hello()).await })
    };
    let stuck = [ask(), ask()];
    server.wait_for_requests(2).await;
    let third = ask();

    let mut elsewhere = hello();
    elsewhere.settings.model = Some("other:m".into());
    for _ in 0..3 {
        client.reply(elsewhere.clone()).await.unwrap();
    }
    assert_eq!(server.seen().len(), 2);
    stuck[0].abort();
    assert_eq!(third.await.unwrap().unwrap().parts.text(), "Hi");
}

#[tokio::test]
async fn keep_alives_extend_a_silent_stream_but_not_for_ever() {
    let fillers = [
        (OpenAiChat, ": waiting\n\n"),
        (OpenAiChat, "\n"),
        (OpenAiChat, "data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n"),
        (Anthropic, "event: ping\ndata: {\"type\":\"ping\"}\n\n"),
        (OpenAiResponses, "data: {\"type\":\"keepalive\"}\n\n"),
    ];
    let stall = |(protocol, filler): (_, &'static str)| async move {
        let stalled =
            Reply { chunks: vec![filler.into(); 3000], gap: Duration::from_millis(20), ..Reply::new(200, "") };
        let server = Server::replying([stalled]).await;
        let models = models(server.endpoint().protocol(protocol));
        let client = models.configure(|options| options.idle_timeout_seconds = 0.5).build().await.unwrap();
        let error = client.reply(hello()).await.unwrap_err();
        assert!(error.is_retryable() && error.message().contains("only keep-alives for 1.5s"), "{filler:?}: {error}");
    };
    join_all(fillers.map(stall)).await;
}

#[tokio::test]
async fn content_keeps_a_stream_going_past_three_idle_timeouts() {
    let call = |arguments| json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "ls", "arguments": arguments}}]});
    let deltas = [call("{")].into_iter().chain(vec![call(" "); 100]).chain([call("}")]);
    let server = Server::replying([Reply { gap: Duration::from_millis(20), ..Reply::deltas(deltas) }]).await;
    let client =
        models(server.endpoint()).configure(|options| options.idle_timeout_seconds = 0.5).build().await.unwrap();
    assert_eq!(client.reply(hello()).await.unwrap().parts.calls().count(), 1);
}

#[tokio::test]
async fn a_safety_stop_is_neither_retried_nor_sent_to_the_fallback() {
    for code in ["misalignment_policy_violation", "bio_policy", "cyber_policy", "content_filter", "invalid_prompt"] {
        let error = json!({"code": code, "message": "Stopped"});
        let failed = json!({"type": "response.failed", "response": {"status": "failed", "error": error}});
        let mut replies = vec![Reply::events([failed])];
        let statuses: &[u16] = if code == "invalid_prompt" { &[400] } else { &[400, 403, 429, 500] };
        let refusal = |status: &u16| Reply::new(*status, json!({"error": error})).header("x-should-retry", "true");
        replies.extend(statuses.iter().map(refusal));
        for reply in replies {
            let server = Server::replying([reply.clone()]).await;
            let models = patient(server.endpoint().protocol(OpenAiResponses)).fallback("lab:spare");
            let error = models.build().await.unwrap().reply(hello()).await.unwrap_err();
            assert_eq!((error.code(), server.seen().len()), ("model.blocked", 1), "{code} {}", reply.status);
        }
    }
}

#[tokio::test]
async fn an_error_says_whether_the_provider_accepted_the_request() {
    let call = json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "ls"}}]}}]});
    let failure = json!({"error": {"code": 502, "message": "The upstream provider is away"}});
    let replies = [
        (Reply::new(500, ""), Some(false)),
        (Reply::new(502, "<html><title>Bad Gateway</title></html>"), Some(false)),
        (Reply::new(504, ""), Some(false)),
        (Reply::new(200, "<html><title>Sign in to the network</title></html>"), Some(false)),
        (Reply::new(200, "").end(End::Vanish), Some(false)),
        (Reply::events([failure.clone()]), Some(false)),
        (Reply::events([call.clone(), failure]), Some(true)),
        (Reply::events([call]).end(End::Cut), None),
    ];
    for (reply, accepted) in replies {
        let server = Server::replying([reply.clone()]).await;
        let error = server.client(OpenAiChat).await.reply(hello()).await.unwrap_err();
        assert_eq!(error.accepted(), accepted, "{reply:?}: {error}");
    }

    // A server that answers only at the end may have been at work when the connection broke.
    let server = Server::replying([Reply::new(200, "").end(End::Vanish)]).await;
    let mut endpoint = server.endpoint();
    endpoint.stream = Some(false);
    assert_eq!(models(endpoint).build().await.unwrap().reply(hello()).await.unwrap_err().accepted(), None);
}
