//! Taking out of a recording what is secret, and what changes from run to run.

use std::{cmp::Reverse, sync::Arc};

use keelwork_core::{Error, Result, SecretSource};
use keelwork_support::redaction::redact;
use regex::{Captures, Regex};
use serde_json::Value;

#[derive(Clone)]
pub(super) struct Scrubber {
    pub(super) secrets: Vec<Arc<dyn SecretSource>>,
    /// The longest value first, so that one which holds another is replaced whole.
    variables: Vec<(String, Rule)>,
    masks: Vec<Rule>,
}

/// Puts a placeholder in place of what a pattern matches, and leaves placeholders alone. So it can be applied twice.
#[derive(Clone)]
struct Rule {
    pattern: Regex,
    placeholder: String,
}

fn invalid(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::new("recording.invalid_mask", format!("{name:?} cannot be masked: {cause}"))
}

impl Rule {
    fn new(name: &str, pattern: &str) -> Result<Self> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Err(invalid(name, "give it a name of letters, digits, `_` and `-`"));
        }
        let compile = |pattern: &str| Regex::new(pattern).map_err(|cause| invalid(name, cause));
        if compile(pattern)?.is_match("") {
            return Err(invalid(name, "it matches empty text; make it match at least one character"));
        }
        Ok(Self {
            pattern: compile(&format!("(<<[A-Za-z0-9_-]+>>)|(?:{pattern})"))?,
            placeholder: format!("<<{name}>>"),
        })
    }

    fn apply(&self, text: String) -> String {
        let stand_in = |found: &Captures<'_>| found.get(1).map_or(&*self.placeholder, |own| own.as_str()).to_owned();
        self.pattern.replace_all(&text, stand_in).into_owned()
    }
}

impl Scrubber {
    pub(super) fn new() -> Self {
        // The id of a fence is a digest of what it holds, so it would change with every masked value inside.
        let fence = Rule::new("untrusted-data", "untrusted data [0-9a-f]{16}").expect("the rule is sound");
        Self { secrets: Vec::new(), variables: Vec::new(), masks: vec![fence] }
    }

    pub(super) fn mask(&mut self, name: &str, pattern: &str) -> Result<()> {
        Rule::new(name, pattern).map(|rule| self.masks.push(rule))
    }

    pub(super) fn variable(&mut self, name: &str, value: String) -> Result<()> {
        let rule = Rule::new(name, &regex::escape(&value))?;
        self.variables.push((value, rule));
        self.variables.sort_by_key(|(value, _)| Reverse(value.len()));
        Ok(())
    }

    /// `text` with no secret, and with placeholders for variables.
    pub(super) fn hide(&self, text: String) -> String {
        self.variables.iter().fold(redact(&self.secrets, text), |text, (_, rule)| rule.apply(text))
    }

    /// Part of a request, as it is stored and compared.
    pub(super) fn request(&self, value: Value) -> Value {
        let masked = |text| self.masks.iter().fold(self.hide(text), |text, rule| rule.apply(text));
        rewrite(value, &|key| self.hide(key), &masked)
    }

    /// Part of an answer, as it is stored.
    pub(super) fn answer(&self, value: Value) -> Value {
        let hide = |text| self.hide(text);
        rewrite(value, &hide, &hide)
    }

    /// Part of a stored answer, with this run's variables.
    pub(super) fn restore(&self, value: Value) -> Value {
        let fill = |text: String| {
            self.variables.iter().fold(text, |text, (value, rule)| text.replace(&rule.placeholder, value))
        };
        rewrite(value, &fill, &fill)
    }
}

fn rewrite(value: Value, key: &dyn Fn(String) -> String, text: &dyn Fn(String) -> String) -> Value {
    match value {
        Value::String(string) => text(string).into(),
        Value::Array(items) => items.into_iter().map(|item| rewrite(item, key, text)).collect(),
        // A file is named by its digest, in which a short value could occur by chance.
        Value::Object(_) if is_media(&value) => value,
        Value::Object(fields) => {
            fields.into_iter().map(|(name, field)| (key(name), rewrite(field, key, text))).collect()
        }
        other => other,
    }
}

/// Whether it is a media part and nothing more.
fn is_media(value: &Value) -> bool {
    use keelwork_core::message::Part;
    (value["type"] == "image" || value["type"] == "file")
        && serde_json::from_value::<Part>(value.clone()).is_ok_and(|part| serde_json::json!(part) == *value)
}
