//! With the real client: its windows, its prices and each of its attempts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use keelwork_core::event::Limit;
use keelwork_models::Models;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::owners::balance;
use crate::rig::{agent, open, usd};

/// A server that answers every request with `status` and no reply, and how many it has had.
async fn failing_server(status: u16) -> (String, Arc<AtomicU32>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicU32>::default());
    let (url, count) = (format!("http://{}/v1", listener.local_addr().unwrap()), requests.clone());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::Relaxed);
            let _ = socket.read(&mut [0; 4096]).await;
            let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            let _ = socket.write_all(head.as_bytes()).await;
            let _ = socket.read_to_end(&mut Vec::new()).await;
        }
    });
    (url, requests)
}

#[tokio::test]
async fn the_client_gives_its_window_and_sends_no_attempt_that_is_not_paid_for() {
    let (url, requests) = failing_server(200).await;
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

#[tokio::test]
async fn an_attempt_that_the_provider_never_accepted_costs_nothing() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut urls = vec![format!("http://{}/v1", closed.local_addr().unwrap())];
    for status in [408, 500, 502, 504] {
        urls.push(failing_server(status).await.0);
    }
    for url in urls {
        let options = json!({
            "model": "lab:m", "max_retries": 3, "retry_delay_ms": 1,
            "endpoints": { "lab": { "url": url } }, "prices": { "lab:m": { "input": 3, "output": 15 } },
        });
        let client = Models::with_options(serde_json::from_value(options).unwrap()).build().await.unwrap();
        // The cap would pay for one attempt at its worst case.
        let (agent, session) = open(agent(client).configure("budget", json!({ "owner_max_cost_usd": 0.2 }))).await;
        let outcome = session.turn("Go").spawn().outcome().await.unwrap();
        assert_eq!(outcome.error.as_ref().map(|error| error.code()), Some("model.server"), "{url}");
        assert_eq!((outcome.spend.failed.count, outcome.spend.failed.cost_usd), (4, usd(0.0)));
        assert_eq!(balance(&agent).await, Default::default());
    }
}
