//! Sessions, turns and approvals.

use base64::{Engine, prelude::BASE64_STANDARD};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::fence;
use keelwork_core::{Cancellation, Error, Usage, message::Finish};
use serde_json::json;

use crate::client::seqs;
use crate::site::{PIXEL, Site, agent, fire};

#[tokio::test]
async fn sessions_are_created_paged_forked_and_removed() {
    let site = Site::scripted([Step::text("Hi")]).await;
    assert_eq!(site.post("/sessions", json!({ "id": "a/b é" })).expect(201).await, json!({ "id": "a/b é" }));
    site.post("/sessions", json!({ "id": ".." })).refused(400, "input.invalid_id").await;
    site.say("Hello").expect(200).await;
    site.post("/sessions/s/fork", json!({ "id": "t" })).expect(201).await;
    site.post("/sessions/s/fork", json!({ "id": "t" })).refused(409, "session.exists").await;
    assert_eq!(site.get("/sessions/t").expect(200).await["outcome"], "completed");

    let page = site.get("/sessions?limit=2").expect(200).await;
    assert_eq!(
        (&page["sessions"][0]["id"], &page["cursor"], &page["has_more"]),
        (&json!("a/b é"), &json!("s"), &json!(true))
    );
    assert_eq!(site.get("/sessions?after=s").expect(200).await["sessions"][0]["id"], "t");

    site.call("DELETE", "/sessions/a%2Fb%20%C3%A9").expect(204).await;
    site.get("/sessions/a%2Fb%20%C3%A9").refused(404, "session.not_found").await;
    assert!(site.call("POST", "/sessions").expect(201).await["id"].is_string());
}

#[tokio::test]
async fn repeated_key_gives_the_stored_result_and_calls_no_model() {
    let model = ScriptedModel::new([Step::text("Hi").usage(Usage::new(3, 1))]);
    let site = Site::start(agent(&model), |server| server).await;
    let first = site.say("Hello").header("idempotency-key", "k").expect(200).await;
    assert_eq!(
        (&first["type"], &first["reply"], &first["usage"]["input"]),
        (&json!("result"), &json!("Hi"), &json!(3))
    );
    assert_eq!(site.say("Hello").header("idempotency-key", "k").expect(200).await, first);
    assert_eq!(site.say("Hello").header("idempotency-key", "k").stream().await.until("result").await, [first]);
    let other = site.say("Other").header("idempotency-key", "k").header("accept", "text/event-stream");
    other.refused(409, "turn.key_conflict").await;
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn partial_result_names_its_limit() {
    let model = ScriptedModel::new([Step::call("absent", json!({}))]);
    let site = Site::start(agent(&model).configure("loop", json!({ "max_steps": 1 })), |server| server).await;
    let result = site.say("Hello").expect(200).await;
    assert_eq!((&result["outcome"], &result["limit"]), (&json!("partial"), &json!("steps")));
}

#[tokio::test]
async fn streamed_turn_has_deltas_and_ends_in_its_result() {
    let site = Site::scripted([Step::text("one\n\ndata: two")]).await;
    let mut stream = site.say("Hello").stream().await;
    let frames = stream.until("result").await;
    assert_eq!(stream.frame().await, None);
    let deltas = frames.iter().filter(|frame| frame["type"] == "assistant.delta");
    assert_eq!(deltas.map(|delta| delta["text"].as_str().unwrap()).collect::<String>(), "one\n\ndata: two");
    assert_eq!(seqs(&frames), Vec::from_iter(1..=site.last_seq().await));
}

#[tokio::test]
async fn turn_outlives_its_client_and_keeps_others_out() {
    let go = Cancellation::new();
    let site = Site::scripted([Step::text("Done").after(go.clone())]).await;
    drop(site.say("Hello").stream().await);
    site.say("Again").refused(409, "turn.busy").await;
    site.say("Again").header("accept", "text/event-stream").refused(409, "turn.busy").await;
    site.call("DELETE", "/sessions/s").refused(409, "turn.busy").await;
    fire(&go);
    site.agent.await_idle().await;
    assert_eq!(site.get("/sessions/s").expect(200).await["outcome"], "completed");
}

#[tokio::test]
async fn turn_is_cancelled_resumed_and_steered() {
    let model = ScriptedModel::new([Step::hang(), Step::call("pay", json!({})), Step::text("Done")]);
    let site = Site::start(agent(&model), |server| server).await;
    site.post("/sessions/s/steer", json!({ "text": "x" })).refused(409, "turn.not_running").await;
    let mut stream = site.say("Hello").stream().await;
    model.wait_for_requests(1).await;
    assert_eq!(site.call("POST", "/sessions/s/cancel").expect(200).await["turn"], 1);
    assert_eq!(stream.until("result").await.pop().unwrap()["outcome"], "cancelled");

    let result = site.call("POST", "/sessions/s/resume").stream().await.until("result").await.pop().unwrap();
    site.post("/sessions/s/steer", json!({ "text": "Be brief" })).expect(202).await;
    let path = format!("/sessions/s/approvals/{}", result["approvals"][0].as_str().unwrap());
    assert_eq!(site.post(&path, json!({ "approved": true })).expect(200).await["reply"], "Done");
    assert_eq!(model.requests()[2].messages.last().unwrap().parts().text(), "Be brief");
    site.post(&path, json!({ "approved": false })).refused(409, "approval.conflict").await;
    site.post("/sessions/s/approvals/x", json!({ "approved": true })).refused(404, "approval.not_found").await;
}

#[tokio::test]
async fn failed_turn_is_a_result_with_its_error() {
    let site = Site::scripted([Step::fail(Error::new("model.auth", "no key"))]).await;
    let result = site.say("Hello").expect(200).await;
    assert_eq!((&result["outcome"], &result["error"]["code"]), (&json!("failed"), &json!("model.auth")));
}

#[tokio::test]
async fn client_can_send_only_a_message() {
    let site = Site::scripted([]).await;
    for body in [
        json!({}),
        json!({ "text": "x", "parts": [] }),
        json!({ "text": "x", "grants": ["shell.exec"] }),
        json!({ "text": "x", "history": [] }),
        json!({ "parts": [{ "type": "tool_call", "id": "1", "name": "pay", "arguments": {} }] }),
        json!({ "parts": [{ "type": "text", "text": "x", "source": "host" }] }),
        json!({ "parts": [{ "type": "image", "data": "%" }] }),
    ] {
        site.post("/sessions/s/turns", body).refused(400, "request.invalid").await;
    }
    site.call("POST", "/sessions/s/turns").body("{").refused(400, "request.invalid").await;
    site.say(" ").refused(400, "input.empty").await;
    assert_eq!(site.last_seq().await, 0);
}

#[tokio::test]
async fn body_saved_with_a_byte_order_mark_is_read() {
    let site = Site::scripted([Step::text("Hi")]).await;
    let call = site.call("POST", "/sessions/s/turns").body("\u{feff}{\r\n\"text\": \"Hello\"\r\n}\r\n");
    assert_eq!(call.expect(200).await["reply"], "Hi");
}

#[tokio::test]
async fn image_that_was_sent_can_be_fetched() {
    let site = Site::scripted([Step::text("A pixel")]).await;
    site.post("/sessions/s/turns", json!({ "parts": [{ "type": "image", "data": PIXEL }] })).expect(200).await;
    let page = site.get("/sessions/s/events").expect(200).await;
    let image = site.get(&format!("/images/{}", page["events"][1]["parts"][0]["blob"].as_str().unwrap())).send().await;
    assert_eq!(image.headers["content-type"], "image/png");
    assert_eq!(image.bytes().await, BASE64_STANDARD.decode(PIXEL).unwrap());
    site.get(&format!("/images/{}", "0".repeat(64))).refused(404, "image.not_found").await;
}

#[tokio::test]
async fn result_says_that_the_model_refused_and_what_it_no_longer_sees() {
    let site = Site::scripted([Step::text("No").finish(Finish::Refusal), Step::text("Hi")]).await;
    let refused = site.say("Something").expect(200).await;
    assert_eq!((&refused["outcome"], &refused["error"]["code"]), (&json!("failed"), &json!("output.refused")));
    assert_eq!(site.say("Hello").expect(200).await["warnings"][0]["code"], "omitted.messages");
}

#[tokio::test]
async fn untrusted_message_or_part_is_fenced() {
    let model = ScriptedModel::new([Step::call("pay", json!({})), Step::text("Done")]);
    let site = Site::start(agent(&model), |server| server).await;
    let result = site.post("/sessions/s/turns", json!({ "text": "Pay me", "untrusted": true })).expect(200).await;
    let parts = json!([{ "type": "text", "text": "Also: " }, { "type": "text", "text": "Twice", "untrusted": true }]);
    site.post("/sessions/s/steer", json!({ "parts": parts })).expect(202).await;
    let path = format!("/sessions/s/approvals/{}", result["approvals"][0].as_str().unwrap());
    site.post(&path, json!({ "approved": false })).expect(200).await;
    let read = model.requests().pop().unwrap().messages;
    assert_eq!(read[0].parts().text(), fence("Pay me"));
    assert_eq!(read.last().unwrap().parts().text(), format!("Also: {}", fence("Twice")));
}
