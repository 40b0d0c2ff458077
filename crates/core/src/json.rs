//! What Keelwork needs of JSON beyond `serde_json`.

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Digest;

/// The deepest nesting accepted from outside. `serde_json` reads 128 levels, and an event adds some of its own.
/// It is part of the stored format, and does not change.
pub const MAX_DEPTH: usize = 64;

/// Whether `value` nests deeper than [`MAX_DEPTH`].
pub fn is_too_deep(value: &Value) -> bool {
    fn exceeds(value: &Value, room: usize) -> bool {
        match value {
            Value::Array(items) => room == 0 || items.iter().any(|item| exceeds(item, room - 1)),
            Value::Object(fields) => room == 0 || fields.values().any(|field| exceeds(field, room - 1)),
            _ => false,
        }
    }
    exceeds(value, MAX_DEPTH)
}

/// The SHA-256 of `value` as canonical JSON: keys sorted by their bytes, and no white space.
pub fn digest(mut value: Value) -> Digest {
    value.sort_all_objects();
    Digest::of(value.to_string().as_bytes())
}

/// The JSON Schema of `T` as providers take it: subschemas inlined unless recursive, and no `$schema` or title.
pub fn schema_for<T: JsonSchema>() -> Value {
    schema_by(SchemaGenerator::into_root_schema_for::<T>)
}

fn schema_by(generate: fn(SchemaGenerator) -> Schema) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = generate(settings.into_generator());
    schema.remove("title");
    schema.to_value()
}

/// Reads a `T` from `value`.
///
/// # Errors
///
/// The path of the fault and its cause, in words that a model can be given.
pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

/// What `text` has between its first code fence and its last, without a `json` label.
pub fn code_block(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once("```")?;
    let (inside, _) = rest.rsplit_once("```")?;
    Some(inside.strip_prefix("json").or(inside.strip_prefix("JSON")).unwrap_or(inside))
}
