//! New options for a client that is in use.

use keelwork_core::model::{Model, ModelChoice};
use keelwork_core::{Secret, SecretSource};
use keelwork_models::{AuthStore, Credential, Endpoint, MemoryAuthStore, ModelsOptions, Price, StreamEvent};

use crate::conversation::hello;
use crate::server::{Reply, Server, models};

const OLD_KEY: &str = "sk-old-4f9a1c7e52b8d306";
const NEW_KEY: &str = "sk-new-8b2e6d0a97c3f415";

fn options(endpoint: Endpoint) -> ModelsOptions {
    let mut options = ModelsOptions::default();
    options.model = Some("lab:next".into());
    options.endpoints.insert("lab".into(), endpoint);
    options
}

#[tokio::test]
async fn new_options_reach_every_clone_and_old_keys_stay_secret() {
    let old = Server::replying([Reply::text("Old")]).await;
    let new = Server::replying([Reply::text("New")]).await;
    let store = MemoryAuthStore::new();
    let stored = "sk-stored-1d5c9e3b7a20";
    store.set("other", Credential::api_key(stored)).await.unwrap();
    let client = models(old.endpoint().api_key(OLD_KEY)).auth_store(store.clone()).build().await.unwrap();
    let clone = client.clone();
    assert!(clone.profile(&ModelChoice::General).rates.is_none());

    store.remove("other").await.unwrap();
    let mut next = options(new.endpoint().api_key(NEW_KEY));
    next.prices.insert("lab:next".into(), Price::new(3.0, 15.0).unwrap());
    client.reload_with(next).await.unwrap();
    // Reading the stores does not bring the first options back.
    client.reload().await.unwrap();

    assert_eq!(clone.reply(hello()).await.unwrap().parts.text(), "New");
    assert_eq!(new.last().json()["model"], "next");
    assert_eq!(new.last().headers["authorization"], format!("Bearer {NEW_KEY}"));
    assert!(clone.profile(&ModelChoice::General).rates.is_some());
    for key in [OLD_KEY, NEW_KEY, stored] {
        assert!(clone.secrets().contains(&Secret::from(key)), "{key}");
    }
}

#[tokio::test]
async fn request_under_way_is_retried_with_the_options_that_it_began_with() {
    let old = Server::replying([Reply::error(500, "Try again"), Reply::text("Old")]).await;
    let new = Server::replying([Reply::text("New")]).await;
    let recipe = models(old.endpoint().api_key(OLD_KEY)).configure(|options| options.max_retries = Some(1));
    let client = recipe.build().await.unwrap();
    // A stream advances only while it is polled, so the retry waits for the reload.
    let mut stream = client.stream(hello());
    assert!(matches!(stream.next().await, Some(Ok(StreamEvent::Retry(_)))));
    client.reload_with(options(new.endpoint().api_key(NEW_KEY))).await.unwrap();
    assert_eq!(old.seen().len(), 1);

    while let Some(event) = stream.next().await {
        event.unwrap();
    }
    assert_eq!((old.seen().len(), new.seen().len()), (2, 0));
    assert_eq!(old.last().headers["authorization"], format!("Bearer {OLD_KEY}"));
}

#[tokio::test]
async fn refused_options_change_nothing() {
    let server = Server::replying([Reply::text("Old")]).await;
    let store = MemoryAuthStore::new();
    store.set("lab", Credential::api_key(OLD_KEY)).await.unwrap();
    let client = models(server.endpoint()).auth_store(store.clone()).build().await.unwrap();
    store.remove("lab").await.unwrap();

    let mut unknown_provider = options(server.endpoint());
    unknown_provider.model = Some("nowhere:model".into());
    for (options, code) in [
        (unknown_provider, "config.invalid"),
        (ModelsOptions::default(), "config.no_model"),
        (options(server.endpoint().api_key_env("UNSET")), "model.auth"),
    ] {
        assert_eq!(client.reload_with(options).await.unwrap_err().code(), code);
        client.reply(hello()).await.unwrap();
        assert_eq!(server.last().json()["model"], "test");
        assert_eq!(server.last().headers["authorization"], format!("Bearer {OLD_KEY}"));
    }
}
