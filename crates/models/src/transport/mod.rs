//! HTTP/1.1 with pooled connections. Redirects are never followed, so credentials go only where they were sent.

mod connect;
mod exchange;
mod proxy;
mod url;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{collections::VecDeque, ops::ControlFlow, sync::Arc, time::Duration};

use bytes::Bytes;
use connect::Connector;
use exchange::{Connection, Interruption, Watchdog};
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Uri, body::Incoming, http::response::Parts};
use keelwork_core::{Secret, model::ModelErrorKind};
use parking_lot::Mutex;
pub(crate) use proxy::check_proxy;
use proxy::{Proxies, Proxy};
use tokio::time::Instant;
pub(crate) use url::{Url, escape};

use crate::{
    Environment, ModelsOptions,
    wire::{self, Fault},
};

/// The most idle connections kept to one server.
const MAX_IDLE: usize = 1024;
/// An idle connection older than this may have been forgotten by a router on the way, and is not used.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("keelwork/", env!("CARGO_PKG_VERSION")));

/// What all connections of a client share.
pub(crate) struct Transport {
    connector: Connector,
    proxies: Proxies,
    idle_timeout: Duration,
}

impl Transport {
    /// The options must have passed their checks.
    pub(crate) fn new(options: &ModelsOptions, environment: &Environment) -> Arc<Self> {
        Arc::new(Self {
            connector: Connector::new(Duration::from_secs_f64(options.connect_timeout_seconds), environment.clone()),
            proxies: Proxies::new(options.proxy.as_ref(), options.no_proxy.as_deref(), environment),
            idle_timeout: Duration::from_secs_f64(options.idle_timeout_seconds),
        })
    }

    pub(crate) fn secrets(&self) -> &[Secret] {
        self.proxies.secrets()
    }

    /// The way to the server of `url`. Nothing is opened yet.
    pub(crate) fn origin(self: &Arc<Self>, url: Url) -> Result<Origin, String> {
        let proxy = self.proxies.to(&url)?;
        let host = HeaderValue::from_str(url.authority()).map_err(|cause| cause.to_string())?;
        Ok(Origin {
            transport: self.clone(),
            url,
            host,
            proxy,
            idle: Mutex::default(),
            was_reached: AtomicBool::new(false),
        })
    }
}

/// One server, and the idle connections to it.
pub(crate) struct Origin {
    transport: Arc<Transport>,
    pub url: Url,
    host: HeaderValue,
    proxy: Option<Proxy>,
    idle: Mutex<VecDeque<(Instant, Box<Connection>)>>,
    was_reached: AtomicBool,
}

impl Origin {
    pub(crate) fn was_reached(&self) -> bool {
        self.was_reached.load(Ordering::Relaxed)
    }

    /// Posts `body` to `url`, which is on this server, or gets `url` if there is no body.
    pub(crate) async fn send(
        &self,
        url: &Url,
        headers: &HeaderMap,
        body: Option<&Bytes>,
    ) -> Result<Response<'_>, Fault> {
        let mut reused = self.checkout();
        loop {
            let is_reused = reused.is_some();
            let failed = |cause: Interruption| cause.into_fault(ModelErrorKind::Server);
            let mut connection = match reused.take() {
                Some(connection) => connection,
                // Boxed, because a TLS handshake would make every caller's future several times as large.
                None => {
                    let stream = Box::pin(self.transport.connector.open(&self.url, self.proxy.as_ref())).await;
                    let stream = stream.map_err(|fault| fault.accepted(false))?;
                    self.was_reached.store(true, Ordering::Relaxed);
                    Box::new(Box::pin(Connection::new(stream)).await.map_err(failed)?)
                }
            };
            let mut watchdog = Watchdog::new(self.transport.idle_timeout);
            match connection.send(self.request(url, headers, body), &mut watchdog).await {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    let request_id = wire::request_id(&head.headers).map(Into::into);
                    return Ok(Response { origin: self, request_id, head, body, connection, watchdog });
                }
                // The server closed it while it was idle, which is no fault of this request.
                Err(Interruption::Broken(_)) if is_reused => {}
                Err(cause) => return Err(failed(cause)),
            }
        }
    }

    fn request(&self, url: &Url, given: &HeaderMap, body: Option<&Bytes>) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body.cloned().unwrap_or_default()));
        *request.method_mut() = if body.is_some() { Method::POST } else { Method::GET };
        let mut headers = HeaderMap::with_capacity(given.len() + 4);
        headers.insert(header::HOST, self.host.clone());
        headers.insert(header::USER_AGENT, USER_AGENT);
        for (name, value) in given {
            headers.insert(name, value.clone());
        }
        *request.uri_mut() = match self.proxy.as_ref().filter(|_| !url.is_https()) {
            Some(proxy) => {
                headers.extend(proxy.authorization.clone().map(|value| (header::PROXY_AUTHORIZATION, value)));
                url.uri().clone()
            }
            None => url.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default(),
        };
        *request.headers_mut() = headers;
        request
    }

    fn checkout(&self) -> Option<Box<Connection>> {
        loop {
            let (since, mut connection) = self.idle.lock().pop_back()?;
            if since.elapsed() < MAX_IDLE_TIME && connection.is_ready() {
                return Some(connection);
            }
        }
    }

    fn checkin(&self, connection: Box<Connection>) {
        // After one plain request, tinyproxy only relays bytes, so a second would show its password to the server.
        if !self.url.is_https() && self.proxy.as_ref().is_some_and(|proxy| proxy.authorization.is_some()) {
            return;
        }
        let now = Instant::now();
        let mut idle = self.idle.lock();
        while idle.len() >= MAX_IDLE || idle.front().is_some_and(|(since, _)| now - *since >= MAX_IDLE_TIME) {
            idle.pop_front();
        }
        idle.push_back((now, connection));
    }
}

/// A response whose body is still to be read. Dropping it closes the connection.
pub(crate) struct Response<'a> {
    origin: &'a Origin,
    /// The provider's id of the request.
    pub request_id: Option<Arc<str>>,
    head: Parts,
    body: Incoming,
    connection: Box<Connection>,
    watchdog: Watchdog,
}

impl Response<'_> {
    /// Gives each piece of the body to `take`, until the body ends or `take` has all it wants.
    pub(crate) async fn read(mut self, take: impl FnMut(&[u8]) -> Result<ControlFlow<()>, Fault>) -> Result<(), Fault> {
        if self.connection.read(&mut self.body, &mut self.watchdog, take).await? {
            self.origin.checkin(self.connection);
        }
        Ok(())
    }

    /// The body of a successful response, which may have `limit` bytes.
    pub(crate) async fn bytes(self, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut body = Vec::new();
        let reading = self.read(|data| {
            body.extend_from_slice(data);
            if body.len() > limit {
                Err(Fault::too_large("the response", limit))
            } else {
                Ok(ControlFlow::Continue(()))
            }
        });
        reading.await.map(|()| body)
    }

    /// This response if its status is one of success, else the fault that it reports.
    pub(crate) async fn success(mut self, sent_images: bool) -> Result<Self, Fault> {
        const MAX_ERROR_BODY: usize = 64 << 10;
        // They share the connection's buffer, which is used again only once they are gone.
        let headers = std::mem::take(&mut self.head.headers);
        if self.head.status.is_success() {
            return Ok(self);
        }
        let (status, mut body) = (self.head.status, Vec::new());
        let reading = self.read(|data| {
            body.extend_from_slice(data);
            Ok(if body.len() < MAX_ERROR_BODY { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        // The status says enough if the body is cut.
        let _ = reading.await;
        Err(Fault::from_response(status.as_u16(), &headers, &String::from_utf8_lossy(&body), sent_images))
    }
}
