//! How a database is opened.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a database is, and how it is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SqliteOptions {
    /// The database file, on a local disk. It is created, with its folders, if it is missing.
    pub path: PathBuf,
    /// How durable a write is when it returns.
    pub synchronous: Synchronous,
    /// How many milliseconds to wait for another process's lock before failing with `store.unavailable`.
    pub busy_timeout_ms: u32,
}

/// How durable a write is when it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Synchronous {
    /// Synced to disk. It survives a power cut.
    #[default]
    Full,
    /// Handed to the OS. A power cut may undo the last writes, so once-only tools need the host's consent.
    Normal,
}

impl SqliteOptions {
    /// The database at `path`, fully synced, with five seconds' patience for locks.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), synchronous: Synchronous::Full, busy_timeout_ms: 5000 }
    }

    /// Why these options cannot work, if that can be told without I/O.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        if self.path.as_os_str().is_empty() {
            Some("`path` is empty; name the database file")
        } else if self.path == Path::new(":memory:") {
            Some("`path` must name a file; for a store in memory use `MemoryLog` or `SqliteLog::from_connection`")
        } else {
            None
        }
    }
}

/// The path is empty, and must be set.
impl Default for SqliteOptions {
    fn default() -> Self {
        Self::new("")
    }
}
