//! The conformance kits.

use std::sync::Arc;

use keelwork_conformance::store::Store;
use keelwork_core::{Result, async_trait, log::SessionLog};

use crate::fixture::Site;

#[async_trait]
impl Store for Site {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        Ok(Arc::new(self.connect().await?))
    }
}

mod session_log {
    keelwork_conformance::session_log_tests!(super::Site::new());
}

// A lost connection does not prove that a process is dead, so the store offers no presence.
mod recovery {
    keelwork_conformance::recovery_tests!(super::Site::new(), without: [presence]);
}
