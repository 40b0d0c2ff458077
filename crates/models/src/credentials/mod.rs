//! Finding a provider's key, and remembering every secret so that it can be redacted.

mod oauth;
mod secrets;

use std::collections::{BTreeMap, HashMap};
use std::{fmt, sync::Arc};

use keelwork_core::{Error, Result, Secret, async_trait, port};
use parking_lot::{Mutex, RwLock};
pub(crate) use secrets::Secrets;

use crate::transport::Transport;
use crate::{AuthStore, Credential, OAuthToken};

/// Lets a host supply keys and headers when they are needed, from a vault for instance.
///
/// It is asked before every attempt, so it should cache what is slow to get. An error fails the request.
#[async_trait]
pub trait CredentialHook: Send + Sync + 'static {
    /// The provider's key. It is asked only if neither the options nor the environment give one.
    async fn api_key(&self, request: CredentialRequest) -> Result<Option<Secret>> {
        let _ = request;
        Ok(None)
    }

    /// More headers for the provider, as names and values. They replace configured ones of the same name.
    async fn headers(&self, request: CredentialRequest) -> Result<Vec<(String, Secret)>> {
        let _ = request;
        Ok(Vec::new())
    }
}

port!(dyn CredentialHook, "credential-hook");

/// What a [`CredentialHook`] is asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CredentialRequest {
    /// The provider's name, such as `openai`.
    pub provider: String,
}

impl CredentialRequest {
    /// The request for `provider`.
    pub fn new(provider: impl Into<String>) -> Self {
        Self { provider: provider.into() }
    }
}

/// Where a provider's key comes from. The variants are in the order in which they are tried.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeySource {
    /// The endpoint's `api_key`.
    Option,
    /// The environment variable of this name.
    Variable(String),
    /// The host's [`CredentialHook`].
    Host,
    /// The [`AuthStore`].
    Stored,
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Option => "the option `api_key`",
            Self::Variable(name) => name,
            Self::Host => "the host",
            Self::Stored => "a stored login",
        })
    }
}

/// The keys that are not fixed when a client is built: the host's and the stored ones.
pub(crate) struct Keyring {
    /// Shared with the keyrings that came before and after this one.
    pub secrets: Arc<Secrets>,
    hook: Option<Arc<dyn CredentialHook>>,
    store: Option<Arc<dyn AuthStore>>,
    transport: Arc<Transport>,
    /// The store's content as it was last read, so that a request costs no I/O.
    stored: RwLock<BTreeMap<String, Credential>>,
    /// The renewal under way for each provider, which callers share.
    renewals: Mutex<HashMap<String, oauth::Renewal>>,
}

impl Keyring {
    pub(crate) fn new(
        secrets: Secrets,
        hook: Option<Arc<dyn CredentialHook>>,
        store: Option<Arc<dyn AuthStore>>,
        transport: Arc<Transport>,
    ) -> Arc<Self> {
        let secrets = Arc::new(secrets);
        Arc::new(Self { secrets, hook, store, transport, stored: RwLock::default(), renewals: Mutex::default() })
    }

    /// The keyring for new options, which hold `secrets`. It has not yet read the store.
    pub(crate) fn successor(&self, secrets: Vec<Secret>, transport: Arc<Transport>) -> Arc<Self> {
        self.secrets.extend(secrets);
        self.stored.read().values().for_each(|credential| self.remember(credential));
        Arc::new(Self {
            secrets: self.secrets.clone(),
            hook: self.hook.clone(),
            store: self.store.clone(),
            transport,
            stored: RwLock::default(),
            renewals: Mutex::default(),
        })
    }

    fn remember(&self, credential: &Credential) {
        credential.secrets().into_iter().for_each(|secret| self.secrets.remember(secret));
    }

    /// Reads the store again.
    pub(crate) async fn reload(&self) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let mut all = store.all().await?;
        let mut stored = self.stored.write();
        // What is replaced may still work, so it stays among the secrets.
        std::mem::swap(&mut *stored, &mut all);
        all.values().for_each(|credential| self.remember(credential));
        // A request under way may be using this keyring after its successor has taken over the redaction.
        stored.values().for_each(|credential| self.remember(credential));
        Ok(())
    }

    pub(crate) fn all_secrets(&self) -> Vec<Secret> {
        let mut secrets = self.secrets.all();
        secrets.extend(self.stored.read().values().flat_map(Credential::secrets));
        secrets.sort_by(|a, b| a.expose().cmp(b.expose()));
        secrets.dedup();
        secrets
    }

    pub(crate) fn has_hook(&self) -> bool {
        self.hook.is_some()
    }

    pub(crate) async fn host_key(&self, provider: &str) -> Result<Option<Secret>> {
        let Some(hook) = &self.hook else { return Ok(None) };
        let key = guarded(hook.api_key(CredentialRequest::new(provider))).await?;
        Ok(key.inspect(|key| self.secrets.remember(key.clone())))
    }

    pub(crate) async fn host_headers(&self, provider: &str) -> Result<Vec<(String, Secret)>> {
        let Some(hook) = &self.hook else { return Ok(Vec::new()) };
        let headers = guarded(hook.headers(CredentialRequest::new(provider))).await?;
        let secrets = headers.iter().flat_map(|(name, value)| Secrets::in_header(name, value));
        secrets.for_each(|secret| self.secrets.remember(secret));
        Ok(headers)
    }

    pub(crate) fn stored(&self, provider: &str) -> Option<Credential> {
        self.stored.read().get(provider).cloned()
    }

    /// The stored credential, renewed first if it is about to expire.
    pub(crate) async fn usable(self: &Arc<Self>, provider: &str) -> Result<Option<Credential>> {
        match self.stored(provider) {
            Some(Credential::OAuth(token)) if oauth::expires_within(&token, oauth::MARGIN) => {
                match self.renew(provider, token.clone()).await {
                    Err(_) if !oauth::expires_within(&token, Default::default()) => Ok(Some(Credential::OAuth(token))),
                    renewed => renewed,
                }
            }
            stored => Ok(stored),
        }
    }

    /// The provider has refused the stored credential, or the lack of one. Looks for another, and says if there is one.
    pub(crate) async fn recover(self: &Arc<Self>, provider: &str, refused: Option<Credential>) -> Result<bool> {
        let successor = match &refused {
            Some(Credential::OAuth(token)) => self.renew(provider, token.clone()).await?,
            _ => self.reload().await.map(|()| self.stored(provider))?,
        };
        Ok(successor.is_some() && successor != refused)
    }

    fn replace_token(&self, provider: &str, credential: Option<&Credential>, replaced: OAuthToken) {
        [replaced.access, replaced.refresh].into_iter().for_each(|secret| self.secrets.remember(secret));
        if let Some(credential) = credential {
            self.remember(credential);
        }
        match credential {
            Some(credential) => self.stored.write().insert(provider.into(), credential.clone()),
            None => self.stored.write().remove(provider),
        };
    }
}

async fn guarded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    keelwork_core::catch_panic(call).await.unwrap_or_else(|| Err(Error::panicked("model.auth", "the credential hook")))
}
