//! What a host can choose.

use std::collections::BTreeMap;

use keelwork_core::Secret;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::destination;

/// Where telemetry goes. What is unset is left to the standard `OTEL_*` variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TelemetryOptions {
    /// The base URL of an OTLP/HTTP collector, such as `http://127.0.0.1:4318`. `/v1/traces` and `/v1/metrics` are
    /// added to it. Defaults to `OTEL_EXPORTER_OTLP_ENDPOINT`. With neither, nothing is sent.
    pub endpoint: Option<String>,
    /// Whether to export traces.
    pub traces: bool,
    /// Whether to export metrics. Some trace viewers reject them.
    pub metrics: bool,
    /// The service name that viewers show. Defaults to `OTEL_SERVICE_NAME`, then `keelwork`.
    pub service_name: Option<String>,
    /// Headers for each request to the collector. Prefer `headers_env` for a key, which keeps it out of the file.
    #[serde(skip_serializing)]
    pub headers: BTreeMap<String, Secret>,
    /// More headers, each with the name of the environment variable that holds its value.
    pub headers_env: BTreeMap<String, String>,
    /// The longest that a flush waits for the collector.
    #[schemars(range(min = 1))]
    pub flush_timeout_ms: u32,
}

impl Default for TelemetryOptions {
    fn default() -> Self {
        Self {
            endpoint: None,
            traces: true,
            metrics: true,
            service_name: None,
            headers: BTreeMap::new(),
            headers_env: BTreeMap::new(),
            flush_timeout_ms: 2_000,
        }
    }
}

impl TelemetryOptions {
    /// The defaults, with this base URL.
    pub fn with_endpoint(endpoint: impl Into<String>) -> Self {
        Self { endpoint: Some(endpoint.into()), ..Self::default() }
    }

    /// What a schema cannot tell to be wrong, one sentence each. No variable is read.
    pub fn faults(&self) -> Vec<String> {
        self.endpoint.iter().filter_map(|endpoint| destination::parse("`endpoint`", endpoint).err()).collect()
    }
}
