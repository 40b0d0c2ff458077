//! Tokens are renewed once, whoever waits for them.

use std::{process::Stdio, time::Duration};

use futures_util::future::join_all;
use keelwork_core::{SecretSource, Timestamp};
use keelwork_models::{AuthStore, Client, Credential, Endpoint, FileAuthStore, MemoryAuthStore, OAuthToken};
use serde_json::json;

use crate::conversation::hello;
use crate::server::{Reply, Server, models};

/// Set for a copy of this test binary that acts as another process: its home folder and the model's URL.
const CHILD: [&str; 2] = ["KEELWORK_TEST_OAUTH_HOME", "KEELWORK_TEST_OAUTH_URL"];

/// A token endpoint whose refresh token works once, and slowly.
async fn issuer() -> Server {
    Server::new(|place, seen| match (place, &*seen.text) {
        (0, "grant_type=refresh_token&refresh_token=refresh%2F1%26&client_id=app") => {
            let grant = json!({"access_token": "access-2", "refresh_token": "refresh-2", "expires_in": "3600"});
            Reply { gap: Duration::from_millis(200), ..Reply::new(200, grant) }
        }
        (_, form) => Reply::new(400, json!({"error": format!("invalid_grant for {form}")})),
    })
    .await
}

async fn provider() -> Server {
    Server::new(|_, seen| {
        if seen.header("authorization") == Some("Bearer access-2") { Reply::text("Hi") } else { Reply::new(401, "") }
    })
    .await
}

fn token(issuer: &Server) -> OAuthToken {
    OAuthToken::new("access-1", "refresh/1&", &issuer.url(), "app")
}

fn expired(issuer: &Server) -> OAuthToken {
    token(issuer).expires_at(Timestamp::from_millis(1))
}

async fn logged_in(provider: &Server, token: OAuthToken) -> (Client, MemoryAuthStore) {
    let store = MemoryAuthStore::new();
    store.set("lab", Credential::OAuth(token)).await.unwrap();
    (models(provider.endpoint()).auth_store(store.clone()).build().await.unwrap(), store)
}

async fn stored_refresh_token(store: &dyn AuthStore) -> String {
    let Some(Credential::OAuth(token)) = store.get("lab").await.unwrap() else { panic!("no token is stored") };
    token.refresh.expose().into()
}

#[tokio::test]
async fn an_expired_or_refused_token_is_renewed_once_for_all_callers() {
    for make in [expired, token] {
        let (issuer, provider) = (issuer().await, provider().await);
        let (client, store) = logged_in(&provider, make(&issuer)).await;
        join_all((0..20).map(|_| async { client.reply(hello()).await.unwrap() })).await;
        assert_eq!((issuer.seen().len(), &*stored_refresh_token(&store).await), (1, "refresh-2"));
        assert!(
            ["access-1", "access-2", "refresh-2"].iter().all(|secret| client.secrets().contains(&(*secret).into()))
        );
    }
}

#[tokio::test]
async fn a_token_is_renewed_once_across_processes() {
    if let [Ok(home), Ok(url)] = CHILD.map(std::env::var) {
        let client = models(Endpoint::new(url)).home(home).build().await.unwrap();
        return drop(client.reply(hello()).await.unwrap());
    }
    let (issuer, provider, home) = (issuer().await, provider().await, tempfile::tempdir().unwrap());
    let folder = home.path().join("home");
    let store = FileAuthStore::new(&folder);
    store.set("lab", Credential::OAuth(token(&issuer))).await.unwrap();
    // The lock is held until every process has been refused with the old token, so that they really contend.
    let held = store.lock().await.unwrap();
    let children = [(); 4].map(|()| {
        let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "oauth::a_token_is_renewed_once_across_processes"]).stdout(Stdio::null());
        command.env(CHILD[0], &folder).env(CHILD[1], provider.url()).kill_on_drop(true).spawn().unwrap()
    });
    provider.wait_for_requests(4).await;
    drop(held);
    for mut child in children {
        assert!(child.wait().await.unwrap().success());
    }
    assert_eq!((issuer.seen().len(), provider.seen().len(), &*stored_refresh_token(&store).await), (1, 8, "refresh-2"));
}

#[tokio::test]
async fn a_failed_renewal_is_shared_and_says_to_log_in_again() {
    let (issuer, provider) = (issuer().await, provider().await);
    let mut revoked = expired(&issuer);
    revoked.refresh = "revoked/token".into();
    let (client, store) = logged_in(&provider, revoked).await;
    for error in join_all((0..10).map(|_| async { client.reply(hello()).await.unwrap_err() })).await {
        assert!(
            error.code() == "model.auth"
                && error.message().ends_with("log in again")
                && !error.message().contains("revoked"),
            "{error}"
        );
    }
    assert_eq!((issuer.seen().len(), &*stored_refresh_token(&store).await), (1, "revoked/token"));
}

#[tokio::test]
async fn a_caller_that_gives_up_does_not_lose_the_new_token() {
    let (issuer, provider) = (issuer().await, provider().await);
    let (client, store) = logged_in(&provider, expired(&issuer)).await;
    tokio::select! {
        reply = client.reply(hello()) => panic!("{reply:?}"),
        () = issuer.wait_for_requests(1) => {}
    }
    drop(store.lock().await.unwrap());
    assert_eq!(stored_refresh_token(&store).await, "refresh-2");
}

#[tokio::test]
async fn a_logout_during_a_renewal_stands() {
    let (issuer, provider) = (issuer().await, provider().await);
    let (client, store) = logged_in(&provider, expired(&issuer)).await;
    let logout = async {
        issuer.wait_for_requests(1).await;
        store.remove("lab").await.unwrap()
    };
    let (reply, removed) = tokio::join!(client.reply(hello()), logout);
    assert!(removed && reply.unwrap_err().message().contains("no key was sent"));
    assert_eq!(store.get("lab").await.unwrap(), None);
}

#[tokio::test]
async fn a_refresh_token_is_not_sent_in_the_clear() {
    let (proxy, provider, store) = (issuer().await, provider().await, MemoryAuthStore::new());
    let mut token = expired(&proxy);
    token.token_url = format!("http://{}/token", crate::tls::INVENTED_HOST);
    store.set("lab", Credential::OAuth(token)).await.unwrap();
    let models = models(provider.endpoint())
        .auth_store(store)
        .configure(|options| options.proxy = Some(proxy.address.to_string().into()));
    assert!(models.build().await.unwrap().reply(hello()).await.unwrap_err().message().contains("only over https"));
    assert_eq!(proxy.connections(), 0);
}
