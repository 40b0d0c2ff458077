//! The HTTP client for discovery and tokens. A server names those addresses, so it must not be able to aim them at the
//! host's own network.

use std::{net::SocketAddr, time::Duration};

use keelwork_support::http::reqwest::dns::{Addrs, Name, Resolve, Resolving};
use keelwork_support::http::{Connector, Url, reqwest, root_cause};
use rmcp::transport::auth::{
    OAuthAddressPolicy, OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest,
};

use super::is_private_channel;

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

type Response = http::Response<Vec<u8>>;

pub(super) struct OAuthClient {
    connector: Connector,
    server: Url,
    policy: OAuthAddressPolicy,
}

impl OAuthClient {
    pub(super) fn new(server: &Url) -> Self {
        Self { connector: Connector::from_env(), server: server.clone(), policy: OAuthAddressPolicy::new(server) }
    }

    async fn client_for(&self, url: &Url) -> Result<reqwest::Client, OAuthHttpClientError> {
        let is_the_servers = url.origin() == self.server.origin();
        if !is_private_channel(url) || !(is_the_servers || self.policy.allows_url(url)) {
            return Err(format!("{} is not a public https address", url.origin().ascii_serialization()).into());
        }
        let builder = self.connector.client_for(url).await?;
        // A proxy looks the name up itself, and its own address may be private.
        let is_checked = !is_the_servers && self.connector.proxies().for_url(url)?.is_none();
        Ok(if is_checked { builder.dns_resolver(AllowedAddresses(self.policy)) } else { builder }.build()?)
    }

    pub(super) async fn post_form(&self, url: Url, form: String) -> Result<Response, OAuthHttpClientError> {
        let request = http::Request::post(url.as_str()).header("content-type", "application/x-www-form-urlencoded");
        self.send(request.body(form.into_bytes())?, Some(TIMEOUT)).await
    }

    async fn send(
        &self,
        request: http::Request<Vec<u8>>,
        timeout: Option<Duration>,
    ) -> Result<Response, OAuthHttpClientError> {
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() = timeout;
        let client = self.client_for(request.url()).await?;
        let mut response = client.execute(request).await.map_err(|cause| root_cause(&cause.without_url()))?;
        let mut whole = Response::new(Vec::new());
        *whole.status_mut() = response.status();
        *whole.headers_mut() = response.headers().clone();
        while let Some(piece) = response.chunk().await? {
            whole.body_mut().extend_from_slice(&piece);
            if whole.body().len() > MAX_RESPONSE_BYTES {
                return Err("the answer is larger than 1 MiB".into());
            }
        }
        Ok(whole)
    }
}

impl OAuthHttpClient for OAuthClient {
    fn execute(&self, asked: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(self.send(asked.request, asked.timeout))
    }
}

struct AllowedAddresses(OAuthAddressPolicy);

impl Resolve for AllowedAddresses {
    fn resolve(&self, name: Name) -> Resolving {
        let policy = self.0;
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> = found.filter(|address| policy.allows_resolved_ip(address.ip())).collect();
            if allowed.is_empty() {
                return Err(format!("{} has no public address", name.as_str()).into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}
