//! The kits for a [`SessionLog`]: [`session_log`] for what one handle promises, and [`recovery`] for restarts,
//! several handles and interruptions.
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_conformance::store::{self, Store};
//! use keelwork_core::{Result, async_trait, log::SessionLog};
//! use keelwork_sessions::MemoryLog;
//!
//! struct InMemory(MemoryLog);
//!
//! #[async_trait]
//! impl Store for InMemory {
//!     async fn open(&self) -> Result<Arc<dyn SessionLog>> {
//!         Ok(Arc::new(self.0.handle()))
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() {
//! let report = store::recovery::kit().run(|| async { Arc::new(InMemory(MemoryLog::new())) as _ }).await;
//! assert!(report.failed().is_empty(), "{report}");
//! # }
//! ```

mod probe;
pub mod recovery;
pub mod session_log;

use std::sync::Arc;

use keelwork_core::{Result, async_trait, log::SessionLog};

/// A store under test. It starts empty, and owns whatever must last as long as a check, such as a temporary folder.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// A new handle of this store, as a process would get when it starts.
    ///
    /// The [`session_log`] kit calls it once. The [`recovery`] kit calls it again as the capabilities allow.
    async fn open(&self) -> Result<Arc<dyn SessionLog>>;
}
