//! The little of URLs that a model client needs.

use std::fmt;

use keelwork_support::http;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const SECRET_PARAMETERS: [&str; 6] = ["key", "api_key", "api-key", "apikey", "token", "access_token"];

/// `text` as one path segment or form value.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// An `http` or `https` URL that holds no credentials. It prints without its query.
#[derive(Clone)]
pub(crate) struct Url(http::Url);

impl Url {
    /// The error continues a sentence whose subject is the URL, and never quotes it.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "is not an http or https URL; write it like `http://127.0.0.1:11434/v1`";
        let url =
            http::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(MALFORMED)?;
        let has_secret_parameter =
            url.query_pairs().any(|(name, _)| SECRET_PARAMETERS.contains(&&*name.to_lowercase()));
        if url.authority().contains('@') || has_secret_parameter {
            return Err(
                "contains a credential, which would appear in errors; move it to `api_key_env` or `headers_env`",
            );
        }
        Ok(Self(url))
    }

    /// This URL with `suffix`, a path and perhaps a query, added to its own.
    pub(crate) fn join(&self, suffix: &str) -> Result<Self, &'static str> {
        let base = self.to_string();
        let separator = if suffix.contains('?') { '&' } else { '?' };
        let query = self.0.query().map(|query| format!("{separator}{query}")).unwrap_or_default();
        Self::parse(&format!("{}{suffix}{query}", base.trim_end_matches('/')))
    }

    pub(crate) fn parsed(&self) -> &http::Url {
        &self.0
    }

    pub(crate) fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// The host and, unless it is the usual one, the port.
    pub(crate) fn authority(&self) -> &str {
        self.0.authority()
    }

    /// The host, without an IPv6 address's brackets.
    pub(crate) fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.port_or_known_default().unwrap_or_default()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        http::is_loopback(&self.0)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.0.scheme(), self.authority(), self.0.path())
    }
}
