//! One request, and what a right answer to it is.

use std::collections::BTreeMap;
use std::path::PathBuf;

use keelwork_core::{Digest, Result, json};
use serde_json::Value;

use crate::GraderSpec;
use crate::files::Location;
use crate::files::table::{Columns, Row};

pub(super) const COLUMNS: Columns = Columns {
    list: "tasks",
    known: &[
        &["input", "prompt", "question"],
        &["id", "task_id"],
        &["reference", "references", "expected", "expected_output", "expected_answer", "answer", "target"],
        &["graders", "grader"],
        &["workspace"],
        &["files"],
    ],
};

/// One request. A candidate is given its id, its input and its workspace, and nothing else of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    /// What pairs its trials across runs.
    pub id: String,
    /// The request.
    pub input: String,
    /// What graders compare with: a right answer, or a list of them.
    pub reference: Option<Value>,
    /// Its other columns, which a grader's options can name as `{{column}}`.
    pub fields: BTreeMap<String, Value>,
    /// The folder that its workspace is a copy of, in place of the suite's.
    pub workspace: Option<PathBuf>,
    /// Texts to add to the workspace, by relative path.
    pub files: BTreeMap<String, String>,
    /// Its own graders. One replaces the suite's of the same name.
    pub graders: Vec<GraderSpec>,
    pub(crate) location: Option<Location>,
}

impl Task {
    /// A task with no reference.
    pub fn new(id: impl Into<String>, input: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            input: input.into(),
            reference: None,
            fields: BTreeMap::new(),
            workspace: None,
            files: BTreeMap::new(),
            graders: Vec::new(),
            location: None,
        }
    }

    /// Sets the reference.
    #[must_use]
    pub fn reference(mut self, reference: impl Into<Value>) -> Self {
        self.reference = Some(reference.into());
        self
    }

    /// Adds a file to the workspace.
    #[must_use]
    pub fn file(mut self, path: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.insert(path.into(), text.into());
        self
    }

    /// Adds a grader.
    #[must_use]
    pub fn grader(mut self, grader: GraderSpec) -> Self {
        self.graders.push(grader);
        self
    }

    pub(super) fn from_row(mut row: Row) -> Result<Self> {
        let input =
            row.text("input")?.ok_or_else(|| row.location.refuse("there is no `input`; add it, or drop the row"))?;
        // A row's number would pair the wrong tasks once a row is added above it.
        let id = row.text("id")?.unwrap_or_else(|| format!("task-{:.12}", Digest::of(input.as_bytes()).to_string()));
        let workspace = row.text("workspace")?.map(PathBuf::from);
        let Row { location, mut values } = row;
        // In a sheet, these are JSON in a cell.
        let mut structured = |column: &str| match values.remove(column) {
            Some(Value::String(text)) if text.starts_with(['[', '{']) => serde_json::from_str::<Value>(&text)
                .map(Some)
                .map_err(|cause| location.refuse(format_args!("`{column}` is not JSON: {cause}; correct it"))),
            other => Ok(other),
        };
        let files = structured("files")?.map(|files| json::read(&files)).transpose().map_err(|cause| {
            location.refuse(format_args!("`files` must map each path to its text: {cause}; or rename the column"))
        })?;
        let graders = match structured("graders")? {
            Some(Value::Array(graders)) => graders,
            one => Vec::from_iter(one),
        };
        Ok(Self {
            graders: graders.into_iter().map(|spec| GraderSpec::read(location.clone(), spec)).collect::<Result<_>>()?,
            files: files.unwrap_or_default(),
            reference: values.remove("reference"),
            fields: values.into_iter().collect(),
            workspace,
            location: Some(location),
            ..Self::new(id.trim(), input)
        })
    }
}
