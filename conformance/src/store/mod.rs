//! The kits for a [`SessionLog`]: [`session_log`] for what one handle promises, and [`recovery`] for restarts,
//! several handles and interruptions. [`Intercepted`] makes any store misbehave, for tests of what is built on it.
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
//! report.assert_clean();
//! # }
//! ```

mod intercept;
mod pages;
mod probe;
pub mod recovery;
pub mod session_log;

use std::sync::Arc;

pub use intercept::{Intercept, Intercepted};
use keelwork_core::{Result, async_trait, log::SessionLog};

/// A store under test. It starts empty, and owns whatever must last as long as a check, such as a temporary folder.
///
/// `P` is its port: [`SessionLog`], or one of the stores of `keelwork-models`. A closure that returns a handle is one.
#[async_trait]
pub trait Store<P: ?Sized = dyn SessionLog>: Send + Sync + 'static {
    /// A new handle of this store, as a process would get when it starts.
    ///
    /// The [`session_log`] kit calls it once. The [`recovery`] kit calls it again as the capabilities allow, and the
    /// other kits call it while handles are open.
    async fn open(&self) -> Result<Arc<P>>;
}

#[async_trait]
impl<P: ?Sized, F: Fn() -> Arc<P> + Send + Sync + 'static> Store<P> for F {
    async fn open(&self) -> Result<Arc<P>> {
        Ok(self())
    }
}
