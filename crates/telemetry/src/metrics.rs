//! The layer that turns Keelwork's spans and journal events into measurements. It sees every one, whatever share of
//! traces is sampled.

use std::{sync::Arc, time::Instant};

use keelwork_core::Result;
use keelwork_support::trace::name;
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::{Resource, error::OTelSdkResult, metrics::SdkMeterProvider};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

use crate::instruments::Instruments;
use crate::pipeline::{self, Provider};
use crate::{fields::Fields, transport::Transport};

pub(crate) fn provider(transport: &Arc<Transport>, resource: Resource) -> Result<SdkMeterProvider> {
    let exporter = pipeline::send_through(MetricExporter::builder().with_http(), transport).build();
    let exporter = exporter.map_err(pipeline::invalid_variables)?;
    Ok(SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter).build())
}

impl Provider for SdkMeterProvider {
    fn flush(&self, _: &dyn Fn() -> bool) -> bool {
        self.force_flush().is_ok()
    }

    fn stop(&self) -> OTelSdkResult {
        self.shutdown()
    }
}

pub(crate) fn is_measured(site: &Metadata<'_>) -> bool {
    if site.is_event() {
        return matches!(site.target(), name::JOURNAL | name::BUDGET);
    }
    site.target().starts_with("keelwork_")
        && matches!(
            site.name(),
            "invoke_agent" | name::STEP | name::MEMORY | name::CONDENSE | "chat" | "execute_tool" | name::TASK
        )
}

pub(crate) struct MetricsLayer(pub(crate) Arc<Instruments>);

/// What is kept with an open span.
struct OpenSpan {
    fields: Fields,
    opened: Instant,
    /// A span stays open for as long as any child does, but its own work ends when it is last left.
    left: Option<Instant>,
}

impl MetricsLayer {
    fn update<S>(id: &Id, context: &Context<'_, S>, change: impl FnOnce(&mut OpenSpan))
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        if let Some(span) = context.span(id)
            && let Some(open) = span.extensions_mut().get_mut()
        {
            change(open);
        }
    }
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for MetricsLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        match span.name() {
            name::STEP => fields.set(name::PURPOSE, "reply"),
            "chat" => {
                // A call that names no conversation is a hook's or a tool's own, wherever it is made.
                let parent = span.parent().filter(|_| fields.get("gen_ai.conversation.id").is_some());
                let purpose =
                    parent.and_then(|parent| parent.extensions().get::<OpenSpan>()?.fields.get(name::PURPOSE).cloned());
                fields.set(name::PURPOSE, purpose.unwrap_or_else(|| "other".into()));
            }
            _ => {}
        }
        span.extensions_mut().replace(OpenSpan { fields, opened: Instant::now(), left: None });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        Self::update(id, &context, |open| values.record(&mut open.fields));
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        Self::update(id, &context, |open| open.left = Some(Instant::now()));
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        match event.metadata().target() {
            name::BUDGET => self.0.spent(&fields),
            _ => self.0.committed(&fields),
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        let Some(OpenSpan { fields, opened, left }) = span.extensions_mut().remove() else { return };
        let seconds = left.unwrap_or_else(Instant::now).duration_since(opened).as_secs_f64();
        match span.name() {
            "invoke_agent" => self.0.turn(&fields, seconds),
            "chat" => self.0.attempt(&fields, seconds),
            "execute_tool" => self.0.call(&fields, seconds),
            name::TASK => self.0.task(&fields, seconds),
            _ => {}
        }
    }
}
