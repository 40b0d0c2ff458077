//! OAuth for a remote server, as one identity: the user of the command, or the host itself. `rmcp` speaks the protocol.

mod client;
mod redirect;
mod sign_in;
mod tokens;

use std::{path::Path, sync::Arc};

use keelwork_core::{Secret, SecretSource};
use keelwork_support::http::{Url, is_loopback};
use parking_lot::Mutex;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, ClientCredentialsConfig, OAuthClientConfig, WWWAuthenticateParams,
};
pub use sign_in::SignIn;
use tokens::Tokens;

use crate::{OAuthGrant, OAuthOptions};

/// What one server knows us as.
pub(crate) struct Account {
    url: Url,
    options: OAuthOptions,
    client_secret: Option<Secret>,
    tokens: Tokens,
    /// The `WWW-Authenticate` with which the server last refused us.
    challenge: Mutex<Option<String>>,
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
    /// A person's tokens are kept in `folder`, if there is one. Those of client credentials are only held in memory.
    pub(crate) fn new(url: Url, options: OAuthOptions, client_secret: Option<Secret>, folder: Option<&Path>) -> Self {
        let folder = folder.filter(|_| options.grant == OAuthGrant::AuthorizationCode);
        Self {
            tokens: Tokens::new(folder, &url, options.client_id.as_deref()),
            url,
            options,
            client_secret,
            challenge: Mutex::default(),
        }
    }

    pub(crate) fn needs_sign_in(&self) -> bool {
        self.options.grant == OAuthGrant::AuthorizationCode && self.challenge.lock().is_some()
    }

    /// Notes that the server refused a request. The scopes that it names are kept for the next sign-in, in any process.
    pub(crate) async fn refused(&self, challenge: &str) {
        *self.challenge.lock() = Some(challenge.to_owned());
        let asked = WWWAuthenticateParams::parse(challenge, &self.url);
        let wanted = asked.scope.clone().filter(|_| asked.is_insufficient_scope());
        let kept = self.tokens.note_refusal(wanted, self.options.grant == OAuthGrant::ClientCredentials).await;
        if let Err(error) = kept {
            tracing::warn!(%error, "an MCP server's refusal could not be noted");
        }
    }

    /// Notes that a new connection was let in.
    pub(crate) fn accepted(&self) {
        *self.challenge.lock() = None;
    }

    /// What gives a connection its tokens, and refreshes them. With no token yet, it asks nothing of the network.
    pub(crate) async fn for_connection(&self) -> Result<AuthorizationManager, AuthError> {
        self.renew().await?;
        let mut manager = self.manager().await?;
        let record = self.tokens.read().await?;
        if record.credentials.is_some() {
            let found = manager.resolve_metadata().await?;
            // `rmcp` would take this for a move to another authorization server, and erase the tokens.
            if record.had_metadata && !found.source.is_discovered() {
                return Err(AuthError::MetadataError("it no longer names its authorization server".to_owned()));
            }
            manager.set_metadata(found.metadata);
        }
        if manager.initialize_from_store().await? {
            let own = self.client_secret.as_ref().map(|secret| secret.expose().to_owned());
            if let Some((credentials, secret)) = record.credentials.zip(own.or(record.client_secret)) {
                manager.configure_client(
                    OAuthClientConfig::new(credentials.client_id, self.url.as_str()).with_client_secret(secret),
                )?;
            }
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
        manager.set_metadata(manager.resolve_metadata().await?.metadata);
        let mut scopes = self.scopes(&manager).await?;
        scopes.retain(|scope| scope != "offline_access");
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

    async fn manager(&self) -> Result<AuthorizationManager, AuthError> {
        let mut manager = anonymous(&self.url).await?;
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
