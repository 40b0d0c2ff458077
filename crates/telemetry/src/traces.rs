//! What a `tracing` span cannot say for itself: a parent that is elsewhere, a late name, and a list.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keelwork_core::Result;
use keelwork_support::trace::name;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanBuilder, TraceContextExt, Tracer};
use opentelemetry::{Array, Context, KeyValue, Value};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span, SpanData, SpanExporter};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator};

use crate::pipeline::{self, Pipeline, Provider};
use crate::transport::Transport;

const TRACEPARENT: &str = "traceparent";

pub(crate) fn provider(transport: &Arc<Transport>, resource: Resource) -> Result<SdkTracerProvider> {
    let exporter = pipeline::send_through(opentelemetry_otlp::SpanExporter::builder().with_http(), transport);
    let exporter = FinishingExporter(exporter.build().map_err(pipeline::invalid_variables)?, transport.clone());
    Ok(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build())
}

impl Provider for SdkTracerProvider {
    /// The SDK waits for 5 s and cannot be told otherwise, so it is asked again. The transport knows what was lost.
    fn flush(&self, is_awaited: &dyn Fn() -> bool) -> bool {
        while self.force_flush().is_err() {
            if !is_awaited() {
                return false;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        true
    }

    fn stop(&self) -> OTelSdkResult {
        self.shutdown()
    }
}

/// The W3C `traceparent` header of the current span, for a request whose server should join the trace. It is `None`
/// outside a span, and unless traces are exported.
pub fn traceparent() -> Option<String> {
    let span = Context::current().span().span_context().clone();
    span.is_valid().then(|| format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), u8::from(span.is_sampled())))
}

/// A host's spans may have the names of Keelwork's, and are told from them by their attributes.
fn has(attributes: &[KeyValue], key: &str) -> bool {
    attributes.iter().any(|attribute| attribute.key.as_str() == key)
}

/// Starts a turn under the parent that its `traceparent` field names, and a task under the span that it follows from.
#[derive(Clone)]
pub(crate) struct LinkingTracer {
    tracer: SdkTracer,
    pipeline: Arc<Pipeline>,
}

impl LinkingTracer {
    pub(crate) fn new(tracer: SdkTracer, pipeline: Pipeline) -> Self {
        Self { tracer, pipeline: Arc::new(pipeline) }
    }

    pub(crate) fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }
}

impl Tracer for LinkingTracer {
    type Span = Span;

    fn build_with_context(&self, mut builder: SpanBuilder, parent: &Context) -> Span {
        let [is_turn, is_task] = ["gen_ai.conversation.id", name::TASK_KIND]
            .map(|key| builder.attributes.as_ref().is_some_and(|attributes| has(attributes, key)));
        let header = builder.attributes.as_mut().filter(|_| is_turn).and_then(|attributes| {
            let place = attributes.iter().position(|attribute| attribute.key.as_str() == TRACEPARENT)?;
            Some(attributes.remove(place).value.to_string())
        });
        let remote = header.filter(|header| is_whole(header)).map(|header| {
            let carrier = HashMap::from([(TRACEPARENT.to_owned(), header)]);
            TraceContextPropagator::new().extract_with_context(parent, &carrier)
        });
        // As a child in `tracing`, a task would keep the turn that began it open, and so unexported, until it ends.
        let origin = builder.links.as_mut().filter(|_| is_task && !parent.has_active_span()).and_then(Vec::pop);
        let adopted = remote.or(origin.map(|link| parent.with_remote_span_context(link.span_context)));
        self.tracer.build_with_context(builder, adopted.as_ref().unwrap_or(parent))
    }
}

/// The propagator checks all but the lengths, and would pad an id that was cut short.
fn is_whole(header: &str) -> bool {
    header.split('-').map(str::len).take(4).eq([2, 32, 16, 2])
}

/// Gives each `chat` span its last touches on the way out, and tells the transport of a batch that is given up.
#[derive(Debug)]
struct FinishingExporter(opentelemetry_otlp::SpanExporter, Arc<Transport>);

fn finish(span: &mut SpanData) {
    for attribute in &mut span.attributes {
        match (attribute.key.as_str(), &attribute.value) {
            ("gen_ai.response.finish_reasons", Value::String(reason)) => {
                attribute.value = Value::Array(Array::String(vec![reason.clone()]));
            }
            // A model with no profile says its name only as it answers.
            ("gen_ai.request.model", Value::String(model)) if span.name == "chat" => {
                span.name = format!("chat {model}").into();
            }
            _ => {}
        }
    }
}

impl SpanExporter for FinishingExporter {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        batch.iter_mut().filter(|span| has(&span.attributes, name::ATTEMPT)).for_each(finish);
        self.0.export(batch).await.inspect_err(|_| self.1.note_loss())
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
