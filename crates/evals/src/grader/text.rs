//! The graders that read only the reply.

use std::path::Path;

use keelwork_core::{Result, async_trait};
use keelwork_support::reply::find_json;
use keelwork_support::schema::Validator;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::{Case, Grade, Grader, brief};
use crate::files::{Source, table::scalar};

/// The right answers in `value`, which is one or a list of them.
fn answers(value: &Value) -> Result<Vec<String>, String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let answers: Option<Vec<_>> = items.iter().map(|item| Some(scalar(item)?.trim().to_owned())).collect();
    // Every reply contains the empty text.
    let answers = answers.filter(|answers| !answers.is_empty() && !answers.iter().any(String::is_empty));
    answers.ok_or_else(|| "the reference or `value` must be a non-empty string, or a list of non-empty strings".into())
}

fn folded(text: &str, ignore_case: bool) -> String {
    let text = text.replace("\r\n", "\n");
    if ignore_case { text.to_lowercase() } else { text }
}

fn listed<'a>(answers: impl IntoIterator<Item = &'a String>, joint: &str) -> String {
    answers.into_iter().map(|answer| brief(answer)).collect::<Vec<_>>().join(joint)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExactOptions {
    value: Value,
    #[serde(default)]
    ignore_case: bool,
}

/// The reply is a right answer, but for the white space around it. A reference that is a table is compared as JSON.
pub(super) enum Exact {
    Text { answers: Vec<String>, ignore_case: bool },
    Json(Value),
}

impl Exact {
    pub(super) fn new(ExactOptions { value, ignore_case }: ExactOptions) -> Result<Self, String> {
        Ok(if value.is_object() { Self::Json(value) } else { Self::Text { answers: answers(&value)?, ignore_case } })
    }
}

#[async_trait]
impl Grader for Exact {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        let reply = case.output().reply.trim();
        let (passed, wanted) = match self {
            Self::Json(value) => (find_json(reply).is_ok_and(|found| found == *value), brief(&value.to_string())),
            Self::Text { answers, ignore_case } => {
                let reply = folded(reply, *ignore_case);
                (answers.iter().any(|answer| folded(answer, *ignore_case) == reply), listed(answers, " or "))
            }
        };
        Ok(Grade::new(passed, format!("the reply is {}{wanted}", if passed { "" } else { "not " })))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ContainsOptions {
    value: Value,
    ignore_case: bool,
    whole_words: bool,
    all: bool,
    absent: bool,
}

/// The reply holds one of some texts, or all, or none.
pub(super) struct Contains {
    answers: Vec<String>,
    options: ContainsOptions,
}

impl Contains {
    pub(super) fn new(options: ContainsOptions) -> Result<Self, String> {
        if options.all && options.absent {
            return Err("`all` and `absent` cannot be used together; remove one".into());
        }
        Ok(Self { answers: answers(&options.value)?, options })
    }
}

/// Whether `word` is in `text`, and not as a part of a longer word or number: 14 is not in 140, nor in 3.14.
fn has_word(text: &str, word: &str) -> bool {
    fn continues(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
        match (edge, beyond.next()) {
            (Some('0'..='9'), Some('.' | ',')) => beyond.next().is_some_and(|next| next.is_ascii_digit()),
            (Some(edge), Some(next)) => edge.is_alphanumeric() && next.is_alphanumeric(),
            _ => false,
        }
    }
    text.match_indices(word).any(|(at, _)| {
        !continues(word.chars().next(), text[..at].chars().rev())
            && !continues(word.chars().next_back(), text[at + word.len()..].chars())
    })
}

#[async_trait]
impl Grader for Contains {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        let ContainsOptions { ignore_case, whole_words, all, absent, .. } = self.options;
        let reply = folded(&case.output().reply, ignore_case);
        let (found, missing): (Vec<_>, Vec<_>) = self.answers.iter().partition(|answer| {
            let answer = folded(answer, ignore_case);
            if whole_words { has_word(&reply, &answer) } else { reply.contains(&answer) }
        });
        Ok(match if all { missing.is_empty() } else { !found.is_empty() } {
            true => Grade::new(!absent, format!("the reply contains {}", listed(found, " and "))),
            false => Grade::new(absent, format!("the reply does not contain {}", listed(missing, " or "))),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PatternOptions {
    pattern: String,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    absent: bool,
}

/// A regular expression matches somewhere in the reply, or nowhere.
pub(super) struct Pattern {
    regex: Regex,
    absent: bool,
}

impl Pattern {
    pub(super) fn new(PatternOptions { pattern, ignore_case, absent }: PatternOptions) -> Result<Self, String> {
        let regex = RegexBuilder::new(&pattern).case_insensitive(ignore_case).build().map_err(|cause| {
            let cause = cause.to_string();
            format!(
                "`pattern` is not a valid regular expression: {}",
                cause.rsplit("error: ").next().unwrap_or_default()
            )
        })?;
        Ok(Self { regex, absent })
    }
}

#[async_trait]
impl Grader for Pattern {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        Ok(match self.regex.find(&case.output().reply) {
            Some(found) => Grade::new(!self.absent, format!("the pattern matches {}", brief(found.as_str()))),
            None => Grade::new(self.absent, format!("nothing in the reply matches {}", brief(self.regex.as_str()))),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SchemaOptions {
    /// The schema, or the path of its file.
    schema: Value,
}

/// The reply is JSON that fits a schema.
pub(super) struct Schema(Validator);

impl Schema {
    /// The grader, and its schema.
    pub(super) fn new(options: SchemaOptions, folder: &Path) -> Result<(Self, Value), String> {
        let schema = match options.schema {
            Value::String(file) => {
                let source = Source::read(&folder.join(&file)).map_err(|error| error.message().to_owned())?;
                serde_json::from_str(&source.text).map_err(|cause| format!("{file} is not JSON: {cause}"))?
            }
            schema => schema,
        };
        Ok((Self(Validator::with_formats(&schema).map_err(|error| error.message().to_owned())?), schema))
    }
}

#[async_trait]
impl Grader for Schema {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        let faults = match find_json(&case.output().reply) {
            Ok(value) => self.0.violations(&value).iter().map(ToString::to_string).collect(),
            Err(cause) => vec![cause],
        };
        Ok(match faults.is_empty() {
            true => Grade::new(true, "the reply fits the schema"),
            false => Grade::new(false, format!("the reply does not fit the schema: {}", faults.join("; "))),
        })
    }
}
