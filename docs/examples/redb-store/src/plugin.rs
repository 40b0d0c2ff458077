//! The store as a plugin.

use std::{path::PathBuf, sync::Arc};

use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Result, async_trait, log::SessionLog, manifest};

use crate::RedbLog;

/// The plugin `redb`. It takes the place of a preset's store.
#[derive(Clone, Debug)]
pub struct Redb(PathBuf);

impl Redb {
    /// A store in this file, which is opened at the build and closed at shutdown.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }
}

#[async_trait]
impl Plugin for Redb {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        manifest!("redb").provides::<dyn SessionLog>()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        let log = RedbLog::open(&self.0).await?;
        let closing = log.clone();
        wiring.on_stop(async move { closing.close().await });
        wiring.provide::<dyn SessionLog>(Arc::new(log))
    }
}
