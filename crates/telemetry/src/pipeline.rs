//! One signal's way out of the process. OpenTelemetry's providers block while they flush and when they are dropped, so
//! a thread does both for them.

use std::sync::{Arc, mpsc};

use keelwork_core::{Error, Result};
use opentelemetry_otlp::{ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::destination::invalid;
use crate::transport::Transport;

/// A provider of traces or of metrics.
pub(crate) trait Provider: Send + 'static {
    /// Exports what waits, and says whether it got to the end. It may give up once it is no longer awaited.
    fn flush(&self, is_awaited: &dyn Fn() -> bool) -> bool;

    /// Exports what is left, and turns every clone off.
    fn stop(&self) -> OTelSdkResult;
}

/// Points an exporter's builder at `transport`.
pub(crate) fn send_through<B: WithExportConfig + WithHttpConfig>(builder: B, transport: &Arc<Transport>) -> B {
    let builder = builder.with_protocol(Protocol::HttpBinary).with_timeout(transport.destination.timeout);
    builder.with_endpoint(transport.destination.origin()).with_shared_http_client(transport.clone())
}

pub(crate) fn invalid_variables(cause: ExporterBuildError) -> Error {
    invalid(format!("{cause}; correct the `OTEL_*` variables"))
}

/// How a flush ended. The error is the cause.
type Sent = Result<(), String>;

#[derive(Debug)]
pub(crate) struct Pipeline {
    transport: Arc<Transport>,
    flushes: mpsc::Sender<oneshot::Sender<Sent>>,
}

impl Pipeline {
    /// The thread stops `provider` once this is dropped.
    pub(crate) fn start(provider: impl Provider, transport: Arc<Transport>) -> Result<Self> {
        let (flushes, requests) = mpsc::channel::<oneshot::Sender<Sent>>();
        let observed = transport.clone();
        let serve = move || {
            while let Ok(first) = requests.recv() {
                // One export answers all who wait, so a hanging collector builds up no backlog.
                let waiting: Vec<_> = requests.try_iter().chain([first]).collect();
                let is_done = provider.flush(&|| waiting.iter().any(|waiter| !waiter.is_closed()));
                let sent = observed.take_loss().or_else(|| (!is_done).then(|| observed.failure())).map_or(Ok(()), Err);
                waiting.into_iter().for_each(|waiter| _ = waiter.send(sent.clone()));
            }
            let _ = provider.stop();
        };
        std::thread::Builder::new().name("keelwork-flush".into()).spawn(serve).map_err(|cause| {
            Error::new("telemetry.unavailable", format!("no thread could be started for telemetry: {cause}"))
        })?;
        Ok(Self { transport, flushes })
    }

    /// Starts a flush at once. The future waits for it, until `deadline`.
    pub(crate) fn flush(&self, deadline: Instant) -> impl Future<Output = Result<()>> {
        let (waiter, answer) = oneshot::channel();
        let _ = self.flushes.send(waiter);
        async move {
            let answer = timeout_at(deadline, answer).await.ok().and_then(Result::ok);
            answer.unwrap_or_else(|| Err(self.transport.failure())).map_err(|cause| {
                Error::new("telemetry.unavailable", self.transport.failure_message(&cause)).with_retryable(true)
            })
        }
    }
}
