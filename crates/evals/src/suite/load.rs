//! Reading a suite's file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keelwork_core::{Error, Result, json};
use keelwork_support::spelling::suggestion;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{CandidateSpec, Gate, Suite, Task, task::COLUMNS};
use crate::GraderSpec;
use crate::files::document::{self, Entry};
use crate::files::{Location, Source};

const KEYS: [&str; 9] =
    ["name", "tasks", "candidates", "graders", "gates", "repetitions", "concurrency", "timeout_seconds", "workspace"];

pub(super) fn suite(path: &Path) -> Result<Suite> {
    let entries = document::parse(&Source::read(path)?)?;
    let file = std::path::absolute(path)
        .map_err(|cause| Error::new("input.unreadable", format!("{} cannot be found: {cause}", path.display())))?;
    let mut suite = Suite::new(path.file_stem().unwrap_or_default().to_string_lossy());
    suite.folder = file.parent().unwrap_or(&file).to_owned();
    suite.file = Some(file);
    for (key, entry) in entries {
        match key.as_str() {
            "name" => suite.name = value(&key, &entry)?,
            "repetitions" => suite.repetitions = value(&key, &entry)?,
            "concurrency" => suite.concurrency = value(&key, &entry)?,
            "workspace" => suite.workspace = Some(value::<PathBuf>(&key, &entry)?),
            "timeout_seconds" => {
                let timeout = Duration::try_from_secs_f64(value(&key, &entry)?);
                suite.timeout = timeout.map_err(|_| entry.location.refuse("`timeout_seconds` must be more than 0"))?;
            }
            "graders" => suite.graders = each(entry, GraderSpec::read)?,
            "gates" => suite.gates = each(entry, |location, table| Gate::read(&location, &table))?,
            "candidates" => suite.candidates = each(entry, |location, table| CandidateSpec::read(&location, table))?,
            "tasks" => {
                for (location, item) in entry.items() {
                    let rows = match item {
                        Value::String(name) => {
                            suite.task_files.push(suite.folder.join(&name));
                            COLUMNS.read(&path.with_file_name("").join(name))?
                        }
                        table => vec![COLUMNS.row(location, table)?],
                    };
                    suite.tasks.extend(rows.into_iter().map(Task::from_row).collect::<Result<Vec<_>>>()?);
                }
            }
            _ => {
                return Err(entry
                    .location
                    .refuse(format_args!("`{key}` is not a key of a suite; {}", suggestion(&key, KEYS))));
            }
        }
    }
    Ok(suite)
}

fn value<T: DeserializeOwned>(key: &str, entry: &Entry) -> Result<T> {
    json::read(&entry.value).map_err(|cause| entry.location.refuse(format_args!("`{key}`: {cause}")))
}

fn each<T>(entry: Entry, read: impl Fn(Location, Value) -> Result<T>) -> Result<Vec<T>> {
    entry.items().into_iter().map(|(location, item)| read(location, item)).collect()
}
