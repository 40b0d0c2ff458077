//! One fetch: each hop resolved, checked and requested, and the body read up to its limit.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use keelwork_support::http::reqwest::{self, Response, StatusCode, dns, header};
use keelwork_support::http::{Connector, root_cause};
use url::Url;

use crate::guard::{self, AllowedHost};
use crate::{Resolver, WebOptions};

const ACCEPT: &str = "text/html, text/markdown, text/plain;q=0.9, */*;q=0.5";

pub(crate) struct Fetcher {
    pub(crate) options: WebOptions,
    allowed: Vec<AllowedHost>,
    resolver: Arc<dyn Resolver>,
    /// It uses no proxy, which would resolve the name again.
    connector: Connector,
}

/// The last response of a fetch.
pub(crate) struct Download {
    pub(crate) url: Url,
    pub(crate) status: StatusCode,
    pub(crate) content_type: String,
    pub(crate) content_encoding: String,
    pub(crate) body: Vec<u8>,
    /// Whether the body went on past the limit.
    pub(crate) is_cut: bool,
}

/// Answers any name with the addresses that were checked, so that the client cannot make a look-up of its own.
struct CheckedAddresses(Vec<IpAddr>);

impl dns::Resolve for CheckedAddresses {
    fn resolve(&self, _: dns::Name) -> dns::Resolving {
        let addresses = self.0.clone().into_iter().map(|address| SocketAddr::new(address, 0));
        Box::pin(std::future::ready(Ok(Box::new(addresses) as dns::Addrs)))
    }
}

impl Fetcher {
    pub(crate) fn new(options: WebOptions, resolver: Arc<dyn Resolver>) -> Self {
        let allowed = options.allow_hosts.iter().filter_map(|entry| AllowedHost::parse(entry)).collect();
        Self { options, allowed, resolver, connector: Connector::direct() }
    }

    pub(crate) async fn download(&self, url: &str) -> Result<Download, String> {
        let mut url = guard::parse(url, None)?;
        let mut response = self.request(&url).await?;
        let mut redirects = 0;
        while let Some(location) = location(&response) {
            if redirects == self.options.max_redirects {
                return Err(format!("the page redirects more than {redirects} times"));
            }
            redirects += 1;
            let redirected = |cause| format!("the page redirects, but {cause}");
            url = guard::parse(&location, Some(&url)).map_err(redirected)?;
            response = self.request(&url).await.map_err(redirected)?;
        }
        let [content_type, content_encoding] = [header::CONTENT_TYPE, header::CONTENT_ENCODING]
            .map(|name| text_of(&response, name).unwrap_or_default().chars().take(200).collect::<String>())
            .map(|text| text.to_ascii_lowercase());
        let mut body = Vec::new();
        let limit = self.options.max_bytes;
        while body.len() <= limit {
            match response.chunk().await.map_err(|cause| format!("the page broke off: {}", root_cause(&cause)))? {
                Some(chunk) => body.extend_from_slice(&chunk),
                None => break,
            }
        }
        let is_cut = body.len() > limit;
        body.truncate(limit);
        Ok(Download { url, status: response.status(), content_type, content_encoding, body, is_cut })
    }

    async fn request(&self, url: &Url) -> Result<Response, String> {
        let host = url.host_str().unwrap_or_default();
        let addresses = match guard::literal(url) {
            Some(address) => vec![address],
            None => self.resolver.resolve(host).await.map_err(|cause| format!("{host} was not found: {cause}"))?,
        };
        guard::admit(url, &addresses, &self.allowed)?;

        // A client for each hop, so that no pooled connection outlives its check.
        let builder = self.connector.client_for(url).await.map_err(|cause| format!("TLS cannot be set up: {cause}"))?;
        let client = builder.dns_resolver(CheckedAddresses(addresses)).build();
        let failed = |cause: reqwest::Error| format!("{host} did not answer: {}", root_cause(&cause));
        let request = client.map_err(failed)?.get(url.clone()).header(header::ACCEPT, ACCEPT);
        request.header(header::ACCEPT_ENCODING, "gzip, deflate").send().await.map_err(failed)
    }
}

fn text_of(response: &Response, name: header::HeaderName) -> Option<String> {
    response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

fn location(response: &Response) -> Option<String> {
    text_of(response, header::LOCATION).filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308))
}
