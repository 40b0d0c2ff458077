//! One signal's way out of the process. OpenTelemetry's providers block while they flush and when they are dropped, so
//! a thread does both for them.

use std::sync::{Arc, mpsc};

use keelwork_core::{Error, Result};
use opentelemetry_otlp::{ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use tokio::sync::oneshot;

use crate::courier::Courier;
use crate::destination::invalid;

/// A provider of traces or of metrics.
pub(crate) trait Provider: Send + 'static {
    fn flush(&self) -> OTelSdkResult;

    /// Exports what is left, and turns every clone off.
    fn stop(&self) -> OTelSdkResult;
}

/// Points an exporter's builder at `courier`.
pub(crate) fn direct<B: WithExportConfig + WithHttpConfig>(builder: B, courier: &Arc<Courier>) -> B {
    let builder = builder.with_protocol(Protocol::HttpBinary).with_timeout(courier.destination.timeout);
    builder.with_endpoint(courier.destination.origin()).with_shared_http_client(courier.clone())
}

pub(crate) fn unbuildable(cause: ExporterBuildError) -> Error {
    invalid(format!("{cause}; correct the `OTEL_*` variables"))
}

#[derive(Debug)]
pub(crate) struct Pipeline {
    courier: Arc<Courier>,
    flushes: mpsc::Sender<oneshot::Sender<bool>>,
}

impl Pipeline {
    /// The thread stops `provider` once this is dropped.
    pub(crate) fn start(provider: impl Provider, courier: Arc<Courier>) -> Result<Self> {
        let (flushes, requests) = mpsc::channel::<oneshot::Sender<bool>>();
        let serve = move || {
            while let Ok(first) = requests.recv() {
                // One export answers all who wait, so a hanging collector builds up no backlog.
                let waiting: Vec<_> = requests.try_iter().chain([first]).collect();
                let is_sent = provider.flush().is_ok();
                waiting.into_iter().for_each(|waiter| _ = waiter.send(is_sent));
            }
            let _ = provider.stop();
        };
        std::thread::Builder::new().name("keelwork-flush".into()).spawn(serve).map_err(|cause| {
            Error::new("telemetry.unavailable", format!("no thread could be started for telemetry: {cause}"))
        })?;
        Ok(Self { courier, flushes })
    }

    /// Starts a flush. The receiver learns whether it succeeded.
    pub(crate) fn flush(&self) -> oneshot::Receiver<bool> {
        let (waiter, answer) = oneshot::channel();
        let _ = self.flushes.send(waiter);
        answer
    }

    /// The error for a flush that failed, or that was given up.
    pub(crate) fn failure(&self) -> Error {
        let (signal, origin) = (self.courier.destination.signal.name(), self.courier.destination.origin());
        let slow = || "it did not answer in time; check it, or raise `flush_timeout_ms`".to_owned();
        let cause = self.courier.failure().unwrap_or_else(slow);
        let message = format!("{signal} could not be sent to {origin}: {cause}");
        Error::new("telemetry.unavailable", message).with_retryable(true)
    }
}
