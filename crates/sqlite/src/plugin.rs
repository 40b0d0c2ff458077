//! The store as a part of an agent.

use std::{path::PathBuf, sync::Arc};

use keelwork_core::log::SessionLog;
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Result, async_trait, manifest};

use crate::{SqliteLog, SqliteOptions};

/// The plugin `sqlite`, which provides a [`SessionLog`]. It opens the database at the build and closes it at shutdown.
///
/// ```
/// use keelwork_sqlite::Sqlite;
///
/// let plain = Sqlite::at("support.db");
/// let patient = Sqlite::at("support.db").configure(|options| options.busy_timeout_ms = 30_000);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sqlite(SqliteOptions);

impl Sqlite {
    /// Keeps sessions in the file at `path`.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(SqliteOptions::new(path))
    }

    /// Keeps sessions as `options` say.
    pub fn with_options(options: SqliteOptions) -> Self {
        Self(options)
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut SqliteOptions)) -> Self {
        change(&mut self.0);
        self
    }
}

#[async_trait]
impl Plugin for Sqlite {
    type Options = SqliteOptions;

    fn manifest(&self) -> Manifest {
        manifest!("sqlite").provides::<dyn SessionLog>()
    }

    fn defaults(&self) -> SqliteOptions {
        self.0.clone()
    }

    fn check(&self, options: &SqliteOptions) -> Vec<String> {
        options.fault().into_iter().map(str::to_owned).collect()
    }

    async fn activate(&self, options: SqliteOptions, wiring: &mut Wiring) -> Result<()> {
        let log = SqliteLog::open_with(options).await?;
        let service = Arc::new(log.clone());
        wiring.on_stop(async move { log.close().await });
        wiring.provide::<dyn SessionLog>(service)
    }
}

/// An open store is the plugin `sqlite-log`. The host opened it, so the host closes it.
#[async_trait]
impl Plugin for SqliteLog {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        manifest!("sqlite-log").provides::<dyn SessionLog>()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        wiring.provide::<dyn SessionLog>(Arc::new(self.clone()))
    }
}
