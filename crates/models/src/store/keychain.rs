//! Credentials in the system's keychain.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use keelwork_core::{Error, Result, async_trait};
use keyring_core::Error as KeyringError;
use parking_lot::Mutex;

use super::auth::{Entries, Entry};
use super::file::JsonFile;
use crate::{AuthStore, Credential, RefreshLock};

/// Credentials in one entry of a keychain. It is also the plugin `keychain-auth`.
///
/// The host chooses the keychain: it adds the `keyring` project's crate for its platform's store, and makes the entry
/// with [`keyring_core`]. This type has been tested only with that crate's mock store, and with no real keychain.
///
/// ```
/// use keelwork_models::keyring_core::{Entry, mock, set_default_store};
/// use keelwork_models::{KeychainAuthStore, Models};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// // Give your platform's store here.
/// set_default_store(mock::Store::new()?);
/// let store = KeychainAuthStore::new(Entry::new("com.example.app", "ada")?, "accounts/ada");
/// let models = Models::new().auth_store(store);
/// # Ok(())
/// # }
/// ```
///
/// The entry holds all providers' credentials as JSON, so a write is atomic. Some keychains limit an entry's size. A
/// write past the limit fails with `config.keychain`, as does any use of a keychain that is locked or absent. An entry
/// that cannot be understood is left as it is, and gives `config.damaged`.
#[derive(Clone)]
pub struct KeychainAuthStore {
    /// Some keychains cannot serve one entry to several threads at once.
    entry: Arc<Mutex<keyring_core::Entry>>,
    /// Only its locks are used. The file itself is never written.
    locks: JsonFile,
}

impl KeychainAuthStore {
    /// The store in `entry`. A keychain has no locks, so writers take turns through empty files in `lock_folder`.
    /// Every process that uses the entry must name the same folder.
    pub fn new(entry: keyring_core::Entry, lock_folder: impl AsRef<Path>) -> Self {
        Self { entry: Arc::new(Mutex::new(entry)), locks: JsonFile::new(lock_folder.as_ref().join("keychain")) }
    }

    /// Nothing is written unless `change` returns true.
    async fn update(&self, change: impl FnOnce(&mut Entries) -> bool + Send + 'static) -> Result<bool> {
        let lock = self.locks.lock("lock").await?;
        let entry = self.entry.clone();
        let rewrite = move |_: &JsonFile| -> Result<bool> {
            let _lock = lock;
            let entry = entry.lock();
            let mut entries = load(&entry)?;
            if !change(&mut entries) {
                return Ok(false);
            }
            save(&entry, &entries).map(|()| true)
        };
        self.locks.blocking(rewrite).await
    }
}

#[async_trait]
impl AuthStore for KeychainAuthStore {
    async fn all(&self) -> Result<BTreeMap<String, Credential>> {
        let entry = self.entry.clone();
        let entries = self.locks.blocking(move |_| load(&entry.lock())).await?;
        Ok(entries.into_iter().map(|(provider, entry)| (provider, entry.into())).collect())
    }

    async fn set(&self, provider: &str, credential: Credential) -> Result<()> {
        let provider = provider.to_owned();
        let change = move |entries: &mut Entries| {
            entries.insert(provider, credential.into());
            true
        };
        self.update(change).await.map(drop)
    }

    async fn replace(&self, provider: &str, old: &Credential, new: Credential) -> Result<bool> {
        let provider = provider.to_owned();
        let old = Entry::from(old.clone());
        let change = move |entries: &mut Entries| {
            let is_expected = entries.get(&provider) == Some(&old);
            if is_expected {
                entries.insert(provider, new.into());
            }
            is_expected
        };
        self.update(change).await
    }

    async fn remove(&self, provider: &str) -> Result<bool> {
        let provider = provider.to_owned();
        self.update(move |entries: &mut Entries| entries.remove(&provider).is_some()).await
    }

    async fn lock(&self) -> Result<RefreshLock> {
        self.locks.lock("refresh").await.map(RefreshLock::new)
    }
}

impl fmt::Debug for KeychainAuthStore {
    // An entry's own output may show its secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeychainAuthStore").finish_non_exhaustive()
    }
}

fn load(entry: &keyring_core::Entry) -> Result<Entries> {
    match entry.get_secret() {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|_| damaged()),
        Err(KeyringError::NoEntry) => Ok(Entries::new()),
        Err(cause) => Err(failed("read", &cause)),
    }
}

fn save(entry: &keyring_core::Entry, entries: &Entries) -> Result<()> {
    let saved = if entries.is_empty() {
        entry.delete_credential()
    } else {
        entry.set_secret(&serde_json::to_vec(entries).map_err(|_| damaged())?)
    };
    saved.map_err(|cause| failed("write", &cause))
}

fn damaged() -> Error {
    let message =
        "the keychain entry does not contain valid credentials and was left unchanged; delete it, or use another entry";
    Error::new("config.damaged", message)
}

/// `cause` is not kept as a source, because some kinds of it carry the entry's content.
fn failed(verb: &str, cause: &KeyringError) -> Error {
    let reason = match cause {
        KeyringError::BadEncoding(_) | KeyringError::BadDataFormat(..) => return damaged(),
        KeyringError::Ambiguous(_) => "several entries have the same name; delete all but one".to_owned(),
        KeyringError::TooLong(..) => format!("{cause}; remove a credential, or use another store"),
        _ => format!("{cause}; check that the keychain is running and unlocked"),
    };
    Error::new("config.keychain", format!("cannot {verb} the keychain's entry: {reason}"))
}
