//! Merging and checking plugins' options, and describing them as JSON Schema.

use std::fmt;

use keelwork_core::json;
use keelwork_support::schema::Validator;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::entry::Entry;
use crate::{Problem, ProblemKind};

/// What is wrong with one option, without its value.
pub(crate) struct Fault {
    path: String,
    message: String,
}

impl Fault {
    fn whole(message: impl Into<String>) -> Self {
        Self { path: String::new(), message: message.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => write!(f, "invalid options: {}", self.message),
            path => write!(f, "an invalid option `{path}`: {}", self.message),
        }
    }
}

/// The options that `entry` is to be activated with: `None` for its defaults.
pub(crate) fn settle(entry: &Entry, layers: &[Value]) -> Result<Option<Value>, Vec<Problem>> {
    let id = entry.id();
    let invalid = |fault: Fault| {
        let cause = format!("plugin `{id}` has {fault}");
        let remedy = if fault.path.is_empty() { "Correct its options" } else { "Correct or remove the option" };
        Problem::new(ProblemKind::InvalidOptions, [id], cause, remedy).at_option(fault.path)
    };
    // Making and compiling a schema is most of the cost of a build, so only a configured plugin pays it.
    let configured = layers.iter().any(|layer| !layer.as_object().is_some_and(Map::is_empty));
    let options = configured.then(|| merged(entry, layers)).transpose();
    let options = options.map_err(|faults| faults.into_iter().map(invalid).collect::<Vec<_>>())?;
    let refusals = entry.plugin.check(options.as_ref()).map_err(|fault| vec![invalid(fault)])?;
    if refusals.is_empty() {
        return Ok(options);
    }
    let refused = |reason: &String| {
        let cause = format!("plugin `{id}` refuses its options: {reason}");
        Problem::new(ProblemKind::RefusedOptions, [id], cause, "Correct its options")
    };
    Err(refusals.iter().map(refused).collect())
}

fn merged(entry: &Entry, layers: &[Value]) -> Result<Value, Vec<Fault>> {
    if layers.iter().any(json::is_too_deep) {
        return Err(vec![Fault::whole(format!("they nest deeper than {} levels", json::MAX_DEPTH))]);
    }
    let mut generator = settings().into_generator();
    let mut schema = entry.plugin.schema(&mut generator);
    schema.insert("$defs".into(), generator.take_definitions(true).into());
    let schema = schema.to_value();

    let unusable = |what: &str| vec![Fault::whole(format!("the plugin cannot be configured, because {what}"))];
    let validator = Validator::new(&schema).map_err(|error| unusable(&format!("its schema is {}", error.message())))?;
    let mut options = entry.plugin.defaults().map_err(|_| unusable("its defaults cannot be written as JSON"))?;
    layers.iter().for_each(|layer| merge(&mut options, layer, &schema));

    let violations = validator.violations(&options).into_iter();
    let faults: Vec<_> =
        violations.map(|violation| Fault { path: violation.path, message: violation.message }).collect();
    if faults.is_empty() { Ok(options) } else { Err(faults) }
}

fn merge(base: &mut Value, layer: &Value, schema: &Value) {
    let schema = without_null(schema);
    let old = variant(schema, base);
    let new = variant(schema, layer);
    match (base, layer) {
        // The fields of two variants together are no variant at all.
        (Value::Object(base), Value::Object(layer)) if new.is_none() || new == old => {
            let schema = old.map_or(schema, |index| &schema["oneOf"][index]);
            for (key, value) in layer {
                merge(base.entry(key).or_insert(Value::Null), value, field(schema, key));
            }
        }
        (base, _) => *base = layer.clone(),
    }
}

fn field<'a>(schema: &'a Value, key: &str) -> &'a Value {
    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"])
}

/// The schema of `T`, given that of `Option<T>`.
fn without_null(schema: &Value) -> &Value {
    match schema["anyOf"].as_array().map(Vec::as_slice) {
        Some([some, none]) if none["type"] == "null" => some,
        _ => schema,
    }
}

/// The index of the variant that `value` names, by a tag field or by its one key, if `schema` is a tagged enum's.
fn variant(schema: &Value, value: &Value) -> Option<usize> {
    schema["oneOf"].as_array()?.iter().position(|variant| {
        let Some(fields) = variant["properties"].as_object() else { return false };
        match fields.iter().find_map(|(key, field)| Some((key, field.get("const")?))) {
            Some((key, tag)) => value.get(key) == Some(tag),
            None => fields.len() == 1 && fields.keys().all(|key| value.get(key).is_some()),
        }
    })
}

pub(crate) fn read<T: DeserializeOwned>(options: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(options).map_err(unreadable)
}

/// Serde's messages quote the value, so only the parts known not to are passed on.
fn unreadable(error: serde_path_to_error::Error<serde_json::Error>) -> Fault {
    let text = error.inner().to_string();
    let standard = ["invalid type: ", "invalid value: ", "invalid length ", "unknown variant `", "unknown field `"];
    let message = match text.rsplit_once(", expected ") {
        Some((found, expected)) if standard.iter().any(|start| found.starts_with(start)) => {
            format!("expected {expected}")
        }
        _ if text.starts_with("missing field `") => text,
        _ => "value has the right type, but not a form that the plugin can read".to_owned(),
    };
    let path: Vec<_> = error.path().iter().map(segment).collect();
    Fault { path: path.join("."), message }
}

fn segment(segment: &serde_path_to_error::Segment) -> String {
    match segment {
        serde_path_to_error::Segment::Seq { index } => index.to_string(),
        other => other.to_string(),
    }
}

/// One schema with a property for each plugin.
pub(crate) fn schema_of_all(entries: &[Entry]) -> Value {
    let settings = settings();
    let dialect = settings.meta_schema.clone();
    // One generator for all, so that recursive types get distinct names under the one `$defs`.
    let mut generator = settings.into_generator();
    let mut properties = Map::new();
    for entry in entries {
        let mut schema = entry.plugin.schema(&mut generator).to_value();
        relax(&mut schema, &entry.plugin.defaults().unwrap_or_default());
        properties.insert(entry.id().to_owned(), schema);
    }
    let mut all =
        json!({"$schema": dialect, "type": "object", "properties": properties, "additionalProperties": false});
    let definitions = generator.take_definitions(true);
    if !definitions.is_empty() {
        all["$defs"] = definitions.into();
    }
    all
}

/// Stops requiring the keys that `defaults` supply, since configuration is merged over them.
fn relax(schema: &mut Value, defaults: &Value) {
    let Some(supplied) = defaults.as_object() else { return };
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|key| key.as_str().is_none_or(|key| !supplied.contains_key(key)));
    }
    if let Some(index) = variant(schema, defaults) {
        relax(&mut schema["oneOf"][index], defaults);
    }
    if let Some(Value::Array(forms)) = schema.get_mut("anyOf") {
        forms.iter_mut().for_each(|form| relax(form, defaults));
    }
    for (key, value) in supplied.iter().filter(|(_, value)| value.is_object()) {
        // An entry of a map gets a schema of its own, since the other entries have no defaults.
        let mut field = field(schema, key).clone();
        if field.is_object() {
            relax(&mut field, value);
            schema["properties"][key] = field;
        }
    }
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true)
}
