//! A failure on its way to becoming an error. Its text may still quote a secret, so it cannot be printed.

use std::time::Duration;

use keelwork_core::{Error, Secret, model::ModelErrorKind as Kind};

/// The most characters of a server's text that an error shows.
const MAX_TEXT: usize = 600;

pub(crate) struct Fault(Box<Details>);

struct Details {
    kind: Kind,
    text: String,
    remedy: Option<String>,
    retryable: Option<bool>,
    wait: Option<Duration>,
    accepted: Option<bool>,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl Fault {
    pub(crate) fn new(kind: Kind, text: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            text: text.into(),
            remedy: None,
            retryable: None,
            wait: None,
            accepted: None,
            source: None,
        }))
    }

    /// `what` has passed its limit in bytes.
    pub(crate) fn too_large(what: &str, limit: usize) -> Self {
        Self::beyond_limit(format!("{what} is larger than the limit of {} MiB", limit >> 20))
    }

    pub(crate) fn beyond_limit(text: String) -> Self {
        Self::new(Kind::Server, text).retryable(false).remedy("check the server, or lower `max_output_tokens`")
    }

    /// The parser's message can quote the server's text, so it is no source.
    pub(crate) fn unreadable(cause: serde_json::Error) -> Self {
        let kind = if cause.is_eof() { Kind::TruncatedStream } else { Kind::Server };
        Self::new(kind, format!("the server sent something unreadable: {cause}"))
            .remedy("try again, and check the endpoint's `url` and `protocol`")
    }

    pub(crate) fn kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn is(&self, kind: Kind) -> bool {
        self.0.kind == kind
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = Some(remedy.into());
        self
    }

    pub(crate) fn has_remedy(&self) -> bool {
        self.0.remedy.is_some()
    }

    /// Overrides what the kind implies.
    pub(crate) fn retryable(mut self, retryable: bool) -> Self {
        self.0.retryable = Some(retryable);
        self
    }

    pub(crate) fn wait(mut self, wait: Option<Duration>) -> Self {
        self.0.wait = wait.or(self.0.wait);
        self
    }

    /// Says whether the provider began to work on the request, and so may bill it.
    pub(crate) fn accepted(mut self, accepted: bool) -> Self {
        self.0.accepted = Some(accepted);
        self
    }

    /// `source` must not quote the server.
    pub(crate) fn source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Box::new(source));
        self
    }

    /// The error of `subject`: one bounded line, with no control characters and none of `secrets`.
    pub(crate) fn into_error(self, subject: &str, mut secrets: Vec<Secret>) -> Error {
        let Details { kind, text, remedy, retryable, wait, accepted, source } = *self.0;
        secrets.retain(|secret| secret.expose().len() >= 4);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose().len()));
        // Redacted before it is cut, or the start of a key could remain.
        let text = secrets.iter().fold(text, |text, secret| text.replace(secret.expose(), Secret::REDACTED));
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let mut characters = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
        let line: String = characters.by_ref().take(MAX_TEXT).collect();
        let cut = if characters.next().is_some() { "…" } else { "" };
        let remedy = remedy.as_deref().unwrap_or(usual_remedy(kind));
        let mut error =
            kind.error(format!("{}: {}{cut}; {remedy}", subject.escape_debug(), line.trim_end_matches('.')));
        if let Some(retryable) = retryable {
            error = error.with_retryable(retryable);
        }
        if let Some(wait) = wait.filter(|_| error.is_retryable()) {
            error = error.with_retry_after(wait);
        }
        if let Some(accepted) = accepted {
            error = error.with_accepted(accepted);
        }
        match source {
            Some(source) => error.with_source(source),
            None => error,
        }
    }
}

fn usual_remedy(kind: Kind) -> &'static str {
    match kind {
        Kind::RateLimited => "wait, or send fewer requests",
        Kind::ContextOverflow => "shorten the conversation, or use a model with a larger context window",
        Kind::Quota => "check the account's credit and limits",
        Kind::Auth => "check the key and its permissions",
        Kind::Blocked => "reword the prompt",
        Kind::ImageRejected => {
            "send it without images and files, or set `images = false` for the endpoint, or `takes_pdfs = false` for the model"
        }
        Kind::InvalidRequest => "check the model's name and settings",
        _ => "try again later",
    }
}
