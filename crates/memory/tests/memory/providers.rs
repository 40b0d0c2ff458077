//! With the real client: its windows, its prices and each of its attempts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use keelwork_core::event::Limit;
use keelwork_models::Models;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::rig::{agent, open, usd};

/// A server that accepts every request and then gives no reply, and how many it has had.
async fn failing_server() -> (String, Arc<AtomicU32>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicU32>::default());
    let (url, count) = (format!("http://{}/v1", listener.local_addr().unwrap()), requests.clone());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::Relaxed);
            let _ = socket.read(&mut [0; 4096]).await;
            let _ = socket.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await;
            let _ = socket.read_to_end(&mut Vec::new()).await;
        }
    });
    (url, requests)
}

#[tokio::test]
async fn the_client_gives_its_window_and_sends_no_attempt_that_is_not_paid_for() {
    let (url, requests) = failing_server().await;
    let options = json!({
        "model": "lab:cheap", "fallback_model": "lab:dear", "max_retries": 1, "retry_delay_ms": 1,
        "max_output_tokens": 100,
        "endpoints": { "lab": { "url": url } },
        "catalog": { "lab:cheap": { "context_window": 4100 } },
        "prices": { "lab:cheap": { "input": 0, "output": 1000 }, "lab:dear": { "input": 0, "output": 1, "reasoning": 5000 } },
    });
    let client = Models::with_options(serde_json::from_value(options).unwrap()).build().await.unwrap();
    let (_agent, session) = open(agent(client)).await;
    let refusal = session.turn("word ".repeat(4000)).await.unwrap_err();
    assert!(refusal.message().contains("the limit is 3000"), "{refusal}");

    for (cap, attempts, cost) in [(0.05, 0, 0.0), (0.15, 1, 0.1), (0.6, 2, 0.2), (1.0, 3, 0.7)] {
        let outcome = session.turn("Go").max_cost(usd(cap)).await.unwrap();
        assert_eq!((outcome.limit, outcome.spend.failed.cost_usd), (Some(Limit::Cost), usd(cost)));
        assert_eq!(requests.swap(0, Ordering::Relaxed), attempts);
    }
}
