//! Credentials in a keychain. It is the mock store of `keyring-core`, and no system's own.

use std::{fs, sync::Arc};

use keelwork_models::keyring_core::{CredentialStore, Entry, Error, mock};
use keelwork_models::{AuthStore, Credential, KeychainAuthStore};
use tempfile::TempDir;

use crate::conversation::hello;
use crate::server::{Reply, Server, models};

const KEY: &str = "sk-keychain-7c1e94b2";

struct Keychain {
    store: Arc<CredentialStore>,
    locks: TempDir,
}

impl Keychain {
    fn new() -> Self {
        let store: Arc<mock::Store> = mock::Store::new().unwrap();
        Self { store, locks: tempfile::tempdir().unwrap() }
    }

    fn entry(&self) -> Entry {
        Entry::new_in_store(&self.store, "app", "ada").unwrap()
    }

    fn open(&self) -> KeychainAuthStore {
        KeychainAuthStore::new(self.entry(), self.locks.path())
    }
}

mod kit {
    use super::*;

    keelwork_conformance::auth_store_tests!({
        let keychain = Keychain::new();
        move || Arc::new(keychain.open()) as Arc<dyn AuthStore>
    });
}

#[tokio::test]
async fn key_reaches_the_provider_and_no_file() {
    let keychain = Keychain::new();
    let store = keychain.open();
    store.set("lab", Credential::api_key(KEY)).await.unwrap();
    let server = Server::replying([Reply::text("Hi")]).await;
    let client = models(server.endpoint()).auth_store(keychain.open()).build().await.unwrap();
    client.reply(hello()).await.unwrap();
    assert_eq!(server.last().headers["authorization"], format!("Bearer {KEY}"));
    assert!(!format!("{store:?}").contains(KEY));
    let sizes = fs::read_dir(keychain.locks.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert_eq!(sizes.sum::<u64>(), 0);

    assert!(store.remove("lab").await.unwrap());
    assert!(matches!(keychain.entry().get_secret(), Err(Error::NoEntry)));
}

#[tokio::test]
async fn locked_keychain_is_an_error_and_loses_nothing() {
    let keychain = Keychain::new();
    let store = keychain.open();
    store.set("lab", Credential::api_key(KEY)).await.unwrap();
    let entry = keychain.entry();
    entry.as_any().downcast_ref::<mock::Cred>().unwrap().set_error(Error::NoStorageAccess("it is locked".into()));
    let error = store.set("other", Credential::api_key("two")).await.unwrap_err();
    assert_eq!(error.code(), "config.keychain");
    assert_eq!(store.all().await.unwrap().into_keys().collect::<Vec<_>>(), ["lab"]);
}

#[tokio::test]
async fn foreign_entry_is_neither_quoted_nor_overwritten() {
    let keychain = Keychain::new();
    let foreign = format!(r#"{{"lab": "{KEY}"}}"#);
    keychain.entry().set_password(&foreign).unwrap();
    let error = keychain.open().set("lab", Credential::api_key("new")).await.unwrap_err();
    assert_eq!(error.code(), "config.damaged");
    assert!(!format!("{error:?}").contains(KEY));
    assert_eq!(keychain.entry().get_password().unwrap(), foreign);
}
