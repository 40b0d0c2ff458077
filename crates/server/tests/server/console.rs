//! How the console's files are served.

use axum::Router;
use keelwork_conformance::ScriptedModel;
use keelwork_server::{Server, Token};

use crate::client::{Call, TOKEN};
use crate::site::{Site, agent};

#[tokio::test]
async fn page_needs_no_token_has_a_strict_policy_and_can_be_left_out() {
    let page = Site::scripted([]).await.get("/").anonymous().send().await;
    assert_eq!(page.headers["content-type"], "text/html; charset=utf-8");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    let bare = Site::start(agent(&ScriptedModel::new([])), Server::without_console).await;
    bare.get("/").refused(404, "route.not_found").await;
}

#[tokio::test]
async fn licences_of_the_embedded_library_are_served() {
    let licences = Site::scripted([]).await.get("/console/vendor/LICENSES.txt").anonymous().send().await;
    assert!(String::from_utf8(licences.bytes().await).unwrap().contains("==== markdown-it ===="));
}

#[tokio::test]
async fn nested_console_finds_its_files() {
    let server = Server::new(agent(&ScriptedModel::new([])).build().await.unwrap(), Token::new(TOKEN, "ada").unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().nest("/agent", server.unwrap().router())).into_future());
    let get = |path| Call::new(address, "GET", path).anonymous().send();
    assert_eq!(get("/agent").await.headers["location"], "./agent/console/");
    assert!(String::from_utf8(get("/agent/console/").await.bytes().await).unwrap().contains(r#"src="main.js""#));
    assert_eq!(get("/agent/console/main.js").await.status, 200);
}
