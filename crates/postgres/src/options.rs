//! Where the database is, and how it is used.

use std::{env, time::Duration};

use keelwork_core::{Error, Result, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_CONNECTIONS: u32 = 1000;
const MAX_TIMEOUT_SECONDS: u32 = 3600;

/// Where the database is, and how it is used. The URL is no option, since it may hold a password.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PostgresOptions {
    /// The environment variable that holds the URL. A URL given in code overrides it.
    pub url_env: String,
    /// The schema that holds the store's tables: 1 to 63 ASCII letters, digits and underscores. It is created if it is
    /// missing.
    pub schema: String,
    /// The most connections for reads and writes. Up to three more serve lease renewals and notifications.
    #[schemars(range(min = 1, max = MAX_CONNECTIONS))]
    pub max_connections: u32,
    /// How long to wait for a connection, and then for a statement, before failing with `store.unavailable`.
    #[schemars(range(min = 1, max = MAX_TIMEOUT_SECONDS))]
    pub timeout_seconds: u32,
}

impl Default for PostgresOptions {
    fn default() -> Self {
        Self { url_env: "DATABASE_URL".into(), schema: "keelwork".into(), max_connections: 8, timeout_seconds: 15 }
    }
}

impl PostgresOptions {
    /// Why these options cannot work, as far as that can be told without I/O.
    pub(crate) fn faults(&self) -> Vec<String> {
        let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mut faults = Vec::new();
        // The value is not quoted, since the likely mistake is to put the URL itself here.
        if self.url_env.is_empty() || !is_word(&self.url_env) {
            faults.push("`url_env` must be the name of an environment variable, such as DATABASE_URL".to_owned());
        }
        // The name is written into statements, so nothing that needs escaping may pass.
        if !(1..=63).contains(&self.schema.len()) || !is_word(&self.schema) {
            faults.push("`schema` must be 1 to 63 ASCII letters, digits and underscores".to_owned());
        }
        if !(1..=MAX_CONNECTIONS).contains(&self.max_connections) {
            faults.push(format!("`max_connections` must be from 1 to {MAX_CONNECTIONS}"));
        }
        if !(1..=MAX_TIMEOUT_SECONDS).contains(&self.timeout_seconds) {
            faults.push(format!("`timeout_seconds` must be from 1 to {MAX_TIMEOUT_SECONDS}"));
        }
        faults
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub(crate) fn url_from_environment(&self) -> Result<Secret> {
        let url = env::var(&self.url_env).ok().filter(|url| !url.trim().is_empty());
        url.map(Secret::from).ok_or_else(|| {
            let name = &self.url_env;
            let message = format!("the environment variable {name} is not set; put the PostgreSQL URL in it");
            Error::new("config.invalid", message)
        })
    }
}
