//! Renewing an OAuth token once, however many callers and processes wait for it.

use std::{sync::Arc, time::Duration};

use keelwork_core::{Error, Result, Secret, Timestamp, model::ModelErrorKind as Kind};
use keelwork_support::http::reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Deserialize;
use tokio::sync::watch;

use super::Keyring;
use crate::transport::{Url, escape};
use crate::{Credential, OAuthToken, wire::Fault};

/// A token is renewed this long before it expires.
pub(super) const MARGIN: Duration = Duration::from_secs(60);
/// Shorter than others wait for the store's lock.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE: usize = 1 << 20;

pub(super) type Renewal = watch::Receiver<Option<Result<Option<Credential>>>>;

#[derive(Deserialize)]
struct Grant {
    access_token: Secret,
    refresh_token: Option<Secret>,
    /// Some servers send a string.
    #[serde(default)]
    expires_in: serde_json::Value,
}

pub(super) fn expires_within(token: &OAuthToken, time: Duration) -> bool {
    token.expires_at.is_some_and(|at| at <= Timestamp::now() + time)
}

impl Keyring {
    /// The credential that follows `stale`, or `None` if the user has logged out.
    pub(super) async fn renew(self: &Arc<Self>, provider: &str, stale: OAuthToken) -> Result<Option<Credential>> {
        let mut renewal = {
            let mut renewals = self.renewals.lock();
            // The sender lives as long as the renewal does.
            match renewals.get(provider).filter(|renewal| renewal.has_changed().is_ok()) {
                Some(renewal) => renewal.clone(),
                None => {
                    let (sender, renewal) = watch::channel(None);
                    let keyring = self.clone();
                    let name = provider.to_owned();
                    // On a task of its own: a caller that gives up must not lose a refresh token that is already spent.
                    tokio::spawn(async move { sender.send(Some(keyring.renew_under_lock(&name, stale).await)) });
                    renewals.insert(provider.into(), renewal.clone());
                    renewal
                }
            }
        };
        let outcome = renewal.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Error::panicked(Kind::Auth.code(), "the token's renewal")))
    }

    async fn renew_under_lock(&self, provider: &str, stale: OAuthToken) -> Result<Option<Credential>> {
        let Some(store) = &self.store else { return Ok(None) };
        let _lock = store.lock().await?;
        let current = match store.get(provider).await? {
            Some(Credential::OAuth(token)) if token == stale || expires_within(&token, Duration::ZERO) => token,
            // Someone else has renewed it, logged in again or logged out.
            other => {
                self.replace_token(provider, other.as_ref(), stale);
                return Ok(other);
            }
        };
        let late = || Err(Fault::new(Kind::Server, format!("no answer within {TIMEOUT:?}")));
        let renewed = tokio::time::timeout(TIMEOUT, self.exchange(&current)).await.unwrap_or_else(|_| late());
        let old = Credential::OAuth(current);
        let renewed = Credential::OAuth(renewed.map_err(|fault| {
            fault
                .into_error(&format!("renewing the token for {provider}"), [self.all_secrets(), old.secrets()].concat())
        })?);
        let kept = match store.replace(provider, &old, renewed.clone()).await {
            Ok(true) => Some(renewed),
            Ok(false) => store.get(provider).await?,
            Err(error) => {
                tracing::warn!(provider, %error, "a renewed token could not be stored, and lasts only for this process");
                Some(renewed)
            }
        };
        self.replace_token(provider, kept.as_ref(), stale);
        Ok(kept)
    }

    /// The refresh grant of RFC 6749, section 6.
    async fn exchange(&self, token: &OAuthToken) -> Result<OAuthToken, Fault> {
        let unusable = |text: String| Fault::new(Kind::Auth, text).remedy("log in again");
        let url = Url::parse(&token.token_url).map_err(|fault| unusable(format!("`token_url` {fault}")))?;
        if !url.is_https() && !url.is_loopback() {
            return Err(unusable(format!("`token_url` is {url}, but a refresh token is sent only over https")));
        }
        let refresh = escape(token.refresh.expose()).to_string();
        let client = escape(&token.client_id);
        let form = format!("grant_type=refresh_token&refresh_token={refresh}&client_id={client}").into();
        self.secrets.remember(refresh.into());
        let headers = [(CONTENT_TYPE, "application/x-www-form-urlencoded"), (ACCEPT, "application/json")];
        let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        let origin = self.transport.origin(url.clone()).map_err(unusable)?;
        let response = origin.send(&url, &headers, Some(&form)).await?.success(false).await;
        let response = response.map_err(|fault| match fault.is(Kind::InvalidRequest) || fault.is(Kind::Auth) {
            true => fault.kind(Kind::Auth).remedy("log in again"),
            false => fault,
        })?;
        // The parser's message could quote a token that is not yet known as a secret.
        let grant: Grant = serde_json::from_slice(&response.bytes(MAX_RESPONSE).await?)
            .map_err(|_| unusable("the response contains no access token".into()))?;
        let lifetime = grant.expires_in.as_u64().or_else(|| grant.expires_in.as_str()?.parse().ok());
        Ok(OAuthToken {
            access: grant.access_token,
            refresh: grant.refresh_token.unwrap_or_else(|| token.refresh.clone()),
            expires_at: lifetime.map(|seconds| Timestamp::now() + Duration::from_secs(seconds)),
            ..token.clone()
        })
    }
}
