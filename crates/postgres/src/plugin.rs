//! The store as a part of an agent.

use std::sync::Arc;

use keelwork_core::log::SessionLog;
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Result, Secret, SecretSource, async_trait, manifest};

use crate::{PostgresLog, PostgresOptions};

/// The plugin `postgres`, which provides a [`SessionLog`]. It connects at the build and disconnects at shutdown, and
/// has the password redacted from tools' output if it has at least 8 bytes.
///
/// ```
/// use keelwork_postgres::Postgres;
///
/// let from_database_url = Postgres::new();
/// let in_code = Postgres::at("postgres://app@db.example.com/support?sslmode=verify-full")
///     .configure(|options| options.max_connections = 32);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Postgres {
    url: Option<Secret>,
    options: PostgresOptions,
}

impl Postgres {
    /// Keeps sessions in the database whose URL is in the variable that the option `url_env` names.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps sessions in the database at `url`. [`PostgresLog::connect`] describes its form.
    pub fn at(url: impl Into<Secret>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// Starts from `options`, with the URL in the variable that they name.
    pub fn with_options(options: PostgresOptions) -> Self {
        Self { url: None, options }
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut PostgresOptions)) -> Self {
        change(&mut self.options);
        self
    }
}

fn declare(manifest: Manifest) -> Manifest {
    manifest.provides::<dyn SessionLog>().contributes::<dyn SecretSource>()
}

fn deliver(log: &PostgresLog, wiring: &mut Wiring) -> Result<()> {
    if let Some(password) = log.password() {
        wiring.contribute::<dyn SecretSource>(Arc::new(password))?;
    }
    wiring.provide::<dyn SessionLog>(Arc::new(log.clone()))
}

#[async_trait]
impl Plugin for Postgres {
    type Options = PostgresOptions;

    fn manifest(&self) -> Manifest {
        declare(manifest!("postgres"))
    }

    fn defaults(&self) -> PostgresOptions {
        self.options.clone()
    }

    fn check(&self, options: &PostgresOptions) -> Vec<String> {
        options.faults()
    }

    async fn activate(&self, options: PostgresOptions, wiring: &mut Wiring) -> Result<()> {
        let url = self.url.clone().map_or_else(|| options.url_from_environment(), Ok)?;
        let log = PostgresLog::connect_with(url, options).await?;
        let closing = log.clone();
        wiring.on_stop(async move { closing.close().await });
        deliver(&log, wiring)
    }
}

/// A connected store is the plugin `postgres-log`. The host connected it, so the host closes it.
#[async_trait]
impl Plugin for PostgresLog {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        declare(manifest!("postgres-log"))
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        deliver(self, wiring)
    }
}
