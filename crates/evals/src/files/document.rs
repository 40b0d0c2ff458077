//! A TOML file as JSON, with the lines of its keys and of its lists' items.

use std::collections::BTreeMap;

use keelwork_core::Result;
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

use super::{Location, Source};

/// One top-level key.
pub(crate) struct Entry {
    pub(crate) location: Location,
    pub(crate) value: Value,
    item_places: Vec<Location>,
}

impl Entry {
    /// Its items, each with its line. A value that is no list is one item.
    pub(crate) fn items(self) -> Vec<(Location, Value)> {
        match self.value {
            Value::Array(items) => self.item_places.into_iter().zip(items).collect(),
            value => vec![(self.location, value)],
        }
    }
}

pub(crate) fn parse(source: &Source) -> Result<BTreeMap<String, Entry>> {
    let root = DeTable::parse(&source.text).map_err(|error| {
        let location = source.at(error.span().map_or(0, |span| span.start));
        location.refuse(format_args!("{}; correct the TOML there", error.message()))
    })?;
    let entries = root.get_ref().iter().map(|(key, value)| {
        let item_places = match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| source.at(item.span().start)).collect(),
            _ => Vec::new(),
        };
        let entry = Entry { location: source.at(key.span().start), value: json(value.get_ref()), item_places };
        (key.get_ref().to_string(), entry)
    });
    Ok(entries.collect())
}

/// What JSON has no type for, such as a date, stays as the text that was written.
fn json(value: &DeValue<'_>) -> Value {
    match value {
        DeValue::String(text) => Value::from(&**text),
        DeValue::Boolean(truth) => Value::Bool(*truth),
        DeValue::Datetime(time) => Value::String(time.to_string()),
        DeValue::Integer(digits) => {
            i64::from_str_radix(digits.as_str(), digits.radix()).map_or_else(|_| digits.as_str().into(), Value::from)
        }
        DeValue::Float(digits) => {
            let finite = digits.as_str().parse::<f64>().ok().filter(|number| number.is_finite());
            finite.map_or_else(|| digits.as_str().into(), Value::from)
        }
        DeValue::Array(items) => items.iter().map(|item| json(item.get_ref())).collect(),
        DeValue::Table(table) => {
            let fields = table.iter().map(|(key, field)| (key.get_ref().to_string(), json(field.get_ref())));
            Map::from_iter(fields).into()
        }
    }
}
