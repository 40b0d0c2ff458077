//! The store under the kits, sound and broken, and the plugins.

mod broken;
mod format;
mod plugins;
mod tree;

use std::sync::Arc;

use example_redb_store::RedbLog;
use keelwork_conformance::store::Store;
use keelwork_core::{Result, async_trait, log::SessionLog};

struct OnDisk(tempfile::TempDir);

impl OnDisk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

#[async_trait]
impl Store for OnDisk {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        Ok(Arc::new(RedbLog::open(self.0.path().join("sessions.redb")).await?))
    }
}

keelwork_conformance::session_log_tests!(OnDisk::new());
// The file is locked while it is open, so there is never a second handle.
keelwork_conformance::recovery_tests!(OnDisk::new(), without: [handles, presence]);
