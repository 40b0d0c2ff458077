//! JSON Schema validation, with messages that a person or a model can act on.

use std::fmt;

use jsonschema::{ValidationError, error::ValidationErrorKind as Kind};
use serde_json::Value;

use crate::{Error, Result};

/// The most violations reported for one value.
const MAX_VIOLATIONS: usize = 20;

/// A compiled JSON Schema. References to other documents are refused, never fetched.
#[derive(Debug)]
pub struct Validator {
    schema: Value,
    compiled: jsonschema::Validator,
}

/// One way in which a value fails its schema. It never quotes the value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Violation {
    /// Where, as dotted keys and indices. Empty for the value as a whole.
    pub path: String,
    /// What is wrong.
    pub message: String,
}

impl Validator {
    /// Compiles `schema`, or fails with `input.invalid_schema`.
    pub fn new(schema: &Value) -> Result<Self> {
        let compiled = jsonschema::options().offline().build(schema).map_err(|cause| {
            let place = Violation { path: dotted(cause.instance_path().as_str()), message: cause.to_string() };
            Error::new("input.invalid_schema", format!("not a valid JSON Schema: {place}"))
        })?;
        Ok(Self { schema: schema.clone(), compiled })
    }

    /// The ways in which `value` fails, 20 at most, by path. Empty if it is valid.
    pub fn violations(&self, value: &Value) -> Vec<Violation> {
        let mut found = Vec::new();
        if !self.compiled.is_valid(value) {
            self.compiled.iter_errors(value).take(MAX_VIOLATIONS).for_each(|error| self.explain(&error, &mut found));
        }
        found.sort();
        found.truncate(MAX_VIOLATIONS);
        found
    }

    fn explain(&self, error: &ValidationError<'_>, found: &mut Vec<Violation>) {
        let path = dotted(error.instance_path().as_str());
        match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                let known = self.keys_beside(error.schema_path().as_str());
                found.extend(unexpected.iter().take(MAX_VIOLATIONS).map(|key| unknown_key(&path, key, &known)));
            }
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                // An `Option` or an enum: speak of the one branch that has the value's type, or list the choices.
                let here = |cause: &ValidationError<'_>| cause.instance_path() == error.instance_path();
                let other_type = |cause: &ValidationError<'_>| matches!(cause.kind(), Kind::Type { .. }) && here(cause);
                let near: Vec<_> = context.iter().filter(|branch| !branch.iter().any(other_type)).collect();
                let choices: Vec<_> = context.iter().flatten().filter(|cause| here(cause)).flat_map(choices).collect();
                match near[..] {
                    [branch] => branch.iter().for_each(|cause| self.explain(cause, found)),
                    _ if !choices.is_empty() => {
                        found.push(Violation { path, message: format!("value is not one of {}", choices.join(", ")) });
                    }
                    _ => found.push(Violation { path, message: "value has none of the allowed forms".into() }),
                }
            }
            _ => found.push(Violation { path, message: error.masked().to_string() }),
        }
    }

    /// The property names of the schema that holds the keyword at `pointer`.
    fn keys_beside(&self, pointer: &str) -> Vec<&str> {
        let parent = pointer.rsplit_once('/').map_or("", |(parent, _)| parent);
        let properties = self.schema.pointer(parent).and_then(|schema| schema["properties"].as_object());
        properties.into_iter().flat_map(|properties| properties.keys()).map(String::as_str).collect()
    }
}

fn choices(error: &ValidationError<'_>) -> Vec<String> {
    match error.kind() {
        Kind::Constant { expected_value } => vec![expected_value.to_string()],
        Kind::Enum { options } => options.as_array().into_iter().flatten().map(Value::to_string).collect(),
        _ => Vec::new(),
    }
}

fn unknown_key(parent: &str, key: &str, known: &[&str]) -> Violation {
    let message = match closest(key, known.iter().copied()) {
        Some(meant) => format!("unknown key; did you mean `{meant}`?"),
        None if known.is_empty() => "unknown key".to_owned(),
        None => format!("unknown key; the keys are `{}`", known.join("`, `")),
    };
    Violation { path: if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }, message }
}

fn dotted(pointer: &str) -> String {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect::<Vec<_>>().join(".")
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().filter(|_| word.len() <= 128).map(|name| (strsim::jaro(word, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "`{path}`: {}", self.message),
        }
    }
}
