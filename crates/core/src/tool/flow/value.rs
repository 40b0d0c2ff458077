//! The values of steps and waits. An answer is checked against a schema and read by a later run, so whatever fits the
//! schema should fit the type.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Number, Value};

use crate::{json, tool::ToolError};

/// The schema of `T`, with the range of each of its integer types.
pub(super) fn schema<T: JsonSchema>() -> Value {
    let mut schema = json::schema_for::<T>();
    visit(&mut schema, &|part| {
        let (minimum, maximum): (i64, u64) = match part["format"].as_str() {
            Some("int32") => (i32::MIN.into(), i32::MAX.unsigned_abs().into()),
            Some("uint32") => (0, u32::MAX.into()),
            Some("int" | "int64") => (i64::MIN, i64::MAX.unsigned_abs()),
            Some("uint" | "uint64") => (0, u64::MAX),
            _ => return,
        };
        if let Some(keywords) = part.as_object_mut().filter(|keywords| keywords.contains_key("type")) {
            keywords.entry("minimum").or_insert(minimum.into());
            keywords.entry("maximum").or_insert(maximum.into());
        }
    });
    schema
}

/// A stored value as the type that the present code asks for. To a schema `1.0` is an integer, and so it is here.
pub(super) fn read<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T, ToolError> {
    let with_integers = |_| {
        let mut value = value.clone();
        visit(&mut value, &|part| {
            let whole = part.as_f64().filter(|number| part.is_f64() && number.fract() == 0.0);
            if let Some(integer) = whole.and_then(|number| Number::from_i128(number as i128)) {
                *part = integer.into();
            }
        });
        json::read(&value)
    };
    json::read(value)
        .or_else(with_integers)
        .map_err(|cause| ToolError::failed(format!("the stored value of `{name}` does not fit its type: {cause}")))
}

fn visit(value: &mut Value, change: &impl Fn(&mut Value)) {
    change(value);
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, change)),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}
