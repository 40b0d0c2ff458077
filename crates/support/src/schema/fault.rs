//! The library's errors, in our words.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use serde_json::Value;

use super::Violation;
use crate::spelling::closest;

pub(super) const NOT_ALLOWED: &str = "value is not allowed";
/// The most allowed values that a message lists.
const MAX_LISTED: usize = 30;

/// One failure of one part of a value.
#[derive(Clone)]
pub(super) struct Fault {
    /// The part, as a JSON pointer.
    pub(super) at: String,
    pub(super) cause: Cause,
}

#[derive(Clone)]
pub(super) enum Cause {
    /// It has none of these types.
    Type(Vec<&'static str>),
    /// It is none of these values.
    Values(Vec<Value>),
    /// It lacks this key.
    Missing(Value),
    /// Its key is not among these, each given with its `type`.
    UnknownKey(Vec<(String, Value)>),
    /// It fits no branch of a choice, for these reasons.
    Choice(Vec<Vec<Fault>>),
    /// It is near to no one branch of a choice. The text says what would be.
    Form(String),
    /// It does not fit the subschema at this pointer.
    Reference(String),
    Other(String),
}

impl Fault {
    /// The faults that `error` stands for. It is about the part of a value at `base`, and a keyword of `schema`.
    pub(super) fn all(error: &ValidationError<'_>, base: &str, schema: &Value) -> Vec<Self> {
        let at = format!("{base}{}", error.instance_path().as_str());
        let keyword = error.schema_path().as_str();
        let unknown = |keys: &mut dyn Iterator<Item = &String>| {
            let known = known_keys(schema, keyword);
            keys.map(|key| Self { at: child(&at, key), cause: Cause::UnknownKey(known.clone()) }).collect()
        };
        let cause = match error.kind() {
            Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
                return unknown(&mut unexpected.iter());
            }
            Kind::PropertyNames { error } => {
                let at = child(&at, error.instance().as_str().unwrap_or_default());
                return vec![Self { at, cause: Cause::Other("the key does not have an allowed form".into()) }];
            }
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                let branch = |errors: &Vec<_>| errors.iter().flat_map(|it| Self::all(it, base, schema)).collect();
                Cause::Choice(context.iter().map(branch).collect())
            }
            Kind::Type { kind: TypeKind::Single(only) } => Cause::Type(vec![only.as_str()]),
            Kind::Type { kind: TypeKind::Multiple(types) } => Cause::Type(types.iter().map(|it| it.as_str()).collect()),
            Kind::Constant { expected_value } => Cause::Values(vec![Value::clone(expected_value)]),
            Kind::Enum { options } => Cause::Values(options.as_array().cloned().unwrap_or_default()),
            Kind::Required { property } => Cause::Missing(property.clone()),
            // Our only keywords are the explainer's references.
            Kind::Custom { message, .. } => Cause::Reference(message.clone()),
            other => Cause::Other(describe(other)),
        };
        vec![Self { at, cause }]
    }

    /// One fault for `error`. Of a choice it is the deepest, or else that of the first branch.
    pub(super) fn most_likely(error: &ValidationError<'_>) -> Self {
        let mut faults = Self::all(error, "", &Value::Null);
        loop {
            match faults.into_iter().rev().max_by_key(|fault| fault.at.len()) {
                Some(Self { cause: Cause::Choice(branches), .. }) => faults = branches.concat(),
                Some(fault) => return fault,
                None => return Self { at: String::new(), cause: Cause::Other(NOT_ALLOWED.into()) },
            }
        }
    }

    /// The pointer of the object or array that holds the part, and the part's key or index there.
    pub(super) fn parent_and_key(&self) -> Option<(&str, String)> {
        self.at.rsplit_once('/').map(|(parent, key)| (parent, unescape(key)))
    }

    pub(super) fn violation(&self) -> Violation {
        let message = match &self.cause {
            Cause::Type(types) => {
                let mut types = types.clone();
                types.sort_unstable();
                format!("value is not of type{} \"{}\"", if types.len() > 1 { "s" } else { "" }, types.join("\", \""))
            }
            Cause::Values(values) if values.len() == 1 => format!("value is not {}", values[0]),
            Cause::Values(values) => format!("value is not one of {}", list(values)),
            Cause::Missing(key) => format!("{key} is a required property"),
            Cause::UnknownKey(known) => unknown_key(&self.parent_and_key().unwrap_or_default().1, known),
            Cause::Choice(_) | Cause::Reference(_) => NOT_ALLOWED.into(),
            Cause::Form(message) | Cause::Other(message) => message.clone(),
        };
        Violation { path: dotted(&self.at), message }
    }
}

/// The properties that are declared beside the keyword at `keyword`.
fn known_keys(schema: &Value, keyword: &str) -> Vec<(String, Value)> {
    let holder = keyword.rsplit_once('/').and_then(|(holder, _)| schema.pointer(holder));
    let declared = holder.and_then(|holder| holder["properties"].as_object()).into_iter().flatten();
    let mut known: Vec<_> = declared
        .filter(|(_, field)| **field != false)
        .map(|(key, field)| (key.clone(), field["type"].clone()))
        .collect();
    known.sort_by(|a, b| a.0.cmp(&b.0));
    known
}

fn unknown_key(key: &str, known: &[(String, Value)]) -> String {
    let known: Vec<_> = known.iter().map(|(name, _)| name.as_str()).collect();
    match closest(key, known.iter().copied()) {
        Some(meant) => format!("unknown key; did you mean `{meant}`?"),
        None if known.is_empty() => "unknown key".to_owned(),
        None => format!("unknown key; the keys are `{}`", known.join("`, `")),
    }
}

fn describe(kind: &Kind) -> String {
    let size = |side: &str, limit: u64, one: &str, many: &str| {
        format!("value has {side} than {limit} {}", if limit == 1 { one } else { many })
    };
    match kind {
        Kind::Minimum { limit } => format!("value is less than the minimum of {limit}"),
        Kind::Maximum { limit } => format!("value is greater than the maximum of {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("value is less than or equal to the minimum of {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("value is greater than or equal to the maximum of {limit}"),
        Kind::MultipleOf { multiple_of } => format!("value is not a multiple of {multiple_of}"),
        Kind::MinLength { limit } => size("fewer", *limit, "character", "characters"),
        Kind::MaxLength { limit } => size("more", *limit, "character", "characters"),
        Kind::MinItems { limit } => size("fewer", *limit, "item", "items"),
        Kind::MaxItems { limit } => size("more", *limit, "item", "items"),
        Kind::AdditionalItems { limit } => size("more", *limit as u64, "item", "items"),
        Kind::MinProperties { limit } => size("fewer", *limit, "property", "properties"),
        Kind::MaxProperties { limit } => size("more", *limit, "property", "properties"),
        Kind::Pattern { pattern } => format!("value does not match {}", Value::from(pattern.as_str())),
        Kind::BacktrackLimitExceeded { .. } => "value takes too many steps to match against its pattern".into(),
        Kind::Format { format } => format!("value does not have the format {}", Value::from(format.as_str())),
        Kind::UniqueItems => "value has an item twice".into(),
        Kind::Contains => "none of the items fits `contains`".into(),
        Kind::MinContains { limit } => format!("fewer than {limit} of the items fit `contains`"),
        Kind::MaxContains { limit } => format!("more than {limit} of the items fit `contains`"),
        Kind::UnevaluatedItems { .. } => "value has items that are not allowed".into(),
        Kind::OneOfMultipleValid { .. } => "value has more than one of the forms, and may have one".into(),
        Kind::Not { .. } => "value has a form that is ruled out".into(),
        _ => NOT_ALLOWED.into(),
    }
}

pub(super) fn list(values: &[Value]) -> String {
    let shown = values.iter().take(MAX_LISTED).map(Value::to_string).collect::<Vec<_>>().join(", ");
    match values.len().saturating_sub(MAX_LISTED) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The JSON pointer of `key` within `pointer`.
pub(super) fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// A JSON pointer as dotted keys.
pub(super) fn dotted(pointer: &str) -> String {
    pointer.split('/').skip(1).map(unescape).collect::<Vec<_>>().join(".")
}

fn unescape(key: &str) -> String {
    key.replace("~1", "/").replace("~0", "~")
}
