//! Requests to a model's server over the shared HTTP client, and what their failures mean.

mod batches;
mod response;
mod url;
mod watchdog;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use keelwork_core::{Secret, model::ModelErrorKind};
use keelwork_support::http::reqwest::{self, Method, Request, header::HeaderMap};
use keelwork_support::http::{Connector, Proxies, root_cause};
use keelwork_support::tls;
use parking_lot::Mutex;
pub(crate) use response::Response;
pub(crate) use url::{Url, escape};
use watchdog::Watchdog;

use crate::{Environment, ModelsOptions, wire::Fault};

/// An idle connection older than this may have been forgotten by a router on the way, and is not used.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
/// Requests share an HTTP/2 connection, so one that has died in silence must be found out.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// A client keeps one HTTP/2 connection, on which servers commonly allow this many requests at once and queue the rest.
const MAX_STREAMS: usize = 100;

/// The HTTP clients for one server. Each response under way holds its client, so the count of references is the load.
type Pool = Mutex<Vec<Arc<reqwest::Client>>>;

/// What all servers of a client share.
pub(crate) struct Transport {
    connector: Connector,
    /// The host's own, which takes the place of the connector.
    own_client: Option<reqwest::Client>,
    connect_timeout: Duration,
    idle_timeout: Duration,
    /// By scheme, host and port, so that tenants with different keys use the same connections.
    pools: Mutex<HashMap<String, Weak<Pool>>>,
}

impl Transport {
    /// The options must have passed their checks.
    pub(crate) fn new(
        options: &ModelsOptions,
        environment: &Environment,
        own_client: Option<reqwest::Client>,
    ) -> Arc<Self> {
        let mut proxies = Proxies::from_variables(|name| environment.get(name));
        if let Some(proxy) = &options.proxy {
            proxies = proxies.with_proxy(proxy);
        }
        if let Some(exceptions) = &options.no_proxy {
            proxies = proxies.with_no_proxy(exceptions);
        }
        let [file, folder] = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| environment.get(name).map(Into::into));
        Arc::new(Self {
            connector: Connector::new(proxies).with_roots(file, folder),
            own_client,
            connect_timeout: Duration::from_secs_f64(options.connect_timeout_seconds),
            idle_timeout: Duration::from_secs_f64(options.idle_timeout_seconds),
            pools: Mutex::default(),
        })
    }

    pub(crate) fn secrets(&self) -> &[Secret] {
        self.connector.proxies().secrets()
    }

    /// A client for the server of `url` that has no connection yet, unless it is the host's.
    pub(crate) async fn client_for(&self, url: &reqwest::Url) -> Result<reqwest::Client, String> {
        if let Some(client) = &self.own_client {
            return Ok(client.clone());
        }
        let builder = self.connector.client_for(url).await?;
        let builder = builder.connect_timeout(self.connect_timeout).pool_idle_timeout(MAX_IDLE_TIME);
        builder.http2_keep_alive_interval(PING_INTERVAL).build().map_err(|cause| root_cause(&cause))
    }

    /// The way to the server of `url`. Nothing is opened yet.
    pub(crate) fn origin(self: &Arc<Self>, url: Url) -> Result<Origin, String> {
        let has_proxy = self.own_client.is_none() && self.connector.proxies().for_url(url.parsed())?.is_some();
        let clients = self.pool(&url);
        Ok(Origin {
            transport: self.clone(),
            url,
            streams: true,
            has_proxy,
            clients,
            was_reached: AtomicBool::new(false),
        })
    }

    fn pool(&self, url: &Url) -> Arc<Pool> {
        let server = url.parsed().origin().ascii_serialization();
        let mut pools = self.pools.lock();
        if let Some(pool) = pools.get(&server).and_then(Weak::upgrade) {
            return pool;
        }
        pools.retain(|_, pool| pool.strong_count() > 0);
        let pool = Arc::default();
        pools.insert(server, Arc::downgrade(&pool));
        pool
    }
}

/// One server, and the connections to it.
pub(crate) struct Origin {
    transport: Arc<Transport>,
    pub url: Url,
    /// Whether it begins its response as soon as it takes a request.
    pub streams: bool,
    has_proxy: bool,
    clients: Arc<Pool>,
    was_reached: AtomicBool,
}

impl Origin {
    /// Whether it has never answered, and is on this machine or behind a proxy. Then the likely cause is a server that
    /// was not started, or a proxy's rules, and neither passes by itself.
    pub(crate) fn is_absent(&self) -> bool {
        !self.was_reached.load(Ordering::Relaxed) && (self.has_proxy || self.url.is_loopback())
    }

    /// Posts `body` to `url`, which is on this server, or gets `url` if there is no body.
    pub(crate) async fn send(
        &self,
        url: &Url,
        headers: &HeaderMap,
        body: Option<&Bytes>,
    ) -> Result<Response<'_>, Fault> {
        let request = || {
            let mut request =
                Request::new(if body.is_some() { Method::POST } else { Method::GET }, url.parsed().clone());
            *request.headers_mut() = headers.clone();
            *request.body_mut() = body.cloned().map(Into::into);
            request
        };
        let mut client = self.shared_client().await?;
        let mut may_be_stale = self.was_reached.load(Ordering::Relaxed);
        loop {
            let mut watchdog = Watchdog::new(self.transport.idle_timeout);
            match watchdog
                .guard(client.execute(request()))
                .await
                .map_err(|silence| silence.fault(ModelErrorKind::Server))?
            {
                Ok(response) => {
                    self.was_reached.store(true, Ordering::Relaxed);
                    return Ok(Response::new(&self.url, response, client, watchdog));
                }
                // The server may have closed the connection while it was idle, which is no fault of this request.
                Err(cause) if may_be_stale && !cause.is_connect() && !cause.is_timeout() => {
                    may_be_stale = false;
                    client = Box::pin(self.new_client()).await?;
                }
                Err(cause) => return Err(self.fault(cause.without_url())),
            }
        }
    }

    async fn shared_client(&self) -> Result<Arc<reqwest::Client>, Fault> {
        // Plain HTTP takes a connection for each request, so one client serves any number.
        let has_room = |client: &&Arc<_>| !self.url.is_https() || Arc::strong_count(client) <= MAX_STREAMS;
        let vacant = |clients: &[Arc<reqwest::Client>]| clients.iter().find(has_room).cloned();
        if let Some(client) = vacant(&self.clients.lock()) {
            return Ok(client);
        }
        let made = Box::pin(self.new_client()).await?;
        let mut clients = self.clients.lock();
        // Another request may have added one meanwhile.
        Ok(vacant(&clients).unwrap_or_else(|| {
            clients.push(made.clone());
            made
        }))
    }

    async fn new_client(&self) -> Result<Arc<reqwest::Client>, Fault> {
        self.transport.client_for(self.url.parsed()).await.map(Arc::new).map_err(|cause| {
            let fault =
                Fault::new(ModelErrorKind::Server, format!("no connection to {}: {cause}", self.url.authority()));
            fault.retryable(false).accepted(false).remedy("nothing was sent")
        })
    }

    /// What it means that a request got no response.
    fn fault(&self, cause: reqwest::Error) -> Fault {
        if cause.is_connect() {
            return self.unreachable(&cause).accepted(false).source(cause);
        }
        let fault = Fault::new(ModelErrorKind::Server, format!("the connection failed: {}", root_cause(&cause)));
        if self.streams && !cause.is_timeout() { fault.accepted(false).source(cause) } else { fault.source(cause) }
    }

    fn unreachable(&self, cause: &reqwest::Error) -> Fault {
        let place = self.url.authority();
        let reason = root_cause(cause);
        let server = |text| Fault::new(ModelErrorKind::Server, text);
        if cause.is_timeout() {
            server(format!("no connection to {place} within {:?}", self.transport.connect_timeout))
                .remedy("check the network, or raise `connect_timeout_seconds`")
        } else if tls::is_cause_of(cause) {
            server(format!("no TLS connection to {place}: {reason}"))
                .retryable(false)
                .remedy("check that the server supports https; to trust a private CA, set SSL_CERT_FILE")
        } else if self.has_proxy {
            // The client tells of a proxy's 407 only in words.
            let kind =
                if reason.contains("authorization required") { ModelErrorKind::Auth } else { ModelErrorKind::Server };
            Fault::new(kind, format!("cannot connect to {place} through the proxy: {reason}"))
                .remedy("check the proxy's URL, credentials and rules")
        } else {
            server(format!("cannot connect to the server at {place}: {reason}"))
                .remedy("check the URL, and that the server is running")
        }
    }
}
