//! JSON Schema validation by the `jsonschema` crate, with messages that a person or a model can act on.
//!
//! It reads drafts 2020-12 (the default), 2019-09, 7, 6 and 4. A schema may come from outside, so:
//!
//! - another document is never fetched, and a reference to one is refused;
//! - a `pattern` runs in linear time or, if it has look-around or a back-reference, within a limit of steps;
//! - the patterns of one schema share 64 MiB;
//! - references may not lead in a circle, or through more than 32 subschemas, without going into the value.
//!
//! ```
//! use keelwork_support::schema::Validator;
//! use serde_json::json;
//!
//! let validator = Validator::new(&json!({"properties": {"age": {"type": "integer", "minimum": 0}}}))?;
//! let violations = validator.violations(&json!({"age": -1}));
//! assert_eq!(violations[0].to_string(), "`age`: value is less than the minimum of 0");
//! assert_eq!(validator.repair(&json!({"age": "41"})), Some(json!({"age": 41})));
//! # Ok::<_, keelwork_core::Error>(())
//! ```

mod explain;
mod fault;
mod references;
mod repair;

use std::{fmt, sync::OnceLock};

use jsonschema::{PatternOptions, ValidationError, ValidationOptions, error::ValidationErrorKind};
use keelwork_core::{Error, Result, json};
use serde_json::Value;

use self::{explain::Explainer, fault::Fault, references::References};

/// The most violations reported for one value.
const MAX_VIOLATIONS: usize = 20;
/// The memory that one schema's compiled patterns share. A counted repetition is written out, so `.{1,5000}` is large.
const PATTERN_BYTES: usize = 64 << 20;
const MAX_BACKTRACKING_STEPS: usize = 100_000;

/// A compiled JSON Schema. As a port of a turn, it is that turn's output schema [with formats](Self::with_formats).
pub struct Validator {
    schema: Value,
    options: ValidationOptions<'static>,
    compiled: jsonschema::Validator,
    references: References,
    /// Made when a value first fails, since most never do.
    explainer: OnceLock<Option<Explainer>>,
}

keelwork_core::port!(Validator, "output-schema");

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
    /// Compiles `schema`. Its `format` keywords are notes for the reader, and are not checked.
    ///
    /// # Errors
    ///
    /// `input.invalid_schema` if it is malformed or cannot be checked.
    pub fn new(schema: &Value) -> Result<Self> {
        Self::compile(schema, false)
    }

    /// Compiles `schema` so that a string must also have its `format`, if that is a standard one such as `date`.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn with_formats(schema: &Value) -> Result<Self> {
        Self::compile(schema, true)
    }

    fn compile(schema: &Value, checks_formats: bool) -> Result<Self> {
        let invalid = |cause: String| Error::new("input.invalid_schema", format!("not a valid JSON Schema: {cause}"));
        if json::is_too_deep(schema) {
            return Err(invalid(format!("it is nested too deeply; the limit is {} levels", json::MAX_DEPTH)));
        }
        let bytes_each = PATTERN_BYTES / count_patterns(schema).max(1);
        let patterns = PatternOptions::fancy_regex()
            .backtrack_limit(MAX_BACKTRACKING_STEPS)
            .size_limit(bytes_each)
            .dfa_size_limit(bytes_each);
        let options =
            jsonschema::options().offline().with_pattern_options(patterns).should_validate_formats(checks_formats);
        let compiled = options.build(schema).map_err(|error| invalid(fault_in_schema(&error)))?;
        let references = References::of(schema).map_err(invalid)?;
        Ok(Self { schema: schema.clone(), options, compiled, references, explainer: OnceLock::new() })
    }

    /// The schema that was compiled.
    pub fn schema(&self) -> &Value {
        &self.schema
    }

    /// Whether `value` fits.
    pub fn is_valid(&self, value: &Value) -> bool {
        !json::is_too_deep(value) && self.compiled.is_valid(value)
    }

    /// The ways in which `value` fails, 20 at most, by path. Empty if it is valid.
    pub fn violations(&self, value: &Value) -> Vec<Violation> {
        let whole = |message: &str| vec![Violation { path: String::new(), message: message.into() }];
        if json::is_too_deep(value) {
            return whole("value is nested too deeply to be checked");
        }
        if self.compiled.is_valid(value) {
            return Vec::new();
        }
        let mut violations: Vec<_> = self.faults(value).iter().take(MAX_VIOLATIONS).map(Fault::violation).collect();
        violations.sort();
        violations.dedup();
        if violations.is_empty() { whole(fault::NOT_ALLOWED) } else { violations }
    }

    /// What a model meant by `value`, if it does not fit but the meaning is certain. The result always fits.
    ///
    /// | The model sent | It becomes |
    /// | --- | --- |
    /// | A list, object, number or boolean written as a string, where that string is not allowed | That value |
    /// | `null` for an optional field that does not take it | The field is left out |
    /// | A remark on the call under an unknown key, such as `description` beside a `command` | It is left out |
    ///
    /// A remark is kept, and the value therefore refused, if it may have been meant for a text field that is unset.
    pub fn repair(&self, value: &Value) -> Option<Value> {
        repair::repair(self, value)
    }

    fn faults(&self, value: &Value) -> Vec<Fault> {
        let explainer = self.explainer.get_or_init(|| Explainer::new(&self.schema, &self.options, &self.references));
        explainer.as_ref().map_or_else(Vec::new, |explainer| explainer.faults(&self.schema, value))
    }
}

fn count_patterns(schema: &Value) -> usize {
    let in_field = |(key, field): (&String, &Value)| match (key.as_str(), field) {
        ("pattern", Value::String(_)) => 1,
        ("patternProperties", Value::Object(patterns)) => patterns.len() + count_patterns(field),
        _ => count_patterns(field),
    };
    match schema {
        Value::Object(fields) => fields.iter().map(in_field).sum(),
        Value::Array(items) => items.iter().map(count_patterns).sum(),
        _ => 0,
    }
}

/// What is wrong with a schema, and where.
fn fault_in_schema(error: &ValidationError<'_>) -> String {
    let message = match error.kind() {
        ValidationErrorKind::Referencing(cause) => {
            format!(
                "a reference does not resolve within this schema, and external documents are never fetched ({cause})"
            )
        }
        ValidationErrorKind::Format { format } if format == "regex" => {
            "the pattern is malformed, or too large when compiled".into()
        }
        _ => return Fault::most_likely(error).violation().to_string(),
    };
    Violation { path: fault::dotted(error.instance_path().as_str()), message }.to_string()
}

impl fmt::Debug for Validator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Validator").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "`{path}`: {}", self.message),
        }
    }
}
