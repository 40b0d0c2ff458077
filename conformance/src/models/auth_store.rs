//! The kit for [`AuthStore`].

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::try_join_all;
use keelwork_core::Timestamp;
use keelwork_models::{AuthStore, Credential, OAuthToken};
use tokio::time::timeout;

use crate::Checked;
use crate::store::Store;

type Subject = dyn Store<dyn AuthStore>;

kit! { $ auth_store_tests, models::auth_store::kit, dyn Store<dyn AuthStore>;
    starts_empty: "A new store has no credential, and removing one finds none.",
    keeps_credentials_exactly: "Keys and tokens come back as they were given, under any provider's name.",
    handles_see_each_others_writes: "A write is seen at once through a handle that has already read.",
    removes_only_what_is_named: "A removal forgets one provider's credential and no other.",
    replaces_only_what_is_expected: "`replace` does nothing if the credential has changed or gone.",
    racing_writers_lose_nothing: "Writes for different providers through different handles are all kept.",
    one_racing_replacement_wins: "Of several replacements of the same credential, exactly one succeeds.",
    lock_excludes_other_handles: "A second lock waits until the first is dropped.",
    lock_leaves_the_store_usable: "The holder of the lock can read and write.",
}

const RACERS: usize = 12;

fn key(text: &str) -> Credential {
    Credential::api_key(text)
}

async fn starts_empty(subject: &Subject) -> Checked {
    let store = subject.open().await?;
    ensure_eq!(store.all().await?, BTreeMap::new(), "the content");
    ensure_eq!(store.get("lab").await?, None, "a credential that was never set");
    ensure!(!store.remove("lab").await?, "a credential that was never set was removed");
    Ok(())
}

async fn keeps_credentials_exactly(subject: &Subject) -> Checked {
    let token = OAuthToken::new("access", "refresh", "https://auth.example/token", "client");
    let expiring = token.clone().expires_at(Timestamp::from_millis(1_800_000_000_123));
    let given = BTreeMap::from([
        ("lab".to_owned(), key("sk-\"quoted\"\\é")),
        ("Lab".to_owned(), Credential::OAuth(token)),
        ("../a b/日本".to_owned(), Credential::OAuth(expiring)),
    ]);
    let store = subject.open().await?;
    for (provider, credential) in &given {
        store.set(provider, credential.clone()).await?;
    }
    for (provider, credential) in &given {
        ensure_eq!(store.get(provider).await?.as_ref(), Some(credential), "the credential for {provider}");
    }
    ensure_eq!(store.all().await?, given, "the content");
    Ok(())
}

async fn handles_see_each_others_writes(subject: &Subject) -> Checked {
    let (writer, reader) = (subject.open().await?, subject.open().await?);
    reader.all().await?;
    for text in ["first", "second"] {
        writer.set("lab", key(text)).await?;
        ensure!(reader.get("lab").await? == Some(key(text)), "the other handle does not see the {text} key");
    }
    Ok(())
}

async fn removes_only_what_is_named(subject: &Subject) -> Checked {
    let store = subject.open().await?;
    store.set("lab", key("one")).await?;
    store.set("lab2", key("two")).await?;
    ensure!(store.remove("lab").await?, "the removal found nothing");
    ensure_eq!(store.all().await?, BTreeMap::from([("lab2".to_owned(), key("two"))]), "what is left");
    Ok(())
}

async fn replaces_only_what_is_expected(subject: &Subject) -> Checked {
    let store = subject.open().await?;
    ensure!(!store.replace("lab", &key("old"), key("new")).await?, "a missing credential was replaced");
    ensure_eq!(store.get("lab").await?, None, "the credential after a failed replacement");
    store.set("lab", key("old")).await?;
    ensure!(!store.replace("lab", &key("other"), key("new")).await?, "an unexpected credential was replaced");
    ensure!(store.replace("lab", &key("old"), key("new")).await?, "the expected credential was not replaced");
    ensure!(store.get("lab").await? == Some(key("new")), "the replacement was not stored");
    Ok(())
}

async fn racing_writers_lose_nothing(subject: &Subject) -> Checked {
    let handles = try_join_all((0..RACERS).map(|_| subject.open())).await?;
    let names: Vec<_> = (0..RACERS).map(|place| format!("lab{place}")).collect();
    try_join_all(handles.iter().zip(&names).map(|(store, name)| store.set(name, key(name)))).await?;
    ensure_eq!(subject.open().await?.all().await?.len(), RACERS, "the number of credentials");
    Ok(())
}

async fn one_racing_replacement_wins(subject: &Subject) -> Checked {
    let (handles, old) = (try_join_all((0..RACERS).map(|_| subject.open())).await?, key("old"));
    handles[0].set("lab", old.clone()).await?;
    let racing =
        handles.iter().enumerate().map(|(place, store)| store.replace("lab", &old, key(&format!("new{place}"))));
    ensure_eq!(try_join_all(racing).await?.iter().filter(|won| **won).count(), 1, "the number of winners");
    Ok(())
}

async fn lock_excludes_other_handles(subject: &Subject) -> Checked {
    let (first, second) = (subject.open().await?, subject.open().await?);
    let held = first.lock().await?;
    ensure!(timeout(Duration::from_millis(100), second.lock()).await.is_err(), "a second lock did not wait");
    drop(held);
    drop(second.lock().await?);
    Ok(())
}

async fn lock_leaves_the_store_usable(subject: &Subject) -> Checked {
    let store = subject.open().await?;
    let _held = store.lock().await?;
    store.set("lab", key("old")).await?;
    ensure!(store.replace("lab", &key("old"), key("new")).await?, "the holder could not replace a credential");
    Ok(())
}
