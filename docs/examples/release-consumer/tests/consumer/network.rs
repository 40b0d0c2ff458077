//! A turn over HTTP, and its trace over OTLP.

use std::{error::Error, future::pending};

use axum::{Router, body::Bytes, routing::post};
use keelwork::telemetry::TelemetryOptions;
use keelwork::{CancelReason, Cancellation, Server, Telemetry, server::Token};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tracing_subscriber::prelude::*;

#[tokio::test]
async fn turn_is_streamed_over_http_while_it_runs() -> Result<(), Box<dyn Error>> {
    // The model answers only once the client has seen the turn start.
    let seen = Cancellation::new();
    let agent = keelwork::standard().plugin(ScriptedModel::new([Step::text("Hi").after(seen.clone())])).build().await?;
    agent.session("ada", "talk").await?;
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    tokio::spawn(Server::new(agent, Token::new("a-long-random-token", "ada")?)?.serve(listener, pending()));

    // With HTTP/1.0, the body comes in no chunks.
    let body = r#"{"text": "Hello"}"#;
    let request = format!(
        "POST /sessions/talk/turns HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer a-long-random-token\r\n\
         Accept: text/event-stream\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(request.as_bytes()).await?;
    let mut lines = BufReader::new(stream).lines();
    assert_eq!(lines.next_line().await?.as_deref(), Some("HTTP/1.0 200 OK"));

    let mut events = Vec::new();
    while let Some(line) = lines.next_line().await? {
        let Some(data) = line.strip_prefix("data:") else { continue };
        let event: Value = serde_json::from_str(data)?;
        if event["type"] == "turn.started" {
            seen.cancel(CancelReason::Requested);
        }
        events.push(event);
    }
    assert!(events.iter().any(|event| event["type"] == "assistant.delta" && event["text"] == "Hi"), "{events:?}");
    let result = events.last().ok_or("no event came")?;
    assert_eq!([&result["type"], &result["outcome"], &result["reply"]], ["result", "completed", "Hi"]);
    Ok(())
}

#[tokio::test]
async fn flush_gives_the_collector_a_turns_trace() -> Result<(), Box<dyn Error>> {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let collector = Router::new().route("/v1/traces", post(async move |body: Bytes| _ = sender.send(body)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut options = TelemetryOptions::with_endpoint(format!("http://{}", listener.local_addr()?));
    (options.metrics, options.flush_timeout_ms) = (false, 60_000);
    tokio::spawn(axum::serve(listener, collector).into_future());
    let telemetry = Telemetry::with_options(options)?;
    tracing_subscriber::registry().with(telemetry.layer()).init();

    let agent = keelwork::standard().name("traced").plugin(ScriptedModel::new([Step::text("Hi")])).build().await?;
    agent.session("ada", "talk").await?.turn("A private word").await?;
    agent.await_idle().await;
    telemetry.flush().await?;

    // Protobuf holds strings as they are.
    let sent: Vec<u8> = std::iter::from_fn(|| received.try_recv().ok()).flatten().collect();
    let sent = String::from_utf8_lossy(&sent);
    assert!(sent.contains("invoke_agent traced") && !sent.contains("A private word"));
    Ok(())
}
