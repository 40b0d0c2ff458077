//! JSON Schema validation, with messages that a person or a model can act on.

use std::{collections::BTreeSet, fmt};

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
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
                // An `Option` or an enum: speak of the one branch that the value was meant for, or list the choices.
                match nearest(error, context)[..] {
                    [branch] => branch.iter().for_each(|cause| self.explain(cause, found)),
                    _ => found.push(no_branch_fits(error, context)),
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

/// How many levels below the value of `error` the value of `cause` lies.
fn depth(error: &ValidationError<'_>, cause: &ValidationError<'_>) -> usize {
    let levels = |error: &ValidationError<'_>| error.instance_path().as_str().matches('/').count();
    levels(cause).saturating_sub(levels(error))
}

type Branch<'a> = Vec<ValidationError<'a>>;

/// The branches that the value's type and tag do not rule out. Of several, those that fail only inside the value.
fn nearest<'a, 'e>(error: &ValidationError<'_>, branches: &'a [Branch<'e>]) -> Vec<&'a Branch<'e>> {
    let rules_out = |cause: &ValidationError<'_>| match cause.kind() {
        Kind::Type { .. } | Kind::Enum { .. } => depth(error, cause) == 0,
        Kind::Constant { .. } => depth(error, cause) <= 1,
        _ => false,
    };
    let mut near: Vec<_> = branches.iter().filter(|branch| !branch.iter().any(rules_out)).collect();
    if near.len() > 1 {
        near.retain(|branch| branch.iter().all(|cause| depth(error, cause) > 0));
    }
    near
}

/// Says what tells the branches apart: their tags, else their values and keys, else their types.
fn no_branch_fits(error: &ValidationError<'_>, branches: &[Branch<'_>]) -> Violation {
    let causes = |level| branches.iter().flatten().filter(move |cause| depth(error, cause) == level);
    let at = |error: &ValidationError<'_>, message| Violation { path: dotted(error.instance_path().as_str()), message };
    let tags = || causes(1).filter(|cause| matches!(cause.kind(), Kind::Constant { .. }));
    let values: Vec<_> = causes(0).flat_map(choices).collect();
    let keys: BTreeSet<_> = causes(0).filter_map(missing_key).collect();
    if let Some(tag) = tags().next() {
        let same_field = tags().filter(|other| other.instance_path() == tag.instance_path());
        return at(tag, format!("value is not one of {}", same_field.flat_map(choices).collect::<Vec<_>>().join(", ")));
    }
    let mut forms = Vec::new();
    if !values.is_empty() {
        forms.push(format!("one of {}", values.join(", ")));
    }
    if !keys.is_empty() {
        forms.push(format!("an object with the key `{}`", Vec::from_iter(keys).join("` or `")));
    }
    let types: Vec<_> = causes(0).filter_map(wanted_type).collect();
    if forms.is_empty() && types.len() == branches.len() {
        forms.push(format!("of type {}", Vec::from_iter(BTreeSet::from_iter(types)).join(" or ")));
    }
    match forms.is_empty() {
        true => at(error, "value has none of the allowed forms".into()),
        false => at(error, format!("value is not {}", forms.join(", or "))),
    }
}

fn wanted_type(error: &ValidationError<'_>) -> Option<String> {
    if let Kind::Type { kind: TypeKind::Single(name) } = error.kind() { Some(format!("\"{name}\"")) } else { None }
}

fn missing_key<'a>(error: &'a ValidationError<'_>) -> Option<&'a str> {
    if let Kind::Required { property } = error.kind() { property.as_str() } else { None }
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
