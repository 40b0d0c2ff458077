//! The one error type that crosses ports.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A result whose error is Keelwork's [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure with a stable dotted code, such as `turn.busy`, and a message that names the cause and the remedy.
///
/// Match on the code; messages may be reworded. As JSON it is `{code, message, retryable}`, so the message must stand
/// without the source and must hold no secret.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
// An `Arc` is dropped by one call, where a `Box` would put the drop of each field at every `?` of every crate.
pub struct Error(Arc<Details>);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Details {
    code: Cow<'static, str>,
    message: String,
    retryable: bool,
    #[serde(skip)]
    retry_after: Option<Duration>,
    #[serde(skip)]
    accepted: Option<bool>,
    #[serde(skip)]
    forbids_retry: bool,
    #[serde(skip)]
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error that a repeat of the same request would meet again.
    pub fn new(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self::of(code.into(), message.into())
    }

    #[cold]
    fn of(code: Cow<'static, str>, message: String) -> Self {
        Self(Arc::new(Details {
            code,
            message,
            retryable: false,
            retry_after: None,
            accepted: None,
            forbids_retry: false,
            source: None,
        }))
    }

    /// The error for a caught panic of `what`. The panic's text is left out, since it may quote a secret.
    pub fn panicked(code: &'static str, what: impl fmt::Display) -> Self {
        Self::new(code, format!("{what} panicked; see the process's panic output"))
    }

    /// Says whether the same request may succeed soon.
    #[must_use]
    pub fn with_retryable(mut self, retryable: bool) -> Self {
        Arc::make_mut(&mut self.0).retryable = retryable;
        self
    }

    /// Records how long the far side asked us to wait.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        Arc::make_mut(&mut self.0).retry_after = Some(wait);
        self
    }

    /// Records whether the far side began to work on the request, and so may bill it. It is never stored.
    #[must_use]
    pub fn with_accepted(mut self, accepted: bool) -> Self {
        Arc::make_mut(&mut self.0).accepted = Some(accepted);
        self
    }

    /// Records that the host has turned retries off, so only a caller may repeat the request. It is never stored.
    #[must_use]
    pub fn without_automatic_retry(mut self) -> Self {
        Arc::make_mut(&mut self.0).forbids_retry = true;
        self
    }

    /// Records the underlying error. It is never stored.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(source.into().into());
        self
    }

    /// The same error in other words, and without its source, which may quote the old ones.
    #[must_use]
    pub fn reworded(mut self, message: String) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = message;
        details.source = None;
        self
    }

    /// The stable dotted code.
    pub fn code(&self) -> &str {
        &self.0.code
    }

    /// The cause and the remedy, for a person.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether the same request may succeed soon.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    /// Whether a model's provider is away for now, so that a turn which nobody awaits should wait for it.
    pub fn is_provider_away(&self) -> bool {
        self.is_retryable() && !self.0.forbids_retry && self.code().starts_with("model.")
    }

    /// How long the far side asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether the far side began to work on the request, if that is known.
    pub fn accepted(&self) -> Option<bool> {
        self.0.accepted
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.message(), self.code())
    }
}

// `main` and `unwrap` print this form, and a build report has many lines that must stay readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Errors are equal when they would be stored alike.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.code(), self.message(), self.is_retryable()) == (other.code(), other.message(), other.is_retryable())
    }
}
