//! OAuth for a remote server, as the user of the command, an owner, or the host itself. `rmcp` speaks the protocol.

mod assertion;
mod authorization;
mod client;
mod file;
mod redirect;
mod sign_in;
mod tokens;
mod vault;

use std::sync::{Arc, Weak};

use keelwork_core::{Secret, SecretSource};
use keelwork_support::http::{Url, is_loopback};
use parking_lot::Mutex;
use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, AuthorizationMetadata, ClientCredentialsConfig, CredentialStore,
    OAuthClientConfig, WWWAuthenticateParams,
};
pub use sign_in::{IssuedTokens, PublicClient, SignIn};
pub(crate) use tokens::Keeping;
use tokens::{Record, Tokens};
pub(crate) use vault::OwnerVault;

use crate::{OAuthGrant, OAuthOptions};

/// What one server knows us as.
pub(crate) struct Account {
    url: Url,
    /// The one origin that requests may go to even if it is on a private network.
    trusted_origin: Url,
    options: OAuthOptions,
    /// The authorization server's addresses, if they are not to be discovered.
    configured_metadata: Option<AuthorizationMetadata>,
    /// The client's secret, or its private key.
    client_secret: Option<Secret>,
    tokens: Tokens,
    /// The `WWW-Authenticate` with which the server last refused us.
    challenge: Mutex<Option<String>>,
    attached: Mutex<Attached>,
}

/// What gives the newest connection its tokens.
#[derive(Clone, Default)]
struct Attached {
    manager: Weak<tokio::sync::Mutex<AuthorizationManager>>,
    /// The one client whose tokens it can refresh. `None` if nobody had signed in.
    client_id: Option<String>,
}

/// Whether a token may be sent to `url`.
pub(crate) fn is_private_channel(url: &Url) -> bool {
    url.scheme() == "https" || is_loopback(url)
}

/// A manager with no credentials, for a server that has no account.
pub(crate) async fn anonymous(url: &Url) -> Result<AuthorizationManager, AuthError> {
    AuthorizationManager::new_with_oauth_http_client(url.clone(), Arc::new(client::OAuthClient::new(url))).await
}

impl Account {
    /// A person's tokens are kept as `keeping` says. Those of client credentials are only held in memory.
    pub(crate) fn new(url: Url, options: OAuthOptions, client_secret: Option<Secret>, keeping: &Keeping) -> Self {
        let keeping = if options.grant == OAuthGrant::AuthorizationCode { keeping } else { &Keeping::InMemory };
        Self {
            tokens: Tokens::new(keeping, &url, options.client_id.as_deref()),
            trusted_origin: url.clone(),
            configured_metadata: None,
            url,
            options,
            client_secret,
            challenge: Mutex::default(),
            attached: Mutex::default(),
        }
    }

    pub(crate) fn needs_sign_in(&self) -> bool {
        self.options.grant == OAuthGrant::AuthorizationCode && self.challenge.lock().is_some()
    }

    /// Whether someone has signed in, here or in another process. The tokens may have been revoked since.
    pub(crate) async fn has_tokens(&self) -> bool {
        self.tokens.read().await.is_ok_and(|record| record.credentials.is_some())
    }

    /// Whether the connection had a person's tokens, which have been removed since, here or in another process.
    pub(crate) async fn was_signed_out(&self) -> bool {
        let had_tokens =
            self.attached.lock().client_id.is_some() && self.options.grant == OAuthGrant::AuthorizationCode;
        had_tokens && self.tokens.read().await.is_ok_and(|record| record.credentials.is_none())
    }

    /// Notes that the server refused a request. The scopes that it names are kept for the next sign-in, in any process.
    pub(crate) async fn refused(&self, challenge: &str) {
        *self.challenge.lock() = Some(challenge.to_owned());
        let asked = WWWAuthenticateParams::parse(challenge, &self.url);
        let wanted = asked.scope.clone().filter(|_| asked.is_insufficient_scope());
        let kept = self.tokens.note_refusal(wanted, self.options.grant == OAuthGrant::ClientCredentials).await;
        if let Err(error) = kept {
            tracing::warn!(%error, "could not record that an MCP server refused authorization");
        }
    }

    /// Notes that a new connection was let in.
    pub(crate) fn accepted(&self) {
        *self.challenge.lock() = None;
    }

    /// Makes a connection's `client` send the tokens, and refresh them. With no token yet, it asks nothing of the network.
    pub(crate) async fn authorize<C>(&self, client: C) -> Result<AuthClient<C>, AuthError> {
        self.renew().await?;
        let record = self.tokens.read().await?;
        let client_id = record.client_id();
        let client = AuthClient::new(client, self.manager_for(record).await?);
        *self.attached.lock() = Attached { manager: Arc::downgrade(&client.auth_manager), client_id };
        Ok(client)
    }

    /// Lets the connection refresh the tokens of a sign-in that came after it opened, which may be another client's.
    pub(crate) async fn follow_sign_in(&self) -> Result<(), AuthError> {
        let attached = self.attached.lock().clone();
        let record = self.tokens.read().await?;
        let client_id = record.client_id();
        let is_new = client_id.is_some() && client_id != attached.client_id;
        if let Some(manager) = attached.manager.upgrade().filter(|_| is_new) {
            let replacement = self.manager_for(record).await?;
            *manager.lock().await = replacement;
            *self.attached.lock() = Attached { client_id, ..attached };
        }
        Ok(())
    }

    async fn manager_for(&self, record: Record) -> Result<AuthorizationManager, AuthError> {
        let mut manager = self.manager().await?;
        if record.credentials.is_some() {
            let found = manager.resolve_metadata().await?;
            // `rmcp` would take this for a move to another authorization server, and erase the tokens.
            if record.had_metadata && !found.source.is_discovered() {
                return Err(AuthError::MetadataError(
                    "the MCP server no longer names its authorization server".to_owned(),
                ));
            }
            manager.set_metadata(found.metadata);
        }
        if manager.initialize_from_store().await?
            && let Some((credentials, secret)) = record.credentials.zip(self.own_secret().or(record.client_secret))
        {
            let client = OAuthClientConfig::new(credentials.client_id, self.url.as_str());
            manager.configure_client(client.with_client_secret(secret))?;
        }
        Ok(manager)
    }

    /// With client credentials, gets a new token unless the last is still good. They have none to refresh with.
    pub(crate) async fn renew(&self) -> Result<(), AuthError> {
        let (OAuthGrant::ClientCredentials, Some(id), Some(secret)) =
            (self.options.grant, &self.options.client_id, &self.client_secret)
        else {
            return Ok(());
        };
        let mut manager = self.manager().await?;
        if manager.get_access_token().await.is_ok() {
            return Ok(());
        }
        let metadata = manager.resolve_metadata().await?.metadata;
        manager.set_metadata(metadata.clone());
        let mut scopes = self.scopes(&manager).await?;
        scopes.retain(|scope| scope != "offline_access");
        if self.options.private_key_env.is_some() {
            // This refuses another issuer than the configured one.
            manager.configure_client_id(id)?;
            let exchanged = self.exchange_assertion(&metadata, id, secret, scopes).await;
            let credentials = exchanged.map_err(|cause| AuthError::ClientCredentialsError(cause.to_string()))?;
            return self.tokens.save(credentials).await;
        }
        let config = ClientCredentialsConfig::ClientSecret {
            client_id: id.clone(),
            client_secret: secret.expose().to_owned(),
            scopes,
            resource: Some(self.url.to_string()),
        };
        manager.validate_client_credentials_metadata(&config)?;
        manager.configure_client_credentials(&config)?;
        manager.exchange_client_credentials(&config).await.map(drop)
    }

    pub(crate) async fn forget(&self) -> Result<(), AuthError> {
        self.tokens.remove().await
    }

    fn own_secret(&self) -> Option<String> {
        let secret = self.client_secret.as_ref().filter(|_| self.options.private_key_env.is_none());
        secret.map(|secret| secret.expose().to_owned())
    }

    async fn manager(&self) -> Result<AuthorizationManager, AuthError> {
        let client = Arc::new(client::OAuthClient::new(&self.trusted_origin));
        let mut manager = AuthorizationManager::new_with_oauth_http_client(self.url.clone(), client).await?;
        manager.set_credential_store(self.tokens.clone());
        if let Some(issuer) = &self.options.issuer {
            manager.set_expected_issuer(issuer)?;
        }
        Ok(manager)
    }
}

impl SecretSource for Account {
    fn secrets(&self) -> Vec<Secret> {
        self.tokens.secrets().into_iter().chain(self.client_secret.clone()).collect()
    }
}
