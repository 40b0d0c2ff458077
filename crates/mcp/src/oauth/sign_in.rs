//! A person's sign-in: the authorization code flow, with PKCE.

use std::{collections::BTreeSet, fmt, sync::Arc};

use keelwork_core::{Error, Result};
use keelwork_support::http::Url;
use rmcp::transport::auth::{AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession};

use super::redirect::{Redirect, parameter};
use super::{Account, is_private_channel};
use crate::link::Link;

const CLIENT_NAME: &str = "Keelwork";
const MAX_ERROR_BYTES: usize = 1000;

/// A sign-in that has begun. Show the person its [`url`](Self::url), and then await [`finish`](Self::finish).
///
/// It listens on a loopback port until it is dropped. Its errors are `mcp.sign_in_failed`.
#[must_use]
pub struct SignIn {
    link: Arc<Link>,
    account: Arc<Account>,
    session: AuthorizationSession,
    redirect: Redirect,
    url: Url,
    /// The secret that a registration gave.
    client_secret: Option<String>,
}

impl SignIn {
    pub(crate) async fn begin(link: Arc<Link>, account: Arc<Account>) -> Result<Self> {
        let port = account.options.redirect_port.unwrap_or(0);
        let redirect = Redirect::listen(port).await;
        let redirect =
            redirect.map_err(|cause| link.sign_in_failed(format!("port {port} cannot be listened on: {cause}")))?;
        let (session, client_secret) =
            account.authorize(&redirect.url).await.map_err(|cause| link.sign_in_failed(cause))?;
        let url = Url::parse(session.get_authorization_url()).ok().filter(is_private_channel);
        let url = url.filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or_else(|| link.sign_in_failed("its page for signing in is not an https address"))?;
        Ok(Self { link, account, session, redirect, url, client_secret })
    }

    /// The page that the person must open in a browser.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Waits for the browser to come back, stores the tokens, and connects to the server again.
    pub async fn finish(&self) -> Result<()> {
        let visited = self.redirect.visited(&parameter(&self.url, "state").unwrap_or_default()).await;
        self.finish_at(visited.map_err(|cause| self.link.sign_in_failed(cause))?.as_str()).await
    }

    /// As [`finish`](Self::finish), given the `address` that the browser was sent back to. Use it when the browser is on
    /// another machine.
    pub async fn finish_at(&self, address: &str) -> Result<()> {
        let failed = |cause: &dyn fmt::Display| self.link.sign_in_failed(cause);
        let address =
            Url::parse(address.trim()).map_err(|_| failed(&"that is not the address that the browser was sent to"))?;
        if let Some(error) = parameter(&address, "error") {
            return Err(failed(
                &format!("{error} {}", parameter(&address, "error_description").unwrap_or_default()).trim(),
            ));
        }
        self.session.handle_callback_url(address.as_str()).await.map_err(|cause| failed(&cause))?;
        let secret = self.client_secret.clone();
        self.account.tokens.change(|record| record.client_secret = secret).await.map_err(|cause| failed(&cause))?;
        self.link.reconnect().await;
        Ok(())
    }
}

impl Account {
    /// Finds the authorization server and our client there. Also gives the client's secret, if it was registered just now.
    async fn authorize(&self, redirect: &Url) -> Result<(AuthorizationSession, Option<String>), AuthError> {
        let mut manager = self.manager().await?;
        let challenge = self.challenge.lock().clone();
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await?;
        let had_metadata = found.source.is_discovered();
        self.tokens.change(move |record| record.had_metadata = had_metadata).await?;
        let metadata = found.metadata;
        let takes_urls =
            metadata.additional_fields.get("client_id_metadata_document_supported").is_some_and(|it| *it == true);
        let can_register = metadata.registration_endpoint.is_some();
        manager.set_metadata(metadata);

        let scopes = self.scopes(&manager).await?;
        let request = AuthorizationRequest::new(redirect.as_str()).with_scopes(&scopes);
        let mut registered_secret = None;
        let request = match (&self.options.client_id, &self.options.client_metadata_url) {
            (Some(id), _) => {
                let secret = self.client_secret.iter().map(|secret| secret.expose());
                secret.fold(request.with_preregistered_client(id), AuthorizationRequest::with_client_secret)
            }
            (None, Some(url)) if takes_urls => request.with_client_metadata_url(url),
            (None, _) if can_register => {
                let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
                let client = manager.register_client(CLIENT_NAME, redirect.as_str(), &scopes).await?;
                registered_secret = client.client_secret;
                registered_secret
                    .iter()
                    .fold(request.with_preregistered_client(client.client_id), AuthorizationRequest::with_client_secret)
            }
            (None, _) => {
                let cause = "the server registers no clients; create one there, and set `oauth.client_id`";
                return Err(AuthError::RegistrationFailed(cause.to_owned()));
            }
        };
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, cause)| cause)?;
        Ok((session, registered_secret))
    }

    /// The configured scopes, or else the server's. After a refusal for want of one, also that and those that we have.
    pub(super) async fn scopes(&self, manager: &AuthorizationManager) -> Result<Vec<String>, AuthError> {
        let record = self.tokens.read().await?;
        let mut scopes: BTreeSet<_> = self.options.scopes.iter().cloned().collect();
        if !record.wanted_scopes.is_empty() {
            scopes.extend(record.wanted_scopes);
            scopes.extend(record.credentials.into_iter().flat_map(|credentials| credentials.granted_scopes));
        }
        Ok(if scopes.is_empty() { manager.select_initial_scopes(&[]).await } else { scopes.into_iter().collect() })
    }
}

impl Link {
    pub(crate) fn sign_in_failed(&self, cause: impl fmt::Display) -> Error {
        let cause = self.clean(cause.to_string(), MAX_ERROR_BYTES);
        Error::new("mcp.sign_in_failed", format!("cannot sign in to the MCP server {:?}: {cause}", self.name))
    }
}

impl fmt::Debug for SignIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignIn").field("server", &self.link.name).finish_non_exhaustive()
    }
}
