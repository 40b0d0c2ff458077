//! Headers that the host makes at run time, such as a token that expires.

use std::collections::{BTreeMap, HashMap};
use std::{sync::Arc, time::Duration};

use http::{HeaderName, HeaderValue};
use keelwork_core::{Owner, Secret, SecretSource, async_trait, catch_panic, hook::HookError};
use keelwork_support::secrets;
use tokio::{sync::Mutex, time::Instant};

use crate::{config::header, recent_secrets::RecentSecrets};

/// Gives the headers for a configured server's requests. An async closure of the same shape implements it.
#[async_trait]
pub trait HeaderHook: Send + Sync + 'static {
    /// It is asked before the first request, when its last answer has expired, and after the server has refused that.
    /// If it fails, the request is not sent.
    async fn headers(&self, request: HeaderRequest) -> Result<Headers, HookError>;
}

#[async_trait]
impl<H, F> HeaderHook for H
where
    H: Fn(HeaderRequest) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Headers, HookError>> + Send,
{
    async fn headers(&self, request: HeaderRequest) -> Result<Headers, HookError> {
        self(request).await
    }
}

/// The server that needs headers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeaderRequest {
    /// Its name in the options.
    pub server: String,
    /// Whose connection it is, if the server is one of [`OwnerMcp`](crate::OwnerMcp).
    pub owner: Option<Owner>,
}

/// A [`HeaderHook`]'s answer. Values that look like secrets are redacted from results.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Headers {
    values: BTreeMap<String, Secret>,
    lifetime: Option<Duration>,
}

impl Headers {
    /// No headers, until the server refuses a request.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a header, in place of any of that name in the options.
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.values.insert(name.into(), value.into());
        self
    }

    /// Has the hook asked again once `lifetime` has passed.
    pub fn expiring_after(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}

type HeaderMap = HashMap<HeaderName, HeaderValue>;

/// The hook's last answer for one server.
pub(crate) struct HookedHeaders {
    hook: Arc<dyn HeaderHook>,
    request: HeaderRequest,
    latest: Mutex<Option<(HeaderMap, Option<Instant>)>>,
    secrets: RecentSecrets,
}

impl HookedHeaders {
    pub(crate) fn new(hook: Arc<dyn HeaderHook>, server: &str, owner: Option<Owner>) -> Self {
        let request = HeaderRequest { server: server.to_owned(), owner };
        Self { hook, request, latest: Mutex::default(), secrets: RecentSecrets::default() }
    }

    pub(crate) async fn current(&self) -> Result<HeaderMap, String> {
        let mut latest = self.latest.lock().await;
        if let Some((headers, _)) = latest.as_ref().filter(|(_, end)| end.is_none_or(|end| Instant::now() < end)) {
            return Ok(headers.clone());
        }
        let asked_at = Instant::now();
        let answer = catch_panic(async { self.hook.headers(self.request.clone()).await }).await;
        let answer = answer.ok_or("the header hook panicked")?;
        let answer = answer.map_err(|cause| format!("the header hook failed: {cause}"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &answer.values {
            self.secrets.note(secret_in(name, value.expose()));
            headers.extend([header(name, value.expose())?]);
        }
        *latest = Some((headers.clone(), answer.lifetime.and_then(|lifetime| asked_at.checked_add(lifetime))));
        Ok(headers)
    }

    /// Drops the answer that gave `refused`. `false` if it gave no headers, and so was not what the server refused.
    pub(crate) async fn forget(&self, refused: &HeaderMap) -> bool {
        self.latest.lock().await.take_if(|(headers, _)| headers == refused);
        !refused.is_empty()
    }
}

/// What to redact of a header. A token is quoted without its scheme as often as with it.
pub(crate) fn secret_in(name: &str, value: &str) -> Vec<Secret> {
    let token = value.split_once(' ').filter(|(scheme, _)| scheme.chars().all(char::is_alphabetic));
    secrets::presume(name, token.map_or(value, |(_, token)| token)).into_iter().collect()
}

impl SecretSource for HookedHeaders {
    fn secrets(&self) -> Vec<Secret> {
        self.secrets.all()
    }
}
