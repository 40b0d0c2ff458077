//! JSON Schema validation, with messages that a person or a model can act on.
//!
//! It reads drafts 2020-12 (the default), 2019-09, 7, 6 and 4. It is Keelwork's own because every agent needs one, and a
//! general validator takes about as long to build as all the rest of an agent. What it cannot check, it refuses:
//!
//! - a reference to another document, which is never fetched;
//! - `$dynamicRef` and `$recursiveRef`;
//! - a `pattern` with look-around, a back-reference or a Unicode class. Patterns run in linear time;
//! - a pattern that compiles to more than 1 MiB, or more than 16 of over 16 KiB.
//!
//! `format` is an annotation and is not checked.
//!
//! ```
//! use keelwork_core::{schema::Validator, serde_json::json};
//!
//! let validator = Validator::new(&json!({"properties": {"age": {"minimum": 0}}}))?;
//! let violations = validator.violations(&json!({"age": -1}));
//! assert_eq!(violations[0].to_string(), "`age`: value is less than the minimum of 0");
//! # Ok::<_, keelwork_core::Error>(())
//! ```

mod check;
mod compare;
mod compile;
mod explain;
mod links;
mod pattern;
mod rule;

use std::fmt;

use serde_json::Value;

use crate::{Error, Result};

/// A compiled JSON Schema.
#[derive(Debug)]
pub struct Validator(Vec<rule::Node>);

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
    /// Compiles `schema`.
    ///
    /// # Errors
    ///
    /// `input.invalid_schema` if it is malformed or cannot be checked.
    pub fn new(schema: &Value) -> Result<Self> {
        let invalid = |fault| Error::new("input.invalid_schema", format!("not a valid JSON Schema: {fault}"));
        compile::compile(schema).map(Self).map_err(invalid)
    }

    /// The ways in which `value` fails, 20 at most, by path. Empty if it is valid.
    ///
    /// The time that it takes is at most in proportion to the size of the compiled schema times that of the value.
    pub fn violations(&self, value: &Value) -> Vec<Violation> {
        explain::violations(&self.0, value)
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().filter(|_| word.len() <= 128).map(|name| (strsim::jaro(word, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// The path of `step` within `path`.
fn join(path: &str, step: &dyn fmt::Display) -> String {
    if path.is_empty() { step.to_string() } else { format!("{path}.{step}") }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "`{path}`: {}", self.message),
        }
    }
}
