//! Stored keys and tokens.

use std::{any::Any, collections::BTreeMap, fmt, path::Path, sync::Arc};

use keelwork_core::{Result, Secret, Timestamp, async_trait, port};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::file::{Document, JsonFile};

/// What proves to a provider who is asking.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credential {
    /// A key that does not expire.
    ApiKey(Secret),
    /// A token that is renewed when it expires.
    OAuth(OAuthToken),
}

impl Credential {
    /// An API key.
    pub fn api_key(key: impl Into<Secret>) -> Self {
        Self::ApiKey(key.into())
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        match self {
            Self::ApiKey(key) => vec![key.clone()],
            Self::OAuth(token) => vec![token.access.clone(), token.refresh.clone()],
        }
    }
}

/// An OAuth 2.0 access token, and what a public client needs to renew it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OAuthToken {
    /// What is sent to the provider, as a bearer token.
    pub access: Secret,
    /// What buys the next access token.
    pub refresh: Secret,
    /// When the access token expires. Without it, the token is renewed when the provider refuses it.
    pub expires_at: Option<Timestamp>,
    /// The token endpoint. It must be `https`, or on loopback.
    pub token_url: String,
    /// The client that the tokens were issued to.
    pub client_id: String,
}

impl OAuthToken {
    /// A token with no known expiry.
    pub fn new(access: impl Into<Secret>, refresh: impl Into<Secret>, token_url: &str, client_id: &str) -> Self {
        let token_url = token_url.into();
        let client_id = client_id.into();
        Self { access: access.into(), refresh: refresh.into(), expires_at: None, token_url, client_id }
    }

    /// Sets when the access token expires.
    #[must_use]
    pub fn expires_at(self, at: Timestamp) -> Self {
        Self { expires_at: Some(at), ..self }
    }
}

/// Keeps one credential for each provider.
///
/// # What an implementer promises
///
/// - A write is atomic, is seen at once through every handle, and loses no other provider's entry.
/// - At most one [`RefreshLock`] is alive across all handles and processes. Holding it blocks no other method.
/// - No error quotes a credential.
#[async_trait]
pub trait AuthStore: Send + Sync + 'static {
    /// Every credential, by provider.
    async fn all(&self) -> Result<BTreeMap<String, Credential>>;

    /// The credential for `provider`.
    async fn get(&self, provider: &str) -> Result<Option<Credential>> {
        Ok(self.all().await?.remove(provider))
    }

    /// Stores `credential`, in place of any other.
    async fn set(&self, provider: &str, credential: Credential) -> Result<()>;

    /// Stores `new` only if `old` is still there, and says whether it was. So a refresh cannot undo a logout.
    async fn replace(&self, provider: &str, old: &Credential, new: Credential) -> Result<bool>;

    /// Forgets the credential for `provider`, and says whether there was one.
    async fn remove(&self, provider: &str) -> Result<bool>;

    /// Waits for the sole right to refresh tokens. A refresh token often works only once.
    async fn lock(&self) -> Result<RefreshLock>;
}

port!(dyn AuthStore, "auth-store");

/// The sole right to refresh a store's tokens, until it is dropped.
#[must_use]
pub struct RefreshLock {
    _guard: Box<dyn Any + Send>,
}

impl RefreshLock {
    /// A lock that is released by dropping `guard`.
    pub fn new(guard: impl Any + Send) -> Self {
        Self { _guard: Box::new(guard) }
    }
}

impl fmt::Debug for RefreshLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RefreshLock")
    }
}

/// Credentials that end with the process. Clones share them. It is also the plugin `memory-auth`.
#[derive(Clone, Debug, Default)]
pub struct MemoryAuthStore {
    entries: Arc<Mutex<BTreeMap<String, Credential>>>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
}

impl MemoryAuthStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl AuthStore for MemoryAuthStore {
    async fn all(&self) -> Result<BTreeMap<String, Credential>> {
        Ok(self.entries.lock().clone())
    }

    async fn set(&self, provider: &str, credential: Credential) -> Result<()> {
        self.entries.lock().insert(provider.into(), credential);
        Ok(())
    }

    async fn replace(&self, provider: &str, old: &Credential, new: Credential) -> Result<bool> {
        Ok(self.entries.lock().get_mut(provider).filter(|found| *found == old).map(|found| *found = new).is_some())
    }

    async fn remove(&self, provider: &str) -> Result<bool> {
        Ok(self.entries.lock().remove(provider).is_some())
    }

    async fn lock(&self) -> Result<RefreshLock> {
        Ok(RefreshLock::new(self.refreshing.clone().lock_owned().await))
    }
}

/// Credentials in `auth.json`, which only its owner can read. It is also the plugin `file-auth`.
///
/// A write takes a lock that all processes share, and replaces the file atomically.
///
/// A file that cannot be understood is left as it is, and every write to it fails with `config.damaged` until it is
/// mended. A write waits a minute for the lock, and then fails with `config.locked`.
///
/// A file that another user can read or replace is refused with `config.exposed`.
#[derive(Clone, Debug)]
pub struct FileAuthStore(JsonFile);

impl FileAuthStore {
    /// The store in the folder `home`. Nothing is created until the first write.
    pub fn new(home: impl AsRef<Path>) -> Self {
        Self(JsonFile::new(home.as_ref().join("auth.json")))
    }
}

/// A credential as it is written. This is the one place where a secret is serialized.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", deny_unknown_fields)]
pub(super) enum Entry {
    #[serde(rename = "api_key")]
    ApiKey { key: String },
    #[serde(rename = "oauth")]
    OAuth { access: String, refresh: String, expires_at: Option<Timestamp>, token_url: String, client_id: String },
}

pub(super) type Entries = BTreeMap<String, Entry>;

impl Document for Entries {
    const IS_SECRET: bool = true;
}

impl From<Credential> for Entry {
    fn from(credential: Credential) -> Self {
        match credential {
            Credential::ApiKey(key) => Self::ApiKey { key: key.expose().into() },
            Credential::OAuth(OAuthToken { access, refresh, expires_at, token_url, client_id }) => Self::OAuth {
                access: access.expose().into(),
                refresh: refresh.expose().into(),
                expires_at,
                token_url,
                client_id,
            },
        }
    }
}

impl From<Entry> for Credential {
    fn from(entry: Entry) -> Self {
        match entry {
            Entry::ApiKey { key } => Self::api_key(key),
            Entry::OAuth { access, refresh, expires_at, token_url, client_id } => Self::OAuth(OAuthToken {
                access: access.into(),
                refresh: refresh.into(),
                expires_at,
                token_url,
                client_id,
            }),
        }
    }
}

#[async_trait]
impl AuthStore for FileAuthStore {
    async fn all(&self) -> Result<BTreeMap<String, Credential>> {
        Ok(self.0.read::<Entries>().await?.into_iter().map(|(provider, entry)| (provider, entry.into())).collect())
    }

    async fn set(&self, provider: &str, credential: Credential) -> Result<()> {
        let provider = provider.to_owned();
        let change = |entries: &mut Entries| {
            entries.insert(provider, credential.into());
            true
        };
        self.0.update(change).await.map(drop)
    }

    async fn replace(&self, provider: &str, old: &Credential, new: Credential) -> Result<bool> {
        let provider = provider.to_owned();
        let old = Entry::from(old.clone());
        let change = move |entries: &mut Entries| {
            entries.get_mut(&provider).filter(|found| **found == old).map(|found| *found = new.into()).is_some()
        };
        self.0.update(change).await
    }

    async fn remove(&self, provider: &str) -> Result<bool> {
        // Taking the lock would create the folder for nothing.
        if self.get(provider).await?.is_none() {
            return Ok(false);
        }
        let provider = provider.to_owned();
        self.0.update(move |entries: &mut Entries| entries.remove(&provider).is_some()).await
    }

    async fn lock(&self) -> Result<RefreshLock> {
        self.0.lock("refresh").await.map(RefreshLock::new)
    }
}
