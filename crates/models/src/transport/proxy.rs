//! Which proxy, if any, leads to a server.

use hyper::{Uri, header::HeaderValue};
use hyper_util::client::proxy::matcher::Matcher;
use keelwork_core::Secret;

use super::Url;
use crate::Environment;

/// A proxy's address, with its credentials set apart.
pub(super) struct Proxy {
    pub url: Url,
    pub authorization: Option<HeaderValue>,
}

/// The proxies of one client, each with the name of the option or variable that gave it.
pub(super) struct Proxies {
    http: Option<(&'static str, Secret)>,
    https: Option<(&'static str, Secret)>,
    exceptions: String,
    secrets: Vec<Secret>,
}

impl Proxies {
    pub(super) fn new(option: Option<&Secret>, no_proxy: Option<&str>, environment: &Environment) -> Self {
        let variable = |name| environment.get_either_case(name).map(|url| (name, Secret::from(url)));
        let choose = |name| match option {
            Some(url) => Some(("proxy", url.clone())).filter(|_| !url.expose().is_empty()),
            None => variable(name),
        };
        // Under CGI, a request's `Proxy` header arrives as `HTTP_PROXY`.
        let http = choose("HTTP_PROXY").filter(|_| option.is_some() || environment.get("REQUEST_METHOD").is_none());
        let variables = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"].map(|name| environment.get(name));
        let urls = variables.iter().flatten().map(String::as_str).chain(option.map(Secret::expose));
        Self {
            http,
            https: choose("HTTPS_PROXY"),
            exceptions: no_proxy
                .map(Into::into)
                .or_else(|| environment.get_either_case("NO_PROXY"))
                .unwrap_or_default(),
            secrets: urls.flat_map(secrets_in).collect(),
        }
    }

    /// The proxy for `target`. One that cannot be used is an error, never a reason to go direct.
    pub(super) fn to(&self, target: &Url) -> Result<Option<Proxy>, String> {
        let chosen = if target.is_https() { &self.https } else { &self.http };
        let Some((source, url)) = chosen.as_ref().filter(|_| !target.is_loopback()) else { return Ok(None) };
        let exceptions = Matcher::builder().all("http://any").no(self.exceptions.as_str()).build();
        if self.exceptions == "*" || exceptions.intercept(target.uri()).is_none() {
            return Ok(None);
        }
        parse(url.expose()).map(Some).map_err(|fault| format!("`{source}` {fault}"))
    }

    pub(super) fn secrets(&self) -> &[Secret] {
        &self.secrets
    }
}

/// Whether `url` names a usable proxy. The error continues a sentence about it, and never quotes it.
pub(crate) fn check_proxy(url: &str) -> Result<(), &'static str> {
    parse(url).map(drop)
}

fn parse(url: &str) -> Result<Proxy, &'static str> {
    const UNUSABLE: &str = "is not an HTTP proxy's URL; write it like `http://user:password@proxy.example:3128`, with \
                            special characters percent-encoded (SOCKS is not supported)";
    let found = Matcher::builder().all(url).build().intercept(&Uri::from_static("http://any")).ok_or(UNUSABLE)?;
    let url = Url::parse(&found.uri().to_string()).map_err(|_| UNUSABLE)?;
    Ok(Proxy { url, authorization: found.basic_auth().cloned() })
}

/// Each form in which the credentials of a proxy's `url` may turn up.
fn secrets_in(url: &str) -> Vec<Secret> {
    let Some((user, _)) = url.split_once("://").map_or(url, |(_, rest)| rest).rsplit_once('@') else {
        return Vec::new();
    };
    let password = user.split_once(':').map_or(user, |(_, password)| password);
    let decoded = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
    let header = parse(url).ok().and_then(|proxy| proxy.authorization);
    let encoded = header.as_ref().and_then(|header| header.to_str().ok()?.strip_prefix("Basic "));
    [user, password, &decoded].into_iter().chain(encoded).map(Secret::from).collect()
}
