//! A sign-in by the person at this machine, whose browser comes back to a loopback port.

use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::{Error, Result, Secret, SecretSource};
use keelwork_support::{http::Url, redaction::redact};
use rmcp::transport::auth::AuthorizationMetadata;
use serde_json::json;

use super::redirect::{Redirect, parameter};
use super::{Account, Keeping};
use crate::{OAuthOptions, link::Link, text::bounded};

const MAX_ERROR_BYTES: usize = 1000;

/// A sign-in that has begun. Show the person its [`url`](Self::url), and then await [`finish`](Self::finish).
///
/// It listens on a loopback port until it is dropped. Its errors are `mcp.sign_in_failed`.
#[must_use]
pub struct SignIn {
    /// `None` if it is not to an MCP server.
    link: Option<Arc<Link>>,
    account: Arc<Account>,
    redirect: Redirect,
    url: Url,
}

/// An OAuth client with no secret, at a service that is not an MCP server, such as a model's endpoint.
#[derive(Clone, Debug)]
pub struct PublicClient {
    /// The address of the service that the tokens are for.
    pub resource: String,
    /// The page where a person signs in.
    pub authorization_url: String,
    /// Where tokens are issued.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// The port of the redirect address, `http://127.0.0.1:PORT/callback`. Else any free one.
    pub redirect_port: Option<u16>,
}

/// What a finished sign-in was given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IssuedTokens {
    /// The bearer token.
    pub access: Secret,
    /// What buys the next one.
    pub refresh: Option<Secret>,
    /// How long the bearer token lasts.
    pub lifetime: Option<Duration>,
}

impl SignIn {
    /// Begins a sign-in as `client`. The tokens are stored nowhere: take them with [`tokens`](Self::tokens).
    pub async fn with_client(client: PublicClient) -> Result<Self> {
        let parse =
            |url: &str| Url::parse(url).map_err(|cause| failed(None, format!("{url:?} is not a valid URL: {cause}")));
        let mut metadata = AuthorizationMetadata::default();
        metadata.authorization_endpoint = client.authorization_url;
        metadata.token_endpoint.clone_from(&client.token_url);
        let options = OAuthOptions {
            client_id: Some(client.client_id),
            scopes: client.scopes,
            redirect_port: client.redirect_port,
            ..OAuthOptions::default()
        };
        let mut account = Account::new(parse(&client.resource)?, options, None, &Keeping::InMemory);
        account.trusted_origin = parse(&client.token_url)?;
        account.configured_metadata = Some(metadata);
        Self::begin(None, Arc::new(account)).await
    }

    pub(crate) async fn begin(link: Option<Arc<Link>>, account: Arc<Account>) -> Result<Self> {
        let port = account.options.redirect_port.unwrap_or(0);
        let not_listening = |cause| failed(link.as_deref(), format!("cannot listen on port {port}: {cause}"));
        let redirect = Redirect::listen(port).await.map_err(not_listening)?;
        let url = account.begin_sign_in(&redirect.url).await.map_err(|cause| failed(link.as_deref(), cause))?;
        Ok(Self { link, account, redirect, url })
    }

    /// The page that the person must open in a browser.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Waits for the browser to come back, stores the tokens, and connects to the server again.
    pub async fn finish(&self) -> Result<()> {
        let visited = self.redirect.visited(&parameter(&self.url, "state").unwrap_or_default()).await;
        self.finish_at(visited.map_err(|cause| self.failed(cause))?.as_str()).await
    }

    /// As [`finish`](Self::finish), given the `address` that the browser was sent back to. Use it when the browser is on
    /// another machine.
    pub async fn finish_at(&self, address: &str) -> Result<()> {
        self.account.finish_sign_in(address).await.map_err(|cause| self.failed(cause))?;
        if let Some(link) = &self.link {
            link.reconnect().await;
        }
        Ok(())
    }

    /// The tokens, once it has finished.
    pub async fn tokens(&self) -> Result<IssuedTokens> {
        let record = self.account.tokens.read().await.map_err(|cause| self.failed(cause))?;
        let issued = json!(record.credentials.and_then(|credentials| credentials.token_response));
        Ok(IssuedTokens {
            access: issued["access_token"].as_str().ok_or_else(|| self.failed("the sign-in has not finished"))?.into(),
            refresh: issued["refresh_token"].as_str().map(Secret::from),
            lifetime: issued["expires_in"].as_u64().map(Duration::from_secs),
        })
    }

    fn failed(&self, cause: impl fmt::Display) -> Error {
        let secrets: [Arc<dyn SecretSource>; 1] = [self.account.clone()];
        failed(self.link.as_deref(), redact(&secrets, cause.to_string()))
    }
}

fn failed(link: Option<&Link>, cause: impl fmt::Display) -> Error {
    let message = match link {
        Some(link) => {
            let cause = link.clean(cause.to_string(), MAX_ERROR_BYTES);
            format!("cannot sign in to the MCP server {:?}: {cause}", link.name)
        }
        None => format!("cannot sign in: {}", bounded(&cause.to_string(), MAX_ERROR_BYTES)),
    };
    Error::new("mcp.sign_in_failed", message)
}

impl Link {
    pub(crate) fn sign_in_failed(&self, cause: impl fmt::Display) -> Error {
        failed(Some(self), cause)
    }
}

impl fmt::Debug for SignIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignIn").field("server", &self.link.as_ref().map(|link| &link.name)).finish_non_exhaustive()
    }
}
