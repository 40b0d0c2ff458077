//! Graders as a suite writes them, and making them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork_core::{Digest, Result, json};
use keelwork_support::spelling::suggestion;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::{Grader, command, judge, label, ranking, text, trajectory};
use crate::files::Location;
use crate::files::table::{normal, scalar};
use crate::suite::name_fault;
use crate::{Task, mounts, run::GraderRecord};

const TYPES: [&str; 10] =
    ["exact", "contains", "regex", "json_schema", "trajectory", "command", "judge", "label", "retrieval", "custom"];
/// The options in which `{{column}}` stands for a task's value. A command is not one, so no value becomes code.
const TEMPLATES: [&str; 4] = ["value", "pattern", "rubric", "calls"];

/// A grader by its type and options, as a `[[graders]]` table has them.
///
/// ```
/// let grader = keelwork_evals::GraderSpec::new("contains").option("ignore_case", true);
/// assert_eq!(grader.name(), "contains");
/// ```
///
/// | Type | Passes if | Options |
/// | --- | --- | --- |
/// | `exact` | The trimmed reply is the reference | `value`, `ignore_case` |
/// | `contains` | The reply holds the reference | `value`, `ignore_case`, `whole_words`, `all`, `absent` |
/// | `regex` | `pattern` matches in the reply | `ignore_case`, `absent` |
/// | `json_schema` | The reply fits `schema` | |
/// | `trajectory` | The `calls` were made and succeeded | `order`, `forbid`, `max_calls` |
/// | `command` | `command` exits with 0 | `fail_status`, `pass_reference`, and those of a command |
/// | `judge` | A model says that the trial meets `rubric` | `model`, `temperature` |
/// | `label` | Its label in `file` is `pass` | |
/// | `retrieval` | `metric` at `k` is at least `min` | |
/// | `custom` | The [`Grader`] of that `name` says so | `version` |
///
/// A command's options are the fields of [`CommandSpec`](crate::CommandSpec). [`Eval::check`](crate::Eval::check)
/// refuses any other type or option.
#[derive(Clone, Debug)]
pub struct GraderSpec {
    kind: String,
    options: Map<String, Value>,
    pub(crate) location: Option<Location>,
}

impl GraderSpec {
    /// A grader of the type `kind`, with no options.
    pub fn new(kind: impl Into<String>) -> Self {
        Self { kind: kind.into(), options: Map::new(), location: None }
    }

    /// Sets an option. Every type has `name`, and `required`, which is true unless the grader only informs.
    #[must_use]
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.insert(name.into(), value.into());
        self
    }

    /// Its name, which is its type unless it was given one.
    pub fn name(&self) -> &str {
        self.options.get("name").and_then(Value::as_str).unwrap_or(&self.kind)
    }

    /// Its type.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The value of an option, if it is set.
    pub fn get(&self, option: &str) -> Option<&Value> {
        self.options.get(option)
    }

    pub(crate) fn read(location: Location, spec: Value) -> Result<Self> {
        let (kind, options) = match spec {
            Value::Object(mut options) => (options.remove("type"), options),
            word => (Some(word), Map::new()),
        };
        match kind {
            Some(Value::String(kind)) => Ok(Self { kind, options, location: Some(location) }),
            _ => Err(location.refuse(format_args!("the grader has no `type`; {}", suggestion("", TYPES)))),
        }
    }
}

/// A grader, or what the host must supply to make one.
#[derive(Clone)]
pub(crate) enum GraderSource {
    Ready(Arc<dyn Grader>),
    Judge(judge::Options),
    Custom,
}

/// A custom grader's code is given no options, so any other is a mistake.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CustomOptions {
    /// It does its work as part of the digest of the options.
    #[serde(rename = "version")]
    _version: Option<IgnoredAny>,
}

/// Makes the graders of one suite. Tasks that share a grader's options share the grader.
pub(crate) struct GraderFactory<'a> {
    folder: &'a Path,
    task_ids: Vec<&'a str>,
    made: BTreeMap<Digest, Result<(GraderSource, Value), String>>,
    /// What stands for each mount of a command, which is read once.
    mounts: BTreeMap<PathBuf, Value>,
    /// The label files that were named, which candidates must not see.
    pub(crate) label_files: Vec<PathBuf>,
}

impl<'a> GraderFactory<'a> {
    pub(crate) fn new(folder: &'a Path, tasks: &'a [Task]) -> Self {
        let mut task_ids: Vec<_> = tasks.iter().map(|task| task.id.as_str()).collect();
        task_ids.sort_unstable();
        Self { folder, task_ids, made: BTreeMap::new(), mounts: BTreeMap::new(), label_files: Vec::new() }
    }

    /// The grader `spec` of `task`, or why there can be none.
    pub(crate) fn make(&mut self, spec: &GraderSpec, task: &Task) -> Result<(GraderSource, GraderRecord), String> {
        let kind = spec.kind.as_str();
        let mut options = spec.options.clone();
        if !TYPES.contains(&kind) {
            return Err(format!("there is no type `{kind}`; {}", suggestion(&kind.to_lowercase(), TYPES)));
        }
        if options.remove("name").is_some_and(|name| !name.is_string()) || spec.name().contains('.') {
            return Err("`name` must be text with no dot in it".into());
        }
        name_fault("`name`", spec.name()).map_or(Ok(()), Err)?;
        let required = options.remove("required").map_or(Some(true), |required| required.as_bool());
        let required = required.ok_or("`required` must be true or false")?;
        for (option, value) in options.iter_mut().filter(|(option, _)| TEMPLATES.contains(&option.as_str())) {
            fill(value, task, option == "pattern")?;
        }
        match kind {
            "exact" | "contains" if !options.contains_key("value") => {
                options.insert("value".into(), task.reference.clone().ok_or(NO_REFERENCE)?);
            }
            "retrieval" => drop(options.insert("relevant".into(), task.reference.clone().ok_or(NO_REFERENCE)?)),
            _ => {}
        }
        let options = Value::Object(options);
        let key = json::digest(json!([kind, options]));
        let made = self.made.remove(&key).unwrap_or_else(|| self.build(kind, options));
        let (made, read) = self.made.entry(key).or_insert(made).clone()?;
        // All that the verdict rests on, but for the trial.
        let shown = match kind {
            "judge" => json!(task.reference),
            "command" | "custom" => json!([task.reference, task.fields]),
            _ => Value::Null,
        };
        let basis = json::digest(json!([key, read, shown]));
        Ok((made, GraderRecord { name: spec.name().into(), kind: kind.into(), required, basis }))
    }

    /// The grader, and what stands for the files that define it.
    fn build(&mut self, kind: &str, options: Value) -> Result<(GraderSource, Value), String> {
        fn ready(grader: impl Grader) -> (GraderSource, Value) {
            (GraderSource::Ready(Arc::new(grader)), Value::Null)
        }
        Ok(match kind {
            "exact" => ready(text::Exact::new(json::read(&options)?)?),
            "contains" => ready(text::Contains::new(json::read(&options)?)?),
            "regex" => ready(text::Pattern::new(json::read(&options)?)?),
            "json_schema" => {
                let (grader, schema) = text::Schema::new(json::read(&options)?, self.folder)?;
                (ready(grader).0, json!(json::digest(schema)))
            }
            "trajectory" => ready(json::read::<trajectory::Trajectory>(&options)?.checked()?),
            "retrieval" => ready(ranking::Ranking::new(json::read(&options)?)?),
            "command" => {
                let folder = self.folder;
                let known = &mut self.mounts;
                let check = command::Check::new(options, folder)?;
                let versions = check
                    .mounts()
                    .iter()
                    .map(|mount| known.entry(mount.clone()).or_insert_with(|| mounts::version(folder, mount)).clone());
                let versions: Value = versions.collect();
                (ready(check).0, versions)
            }
            "label" => {
                let file = self.folder.join(json::read::<label::Options>(&options)?.file);
                self.label_files.push(file.clone());
                ready(label::Labelled::new(file, &self.task_ids).map_err(|error| error.message().to_owned())?)
            }
            "judge" => (GraderSource::Judge(json::read::<judge::Options>(&options)?.checked()?), Value::Null),
            "custom" => json::read(&options).map(|CustomOptions { .. }| (GraderSource::Custom, Value::Null))?,
            other => unreachable!("`{other}` is in TYPES, and has no grader"),
        })
    }
}

const NO_REFERENCE: &str = "the task has no `reference` to compare with; give it one";

/// Replaces each `{{column}}` in the texts of `value`. What is put in is not read again.
fn fill(value: &mut Value, task: &Task, as_pattern: bool) -> Result<(), String> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, task, as_pattern)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| fill(field, task, as_pattern)),
        Value::String(text) => {
            let mut pieces = text.split("{{");
            let mut filled = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let is_name = |name: &str| name.chars().all(|it| it.is_alphanumeric() || " _-".contains(it));
                let Some((name, rest)) = piece.split_once("}}").filter(|(name, _)| is_name(name)) else {
                    filled.extend(["{{", piece]);
                    continue;
                };
                let found = match normal(name).as_str() {
                    "id" => Some(task.id.clone()),
                    "reference" => task.reference.as_ref().and_then(scalar),
                    column => task.fields.get(column).and_then(scalar),
                };
                let found = found
                    .ok_or_else(|| format!("the task has no text for `{{{{{name}}}}}`; add that field to the task"))?;
                filled += &if as_pattern { regex::escape(&found) } else { found };
                filled += rest;
            }
            *text = filled;
            Ok(())
        }
        _ => Ok(()),
    }
}
