//! What a collector has been sent, decoded.

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{HistogramDataPoint, Metric, metric::Data, number_data_point};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

use crate::collector::Request;

#[derive(Debug, Default)]
pub(crate) struct Received {
    /// In the order in which they began.
    pub(crate) spans: Vec<Span>,
    /// The last export, which is cumulative.
    pub(crate) metrics: Vec<Metric>,
    pub(crate) resource: Value,
}

impl Received {
    pub(crate) fn decode(requests: &[Request]) -> Self {
        let mut received = Self::default();
        for request in requests {
            assert!(request.head.iter().any(|line| line == "content-type: application/x-protobuf"));
            if request.path == "/v1/traces" {
                for batch in ExportTraceServiceRequest::decode(&*request.body).unwrap().resource_spans {
                    received.resource = object(&batch.resource.unwrap().attributes);
                    received.spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
                }
            } else {
                assert_eq!(request.path, "/v1/metrics");
                let batches = ExportMetricsServiceRequest::decode(&*request.body).unwrap().resource_metrics;
                received.metrics =
                    batches.into_iter().flat_map(|it| it.scope_metrics).flat_map(|it| it.metrics).collect();
            }
        }
        received.spans.sort_by_key(|span| span.start_time_unix_nano);
        received
    }

    /// The spans' names, each indented under its parent.
    pub(crate) fn tree(&self) -> Vec<String> {
        let is_root = |span: &&Span| self.spans.iter().all(|other| other.span_id != span.parent_span_id);
        self.spans.iter().filter(is_root).flat_map(|root| self.branch(root)).collect()
    }

    fn branch(&self, span: &Span) -> Vec<String> {
        let children = self.spans.iter().filter(|it| it.parent_span_id == span.span_id && it.trace_id == span.trace_id);
        let below = children.flat_map(|child| self.branch(child)).map(|line| format!("  {line}"));
        [span.name.clone()].into_iter().chain(below).collect()
    }

    /// The spans whose names begin with `name`.
    pub(crate) fn named(&self, name: &str) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.name.starts_with(name)).collect()
    }

    /// One attribute of each of those spans.
    pub(crate) fn each(&self, name: &str, attribute: &str) -> Value {
        self.named(name).iter().map(|span| object(&span.attributes)[attribute].clone()).collect()
    }

    pub(crate) fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    pub(crate) fn histogram(&self, name: &str) -> &[HistogramDataPoint] {
        match self.metric(name).and_then(|metric| metric.data.as_ref()) {
            Some(Data::Histogram(histogram)) => &histogram.data_points,
            _ => &[],
        }
    }

    /// The labels of each series, with a counter's value or a histogram's count.
    pub(crate) fn series(&self, name: &str) -> Vec<(Value, f64)> {
        let Some(Data::Sum(sum)) = self.metric(name).and_then(|metric| metric.data.as_ref()) else {
            return self.histogram(name).iter().map(|point| (object(&point.attributes), point.count as f64)).collect();
        };
        assert!(sum.is_monotonic);
        let number = |value| match value {
            number_data_point::Value::AsInt(count) => count as f64,
            number_data_point::Value::AsDouble(amount) => amount,
        };
        sum.data_points.iter().map(|point| (object(&point.attributes), number(point.value.unwrap()))).collect()
    }

    pub(crate) fn total(&self, name: &str) -> f64 {
        self.series(name).iter().map(|(_, value)| value).sum()
    }

    /// A count for each value of `label`. Series without it are under `-`.
    pub(crate) fn by(&self, name: &str, label: &str) -> Value {
        let mut totals = json!({});
        for (labels, value) in self.series(name) {
            let total = &mut totals[labels[label].as_str().unwrap_or("-")];
            *total = (total.as_u64().unwrap_or(0) + value as u64).into();
        }
        totals
    }
}

pub(crate) fn object(attributes: &[KeyValue]) -> Value {
    let object: Value = attributes.iter().map(|it| (it.key.clone(), value(it.value.as_ref().unwrap()))).collect();
    assert_eq!(object.as_object().unwrap().len(), attributes.len(), "a key is repeated in {attributes:?}");
    object
}

fn value(any: &AnyValue) -> Value {
    match any.value.as_ref().unwrap() {
        any_value::Value::StringValue(text) => json!(text),
        any_value::Value::BoolValue(flag) => json!(flag),
        any_value::Value::IntValue(count) => json!(count),
        any_value::Value::DoubleValue(amount) => json!(amount),
        any_value::Value::ArrayValue(list) => list.values.iter().map(value).collect(),
        other => panic!("no attribute should be {other:?}"),
    }
}
