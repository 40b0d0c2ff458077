//! Carries an exporter's requests to the collector, on that exporter's own thread.

use std::sync::{Arc, OnceLock};
use std::{error::Error, fmt};

use keelwork_core::async_trait;
use keelwork_support::http::reqwest::{Client, StatusCode, header};
use keelwork_support::http::{Connector, is_loopback, root_cause};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};

use crate::destination::Destination;

pub(crate) struct Transport {
    pub(crate) destination: Destination,
    /// Made at the first export, since reading certificates blocks.
    connection: OnceLock<Result<Connection, String>>,
    /// Why the last request failed, if it did. The exporter keeps that to itself.
    failure: Mutex<Option<String>>,
    /// Why something was given up, if it was since the last flush.
    loss: Mutex<Option<String>>,
}

/// A runtime of its own, so that exports neither need the host's nor wait for it.
struct Connection {
    runtime: Runtime,
    client: Client,
}

impl Transport {
    pub(crate) fn new(destination: Destination) -> Arc<Self> {
        Arc::new(Self { destination, connection: OnceLock::new(), failure: Mutex::default(), loss: Mutex::default() })
    }

    /// Why an export has not succeeded.
    pub(crate) fn failure(&self) -> String {
        let slow = || "the collector did not answer in time; check it, or raise `flush_timeout_ms`".to_owned();
        self.failure.lock().clone().unwrap_or_else(slow)
    }

    pub(crate) fn note_loss(&self) {
        let unsent = || "a batch could not be encoded; lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE".to_owned();
        let cause = self.failure.lock().clone().unwrap_or_else(unsent);
        *self.loss.lock() = Some(cause);
    }

    pub(crate) fn take_loss(&self) -> Option<String> {
        self.loss.lock().take()
    }

    pub(crate) fn failure_message(&self, cause: &str) -> String {
        format!("{} could not be sent to {}: {cause}", self.destination.signal.name(), self.destination.origin())
    }

    pub(crate) fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let connection =
            self.connection.get_or_init(|| Connection::new(&self.destination).map_err(|cause| cause.to_string()));
        let Connection { runtime, client } = connection.as_ref().map_err(String::clone)?;
        let (head, body) = request.into_parts();
        let post = client.post(self.destination.url.clone()).headers(head.headers);
        let post = post.headers(self.destination.headers.clone()).body(body);
        let answer = runtime.block_on(async { post.send().await }).map_err(|cause| {
            format!(
                "the collector did not answer ({}); check its address and certificate, and that it is running",
                root_cause(&cause.without_url())
            )
        })?;
        // The body only tells of a partial success, about which nothing can be done.
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = answer.status();
        if let Some(wait) = answer.headers().get(header::RETRY_AFTER) {
            response.headers_mut().insert(header::RETRY_AFTER, wait.clone());
        }
        Ok(response)
    }

    fn refusal(&self, status: StatusCode) -> Option<String> {
        let signal = self.destination.signal.name();
        let remedy = match status.as_u16() {
            200..=299 => return None,
            401 | 403 => "check the headers".to_owned(),
            404 | 405 => format!(
                "check the endpoint; if it does not accept {signal}, set `{signal} = false` or OTEL_{}_EXPORTER=none",
                signal.to_uppercase()
            ),
            _ => "see the collector's log".to_owned(),
        };
        Some(format!("the collector answered {status}; {remedy}"))
    }
}

#[async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let result = self.send(request);
        let failure = result.as_ref().map_or_else(|cause| Some(cause.clone()), |answer| self.refusal(answer.status()));
        let earlier = std::mem::replace(&mut *self.failure.lock(), failure.clone());
        if let (None, Some(cause)) = (earlier, failure) {
            tracing::warn!("{}", self.failure_message(&cause));
        }
        Ok(result?)
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        // A plain drop waits for a name lookup, and panics on another runtime's thread.
        if let Some(Ok(connection)) = self.connection.take() {
            connection.runtime.shutdown_background();
        }
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transport").field(&self.destination.origin()).finish()
    }
}

impl Connection {
    fn new(Destination { url, timeout, tls, .. }: &Destination) -> Result<Self, Box<dyn Error>> {
        let mut connector = Connector::from_env();
        // A proxy may speak TLS where the collector does not.
        if (url.scheme() == "https" || !is_loopback(url))
            && let Some(config) = tls.config()?
        {
            connector = connector.with_tls(config);
        }
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(connector.client_for(url))?.timeout(*timeout).build()?;
        Ok(Self { runtime, client })
    }
}
