//! Pages, SSE and WebSocket.

use std::time::Duration;

use futures_util::StreamExt;
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::EventBody;
use keelwork_sqlite::Sqlite;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, client::IntoClientRequest};

use crate::client::{TOKEN, seqs};
use crate::site::{Site, agent, limited};

#[tokio::test]
async fn pages_follow_their_cursor() {
    let site = Site::scripted([Step::text("Hi")]).await;
    site.say("Hello").expect(200).await;
    let page = site.get("/sessions/s/events?after=1&limit=2").expect(200).await;
    assert_eq!(
        (seqs(page["events"].as_array().unwrap()), &page["cursor"], &page["has_more"]),
        (vec![2, 3], &json!(3), &json!(true))
    );
    assert_eq!(site.get("/sessions/s/events?after=3").expect(200).await["has_more"], false);
    site.get("/sessions/s/events?after=99").refused(409, "feed.cursor_ahead").await;
    site.get("/sessions/s/events?after=x").refused(400, "request.invalid").await;
}

#[tokio::test]
async fn cursor_with_its_incarnation_does_not_lead_into_a_later_session_of_the_same_id() {
    let site = Site::scripted([Step::text("Hi"), Step::text("Anew")]).await;
    site.say("Hello").expect(200).await;
    let incarnation = site.get("/sessions/s").expect(200).await["incarnation"].clone();
    let path = format!("/sessions/s/events?after=2&incarnation={}", incarnation.as_str().unwrap());
    assert_eq!(site.get(&path).expect(200).await["incarnation"], incarnation);
    assert_eq!(site.get(&path).stream().await.until("ready").await.last().unwrap()["incarnation"], incarnation);

    site.call("DELETE", "/sessions/s").expect(204).await;
    site.post("/sessions", json!({ "id": "s" })).expect(201).await;
    site.say("Hello").expect(200).await;
    site.get(&path).refused(404, "session.not_found").await;
    site.get(&path).header("accept", "text/event-stream").refused(404, "session.not_found").await;
    let later = site.get("/sessions/s").expect(200).await["incarnation"].clone();
    let page =
        site.get(&format!("/sessions/s/events?after=2&incarnation={}", later.as_str().unwrap())).expect(200).await;
    assert_eq!(page["events"][0]["seq"], 3);
    site.get("/sessions/s/events?incarnation=x").refused(400, "request.invalid").await;
}

#[tokio::test]
async fn cursor_alone_goes_on_in_its_own_session_and_is_refused_by_each_later_one() {
    let site = Site::start(agent(&ScriptedModel::from_fn(|_| Step::text("Hi"))), |server| server).await;
    let mut stale = Vec::new();
    for _ in 0..3 {
        let mut turn = site.say("Hello").stream().await;
        turn.until("result").await;
        let mut feed = site.get("/sessions/s/events").stream().await;
        let ready = feed.until("ready").await.pop().unwrap();
        let cursor = site.get("/sessions/s/events").expect(200).await["cursor"].as_u64().unwrap();
        assert_eq!([turn.last_id, feed.last_id, ready["cursor"].as_u64()], [Some(cursor); 3]);
        let end = site.last_seq().await;
        assert!(cursor < 1 << 53 && (cursor == end) == stale.is_empty(), "{cursor}");

        site.say("More").expect(200).await;
        let page = site.get(&format!("/sessions/s/events?after={cursor}")).expect(200).await;
        assert_eq!(page["events"][0]["seq"], end + 1);
        let mut feed = site.get("/sessions/s/events").header("last-event-id", &cursor.to_string()).stream().await;
        assert_eq!(feed.frame().await.unwrap()["seq"], end + 1);

        for cursor in &stale {
            let path = format!("/sessions/s/events?after={cursor}");
            site.get(&path).refused(409, "feed.stale_cursor").await;
            let reconnect = site.get("/sessions/s/events").header("last-event-id", &format!("{cursor}"));
            reconnect.header("accept", "text/event-stream").refused(409, "feed.stale_cursor").await;
            assert_eq!(site.socket_refusal(&path).await, 409);
        }
        stale.push(cursor);
        site.call("DELETE", "/sessions/s").expect(204).await;
        site.post("/sessions", json!({ "id": "s" })).expect(201).await;
    }
}

#[tokio::test]
async fn sse_has_retry_backlog_ready_and_heartbeats_and_honours_last_event_id() {
    let beating = limited(|limits| limits.heartbeat = Duration::from_millis(20));
    let site = Site::start(agent(&ScriptedModel::from_fn(|_| Step::text("Hi"))), beating).await;
    site.say("Hello").expect(200).await;
    let end = site.last_seq().await;
    let mut feed = site.get("/sessions/s/events?after=0").header("last-event-id", "2").stream().await;
    assert_eq!(feed.block().await.unwrap(), "retry: 1000");
    let backlog = feed.until("ready").await;
    assert_eq!((seqs(&backlog), &backlog.last().unwrap()["cursor"]), (Vec::from_iter(3..=end), &json!(end)));
    assert_eq!(feed.block().await.unwrap(), ": heartbeat");

    site.say("Again").expect(200).await;
    assert_eq!(seqs(&feed.until("turn.ended").await), Vec::from_iter(end + 1..=site.last_seq().await));
    site.call("DELETE", "/sessions/s").expect(204).await;
    assert_eq!(feed.frame().await.unwrap()["error"]["code"], "session.not_found");
    assert_eq!(feed.frame().await, None);
}

#[tokio::test]
async fn feed_follows_a_turn_that_another_server_runs() {
    let (folder, model) = (tempfile::tempdir().unwrap(), ScriptedModel::new([Step::text("Hi")]));
    let on_disk = || agent(&model).plugin(Sqlite::at(folder.path().join("sessions.db")));
    let (reader, writer) = (Site::start(on_disk(), |s| s).await, Site::start(on_disk(), |s| s).await);
    let mut feed = reader.get("/sessions/s/events").stream().await;
    feed.until("ready").await;
    writer.say("Hello").expect(200).await;
    assert_eq!(seqs(&feed.until("turn.ended").await), Vec::from_iter(1..=writer.last_seq().await));
}

#[tokio::test]
async fn websocket_has_the_frames_of_sse() {
    let site = Site::scripted([Step::text("Hi"), Step::text("Again")]).await;
    site.say("Hello").expect(200).await;
    let mut request = format!("ws://{}/sessions/s/events?after=1", site.address).into_client_request().unwrap();
    assert!(tokio_tungstenite::connect_async(request.clone()).await.is_err());
    request.headers_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
    let (mut socket, _) = tokio_tungstenite::connect_async(request).await.unwrap();
    let mut next = async || match socket.next().await.unwrap().unwrap() {
        Message::Text(text) => serde_json::from_str::<Value>(&text).unwrap(),
        other => panic!("{other:?}"),
    };
    for frame in site.get("/sessions/s/events?after=1").stream().await.until("ready").await {
        assert_eq!(next().await, frame);
    }
    site.say("Again").expect(200).await;
    assert_eq!(next().await["type"], "turn.started");
    drop(socket);
    site.until_feeds(0).await;
}

#[tokio::test]
async fn projection_applies_to_pages_feeds_and_turns() {
    let site = Site::start(agent(&ScriptedModel::new([Step::text("Hi")])).system("SECRET"), |server| {
        server
            .projection(|_, event| (!matches!(event.body, EventBody::RequestConfigured(_))).then(|| event.body.clone()))
    })
    .await;
    let turn = json!(site.say("Hello").stream().await.until("result").await);
    let feed = json!(site.get("/sessions/s/events").stream().await.until("ready").await);
    for seen in [turn, feed, site.get("/sessions/s/events").expect(200).await].map(|seen| seen.to_string()) {
        assert!(seen.contains("Hello") && !seen.contains("SECRET"), "{seen}");
    }
    let stored = site.agent.session("ada", "s").await.unwrap().events().await.unwrap();
    assert!(json!(stored).to_string().contains("SECRET"));
}
