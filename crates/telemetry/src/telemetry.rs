//! The exporter, as a host holds it.

use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::Result;
use opentelemetry::{InstrumentationScope, metrics::MeterProvider, trace::TracerProvider};
use tokio::time::Instant;
use tracing::{Level, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

use crate::destination::{Destination, Signal, variable};
use crate::metrics::{self, MetricsLayer};
use crate::traces::{self, LinkingTracer};
use crate::{TelemetryOptions, instruments::Instruments, pipeline::Pipeline, resource::resource, transport::Transport};

/// Sends traces and metrics to a collector, from threads of its own. Clones are cheap and are the same exporter.
///
/// Nothing waits for the collector but [`flush`](Self::flush). Once the last clone and the last layer are dropped, what
/// is left is sent in the background.
///
/// # Variables
///
/// | Variable | Meaning |
/// | --- | --- |
/// | `OTEL_EXPORTER_OTLP_ENDPOINT` | The base URL, to which `/v1/traces` and `/v1/metrics` are added. A `/v1/traces` at its end is first removed |
/// | `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT`, `…_METRICS_ENDPOINT` | The whole URL for one signal |
/// | `OTEL_TRACES_EXPORTER`, `OTEL_METRICS_EXPORTER` | `none` turns that signal off. `OTEL_SDK_DISABLED=true` turns off both |
/// | `OTEL_SERVICE_NAME` | Default: the `service.name` of `OTEL_RESOURCE_ATTRIBUTES`, else `keelwork` |
/// | `OTEL_RESOURCE_ATTRIBUTES` | `name=value,name=value`, percent-encoded |
/// | `OTEL_EXPORTER_OTLP_HEADERS` | `name=value,name=value`, percent-encoded. These are sent beside the options' headers |
/// | `OTEL_EXPORTER_OTLP_TIMEOUT` | Milliseconds for one export. Default, also for 0: 10,000 |
/// | `OTEL_EXPORTER_OTLP_CERTIFICATE` | A PEM file of authorities to trust in place of the system's |
/// | `OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE`, `…_CLIENT_KEY` | PEM files for mutual TLS, read at the first export |
/// | `OTEL_EXPORTER_OTLP_COMPRESSION` | `gzip` |
///
/// Each `OTEL_EXPORTER_OTLP_` variable has a form for one signal, such as `…_TRACES_HEADERS`, which takes its place.
/// OpenTelemetry's SDK also reads `OTEL_TRACES_SAMPLER`, `OTEL_BSP_*`,
/// `OTEL_METRIC_EXPORT_INTERVAL` and `OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE`.
///
/// # Exports
///
/// Spans are exported every 5 s and metrics every 60 s, always as protobuf. Up to 2,048 spans wait, and more are
/// dropped. A failed export is retried briefly, then dropped with a warning in the log; if it held spans, the next
/// `flush` fails too. Redirects are not followed. The usual proxy variables apply, except to a collector on loopback.
///
/// The command waits up to 2 s for the collector as it exits, warns, and keeps its exit status. From its result to its
/// exit, `keelwork run --json` took 2.0 s with a collector that hangs, and 0.9 to 1.0 s with one that refuses
/// connections (three runs each, a debug build on two cores).
///
/// Counters are cumulative and start anew with each process, so for many short runs set
/// `OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE` to `delta`, or give each replica a `service.instance.id`.
///
/// - The layer exports your own spans of `INFO` and above too, and no log events.
/// - If you already export spans with `tracing-opentelemetry`, Keelwork's are among them. Set `traces` to false, and
///   add this layer for the metrics alone. A turn's `traceparent` is then only an attribute, and a task is linked to
///   its call.
/// - A turn uses its caller's subscriber. Workers and tasks use the global one.
#[derive(Clone)]
pub struct Telemetry {
    tracer: Option<LinkingTracer>,
    instruments: Option<Arc<Instruments>>,
    flush_timeout: Duration,
}

impl Telemetry {
    /// An exporter that the standard `OTEL_*` variables configure. With no endpoint it does nothing.
    ///
    /// # Errors
    ///
    /// As for [`with_options`](Self::with_options).
    pub fn from_env() -> Result<Self> {
        Self::with_options(TelemetryOptions::default())
    }

    /// An exporter with these options, and the variables for the rest. It contacts nobody yet.
    ///
    /// # Errors
    ///
    /// `config.invalid` for a faulty option or variable.
    pub fn with_options(options: TelemetryOptions) -> Result<Self> {
        let transport = |signal| Destination::of(signal, &options, variable).map(|found| found.map(Transport::new));
        let for_traces = transport(Signal::Traces)?;
        let for_metrics = transport(Signal::Metrics)?;
        let scope = || InstrumentationScope::builder("keelwork").with_version(env!("CARGO_PKG_VERSION")).build();
        let flush_timeout = Duration::from_millis(options.flush_timeout_ms.into());
        let mut telemetry = Self { tracer: None, instruments: None, flush_timeout };
        if let Some(transport) = for_traces {
            let provider = traces::provider(&transport, resource(&options))?;
            let tracer = provider.tracer_with_scope(scope());
            telemetry.tracer = Some(LinkingTracer::new(tracer, Pipeline::start(provider, transport)?));
        }
        if let Some(transport) = for_metrics {
            let provider = metrics::provider(&transport, resource(&options))?;
            let meter = provider.meter_with_scope(scope());
            telemetry.instruments = Some(Arc::new(Instruments::new(&meter, Pipeline::start(provider, transport)?)));
        }
        Ok(telemetry)
    }

    /// Whether it has anywhere to send to.
    pub fn is_exporting(&self) -> bool {
        self.pipelines().next().is_some()
    }

    /// The layer to add, once, to the host's subscriber. It exports every span of level `INFO` or above, the host's
    /// too, and no event. It hides nothing from other layers.
    pub fn layer<S>(&self) -> impl Layer<S> + Send + Sync + use<S>
    where
        S: Subscriber + Send + Sync + for<'span> LookupSpan<'span>,
    {
        let traces = self.tracer.clone().map(|tracer| {
            let layer = tracing_opentelemetry::layer().with_tracer(tracer).with_tracked_inactivity(false);
            let spans = filter_fn(|span| span.is_span() && *span.level() <= Level::INFO);
            let layer = layer.with_location(false).with_threads(false).with_target(false);
            layer.with_filter(spans.with_max_level_hint(LevelFilter::INFO))
        });
        let metrics = self.instruments.clone().map(|instruments| {
            MetricsLayer(instruments)
                .with_filter(filter_fn(metrics::is_measured).with_max_level_hint(LevelFilter::INFO))
        });
        // An empty list would claim an interest in nothing on behalf of the whole subscriber, and `None` does not.
        let layers: Vec<_> = traces.map(Layer::boxed).into_iter().chain(metrics.map(Layer::boxed)).collect();
        (!layers.is_empty()).then_some(layers)
    }

    /// Sends the spans that have closed and the metrics so far. Call it before a process exits or is frozen.
    ///
    /// It waits for no longer than `flush_timeout_ms`, and needs a Tokio runtime with the time driver.
    ///
    /// # Errors
    ///
    /// `telemetry.unavailable` if the collector has not taken everything by then, or if an export of spans has failed
    /// since the last flush.
    pub async fn flush(&self) -> Result<()> {
        let deadline = Instant::now() + self.flush_timeout;
        let started: Vec<_> = self.pipelines().map(|pipeline| pipeline.flush(deadline)).collect();
        let mut result = Ok(());
        for flush in started {
            result = result.and(flush.await);
        }
        result
    }

    fn pipelines(&self) -> impl Iterator<Item = &Pipeline> {
        let traces = self.tracer.as_ref().map(LinkingTracer::pipeline);
        traces.into_iter().chain(self.instruments.as_ref().map(|instruments| &instruments.pipeline))
    }
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Telemetry").field(&self.pipelines().collect::<Vec<_>>()).finish()
    }
}
