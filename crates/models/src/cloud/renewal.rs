//! Keeping a cloud's credential, and renewing it before it expires, once for all callers.

use std::time::{Duration, SystemTime};

use keelwork_core::{BoxFuture, Secret, model::ModelErrorKind};
use keelwork_support::http::root_cause;
use parking_lot::Mutex;
use reqsign_core::{Context, Error, time::Timestamp};
use tokio::time::Instant;

use super::{Identity, Unsigned};
use crate::{credentials::Secrets, wire::Fault};

/// A credential is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(300);
/// A source may fail, or give the old credential again. It is then left alone for this long.
const PAUSE: Duration = Duration::from_secs(30);
/// A credential with no expiry is read again after this long, since a tool may have replaced it in its file.
const REREAD: Duration = Duration::from_secs(900);
/// How long the whole search for a credential may take.
const TIMEOUT: Duration = Duration::from_secs(60);

/// One cloud's way to find a credential and to present it.
pub(super) trait Source: Send + Sync + 'static {
    type Credential: Clone + Send + Sync;

    /// What the user can do when there is no credential.
    const REMEDY: &str;

    fn find(&self, context: &Context) -> impl Future<Output = Result<Option<Found<Self::Credential>>, Error>> + Send;

    fn present(
        &self,
        context: &Context,
        credential: &Self::Credential,
        request: Unsigned<'_>,
    ) -> impl Future<Output = Result<(), Error>> + Send;
}

#[derive(Clone)]
pub(super) struct Found<C> {
    pub credential: C,
    /// The secret that tells this credential from the next.
    pub secret: Secret,
    pub other_secret: Option<Secret>,
    pub expires_at: Option<Timestamp>,
}

pub(super) struct Renewed<S: Source> {
    source: S,
    context: Context,
    held: Mutex<Option<Held<S::Credential>>>,
    /// Locked during a search. It keeps the last failure for those who waited for that search.
    search: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

#[derive(Clone)]
struct Held<C> {
    found: Found<C>,
    renew_at: Instant,
    expires_at: Option<Instant>,
}

#[derive(Clone)]
struct Failure {
    text: String,
    may_pass: bool,
}

impl<S: Source> Renewed<S> {
    pub(super) fn new(source: S, context: Context) -> Self {
        Self { source, context, held: Mutex::default(), search: tokio::sync::Mutex::default() }
    }

    async fn credential(&self, refused: Option<&Secret>) -> Result<Found<S::Credential>, Failure> {
        let asked_at = Instant::now();
        let usable = || self.held.lock().clone().filter(|held| held.is_live() && Some(&held.found.secret) != refused);
        let mut search = match usable() {
            Some(held) if !held.is_due() => return Ok(held.found),
            // While one caller renews it, the others go on with the old one.
            Some(held) => match self.search.try_lock() {
                Ok(search) => search,
                Err(_) => return Ok(held.found),
            },
            None => self.search.lock().await,
        };
        let old = match (usable(), &*search) {
            (Some(held), _) if !held.is_due() => return Ok(held.found),
            (None, Some((failed_at, failure))) if *failed_at > asked_at => return Err(failure.clone()),
            (old, _) => old,
        };
        let held = match (self.find().await, old) {
            (Ok(found), _) => Held::new(found),
            (Err(_), Some(old)) if old.is_live() => {
                tracing::warn!("a cloud's credential could not be renewed; the old one is used until it expires");
                Held { renew_at: Instant::now() + PAUSE, ..old }
            }
            (Err(failure), _) => {
                *search = Some((Instant::now(), failure.clone()));
                return Err(failure);
            }
        };
        *self.held.lock() = Some(held.clone());
        Ok(held.found)
    }

    async fn find(&self) -> Result<Found<S::Credential>, Failure> {
        match tokio::time::timeout(TIMEOUT, self.source.find(&self.context)).await {
            Ok(Ok(Some(found))) => Ok(found),
            Ok(Ok(None)) => Err(Failure { text: "no credentials were found".into(), may_pass: false }),
            Ok(Err(error)) => Err(Failure::new("the credentials could not be loaded", &error)),
            Err(_) => {
                Err(Failure { text: format!("loading the credentials timed out after {TIMEOUT:?}"), may_pass: true })
            }
        }
    }
}

impl<S: Source> Identity for Renewed<S> {
    fn sign<'a>(
        &'a self,
        request: Unsigned<'a>,
        refused: Option<&'a Secret>,
        secrets: &'a Secrets,
    ) -> BoxFuture<'a, Result<Secret, Fault>> {
        Box::pin(async move {
            let found = self.credential(refused).await.map_err(|failure| failure.into_fault(S::REMEDY))?;
            // At each use, so that newer secrets never push out one that is still in use.
            secrets.remember(found.secret.clone());
            found.other_secret.into_iter().for_each(|secret| secrets.remember(secret));
            match self.source.present(&self.context, &found.credential, request).await {
                Ok(()) => Ok(found.secret),
                Err(error) => Err(Failure::new("the request could not be signed", &error).into_fault(S::REMEDY)),
            }
        })
    }
}

impl<C> Held<C> {
    fn new(found: Found<C>) -> Self {
        let now = Instant::now();
        let life = found.expires_at.map(|at| at.as_system_time().duration_since(SystemTime::now()).unwrap_or_default());
        let until_renewal = life.map_or(REREAD, |life| life.saturating_sub(MARGIN).max(PAUSE.min(life / 2)));
        Self { found, renew_at: now + until_renewal, expires_at: life.map(|life| now + life) }
    }

    fn is_live(&self) -> bool {
        self.expires_at.is_none_or(|at| Instant::now() < at)
    }

    fn is_due(&self) -> bool {
        self.renew_at <= Instant::now()
    }
}

impl Failure {
    fn new(what: &str, error: &Error) -> Self {
        let cause = std::error::Error::source(error).map(root_cause);
        let details = [error.to_string()].into_iter().chain(error.context().iter().cloned()).chain(cause);
        Self { text: format!("{what}: {}", details.collect::<Vec<_>>().join(", ")), may_pass: error.is_retryable() }
    }

    fn into_fault(self, remedy: &str) -> Fault {
        let fault = if self.may_pass {
            Fault::new(ModelErrorKind::Server, self.text)
        } else {
            Fault::new(ModelErrorKind::Auth, self.text).remedy(remedy)
        };
        fault.accepted(false)
    }
}

/// Sets a header that no log may show.
#[cfg(any(feature = "azure", feature = "vertex"))]
pub(super) fn set_header(request: &mut Unsigned<'_>, name: &'static str, value: &str) -> Result<(), Error> {
    let unfit = |_| Error::credential_invalid(format!("the value for the header `{name}` holds a control character"));
    let mut value = http::HeaderValue::from_str(value).map_err(unfit)?;
    value.set_sensitive(true);
    request.headers.insert(name, value);
    Ok(())
}
