//! The client against a server on loopback, and what it makes Cargo compile.

use std::process::Command;

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

/// Streams back the model's name and the question.
async fn echo(Json(request): Json<Value>) -> ([(&'static str, &'static str); 1], String) {
    let chunks = [
        json!({"choices": [{"delta": {"content": request["model"]}}]}),
        json!({"choices": [{"delta": {"content": " heard: "}}]}),
        json!({"choices": [{"delta": {"content": request["messages"][0]["content"]}, "finish_reason": "stop"}]}),
        json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}),
    ];
    let events = chunks.map(|chunk| format!("data: {chunk}\n\n")).concat();
    ([("content-type", "text/event-stream")], events + "data: [DONE]\n\n")
}

#[tokio::test]
async fn reply_is_streamed_with_its_usage() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/chat/completions", post(echo))).into_future());

    let mut out = Vec::new();
    super::ask(&url, "llama3.1:8b", "Hello", &mut out).await.unwrap();
    assert_eq!(String::from_utf8(out).unwrap(), "llama3.1:8b heard: Hello\n(7 tokens in, 3 out)\n");
}

/// An HTTP client and TLS, with no server, database or agent.
#[test]
fn nothing_else_is_compiled() {
    let expected = "keelwork-core keelwork-models keelwork-support \
        atomic-waker base64 bitflags block-buffer bytes cfg-if chardetng core_detect cpufeatures crypto-common \
        digest dyn-clone encoding_rs equivalent fastrand fnv foldhash form_urlencoded futures-channel futures-core \
        futures-sink futures-task futures-util getrandom h2 hashbrown hashlink heck http http-body http-body-util \
        httparse httpdate humantime hybrid-array hyper hyper-rustls hyper-util icu_collections icu_locale_core \
        icu_normalizer icu_normalizer_data icu_properties icu_properties_data icu_provider idna idna_adapter imagesize \
        indexmap ipnet itoa libc linux-raw-sys litemap lock_api log memchr mio once_cell openssl-probe parking_lot \
        parking_lot_core percent-encoding pin-project-lite potential_utf ref-cast reqwest ring rustix rustls \
        rustls-native-certs rustls-pki-types rustls-platform-verifier rustls-webpki schemars scopeguard \
        semver serde serde_core serde_json serde_path_to_error sha2 simdutf8 slab smallvec socket2 \
        stable_deref_trait subtle sync_wrapper tinystr tokio tokio-rustls tokio-util tower tower-http \
        tower-layer tower-service tracing tracing-core try-lock typenum untrusted url utf8_iter utf_types want writeable \
        yoke zerofrom zeroize zerotrie zerovec zmij";
    let tree = "tree --locked --target x86_64-unknown-linux-gnu --edges normal,no-proc-macro --prefix none";
    let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    assert!(listing.contains("keelwork-core"), "{}", String::from_utf8_lossy(&output.stderr));
    for name in listing.lines().skip(1).filter_map(|line| line.split(' ').next()) {
        assert!(expected.split(' ').any(|known| known == name), "`{name}` is in the tree");
    }
}
