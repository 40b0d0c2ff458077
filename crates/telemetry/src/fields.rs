//! The fields of a span or an event, as metrics read them.

use std::fmt;

use opentelemetry::{KeyValue, Value};
use tracing::field::{Field, Visit};

/// Longer text is content, which no label holds and which is not worth a copy.
const MAX_LABEL_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    pub(crate) fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value.into()));
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        if let Some(Value::String(text)) = self.get(name) { Some(text.as_str()) } else { None }
    }

    pub(crate) fn count(&self, name: &str) -> Option<u64> {
        if let Some(Value::I64(count)) = self.get(name) { u64::try_from(*count).ok() } else { None }
    }

    pub(crate) fn amount(&self, name: &str) -> Option<f64> {
        if let Some(Value::F64(amount)) = self.get(name) { Some(*amount) } else { None }
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        self.get(name) == Some(&Value::Bool(true))
    }

    /// Those of `names` that are set. A label gets onto a metric only by being named, so no id does.
    pub(crate) fn labels(&self, names: &[&'static str]) -> Vec<KeyValue> {
        names.iter().filter_map(|name| Some(KeyValue::new(*name, self.get(name)?.clone()))).collect()
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if value.len() <= MAX_LABEL_BYTES {
            self.set(field.name(), value.to_owned());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
