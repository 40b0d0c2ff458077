//! The authorization code flow, with PKCE. Its two halves share only the account's record, so any process can finish it.

use std::collections::BTreeSet;

use keelwork_support::http::{Url, is_loopback};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession,
    InMemoryStateStore, OAuthClientConfig, StateStore, StoredAuthorizationState,
};
use serde::{Deserialize, Serialize};

use super::redirect::parameter;
use super::tokens::Record;
use super::{Account, is_private_channel};

const CLIENT_NAME: &str = "Keelwork";
/// Beyond this many, the oldest sign-in that waits can no longer be finished.
const MAX_BEGUN: usize = 8;

/// A sign-in that waits for its browser.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Begun {
    state: StoredAuthorizationState,
    /// The code goes to this server, whichever one is named by then.
    metadata: AuthorizationMetadata,
    had_metadata: bool,
    challenge: Option<String>,
    client_id: String,
    /// The secret that a registration gave.
    client_secret: Option<String>,
    redirect: String,
}

impl Account {
    /// Finds the authorization server and our client there, and gives the page that the person must open.
    pub(crate) async fn begin_sign_in(&self, redirect: &Url) -> Result<Url, AuthError> {
        let mut manager = self.manager().await?;
        let challenge = self.challenge.lock().clone();
        let (metadata, had_metadata) = match &self.configured_metadata {
            Some(metadata) => (metadata.clone(), false),
            None => {
                let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await?;
                (found.metadata, found.source.is_discovered())
            }
        };
        let states = InMemoryStateStore::new();
        manager.set_metadata(metadata.clone());
        manager.set_state_store(states.clone());

        let (request, client_secret) = self.identify(&mut manager, &metadata, redirect).await?;
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, cause)| cause)?;
        let page = Url::parse(session.get_authorization_url()).ok();
        let page = page.filter(|page| is_private_channel(page) && page.scheme().starts_with("http"));
        let page = page.ok_or_else(|| failed("the sign-in page is not an https address"))?;
        let state = states.load(&parameter(&page, "state").unwrap_or_default()).await?;
        let begun = Begun {
            state: state.ok_or_else(|| failed("the sign-in page's URL already has a `state` parameter"))?,
            metadata,
            had_metadata,
            challenge,
            client_id: parameter(&page, "client_id").unwrap_or_default(),
            client_secret,
            redirect: redirect.to_string(),
        };
        let remember = move |record: &mut Record| {
            record.begun.push_back(begun.clone());
            record.begun.drain(..record.begun.len().saturating_sub(MAX_BEGUN));
        };
        self.tokens.change(remember).await.map(|()| page)
    }

    /// Gets the tokens, given the `address` that the browser was sent back to. The same address again does nothing.
    pub(crate) async fn finish_sign_in(&self, address: &str) -> Result<(), AuthError> {
        let not_it = || failed("that is not the address that the browser was sent back to in this sign-in");
        let address = Url::parse(address.trim()).map_err(|_| not_it())?;
        let state = parameter(&address, "state").ok_or_else(not_it)?;
        let record = self.tokens.read().await?;
        if record.finished.as_ref() == Some(&state) {
            return Ok(());
        }
        let begun = record.begun.into_iter().find(|begun| begun.state.csrf_token == state).ok_or_else(not_it)?;
        if let Some(error) = parameter(&address, "error") {
            let description = parameter(&address, "error_description").unwrap_or_default();
            return Err(failed(format!("{error} {description}").trim()));
        }

        let mut manager = self.manager().await?;
        if self.configured_metadata.is_none() {
            // This tells `rmcp` the resource that the token is for.
            manager.resolve_metadata_from_challenge(begun.challenge.as_deref()).await?;
        }
        let states = InMemoryStateStore::new();
        states.save(&state, begun.state).await?;
        manager.set_metadata(begun.metadata);
        manager.set_state_store(states);
        let secret = self.own_secret().or(begun.client_secret.clone());
        let client = OAuthClientConfig::new(begun.client_id, begun.redirect);
        manager.configure_client(secret.into_iter().fold(client, OAuthClientConfig::with_client_secret))?;
        let code = parameter(&address, "code").ok_or_else(not_it)?;
        manager.exchange_code_for_token_with_issuer(&code, &state, parameter(&address, "iss").as_deref()).await?;

        let finish = move |record: &mut Record| {
            record.client_secret.clone_from(&begun.client_secret);
            record.had_metadata = begun.had_metadata;
            record.begun.retain(|other| other.state.csrf_token != state);
            record.finished = Some(state.clone());
        };
        self.tokens.change(finish).await
    }

    /// The request that names our client. Also gives the client's secret, if it was registered just now.
    async fn identify(
        &self,
        manager: &mut AuthorizationManager,
        metadata: &AuthorizationMetadata,
        redirect: &Url,
    ) -> Result<(AuthorizationRequest, Option<String>), AuthError> {
        let scopes = self.scopes(manager).await?;
        let request = AuthorizationRequest::new(redirect.as_str()).with_scopes(&scopes);
        let takes_urls =
            metadata.additional_fields.get("client_id_metadata_document_supported").is_some_and(|it| *it == true);
        match (&self.options.client_id, &self.options.client_metadata_url) {
            (Some(id), _) => Ok((request.with_preregistered_client(id), None)),
            (None, Some(url)) if takes_urls => Ok((request.with_client_metadata_url(url), None)),
            (None, _) if metadata.registration_endpoint.is_some() => {
                if !is_loopback(redirect) {
                    // `rmcp` registers a native client unless it has been told otherwise.
                    manager
                        .configure_client(OAuthClientConfig::new("", redirect.as_str()).with_application_type("web"))?;
                }
                let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
                let client = manager.register_client(CLIENT_NAME, redirect.as_str(), &scopes).await?;
                Ok((request.with_preregistered_client(client.client_id), client.client_secret))
            }
            (None, _) => Err(failed(
                "the server does not support dynamic client registration; \
                 create an OAuth client there, and set `oauth.client_id`",
            )),
        }
    }

    /// The configured scopes, else the server's, else the last sign-in's.
    /// After a refusal for want of one, also that and those that we have.
    pub(super) async fn scopes(&self, manager: &AuthorizationManager) -> Result<Vec<String>, AuthError> {
        let record = self.tokens.read().await?;
        let mut scopes: BTreeSet<_> = self.options.scopes.iter().cloned().collect();
        let granted = record.credentials.map(|credentials| credentials.granted_scopes).unwrap_or_default();
        if !record.wanted_scopes.is_empty() {
            scopes.extend(record.wanted_scopes);
            scopes.extend(granted.clone());
        }
        if !scopes.is_empty() {
            return Ok(scopes.into_iter().collect());
        }
        let servers = manager.select_initial_scopes(&[]).await;
        Ok(if servers.is_empty() { granted } else { servers })
    }
}

fn failed(cause: &str) -> AuthError {
    AuthError::AuthorizationFailed(cause.to_owned())
}
