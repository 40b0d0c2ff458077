//! What Keelwork needs of JSON beyond `serde_json`.

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::{Digest, message::without_reasoning};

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

/// The JSON that a model's reply consists of: the whole text, or the content of its one code fence. Drafts in
/// [reasoning](without_reasoning) do not count.
///
/// # Errors
///
/// Why it has none, in words that a model can be given.
pub fn find(reply: &str) -> Result<Value, String> {
    serde_json::from_str(&find_text(reply)?).map_err(|cause| format!("it is not JSON: {cause}"))
}

/// As [`find`], but as the model wrote it, with its order of keys and all its digits.
pub fn find_text(reply: &str) -> Result<String, String> {
    let checked = |text: &str| serde_json::from_str::<IgnoredAny>(text).map(|_| text.trim().to_owned());
    let answer = without_reasoning(reply);
    checked(reply).or_else(|_| checked(&answer)).or_else(|cause| {
        let fenced = answer.split_once("```").and_then(|(_, rest)| rest.rsplit_once("```"));
        let Some((inside, _)) = fenced else { return Err(format!("it is not JSON: {cause}")) };
        let inside = inside.strip_prefix("json").or(inside.strip_prefix("JSON")).unwrap_or(inside);
        checked(inside).map_err(|cause| format!("its code block is not JSON: {cause}"))
    })
}
