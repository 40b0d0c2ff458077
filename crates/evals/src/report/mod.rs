//! A run as JSON, JUnit XML, CSV and a web page.

mod charts;
mod html;
mod junit;
mod markup;
mod sheet;
mod transcript;

use std::path::Path;

use keelwork_core::Result;
use serde_json::{Value, json};

use crate::Run;
use crate::run::folder::replace;

impl Run {
    /// The summary, the tasks and every trial, as one JSON document.
    pub fn to_json(&self) -> String {
        let tasks = self.manifest.tasks.iter();
        let tasks: Vec<_> =
            tasks.map(|it| json!({"id": it.id, "input": it.input, "reference": it.reference})).collect();
        format!("{:#}\n", json!({"summary": self.summary(), "tasks": tasks, "trials": self.trials}))
    }

    pub(crate) fn write_reports(&self, folder: &Path) -> Result<()> {
        replace(&folder.join("summary.json"), format!("{:#}\n", json!(self.summary())).as_bytes())?;
        replace(&folder.join("junit.xml"), self.to_junit().as_bytes())?;
        replace(&folder.join("report.html"), self.to_html().as_bytes())
    }
}

/// A text as it is, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn duration(ms: u64) -> String {
    if ms < 1000 { format!("{ms} ms") } else { format!("{:.1} s", ms as f64 / 1000.0) }
}
