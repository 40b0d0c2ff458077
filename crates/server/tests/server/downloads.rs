//! Downloading the files of a session's events.

use base64::{Engine, prelude::BASE64_STANDARD};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Event, EventBody};
use keelwork_server::Caller;
use serde_json::json;

use crate::site::{Site, agent};

const PAGE: &str = "<script>alert(1)</script>\n";

/// Sends a text file in the event 2, and returns its blob's id.
async fn upload(site: &Site) -> String {
    let file = json!({ "type": "file", "name": "page.html", "data": BASE64_STANDARD.encode(PAGE) });
    site.post("/sessions/s/turns", json!({ "parts": [file] })).expect(200).await;
    let events = site.agent.session("ada", "s").await.unwrap().events().await.unwrap();
    events[1].body.parts().unwrap().media().next().unwrap().blob().to_string()
}

#[tokio::test]
async fn file_is_served_only_from_its_own_event_and_never_as_a_page() {
    let site = Site::scripted([Step::text("Read")]).await;
    let blob = upload(&site).await;
    let file = site.get(&format!("/sessions/s/events/2/files/{blob}")).send().await;
    assert_eq!(file.headers["content-type"], "text/plain");
    assert_eq!(file.headers["content-disposition"], "attachment");
    assert_eq!(file.bytes().await, PAGE.as_bytes());
    for seq in [0, 1, 3, u64::MAX] {
        site.get(&format!("/sessions/s/events/{seq}/files/{blob}")).refused(404, "file.not_found").await;
    }
    site.get(&format!("/sessions/s/events/2/files/{}", "0".repeat(64))).refused(404, "file.not_found").await;
}

#[tokio::test]
async fn file_of_a_hidden_event_is_not_served() {
    let hide =
        |_: &Caller, event: &Event| Some(event.body.clone()).filter(|it| !matches!(it, EventBody::UserMessage(_)));
    let site = Site::start(agent(&ScriptedModel::new([Step::text("Read")])), |server| server.projection(hide)).await;
    let blob = upload(&site).await;
    site.get(&format!("/sessions/s/events/2/files/{blob}")).refused(404, "file.not_found").await;
}
