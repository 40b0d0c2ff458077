//! Each owner with their own tokens, against `oauth_server.py`.

use std::{fs, path::Path, time::Duration};

use keelwork::{Agent, Outcome, Owner, Principal, Role, Session, Sqlite, TurnStatus, WaitKind, message::ToolStatus};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_mcp::{Headers, OwnerMcp, ServerOptions};
use serde_json::json;

use crate::fixture::{PATIENCE, assert_result, text};
use crate::oauth::{Protected, get};

const KEY: &str = "Zm9yIHRoZXNlIHRlc3RzIGFuZCBub3RoaW5nIGVsc2U=";
const OTHER_KEY: &str = "YW5vdGhlciBrZXksIGZvciBhIHJvdGF0aW9uIHRlc3Q=";

fn plugin(server: &Protected, key: &str) -> OwnerMcp {
    OwnerMcp::new(key, "https://app.example/signed-in").server("s", ServerOptions::url(&server.url).trusted())
}

async fn start_with(server: &Protected, plugin: OwnerMcp, model: ScriptedModel) -> Agent {
    let builder = keelwork::standard().plugin(model).plugin(plugin).plugin(Sqlite::at(server.folder.path("store.db")));
    builder.configure("mcp-owners", json!({"start_timeout_seconds": PATIENCE.as_secs()})).build().await.unwrap()
}

async fn start(server: &Protected, plugin: OwnerMcp) -> Agent {
    start_with(server, plugin, ScriptedModel::new([])).await
}

async fn chat(agent: &Agent, owner: &str) -> Session {
    agent.session(owner, "chat").await.unwrap()
}

async fn call(agent: &Agent, owner: &str, tool: &str) -> Outcome {
    chat(agent, owner).await.call(tool, json!({})).await.unwrap()
}

/// The address that the browser of `user` is sent back to from the page that `waiting` links to.
async fn browse(waiting: &Outcome, user: &str) -> String {
    assert_eq!(waiting.status, TurnStatus::Suspended, "{waiting:?}");
    let WaitKind::Question { url: Some(url), question, .. } = &waiting.waits[0].kind else { panic!("{waiting:?}") };
    assert!(question.contains(url));
    get(&format!("{url}&user={user}")).await.headers()["location"].to_str().unwrap().to_owned()
}

async fn answer(agent: &Agent, owner: &str, waiting: &Outcome, address: String) -> Outcome {
    chat(agent, owner).await.answer(&waiting.waits[0].wait, address).await.unwrap()
}

async fn sign_in(agent: &Agent, owner: &str) {
    let waiting = call(agent, owner, "s__sign_in").await;
    let done = answer(agent, owner, &waiting, browse(&waiting, owner).await).await;
    assert_result(&done.result.unwrap(), ToolStatus::Ok, "has signed in");
}

async fn read(agent: &Agent, owner: &str) -> String {
    text(&call(agent, owner, "s__read").await.result.unwrap())
}

fn stored_bytes(folder: &Path) -> String {
    let read = |name| fs::read(folder.join(name)).unwrap_or_default();
    String::from_utf8_lossy(&[read("store.db"), read("store.db-wal")].concat()).into_owned()
}

#[tokio::test]
async fn two_owners_each_use_only_their_own_token_across_a_restart() {
    let server = Protected::start().await;
    let first = start(&server, plugin(&server, KEY)).await;
    sign_in(&first, "ada").await;
    assert_eq!(read(&first, "ada").await, "read by [redacted] ada");
    assert_result(&call(&first, "bob", "s__read").await.result.unwrap(), ToolStatus::Error, "there is no tool");
    let bob_waits = call(&first, "bob", "s__sign_in").await;
    first.shutdown(Duration::ZERO).await.unwrap();

    let second = start(&server, plugin(&server, KEY)).await;
    answer(&second, "bob", &bob_waits, browse(&bob_waits, "bob").await).await;
    for _ in 0..2 {
        assert_eq!(read(&second, "ada").await, "read by [redacted] ada");
        assert_eq!(read(&second, "bob").await, "read by [redacted] bob");
        server.set("revoked");
    }
    let stored = stored_bytes(&server.folder.path(""));
    assert!(stored.contains("keelwork:mcp-tokens:"));
    for token in fs::read_to_string(server.folder.path("issued")).unwrap().lines() {
        assert!(!stored.contains(token));
    }

    second.erase_owner(&Owner::new("ada").unwrap()).await.unwrap();
    assert_result(&call(&second, "ada", "s__read").await.result.unwrap(), ToolStatus::Error, "there is no tool");
    let third = start(&server, plugin(&server, KEY)).await;
    assert_eq!(call(&third, "ada", "s__sign_in").await.status, TurnStatus::Suspended);
    assert_eq!(read(&third, "bob").await, "read by [redacted] bob");
}

#[tokio::test]
async fn model_asks_for_a_sign_in_and_then_has_the_tools_in_the_same_turn() {
    let server = Protected::start().await;
    let script = [Step::call("s__sign_in", json!({})), Step::call("s__read", json!({})), Step::text("Done")];
    let model = ScriptedModel::new(script);
    let agent = start_with(&server, plugin(&server, KEY), model.clone()).await;
    let waiting = chat(&agent, "ada").await.turn("Read it").await.unwrap();
    assert_eq!(answer(&agent, "ada", &waiting, browse(&waiting, "ada").await).await.reply, "Done");

    let requests = model.requests();
    let offered = |step: usize| requests[step].tools.iter().map(|tool| tool.name().to_owned()).collect::<Vec<_>>();
    assert_eq!([offered(0), offered(1)], [vec!["s__sign_in"], vec!["s__read", "s__write"]]);
    assert_eq!(requests[2].messages.last().unwrap().parts().text(), "read by [redacted] ada");
}

#[tokio::test]
async fn call_that_needs_a_further_scope_waits_with_the_link_and_then_goes_on() {
    let server = Protected::start().await;
    let agent = start(&server, plugin(&server, KEY)).await;
    sign_in(&agent, "ada").await;
    let waiting = call(&agent, "ada", "s__write").await;
    let elsewhere = start(&server, plugin(&server, KEY)).await;
    let done = answer(&elsewhere, "ada", &waiting, browse(&waiting, "ada").await).await;
    assert_eq!(text(&done.result.unwrap()), "read write by [redacted] ada");
    assert_eq!(text(&call(&agent, "ada", "s__write").await.result.unwrap()), "read write by [redacted] ada");

    // The second sign-in registered another client than the one that this connection began with.
    server.set("revoked");
    assert_eq!(read(&agent, "ada").await, "read write by [redacted] ada");
}

#[tokio::test]
async fn owner_whose_registered_client_has_expired_signs_in_again() {
    let server = Protected::start().await;
    let agent = start(&server, plugin(&server, KEY)).await;
    sign_in(&agent, "ada").await;
    server.set("revoked");
    server.set("expired");
    let waiting = call(&agent, "ada", "s__read").await;
    let done = answer(&agent, "ada", &waiting, browse(&waiting, "ada").await).await;
    assert_eq!(text(&done.result.unwrap()), "read by [redacted] ada");
}

#[tokio::test]
async fn refusal_with_no_challenge_still_leads_to_a_sign_in_and_to_a_refresh() {
    let server = Protected::start().await;
    server.set("bare");
    let asks_for_read = json!({"servers": {"s": {"url": server.url, "trusted": true, "oauth": {"scopes": ["read"]}}}});
    let builder = keelwork::without_model().plugin(plugin(&server, KEY)).configure("mcp-owners", asks_for_read);
    let agent = builder.configure("tools", json!({"allow_unsynced": true})).build().await.unwrap();
    sign_in(&agent, "ada").await;
    server.set("revoked");
    assert_eq!(read(&agent, "ada").await, "read by [redacted] ada");
}

#[tokio::test]
async fn clones_of_the_plugin_share_no_connection() {
    let server = Protected::start().await;
    let base = OwnerMcp::new(KEY, "https://app.example/signed-in");
    let first = start(&server, base.clone().server("crm", ServerOptions::url(&server.url))).await;
    let second = start(&server, base.server("hr", ServerOptions::url(&server.url))).await;
    assert_eq!(call(&first, "ada", "crm__sign_in").await.status, TurnStatus::Suspended);
    let other_chat = second.session("ada", "other").await.unwrap();
    assert_eq!(other_chat.call("hr__sign_in", json!({})).await.unwrap().status, TurnStatus::Suspended);
}

#[tokio::test]
async fn sign_in_through_one_process_reaches_another_that_was_refused() {
    let server = Protected::start().await;
    let (here, there) = (start(&server, plugin(&server, KEY)).await, start(&server, plugin(&server, KEY)).await);
    assert_result(&call(&here, "ada", "s__read").await.result.unwrap(), ToolStatus::Error, "there is no tool");
    sign_in(&there, "ada").await;
    server.set("revoked");
    assert_eq!(read(&here, "ada").await, "read by [redacted] ada");
}

#[tokio::test]
async fn link_that_is_passed_on_signs_nobody_in() {
    let server = Protected::start().await;
    let agent = start(&server, plugin(&server, KEY)).await;
    let eve_waits = call(&agent, "eve", "s__sign_in").await;
    let adas_address = browse(&eve_waits, "ada").await;
    let as_ada = chat(&agent, "eve").await.acting_as(Principal::new("ada", Role::Owner));
    assert_eq!(as_ada.answer(&eve_waits.waits[0].wait, &adas_address).await.unwrap_err().code(), "wait.forbidden");

    let ada_waits = call(&agent, "ada", "s__sign_in").await;
    let done = answer(&agent, "ada", &ada_waits, adas_address).await;
    assert_result(&done.result.unwrap(), ToolStatus::Error, "not the address");
    assert!(!server.folder.path("issued").exists());
}

#[tokio::test]
async fn wrong_key_overwrites_nothing_and_a_former_key_still_opens() {
    let server = Protected::start().await;
    sign_in(&start(&server, plugin(&server, KEY)).await, "ada").await;
    let wrong = start(&server, plugin(&server, OTHER_KEY)).await;
    assert_result(&call(&wrong, "ada", "s__sign_in").await.result.unwrap(), ToolStatus::Error, "there is no tool");

    let rotating = start(&server, plugin(&server, OTHER_KEY).former_key(KEY)).await;
    server.set("revoked");
    assert_eq!(read(&rotating, "ada").await, "read by [redacted] ada");
    let rotated = plugin(&server, OTHER_KEY);
    let agent = start(&server, rotated.clone()).await;
    assert_eq!(read(&agent, "ada").await, "read by [redacted] ada");

    rotated.sign_out(agent.port().unwrap(), &Owner::new("ada").unwrap(), "s").await.unwrap();
    assert_eq!(call(&agent, "ada", "s__sign_in").await.status, TurnStatus::Suspended);
}

#[tokio::test]
async fn short_key_and_plain_http_redirect_fail_the_build() {
    let plugin = OwnerMcp::new("hunter2", "http://app.example/").server("s", ServerOptions::command(["server"]));
    let error = keelwork::without_model().plugin(plugin).build().await.unwrap_err();
    for words in ["32 characters", "`redirect_url`", "needs a `url`"] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn call_whose_tokens_have_died_goes_on_in_a_process_that_never_knew_its_tool() {
    let server = Protected::start().await;
    let agent = start(&server, plugin(&server, KEY)).await;
    sign_in(&agent, "ada").await;
    server.set("banned");
    let waiting = call(&agent, "ada", "s__read").await;
    let restarted = start(&server, plugin(&server, KEY)).await;
    let done = answer(&restarted, "ada", &waiting, browse(&waiting, "ada").await).await;
    assert_eq!(text(&done.result.unwrap()), "read by [redacted] ada");
}

#[tokio::test]
async fn owner_whose_hook_gave_a_bad_token_is_let_in_once_it_gives_a_good_one() {
    let server = Protected::start().await;
    let issued = server.folder.path("issued");
    let hook = move |_| {
        let token = fs::read_to_string(&issued).unwrap_or("bad-token".into());
        async move { Ok(Headers::new().with("Authorization", format!("Bearer {}", token.lines().next().unwrap()))) }
    };
    let agent = start(&server, plugin(&server, KEY).headers(hook)).await;
    assert_result(&call(&agent, "bob", "s__read").await.result.unwrap(), ToolStatus::Error, "there is no tool");
    sign_in(&start(&server, plugin(&server, KEY)).await, "ada").await;
    assert_eq!(read(&agent, "bob").await, "read by [redacted] ada");
}
