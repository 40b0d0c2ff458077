//! The folders and the configuration of one run, which are the same for every interface.

use std::fs;
use std::path::{Path, PathBuf};

use keelwork::{Owner, Usd};
use serde_json::{Map, Value, json};

use crate::{Result, peers::Peers};

/// The owner of the command's sessions.
pub(crate) const OWNER: &str = "local";
/// A reply's ten tokens, at a dollar for a million.
pub(crate) const REPLY_COST: Usd = Usd::from_nanos(10_000);
const MODEL: &str = "bench:scripted";

pub(crate) fn owner() -> Result<Owner> {
    Ok(Owner::new(OWNER)?)
}

pub(crate) struct Home {
    pub(crate) root: PathBuf,
}

impl Home {
    pub(crate) fn create(root: &Path) -> Result<Self> {
        let home = Self { root: root.canonicalize()? };
        for folder in [home.keelwork(), home.user(), home.workspace()] {
            fs::create_dir(folder)?;
        }
        Ok(home)
    }

    pub(crate) fn keelwork(&self) -> PathBuf {
        self.root.join("keelwork")
    }

    pub(crate) fn user(&self) -> PathBuf {
        self.root.join("user")
    }

    pub(crate) fn workspace(&self) -> PathBuf {
        self.root.join("workspace")
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.keelwork().join("sessions.db")
    }

    /// Writes the options for the command and for the library. A table of `more` replaces the usual one.
    pub(crate) fn configure(&self, peers: &Peers, more: Value) -> Result {
        let mut tables: Map<String, Value> = serde_json::from_value(json!({
            "models": {
                "model": MODEL,
                "max_retries": 0,
                "proxy": "",
                "endpoints": {"bench": {"url": peers.model_url}},
                "prices": {MODEL: {"input": 0, "output": 1}},
                "catalog": {MODEL: {"context_window": 1_000_000, "takes_pdfs": true}},
            },
            "tools": {"ask_user": true, "grants": ["fs.write"]},
        }))?;
        tables.extend(serde_json::from_value::<Map<_, _>>(more)?);
        let lines: Vec<_> = tables.iter().map(toml_entry).collect();
        fs::write(self.keelwork().join("keelwork.toml"), lines.join("\n"))?;
        Ok(fs::write(self.options_file(), json!(tables).to_string())?)
    }

    /// The options of each plugin, by its id.
    pub(crate) fn options(&self) -> Result<Map<String, Value>> {
        Ok(serde_json::from_slice(&fs::read(self.options_file())?)?)
    }

    fn options_file(&self) -> PathBuf {
        self.root.join("options.json")
    }
}

/// TOML writes strings, numbers and lists of them as JSON does, so only tables differ.
fn toml_entry((name, value): (&String, &Value)) -> String {
    match value.as_object() {
        Some(table) => format!("{name:?} = {{{}}}", table.iter().map(toml_entry).collect::<Vec<_>>().join(", ")),
        None => format!("{name:?} = {value}"),
    }
}
