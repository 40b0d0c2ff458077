//! A plugin with options, which needs one port and contributes a hook.

use std::sync::Arc;

use keelwork_core::hook::{Admission, AdmissionRequest, Admit, HookError};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::schemars::JsonSchema;
use keelwork_core::serde::{Deserialize, Serialize};
use keelwork_core::{Result, async_trait, log::SessionLog, manifest};

/// The plugin `quota`, which refuses new input to a session that has grown too long.
#[derive(Clone, Copy, Debug)]
pub struct Quota;

/// The table `[quota]`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(crate = "keelwork_core::serde", default, deny_unknown_fields)]
#[schemars(crate = "keelwork_core::schemars")]
pub struct QuotaOptions {
    /// A session with this many events takes no more input.
    pub max_events: u64,
}

impl Default for QuotaOptions {
    fn default() -> Self {
        Self { max_events: 10_000 }
    }
}

#[async_trait]
impl Plugin for Quota {
    type Options = QuotaOptions;

    fn manifest(&self) -> Manifest {
        manifest!("quota").requires::<dyn SessionLog>().contributes::<dyn Admission>()
    }

    async fn activate(&self, options: QuotaOptions, wiring: &mut Wiring) -> Result<()> {
        let log = wiring.require::<dyn SessionLog>()?;
        wiring.contribute::<dyn Admission>(Arc::new(Limit { log, max_events: options.max_events }))
    }
}

struct Limit {
    log: Arc<dyn SessionLog>,
    max_events: u64,
}

#[async_trait]
impl Admission for Limit {
    async fn admit(&self, request: AdmissionRequest) -> Result<Admit, HookError> {
        let is_full = self.log.head(&request.session).await?.is_some_and(|head| head.last_seq.0 >= self.max_events);
        Ok(if is_full { Admit::Refuse("this session is full; start another".into()) } else { Admit::Allow })
    }
}
