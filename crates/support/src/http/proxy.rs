//! Which proxy, if any, leads to a server.

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use keelwork_core::Secret;

use super::{Url, is_loopback};

/// The proxies of a [`Connector`](super::Connector). The default has none.
///
/// A proxy's URL is `http`, `https`, `socks5`, `socks5h`, `socks4` or `socks4a`, with an optional `user:password@`.
/// Loopback addresses always go direct.
#[derive(Clone, Debug, Default)]
pub struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
    exceptions: String,
    secrets: Vec<Secret>,
}

#[derive(Clone, Debug)]
struct Proxy {
    /// The option or variable that gave it.
    source: &'static str,
    url: Secret,
}

impl Proxies {
    /// The proxies in `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, in upper or else lower case. `variable`
    /// gives a variable's value.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name: &str| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let spellings = |name: &str| [set(name), set(&name.to_lowercase())].into_iter().flatten();
        let proxy = |source| spellings(source).next().map(|url| Proxy { source, url: url.into() });
        // Under CGI, a request's `Proxy` header arrives as `HTTP_PROXY`.
        let http = proxy("HTTP_PROXY").filter(|_| set("REQUEST_METHOD").is_none());
        let urls = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].into_iter().flat_map(spellings);
        Self {
            http: http.or_else(|| proxy("ALL_PROXY")),
            https: proxy("HTTPS_PROXY").or_else(|| proxy("ALL_PROXY")),
            exceptions: spellings("NO_PROXY").next().unwrap_or_default(),
            secrets: urls.flat_map(|url| secrets_in(&url)).collect(),
        }
    }

    /// Uses the proxy at `url` for every server, or none if `url` is empty.
    #[must_use]
    pub fn with_proxy(mut self, url: &Secret) -> Self {
        self.secrets.extend(secrets_in(url.expose()));
        self.http = (!url.expose().is_empty()).then(|| Proxy { source: "proxy", url: url.clone() });
        self.https = self.http.clone();
        self
    }

    /// Replaces the exceptions: domains, addresses, networks or `*`, separated by commas.
    #[must_use]
    pub fn with_no_proxy(self, exceptions: &str) -> Self {
        Self { exceptions: exceptions.into(), ..self }
    }

    /// The URL of the proxy for `target`, with its credentials.
    ///
    /// # Errors
    ///
    /// A proxy that cannot be used is an error, never a reason to go direct.
    pub fn for_url(&self, target: &Url) -> Result<Option<Url>, String> {
        let chosen = if target.scheme() == "https" { &self.https } else { &self.http };
        let Some(Proxy { source, url }) = chosen.as_ref().filter(|_| !self.is_exempt(target)) else { return Ok(None) };
        Self::parse(url.expose()).map(Some).map_err(|fault| format!("`{source}` {fault}"))
    }

    /// Each form in which the credentials of any proxy that was named may turn up.
    pub fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    /// Reads a proxy's URL, whose scheme is `http` if it has none.
    ///
    /// # Errors
    ///
    /// The error continues a sentence about the URL, and never quotes it.
    pub fn parse(text: &str) -> Result<Url, &'static str> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}", text.trim())).ok();
        // A path is what is left of a password with an unencoded slash.
        url.filter(|url| matches!(url.path(), "" | "/") && intercept(url).is_some()).ok_or(
            "is not a valid proxy URL; write it like `http://user:password@proxy.example:3128` or \
             `socks5h://proxy.example:1080`, with special characters percent-encoded",
        )
    }

    fn is_exempt(&self, target: &Url) -> bool {
        let matcher = Matcher::builder().all("http://any").no(self.exceptions.as_str()).build();
        let origin = target.origin().ascii_serialization().parse();
        // The matcher's `*` covers names alone.
        let covers_all = self.exceptions.split(',').any(|entry| entry.trim() == "*");
        is_loopback(target) || covers_all || origin.is_ok_and(|origin| matcher.intercept(&origin).is_none())
    }
}

/// The proxy as the client will read it. The client ignores one that it cannot read.
fn intercept(proxy: &Url) -> Option<Intercept> {
    Matcher::builder().all(proxy.as_str()).build().intercept(&"http://any".parse().ok()?)
}

fn secrets_in(url: &str) -> Vec<Secret> {
    let Some((user, _)) = url.split_once("://").map_or(url, |(_, rest)| rest).rsplit_once('@') else {
        return Vec::new();
    };
    let password = user.split_once(':').map_or(user, |(_, password)| password);
    let decoded = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
    let proxy = Proxies::parse(url).ok().as_ref().and_then(intercept);
    let encoded = proxy.as_ref().and_then(|proxy| proxy.basic_auth()?.to_str().ok()?.strip_prefix("Basic "));
    [user, password, &decoded].into_iter().chain(encoded).map(Secret::from).collect()
}
