//! Exports what Keelwork agents do as OpenTelemetry traces and metrics, over OTLP/HTTP.
//!
//! Agents describe their work with `tracing` whether or not this crate is there. [`Telemetry`] gives a layer for the
//! host's subscriber, and installs nothing itself. [`CapturePlugin`] is the opt-in that lets content into spans.
//!
//! ```
//! use keelwork_telemetry::Telemetry;
//! use tracing_subscriber::prelude::*;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! // It exports if `OTEL_EXPORTER_OTLP_ENDPOINT` is set, and does nothing if not.
//! let telemetry = Telemetry::from_env()?;
//! tracing_subscriber::registry().with(telemetry.layer()).init();
//!
//! // Run agents. Then, before the process exits:
//! if let Err(error) = telemetry.flush().await {
//!     eprintln!("{error}");
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The layer is one of `tracing-subscriber` 0.3, so the host must use that version. No OpenTelemetry type is public.

mod capture;
mod content;
mod courier;
mod destination;
mod fields;
mod images;
mod instruments;
mod metrics;
mod options;
mod pipeline;
mod telemetry;
mod tls;
mod traces;

pub use capture::{CaptureOptions, CapturePlugin, Redactor};
pub use options::TelemetryOptions;
pub use telemetry::Telemetry;
pub use traces::traceparent;
