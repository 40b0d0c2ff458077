//! The little of URLs that a model client needs.

use std::{fmt, net::IpAddr};

use hyper::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const SECRET_PARAMETERS: [&str; 6] = ["key", "api_key", "api-key", "apikey", "token", "access_token"];

/// `text` as one path segment or form value.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// An `http` or `https` URL that holds no credentials. It prints without its query.
#[derive(Clone)]
pub(crate) struct Url(Uri);

impl Url {
    /// The error continues a sentence whose subject is the URL, and never quotes it.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "is not an http or https URL; write it like `http://127.0.0.1:11434/v1`";
        let uri: Uri = text.trim().parse().map_err(|_| MALFORMED)?;
        let (Some("http" | "https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(MALFORMED);
        };
        let mut names = uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
        if authority.as_str().contains('@') || names.any(|name| SECRET_PARAMETERS.contains(&&*name.to_lowercase())) {
            return Err("holds a credential, which would show in errors; move it to `api_key_env` or `headers_env`");
        }
        if authority.host().is_empty() || (authority.as_str() != authority.host() && authority.port().is_none()) {
            return Err(MALFORMED);
        }
        Ok(Self(uri))
    }

    /// This URL with `suffix`, a path and perhaps a query, added to its own.
    pub(crate) fn join(&self, suffix: &str) -> Result<Self, &'static str> {
        let base = self.to_string();
        let separator = if suffix.contains('?') { '&' } else { '?' };
        let query = self.0.query().map(|query| format!("{separator}{query}")).unwrap_or_default();
        Self::parse(&format!("{}{suffix}{query}", base.trim_end_matches('/')))
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.0
    }

    pub(crate) fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    /// The host and, if it was given, the port.
    pub(crate) fn authority(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }

    /// The host, without an IPv6 address's brackets.
    pub(crate) fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match self.host().parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
            Err(_) => self.host().trim_end_matches('.').eq_ignore_ascii_case("localhost"),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.0.scheme_str().unwrap_or_default(), self.authority(), self.0.path())
    }
}
