//! The attributes that say which service sent a span or a metric.
//!
//! The SDK's detectors find them. Its `Resource::builder` (0.33) cannot be used as it is, because it breaks two rules of
//! the specification: it lets a `service.name` in `OTEL_RESOURCE_ATTRIBUTES` win over `OTEL_SERVICE_NAME`, and it does
//! not percent-decode that list.

use opentelemetry::{Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector, TelemetryResourceDetector};
use percent_encoding::percent_decode_str;

use crate::{TelemetryOptions, destination::variable};

pub(crate) fn resource(options: &TelemetryOptions) -> Resource {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let listed = EnvResourceDetector::new().detect();
    let listed_name = listed.get(&Key::new("service.name")).map(|name| decode(&name.as_str()));
    let names = [options.service_name.clone(), variable("OTEL_SERVICE_NAME"), listed_name];
    let name = names.into_iter().flatten().find(|name| !name.is_empty());
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes(listed.iter().map(|(key, value)| KeyValue::new(decode(key.as_str()), decode(&value.as_str()))))
        .with_service_name(name.unwrap_or_else(|| "keelwork".into()))
        .build()
}
