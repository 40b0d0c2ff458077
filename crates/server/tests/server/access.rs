//! Who may call, and from where.

use axum::{Router, http::request::Parts};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::log::{Header, SessionKind};
use keelwork_core::{Owner, Principal, Role, SessionKey};
use keelwork_server::{Caller, Server, Token};
use serde_json::json;

use crate::client::Call;
use crate::site::{PIXEL, Site, agent};

#[tokio::test]
async fn only_the_right_token_is_let_in() {
    let site = Site::scripted([]).await;
    for wrong in ["Bearer test-toke", "Bearer test-token2", "Basic test-token", "Bearer ", "test-token"] {
        site.get("/sessions").header("authorization", wrong).refused(401, "auth.required").await;
    }
    assert_eq!(Token::new("", "ada").unwrap_err().code(), "config.invalid_token");
}

#[tokio::test]
async fn host_and_origin_must_be_known() {
    let allow = |server: Server| server.allow_host("agent.example").allow_origin("https://app.example/");
    let site = Site::start(agent(&ScriptedModel::new([])), allow).await;
    for host in ["localhost:1", "[::1]:2", "AGENT.example"] {
        site.get("/ping").header("host", host).expect(200).await;
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", ""] {
        site.get("/ping").header("host", host).refused(403, "request.host").await;
    }
    site.get("/sessions").header("origin", &format!("http://{}", site.address)).expect(200).await;
    for origin in ["null", "http://127.0.0.1:1", "https://app.example.other.example"] {
        site.say("Hello").header("origin", origin).refused(403, "request.origin").await;
    }
    let preflight = site.call("OPTIONS", "/sessions").anonymous().header("origin", "https://app.example").send().await;
    assert_eq!(preflight.status, 204);
    assert_eq!(preflight.headers["access-control-allow-origin"], "https://app.example");
}

#[tokio::test]
async fn internal_sessions_are_not_served() {
    let site = Site::scripted([]).await;
    let mut header = Header::from(SessionKey::new("ada", "ledger").unwrap());
    header.kind = SessionKind::Internal;
    site.agent.open(header).await.unwrap();
    site.get("/sessions/ledger/events").refused(404, "session.not_found").await;
    site.call("DELETE", "/sessions/ledger").refused(404, "session.not_found").await;
}

#[tokio::test]
async fn mounted_router_keeps_owners_apart_and_guests_in_their_place() {
    let agent = agent(&ScriptedModel::new([Step::call("pay", json!({})), Step::hang()])).build().await.unwrap();
    let auth = |request: &Parts| match request.headers.get("x-user")?.to_str().ok()? {
        "guest" => Some(Caller::new(Owner::new("ada").ok()?, Principal::new("guest", Role::Guest))),
        "user" => Some(Caller::new(Owner::new("ada").ok()?, Principal::new("user", Role::User))),
        name => Caller::owner(name).ok(),
    };
    let host: Router = Router::new().nest("/{tenant}/agent", Server::new(agent, auth).unwrap().router());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, host).into_future());
    let call = |user, method, path: &str| Call::new(address, method, &format!("/t/agent{path}")).header("x-user", user);

    call("ada", "POST", "/sessions").body(r#"{"id":"s"}"#).expect(201).await;
    let message = json!({ "parts": [{ "type": "text", "text": "Pay" }, { "type": "image", "data": PIXEL }] });
    let result = call("ada", "POST", "/sessions/s/turns").body(message.to_string()).expect(200).await;
    let page = call("ada", "GET", "/sessions/s/events").expect(200).await;
    let image = format!("/images/{}", page["events"][1]["parts"][1]["blob"].as_str().unwrap());
    assert_eq!(call("ada", "GET", &image).send().await.status, 200);
    call("bob", "GET", &image).refused(404, "image.not_found").await;
    let approval = format!("/sessions/s/approvals/{}", result["approvals"][0].as_str().unwrap());
    call("bob", "GET", "/sessions/s/events").refused(404, "session.not_found").await;
    call("bob", "POST", &approval).body(r#"{"approved":true}"#).refused(404, "session.not_found").await;
    assert_eq!(call("bob", "GET", "/sessions").expect(200).await["sessions"], json!([]));
    call("guest", "POST", &approval).body(r#"{"approved":true}"#).refused(403, "approval.forbidden").await;
    for (method, path) in [("DELETE", "/sessions/s"), ("GET", "/plugins")] {
        call("guest", method, path).refused(403, "auth.forbidden").await;
    }
    for path in ["/sessions/s/resume", "/sessions/s/cancel"] {
        call("guest", "POST", path).refused(403, "turn.forbidden").await;
    }
    call("user", "DELETE", "/sessions/s").refused(403, "turn.forbidden").await;
    call("user", "POST", "/sessions/s/turns").body(r#"{"text":"Never mind"}"#).refused(403, "turn.forbidden").await;
    let settle = |user| call(user, "POST", "/sessions/s/calls/c/settle").body(r#"{"happened":true,"evidence":"Seen"}"#);
    settle("guest").refused(403, "call.forbidden").await;
    settle("bob").refused(404, "session.not_found").await;
    call("guest", "POST", "/sessions/s/steer").body(r#"{"text":"Pay more"}"#).refused(403, "turn.forbidden").await;
    assert_eq!(call("ada", "POST", "/sessions/s/cancel").expect(200).await["turn"], 1);

    call("guest", "POST", "/sessions/s/turns").body(r#"{"text":"Wait"}"#).stream().await;
    assert_eq!(call("guest", "POST", "/sessions/s/cancel").expect(200).await["turn"], 2);
}
