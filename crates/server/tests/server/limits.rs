//! Too much, too slow, and time to stop.

use std::{convert::Infallible, time::Duration};

use axum::body::Body;
use futures_util::{StreamExt, stream};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::{Cancellation, event::Custom};
use keelwork_server::{Server, Token};
use keelwork_sessions::WorkerPlugin;
use keelwork_sqlite::Sqlite;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::client::TOKEN;
use crate::site::{Site, agent, fire, limited};

/// A body that never ends.
fn endless(start: String) -> Body {
    Body::from_stream(stream::iter([Ok::<_, Infallible>(start)]).chain(stream::pending()))
}

#[tokio::test]
async fn large_body_is_refused_without_waiting_for_its_end() {
    let site = Site::start(agent(&ScriptedModel::new([])), limited(|limits| limits.body_bytes = 100)).await;
    let turn = || site.call("POST", "/sessions/s/turns");
    turn().header("content-length", "1000000000").body(endless("{".into())).refused(413, "request.too_large").await;
    turn().body(endless(" ".repeat(101))).refused(413, "request.too_large").await;
}

#[tokio::test]
async fn client_that_sends_its_whole_body_before_reading_gets_its_refusal() {
    let site = Site::scripted([]).await;
    let mounted = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addresses = [site.address, mounted.local_addr().unwrap()];
    let router = Server::new(site.agent.clone(), Token::new(TOKEN, "ada").unwrap()).unwrap().router::<()>();
    tokio::spawn(axum::serve(mounted, router).into_future());

    // It is more than the limit, and than the sockets can buffer.
    let body = vec![b' '; 33 << 20];
    let sized = format!("content-length: {}\r\n\r\n", body.len());
    let chunked = format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n", body.len());
    let closing = format!("connection: close\r\n{sized}");
    let turns = "/sessions/s/turns";
    for (address, path, token, framing, status) in [
        (addresses[0], turns, TOKEN, &sized, 413),
        (addresses[0], turns, TOKEN, &chunked, 413),
        (addresses[0], turns, TOKEN, &closing, 413),
        (addresses[0], turns, "wrong", &sized, 401),
        (addresses[0], "/nowhere", TOKEN, &sized, 404),
        (addresses[1], turns, TOKEN, &sized, 413),
    ] {
        let mut socket = TcpStream::connect(address).await.unwrap();
        let head = format!("POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n{framing}");
        socket.write_all(head.as_bytes()).await.unwrap();
        socket.write_all(&body).await.expect(&head);
        let mut answer = [0; 12];
        socket.read_exact(&mut answer).await.expect(&head);
        assert_eq!(String::from_utf8_lossy(&answer), format!("HTTP/1.1 {status}"));
    }
}

#[tokio::test]
async fn bodies_share_the_room_for_uploads_and_give_it_back() {
    let small = limited(|limits| (limits.body_bytes, limits.upload_bytes) = (100, 100));
    let site = Site::start(agent(&ScriptedModel::new([])), small).await;
    for _ in 0..2 {
        site.call("POST", "/sessions").body(" ".repeat(100)).expect(201).await;
    }
    let upload =
        || site.call("POST", "/sessions").body(endless(" ".repeat(60))).refused(503, "server.too_many_uploads");
    // Whichever comes second is refused.
    tokio::select! {
        () = upload() => {}
        () = upload() => {}
    }
}

#[tokio::test]
async fn slow_requests_are_dropped() {
    let impatient = limited(|limits| limits.stall = Duration::from_millis(500));
    let site = Site::start(agent(&ScriptedModel::new([])), impatient).await;
    let mut silent = TcpStream::connect(site.address).await.unwrap();
    site.call("POST", "/sessions/s/turns").body(endless("{".into())).refused(408, "request.timeout").await;
    assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn turn_past_the_limit_is_refused_even_if_the_first_ones_client_has_left() {
    let model = ScriptedModel::new([Step::hang(), Step::text("Hi")]);
    let site = Site::start(agent(&model), limited(|limits| limits.turns = 1)).await;
    site.post("/sessions", json!({ "id": "t" })).expect(201).await;
    drop(site.post("/sessions/t/turns", json!({ "text": "Hello" })).stream().await);
    model.wait_for_requests(1).await;
    for path in ["/sessions/s/turns", "/sessions/s/approvals/a", "/agui"] {
        site.call("POST", path).body(endless("{".into())).refused(429, "server.too_many_turns").await;
    }
    site.say("Hello").refused(429, "server.too_many_turns").await;
    assert_eq!(site.last_seq().await, 0);
    site.call("POST", "/sessions/t/cancel").expect(200).await;
    site.agent.await_idle().await;
    site.say("Hello").expect(200).await;
}

#[tokio::test]
async fn feed_past_the_limit_is_refused_until_one_closes() {
    let site = Site::start(agent(&ScriptedModel::new([])), limited(|limits| limits.feeds = 1)).await;
    let first = site.get("/sessions/s/events").stream().await;
    site.get("/sessions/s/events").header("accept", "text/event-stream").refused(503, "server.too_many_feeds").await;
    drop(first);
    site.until_feeds(0).await;
    site.get("/sessions/s/events").stream().await;
}

#[tokio::test]
async fn connection_past_the_limit_is_refused() {
    let site = Site::start(agent(&ScriptedModel::new([])), limited(|limits| limits.connections = 1)).await;
    let _first = site.get("/sessions/s/events").stream().await;
    site.say("Hello").refused(503, "server.too_many_connections").await;
}

/// Stores more than the sockets on both sides of a feed can buffer.
async fn flood(site: &Site) {
    let session = site.agent.session("ada", "s").await.unwrap();
    let filler = Custom::new("host.filler", &json!({ "text": "x".repeat(1 << 18) })).unwrap();
    for _ in 0..80 {
        session.record(filler.clone()).await.unwrap();
    }
}

#[tokio::test]
async fn stalled_client_is_dropped() {
    let impatient = limited(|limits| limits.stall = Duration::from_secs(1));
    let site = Site::start(agent(&ScriptedModel::new([])), impatient).await;
    let _stalled = site.get("/sessions/s/events").stream().await;
    site.until_feeds(1).await;
    flood(&site).await;
    site.until_feeds(0).await;
}

#[tokio::test]
async fn stalled_client_holds_up_no_turn() {
    let patient = limited(|limits| limits.stall = Duration::from_secs(3600));
    let site = Site::start(agent(&ScriptedModel::new([Step::text("Hi")])), patient).await;
    let _stalled = site.get("/sessions/s/events").stream().await;
    let writing = async {
        flood(&site).await;
        site.say("Hello").expect(200).await
    };
    let result = tokio::time::timeout(Duration::from_secs(120), writing).await.expect("no writer waits for the feed");
    assert_eq!(result["reply"], "Hi");
    assert_eq!(site.get("/ping").expect(200).await["feeds"], 1);
}

#[tokio::test]
async fn drain_finishes_turns_refuses_new_ones_and_ends_feeds() {
    let go = Cancellation::new();
    let site = Site::scripted([Step::text("Done").after(go.clone())]).await;
    let mut feed = site.get("/sessions/s/events").stream().await;
    let mut turn = site.say("Hello").stream().await;
    fire(&site.stop);
    site.get("/ping").refused(503, "agent.stopped").await;
    site.get("/ready").refused(503, "agent.stopped").await;
    site.say("More").refused(503, "agent.stopped").await;
    fire(&go);
    assert_eq!(turn.until("result").await.pop().unwrap()["reply"], "Done");
    feed.until("turn.ended").await;
    assert_eq!(feed.frame().await, None);
    site.served.await.unwrap().unwrap();
    assert!(TcpStream::connect(site.address).await.is_err());
}

#[tokio::test]
async fn turn_that_outlasts_the_drain_is_finished_by_the_next_servers_worker() {
    let (folder, model) = (tempfile::tempdir().unwrap(), ScriptedModel::new([Step::hang(), Step::text("Done")]));
    let on_disk = || agent(&model).plugin(Sqlite::at(folder.path().join("sessions.db")));
    let first = Site::start(on_disk(), limited(|limits| limits.drain = Duration::ZERO)).await;
    let mut turn = first.say("Hello").stream().await;
    model.wait_for_requests(1).await;
    fire(&first.stop);
    assert_eq!(turn.until("result").await.pop().unwrap()["outcome"], "interrupted");
    first.served.await.unwrap().unwrap();

    let second = Site::start(on_disk().plugin(WorkerPlugin::new()), |server| server).await;
    let frames = second.get("/sessions/s/events").stream().await.until("assistant.message").await;
    assert_eq!(frames.last().unwrap()["parts"][0]["text"], "Done");
}
